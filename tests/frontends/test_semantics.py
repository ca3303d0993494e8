"""Python means in a jitted function what it means outside one."""

import abc
import collections
import contextlib
import dataclasses
import enum
import numbers
import operator
import types
import typing
import weakref

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.guards import entries
from tests.frontends.compare import (
    assert_same,
    breaking,
    check,
    check_break,
    from_source,
    uniform,
)

X = uniform(5)


def agree(fn, *calls):
    """One compiled function meets each of the `calls` twice. A callable among them is a change."""
    compiled = fw.jit(fn, strict=True)
    for call in calls:
        if callable(call):
            call()
            continue
        for _ in range(2):
            assert_same(compiled(X, *call), fn(X, *call))


class Size(typing.NamedTuple):
    rows: int = 2
    columns: int = 3


@dataclasses.dataclass
class Span:
    low: float = 0.0


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Plain:
    gain = 2

    def __init__(self, weight=1):
        self.weight = weight

    def apply(self, x):
        return x * self.weight * self.gain


# Identity.

PAIRS = {
    "named tuple": (Size(), Size()),
    "tuple": (tuple(range(2)), tuple(range(2))),
    "tuple of arrays": ((X, 1), (X, 1)),
    "list": ([1], [1]),
    "dict": ({"a": 1}, {"a": 1}),
    "dataclass": (Span(), Span()),
    "enum": tuple(Color),
    "function": (lambda: 0, lambda: 0),
    "builtin": (abs, print),
    "class": (Plain, Size),
    "module": (np, operator),
    "array": (X, X[:]),
    "NumPy scalar": (np.float32(1), np.float32(1)),
    "float": (float("1.5"), float("1.5")),
    "string": ("".join("ab"), "".join("ab")),
}


@pytest.mark.parametrize(("one", "other"), PAIRS.values(), ids=PAIRS)
def test_is_tells_apart_what_python_does(one, other):
    def fn(x, a, b=one):
        return x * 2, a is one, a is not b, b is other, [a][0] is a

    agree(fn, (one,), (other,), (other, other), (one, other), (other, one))


def test_an_alike_object_that_is_tested_needs_no_trace():
    default = Size()
    compiled = fw.jit(lambda x, size, s: x * s if size is default else x + s, strict=True)
    compiled(X, Size(), 1.0)
    traces = fw.stats().traces
    assert_same(compiled(X, Size(), 2.0), X + 2)
    assert fw.stats().traces == traces


def test_a_container_finds_the_very_object_that_equals_nothing():
    class Aloof:
        def __eq__(self, other):
            return False

    nan, aloof = float("nan"), Aloof()

    def fn(x, a, b):
        return x * 2, a in (b, None), [a] == [nan], a in [np.nan, aloof]

    others = float("nan"), float("nan")
    agree(fn, (1.0, 1.0), others, (nan, nan), (np.nan, nan), (Aloof(), aloof), (aloof, aloof))


def test_a_tuple_that_is_passed_in_comes_back_as_itself():
    size, pair = Size(), (X, 2.0)
    _, *results = fw.jit(lambda x, a, b: (-x, a, b), strict=True)(X, size, pair)
    assert results[0] is size and results[1] is pair


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x, o: x.any() is np.True_, "with `is`"),
        (lambda x, o: o.apply is o.apply, "a method with `is`"),
        (lambda x, o: np.real_if_close(x) is x, "may or may not be a copy"),
        (lambda x, o: id(o) == id(x), "calls id"),
    ],
)
def test_identities_that_a_trace_cannot_know(fn, cause):
    check_break(fn, X, Plain(), cause=cause)


@pytest.mark.parametrize("source", ["all(n for n in x.shape)", "tuple(x * y for _ in 'ab')"])
def test_a_builtin_that_python_inlines_specializes_no_scalar(source):
    compiled = fw.jit(from_source(f"{source}, x * y, x * np.allclose(x, x)"), strict=True)
    traces = fw.stats().traces
    for scale in (1.5, 2.5):
        assert_same(compiled(X, scale), compiled.__wrapped__(X, scale))
    assert fw.stats().traces == traces + 1


