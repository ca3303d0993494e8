"""The module that a random Python program lives in. Each run of a program gets a new copy."""

import abc
import collections
import collections.abc
import contextlib  # noqa: F401
import copy  # noqa: F401
import dataclasses
import enum
import functools
import numbers  # noqa: F401
import operator  # noqa: F401
import types
import typing

import numpy as np

LOG = []  # Whatever has an effect adds to this, so an effect that is lost or repeated shows.


class Base:
    rate = 2

    def __init__(self, weight=1):
        self.weight = weight

    def apply(self, value):
        return value * self.weight + self.rate

    @property
    def size(self):
        return self.weight + 1

    @classmethod
    def make(cls):
        return cls(cls.rate)

    @staticmethod
    def shift(value):
        return value + 1

    def __add__(self, other):
        return ("Base.add", self.weight)

    def __lt__(self, other):
        return "Base.lt"


class Other:
    rate = 11

    def __init__(self, weight=1):
        self.weight = weight + 10

    def apply(self, value):
        return value - self.rate

    def __radd__(self, other):
        return "Other.radd"


class Derived(Base):
    def apply(self, value):
        return super().apply(value) + super().rate

    def __radd__(self, other):
        return "Derived.radd"

    def __gt__(self, other):
        return "Derived.gt"


class Unequal(Base):
    def __eq__(self, other):
        return False

    def __len__(self):
        return self.weight

    def __getitem__(self, index):
        return (self.weight, self.rate)[index]

    def __iter__(self):
        yield from (self.weight, self.rate)

    def __call__(self, value):
        return value * self.rate


class Lenient(Base):
    @property
    def size(self):
        return self.__class__.missing

    def __getattr__(self, name):
        if name in ("size", "extra"):
            return 7
        raise AttributeError(name)


class Slotted:
    __slots__ = ("extra", "weight")
    rate = 5

    def __init__(self, weight=1):
        self.weight = weight

    def apply(self, value):
        return value + self.weight


class Scope:
    def __init__(self, swallows):
        self.swallows, self.seen = swallows, None

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.seen = kind and kind.__name__
        return self.swallows


class Config(typing.NamedTuple):
    weight: float = 2.0
    rate: int = 3


class Vector(typing.NamedTuple):
    weight: int
    rate: int = 4

    def apply(self, value):
        return value * self.rate


@dataclasses.dataclass
class Record:
    weight: int = 1
    rate: int = 6


@dataclasses.dataclass(frozen=True)
class Frozen:
    weight: int = 1

    def apply(self, value):
        return value * self.weight


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


class Abstract(abc.ABC):  # noqa: B024
    pass


class Hooked(abc.ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, kind):
        return hasattr(kind, "shift") or NotImplemented


@typing.runtime_checkable
class Applier(typing.Protocol):
    def apply(self, value): ...


@typing.runtime_checkable
class Extended(typing.Protocol):
    extra: int


class Picky(type):
    least = 2

    def __instancecheck__(cls, value):
        weight = getattr(value, "weight", 0)
        return weight >= cls.least

    def __subclasscheck__(cls, kind):
        return hasattr(kind, "apply")


class Heavy(metaclass=Picky):
    pass


class Problem(Exception):
    rate = 8


class Worse(Problem):
    pass


class Detailed(KeyError):
    def __init__(self, weight=0):
        super().__init__(f"weight {weight}")


def double(value, factor=2):
    return value * factor


def countdown(count):
    return 0 if count <= 0 else 1 + countdown(count - 1)


def noisy(value):
    LOG.append("noisy")
    return value


def counted(self):
    LOG.append("property")
    return 3


def make_reader():
    level = 1

    def write(value):
        nonlocal level
        level = value

    return (lambda value: value + level), write


read_level, write_level = make_reader()
START, CURSOR = 1, Record(2)  # These two move between calls.
SCALE, NAN, SENTINEL, TEXT = 3, float("nan"), object(), "".join(["te", "xt"])
BASE, DERIVED, UNEQUAL, LENIENT, SLOTTED = Base(1), Derived(2), Unequal(2), Lenient(3), Slotted(4)
DEFAULT, RECORD, FROZEN, VECTOR = Config(), Record(), Frozen(), Vector(1)
SPACE = types.SimpleNamespace(weight=2, rate=1, apply=double)
PAIR, MIXED, ARRAY = tuple(range(1, 3)), (BASE, NAN), np.arange(3.0)
ITEMS, SHARED = [1, 2], [BASE, NAN, PAIR]
TABLE, ORDERED = {"a": 1, "b": BASE}, collections.OrderedDict(a=2, b=3)
MEMBERS, QUEUE, COUNTS = {1, 2}, collections.deque([1, 2]), collections.defaultdict(int, a=1)
TRIPLE, NUMBER = functools.partial(double, factor=3), int | float

# A change may assign to these. An imported module would carry that over to the next run.
MODULE, OTHER_MODULE = map(types.ModuleType, ("module", "other"))
