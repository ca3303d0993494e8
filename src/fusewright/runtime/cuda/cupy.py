"""What a program does with CuPy arrays.

No kernel fails an assertion here, since CuPy's own do not. Its indices wrap around, so most checks
cannot fail. A launch with any other is waited for, and fails the run as it does on a CPU.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program
from fusewright.compile.program.views import View
from fusewright.ir import Fusion, Matmul, TensorView
from fusewright.ir.core.dtypes import Array
from fusewright.ir.core.exprs import Check
from fusewright.runtime import stats
from fusewright.runtime.cuda.capture import memory_for_capture
from fusewright.runtime.cuda.driver import gpu_numbered
from fusewright.runtime.cuda.kernels import CudaLoader, Device
from fusewright.runtime.failures import RunFailure, UnexpectedResult
from fusewright.runtime.libraries import ArrayLibrary, ForeignLowering, Run, run_host
from fusewright.runtime.shadows import Shadow, is_cupy_array
from fusewright.targets import Target

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel


class CupyLibrary(ArrayLibrary):
    """For one fusion, on the GPU that has this number."""

    def __init__(self, device: int, fusion: Fusion) -> None:
        self._device, self.wait = device, _wait
        self._can_fail = any(isinstance(op, Check) and not op.always_passes for op in fusion.ops)

    @property
    def target(self) -> Target:
        return gpu_numbered(self._device).target

    def loader(self) -> CudaLoader:
        cupy = sys.modules["cupy"]

        def allocate(size: int) -> tuple[object, int]:
            return (memory := cupy.cuda.alloc(size)), memory.ptr

        device = Device(self._device, lambda: cupy.cuda.get_current_stream().ptr, allocate)
        return _WaitingLoader(device) if self._can_fail else CudaLoader(device)

    def lower(self, program: Program) -> Program:
        return _CupyLowering(program, operator.attrgetter("data.ptr")).lowered()

    def wrap(self, run: Run, values: Sequence[Any]) -> Run:
        """The function takes a CuPy array for each shadow, and an ndarray for each other."""
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        uploads = {at: _Upload(x) for at, x in enumerate(arrays) if not isinstance(x, Shadow)}
        cupy, device = sys.modules["cupy"], self._device

        def call(numbers: bytes, *arguments: Any) -> Any:
            constants = (upload.constant for upload in uploads.values())
            with cupy.cuda.Device(device), memory_for_capture(constants):
                given = (uploads[at](x) if at in uploads else x for at, x in enumerate(arguments))
                return run(numbers, *given)

        return call


class _WaitingLoader(CudaLoader):
    def launch(self, kernel: CompiledKernel, packed: bytes, status: int = 0) -> None:
        if not kernel.fusion.effects:
            return super().launch(kernel, packed)
        word = sys.modules["cupy"].full((), 0, np.int32)
        super().launch(kernel, packed, word.data.ptr)
        if int(word):
            raise RunFailure


class _Upload:
    """Puts an input on the GPU. The very array that was traced is a constant, and is sent once."""

    def __init__(self, traced: Array) -> None:
        self._traced = weakref.ref(traced)
        self.constant: Any = None

    def __call__(self, array: Array) -> Any:
        if array is not self._traced() or array.size <= 1:
            return _upload(array)
        if self.constant is None:
            constant = _upload(array)
            _wait()  # The next call may be on another stream.
            self.constant = constant
        return self.constant


class _CupyLowering(ForeignLowering):
    def allocator(self, view: View) -> Callable[..., Any]:
        return functools.partial(_empty, view.dtype.numpy)

    def viewer(self, view: View) -> Callable[..., Any]:
        return functools.partial(_view, view.unit)

    def _measure(self, step: ir.Measure) -> Iterable[ir.Step]:
        self._located.add(step.view.buffer)
        form = functools.partial(_form, step.view.unit)
        return [dataclasses.replace(step, function=form if step.view.shape else self._address)]

    def _host_call(self, step: ir.HostCall) -> Iterable[ir.Step]:
        assert step.op
        steps: list[ir.Step] = []
        operands = self._arrays(step.operands, steps)
        forms = [(x.dtype.numpy, x.ndim) for x in cast(Sequence[TensorView], step.op.outputs)]
        function = functools.partial(_run_host, step.function, isinstance(step.op, Matmul), forms)
        return [*steps, dataclasses.replace(step, function=function, operands=operands)]


def _wait() -> None:
    sys.modules["cupy"].cuda.get_current_stream().synchronize()


def _empty(dtype: np.dtype[Any], shape: tuple[int, ...], strides: Sequence[int]) -> Any:
    cupy = sys.modules["cupy"]
    memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
    return cupy.ndarray(shape, dtype, memory, tuple(n * dtype.itemsize for n in strides))


def _view(unit: int, array: Any, shape: Any, strides: Sequence[int], offset: Sequence[int]) -> Any:
    start, steps = array.data + offset[0] * unit, tuple(n * unit for n in strides)
    return sys.modules["cupy"].ndarray(shape, array.dtype, start, steps)


def _form(unit: int, array: Any) -> tuple[int, ...]:
    return array.data.ptr, *array.shape, *(stride // unit for stride in array.strides)


def _upload(array: Array) -> Any:
    """A single number goes as the argument of a kernel, which a graph can capture."""
    cupy = sys.modules["cupy"]
    if array.size <= 1:
        return cupy.full(array.shape, array.flat[0] if array.size else 0, array.dtype)
    low, high = np.lib.array_utils.byte_bounds(array)
    memory: Any = (ctypes.c_char * (high - low)).from_address(low)
    span = cupy.asarray(np.frombuffer(memory, np.uint8))
    start = span.data + (array.ctypes.data - low)
    return cupy.ndarray(array.shape, array.dtype, start, array.strides)


def _run_host(
    function: Run, is_product: bool, forms: Sequence[tuple[np.dtype[Any], int]], *operands: Any
) -> list[Any]:
    """A matrix product is CuPy's. Any other call runs on the CPU, and so waits for the GPU."""
    cupy = sys.modules["cupy"]
    if is_product:
        stats.count("host_op_runs")
        results = [_in_c_order(cupy.matmul(*operands))]
    else:
        fetched = [x.get(order="A") if is_cupy_array(x) else x for x in operands]
        made = run_host(function, [None] * len(forms), *fetched)
        results = [_upload(np.asarray(x)) for x in made]
    if [(result.dtype, len(result.shape)) for result in results] != forms:
        raise UnexpectedResult
    return results


def _in_c_order(array: Any) -> Any:
    strides = [math.prod(array.shape[at + 1 :]) for at in range(len(array.shape))]
    if array.strides == tuple(n * array.itemsize for n in strides):
        return array
    (copy := _empty(array.dtype, array.shape, strides))[...] = array
    return copy
