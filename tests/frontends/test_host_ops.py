"""Calls that run between kernels. `x` is 4 x 6, `y` has 6 elements, and `i` holds indices."""

import dataclasses
import pickle
import tracemalloc
import typing

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special

import fusewright as fw
from fusewright.frontends.numpy.hosting import host_calls
from fusewright.frontends.numpy.record import samples
from tests.frontends import test_library
from tests.frontends.compare import assert_same, check, check_break, clone, compare, uniform
from tests.frontends.compare import from_source as from_numpy_source

CALLS = """
np.histogram(x, 4), np.histogram2d(y, -y, 2), np.cov(x), np.corrcoef(x), np.bincount(i, y[:3])
np.unique(x.round(), return_counts=True), np.unique_all(i), np.nonzero(x > 1), np.where(y > 1)
x[x > 1], x[:, y > 1], x.compress(y > 1, 1), np.argwhere(x > 1), np.repeat(y[:3], i), y[y > 9]
np.linalg.eigh(x @ x.T)[0], np.linalg.lstsq(x.T, y), np.linalg.matrix_rank(x), np.polyfit(y, y, 1)
np.gradient(x), np.interp(x, np.sort(y), y), np.digitize(x, [1, 1.5]), np.zeros(i[0]), x.ravel("F")
np.allclose(x, y), x * np.array_equal(x, x), np.r_[y, 1, 0:3], np.c_[y, -y], np.emath.sqrt(x - 1)
np.polynomial.chebyshev.chebval(x, y), y[: y.argmax()] + 1, x[np.unravel_index(x.argmax(), x.shape)]
np.add.at(y, [0, 0, 1], 1), np.maximum.at(x, (i, i), 9), np.add.reduceat(y, [0, 2]), x + y
np.fill_diagonal(x, 0), np.put(y, i, 7), np.putmask(x, x > 1, -x), y.partition(2), y[2], x
x[x > 1] = -x[x > 1]; x[i[0]] = y; y[y > 1] *= 2; None
np.cumsum(y, out=y), np.cumsum(x, 0, None, x), np.modf(y, out=(x[0], x[1])), y + 1
np.einsum("ij->ji", x) + 1, np.diagonal(x) * 2, np.rot90(x).sum(0), x.view(np.int64) >> 52
a = x @ x.T + np.eye(4); scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), x), scipy.linalg.lu(a)
scipy.linalg.expm(x[:, :4] / 9), scipy.linalg.solve_triangular(x[:, :4], y[:4]) + 1
n = scipy.linalg.norm(y); n, x.astype("f4") / n, 2 * n + 1, np.sqrt(n), isinstance(n, float)
scipy.special.logsumexp(x, axis=1), scipy.special.log_softmax(x), scipy.special.jv(1, x) + 1
scipy.ndimage.gaussian_filter(x * 2, 1.5), scipy.ndimage.median_filter(x, 3, output=x), x + 1
labels, n = scipy.ndimage.label(x > 1.4); scipy.ndimage.sum(x, labels, range(1, n + 1)), n
scipy.signal.lfilter(*scipy.signal.butter(2, 0.3), y), scipy.signal.find_peaks(y, height=1)
scipy.signal.fftconvolve(x, x), scipy.fft.dct(x * 2) * np.fft.fftfreq(6), np.fft.fftshift(x)
np.fft.irfft(np.fft.rfft(x) * 2j), abs(np.fft.fft2(x)), np.linalg.eigvals(x[:, :4]), np.roots(y)
z = scipy.linalg.inv(x[:, :4]); z.reshape(-1)[1] = 0; z.T.reshape(-1)[2] = 0; z
z = np.sort(x.T); z.reshape(-1)[1] = 0; w = np.cumsum(x, 1); w.ravel()[0] = 0; z, w, w.ravel()
"""


def from_source(source):
    function = from_numpy_source(source)
    function.__globals__["scipy"] = scipy
    return function


@pytest.mark.parametrize("source", CALLS.strip().splitlines())
def test_calls(source, evaluator):
    check(from_source(source), *test_library.arguments())


def test_the_rest_of_the_function_is_fused():
    def fn(x):
        return np.tanh(np.unique(np.floor(x * 4) + 1) / 9).sum()

    report = fw.explain(fn, uniform(50))
    assert (len(report.kernels), report.host_ops) == (2, ["unique"])
    check(fn, uniform(50))


def test_tracing_runs_no_kernel_and_writes_nothing():
    x, before = uniform(9), fw.stats()
    fw.trace(from_source("x += 1; np.add.at(x, [0], 1); x[x > 2]"), x)
    assert_same(x, uniform(9))
    assert fw.stats().kernel_runs == before.kernel_runs


def counted(count, size=40):
    """`count` elements are above 1."""
    return np.random.default_rng(count).permutation(
        np.linspace(0.51, 1.49, 2 * size)[count:][:size]
    )


