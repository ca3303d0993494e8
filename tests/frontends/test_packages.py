"""Functions of installed packages are traced into, with the machinery around them."""

import contextlib
import enum
import functools
import inspect
import logging
import runpy
import types
import warnings

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats

import fusewright as fw
from tests.frontends.compare import (
    assert_same,
    breaking,
    check,
    check_break,
    compare,
    host_ops,
    uniform,
)

X, Y = uniform(6000), uniform(6000, seed=1)

SCIPY = {
    "logsumexp": lambda x: scipy.special.logsumexp(x.reshape(-1, 50), axis=1),
    "zscore": lambda x: scipy.stats.zscore(x),
    "skew": lambda x: scipy.stats.skew(x**2),
    "entropy": lambda x: scipy.stats.entropy(x),
    "pdf": lambda x: scipy.stats.norm.pdf(x, 1.0, 2.0),
    "outside": lambda x: scipy.stats.expon.pdf(x - 1),
    "sawtooth": lambda x: scipy.signal.sawtooth(x * 9, 0.5),
}


@pytest.mark.parametrize("name", SCIPY)
def test_scipy_fuses(name):
    check(SCIPY[name], X)
    assert not host_ops(SCIPY[name], X)


def test_a_new_size_needs_no_trace():
    compiled = fw.jit(SCIPY["skew"], strict=True)
    compare(compiled, X)
    traces = fw.stats().traces
    compare(compiled, X[:5000].copy())
    assert fw.stats().traces == traces


def test_values_that_take_another_path():
    compiled = fw.jit(lambda x: scipy.stats.expon.pdf(x))
    for x in (X, X - 1, np.where(X > 1.9, np.nan, X), -X, Y):
        compare(compiled, x)


def test_a_warning_of_scipys_is_unchanged():
    compiled = fw.jit(lambda x: scipy.stats.skew(x * 2))
    compiled(X[:50])
    given = []
    for function in (compiled, compiled.__wrapped__):
        with pytest.warns(RuntimeWarning, match="Precision loss") as caught:
            assert np.isnan(function(np.full(50, 3.0)))
        given.append([(str(x.message), x.filename, x.lineno) for x in caught])
    assert given[0] == given[1]


def test_what_ends_in_c_stays_a_host_op():
    def function(x):
        return scipy.signal.medfilt2d(x.reshape(-1, 50) * 2, 3) + 1

    check(function, X)
    assert [op.name for op in host_ops(function, X)] == ["scipy.signal.medfilt2d"]


def test_a_host_op_sees_that_two_arguments_are_one():
    check(lambda x: scipy.signal.csd(y := x * 2, y)[1], X[:600])


def test_a_host_op_computes_a_broadcast_element_once():
    def function(x):
        return scipy.stats.beta.logpdf(x / 3, 2.5, 1.5)

    check(function, X)
    assert [op.output.ndim for op in host_ops(function, X)] == [0]


def test_a_union_of_classes():
    class Scale:
        pass

    compiled = fw.jit(lambda x, k: x * isinstance(k, int | Scale | None), strict=True)
    for k in (1, 1.0, Scale(), None):
        compare(compiled, X, k)


def test_scikit_learn_fuses_and_validates():
    metrics = pytest.importorskip("sklearn.metrics")
    sklearn = pytest.importorskip("sklearn")

    def loss(x, y, multioutput="uniform_average"):
        return np.float64(metrics.mean_squared_error(x, y * 2, multioutput=multioutput))

    compiled, spoilt = fw.jit(loss, strict=True), np.where(X > 1.9, np.nan, X)
    compare(compiled, X, Y)
    assert not host_ops(loss, X, Y)
    for arguments in [(spoilt, Y), (X, Y[1:]), (X, Y, "other")]:
        with pytest.raises(ValueError) as expected:
            loss(*arguments)
        with pytest.raises(expected.type) as got:
            fw.jit(loss)(*arguments)
        assert str(got.value) == str(expected.value)
    with sklearn.config_context(assume_finite=True):
        compare(compiled, spoilt, Y)
    assert not sklearn.get_config()["skip_parameter_validation"]


PACKAGE = """
import functools
import numpy as np

def signed(x):
    return x * 2 if x.min() >= 0 else x * 3

def unsettled(x):
    y = np.exp(x)
    for step in (1, 2, 3, 4):
        if x[step] > 1:
            y = y + step
    return y

def halved(x):
    while x.max() > 1:
        x = x / 2
    return x

@functools.lru_cache
def weights(count, kind):
    return np.arange(count, dtype=kind)
"""


@pytest.fixture
def package(tmp_path):
    (path := tmp_path / "site-packages" / "package.py").parent.mkdir()
    path.write_text(PACKAGE, encoding="utf-8")
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def test_each_answer_of_a_guess_has_a_trace(package):
    def function(x):
        x += 0.25
        return package.signed(x) + 1

    compiled, traces = fw.jit(function, strict=True), fw.stats().traces
    for x in (X, -X, Y, -Y, X):
        compare(compiled, x)
    assert fw.stats().traces == traces + 2


def test_tests_that_keep_changing_become_branches(package):
    compiled = fw.jit(lambda x: package.unsettled(x) + 1)
    with breaking("branches on the values in an array"):
        for seed in range(10):
            compare(compiled, uniform(6000, seed=seed))
    traces = fw.stats().traces
    for seed in range(10, 30):
        compare(compiled, uniform(6000, seed=seed))
    assert fw.stats().traces == traces


