"""A plan as a function of CuPy arrays. CuPy is never imported here: its arrays show that it is.

Tracing and planning look only at an array's form and address, so they are given its *shadow*: an
ndarray with the same, whose elements must not be read.

No kernel fails an assertion here, since CuPy's own do not. Its indices wrap around, so most checks
cannot fail. A launch with any other is waited for, and fails the run as it does on a CPU.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.compile import HostStep, Launch, LoopStep, NewArray, Plan, Schedule
from fusewright.ir import Fusion, Matmul
from fusewright.ir.core.dtypes import Array
from fusewright.ir.core.exprs import Check
from fusewright.runtime import stats
from fusewright.runtime.cuda.capture import memory_for_capture
from fusewright.runtime.cuda.program import CudaProgram, Library
from fusewright.runtime.failures import UnexpectedResult
from fusewright.runtime.locking import compiling
from fusewright.runtime.writer import Writer, run_host


def is_cupy_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


class Shadow(np.ndarray[Any, Any]):
    original: Any

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a GPU>"

    __str__ = __repr__


def shadow_of(array: Any) -> Shadow:
    start = np.frombuffer((ctypes.c_char * array.itemsize).from_address(array.data.ptr or 1), "u1")
    shadow = np.lib.stride_tricks.as_strided(
        start.view(f"V{array.itemsize}"), array.shape, array.strides
    )
    made = shadow.view(array.dtype, Shadow)
    made.original = array
    return made


class CupyProgram(CudaProgram):
    def __init__(
        self,
        device: int,
        fusion: Fusion,
        schedule: Schedule | None = None,
        example: Sequence[Any] | None = None,
    ) -> None:
        cupy = sys.modules["cupy"]

        def allocate(size: int) -> tuple[object, int]:
            return (memory := cupy.cuda.alloc(size)), memory.ptr

        library = Library(device, lambda: cupy.cuda.get_current_stream().ptr, allocate)
        self._can_fail = any(isinstance(op, Check) and not op.always_passes for op in fusion.ops)
        super().__init__(fusion, library, schedule, example)

    def launch(self, step: Launch | LoopStep, clock: object = None) -> Callable[..., int]:
        assert isinstance(step, Launch)
        launch, cupy = super().launch(step), sys.modules["cupy"]

        def launch_and_wait(*addresses: int) -> int:
            status = cupy.full((), 0, np.int32)
            launch(*addresses, status=status.data.ptr)
            return int(status)

        return launch_and_wait if self._can_fail and step.kernel.fusion.effects else launch

    def bind(self, values: Sequence[Any]) -> Callable[..., list[Array]]:
        """The function takes a CuPy array for each shadow, and an ndarray for each other."""
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        uploads = {at: _Upload(x) for at, x in enumerate(arrays) if not isinstance(x, Shadow)}
        with compiling():
            routine = _CupyWriter(self.plan(values), self.launch, uploads).routine(0, [])
        cupy, device = sys.modules["cupy"], self._library_of_arrays.device

        def call(*arguments: Any) -> list[Array]:
            constants = (upload.constant for upload in uploads.values())
            with cupy.cuda.Device(device), memory_for_capture(constants):
                return routine(*arguments)

        return call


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


class _CupyWriter(Writer):
    def __init__(self, plan: Plan, launch: Callable[..., Any], uploads: dict[int, _Upload]) -> None:
        super().__init__(plan, launch)
        self._uploads, self._wait = uploads, _wait

    def _begin(self, given: list[int]) -> str:
        for slot, upload in self._uploads.items():
            self._lines.append(f"a{slot} = {self._call(upload, f'a{slot}')}")
        return super()._begin(given)

    def _data(self, slot: int) -> str:
        return f"a{slot}.data.ptr"

    def _allocate(self, arrays: list[NewArray]) -> None:
        for array in arrays:
            self._lines.append(f"a{array.slot} = {self._call(functools.partial(_empty, array))}")
            self._made[array.slot] = None

    def _host(self, step: HostStep, position: int, has_run: bool) -> None:
        results = "".join(f"a{output.slot}, " for output in step.outputs)
        call = self._run(
            position, functools.partial(_run_host, step), *map(self._read, step.operands)
        )
        self._lines.append(f"({results}) = {call}")
        self._made.update(dict.fromkeys(output.slot for output in step.outputs))


def _wait() -> None:
    sys.modules["cupy"].cuda.get_current_stream().synchronize()


def _empty(array: NewArray) -> Any:
    cupy = sys.modules["cupy"]
    memory = cupy.cuda.alloc(math.prod(array.shape) * array.dtype.itemsize)
    return cupy.ndarray(array.shape, array.dtype, memory, array.strides)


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


def _run_host(step: HostStep, *operands: Any) -> list[Any]:
    """A matrix product is CuPy's. Any other call runs on the CPU, and so waits for the GPU."""
    cupy = sys.modules["cupy"]
    if isinstance(getattr(step.function, "__self__", None), Matmul):
        stats.count("host_op_runs")
        results = [cupy.matmul(*operands)]
    else:
        fetched = [x.get(order="A") if is_cupy_array(x) else x for x in operands]
        results = [_upload(np.asarray(x)) for x in run_host(step, *fetched)]
    return list(map(_conformed, results, step.outputs))


def _conformed(result: Any, planned: NewArray) -> Any:
    if (result.shape, result.dtype) != (planned.shape, planned.dtype):
        raise UnexpectedResult
    if result.strides == planned.strides:
        return result
    (copy := _empty(planned))[...] = result
    return copy
