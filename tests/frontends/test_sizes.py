"""One trace serves many sizes, indices and numbers, and gives NumPy's result for each."""

import math
import types

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fusewright import host, stats
from fusewright.frontends.numpy import jit
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.record.quantities import Quantities
from tests.frontends.compare import compare, from_source, uniform


def traces_of(fn, calls):
    """Compares each call with NumPy. Returns how many traces they took."""
    compiled, before = jit(fn, strict=True), stats().traces
    for args in calls:
        compare(compiled, *args)
    return stats().traces - before


def function(source):
    fn = from_source(source)
    fn.__globals__["math"] = math
    return fn


def agrees_or_raises(fn, calls):
    compiled = jit(fn)
    for args in calls:
        try:
            with np.errstate(all="ignore"):
                fn(*[x.copy() if isinstance(x, np.ndarray) else x for x in args])
        except Exception as error:
            with pytest.raises(type(error)):
                compiled(*args)
        else:
            compare(compiled, *args)


ANY_SHAPE = """
    e = np.exp(x - x.max(-1, keepdims=True)); e / e.sum(-1, keepdims=True)
    (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    x.std(0, ddof=1), x.mean(), x.argmax(), x.argmin(1), np.average(x, 0, returned=True)
    x[1:] - x[:-1], x[::2, ::-1] + 1, x[-1] * x[0], x[-2:, -1] * 2, x[-1, -1]
    x[1:-1, 1:-1] += x[2:, 1:-1] - x[1:-1, :-2]; x
    x[0] = 1; x[-1] = 2; x[1:-1, 0] = 3; x[1:-1, -1] = x.shape[0]; None
    n, d = x.shape; x.reshape(n, 2, d // 2).sum(1), x.reshape(-1, 2) * 2, x.T.reshape(-1) + 1
    x.sum() / len(x), x / x.size, x * np.sqrt(x.shape[-1]), x * (1 / math.sqrt(x.shape[1]))
    x[: min(len(x), 9)] * 2, x[: int(len(x) * 0.7)] + max(x.shape), x[len(x) // 2 :] + 1
    x + np.zeros(x.shape[1]), np.ones(x.shape) * x, np.full_like(x, len(x)), np.zeros_like(x[0])
    x * np.arange(x.shape[1]), x[np.arange(len(x)), 1] + np.linspace(0, 1, len(x))
    n, d = x.shape; np.eye(n) @ x, np.tri(n, d) * x, np.tril(x), np.triu(x, d - n)
    x @ x.T, np.einsum("ij,kj->ik", x, x), np.outer(x[0], x[:, 0]), np.trace(x @ x.T)
    np.concatenate([x, x[1:]]), np.stack([x, -x], 1), [p + 1 for p in np.split(x, 2, 1)]
    np.pad(x, 1), np.pad(x, ((0, len(x)), (1, 2)), "edge"), np.roll(x, 1, 0), np.roll(x, -2)
    np.where(x > 1, x, len(x)), np.take(x, [0, -1], 1), np.tile(x[0], (len(x), 1)), np.diff(x)
    np.sort(x + 1, 1) * x, np.cumsum(x * 2, 0) + x, np.cumsum(x + 1) - x.ravel()
    x * 2, x.shape, len(x) - 1, x.size / 2, x[1:, ::-1], x.reshape(-1), x.T[-1]
    np.broadcast_to(x[0], x.shape) + x, np.broadcast_to(x, (len(x), *x.shape)), x + 1
    np.lib.stride_tricks.sliding_window_view(x, 3, 0).sum(-1), x * np.hanning(x.shape[1])
    i, j = np.ogrid[: len(x), : x.shape[1]]; x * (i - j) / np.prod(x.shape)
    x[np.triu_indices(len(x), 1, x.shape[1])] * 2, float(x.sum()) / len(x)
    x * 2 if len(x) > 3 and x.ndim == 2 and x.size else x
""".strip().split("\n    ")


