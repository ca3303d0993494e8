"""Stores to attributes, globals, lists and dicts, which a compiled call makes after its kernels."""

import copy
import dataclasses
import functools
import inspect
import signal
import sys
import threading
import types
import typing
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy import recording
from tests.frontends.compare import assert_same, uniform

X = uniform(6)


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)


def snapshot(tree, seen=None, arrays=None):
    """All that can be reached, with which objects are one and which arrays share memory."""
    seen, arrays = ({}, []) if seen is None else (seen, arrays)
    if tree is None or isinstance(tree, int | float | str | np.generic | slice):
        return round(tree, 10) if type(tree) is float else tree
    if type(tree) is not tuple:
        if id(tree) in seen:
            return "again", seen[id(tree)][0]
        seen[id(tree)] = len(seen), tree
    if isinstance(tree, np.ndarray):
        arrays.append(tree)
        return tree, [np.shares_memory(tree, other) for other in arrays]
    if isinstance(tree, dict):
        parts = list(tree.items())
    elif isinstance(tree, list | tuple | deque):
        parts = list(tree)
    elif isinstance(tree, set | frozenset):
        parts = sorted(tree)
    else:
        slots = [name for name in getattr(tree, "__slots__", ()) if hasattr(tree, name)]
        parts = [*getattr(tree, "__dict__", {}).items(), *((x, getattr(tree, x)) for x in slots)]
    return type(tree).__name__, [snapshot(part, seen, arrays) for part in parts]


def follow(fn, *args, calls=4, more=lambda call: (), compiled=None):
    """Calls `fn` on one copy of `args`, and compiled on another. Returns the number of traces."""
    compiled = compiled or fw.jit(fn, strict=True)
    ours, theirs, before = copy.deepcopy(args), copy.deepcopy(args), fw.stats().traces
    for call in range(calls):
        expected, got = fn(*theirs, *more(call)), compiled(*ours, *more(call))
        assert_same(snapshot((got, ours)), snapshot((expected, theirs)))
    return fw.stats().traces - before


def refusal(fn, *args):
    """The cause for which `fn` is not compiled, and the source of what is blamed."""
    before = snapshot(copy.deepcopy(args))
    signal = recording.record(fn, args, {}, unrolls=True, strict=True).outcome
    assert_same(snapshot(args), before)
    (line, start), (_, end) = signal.place
    lines, first = inspect.getsourcelines(fn)
    return signal.cause, lines[line - first][start:end]


# Optimizers.


class Adam:
    def __init__(self, m, v):
        self.m, self.v, self.t, self.rate, self.beta1, self.beta2 = m, v, 0, 0.01, 0.9, 0.999

    def change(self, m, v):
        mean, spread = m / (1 - self.beta1**self.t), v / (1 - self.beta2**self.t)
        return self.rate * mean / (np.sqrt(spread) + 1e-8)

    def update(self, w, g):
        self.t += 1
        self.m = self.beta1 * self.m + (1 - self.beta1) * g
        self.v = self.beta2 * self.v + (1 - self.beta2) * g**2
        w -= self.change(self.m, self.v)

    def update_each(self, ws, gs):
        self.t += 1
        for key in ws if isinstance(ws, dict) else range(len(ws)):
            self.m[key] = self.beta1 * self.m[key] + (1 - self.beta1) * gs[key]
            self.v[key] += (1 - self.beta2) * (gs[key] ** 2 - self.v[key])
            ws[key] -= self.change(self.m[key], self.v[key])


@pytest.mark.parametrize(
    ("update", "pack", "count"),
    [
        (Adam.update, lambda make: make(), 1),
        (Adam.update_each, lambda make: [make() for _ in range(3)], 3),
        (Adam.update_each, lambda make: {key: make() for key in "ab"}, 2),
    ],
    ids=["array", "list", "dict"],
)
def test_adam_is_one_trace_and_one_launch_for_each_array(update, pack, count):
    m, v, w, g = (pack(functools.partial(np.multiply, X, scale)) for scale in (0.0, 0.0, 1, 0.5))
    before = fw.stats().kernel_runs
    assert follow(update, Adam(m, v), w, g, calls=40) == 1
    assert fw.stats().kernel_runs == before + 40 * count