# Classes and their hooks.


def test_a_protocol_looks_at_the_object():
    @typing.runtime_checkable
    class Shaped(typing.Protocol):
        shape: tuple

    thing = Plain()
    calls = [(thing,), (X,), (2.0,), ([],), (types.SimpleNamespace(shape=()),)]
    change = lambda: setattr(thing, "shape", ())  # noqa: E731
    agree(lambda x, v: (-x, isinstance(v, Shaped)), *calls, change, *calls)


def test_a_class_is_registered_after_the_first_call():
    class Marked(abc.ABC):  # noqa: B024
        pass

    def fn(x, v):
        return -x, isinstance(v, Marked), isinstance(x, Marked), issubclass(type(v), Marked)

    calls = [(Plain(),), (1.5,)]
    changes = [lambda kind=kind: Marked.register(kind) for kind in (Plain, np.ndarray, float)]
    agree(fn, *calls, *(step for change in changes for step in (change, *calls)))


def test_a_test_in_a_loop_is_guarded_once(monkeypatch):
    def fn(x, v):
        found = 0
        for _ in range(200):
            found += isinstance(v, (numbers.Real, typing.SupportsInt)) + (type(v) is Plain)
        return x * found

    monkeypatch.setattr(entries, "MAX_GUARDS", 100)
    check(fn, X, Plain())


def test_the_hooks_of_a_metaclass_are_traced():
    class Weighing(type):
        least = 2

        def __instancecheck__(cls, value):
            return value.weight >= cls.least

        def __subclasscheck__(cls, kind):
            return hasattr(kind, "gain")

    class Heavy(metaclass=Weighing):
        pass

    def fn(x, v):
        match v:
            case Heavy(weight=3):
                x = x + 1
        return -x, isinstance(v, (int, Heavy)), issubclass(Plain, Heavy), issubclass(Span, Heavy)

    calls = [(Plain(weight),) for weight in (1, 2, 3)]
    agree(fn, *calls, lambda: setattr(Weighing, "least", 4), *calls)


def test_class_patterns_see_the_real_class():
    def fn(x, v):
        match v:
            case dict():
                return x + 1
            case Span(low) | Size(low, _) | float(low):
                return x * low
            case numbers.Integral() | Plain(weight=2):
                return x - 1
        return -x

    values = collections.Counter(), Span(4.0), Size(), 1.5, 3, Plain(2), Plain(3), None
    agree(fn, *((value,) for value in values))


class Disguised:
    @property
    def __class__(self):
        return Plain


def test_an_object_that_claims_another_class():
    check(lambda x, v: (-x, type(v) is Plain), X, Disguised())
    compiled = fw.jit(lambda x, v: x * isinstance(v, Plain))
    with breaking("computes it"):
        assert_same(compiled(X, Disguised()), X)


def test_a_class_that_is_patched_to_claim_another():
    class Shifting:
        pass

    compiled = fw.jit(lambda x, v: x * isinstance(v, Plain))
    assert_same(compiled(X, Shifting()), X * 0)
    Shifting.__getattribute__ = lambda self, name: Plain
    with breaking("computes it"):
        assert_same(compiled(X, Shifting()), X)


def test_the_right_operand_has_its_turn():
    class Left:
        def __add__(self, other):
            return 1

        def __lt__(self, other):
            return 2

    class Special(Left):
        def __radd__(self, other):
            return 3

        def __gt__(self, other):
            return 4

    class Right:
        def __rsub__(self, other):
            return 5

    agree(lambda x, a, b: (-x, a + b, a < b, a - Right()), (Left(), Left()), (Left(), Special()))