@pytest.mark.parametrize("source", ANY_SHAPE)
def test_one_trace_serves_any_shape(source, evaluator):
    shapes = (7, 10), (5, 8), (12, 14), (11, 24)
    assert traces_of(function(source), [(uniform(*shape),) for shape in shapes]) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", ANY_SHAPE)
def test_a_trace_is_not_used_for_sizes_that_it_does_not_fit(source, evaluator):
    shapes = (7, 10), (4, 4), (2, 2), (3, 5), (1, 6), (6, 1), (0, 4), (2, 6), (6, 4)
    arrays = [uniform(*shape) for shape in shapes]
    strided = uniform(8, 12)[:, ::2], uniform(5, 9)[:, 1:], uniform(6, 8).T, uniform(4, 6).T
    agrees_or_raises(function(source), [(x,) for x in (*arrays, *strided)])


@pytest.mark.parametrize("kind", [int, np.int64, np.int32])
@pytest.mark.parametrize(
    "source",
    [
        "x[i : i + 5].sum(0)",
        "np.exp(x[i]), x[i, 1]",
        "x[:i].sum(0), x[i:] * 2",
        "x[i] = y; x[: i + 1] @ y",
        "x[i, i % 3] += 1; np.roll(x, i, 0)",
    ],
)
def test_one_trace_serves_any_index(source, kind, evaluator):
    def calls(*indices):
        return [(uniform(30, 4), uniform(4), kind(i)) for i in indices]

    assert traces_of(function(source), calls(3, 9, 20, 4)) == 1
    agrees_or_raises(function(source), calls(3, 0, 1, 29, 30, 31, -1, -2, -7, -30, -31, 27))


def test_kernels_get_the_sizes_and_the_indices_of_each_call():
    def attend(keys, values, position, q):
        keys[position], values[position] = q, -q
        scores = keys[: position + 1] @ q / math.sqrt(len(q))
        weights = np.exp(scores - scores.max())
        return weights @ values[: position + 1] / weights.sum()

    calls = [
        (uniform(40, d), uniform(40, d), at, uniform(d)) for at, d in ((5, 8), (30, 6), (9, 9))
    ]
    assert traces_of(attend, calls) == 1


RATE = 0.5


def test_captured_numbers_are_not_specialized(monkeypatch):
    state, options, scale = types.SimpleNamespace(t=0.5, position=3), {"rate": 0.1}, 2

    def step(x):
        gain = math.cos(state.t) if state.t > 0 else 0.0
        return x[: state.position] * gain * RATE + options["rate"] * scale

    compiled, before = jit(step, strict=True), stats().traces
    for at in range(3, 9):
        state.t, state.position, options["rate"], scale = at / 3, at, 1 / at, at
        monkeypatch.setitem(globals(), "RATE", at / 7)
        compare(compiled, uniform(20))
    assert stats().traces == before + 1
    state.t = -1.0
    compare(compiled, uniform(20))


def test_a_constant_and_an_argument_share_a_program():
    compiled = jit(lambda x, a: x * (3.0 if a is None else a), strict=True)
    compare(compiled, uniform(5), None)
    before = stats().compilations
    compare(compiled, uniform(9), 0.25)
    assert stats().compilations == before


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint8, np.uint64, np.float16, np.float32, np.complex64, complex]
)
def test_a_number_is_converted_as_numpy_converts_it(dtype, evaluator):
    numbers = 3, -5, 127, 200, 300, 2**24 + 1, 2**63, 2**70, 2.5, -0.0, np.float32(0.1), 1j
    x = np.arange(4).astype(dtype)
    for source in ("x + y", "x * (y + 1)"):
        agrees_or_raises(function(source), [(x, y) for y in numbers])