def test_the_end_of_a_loop_is_not_guessed(package):
    compiled = fw.jit(lambda x: package.halved(x) + 1)
    with breaking("branches on the values in an array, in a loop"):
        for scale in (1000, 3, 1e6):
            compare(compiled, X * scale)


def test_what_a_package_has_memoized(package):
    compiled = fw.jit(lambda x: x * package.weights(len(x), np.float32), strict=True)
    compare(compiled, X)
    package.weights(len(X), np.float32)[:] = 7
    compare(compiled, X)
    package.weights.cache_clear()
    compare(compiled, X)
    compare(compiled, X[:9])


def test_what_the_user_has_memoized_runs_in_its_turn():
    events = []
    note = functools.cache(lambda: events.append("second"))

    def function(x):
        events.append("first")
        note()
        return np.exp(x) * 2

    fw.jit(function)(X)
    assert events == ["first", "second"]


def test_a_decorator_that_binds_a_signature():
    def inner(x, scale=2.0, *, shift=1.0):
        return x * scale + shift

    @functools.wraps(inner)
    def outer(*args, **kwargs):
        bound = inspect.signature(inner).bind(*args, **kwargs)
        bound.apply_defaults()
        return inner(*bound.args, **bound.kwargs) * bound.arguments["scale"]

    compiled = fw.jit(lambda x: outer(x, shift=3.0), strict=True)
    compare(compiled, X)
    inner.__defaults__ = (5.0,)
    compare(compiled, X)


def test_a_context_manager_made_of_a_generator():
    config = {"scale": 1.0}

    @contextlib.contextmanager
    def scaled(scale):
        old, config["scale"] = config["scale"], scale
        try:
            yield
        finally:
            config["scale"] = old

    def function(x):
        with scaled(3.0):
            x = x * config["scale"]
        return x + config["scale"]

    check(function, X)
    assert config == {"scale": 1.0}


def test_a_view_of_a_dict_sees_its_stores():
    table = {"scale": 1.0}
    view = types.MappingProxyType(table)

    def function(x, scale):
        before, table["scale"] = view["scale"], scale
        return x * view["scale"] + before

    compiled = fw.jit(function, strict=True)
    assert_same(compiled(X, 2.0), X * 2 + 1)
    assert_same(compiled(X, 3.0), X * 3 + 2)


def test_enums_that_are_integers():
    Level = enum.IntEnum("Level", "LOW HIGH")
    compiled = fw.jit(lambda x, k: x * (k == Level.LOW) + (k != 2) + (k == 1), strict=True)
    for level in (Level.LOW, Level.HIGH, 1, 2):
        compare(compiled, X, level)


def quietly(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        old = np.seterr(divide="ignore")
        y = np.log(x) + np.float64(1) / 0
        np.seterr(**old)
    return y, old


def test_settings_that_are_put_back_are_no_break():
    check(quietly, X)
    compiled = fw.jit(quietly, strict=True)
    for mode in ("warn", "ignore"):
        with np.errstate(over=mode):
            assert compiled(X)[1] == np.geterr()


def test_settings_outlive_no_trace():
    def function(x):
        with np.errstate(divide="ignore"), warnings.catch_warnings(action="ignore"):
            y = np.exp(x) * 2
            logging.debug("a break")
        return y

    before = np.geterr(), [*warnings.filters]
    fw.jit(function)(X)
    assert (np.geterr(), warnings.filters) == before


def test_settings_that_are_left_changed():
    def function(x):
        np.seterr(divide="ignore")
        return np.exp(x) * 2

    compiled = fw.jit(function)
    for _ in range(2):
        with np.errstate(divide="warn"):
            compiled(X)
            assert np.geterr()["divide"] == "ignore"


def test_a_filter_still_covers_a_host_op():
    def function(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.nanmedian(np.exp(x) * 2)

    compiled = fw.jit(function)
    compiled(X)
    with warnings.catch_warnings(action="error"):
        assert np.isnan(compiled(X * np.nan))


def test_a_filter_that_waits_for_numpys_warning():
    def function(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return np.log(x)

    check_break(function, X, cause="asks for warnings")


def test_a_cause_inside_a_library_names_the_users_call():
    check_break(lambda x: scipy.stats.kendalltau(x, -x)[0] * x, X[:9], cause="calls scipy.stats")


def test_a_packages_function_waits_to_be_compiled_for_small_arrays():
    def kernels(compiled, x):
        before = fw.stats().kernel_runs
        assert_same(compiled(x), scipy.stats.zscore(x))
        return fw.stats().kernel_runs - before

    compiled = fw.jit(scipy.stats.zscore)
    assert [kernels(compiled, uniform(size)) > 0 for size in (9, 9, 9999)] == [False, False, True]
    compiled, x = fw.jit(scipy.stats.zscore), uniform(9)
    assert any(kernels(compiled, x) for _ in range(20_000))


def test_a_package_that_only_displays_is_not_traced_into():
    tqdm = pytest.importorskip("tqdm").tqdm

    def f(x):
        tqdm.write("halving")
        return x / 2

    with pytest.raises(fw.UnsupportedError, match=r"it calls tqdm\.std\.tqdm\.write$"):
        fw.jit(f, strict=True)(X)
    assert_same(fw.jit(f)(X), X / 2)
