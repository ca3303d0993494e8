"""Finds the kernel for a segment, and compiles it if there is none yet.

Each segment is copied into a fusion of its own, with new symbols for its sizes. Equal copies, such
as the layers of a model, are one *family*, which has a kernel for each class of sizes met so far.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from fusewright.compile.kernels import CompiledKernel, Schedule, compile_kernel
from fusewright.ir import Layout, TensorView
from fusewright.ir.dtypes import Number
from fusewright.ir.extraction import Origin, extract
from fusewright.ir.signature import fusion_signature
from fusewright.segment import Segment
from fusewright.targets import Target


class Families:
    def __init__(self, target: Target, schedule: Schedule | None) -> None:
        self._target, self._schedule = target, schedule
        self._by_segment: dict[Hashable, tuple[list[Origin], list[CompiledKernel]]] = {}
        self._by_signature: dict[Hashable, list[CompiledKernel]] = {}

    def kernel(
        self,
        step: Segment,
        layouts: Mapping[TensorView, Layout],
        overlapping: list[TensorView],
        value_of: Callable[[Origin], Number | None],
    ) -> tuple[CompiledKernel, list[Origin]]:
        """The kernel, and what its symbols stand for. The arguments are those of `extract`."""
        key, copy = (step, *layouts.items()), None
        parts = step.ops, step.inputs, step.outputs, layouts, overlapping
        if key not in self._by_segment:
            copy = extract(*parts)
            kernels = self._by_signature.setdefault(fusion_signature(copy.fusion), [])
            self._by_segment[key] = copy.origins, kernels
        origins, kernels = self._by_segment[key]
        symbols = list(map(value_of, origins))
        for kernel in kernels:
            if kernel.suits(symbols):
                return kernel, origins
        fusion = (copy or extract(*parts)).fusion
        kernels.append(compile_kernel(fusion, symbols, self._target, self._schedule))
        return kernels[-1], origins
