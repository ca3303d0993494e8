"""Loops as people write them, against the plain function."""

import collections
import copy
import enum
import math
import signal
import sys
import time
import typing
import warnings

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same, uniform

N = 3000


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        return function(*arguments), arguments
    except Exception as error:
        return (type(error), str(error)), arguments


def native_runs(function, *arguments):
    """In its second call. Both calls give and do what the plain function does."""
    jitted, expected = fw.jit(function), outcome(function, arguments)
    with warnings.catch_warnings(action="ignore", category=fw.FallbackWarning):
        for _ in range(2):
            before = fw.stats().kernel_runs
            assert_same(outcome(jitted, arguments), expected)
    return fw.stats().kernel_runs - before


class Body:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return repr(vars(self))


@pytest.fixture
def soon():
    """Has a function called from a signal's handler, after a little work."""

    def schedule(action):
        signal.signal(signal.SIGVTALRM, lambda *_: action())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    earlier = signal.getsignal(signal.SIGVTALRM)
    yield schedule
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, earlier)


def test_a_list_that_is_emptied_from_outside_ends_its_loop(soon):
    @fw.jit(strict=True)
    def count(items, x):
        seen = 0
        for item in items:
            seen += 1
            for k in range(len(x)):
                x[k] = math.sin(x[k - 1] + item)
        return seen

    assert count([0.5] * 100, np.zeros(N)) == 100
    items = [0.5] * 10**6
    soon(items.clear)
    assert count(items, np.zeros(N)) < 10**6


def test_an_item_outlives_its_place_while_a_library_runs():
    """The callback stands for another thread, which runs while NumPy is without the GIL."""

    @fw.jit(strict=True)
    def total(rows, x, n):
        result = 0.0
        for _ in range(n):
            row = rows[0]
            np.linalg.matrix_power(x, 2)
            result += row.sum()
        return result

    def replace_row(*_):
        rows[0] = np.ones(50)
        litter.append(np.full(50, 7.0))

    rows, litter, x = [np.ones(50)], [], np.eye(2)
    total(rows, x, 100)
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, *_: "matrix_power" in frame.f_code.co_name and replace_row())
    try:
        assert total(rows, x, 100) == 5000
    finally:
        sys.setprofile(earlier)
    assert litter


def search(items, x, steps, n):
    for k in range(n):
        steps[0] += 1
        x[0] += -1 - k in items


def sort(items, x, steps, n):
    for _ in range(n):
        steps[0] += 1
        x[:2] = 2, 1
        x.sort()


@pytest.mark.parametrize("function", [search, sort])
def test_a_loop_of_long_calls_can_be_interrupted(function, soon):
    def interrupt():
        raise KeyboardInterrupt

    jitted, items, x = fw.jit(function, strict=True), list(range(10**6)), np.zeros(10**6)
    jitted(items[:9], x[:99], steps := np.zeros(1), 100)
    soon(interrupt)
    with pytest.raises(KeyboardInterrupt):
        jitted(items, x, steps, 500)
    assert steps[0] < 600


class Span(typing.NamedTuple):
    low: int
    high: int

    def __bool__(self):
        return self.low < self.high

    def __contains__(self, x):
        return self.low <= x < self.high


def test_a_named_tuple_keeps_its_own_methods():
    def count(span, x):
        for k in range(len(x)):
            x[k] = bool(Span(k, 9)) + 2 * (k in span)

    native_runs(count, Span(3, 80), np.zeros(N))


def test_a_nan_is_one_key():
    def tally(items, x):
        counts, seen = {}, set()
        for k, item in enumerate(items):
            x[k] = (item in seen) + 2 * (item in items) + np.exp(x[k - 1] * -0.1)
            counts[item] = counts.get(item, 0) + 1
            seen.add((item, 1))
        return list(counts.values()), len(seen)

    assert native_runs(tally, [*[1.5] * 200, math.nan] * 5, np.zeros(N))


def test_an_attribute_is_an_item_of_its_instances_dict():
    def by_item(body, own, x):
        for k in range(len(x)):
            own["n"] = k
            x[k] = body.n * x[k - 1] / N + 1

    def by_attribute(body, own, x):
        for k in range(len(x)):
            body.n = k
            x[k] = own["n"] * x[k - 1] / N + 1

    body = Body(n=0)
    for function in (by_item, by_attribute):
        expected, got = np.zeros(N), np.zeros(N)
        function(body, vars(body), expected)
        fw.jit(function, strict=True)(body, vars(body), got)
        assert_same(got, expected)


class Layer(Body):
    def forward(self, x):
        self.last = x
        return np.tanh(x * self.weight)


def layers(count):
    return [Layer(weight=np.full(4, 1 + k / 7), next=None) for k in range(count)]


