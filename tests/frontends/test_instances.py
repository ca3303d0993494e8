"""Objects that a function makes, and inheritance."""

import abc
import dataclasses
import functools
import typing

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same, check, check_break, compare, uniform

X = uniform(5)


class Dual:
    def __init__(self, value, slope=0.0):
        self.value, self.slope = value, slope

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return type(self)(self.value + other.value, slope=self.slope + other.slope)

    def __mul__(self, other):
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    __radd__ = __add__

    def __eq__(self, other):
        return self.slope == other.slope

    @functools.cached_property
    def size(self):
        return abs(self.value)


def differentiate(x):
    total = t = Dual(x, 1.0)
    total += 2 + t * t
    return total.value, total.slope, total.size is total.size, Dual(x) != Dual(-x)


class Base(abc.ABC):
    rate = 2

    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    @abc.abstractmethod
    def apply(self, x):
        return x * self.weight

    @property
    def norm(self):
        return self.weight.sum()

    @classmethod
    def like(cls, x):
        return cls(x * cls.rate)


class Shifted(Base):
    def apply(self, x):
        return super().apply(x) + super().rate

    @property
    def norm(self):
        return super().norm + 1


class Squared(Base):
    def apply(self, x):
        return super(Squared, self).apply(x * x)  # noqa: UP008


class Both(Shifted, Squared):
    rate = 3

    def __init__(self, weight):
        super().__init__(weight + 1)

    @classmethod
    def like(cls, x):
        return super().like(-x)


class Clipped:
    __slots__ = ("_level",)

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = np.minimum(value, 1)


def with_setter(x):
    clipped = Clipped()
    is_set = hasattr(clipped, "level")
    clipped.level = x
    setattr(clipped, "level", clipped.level * 0.9)  # noqa: B010
    return clipped.level, is_set


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    history: list = dataclasses.field(default_factory=list)
    spread: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "spread", self.position.std())

    def moved(self, step):
        return dataclasses.replace(self, position=self.position + step, history=[self.position])


class Vector(typing.NamedTuple):
    x: np.ndarray
    y: np.ndarray = X
    scale: typing.Callable = np.sqrt

    def length(self):
        x, y, _ = self
        return self.scale(x * x + y * self[1]) / len(self)


class Settings:
    def __init__(self, **values):
        self._values = values

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self._values[name]


@pytest.mark.parametrize(
    ("fn", "extra"),
    [
        (differentiate, ()),
        (lambda x, layer: (layer.apply(x), layer.norm), (Both(uniform(5)),)),
        (lambda x: Both.like(x).apply(x), ()),
        (with_setter, ()),
        (lambda x: State(x * 2).moved(1), ()),
        (lambda x, state: state.moved(x), (State(X),)),
        (lambda x: (Vector(x + 1).length(), Vector(x, y=-x)), ()),
        (lambda x, vector: vector.length() + x, (Vector(X),)),
        (lambda x, settings: x * settings.rate + Settings(shift=x).shift, (Settings(rate=2),)),
    ],
)
def test_classes(fn, extra):
    check(fn, X, *extra)


def test_a_returned_instance_is_real_and_new_each_time():
    compiled = fw.jit(lambda x: [Dual(x + 1, Dual(x))] * 2, strict=True)
    (first, again), (second, _) = compiled(X), compiled(2 * X)
    assert type(first) is Dual and first is again and first is not second
    assert list(vars(first)) == ["value", "slope"] and first.slope.value is X
    assert_same((first.value, second.value), (X + 1, 2 * X + 1))


def test_changes_to_classes_take_effect(monkeypatch):
    compiled = fw.jit(lambda x: Both.like(x).apply(x), strict=True)
    for kind, name, value in [
        (Both, "rate", 5),
        (Base, "rate", 7),
        (Base, "apply", lambda self, x: x - self.weight),
        (Squared, "__init__", lambda self, weight: setattr(self, "weight", 3 * weight)),
        (Both, "weight", property(lambda self: 1, lambda self, value: None)),
    ]:
        before = compiled(X)
        monkeypatch.setattr(kind, name, value, raising=False)
        assert (compiled(X) != before).any()
        compare(compiled, X)


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda x: Base(x), TypeError),
        (lambda x: Dual(), TypeError),
        (lambda x: Clipped(x), TypeError),
        (lambda x: Dual(x) - 1, TypeError),
        (lambda x: Clipped().level, AttributeError),
        (lambda x: setattr(State(x), "position", 1), dataclasses.FrozenInstanceError),
    ],
)
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_mistakes_raise_as_in_python(fn, error):
    with pytest.raises(error):
        fw.jit(fn)(X)


class Finalized:
    def __del__(self):
        pass


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: (Finalized(), x)[1], "calls Finalized"),
        (lambda x: Dual(x).__dict__, "__dict__"),
    ],
)
def test_fallbacks(fn, cause):
    check_break(fn, X, cause=cause)


def test_a_method_of_a_new_object_is_not_returned_blank():
    apply = fw.jit(lambda x: Shifted(x).apply, strict=True)(X)
    assert_same(apply(X), X * X + 2)
