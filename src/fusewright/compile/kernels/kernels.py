"""Schedules and lowers one segment, for one class of sizes."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusewright.codegen import sizes
from fusewright.codegen.builder import Module
from fusewright.codegen.cuda import kernel as cuda
from fusewright.codegen.cuda.sizes import Sizes
from fusewright.codegen.kernel import Code, generate
from fusewright.errors import FusewrightError, ScheduleError
from fusewright.ir import Fusion, Scalar, Split, TensorView, verify
from fusewright.ir.core.axis import transforms_between
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.fusion import Schedule
from fusewright.ir.core.scalar import Symbols
from fusewright.ir.core.tensor import MAX_FACTOR
from fusewright.lower import lower
from fusewright.lower.kernel_ir import Kernel
from fusewright.lower.residences import spills
from fusewright.schedule.automatic import schedule_automatically
from fusewright.schedule.cuda import schedule_for_gpu
from fusewright.schedule.options import KernelOptions
from fusewright.targets import CpuTarget, CudaTarget, Target


class Requirement(NamedTuple):
    """A size that a hand schedule needs to be positive. `error` is given the parts' values."""

    size: Scalar
    error: Callable[..., str]
    parts: Sequence[Scalar]


@dataclass(frozen=True, eq=False, slots=True)
class CompiledKernel:
    scheduler: str
    ops: list[str]
    """The names of its ops, less those that the schedule added."""
    fusion: Fusion
    """Its assumptions are the scheduler's, and say which class of sizes the kernel is for."""
    loops: Kernel
    code: Code
    requirements: list[Requirement]
    symbols: list[Scalar]
    target: Target

    def suits(self, numbers: Sequence[Number | None]) -> bool:
        """Whether it is the kernel for these values of the symbols, some of which may be open."""
        return self.fusion.shapes.holds(_known(self.symbols, numbers))

    def check(self, numbers: Sequence[Number | None]) -> None:
        """Raise if a hand schedule's splits do not fit these sizes."""
        values = _known(self.symbols, numbers)
        for size, error, parts in self.requirements:
            if size.evaluate(values) <= 0:
                raise ScheduleError(error(*(part.evaluate(values) for part in parts)))

    def spills(self, numbers: Sequence[Number | None]) -> list[str]:
        """What does not stay where its scheduler meant it to, for these values of the symbols."""
        if not isinstance(self.target, CpuTarget):
            return []
        return list(spills(self.loops, self.target, _known(self.symbols, numbers)))

    def log_spills(self, numbers: Sequence[Number | None]) -> None:
        for spill in self.spills(numbers):
            logging.getLogger("fusewright").info("in a %s kernel, %s", self.scheduler, spill)

    def add_description(self, module: Module) -> None:
        """Write the functions with which a launch chooses this kernel, and finds its numbers."""
        assert not self.fusion.shapes.equalities, "a scheduler asks only for signs"
        signs = [*self.fusion.shapes.signs.items(), *((x.size, True) for x in self.requirements)]
        each = ((phase.tasks, phase.work_ns, phase.scratch_bytes) for phase in self.loops.phases)
        numbers = [self.loops.workspace_bytes, *itertools.chain(*each)]
        sizes.add_description(module, self.symbols, signs, numbers, self.code.scalars)

    def for_unaligned_arrays(self, target: CudaTarget) -> Code:
        """A GPU's `code` takes each array to start on 16 bytes. This has the same parameter."""
        shapes = self.fusion.shapes
        known = Sizes(self.fusion, lambda scalar: shapes.signs.get(scalar, False))
        code = cuda.generate(self.loops, target, known, False, self.code.scalars)
        assert code.scalars == self.code.scalars
        return code


def _known(symbols: Sequence[Scalar], numbers: Sequence[Number | None]) -> Symbols:
    return {x: number for x, number in zip(symbols, numbers, strict=True) if number is not None}


def compile_kernel(
    fusion: Fusion,
    numbers: Sequence[Number | None],
    target: Target,
    schedule: Schedule | None,
) -> CompiledKernel:
    """Schedule `fusion`, whose symbols have the values `numbers`, and write its LLVM IR."""
    symbols = fusion.symbols  # The schedule may turn some into constants.
    fusion.shapes.examples = _known(symbols, numbers)
    ops, is_positive = [op.name for op in fusion.ops], fusion.shapes.is_positive
    requirements = []
    if schedule is not None:
        options, requirements = KernelOptions("manual"), _schedule_by_hand(fusion, schedule)
    elif isinstance(target, CudaTarget):
        options = schedule_for_gpu(fusion, target, is_positive)
    else:
        options = schedule_automatically(fusion, target, is_positive)
    loops = lower(fusion, options, has_threads=isinstance(target, CudaTarget))
    if isinstance(target, CudaTarget):
        code = cuda.generate(loops, target, Sizes(fusion, is_positive))
    else:
        code = generate(loops, target)
    return CompiledKernel(
        options.scheduler, ops, fusion, loops, code, requirements, symbols, target
    )


def _schedule_by_hand(fusion: Fusion, schedule: Schedule) -> list[Requirement]:
    ports = [*fusion.arguments, *fusion.results]
    schedule(fusion)
    if [*fusion.arguments, *fusion.results] != ports:
        raise ScheduleError("a schedule may not change the fusion's inputs or outputs")
    try:
        verify(fusion)
    except FusewrightError as error:
        raise ScheduleError(f"the schedule left an {error}") from None
    return [
        requirement
        for tensor in fusion.tensors
        for cut in transforms_between(tensor.root_domain, tensor.loop_domain)
        if isinstance(cut, Split) and not cut.exact
        if cut.is_counted or cut.parts[2].extent.value is None
        for requirement in _requirements(cut, tensor)
    ]


def _requirements(split: Split, tensor: TensorView) -> Iterator[Requirement]:
    """The factor is positive and not absurd, or else the whole extent. And the pieces cover it."""
    whole, count, factor = (axis.extent for axis in split.parts)
    axis = f"{split.parts[0]} of {tensor.name}"
    is_in_range = factor.at_most(whole.at_least(MAX_FACTOR) - factor + 1)
    is_whole = (factor - whole).at_most(whole - factor) + 1
    yield Requirement(
        is_in_range.at_least(is_whole), lambda by: f"cannot split {axis} by {by}", [factor]
    )
    yield Requirement(
        count * factor - whole + 1,
        lambda n, each, size: (
            f"{n} pieces of {each} do not cover {axis}, which has {size} elements"
        ),
        [count, factor, whole],
    )
