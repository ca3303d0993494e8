"""The program for a fusion: from the disk cache, or else from the planner.

An entry holds the programs of one fusion, each with what it has assumed of the sizes. So a process
that finds one is where the first was after the same call, and has not even imported the stages.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fusewright import budget
from fusewright.compile.program.program import Program, unaligned_among
from fusewright.compile.program.serialization import Source
from fusewright.ir import Fusion
from fusewright.ir.core.fusion import Schedule
from fusewright.runtime import cache
from fusewright.targets import CpuTarget, Target

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel


class Found(NamedTuple):
    program: Program
    planned: Callable[[], Program]
    """The same with all that a report shows. If it came from disk, the fusion is planned for it."""


def program_for(
    fusion: Fusion,
    example: Sequence[Any],
    target: Target,
    schedule: Schedule | None,
    shares_numbers: bool,
    on_kernel: Callable[[CompiledKernel], object],
) -> Found:
    """The arguments are those of `plan`."""
    make = functools.partial(_plan, fusion, target, schedule, shares_numbers)
    # No key can say what a hand schedule does. A GPU's launches read the kernels' loops.
    source = (
        None if schedule or not isinstance(target, CpuTarget) else Source(fusion, example, target)
    )
    if not source or not source.serialized.is_complete:
        program = make(example, on_kernel)
        return Found(program, lambda: program)

    unaligned = sorted(unaligned_among(example))
    name = cache.name_for("program", target, shares_numbers, unaligned, source.serialized.text)
    for record in filter(source.fits, cache.records(name)):
        budget.foresee(record["price"])  # So the cache never decides whether a function compiles.
        if record["steps"]:
            budget.spend(record["price"])
            again = functools.partial(_plan_again, fusion, make, source.example_of(record))
            return Found(source.restore(record), functools.cache(again))

    bill = budget.Bill()
    try:
        with budget.billing(bill):
            program = make(example, on_kernel)
    except BaseException:
        if bill.is_refused:  # The next process is then spared the work that led up to this.
            cache.add_record(name, source.record(None) | {"price": bill.needed})
        raise
    cache.add_record(name, source.record(program) | {"price": bill.spent})
    return Found(program, lambda: program)


def _plan(
    fusion: Fusion,
    target: Target,
    schedule: Schedule | None,
    shares_numbers: bool,
    example: Sequence[Any],
    on_kernel: Callable[[CompiledKernel], object],
) -> Program:
    from fusewright.compile.planning.planner import plan

    return plan(fusion, example, target, schedule, shares_numbers, on_kernel)


def _plan_again(fusion: Fusion, make: Callable[..., Program], example: list[Any]) -> Program:
    """An array library may have added scalar arguments since the program was restored."""
    added = [fusion.shapes.examples[x] for x in fusion.arguments[len(example) :]]  # type: ignore[index]
    with budget.charging(None):
        return make([*example, *added], lambda _: None)
