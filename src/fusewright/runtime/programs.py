"""The program for a fusion: from the disk cache, or else from the planner.

An entry holds the programs of one fusion, each with what it has assumed of the sizes. So a process
that finds one is where the first was after the same call, and has not even imported the stages.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fusewright import budget
from fusewright.compile.program.program import Program, unaligned_among
from fusewright.compile.program.serialization import NotStorable, ProgramCodec
from fusewright.ir import Fusion
from fusewright.ir.core.fusion import Schedule
from fusewright.runtime import cache
from fusewright.targets import CpuTarget, Target

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel


def program_for(
    fusion: Fusion,
    example: Sequence[Any],
    target: Target,
    schedule: Schedule | None,
    shares_numbers: bool,
    on_kernel: Callable[[CompiledKernel], object],
) -> tuple[Program, Callable[[], Program]]:
    """The arguments are those of `plan`.

    A program from disk lacks what a report shows. The function plans it again, to give that.
    """
    make = functools.partial(_plan, fusion, target, schedule, shares_numbers)
    # No key can say what a hand schedule does. A GPU's launches read the kernels' loops.
    is_storable = not schedule and isinstance(target, CpuTarget)
    codec = ProgramCodec(fusion, example, target) if is_storable else None
    if not codec or not codec.serialized.is_complete:
        program = make(example, on_kernel)
        return program, lambda: program

    # A hit asks of the budget what the plan did, so the cache never decides what compiles.
    unaligned = sorted(unaligned_among(example))
    name = cache.name_for("program", target, shares_numbers, unaligned, codec.serialized.text)
    for record in filter(codec.fits, cache.records(name)):
        budget.foresee(record["needed"])
        budget.spend(record["spent"])
        again = functools.partial(_plan_again, fusion, make, codec.example_of(record))
        return codec.restore(record), functools.cache(again)
    refusal = cache.name_for("refusal", name, codec.forms)
    for needed in cache.records(refusal):
        budget.foresee(*needed)

    bill = budget.Bill()
    try:
        with budget.billing(bill):
            program = make(example, on_kernel)
    finally:
        if bill.is_refused:
            cache.add_record(refusal, [bill.needed])
    with contextlib.suppress(NotStorable):
        cache.add_record(name, codec.record(program) | {"needed": bill.needed, "spent": bill.spent})
    return program, lambda: program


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
