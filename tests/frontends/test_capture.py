"""What a function reads is guarded, and what it does to the world happens once."""

import collections
import copy
import dataclasses
import enum
import functools
import math
import types
import typing

import numpy as np
import pytest
from numpy import exp

from fusewright.frontends.numpy import jit
from fusewright.runtime.stats import stats
from tests.frontends.compare import assert_same, breaking, check, check_break, compare, uniform

SCALE = 2.0
TABLE = uniform(5)
OPTIONS = {"shift": [1.0]}
COUNT = 0
X = uniform(5, seed=1)


class Pair(typing.NamedTuple):
    first: np.ndarray
    second: float


@dataclasses.dataclass
class Moments:
    mean: float
    spread: float = 0.0


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


class Layer:
    gain = 1.0

    def __init__(self, weight):
        self.weight = weight

    @property
    def doubled(self):
        return self.weight * 2

    @staticmethod
    def activation(x):
        return exp(-x)

    @classmethod
    def amplify(cls, x):
        return x * cls.gain

    @jit(strict=True)
    def __call__(self, x):
        return self.amplify(self.activation(x * self.doubled))


def helper(x, factor=3, *, offset=1):
    return x * SCALE * factor + offset


def imports_inside(x):
    import numpy.linalg
    from numpy import tanh as squash

    return squash(x) + numpy.exp(x)


def with_errstate(x):
    with np.errstate(divide="ignore"):
        return np.log(x - x)


def with_closures(x):
    total = 0

    def add(term):
        nonlocal total
        total = total + term

    for power in (k for k in range(3)):
        add(x * power)
    return total


def with_match(x, option):
    match option:
        case [int(count), {"scale": scale}]:
            return x * scale + count
    return x


def check_types(x, n, layer):
    return (
        isinstance(x, np.ndarray),
        isinstance(x.sum(), np.floating),
        isinstance(n, int | str),
        isinstance(layer, (dict, Layer)),
        type(x) is np.ndarray,
        type(n) is int,
        type(layer) is Layer,
        callable(layer.weight),
        callable(np),
        [hasattr(value, "__len__") for value in (x, n, x.sum(), layer)],
        [hasattr(value, "__array__") for value in (x, n)],
    )


@pytest.mark.parametrize(
    ("fn", "extra"),
    [
        (helper, ()),
        (imports_inside, ()),
        (with_errstate, ()),
        (with_closures, ()),
        (with_match, ([2, {"scale": 0.5}],)),
        (check_types, (3, Layer(TABLE))),
        (functools.partial(helper, factor=2), ()),
        (np.exp, ()),
        (Layer(TABLE), ()),
        (lambda x: functools.reduce(np.add, map(helper, [x, TABLE])), ()),
        (lambda x: (Pair(x + 1, 2.0), Moments(x.mean(), spread=x.std())), ()),
        (lambda x, pair: (pair.first * pair[1], pair), (Pair(TABLE, 2.0),)),
        (lambda x, m: x * m.mean if m else x, (Moments(3.0),)),
        (lambda x, d: {key: [value * x, None] for key, value in d.items()}, ({"a": 1, 2: X},)),
        (lambda x, d: x * d["a"], (collections.OrderedDict(a=2),)),
        (lambda x, mode: -x if mode == Mode.DOWN or mode is Mode.UP else x, (Mode.DOWN,)),
        (lambda x, name, dtype: getattr(np, name)(x).astype(dtype), ("exp", np.float32)),
        (lambda x, n: x[:n] / math.sqrt(n) + len([0] * n) + np.float32(n), (3,)),
        (lambda x, n, s: (f"{n:03} {s}", "%d %.1f" % (s, n), {n: s}, -n, round(s)), (3, 2.5)),  # noqa: UP031
        (lambda x, s: (x * s.astype("f4"), s.dtype, s * 2, divmod(7, s)), (np.float64(2),)),
        (lambda x, fill: x if fill is np.nan else x * fill, (np.nan,)),
        (lambda x, terms: sum(terms), ([0.1] * 10,)),
        (lambda x, s, d: (1 in s, sorted(s), x * d[-1]), ({1, 2}, collections.deque([3, TABLE]))),
        (lambda x: (copy.copy(x), copy.deepcopy(x[::-1]), np.can_cast(x.dtype, "f4")), ()),
        (lambda x: x.__array_namespace__().exp(x) + x.sum().__array_namespace__().pi, ()),
        (lambda x: x.__array_namespace__(api_version="2022.12") is np, ()),
    ],
)
def test_idioms(fn, extra):
    check(fn, X, *extra)


