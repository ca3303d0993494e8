"""Compiles one elementwise computation as a loop over arrays."""

import ctypes

import numpy as np
import pytest

from fusewright.codegen.builder import Module, llvm_type
from fusewright.codegen.machine import compile_object
from fusewright.ir.dtypes import DType
from fusewright.runtime.loader import load
from fusewright.targets import cpu_target, host_target


def runnable_targets():
    """The host, and the x86-64 levels that it can run: with FMA and without."""
    levels = {"x86-64-v3": "avx2", "x86-64-v2": "sse4.2"}
    return [
        pytest.param(host_target(), id="host"),
        *(
            pytest.param(cpu_target(name), id=name)
            for name, feature in levels.items()
            if host_target().has(feature)
        ),
    ]


def loop_text(emit, dtypes, target, lanes):
    """A module whose `loop(count, out, *inputs)` applies `emit`, and the type of its result."""
    module = Module(target)
    pointers = "".join(f", ptr %in{i}" for i in range(len(dtypes)))
    builder = module.function(f"void @loop(i64 %count, ptr %out{pointers})")

    def stored(dtype):
        return DType.UINT8 if dtype is DType.BOOL else dtype

    def address(base, dtype):
        return builder.assign(f"getelementptr {llvm_type(stored(dtype))}, ptr {base}, i64 %i")

    builder.line("br label %body")
    builder.start_block("body")
    builder.line("%i = phi i64 [0, %entry], [%next, %latch]")
    operands = []
    for i, dtype in enumerate(dtypes):
        text = f"load {llvm_type(stored(dtype), lanes)}, ptr {address(f'%in{i}', dtype)}, align 1"
        operands.append(builder.cast(builder.value(stored(dtype), lanes, text), dtype))
    result = emit(builder, *operands)
    in_memory = builder.cast(result, stored(result.dtype))
    builder.line(f"store {in_memory.typed}, ptr {address('%out', result.dtype)}, align 1")
    builder.line("br label %latch")
    builder.start_block("latch")
    builder.line(f"%next = add i64 %i, {lanes}")
    builder.line(f"br i1 {builder.assign('icmp ult i64 %next, %count')}, label %body, label %done")
    builder.start_block("done")
    builder.line("ret void")
    return module.text(), result.dtype


def applying(op):
    return lambda builder, *values: builder.apply(op, *values)


def run(emit, *arrays, target=None, lanes=16):
    target = target or host_target()
    text, dtype = loop_text(emit, [DType.of(array.dtype) for array in arrays], target, lanes)
    library = load(compile_object(text, target), ["loop"])
    count = len(arrays[0])
    padded = [np.resize(array, count + lanes) for array in arrays]
    out = np.empty(count + lanes, dtype.numpy)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(arrays)))
    signature(library.address("loop"))(count, *(array.ctypes.data for array in (out, *padded)))
    return out[:count]


def edge_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_float:
        info = np.finfo(dtype.numpy)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 127.9, 2**23 + 1, 2**31, 2**53 - 1, 1e20, np.inf]
        sizes += [info.smallest_subnormal, info.smallest_normal, info.max, np.nan]
        return np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype.numpy)
    info = np.iinfo(dtype.numpy)
    numbers = [0, 1, 2, 3, 7, 100, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1]
    numbers += [info.min, info.min + 1, info.max - 1, info.max, info.max // 3, info.max // 2 + 1]
    numbers += [2**24 + 1, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]  # Conversions must round once.
    return np.array([n for n in numbers if info.min <= n <= info.max], dtype.numpy)


def all_combinations(*dtypes):
    return [grid.ravel() for grid in np.meshgrid(*map(edge_values, dtypes))]


def assert_same_bits(actual, expected):
    """Equal, with the same signs of zeros. A NaN's sign and payload are unspecified."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))