def test_classes_that_are_patched_between_calls():
    class First:
        offset = 1

    class Second:
        offset = 5

    class Layer(First):
        def __init__(self):
            self.weight = 2

    class Overflow(ArithmeticError):
        limit = 3

    Point = collections.namedtuple("Point", "u v")
    layer = Layer()

    def fn(x, point):
        try:
            raise Overflow
        except ArithmeticError as error:
            x = x + error.limit * Overflow.limit
        except KeyError:
            x = x - 50
        return (
            x * layer.weight + layer.offset + point.v + isinstance(layer, Second) + callable(layer)
        )

    compiled = fw.jit(fn, strict=True)
    for kind, name, value in [
        (Overflow, "limit", 4),
        (Layer, "__bases__", (Second,)),
        (Layer, "weight", property(lambda self: 7)),
        (Layer, "__call__", lambda self: None),
        (Point, "v", property(lambda self: -1)),
    ]:
        before = compiled(X, Point(1, 2))
        setattr(kind, name, value)
        assert_same(after := compiled(X, Point(1, 2)), fn(X, Point(1, 2)))
        assert (after != before).all()


def test_the_defaults_of_a_generated_constructor_are_patched():
    Bare = collections.namedtuple("Bare", "value", defaults=[1])

    @dataclasses.dataclass
    class Fields:
        value: int = 1

    class Extended(Bare):
        def twice(self):
            return 2 * self.value

    def patch(value):
        Bare.__new__.__defaults__ = Fields.__init__.__defaults__ = (value,)

    table = np.ones(5)
    changes = [lambda: patch(3), lambda: patch(table), lambda: table.fill(4)]
    steps = [step for change in changes for step in (change, ())]
    agree(lambda x: (x * Bare().value, x * Fields().value, x * Extended().twice()), (), *steps)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("name", ["weight", "__getattr__", "__getattribute__"])
def test_code_that_is_patched_in_runs_once_in_each_call(name):
    class Layer:
        pass

    def count(*_):
        calls.append(1)
        return 2

    calls, layer = [], Layer()
    if name != "__getattr__":
        layer.weight = 1
    compiled = fw.jit(lambda x: x * getattr(layer, "weight", 1))
    compiled(X)
    setattr(Layer, name, property(count) if name == "weight" else count)
    for total in (1, 2):
        assert_same(compiled(X), X * 2)
        assert len(calls) == total


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_no_store_reaches_a_real_class_while_it_is_traced():
    class Counted(Exception):
        count = 0

    class Noisy:
        @property
        def level(self):
            Counted.count += 1
            return 1

    def through_an_instance(x, _):
        Counted().__class__.count += 1
        return -x

    noisy = Noisy()
    for fn in (through_an_instance, lambda x, proxy: x * proxy.level):
        compiled, Counted.count = fw.jit(fn), 0
        for _ in range(3):
            compiled(X, weakref.proxy(noisy))
        assert Counted.count == 3


# In-place operators.


@pytest.mark.parametrize("count", [2, np.int64(2)])
def test_in_place_operators_change_the_list_itself(count):
    def own(x, n, extra):
        items = alias = [x]
        table = same = {"a": n}
        items *= n
        items += extra
        operator.imul(alias, n)
        table |= {"b": 1}
        return -x, len(alias), same, items is alias

    def given(x, items, n):
        items *= n
        return -x

    check(own, X, count, (1, 2))
    with breaking("__imul__ to items"):
        fw.jit(given)(X, items := [1], count)
    assert items == [1, 1]


def test_a_list_is_repeated_in_place_by_a_computed_count():
    source = "items = alias = [1]; items *= x.argmax() + 2; alias"
    check_break(from_source(source), X, cause="needs the values")


def test_a_huge_list_is_left_to_python():
    with breaking("returns Python values past the limit"):
        assert fw.jit(lambda x: (-x, [0] * 10**6))(X)[1] == [0] * 10**6


# Errors that are caught.


def outcome(source):
    """A function of x and y that says how the expression `source` ends."""
    attempt = from_source(source)

    def fn(x, y):
        try:
            return -x, attempt(x, y)
        except Exception as error:
            return -x, type(error).__name__, str(error)

    return fn


