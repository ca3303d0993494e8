"""Compares a jitted function with the same function run by NumPy."""

import contextlib
import copy
import dataclasses
import logging.handlers
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

from fusewright import FallbackWarning, FusewrightError, trace
from fusewright.frontends.numpy import jit
from fusewright.ir import HostOp, Matmul, ops_of
from fusewright.ir.products import has_kernel
from fusewright.runtime.stats import stats


def uniform(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(dtype)


def integers(*shape, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(1, 9, shape).astype(dtype)


def clone(tree):
    """A deep copy in which arrays keep their strides."""
    if type(tree) is np.ndarray and isinstance(tree.base, np.ndarray):
        base = tree.base.copy("K")
        offset = tree.ctypes.data - tree.base.ctypes.data if tree.size else 0
        return np.ndarray(tree.shape, tree.dtype, base.ravel("K"), offset, tree.strides)
    if type(tree) in (tuple, list):
        return type(tree)(map(clone, tree))
    return copy.deepcopy(tree)


def children(tree):
    if isinstance(tree, dict):
        return [*tree, *tree.values()]
    if dataclasses.is_dataclass(tree):
        return [getattr(tree, field.name) for field in dataclasses.fields(tree)]
    return list(tree) if isinstance(tree, tuple | list) else None


def arrays_in(tree):
    if isinstance(tree, np.ndarray):
        return [tree]
    return [array for child in children(tree) or () for array in arrays_in(child)]


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.flags.writeable == expected.flags.writeable
        if expected.dtype.name in ("float16", "bfloat16"):
            tolerance = 4 * float(ml_dtypes.finfo(expected.dtype).eps)
            got, expected = got.astype(np.float32), expected.astype(np.float32)
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        elif expected.dtype.kind in "fc":
            tolerance = 100 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, expected)
    elif children(expected) is None:
        assert repr(got) == repr(expected)
    else:
        for pair in zip(children(got), children(expected), strict=True):
            assert_same(*pair)


def sharing(tree):
    arrays = arrays_in(tree)
    return [[np.shares_memory(a, b) for b in arrays] for a in arrays]


def compare(compiled, *args):
    """Results, the arguments afterwards, and which of them share memory must all be NumPy's."""
    ours, theirs = clone(args), clone(args)
    with np.errstate(all="ignore"):
        expected, got = compiled.__wrapped__(*theirs), compiled(*ours)
    assert_same(got, expected)
    assert_same(arrays_in(ours), arrays_in(theirs))
    assert sharing((got, ours)) == sharing((expected, theirs))


def check(fn, *args):
    """`fn` compiles and agrees with NumPy, and a second call needs no trace."""
    compiled = jit(fn, strict=True)
    compare(compiled, *args)
    traces = stats().traces
    compare(compiled, *args)
    assert stats().traces == traces


def check_error(fn, *args, kinds=Exception):
    """`fn` raises one of these `kinds`. Compiled, it raises the same, after the same writes."""
    ours, theirs = clone(args), clone(args)
    with pytest.raises(kinds) as expected:
        fn(*theirs)
    with pytest.raises(expected.type) as got:
        jit(fn, strict=True)(*ours)
    assert str(got.value) == str(expected.value)
    assert_same(ours, theirs)


def check_break(fn, *args, cause):
    """`fn` has a break for this `cause`, in the caller's file, and agrees with NumPy."""
    compiled = jit(fn)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        compare(compiled, *args)
        compare(compiled, *args)
    with pytest.raises(FusewrightError) as caught:
        jit(fn, strict=True)(*clone(args))
    assert cause in str(caught.value)
    assert str(caught.value).startswith(fn.__code__.co_filename)


@contextlib.contextmanager
def logged():
    """The list of the log's records."""
    log, records = logging.getLogger("fusewright"), logging.handlers.BufferingHandler(10**6)
    level = log.level
    log.addHandler(records)
    log.setLevel(logging.INFO)
    try:
        yield records.buffer
    finally:
        log.removeHandler(records)
        log.setLevel(level)


@contextlib.contextmanager
def breaking(cause):
    """A break is logged for this `cause`, or else a whole function falls back for it."""
    with logged() as records, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        yield
    texts = [x.getMessage() for x in records if "a break in" in x.msg]
    texts += (str(x.message) for x in caught)
    assert any(re.search(cause, text) for text in texts), texts


def from_source(source):
    """A function of x, y and i, from an expression or from statements separated by `;`."""
    *statements, result = source.split("; ")
    namespace = {"np": np}
    body = "; ".join([*statements, f"return {result}"])
    exec(compile(f"def f(x, y=None, i=None): {body}", "<case>", "exec"), namespace)
    return namespace["f"]


def host_ops(fn, *args):
    """Those of its trace, less the matmuls that a pass will give kernels."""
    hosted = ops_of(trace(fn, *args), HostOp)
    return [op for op in hosted if not (isinstance(op, Matmul) and has_kernel(op.output.dtype))]
