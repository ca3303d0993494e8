"""Compiles one elementwise computation as a loop over arrays."""

import ctypes
import functools
import itertools

import ml_dtypes
import numpy as np
import pytest

from fusewright.codegen.builder import Module, llvm_type
from fusewright.codegen.machine import compile_object
from fusewright.ir.core.dtypes import DType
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

    def load_from(pointer, dtype):
        if dtype.is_complex:
            floats = builder.value(dtype.part, 2 * lanes, loading(pointer, dtype.part, 2 * lanes))
            picks = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
            return builder.join(*(builder.shuffle(floats, floats, each) for each in picks))
        value = builder.value(stored(dtype), lanes, loading(pointer, stored(dtype), lanes))
        return builder.cast(value, dtype)

    def loading(pointer, dtype, count):
        return f"load {llvm_type(dtype, count)}, ptr {pointer}, align 1"

    builder.line("br label %body")
    builder.start_block("body")
    builder.line("%i = phi i64 [0, %entry], [%next, %latch]")
    operands = [load_from(address(f"%in{i}", dtype), dtype) for i, dtype in enumerate(dtypes)]
    result = emit(builder, *operands)
    in_memory = builder.cast(result, stored(result.dtype))
    if result.dtype.is_complex and lanes > 1:
        picks = [at // 2 + at % 2 * lanes for at in range(2 * lanes)]
        in_memory = builder.shuffle(*builder.parts(result), picks)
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


@functools.cache
def loaded(text, target):
    return load(compile_object(text, target), ["loop"])


def run(emit, *arrays, target=None, lanes=16):
    target = target or host_target()
    text, dtype = loop_text(emit, [DType.of(array.dtype) for array in arrays], target, lanes)
    library = loaded(text, target)
    count = len(arrays[0])
    padded = [np.resize(array, count + lanes) for array in arrays]
    out = np.empty(count + lanes, dtype.numpy)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(arrays)))
    signature(library.address("loop"))(count, *(array.ctypes.data for array in (out, *padded)))
    return out[:count]


def edge_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_complex:
        info = np.finfo(dtype.numpy)
        sizes = [0, 0.5, 1, 2, 4.25, info.smallest_subnormal, info.max, np.inf]
        parts = [np.nan, *(sign * size for size in sizes for sign in (1.0, -1.0))]
        return np.array([complex(x, y) for x in parts for y in parts], dtype.numpy)
    if dtype.is_float:
        info = ml_dtypes.finfo(dtype.numpy)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 127.9, 2**23 + 1, 2**31, 2**53 - 1, 1e20, np.inf]
        sizes += [info.smallest_subnormal, info.smallest_normal, info.max, np.nan]
        with np.errstate(over="ignore"):
            return np.array([sign * float(x) for x in sizes for sign in (1, -1)], dtype.numpy)
    info = np.iinfo(dtype.numpy)
    numbers = [0, 1, 2, 3, 7, 100, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1]
    numbers += [info.min, info.min + 1, info.max - 1, info.max, info.max // 3, info.max // 2 + 1]
    numbers += [2**24 + 1, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]  # Conversions must round once.
    return np.array([n for n in numbers if info.min <= n <= info.max], dtype.numpy)


def all_combinations(*dtypes):
    return [grid.ravel() for grid in np.meshgrid(*map(edge_values, dtypes))]


def as_plain_reals(x):
    """The same numbers in a type that `np.testing` knows NaNs in, with complex ones in parts."""
    if x.dtype.kind == "c":
        return np.stack([x.real, x.imag], axis=-1)
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def assert_same_bits(actual, expected):
    """Equal, with the same signs of zeros. A NaN's sign and payload are unspecified."""
    assert actual.dtype == expected.dtype
    actual, expected = as_plain_reals(actual), as_plain_reals(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def signatures(op):
    """Each combination of dtypes that a row of the op table takes."""
    for dtypes in itertools.product(DType, repeat=op.arity):
        try:
            op.result_type(*dtypes)
        except ValueError:
            continue
        yield dtypes