@pytest.mark.parametrize(
    "source",
    [
        "z = np.exp(x[x > 1]) * 2; z, z.sum(), z.max()",
        "z = x[x > 1]; z - z.mean(), z.std(ddof=1), np.nanmean(z), np.linalg.norm(z)",
        "m = x > 1; (x[m] * y[m]).sum(), y[~m] + 1",
        "m = x > 1; y[m] = np.sqrt(x[m]) + 1; y[m] *= 2; None",
        "(k,) = np.nonzero(x > 1); y[k] - np.sort(x[k]), np.median(y[k])",
        "z = np.stack([x, y], 1)[x > 1]; z[:, 0] * z[:, 1], z.sum(0), z.T @ z",
    ],
)
def test_a_new_count_traces_nothing(source):
    compiled = fw.jit(from_source(source), strict=True)
    compare(compiled, counted(7), uniform(40))
    traces = fw.stats().traces
    for count in (2, 30, 7, 19, 2):
        compare(compiled, counted(count), uniform(40))
    assert fw.stats().traces == traces


def test_a_count_is_not_mistaken_for_a_number_that_it_once_equalled():
    compiled = fw.jit(from_source("z = x[x > 1]; np.exp(z.mean()), np.exp(z.sum() / 5.0)"))
    for count in (5, 9, 5, 3):
        compare(compiled, counted(count))


def test_nothing_runs_twice_for_a_new_count():
    compiled = fw.jit(lambda x: np.sort(x * 2)[x > 1] + 1, strict=True)
    compiled(counted(5))
    before = fw.stats()
    compiled(counted(9))
    after = fw.stats()
    assert (after.kernel_runs - before.kernel_runs, after.host_op_runs - before.host_op_runs) == (
        len(fw.explain(compiled, counted(5)).kernels),
        2,
    )


@pytest.mark.parametrize(
    "source",
    [
        "z = x[x > 1]; z + 1, z.sum()",
        "z = x[x > 1] + 1; z, np.broadcast_to(z, z.shape), z.reshape(-1, 1)",
        "z = x[x > 1]; y[: len(z)] += z; z.shape",
        "z = x[x > 1]; z[:, None] * y[:3], np.zeros_like(z), z[1:], z.reshape(1, -1)",
    ],
)
def test_counts_that_are_read_or_that_broadcast(source):
    compiled = fw.jit(from_source(source), strict=True)
    for count in (3, 1, 0, 5, 1, 3, 0):
        compare(compiled, counted(count), uniform(40))


@pytest.mark.parametrize("source", ["x[x > 1] + y[y > 1]", "x[x > 1] + y[:5]", "x[x > 1].max()"])
def test_counts_that_stop_agreeing_raise(source):
    compiled = fw.jit(from_source(source), strict=True)
    compare(compiled, counted(5), counted(5))
    for count in (0, 4, 9):
        x, y = counted(count), counted(5)
        if count and "max" in source:
            compare(compiled, x, y)
        else:
            with pytest.raises(ValueError):
                compiled(x, y)
    compare(compiled, counted(1), counted(5))


@pytest.mark.parametrize("source", test_library.FUSED.strip().splitlines())
def test_every_recorder_takes_sizes_that_may_vary(source, evaluator):
    inner, unchanged = from_source(source), fw.host(np.copy)
    args = test_library.arguments()
    compare(fw.jit(lambda *arrays: inner(*map(unchanged, arrays)), strict=True), *args)


def test_a_dtype_that_depends_on_values():
    narrow = fw.host(lambda x: x.astype(np.int8) if x.max() < 9 else x)
    compiled = fw.jit(lambda x: narrow(x + 1) * 2, strict=True)
    for top in (3, 50, 4, 60):
        compare(compiled, np.arange(top - 3, top))


def solve_or_default(a, b):
    b += 1
    try:
        return np.linalg.solve(a * 2, b) + 1
    except np.linalg.LinAlgError:
        return b * 0


@pytest.mark.parametrize("singular", [(True, False, True), (False, True, False)])
def test_an_exception_reaches_the_same_handler(singular):
    compiled = fw.jit(solve_or_default, strict=True)
    for is_singular in singular:
        before = fw.stats().kernel_runs
        compare(compiled, np.ones((2, 2)) if is_singular else np.eye(2), np.ones(2))
        assert is_singular or fw.stats().kernel_runs > before


def test_explain_raises_what_a_host_op_raises():
    with pytest.raises(np.linalg.LinAlgError):
        fw.explain(np.linalg.eig, np.full((2, 2), np.nan))


class Bounds(typing.NamedTuple):
    low: float
    high: np.ndarray


@dataclasses.dataclass
class Summary:
    total: float
    label: str


