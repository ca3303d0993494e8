"""Finds the kernel for a segment, and compiles it if there is none yet.

Each segment is copied into a fusion of its own, with new symbols for its sizes. Equal copies, such
as the layers of a model, are one *family*, which has a kernel for each class of sizes met so far.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from fusewright.compile.kernels import CompiledKernel, Schedule, Values, compile_kernel
from fusewright.ir import Layout, TensorView
from fusewright.ir.dtypes import Number
from fusewright.ir.extraction import Origin, extract
from fusewright.ir.signature import fusion_signature
from fusewright.segment import Segment
from fusewright.targets import CpuTarget


class Families:
    def __init__(self, target: CpuTarget, schedule: Schedule | None) -> None:
        self._target, self._schedule = target, schedule
        self._by_segment: dict[Hashable, tuple[list[Origin], list[CompiledKernel]]] = {}
        self._by_signature: dict[Hashable, list[CompiledKernel]] = {}

    def kernel(
        self,
        step: Segment,
        layouts: Mapping[TensorView, Layout],
        overlapping: list[TensorView],
        value_of: Callable[[Origin], Number],
    ) -> tuple[CompiledKernel, Values]:
        """The kernel and the numbers of its launch. The arguments are those of `extract`."""
        key, copy = (step, *layouts.items()), None
        parts = step.ops, step.inputs, step.outputs, layouts, overlapping
        if key not in self._by_segment:
            copy = extract(*parts)
            kernels = self._by_signature.setdefault(fusion_signature(copy.fusion), [])
            self._by_segment[key] = copy.origins, kernels
        origins, kernels = self._by_segment[key]
        symbols = list(map(value_of, origins))
        for kernel in kernels:
            if numbers := kernel.evaluate(symbols):
                return kernel, numbers
        fusion = (copy or extract(*parts)).fusion
        kernels.append(kernel := compile_kernel(fusion, symbols, self._target, self._schedule))
        numbers = kernel.evaluate(symbols)
        assert numbers is not None
        return kernel, numbers