def test_state_that_the_first_call_makes():
    def momentum(self, ws):
        if not hasattr(self, "steps"):
            self.steps = 0
        self.steps += 1
        for key, w in ws.items():
            if key not in self.velocity:
                self.velocity[key] = np.zeros_like(w)
            self.velocity[key] = 0.9 * self.velocity[key] + w
        return sum(v.sum() for v in self.velocity.values()) / self.steps

    assert follow(momentum, Box(velocity={}), {"a": X, "b": X * 2}, calls=8) == 2


def test_many_numbers_that_change_in_a_long_list():
    def count(counts, x):
        for at in range(20):
            counts[at] += 0.5
        return x * counts[3]

    assert follow(count, [float(at) for at in range(20)], X) == 1


# Attributes.


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, x):
        self.x = x


class Clipped(Box):
    @property
    def y(self):
        return self._y

    @y.setter
    def y(self, value):
        self._y, self.sets = np.minimum(value, 3), self.sets + 1


class Counting(Box):
    def __setattr__(self, name, value):
        super().__setattr__("sets", self.sets + 1)
        object.__setattr__(self, name, value)


class ByDict(Box):
    def __setattr__(self, name, value):
        self.__dict__[name] = value * 2


class Defaulting(Box):
    def __getattr__(self, name):
        if name != "y":
            raise AttributeError(name)
        return -1.0


class Positive:
    """A data descriptor."""

    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner=None):
        return self if instance is None else getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value - 2))


class Doubled:
    """A descriptor that leaves reads to the `__dict__`."""

    def __set__(self, instance, value):
        vars(instance)["x"] = value * 2


class Remembered:
    """A descriptor that its first read shadows."""

    def __get__(self, instance, owner=None):
        instance.__dict__["x"] = instance.start + 1
        return instance.x


class Validated(Box):
    y = Positive()


class Converting(Box):
    x = Doubled()


class Memoizing(Box):
    x = Remembered()


@dataclasses.dataclass
class Point:
    x: np.ndarray
    y: float = 0.0


@pytest.mark.parametrize(
    "owner",
    [
        Box(x=X),
        Slotted(X),
        types.SimpleNamespace(x=X),
        Point(X),
        Clipped(x=X, sets=0),
        Counting(x=X, sets=0),
        ByDict(x=X),
        Defaulting(x=X),
        Validated(x=X),
        Converting(x=X),
        Memoizing(start=X),
    ],
    ids=lambda owner: type(owner).__name__,
)
def test_a_read_sees_the_store_before_it(owner):
    def step(self):
        had, old = hasattr(self, "y"), getattr(self, "y", 0.0)
        self.y = self.x + old
        setattr(self, "x", self.y * 0.5)  # noqa: B010
        return had, hasattr(self, "y"), self.x - self.y

    assert follow(step, owner, calls=5) == 2


class Shadowed:
    total = np.ones(6)

    def scale(self, x):
        return x * 2


def test_a_store_shadows_the_class():
    def step(self, x):
        first = self.scale(x)
        self.scale, self.total = np.negative, self.total
        return first + self.scale(x) + Shadowed.scale(self, x)

    owner, compiled = Shadowed(), fw.jit(step, strict=True)
    assert_same(compiled(owner, X), X * 3)
    assert vars(owner) == {"scale": np.negative, "total": Shadowed.total}
    assert_same(compiled(owner, X), X * 0)