@pytest.mark.parametrize(
    ("source", "y"),
    [
        ("len(y)", 3),
        ("a, b = y; a", 2.5),
        ("1 / y", 0),
        ("y.missing", Plain()),
        ("y.missing, 0", 1.5),
        ("x.missing", None),
        ("x.__module__", None),
        ("y.__index__", 1.5),
        ("y[3]", [1]),
        ("y['b']", {"a": 1}),
        ("len(x[0, ...])", None),
        ("iter(x[0, ...])", None),
        ("float(y)", "text"),
        ("np.finfo(y).bits", np.int8),
        ("np.finfo(y).bits", 1.5),
        ("y.apply()", Plain()),
        ("[hasattr(x, n) for n in ('__name__', '_traced', '__dict__', 'mro', 'size')]", None),
        ("getattr(y, '__len__', 0), getattr(x.sum(), '__iter__', 0), getattr(x, '_trace', 0)", 2),
    ],
)
def test_an_error_that_is_caught_is_the_real_one(source, y):
    check(outcome(source), X, y)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize(
    ("source", "y"),
    [
        ("x.sum()[0]", None),
        ("x.sum()[()]", None),
        ("len(x.sum())", None),
        ("y[0]", np.float32(1)),
        ("'-'.join([y])", type("Name", (str,), {})("a")),
        ("y + 1", Plain()),
        ("x + np.ones(2)", None),
        ("hasattr(x, 'mT')", None),
        ("x.__hash__ is None, getattr(x, '__array_ufunc__') is None", None),
    ],
)
def test_an_error_of_a_wrapper_chooses_no_handler(source, y):
    fn = outcome(source)
    assert_same(fw.jit(fn)(X, y), fn(X, y))


def test_a_property_that_fails_leaves_the_answer_to_getattr():
    class Lenient:
        @property
        def gain(self):
            raise AttributeError

        def __getattr__(self, name):
            return 3

    agree(lambda x, v: x * getattr(v, "gain", 1), (Lenient(),))


def test_the_functions_own_exit_comes_after_its_writes():
    def fn(x):
        x += 1
        raise SystemExit(2)

    with pytest.raises(SystemExit):
        fw.jit(fn)(x := np.zeros(2))
    assert (x == 1).all()


class Swallowing:
    def __enter__(self):
        pass

    def __exit__(self, *error):
        return True


def behind_a_bare_except(log):
    try:
        return log.pop() + 1
    except:  # noqa: E722
        return None


def behind_a_base_exception(log):
    try:
        return log.pop() + 1
    except BaseException:
        return None


def behind_a_context(log):
    with Swallowing():
        return log.pop() + 1


def behind_suppress(log):
    with contextlib.suppress(BaseException):
        return log.pop() + 1


def behind_a_group(log):
    try:
        raise ExceptionGroup("two", [KeyError(), IndexError()])
    except* KeyError:
        log.pop()
    except* IndexError:
        pass
    return True


def behind_a_generator(log):
    def attempts():
        while True:
            try:
                yield log.pop()
            except GeneratorExit:
                return
            except:  # noqa: E722
                pass

    return next(attempts())


@pytest.mark.parametrize("attempt", [f for name, f in globals().items() if "behind_" in name])
def test_no_handler_swallows_the_end_of_a_trace(attempt):
    def fn(x, log):
        x += 1
        while not attempt(log):
            pass

    x, log = np.zeros(2), collections.deque([1, 1])
    with breaking("calls (deque|contextlib)"):
        fw.jit(fn)(x, log)
    assert (x == 1).all() and len(log) == 1


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_numpy_asks_an_object_for_its_attributes_in_a_comparison():
    class Nosy:
        def __getattr__(self, name):
            asked.append(name)
            raise AttributeError(name)

    def count(x, items):
        return x * items.count(np.float32(2))

    asked = []
    count(X, [Nosy()])
    expected, asked = asked, []
    fw.jit(count)(X, [Nosy()])
    assert asked == expected != []