def test_objects_that_are_passed_in_come_back_as_themselves():
    items, layer = [X, 1], Layer(X)
    result = jit(lambda *args: [args, TABLE, np.asarray(args[0][0])], strict=True)(items, layer)
    assert result[0][0] is items and result[0][1] is layer
    assert result[1] is TABLE and result[2] is X


def test_changes_to_captured_state_take_effect(monkeypatch):
    bias, layer = 0.0, Layer(uniform(5))
    settings = types.ModuleType("settings")
    settings.rate, settings.flags = 1, set()

    def fn(x):
        scaled = helper(x) * TABLE + ("on" in settings.flags) + OPTIONS["shift"][-1] + bias
        return (
            abs(layer(scaled / 50)) * settings.rate + getattr(layer, "extra", 0) + 1 / bias_sign(x)
        )

    def bias_sign(x):
        return x * bias

    def rebind(value):
        nonlocal bias
        bias = value

    compiled = jit(fn, strict=True)
    for change in [
        lambda: rebind(-0.0),
        lambda: rebind(4),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: monkeypatch.setitem(globals(), "TABLE", uniform(5, seed=2)),
        lambda: TABLE.fill(0.25),
        lambda: monkeypatch.setitem(OPTIONS, "shift", [1.0]),
        lambda: OPTIONS["shift"].append(5.0),
        lambda: setattr(settings, "rate", 2),
        lambda: settings.flags.add("on"),
        lambda: setattr(layer, "weight", np.float64(0.5)),
        lambda: setattr(layer, "extra", 1),
        lambda: monkeypatch.setattr(Layer, "gain", 2.0),
        lambda: monkeypatch.setattr(Layer, "doubled", property(lambda self: 3)),
        lambda: monkeypatch.setitem(globals(), "exp", np.tanh),
        lambda: monkeypatch.setitem(globals(), "abs", np.sin),
        lambda: monkeypatch.setattr(helper, "__defaults__", (5,)),
        lambda: monkeypatch.setitem(helper.__kwdefaults__, "offset", 2),
        lambda: monkeypatch.setattr(helper, "__code__", (lambda x: x).__code__),
    ]:
        with np.errstate(divide="ignore"):
            before = compiled(X)
            change()
            assert (compiled(X) != before).any() or OPTIONS["shift"] == [1.0]
        compare(compiled, X)


def test_a_captured_array_can_be_written():
    total = np.zeros(5)
    accumulate = jit(lambda x: np.add(total, x, out=total), strict=True)
    assert accumulate(X) is total and accumulate(X) is total
    assert_same(total, 2 * X)


def test_identity_is_guarded():
    compiled = jit(lambda a, b: a * 2 if a is b else a + 5, strict=True)
    for b in (TABLE, X, TABLE):
        assert_same(compiled(X, b), compiled.__wrapped__(X, b))


def test_fresh_but_alike_objects_trace_nothing():
    def scaler(factor):
        return lambda x: x * factor

    compiled = jit(lambda x, layer, f: f(layer(x)), strict=True)
    compiled(X, Layer(uniform(5)), scaler(uniform(5)))
    traces = stats().traces
    layer, factor = Layer(uniform(5, seed=3)), uniform(5, seed=4)
    result = compiled(X, layer, scaler(factor))
    assert stats().traces == traces
    assert_same(result, np.exp(-X * layer.weight * 2) * factor)


def counts_in_a_global(x, state):
    global COUNT
    COUNT += 1
    state.count += 1


def counts_in_an_attribute(x, state):
    state.count += 1


def counts_in_a_list(x, state):
    state.log.append(x.sum())


def counts_in_a_dict(x, state):
    state.table["count"] += 1


def counts_in_a_cell(x, state):
    state.tick()


def counts_in_a_deque(x, state):
    state.queue.append(1)


def counts_in_a_getter(x, state):
    return state.anything


def counts_in_a_constructor(x, state):
    state.Token()


def counts_in_an_iterator(x, state):
    next(state.iterator)


def counts_behind_a_bare_except(x, state):
    try:  # noqa: SIM105
        state.count += 1
    except:  # noqa: E722
        pass


