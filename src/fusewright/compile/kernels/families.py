"""Finds the kernel for a segment, and compiles it if there is none yet.

Each segment is copied into a fusion of its own, with new symbols for its sizes. Equal copies, such
as the layers of a model, are one *family*, which has a kernel for each class of sizes met so far.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING

from fusewright import budget
from fusewright.ir import Layout, TensorView
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.fusion import Schedule
from fusewright.ir.queries.signature import fusion_signature
from fusewright.ir.rewrite.extraction import Origin, extract
from fusewright.ir.serialization import Serialized, serialize
from fusewright.targets import Target

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel
    from fusewright.segment import Segment

_LONGEST_LINEAR = 500  # In ops.


def price_of_scheduling(ops: Sized) -> float:
    """Only views can make a kernel this long, and each may be followed back through the rest."""
    return budget.KERNEL + budget.KERNEL_OP * len(ops) * max(len(ops) / _LONGEST_LINEAR, 1)


class Family:
    def __init__(self, fusion: Serialized, target: Target, schedule: Schedule | None = None):
        self.fusion, self.target, self.schedule = fusion, target, schedule
        self.orders: list[Layout] | None = None
        """Of the results in memory. The first kernel chooses them, and the others keep to that."""
        self.kernels: list[CompiledKernel] = []
        """Those that this process has scheduled."""

    def kernel(self, numbers: Sequence[Number | None]) -> CompiledKernel:
        """The one for these values of its symbols, some of which may be open."""
        for kernel in self.kernels:
            if kernel.suits(numbers):
                return kernel
        kernel = self._new(numbers, [])
        if self.orders is None:
            self.orders = _orders(kernel)
        elif _orders(kernel) != self.orders:
            kernel = self._new(numbers, self.orders)
        self.kernels.append(kernel)
        kernel.log_spills(numbers)
        return kernel

    def _new(self, numbers: Sequence[Number | None], orders: list[Layout]) -> CompiledKernel:
        # Only here, so that a process whose kernels are all on disk never loads the schedulers.
        from fusewright.compile.kernels.kernels import compile_kernel

        fusion = self.fusion.build()
        for result, layout in zip(fusion.results, orders, strict=False):
            units = [at for at, is_one in enumerate(layout.unit) if is_one]
            result.set_allocation_domain(result.axes[at] for at in (*units, *layout.order))
        budget.spend(price_of_scheduling(fusion.ops))
        kernel = compile_kernel(fusion, numbers, self.target, self.schedule)
        budget.spend(budget.CODE_LINE * kernel.code.text.count("\n"))
        return kernel


def _orders(kernel: CompiledKernel) -> list[Layout]:
    return [result.layout for result in kernel.fusion.results]


class Families:
    def __init__(self, target: Target, schedule: Schedule | None) -> None:
        self._target, self._schedule = target, schedule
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
            fusion, origins = extract(step.ops, step.inputs, step.outputs, layouts, overlapping)
            if (signature := fusion_signature(fusion)) not in self._by_signature:
                serialized, _ = serialize(fusion)
                self._by_signature[signature] = Family(serialized, self._target, self._schedule)
            self._by_segment[key] = self._by_signature[signature], origins
        return self._by_segment[key]