@pytest.mark.parametrize(
    "source",
    [
        "np.arange(-y, y), np.arange(y, y + y)",
        "np.triu(np.outer(x[:6], x[:6]), y)",
        "np.tril(np.outer(x, x), y)",
        "np.tri(y, k=-100)",
        "np.diag(x, y)",
        "np.tile(x, y)",
        "np.tile(x, (1, y))",
        "x.reshape(y, -1)",
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_narrow_or_unsigned_integer_overflows_where_numpy_lets_it(source, evaluator):
    numbers = np.int8(4), np.int8(100), np.uint8(4), np.uint8(200), np.uint64(4)
    agrees_or_raises(function(source), [(uniform(200), y) for y in numbers])


@pytest.mark.parametrize("kind", [np.int8, np.uint16])
def test_such_an_integer_is_a_slice_bound_like_any_other(kind, evaluator):
    fn = function("x[None, y:, [0, 1]] * 2, x[:y] + 1")
    assert traces_of(fn, [(uniform(300, 3), kind(y)) for y in (3, 9, 120)]) == 1


@pytest.mark.parametrize("given", ["i8", "f4", "f8"])
@pytest.mark.parametrize("out", ["i8", "f2", "f8"])
def test_rounding_into_an_array_scales_in_its_dtype(given, out, evaluator):
    x = (uniform(5) * 777).astype(given)
    calls = [(x, np.zeros(5, out), digits) for digits in (-1, 0, 2)]
    agrees_or_raises(function("np.round(x, i, out=y)"), calls)


def test_integers_past_64_bits_are_pythons(evaluator):
    fn = function("x * (y * y * y // (y * y) % 7), y * y")
    agrees_or_raises(fn, [(uniform(3), y) for y in (5, 2**25, 2**40, -(2**62), 2**90, 0, 6)])


@pytest.mark.parametrize(
    "source",
    [
        "x + {4: 1, 5: 2}.get(len(x), 3)",
        "x + (len(x) in {4, 9}) + (len(x) in (5, 7))",
        "x + len(str(x.shape) + f'{len(x) * 2}')",
        "x + sum(range(len(x))) + len([0] * len(x))",
        "x + isinstance(len(x), int), type(x.size) is int",
        "n = len(x); x + (n is len(x))",
        "x + 1, slice(len(x)), frozenset(x.shape)",
        "x + int(np.array(x.shape)[0]) + divmod(len(x), 3)[1] + round(len(x) / 3)",
        "x + 2 ** len(x) + (len(x) & 3) + abs(5 - len(x)) + -len(x) // -2",
        "x + (-len(x) in range(10**12))",
        "x * complex(len(x), -0.0), complex(len(x), -0.0)",
        "x + sorted([len(x), 5, 6])[1]",
    ],
)
def test_python_sees_a_size_as_an_int(source, evaluator):
    traces_of(function(source), [(uniform(n),) for n in (4, 5, 6, 7, 9, 12, 4)])


def test_a_special_method_may_return_a_captured_number(evaluator):
    class Count:
        def __index__(self):
            return self.value

    count = Count()
    compiled = jit(lambda x: x * sum(range(count)), strict=True)
    for count.value in (3, 4):
        compare(compiled, uniform(3))


@pytest.mark.parametrize(
    "source",
    [
        "v = x[x > 1]; v.mean(), v.std(), len(v), v.sum() / len(v)",
        "v = x[x > 1]; v[1:] - v[:-1], v[: len(v) // 2] * 2, v[-1], v[1:]",
        "u = np.unique(x.round(1)); u * np.arange(len(u))",
        "n = len(x[x > 1]); x + n, np.arange(n), np.zeros((n, 2)), np.sort(x[:n]), x[n - 1] * 2",
        "n = len(x[x > 1]); x[:n] = n; x[n:] += x[n - 1]; np.pad(x, n), np.tri(n)",
        "n = len(x[x > 1]); z = np.sort(x + 1)[:n]; w = np.unique(z); z[::-1], w * z",
        "i, j = np.nonzero(np.outer(x, x) > 1); np.ones(len(j)), i - j, x * len(i)",
        "np.convolve(x + 1, x[:3]) * 2, np.abs(np.fft.rfft(x + 1))",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_one_trace_serves_any_length_that_a_host_op_gives(source):
    calls = [(uniform(n, seed=n),) for n in (30, 41, 23, 63)]
    assert traces_of(function(source), calls) == 1
    few = [(np.array([0.5] * 6 + [1.5, 1.7, 1.9, 1.2][:n]),) for n in (4, 3, 2, 1, 0)]
    agrees_or_raises(function(source), calls + few)


def test_a_host_op_whose_result_only_happens_to_fit_a_size():
    fn = function("np.convolve(x + 1, y, 'valid') * 2")
    calls = [(uniform(n), uniform(k)) for n, k in ((5, 3), (7, 4), (9, 3), (12, 2), (5, 3), (4, 4))]
    assert traces_of(fn, calls) == 3


def test_a_host_op_in_a_loop_may_give_another_size():
    def smooth(x):
        for _ in range(12):
            x = np.fft.irfft(np.fft.rfft(x) * 0.9, len(x))
        return x

    traces_of(smooth, [(uniform(n),) for n in (16, 21, 16)])


def test_the_sizes_of_many_arrays_are_taken_to_stay_equal(evaluator):
    def total(weights, x):
        return [w.sum(0) for w in weights], x * 2

    weights = [uniform(4, 6, seed=at) for at in range(40)]
    assert traces_of(total, [(weights, uniform(n)) for n in (9, 11, 30)]) == 1
    assert traces_of(total, [(weights, uniform(n)) for n in (6, 11, 30)]) == 2
    traces_of(total, [(weights, uniform(9)), ([*weights[:-1], uniform(5, 6)], uniform(9))])


def test_a_call_is_not_made_where_a_comparison_has_ruled_it_out(evaluator):
    fn = function("x * (7**y % 5 if y < 20 else 1)")
    assert traces_of(fn, [(uniform(3), y) for y in (3, 10**12, 5)]) == 2


def test_many_arrays_that_come_to_overlap_at_another_size_are_noticed():
    def bump(parts):
        for part in parts:
            part += 1

    compiled = jit(bump, strict=True)
    for length in (3, 4, 6, 2):
        ours, theirs = np.zeros(100), np.zeros(100)
        compiled([ours[at : at + length] for at in range(0, 80, 4)])
        bump([theirs[at : at + length] for at in range(0, 80, 4)])
        np.testing.assert_array_equal(ours, theirs)


def test_an_unrolled_loop_serves_any_size_and_step():
    def diffuse(u, rate):
        for _ in range(8):
            u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u[-1]

    assert traces_of(diffuse, [(uniform(n), 1 / n) for n in (20, 33, 9)]) == 1


def test_an_unrolled_loop_leaves_the_numbers_that_change_in_it_symbolic():
    def sweep(x, first):
        for at in range(8):
            x[first + at] += x[len(x) - 1 - at] * (at * RATE)

    calls = [(uniform(n), first) for n, first in ((30, 2), (30, 5), (24, 5), (30, 2))]
    assert traces_of(sweep, calls) == 1


def test_a_loop_of_remainders_soon_specializes_its_divisor(monkeypatch):
    def cycle(x, period):
        for at, y in enumerate([x] * 500):  # A loop over arrays is unrolled.
            x[at % period] += y[(at + 1) % period] / 64

    atoms, add = [], Quantities.add
    monkeypatch.setattr(Quantities, "add", lambda *a, **k: atoms.append(a) or add(*a, **k))
    assert traces_of(cycle, [(uniform(9), period) for period in (7, 5, 7)]) == 2
    assert len(atoms) < 100


def test_a_size_that_a_loop_keeps_reducing_is_not_written_out_in_full(monkeypatch):
    def reduce(x, n):
        s = n
        for _ in range(14):
            s = (s + 3) % (n + 1)
        return x + 1, s

    calls, call = [], Guards.call
    monkeypatch.setattr(Guards, "call", lambda *args: calls.append(args[1]) or call(*args))
    traces_of(reduce, [(uniform(3), 32)])
    assert len(calls) < 2000


@pytest.mark.parametrize("steps", [8, 30])
def test_a_loop_does_not_specialize_a_captured_time_that_changes(steps):
    state = types.SimpleNamespace(t=0.0, dt=0.125)

    def advance(u):
        t = state.t
        for _ in range(steps):
            u = u[::-1] * 0.5 + math.sin(t)
            t += state.dt
        return u

    compiled, before = jit(advance, strict=True), stats().traces
    for state.t in (0.0, 1.0, 2.5, 3.0, 4.5, 7.0):
        compare(compiled, uniform(6))
    assert stats().traces == before + 1


def test_arguments_that_overlap_only_at_another_size_are_noticed():
    def shift(target, source):
        target[...] = 0
        return source + 1

    compiled = jit(shift, strict=True)
    for stop in (4, 8, 5, 10):
        ours, theirs = uniform(16), uniform(16)
        got, expected = compiled(ours[:stop], ours[6:]), shift(theirs[:stop], theirs[6:])
        np.testing.assert_array_equal(got, expected)


def test_a_reshape_is_a_view_at_just_the_strides_where_numpys_is(evaluator):
    fn = function("flat = x.reshape(-1); flat += 1; x + 0")
    arrays = [uniform(4, width)[:, :6:2] for width in (6, 7, 9, 6)]
    traces_of(fn, [(x,) for x in (*arrays, uniform(5, 8)[:, ::2], uniform(3, 4)[::-1, ::-1])])


@pytest.mark.parametrize(
    "source",
    [
        "v, c = np.unique(x.round(1), return_counts=True); v[np.argsort(c)] * 2, c / len(c)",
        "np.sort(np.nonzero(x > 1)[1]) + 1",
        "rows, columns = np.nonzero(x > 1); x * len(columns)",
        "np.cumsum(np.histogram(x, 5)[1]) * 2",
    ],
)
def test_any_result_of_a_host_op_can_decide_a_size(source):
    assert traces_of(function(source), [(uniform(n, 7, seed=n),) for n in (9, 12, 30)]) == 1


def test_a_host_result_with_gaps_is_handed_on_at_any_size():
    frames = host(lambda x, width: sliding_window_view(x, width)[:: width // 2])
    running = host(lambda a: np.cumsum(a, 0))
    calls = [(uniform(n), width) for n, width in ((60, 8), (60, 12), (90, 12), (33, 6))]
    traces_of(lambda x, width: running(frames(x * 2, width)) + 1, calls)


@pytest.mark.parametrize("source", ["n * y", "n + y", "n - y", "n > y", "(n * y) * y"])
def test_arithmetic_on_a_measured_size_does_not_wrap(source):
    fn = function(f"n = len(x[x > 0]); x * 2, {source}")
    numbers = 9, 3, 2**31, 2**61, 2**63 - 1, -(2**63) + 1
    agrees_or_raises(fn, [(np.ones(5), y) for y in numbers])


@pytest.mark.parametrize("source", ["x * ((i - y) * len(x))", "x * ((i - y) * (i - y))"])
def test_large_integers_that_cancel_take_one_trace(source):
    now = 1_800_000_000 * 10**9
    assert traces_of(function(source), [(uniform(9), now + n, now + 7 * n) for n in range(5)]) == 1


def test_an_exponent_is_specialized_only_for_a_shortcut():
    exponents = 1.1, 1.2, -2.5, 0.0, 7.0
    assert traces_of(function("x ** y"), [(uniform(9), y) for y in exponents]) == 1
    agrees_or_raises(function("x ** y"), [(uniform(9) - 1, y) for y in (1.5, 0.5, 2.0, -1.0, 3.0)])
