"""`jit` itself: its caches, its limits and its manners."""

import concurrent.futures
import functools
import gc
import inspect
import pickle
import typing
import weakref

import numpy as np
import pytest

from fusewright import FallbackWarning, LimitError, UnsupportedError
from fusewright.frontends.numpy import capture, jit, trace
from fusewright.frontends.numpy.dispatch import programs, variants
from fusewright.frontends.numpy.record import journal, tape
from fusewright.ir import evaluate
from fusewright.runtime.stats import stats
from tests.frontends.compare import (
    assert_same,
    breaking,
    compare,
    from_source,
    integers,
    uniform,
)


def softmax(x, axis=-1):
    """The usual one."""
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


@jit
def double(x):
    return x * 2


def test_it_looks_like_the_function():
    compiled = jit(strict=True)(softmax)
    assert (compiled.__name__, compiled.__doc__) == ("softmax", "The usual one.")
    assert compiled.__wrapped__ is softmax
    assert inspect.signature(compiled) == inspect.signature(softmax)


def test_inspect_sees_its_annotations():
    def scale(x: np.ndarray, by: "float" = 2.0) -> np.ndarray:
        return x * by

    compiled = jit(scale)
    expected = {"x": np.ndarray, "by": "float", "return": np.ndarray}
    assert compiled.__annotations__ == inspect.get_annotations(compiled) == expected
    assert inspect.getfullargspec(compiled) == inspect.getfullargspec(scale)
    assert typing.get_type_hints(compiled) == {**expected, "by": float}
    assert inspect.get_annotations(jit(softmax)) == inspect.get_annotations(jit(np.exp)) == {}


def test_keywords():
    compiled, x = jit(softmax, strict=True), uniform(3, 4)
    for args, kwargs in [((x,), {}), ((x,), {"axis": 0}), ((), {"axis": 1, "x": x}), ((x, 0), {})]:
        assert_same(compiled(*args, **kwargs), softmax(*args, **kwargs))
    with pytest.raises(TypeError, match="unexpected keyword"):
        compiled(x, axes=0)


def test_methods_of_every_kind():
    class Scaler:
        factor = 3

        @jit(strict=True)
        def method(self, x):
            return x * self.factor

        @jit(strict=True)
        @classmethod
        def of_class(cls, x):
            return x * cls.factor

        @staticmethod
        @jit(strict=True)
        def static(x):
            return x * 3

    x = uniform(4)
    for method in (Scaler().method, Scaler.of_class, Scaler().of_class, Scaler().static):
        assert_same(method(x), x * 3)