class State:
    def __init__(self):
        self.count, self.log, self.table = 0, [], {"count": 0}
        self.queue = collections.deque()
        self.iterator = map(self.log.append, range(1000))
        ticks, log = 0, self.log

        def tick():
            nonlocal ticks
            ticks += 1
            self.count = ticks

        class Token:
            def __init__(self):
                log.append(1)

        self.tick, self.Token = tick, Token

    def __getattr__(self, name):
        self.count += 1

    def total(self):
        return self.count + len(self.log) + self.table["count"] + len(self.queue)


@pytest.mark.parametrize("effect", [f for name, f in globals().items() if "counts_" in name])
def test_each_effect_happens_once(effect):
    def fn(x, state):
        x += 1
        effect(x, state)

    compiled, x, state = jit(fn), np.zeros(3), State()
    traces = stats().traces
    for _ in range(200):
        compiled(x, state)
    assert state.total() == 200 and (x == 200).all()
    assert stats().traces - traces <= (4 if effect is counts_in_an_iterator else 1)


def test_the_log_names_the_line_and_the_cause(capsys):
    def noisy(x):
        print("called")
        return x + 1

    line = noisy.__code__.co_firstlineno + 1
    with breaking(rf"test_capture\.py:{line}: .* it calls print"):
        jit(lambda x: noisy(x) * 2)(X)
    assert capsys.readouterr().out == "called\n"


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_random_numbers_are_drawn_once_per_call():
    rng, reference = np.random.default_rng(0), np.random.default_rng(0)
    compiled = jit(lambda x: x + rng.normal(size=5))
    for _ in range(3):
        assert_same(compiled(X), X + reference.normal(size=5))


def test_a_fallback_is_cached_under_its_guards():
    compiled = jit(lambda x, verbose: (str(x) if verbose else None, x + 1)[1])
    with breaking("needs the values"):
        compiled(X, True)
    traces = stats().traces
    compiled(X, True)
    assert stats().traces == traces
    compare(compiled, X, False)
    assert stats().traces == traces + 1


def test_a_cached_property_compiles_once_it_is_cached():
    class Lazy:
        @functools.cached_property
        def weight(self):
            return uniform(5)

    compiled, lazy = jit(lambda x, lazy: x * lazy.weight), Lazy()
    with breaking("default_rng"):
        compiled(X, lazy)
    traces = stats().traces
    assert_same(compiled(X, lazy), X * lazy.weight)
    assert stats().traces == traces + 1


class Name(str):
    pass


def raises_floating_point_errors(x):
    with np.errstate(divide="raise"):
        return 1 / x


def generates(x):
    return sum(row for row in x[:3]), type("Local", (), {}).__name__


@pytest.mark.parametrize(
    ("fn", "extra", "cause"),
    [
        (lambda x, m: (x + m).filled(0), (np.ma.array(X, mask=X > 1),), "MaskedArray"),
        (lambda x, m: m.sum() + x, (np.ma.array(X, mask=X > 1),), "MaskedArray"),
        (lambda x, d: x * sum(d), (collections.defaultdict(int),), "defaultdict"),
        (lambda x, rows: x * rows["a"], (np.ones(5, [("a", "f8")]),), "dtype"),
        (lambda x, s: x if s <= {1} else -x, ({1},), "set"),
        (lambda x, name: x if name == "a" else -x, (Name("a"),), "Name"),
        (lambda x, name: "-".join([name, "b"]), (Name("a"),), "raises TypeError"),
        (with_match, (collections.deque([2, {"scale": 0.5}]),), "pattern"),
        (lambda x: f"{x}", (), "values"),
        (lambda x: 1.0 in x, (), "searches"),
        (lambda x: {}.keys().mapping, (), "returns an object of type mappingproxy"),
        (raises_floating_point_errors, (), "floating-point"),
        (generates, (), "defines a class"),
    ],
)
def test_fallbacks(fn, extra, cause):
    check_break(fn, X, *extra, cause=cause)


def test_the_users_own_exception_is_raised_with_no_warning():
    class Invalid(Exception):
        pass

    def fn(x):
        x += 1
        raise Invalid(x.shape)

    x = np.zeros(2)
    with pytest.raises(Invalid) as caught:
        jit(fn, strict=True)(x)
    assert caught.value.__context__ is None
    assert (x == 1).all()