def test_a_class_that_gains_a_setter():
    class Plain:
        pass

    def step(self, x):
        self.y = x * 2

    compiled, owner = fw.jit(step, strict=True), Plain()
    compiled(owner, X)
    Plain.y = property(None, lambda self, value: setattr(self, "z", value + 1))
    compiled(owner, X)
    assert_same(owner.z, X * 2 + 1)


def test_a_descriptor_that_is_patched():
    class Scaled:
        def __get__(self, instance, owner):
            return owner.base if instance is None else instance.x * 2

    class Owner(Box):
        base, y = 3.0, Scaled()

    def step(self):
        return self.y + Owner.y

    compiled, owner = fw.jit(step, strict=True), Owner(x=X)
    for patch in (
        lambda: None,
        lambda: vars(owner).update(y=X * 5),
        lambda: setattr(Scaled, "__delete__", lambda self, instance: None),
        lambda: setattr(Scaled, "__get__", lambda self, instance, owner: X),
    ):
        patch()
        assert_same(fw.jit(step, strict=True)(owner), step(owner))
        assert_same(compiled(owner), step(owner))


def test_an_attribute_of_a_class():
    def program(jit):
        class Base:
            count = 0

        class Derived(Base):
            pass

        @jit
        def step(self, x):
            before = self.count
            Base.count += 1
            return x * self.count + before, Derived.count, Derived().count

        owner = Derived()
        results = [step(owner, X) for _ in range(3)]
        owner.count = 10
        results.append(step(owner, X))
        del owner.count
        Derived.count = 20
        return results, step(owner, X), Base.count

    before = fw.stats().traces
    assert_same(program(fw.jit(strict=True)), program(lambda fn: fn))
    assert fw.stats().traces == before + 3


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_other_ways_to_a_changed_class():
    def program(jit):
        class Base:
            count = 0

        class Derived(Base):
            def by_super(self):
                return super().count

        class Problem(Base, Exception):
            pass

        @fw.host
        def by_host(x):
            return x * Base.count

        def step(read, x):
            Base.count += 1
            return x * read()

        reads = Derived().by_super, lambda: Problem().count, lambda: by_host(X + 1)
        return [jit(step)(read, X) for read in reads]

    assert_same(program(fw.jit), program(lambda fn: fn))