def test_a_wrapper_copies_none_of_its_state():
    compiled = jit(np.polynomial.polynomial.polyval)
    compiled(np.ones(3), np.ones(2))
    wrapper = functools.update_wrapper(functools.partial(compiled), compiled)
    assert {*vars(wrapper)} <= {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__"}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(wrapper))(np.ones(3), [1, 2]), 3)


def test_pickling():
    assert pickle.loads(pickle.dumps(double)) is double
    compare(pickle.loads(pickle.dumps(jit(softmax, strict=True))), uniform(3, 4))


def test_disabling(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_DISABLE", "1")
    assert jit(softmax) is softmax and jit(strict=True)(softmax) is softmax


def test_only_callables_are_accepted():
    with pytest.raises(TypeError, match="takes a function"):
        jit(True)


def test_a_nested_call_joins_the_callers_trace():
    traces = stats().traces
    assert_same(jit(lambda x: double(double(x)) + 1, strict=True)(np.ones(3)), np.full(3, 5.0))
    assert stats().traces == traces + 1


def test_capture_gives_a_fusion_and_its_inputs():
    def schedule(fusion):
        pass

    x = uniform(3, 4)
    fusion, values, found = capture(jit(softmax, schedule=schedule), (x,), {"axis": 0})
    assert found is schedule
    assert_same(evaluate(fusion, values), [softmax(x, 0)])
    with pytest.raises(UnsupportedError, match="branches"):
        trace(lambda x: x.sum() or 1, x)


def test_trace_writes_nothing():
    x = np.zeros(3)
    assert len(trace(from_source("x += 1; None"), x).writes) == 1
    assert not x.any()


@pytest.mark.parametrize(
    "source",
    [
        "e = np.exp(x - x.max(-1, keepdims=True)); e / e.sum(-1, keepdims=True), x.var(0)",
        "half = x.shape[1] // 2; np.concatenate([-x[:, half:], x[:, :half]], -1) / half",
        "x[1:-1, 1:-1] += x[2:, 1:-1] * len(x); x[-1] * 2",
        "np.tril(x @ x.T) + np.arange(len(x)), x.reshape(len(x), 2, -1).sum(2), np.pad(x, len(x))",
        "np.roll(x, len(x)) + np.zeros(x.shape), x[np.arange(len(x))]",
    ],
)
def test_a_new_shape_traces_and_compiles_nothing(source):
    compiled = jit(from_source(source), strict=True)
    compare(compiled, uniform(4, 6))
    before = stats()
    for shape in [(6, 6), (5, 8), (4, 10), (6, 6), (4, 6)]:
        compare(compiled, uniform(*shape))
    assert stats().traces == before.traces
    assert len(compiled._programs._by_key) == 1


def test_a_size_that_is_specialized_traces_again_but_shares_the_program():
    compiled = jit(lambda x: x * sum(range(len(x))), strict=True)
    before = stats()
    for size in (4, 6, 5, 6):
        compare(compiled, uniform(size))
    assert stats().traces == before.traces + 3
    assert len(compiled._programs._by_key) == 1


def test_scalars_that_meet_only_arrays_and_arithmetic_trace_nothing():
    def step(x, rate, count):
        return np.where(x > rate, x * (1 - rate**count), np.sqrt(rate)) + np.array([count, 1, 2])

    compiled, x = jit(step, strict=True), uniform(3, dtype=np.float32)
    compare(compiled, x, 0.9, 1)
    traces = stats().traces
    for rate, count in [(0.5, 2), (-0.0, 3), (np.inf, -4)]:
        compare(compiled, x, rate, count)
    assert stats().traces == traces


def test_scalars_are_guarded_by_type_and_when_specialized_by_bits():
    compiled = jit(lambda x, s: (x * s, str(s + s)), strict=True)
    for s in (1, True, 1.0, 0.0, -0.0, np.float32(1), np.int8(1), 2):
        compare(compiled, integers(4, dtype=np.int32), s)


def test_arithmetic_on_scalars_keeps_pythons_types_and_errors():
    compiled, x = jit(lambda x, a, b: (x * (1 / a), a**b), strict=True), uniform(3)
    for a, b in [(2, 3), (2, -1), (3, 90)]:
        compare(compiled, x, a, b)
    with pytest.raises(ZeroDivisionError):
        compiled(x, 0, 1)


def test_an_integer_argument_that_overflows_is_an_error():
    compiled, x = jit(lambda x, k: x + k, strict=True), integers(4, dtype=np.uint8)
    compare(compiled, x, 3)
    with pytest.raises(OverflowError):
        compiled(x, 256)


def test_the_cache_of_traces_is_bounded(monkeypatch):
    monkeypatch.setattr(variants, "MAX_ENTRIES", 4)
    compiled = jit(lambda x: x + sum(range(len(x))), strict=True)
    for size in [*range(2, 12), 2]:
        compare(compiled, uniform(size))
    assert len(compiled._variants) == 4


def test_arguments_are_not_kept_alive():
    compiled, x = jit(softmax), uniform(3, 4)
    compiled(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def repeat(x, count):
    for _ in range(count):
        x = x + 1
    return x


def test_the_limit_on_variants(evaluator):
    def pieces(x, count):
        return np.concatenate([x] * count) + 1

    strict, lenient = jit(pieces, strict=True), jit(pieces)
    for count in range(1, programs.MAX_VARIANTS + 1):
        strict(np.zeros(2), count)
        lenient(np.zeros(2), count)
    with pytest.raises(LimitError, match="64 compiled variants"):
        strict(np.zeros(2), 99)
    with breaking("64 compiled variants"):
        compare(lenient, np.zeros(2), 99)
    compare(strict, np.zeros(7), 3)


def test_the_limit_on_ops(monkeypatch):
    monkeypatch.setattr(journal, "MAX_OPS", 50)
    straight = from_source("x = x + 1; " * 99 + "x")
    with pytest.raises(LimitError, match="50 ops"):
        jit(straight, strict=True)(np.zeros(2))
    with pytest.warns(FallbackWarning, match="50 ops"):
        compare(jit(straight), np.zeros(2))
    compare(jit(repeat, strict=True), np.zeros(2), 99)  # A long loop is not on the tape.


def test_the_limit_on_guards():
    with pytest.raises(LimitError, match="guards"):
        jit(lambda x, items: x * max(items), strict=True)(np.zeros(2), [0] * 10**6)


def test_a_long_chain_of_views_needs_no_recursion():
    def peel(x):
        for _ in range(1500):
            x = x[1:]
        x += 1

    assert len(trace(peel, np.zeros(2000)).writes) == 1


@pytest.mark.parametrize("method", ["elementwise", "output", "build"])
def test_a_bug_in_the_compiler_is_raised(monkeypatch, method):
    monkeypatch.setattr(tape.Tape, method, lambda *args: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        jit(softmax)(uniform(3, 4))


def test_many_threads_call_and_trace_at_once():
    compiled = jit(softmax, strict=True)

    def work(seed):
        for rows in range(2, 12):
            x = uniform(rows, 5 + seed % 3, seed=seed)
            assert_same(compiled(x), softmax(x))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    assert len(compiled._programs._by_key) == 1