def methods(net, x):
    for _ in range(N // 10):
        for layer in reversed(net):
            earlier = layer.weight
            layer.weight = earlier * 0.999
            x = layer.forward(x) + earlier
    return x


def linked(net, x):
    for k in range(1, len(net)):
        net[k - 1].next = net[k]
    for _ in range(N // 10):
        layer = net[0]
        while layer:
            x = np.tanh(x * layer.weight)
            layer = layer.next
    return x


def sieve(flags):
    for k in range(2, len(flags)):
        if flags[k]:
            for multiple in range(k * k, len(flags), k):
                flags[multiple] = 0
    for k, flag in enumerate(flags):
        flags[k] = flag + k // 10


def histogram(counts, x):
    for value in x:
        counts[int(np.exp(value) * 3)] += 1
    return counts


def pivoted(a):
    for k in range(len(a) - 1):
        best = k + np.argmax(np.abs(a[k:, k]))
        a[[k, best]] = a[[best, k]]
        a[:, [0, -1]] = a[:, [-1, k]] + 0.125


def backwards(items, x):
    found = []
    for item in reversed(items):
        x[0] = np.sin(x[0] + item)
        found += [chr(97 + item % 26)]
        if item == N // 2:
            del items[N // 4 :]
    return found


class Scheme(enum.Enum):
    DAMPED = 1
    DRIVEN = 2


def configured(scheme, x):
    for _ in range(N):
        if scheme is Scheme.DAMPED:
            x = x / 2
        elif scheme == Scheme.DRIVEN:
            x = np.sin(x) + 1
    return x


def descend(parameters):
    total = 0.0
    for step in range(N // 10):
        for name, value in parameters.items():
            value -= np.tanh(value) / 100
            if step == 100 and name == "b":
                parameters.update(c=np.ones(2))
        for name in parameters:
            parameters[name] = parameters[name] * 0.99
        for value in parameters.values():
            total += value.sum()
    return total


def flood(free):
    stack, found = [(0, 0)], []
    while stack:
        i, j = stack.pop()
        if 0 <= i < len(free) and 0 <= j < len(free) and free[i, j]:
            free[i, j] = False
            stack.extend([(i + 1, j), (i, j + 1)])
            found += i, j
    return found


def clusters(points, centres):
    for _ in range(40):
        labels = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
        points[labels == 0, 1] = points[labels == 0, 0]
        points[labels == 1] *= 0.99


def timed(x):
    start = time.perf_counter()
    for k in range(len(x)):
        x[k] = x[k - 1] / 2 + 1
        if k % 500 == 0 and time.perf_counter() < start:
            break


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (methods, (layers(6), np.ones(4))),
        (linked, (layers(6), np.ones(4))),
        (sieve, (bytearray([1]) * N,)),
        (histogram, (collections.Counter(), uniform(N))),
        (histogram, (collections.defaultdict(int), uniform(N))),
        (pivoted, (uniform(40, 40),)),
        (backwards, (list(range(N)), np.ones(1))),
        (configured, (Scheme.DRIVEN, np.ones(3))),
        (descend, ({name: uniform(3) for name in "abc"},)),
        (descend, ({name: uniform(3) for name in "ab"},)),
        (flood, (uniform(40, 40) > 0.6,)),
        (clusters, (uniform(90, 2), uniform(3, 2))),
        (timed, (np.ones(N),)),
    ],
)
def test_a_common_construct_is_native(function, arguments):
    assert 1 <= native_runs(function, *arguments) < 30


def test_an_instance_may_have_its_own_function_for_a_method():
    nets = layers(6), layers(6)
    for net in nets:
        net[3].forward = net[1].forward
    assert_same(fw.jit(methods)(nets[0], np.ones(4)), methods(nets[1], np.ones(4)))


def test_a_loop_that_only_moves_attributes_is_left_to_python():
    def move(bodies):
        for _ in range(100):
            for body in bodies:
                body.v -= body.x
                body.x += body.v

    assert native_runs(move, [Body(x=k / 2, v=0.0) for k in range(50)]) == 0


def test_a_loop_that_exits_all_the_time_is_left_to_python():
    def tally(text):
        counts, found = {}, ""
        for letter in text:
            counts[letter] = counts.get(letter, 0) + ord(letter) * 2 % 7 - len(counts) // 3
            if letter in "ab":
                found += letter.upper()
        return counts, found

    assert native_runs(tally, "abc" * N) < 100


def test_a_tuple_that_is_passed_on_stays_itself():
    @fw.jit(strict=True)
    def chosen(records, x):
        found = []
        for record in records:
            if x[record[0]] > 1:
                found.append(record)
        return found

    records = [(k, k / 2) for k in range(N)]
    found = chosen(records, uniform(N))
    assert found and all(record is records[record[0]] for record in found)


calls, state = 0, None


def counted(x):
    global calls
    calls += 1
    return np.sin(x)


def test_a_loop_and_what_it_calls_may_assign_to_globals():
    def integrate(x):
        global calls, state
        calls, state, module = 0, np.ones(2), sys.modules[__name__]
        for value in x:
            state += counted(value) / calls
            earlier = state
            state = state / 2
            earlier[0] = 7
            if calls % 1000 == 0:
                calls += module.calls // 1000
        return calls, state

    assert native_runs(integrate, uniform(N)) == 1 + 3  # Python reads the module thrice.


@pytest.mark.parametrize("kind", [list, tuple, dict])
def test_a_loop_over_hundreds_of_arrays_is_not_unrolled(kind):
    def over_items(arrays):
        return [x[0] * x[1] for x in arrays]

    def over_values(arrays):
        return [x[0] * x[1] for x in arrays.values()]

    function = over_values if kind is dict else over_items
    compiled, rows = fw.jit(function), [np.arange(k, k + 3.0) for k in range(500)]
    for count in 300, 400, 500:
        arrays = kind(enumerate(rows[:count]) if kind is dict else rows[:count])
        assert compiled(arrays) == function(arrays)
    assert "1. loop" in str(fw.explain(compiled, arrays))