def test_a_frozen_dataclass_raises_after_the_stores_before():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        y: float

    def step(box, frozen, x):
        box.n += 1
        frozen.y = x * 2

    box = Box(n=0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fw.jit(step, strict=True)(box, Frozen(1.0), X)
    assert box.n == 1


class Cached(Box):
    @functools.cached_property
    def norm(self):
        self.computed += 1
        return np.sqrt((self.x**2).sum())


def test_a_cached_property_is_computed_once():
    assert follow(lambda self: self.x / self.norm + self.norm, Cached(x=X, computed=0)) == 2


def test_a_function_counts_in_its_attribute():
    def counted(x):
        counted.calls += 1
        return x * counted.calls

    counted.calls, compiled = 0, fw.jit(counted, strict=True)
    for call in (1, 2, 3):
        assert_same(compiled(X), X * call)
    assert counted.calls == 3


@typing.runtime_checkable
class HasY(typing.Protocol):
    y: float


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_protocol_sees_a_new_attribute():
    def step(self, x):
        self.y = 1.0
        return x * isinstance(self, HasY)

    follow(step, Box(), X, compiled=fw.jit(step))


def test_a_loop_may_end_by_what_it_stores():
    def run(self, x):
        self.n = 0
        while self.n < 30:
            self.n, x = self.n + 1, x * 1.01
        return x

    assert follow(run, Box(n=0), X) == 1


def test_a_run_that_fails_stores_as_numpy_does():
    def step(self, x, at):
        self.n += 1
        self.y = x[at]
        self.n += 10

    compiled, box = fw.jit(step, strict=True), Box(n=0, y=None)
    compiled(box, X, np.array([1, 2]))
    with pytest.raises(IndexError):
        compiled(box, X, np.array([1, 9]))
    assert box.n == 12
    assert_same(box.y, X[1:3])


def changes_a_class(self, x):
    Shadowed.scale = x


def changes_a_module(self, x):
    np.extra = x


def deletes(self, x):
    del self.y


def changes_its_class(self, x):
    self.__class__ = Cached


def stores_a_closure(self, x):
    self.y = lambda: x


@pytest.mark.parametrize(
    ("fn", "blamed"),
    [
        (changes_a_class, "Shadowed.scale"),
        (changes_a_module, "np.extra"),
        (deletes, "self.y"),
        (changes_its_class, "self.__class__"),
        (stores_a_closure, "self.y"),
    ],
)
def test_other_stores_are_refused_where_they_are(fn, blamed):
    assert refusal(fn, Box(y=1.0), X)[1] == blamed


# Globals.

SOURCE = """
calls, total = 0, np.zeros(6)

def count():
    global calls
    calls += 1

def accumulate(x):
    global total, last
    count()
    total = last = total + x * calls
    return last * 2

def through_its_module(x):
    before = module.calls
    count()
    return x * module.calls + before

def sets_through_its_module(x):
    before = calls
    module.calls += 2
    count()
    return x * calls + before

def through_a_dict(members, x):
    count()
    members["calls"] += 10
    return x * calls + members["calls"]

def until_thirty(x):
    global calls
    calls = 0
    while calls < 30:
        calls, x = calls + 1, x * 1.01
    return x

@fw.host
def scaled(x):
    return x * calls

@fw.host
def doubled(x):
    return x * 2

def then_scaled(x):
    count()
    return scaled(x + 1)

def then_doubled(x):
    count()
    return doubled(x + 1)
"""


def new_module():
    module = types.ModuleType("stateful")
    vars(module).update(np=np, fw=fw, module=module)
    exec(compile(SOURCE, "<stateful>", "exec"), vars(module))
    return module


@pytest.mark.parametrize(
    "name",
    [
        "count",
        "accumulate",
        "through_its_module",
        "sets_through_its_module",
        "until_thirty",
        "then_doubled",
    ],
)
def test_globals(name):
    ours, theirs, args = new_module(), new_module(), (X,) * (name != "count")
    compiled, before = fw.jit(getattr(ours, name), strict=True), fw.stats().traces
    for _ in range(20):
        assert_same(compiled(*args), getattr(theirs, name)(*args))
    assert fw.stats().traces == before + 1
    assert_same((ours.calls, ours.total), (theirs.calls, theirs.total))
    assert name != "accumulate" or ours.last is ours.total


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_globals_that_are_also_a_dict(order):
    ours, theirs = new_module(), new_module()
    compiled = fw.jit(ours.through_a_dict, strict=True)
    for are_one in order:
        mine, other = (vars(x) if are_one else dict(vars(x)) for x in (ours, theirs))
        assert_same(compiled(mine, X), theirs.through_a_dict(other, X))
        assert (ours.calls, mine["calls"]) == (theirs.calls, other["calls"])


# Finalizers.


@pytest.mark.parametrize("home", ["attribute", "slot", "short", "long", "dict", "global", "cell"])
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_finalizer_runs_at_the_store_that_drops_its_object(home):
    counter, held = Box(deaths=0), None
    box, slotted, short, long, table = Box(), Slotted(0), [0], [0] * 30, dict.fromkeys(range(30))

    class Mortal:
        def __del__(self):
            counter.deaths += 1

    def put(value):
        global _held
        nonlocal held
        match home:
            case "attribute":
                box.x = value
            case "slot":
                slotted.x = value
            case "short":
                short[0] = value
            case "long":
                long[5] = value
            case "dict":
                table[5] = value
            case "global":
                _held = value
            case "cell":
                held = value

    @fw.jit
    def step(x):
        put(None)
        return x + counter.deaths

    for make, deaths in (Box, 0), (Mortal, 1), (Box, 1), (Mortal, 2):
        put(make())
        assert_same(step(X), X + deaths)


# Host functions.


def test_a_host_function_must_not_miss_a_store_to_a_global():
    with pytest.raises(fw.UnsupportedError, match="after a store that it may read"):
        fw.jit(new_module().then_scaled, strict=True)(X)


@pytest.mark.parametrize("kind", [Box, Slotted, list, dict])
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_host_function_that_comes_to_reach_what_is_stored(kind):
    is_item = kind in (list, dict)
    make = {Box: lambda: Box(x=1.0), Slotted: lambda: Slotted(1.0), list: lambda: [1.0]}
    seen, unseen = (make.get(kind, lambda: {0: 1.0})() for _ in range(2))

    @fw.host
    def scaled(x):
        return x * (seen[0] if is_item else seen.x)

    @fw.jit
    def step(owner, x):
        if is_item:
            owner[0] = 3.0
        else:
            owner.x = 3.0
        return scaled(x + 1)

    assert_same(step(unseen, X), X + 1)
    assert_same(step(seen, X), (X + 1) * 3)


# Objects that are one.


def with_one_dict():
    one, other = Box(x=1.0), Cached()
    other.__dict__ = one.__dict__
    return one, other


def attribute_then_attribute(one, other, x):
    one.x = 5.0
    return x * other.x


def attribute_then_item(one, other, x):
    one.x = 5.0
    return x * other["x"]


def item_then_attribute(one, other, x):
    other["x"] = 5.0
    return x * one.x


def item_then_item(one, other, x):
    one[0] = 5.0
    return x * other[0]


def item_put_back(one, other, x):
    old, one[0] = one[0], 5.0
    y, one[0] = x * other[0], old
    return y


def append_then_item(one, other, x):
    one.append(5.0)
    return x * other[-1] * len(other)


def append_then_all(one, other, x):
    one.append(5.0)
    return x * sum(other)


def twice(make):
    return lambda: (make(),) * 2


def with_its_dict():
    return (box := Box(x=1.0)), vars(box)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (attribute_then_attribute, twice(lambda: Box(x=1.0))),
        (attribute_then_attribute, twice(lambda: Slotted(1.0))),
        (attribute_then_attribute, with_one_dict),
        (attribute_then_item, with_its_dict),
        (item_then_attribute, with_its_dict),
        (item_then_item, twice(lambda: [1.0])),
        (item_then_item, twice(lambda: [1.0] * 40)),
        (item_then_item, twice(lambda: {0: 1.0})),
        (item_put_back, twice(lambda: [1.0])),
        (append_then_item, twice(lambda: [1.0])),
        (append_then_all, twice(lambda: deque([1.0]))),
    ],
)
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_two_objects_become_one_and_two_again(fn, make):
    for order in ((False, True, False), (True, False)):
        compiled = fw.jit(fn)
        for are_one in order:
            ours, theirs = (make() if are_one else (make()[0], make()[1]) for _ in range(2))
            got, expected = compiled(*ours, X), fn(*theirs, X)
            assert_same(snapshot((got, ours)), snapshot((expected, theirs)))


