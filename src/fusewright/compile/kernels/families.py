"""Finds the kernel for a segment, and compiles it if there is none yet.

Each segment is copied into a fusion of its own, with new symbols for its sizes. Equal copies, such
as the layers of a model, are one *family*, which has a kernel for each class of sizes met so far.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized

from fusewright import budget
from fusewright.compile.kernels.kernels import CompiledKernel, Schedule, compile_kernel
from fusewright.ir import Layout, TensorView
from fusewright.ir.core.dtypes import Number
from fusewright.ir.queries.signature import fusion_signature
from fusewright.ir.rewrite.extraction import Extract, Origin, extract
from fusewright.segment import Segment
from fusewright.targets import Target

_LONGEST_LINEAR = 500  # In ops.


def foresee_kernels(steps: Sequence[object]) -> None:
    """Give up before the first kernel is compiled, if there are surely too many that differ."""
    distinct = {tuple([op.name for op in x.ops]) for x in steps if isinstance(x, Segment)}
    budget.foresee(sum(map(_price_of_scheduling, distinct)) + budget.STEP * len(steps))


def _price_of_scheduling(ops: Sized) -> float:
    """Only views can make a kernel this long, and each may be followed back through the rest."""
    return budget.KERNEL + budget.KERNEL_OP * len(ops) * max(len(ops) / _LONGEST_LINEAR, 1)


class Family:
    """The first kernel chooses the memory order of the results, and the others keep to it."""

    def __init__(
        self,
        first: Extract,
        again: Callable[[], Extract],
        compile_one: Callable[..., CompiledKernel],
    ) -> None:
        self._spare: Extract | None = first
        self._again, self._compile = again, compile_one
        self._kernels: list[CompiledKernel] = []

    def kernel(self, numbers: Sequence[Number | None]) -> CompiledKernel:
        """The one for these values of its symbols, some of which may be open."""
        for kernel in self._kernels:
            if kernel.suits(numbers):
                return kernel
        kernel = self._new(numbers, [])
        if self._kernels and _orders(kernel) != (wanted := _orders(self._kernels[0])):
            kernel = self._new(numbers, wanted)
        self._kernels.append(kernel)
        for spill in kernel.spills(numbers):
            logging.getLogger("fusewright").info("in a %s kernel, %s", kernel.scheduler, spill)
        return kernel

    def _new(self, numbers: Sequence[Number | None], orders: list[Layout]) -> CompiledKernel:
        (fusion, _), self._spare = self._spare or self._again(), None
        for result, layout in zip(fusion.results, orders, strict=False):
            units = [at for at, is_one in enumerate(layout.unit) if is_one]
            result.set_allocation_domain(result.axes[at] for at in (*units, *layout.order))
        budget.spend(_price_of_scheduling(fusion.ops))
        kernel = self._compile(fusion, numbers)
        budget.spend(budget.CODE_LINE * kernel.code.text.count("\n"))
        return kernel


def _orders(kernel: CompiledKernel) -> list[Layout]:
    return [result.layout for result in kernel.fusion.results]


class Families:
    def __init__(self, target: Target, schedule: Schedule | None) -> None:
        self._compile = functools.partial(compile_kernel, target=target, schedule=schedule)
        self._by_segment: dict[Hashable, tuple[Family, list[Origin]]] = {}
        self._by_signature: dict[Hashable, Family] = {}

    def of(
        self,
        step: Segment,
        layouts: Mapping[TensorView, Layout],
        overlapping: list[TensorView],
    ) -> tuple[Family, list[Origin]]:
        """The segment's family, and what the symbols of its kernels stand for.

        The `layouts` and the `overlapping` ports are as for `extract`.
        """
        key = step, tuple(overlapping), *layouts.items()
        if key not in self._by_segment:
            parts = step.ops, step.inputs, step.outputs, layouts, overlapping
            copy = (again := functools.partial(extract, *parts))()
            signature = fusion_signature(copy.fusion)
            if signature not in self._by_signature:
                self._by_signature[signature] = Family(copy, again, self._compile)
            self._by_segment[key] = self._by_signature[signature], copy.origins
        return self._by_segment[key]
