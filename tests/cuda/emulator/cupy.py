"""As much of CuPy as the compiler and the tests use, in the memory of a stand-in driver.

What only an uncompiled function calls is computed at once, by NumPy, and cannot be captured.
"""

import contextlib
import functools
import math
import types

import numpy as np

from tests.cuda.emulator.differences import FUNCTIONS, wrapped
from tests.cuda.emulator.memory import Fault


def make_cupy(driver):
    state = types.SimpleNamespace(device=0, streams={})

    class Memory:
        """Once it is dropped it is free, even if a graph has its address."""

        def __init__(self, size):
            driver.check()
            self.address, self.device = driver.memory.allocate(size), state.device
            self.space, _ = driver.memory.find(self.address)

        def __del__(self):
            if "space" in vars(self):  # A kernel that still uses it is out of bounds.
                self.space.data = self.space.data[:0]

    class UnownedMemory:
        def __init__(self, ptr, size, owner, device_id):
            self.address, self.device, self.owner = ptr, device_id, owner
            self.space, _ = driver.memory.find(ptr)

    class MemoryPointer:
        def __init__(self, mem, offset):
            self.mem, self.ptr, self.device_id = mem, mem.address + offset, mem.device

        def __add__(self, offset):
            return MemoryPointer(self.mem, self.ptr - self.mem.address + offset)

    state.allocator = lambda size: MemoryPointer(Memory(size), 0)

    def alloc(size):
        return state.allocator(size)

    def as_host(x):
        if isinstance(x, np.ndarray):
            raise TypeError("an ndarray cannot be mixed with CuPy's")
        if type(x) in (tuple, list):
            return type(x)(map(as_host, x))
        return x._host if isinstance(x, ndarray) else x

    def as_index(shape, index):
        items = [x._host if isinstance(x, ndarray) else x for x in np.index_exp[index]]
        return wrapped(shape, tuple(items))

    def elements(space, offset, form):
        try:
            return np.ndarray(form.shape, form.dtype, space.data, offset, form.strides)
        except (TypeError, ValueError) as error:
            raise Fault(f"out of bounds: an array of {form.shape} passes its memory") from error

    def method(name):
        return lambda self, *arguments, **options: self._call(
            getattr(np.ndarray, name), (self, *arguments), options
        )

    class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
        def __init__(self, shape, dtype=float, memptr=None, strides=None):
            """Nothing compares the shape with the memory."""
            size, item = math.prod(shape), np.empty((), dtype)
            self.data = memptr or alloc(size * item.itemsize)
            if strides is None:
                strides = [item.itemsize * math.prod(shape[at + 1 :]) for at in range(len(shape))]
            form = np.lib.stride_tricks.as_strided(item.view(f"V{item.itemsize}"), shape, strides)
            self._form, memory = form.view(dtype), self.data.mem
            offset = self.data.ptr - memory.address if size else 0
            self._elements = functools.partial(elements, memory.space, offset, self._form)

        _host = property(lambda self: self._elements())

        def __getattr__(self, name):
            if name not in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "nbytes"):
                raise AttributeError(name)
            return getattr(self._form, name)

        reshape, squeeze, transpose = map(method, ("reshape", "squeeze", "transpose"))
        argmax, argmin, astype, copy, sum = map(
            method, ("argmax", "argmin", "astype", "copy", "sum")
        )
        T = property(transpose)
        real = property(lambda self: self._seen_as(self._host.real))
        imag = property(lambda self: self._seen_as(self._host.imag))

        def __getitem__(self, index):
            """An array in the index gives a copy, even if it has no dimensions."""
            index = as_index(self.shape, index)
            if any(isinstance(x, np.ndarray) for x in index):
                return _copy_of(np.asarray(self._host[index]))
            return self._seen_as(self._host[index if ... in index else (*index, ...)])

        def __setitem__(self, index, value):
            """The work holds no array, and so keeps no memory."""
            as_host(value)
            index, target = as_index(self.shape, index), self._elements
            source = value._elements if isinstance(value, ndarray) else lambda: value
            driver.enqueue(lambda: target().__setitem__(index, source()))

        def __array__(self, *arguments, **options):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

        def __array_function__(self, function, _, arguments, options):
            return self._call(function, arguments, options)

        def __array_ufunc__(self, ufunc, _, *arguments, out=None, **options):
            with np.errstate(all="ignore"):
                result = self._call(ufunc, arguments, options)
            if out is None:
                return result
            out[0][...] = result
            return out[0]

        def _call(self, function, arguments, options):
            driver.check()
            options = {name: as_host(value) for name, value in options.items()}
            result = FUNCTIONS.get(function, function)(*as_host(arguments), **options)
            return None if result is None else self._seen_as(result)

        def get(self, order="C"):
            driver.synchronize()
            return self._host.copy(order)

        def item(self):
            return self.get().item()

        def __bool__(self):
            return bool(self.item())

        def __int__(self):
            return int(self.item())

        def __float__(self):
            return float(self.item())

        def _seen_as(self, host):
            if not (isinstance(host, np.ndarray) and np.may_share_memory(host, self._host)):
                return _copy_of(np.asarray(host))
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
        if driver.graph is not None and left.dtype.kind not in "biu":
            raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
        result = _copy_of(
            np.asarray(np.matmul(*(np.zeros(x.shape, x.dtype) for x in (left, right))))
        )
        to, *factors = (x._elements for x in (result, left, right))
        driver.enqueue(lambda: np.copyto(to(), np.matmul(*(factor() for factor in factors))))
        return result

    @contextlib.contextmanager
    def device(number):
        outer, state.device = state.device, number
        try:
            yield
        finally:
            state.device = outer

    @contextlib.contextmanager
    def using_allocator(allocator):
        outer, state.allocator = state.allocator, allocator
        try:
            yield
        finally:
            state.allocator = outer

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
            driver.begin_capture()

        def is_capturing(self):
            return driver.graph is not None

        def end_capture(self):
            graph = driver.end_capture()
            return types.SimpleNamespace(launch=lambda: list(map(driver.enqueue, graph)))

    def as_strided(x, shape, strides):
        return ndarray(shape, x.dtype, x.data, strides)

    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.full, cupy.matmul = ndarray, asarray, full, matmul
    cupy.lib = types.SimpleNamespace(stride_tricks=types.SimpleNamespace(as_strided=as_strided))
    cupy.cuda = types.SimpleNamespace(
        alloc=alloc,
        get_allocator=lambda: state.allocator,
        using_allocator=using_allocator,
        MemoryPointer=MemoryPointer,
        UnownedMemory=UnownedMemory,
        Device=device,
        Stream=Stream,
        get_current_stream=lambda: state.streams.get(state.device, Stream(ptr=0)),
    )
    return cupy