def test_two_of_many_objects_become_one():
    def forward(layers, x):
        for layer in layers:
            layer.n += 1
            x = x + layer.n
        return x

    compiled, layers = fw.jit(forward, strict=True), [Box(n=0) for _ in range(12)]
    assert follow(forward, layers, X, compiled=compiled) == 1
    assert follow(forward, [*layers[:11], layers[4]], X, compiled=compiled) == 1


def test_what_is_stored_keeps_its_identity_and_its_memory():
    def step(self, log, x):
        y, made = x * 2, Shadowed()
        self.a = self.b = made.y = y
        self.view, self.given, self.made, self.owner = y[1:], x[::2], made, [self, made]
        log.append(y)
        y += 1
        return y, made

    assert follow(step, Box(), [], X) == 1


def test_a_stored_constant_is_new_in_each_call():
    def reset(self, x):
        self.state, self.items = np.array([1.0, 2.0]), [1, 2]
        return x + 1

    compiled, box = fw.jit(reset, strict=True), Box()
    for _ in range(3):
        compiled(box, X)
        assert_same((box.state, box.items), (np.array([1.0, 2.0]), [1, 2]))
        box.state[0] = box.items[0] = 7


# Containers that are long, or grow.


@pytest.mark.parametrize(
    "make", [list, deque, lambda items: deque(items, maxlen=3)], ids=["list", "deque", "bounded"]
)
def test_appending_takes_one_trace(make):
    def step(self, x):
        self.history.append((x * self.history[-1]).mean())
        self.history.extend([self.history[-1] / 2, self.history[-2] / 3])
        self.history[-2] += self.history[0]
        return x / len(self.history)

    assert follow(step, Box(history=make([np.float64(1)] * 3)), X, calls=30) == 1