@fw.host
def running_peak(x, *, floor=0.0):
    """A loop that branches on values."""
    peaks = [floor]
    for value in x.tolist():
        peaks.append(value if value > peaks[-1] else peaks[-1])
    return np.array(peaks[1:])


@fw.host
def summarize(options):
    x = options["x"]
    return Bounds(float(x.min()), x.max(keepdims=True)), [Summary(float(x.sum()), "sum")], None


class Model:
    def __init__(self, shift):
        self.shift = shift

    @fw.host
    def shifted(self, x):
        return np.array(sorted(x)) + self.shift


def test_a_declared_function_runs_between_kernels():
    compiled = fw.jit(lambda x, floor: running_peak(x * 2, floor=floor) + 1, strict=True)
    compare(compiled, uniform(9), 0.5)
    traces = fw.stats().traces
    compare(compiled, uniform(9, seed=1), 3.5)
    assert fw.stats().traces == traces
    report = fw.explain(compiled, uniform(9), 0.5)
    assert (len(report.kernels), report.host_ops) == (2, ["running_peak"])


def test_a_declared_function_takes_and_returns_structures():
    def fn(x):
        bounds, (summary,), nothing = summarize({"x": x + 1})
        return (x - bounds.low) / summary.total, bounds, summary, nothing

    compiled = fw.jit(fn, strict=True)
    compare(compiled, uniform(9, dtype=np.float32))
    traces = fw.stats().traces
    compare(compiled, uniform(9, dtype=np.float32, seed=1))
    assert fw.stats().traces == traces


def test_a_declared_method_sees_its_object_as_it_is_now():
    model, compiled = Model(1), fw.jit(lambda model, x: model.shifted(-x) * 2, strict=True)
    for shift, current in [(1, model), (2, model), (2, Model(5))]:
        model.shift = shift
        assert_same(compiled(current, uniform(5)), compiled.__wrapped__(current, uniform(5)))


def test_a_declared_function_is_still_the_function():
    assert (running_peak.__name__, running_peak.__doc__[:6]) == ("running_peak", "A loop")
    assert pickle.loads(pickle.dumps(running_peak)) is running_peak
    assert running_peak(np.array([2, 1, 3])).tolist() == [2, 2, 3]
    with pytest.raises(TypeError, match="takes a function"):
        fw.host(3)


TABLE = np.arange(4.0)
table, zeroed = fw.host(lambda: TABLE), fw.host(lambda x: x.fill(0))
boxed, total = fw.host(lambda x: {x.size}), fw.host(lambda x: float(x.sum()))


def test_an_array_that_a_declared_function_holds_is_never_written():
    @fw.jit(strict=True)
    def fn():
        copy = table().copy()
        copy[0] = 9
        return copy

    assert (fn().tolist(), TABLE.tolist()) == ([9, 1, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: zeroed(x), "change its argument"),
        (lambda x: len(boxed(x)), "type set"),
        (lambda x: x if total(x) > 0 else -x, "branches on"),
        (lambda x: x if np.allclose(x, x) else -x, "branches on"),
        (lambda x: x if np.allclose(x, x) is True else -x, "with `is`"),
        (lambda x: x.view(np.int64), "view"),
        (lambda x: scipy.linalg.inv(x, True), "change its argument"),
        (lambda x: scipy.linalg.solve(x, x[0], overwrite_b=True), "change its argument"),
        (lambda x: scipy.special.seterr(), "calls"),
    ],
)
def test_fallbacks(fn, cause):
    check_break(fn, uniform(3, 3), cause=cause)


def test_tracing_a_loop_computes_each_step_once_in_bounded_memory(monkeypatch):
    calls = []

    @fw.host
    def step(x):
        calls.append(None)
        return x[::-1].copy()

    def loop(x, y):
        for _ in range(60):
            y = y * 0.5 + x
            x = step(x + y) * 0.5
        return x

    monkeypatch.setattr(samples, "_MAX_RECENT_BYTES", 0)
    x, y = clone((uniform(50_000), uniform(50_000)))
    tracemalloc.start()
    try:
        fw.trace(loop, x, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(calls) == 60
    assert peak < 30 * x.nbytes


@pytest.mark.parametrize("function", [np.linalg.eigh, np.linalg.slogdet, np.histogram])
def test_a_warm_call_does_not_take_a_tuple_of_results_apart_again(function, monkeypatch):
    """To judge the class of a named tuple takes several times as long as a small `eigh`."""
    compiled = fw.jit(lambda x: [each * 2 for each in function(x @ x.T + 1)], strict=True)
    compare(compiled, uniform(4, 4))
    templates = []
    template = host_calls.template
    monkeypatch.setattr(host_calls, "template", lambda *x: templates.append(x) or template(*x))
    compare(compiled, uniform(4, 4) + np.eye(4))
    assert not templates
