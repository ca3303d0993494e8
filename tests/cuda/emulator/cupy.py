"""As much of CuPy as the compiler and the tests use, in the memory of a stand-in driver."""

import contextlib
import math
import types

import numpy as np


def make_cupy(driver):
    state = types.SimpleNamespace(device=0, streams={})

    class Memory:
        def __init__(self, size):
            self.address, self.device = driver.memory.allocate(size), state.device
            self.space, _ = driver.memory.find(self.address)
            self.data = self.space.data
            if driver.graph is not None:  # A graph keeps its memory.
                driver.graph.append(lambda: self)

        def __del__(self):
            self.space.data = self.data[:0]  # A kernel that still uses it is out of bounds.

    class MemoryPointer:
        def __init__(self, mem, offset):
            self.mem, self.ptr, self.device_id = mem, mem.address + offset, mem.device

        def __add__(self, offset):
            return MemoryPointer(self.mem, self.ptr - self.mem.address + offset)

    def alloc(size):
        return MemoryPointer(Memory(size), 0)

    def as_host(x):
        if isinstance(x, np.ndarray):
            raise TypeError("an ndarray cannot be mixed with CuPy's")
        return x._host if isinstance(x, ndarray) else x

    def view_method(name):
        return lambda self, *arguments: self._seen_as(getattr(self._host, name)(*arguments))

    class ndarray:
        def __init__(self, shape, dtype=float, memptr=None, strides=None):
            self.data = memptr or alloc(math.prod(shape) * np.dtype(dtype).itemsize)
            memory = self.data.mem
            offset = self.data.ptr - memory.address if math.prod(shape) else 0
            self._host = np.ndarray(shape, dtype, memory.data, offset, strides)

        def __getattr__(self, name):
            if name not in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "nbytes"):
                raise AttributeError(name)
            return getattr(self._host, name)

        __getitem__, reshape, squeeze, transpose = map(
            view_method, ("__getitem__", "reshape", "squeeze", "transpose")
        )
        T = property(transpose)
        real = property(lambda self: self._seen_as(self._host.real))
        imag = property(lambda self: self._seen_as(self._host.imag))

        def __setitem__(self, index, value):
            as_host(value)
            driver.enqueue(lambda: self._host.__setitem__(index, as_host(value)))

        def __array__(self, *arguments, **options):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

        def __array_function__(self, function, _, arguments, options):
            result = function(*map(as_host, arguments), **options)
            return None if result is None else self._seen_as(result)

        def get(self):
            driver.synchronize()
            return self._host.copy()

        def item(self):
            return self.get().item()

        def __int__(self):
            return int(self.item())

        def _seen_as(self, host):
            if not (isinstance(host, np.ndarray) and np.may_share_memory(host, self._host)):
                return _copy_of(np.asarray(host)) if self.ndim or host.ndim else self
            start = self.data + (host.ctypes.data - self._host.ctypes.data)
            return ndarray(host.shape, host.dtype, start, host.strides)

    ndarray.__module__ = "cupy"

    def _copy_of(host):
        (array := ndarray(host.shape, host.dtype))._host[...] = host
        return array

    def asarray(host):
        driver.synchronize()
        return _copy_of(np.asarray(host))

    def full(shape, value, dtype):
        (array := ndarray(shape, dtype))[...] = value
        return array

    def matmul(left, right):
        result = _copy_of(
            np.asarray(np.matmul(*(np.zeros(x.shape, x.dtype) for x in (left, right))))
        )
        driver.enqueue(lambda: np.copyto(result._host, np.matmul(as_host(left), as_host(right))))
        return result

    @contextlib.contextmanager
    def device(number):
        outer, state.device = state.device, number
        try:
            yield
        finally:
            state.device = outer

    class Stream:
        def __init__(self, non_blocking=False, ptr=None):
            self.ptr = id(self) if ptr is None else ptr

        def __enter__(self):
            state.streams[state.device] = self
            return self

        def __exit__(self, *error):
            del state.streams[state.device]

        def synchronize(self):
            driver.synchronize()

        def begin_capture(self):
            driver.graph = []

        def end_capture(self):
            graph, driver.graph = driver.graph, None
            return types.SimpleNamespace(launch=lambda: [work() for work in graph])

    def as_strided(x, shape, strides):
        return ndarray(shape, x.dtype, x.data, strides)

    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.full, cupy.matmul = ndarray, asarray, full, matmul
    cupy.lib = types.SimpleNamespace(stride_tricks=types.SimpleNamespace(as_strided=as_strided))
    cupy.cuda = types.SimpleNamespace(
        alloc=alloc,
        Device=device,
        Stream=Stream,
        get_current_stream=lambda: state.streams.get(state.device, Stream(ptr=0)),
    )
    return cupy