def test_a_moving_window():
    def step(window, x):
        window.append(x + window[-1])
        return sum(window) / len(window)

    assert follow(step, deque([X], maxlen=4), X, calls=20) == 4


def test_a_deque_that_grows_under_its_iterator():
    def step(window, x):
        for item in window:
            window.append(item + x)

    with pytest.raises(RuntimeError, match="mutated during iteration"):
        fw.jit(step)(window := deque([X], maxlen=4), X)
    assert_same(list(window), [X, X * 2])


def test_a_list_that_starts_empty():
    def step(log, x):
        log["loss"] += [x.sum() + log["loss"][-1] if log["loss"] else x.sum()]
        log["mean"].append(sum(log["loss"][-3:]))

    assert follow(step, {"loss": [], "mean": []}, X, calls=30) <= 4


def test_a_sum_of_floats_that_change():
    def step(losses, x, loss):
        losses.append(loss)
        return x * sum(losses[-3:])

    assert follow(step, [0.1] * 3, X, calls=8, more=lambda n: (n / 7,)) == 1


def guard_count(fn, *args):
    traced = recording.record(fn, args, {}, unrolls=True, strict=True)
    assert type(traced.outcome) is str
    return len(traced.trace.guards.checks)


@pytest.mark.parametrize("make", [list, lambda items: dict(enumerate(items))], ids=["list", "dict"])
def test_an_index_is_symbolic_and_guards_one_item(make):
    def step(items, x, i, j):
        items[i] = items[i] * 2
        items[j] += 1
        return x * items[i] + items[0]

    def items(count):
        return make(float(at) for at in range(count))

    assert follow(step, items(50), X, calls=20, more=lambda n: (n + 1, 30 + n)) == 1
    assert follow(step, items(50), X, calls=16, more=lambda n: divmod(n, 4)) > 1
    assert guard_count(step, items(50), X, 1, 2) == guard_count(step, items(5000), X, 1, 2)


def test_indices_from_either_end():
    def step(items, x, i, j):
        items[i] = -1.0
        items.append(x.sum())
        try:
            return x * items[j]
        except IndexError:
            return x * 0

    pairs = [(3, 3), (3, -19), (-1, 21), (-1, -2), (0, -1), (2, 25), (2, 27), (2, -29), (2, -29)]
    follow(step, [float(at) for at in range(20)], X, calls=len(pairs), more=pairs.__getitem__)


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_that_grows(kind):
    def step(results, x, n):
        results[n] = x * n + results.get(n - 1, 0)
        results["step", n] = len(results)
        results.setdefault("first", n)

    assert follow(step, kind(), X, calls=30, more=lambda n: (n,)) == 2


def test_a_cache():
    def look_up(cache, x, key):
        if key not in cache:
            cache[key] = np.exp(x * key)
        return cache[key] + 1

    assert follow(look_up, {}, X, calls=30, more=lambda n: (n // 2 * 0.5,)) <= 4


def test_a_defaultdict():
    def step(log, x, n):
        log["loss"].append(x.sum() * n)
        log[n].append(n)

    assert follow(step, defaultdict(list), X, calls=20, more=lambda n: (n,)) == 2


def test_a_list_that_the_caller_appends_to():
    compiled, history = fw.jit(lambda items, x: x * items[-1], strict=True), []
    before = fw.stats().traces
    for n in range(30):
        history.append(float(n))
        assert_same(compiled(history, X), X * n)
    assert fw.stats().traces <= before + 3


def mean_so_far(self):
    self.x = np.sqrt(self.x * self.x + 1)
    self.log.append(float(self.x[0]))
    return np.tanh(self.x) - sum(self.log) / len(self.log)


def rebuilds_its_log(self):
    self.x = np.sqrt(self.x * self.x + 1)
    self.log = [*self.log, len(self.log)]
    return np.tanh(self.x) * 2


def keeps_a_window(self):
    self.x = np.sqrt(self.x * self.x + 1)
    self.log.append(self.x * 2)
    del self.log[:-3]
    return sum(self.log) / len(self.log)


def appends_between_breaks(self):
    append = self.log.append
    for _ in range(3):
        self.x = np.sqrt(self.x * self.x + 1)
        append(self.x.sum() + len(self.log))
        print(end="")


@pytest.mark.parametrize(
    "fn", [mean_so_far, rebuilds_its_log, keeps_a_window, appends_between_breaks]
)
def test_a_growing_list_among_breaks_is_not_traced_for_each_length(fn):
    box, before = Box(x=uniform(5000), log=[0.5] * 14), fw.stats().kernel_runs
    assert follow(fn, box, calls=70, compiled=fw.jit(fn)) <= 9
    assert fw.stats().kernel_runs >= before + 70


def in_a_pattern(items, x):
    match items:
        case [first, *_]:
            return x * first


@pytest.mark.parametrize(
    "fn",
    [
        lambda items, x: x * np.array(items).sum(),
        lambda items, x: x * sum(items),
        lambda items, x: x * ([1.0] + items)[5],  # noqa: RUF005
        lambda items, x: x * items[2:5][1] * (7.0 in items),
        lambda items, x: x * list.index(items, 9.0),
        lambda items, x: x * sum(items[at] for at in range(len(items))),
        lambda items, x: x * (items == items[:]),
        in_a_pattern,
    ],
)
def test_any_other_use_of_a_long_list_compiles(fn):
    assert follow(fn, [float(at) for at in range(1, 30)], X, calls=2) == 1


def pops(items, x):
    items[0] = sum(items)
    return x * items.pop()


def inserts(items, x):
    items.insert(0, 1.0)


def sorts(items, x):
    items.sort()


def deletes_an_item(items, x):
    del items[0]


def reads_all_as_it_grows(items, x):
    items.append(1.0)
    return x * max(items)


@pytest.mark.parametrize(
    ("fn", "blamed"),
    [
        (pops, "items.pop()"),
        (inserts, "items.insert(0, 1.0)"),
        (sorts, "items.sort()"),
        (deletes_an_item, "items[0]"),
        (reads_all_as_it_grows, "max(items)"),
    ],
)
@pytest.mark.parametrize("length", [3, 30])
def test_other_changes_to_a_list_are_refused_where_they_are(fn, blamed, length):
    assert refusal(fn, [float(-at) for at in range(length)], X)[1] == blamed


def test_a_list_that_is_left_as_it_was():
    def step(stack, x):
        stack.append(x * 2)
        return stack.pop() + len(stack)

    assert follow(step, [1.0], X) == 1


@pytest.mark.parametrize("items", [[0.0] * 4, [0.0] * 40, dict.fromkeys(range(4), 0.0)])
def test_only_the_items_that_change_are_stored(items):
    """Another thread's store comes between the guards and the end of the call."""
    entered, stored = threading.Semaphore(0), threading.Semaphore(0)
    waits = []

    @fw.host
    def wait(x):
        if waits:
            entered.release()
            assert stored.acquire(timeout=60)
        return x.copy()

    @fw.jit(strict=True)
    def fill(items, x):
        items[1] = wait(x + 1).sum()

    def other():
        assert entered.acquire(timeout=60)
        items[2] = 7.0
        stored.release()

    fill(items.copy(), X)
    waits.append(thread := threading.Thread(target=other))
    thread.start()
    fill(items, X)
    thread.join()
    assert_same([items[at] for at in range(3)], [0.0, (X + 1).sum(), 7.0])


# Bound methods, and other results.


@pytest.mark.parametrize(
    ("owner", "name", "args"),
    [
        (X, "dot", (X,)),
        (X, "fill", (2.0,)),
        ([1.0], "__setitem__", (0, 2.0)),
        (X.sum(), "round", (2,)),
        ([1.0], "append", (X,)),
        ([1.0] * 30, "index", (1.0,)),
        ({"a": X}, "get", ("a",)),
        ({"a": X}, "update", ({"b": 2},)),
        ("a-b", "split", ("-",)),
    ],
)
def test_a_bound_method_goes_out_and_comes_in(owner, name, args):
    read = fw.jit(lambda owner, x: (getattr(owner, name), x + 1), strict=True)
    call = fw.jit(lambda method, x: (method(*args), x + 1), strict=True)
    for _ in range(2):
        ours, theirs = copy.deepcopy(owner), copy.deepcopy(owner)
        method, _ = read(ours, X)
        assert (method.__name__, type(method.__self__)) == (name, type(owner))
        got, expected = call(method, X)[0], getattr(theirs, name)(*args)
        assert_same(snapshot((got, ours)), snapshot((expected, theirs)))


def test_another_method_of_the_same_owner():
    call = fw.jit(lambda method: method() + 1, strict=True)
    assert_same([call(X.max), call(X.min)], [X.max() + 1, X.min() + 1])


def test_the_methods_of_what_it_has_made():
    def make(x):
        y, items, made = x * 2, [x], Shadowed()
        made.y = y
        return y, y.sum, items, items.append, made, made.scale, {"a": y}.items()

    y, total, items, append, made, scale, pairs = fw.jit(make, strict=True)(X)
    assert total.__self__ is y is made.y is dict(pairs)["a"]
    assert append.__self__ is items
    assert scale == made.scale


def test_sets_slices_and_partial_functions():
    def make(x, n):
        power = functools.partial(np.power, x + 1, dtype=np.float64)
        return {1, "a"}, frozenset([len(x)]), slice(n, len(x)), power

    compiled = fw.jit(make, strict=True)
    *_, power = compiled(X, 1)
    assert_same(power(2), (X + 1) ** 2)
    compiled(X, 2)[0].clear()
    assert compiled(X, 3)[:3] == ({1, "a"}, frozenset([6]), slice(3, 6))


# Interrupts.


class Alarm(Exception):
    pass


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("steps", [1, 3000])
def test_an_interrupt_leaves_arrays_and_stores_in_step(steps):
    def advance(self):
        for _ in range(steps):
            self.x[1:] += self.x[:-1] * 0 + 1
            self.n += 1
        self.made = Shadowed()  # The cache entry builds this in Python.

    def ring(*_):
        raise Alarm

    compiled, box = fw.jit(advance, strict=True), Box(x=np.zeros(50_000), n=0)
    compiled(box)
    previous = signal.signal(signal.SIGALRM, ring)
    try:
        for attempt in range(20 if steps == 1 else 2):
            with pytest.raises(Alarm):
                signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 1e-5)
                while True:
                    compiled(box)
            assert box.x[1] == box.x[-1] == box.n
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
