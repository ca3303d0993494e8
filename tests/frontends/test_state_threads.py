"""Numbers that two threads update. A second call, made while the first is held up in its kernels,
stands for the other thread. Plain Python, held up at the same point, gives the expected state."""

import contextlib
import inspect
import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.dispatch.programs import Programs
from tests.frontends.compare import uniform

X = uniform(6)
COUNT = 0


class State:
    made = 0

    def __init__(self):
        self.n, self.total, self.rate, self.best, self.low = 0, 0.0, 1.0, -1e9, 1e9
        self.short, self.long, self.row = {"a": 0}, dict.fromkeys(range(20), 0), [0, 0.0]
        self.tally, self.wide, self.out = defaultdict(int), [0] * 20, np.zeros((8, 6))

    def numbers(self):
        containers = self.short, self.long, self.tally
        items = [x for each in containers for x in each.values()]
        return [self.n, self.total, self.rate, self.best, self.low, *self.row, *self.wide, *items]


@pytest.fixture
def meanwhile(monkeypatch):
    """A list of functions. The next run of any kernels first pops one, and runs it in a thread."""
    pending, bind = [], Programs.bind

    def bind_with_pause(*args):
        kernels = bind(*args)

        def run(*inputs):
            if pending:
                thread = threading.Thread(target=pending.pop())
                thread.start()
                thread.join()
            return kernels(*inputs)

        return run

    monkeypatch.setattr(Programs, "bind", bind_with_pause)
    return pending


def count(m, s):
    m.n += 1


def count_in_a_loop(m, s):
    for _ in range(50):
        m.n = m.n + 2


def count_in_a_ring(m, s):
    m.n = (m.n + 1) % 5


def count_and_test(m, s):
    if m.n == 0:
        m.best = 0.0
    m.n += 1
    m.row[0] += 1
    if m.row[0] == 1:
        m.low = 0.0


def count_in_containers(m, s):
    m.short["a"] += 1
    m.long[3] -= 2
    m.row[0] += 1
    m.wide[-1] += 1


def count_new_keys(m, s):
    m.long["new"] = m.long.get("new", 0) + 1
    m.tally["new"] += 1
    m.long.setdefault("other", 10)
    m.long["other"] += 1


def decay(m, s):
    m.rate = 0.5 * m.rate + 2


def add_a_sum(m, s):
    m.total += s
    m.n -= s


def add_python_numbers(m, s):
    m.total = float(s) + m.total
    m.n += int(s)


def add_in_a_loop(m, s):
    for k in range(3):
        m.row[1] += s * k


def add_a_choice(m, s):
    m.total += np.maximum(s, 0.0)
    m.total += max(s, 0)


def keep_extremes(m, s):
    m.best = max(m.best, s)
    m.low = np.minimum(m.low, -s)


UPDATES = [
    *(count, count_in_a_loop, count_in_a_ring, count_in_containers, count_new_keys, decay),
    *(count_and_test, add_a_choice),
    *(add_a_sum, add_python_numbers, add_in_a_loop, keep_extremes),
]


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("update", UPDATES)
def test_no_update_is_lost(meanwhile, update, writes):
    def work(m, x, out):
        y = np.exp(x) * 2
        if writes:
            out[:] = y
        update(m, y.sum())

    compiled, ours, theirs = fw.jit(work, strict=True), State(), State()
    for step, other in enumerate([work, compiled, work]):
        x, larger = X + step, X + step + 0.5
        meanwhile.append(lambda: other(ours, larger, np.zeros(6)))  # noqa: B023
        compiled(ours, x, out := np.zeros(6))
        work(theirs, larger, np.zeros(6))
        work(theirs, x, expected := np.zeros(6))
        assert not meanwhile
        np.testing.assert_allclose(ours.numbers(), theirs.numbers(), rtol=1e-12)
        np.testing.assert_allclose(out, expected, rtol=1e-12)


@pytest.mark.parametrize("has_break", [False, True])
def test_globals_classes_and_captured_variables(meanwhile, monkeypatch, has_break):
    monkeypatch.setitem(globals(), "COUNT", 0)
    monkeypatch.setattr(State, "made", 0)
    captured, x = 0, uniform(20_000)

    def work(x, out):
        global COUNT
        nonlocal captured
        if has_break:
            threading.current_thread().is_alive()
        out[:] = np.exp(x) * 2 + np.sin(x)
        COUNT += 1
        State.made += 1
        captured += 1

    compiled = fw.jit(work, strict=not has_break)
    for _ in range(3):
        meanwhile.append(lambda: work(x, x.copy()))
        compiled(x, x.copy())
        assert not meanwhile
    assert COUNT == State.made == captured == 6


def test_updates_that_have_a_break_in_them(meanwhile):
    clock = itertools.repeat(1).__next__

    def work(m, x, label):
        s = (np.exp(x) * 2 + np.sin(x)).sum()
        if s > m.best:
            m.best = s
        s = (np.exp(x) * 3 + np.cos(x)).sum()
        m.total += clock() - 0.5
        t = (np.exp(x) * 4 + np.cos(x)).sum()
        m.short[label] += 2 * clock()
        return s + t

    compiled, ours, theirs, x = fw.jit(work), State(), State(), uniform(20_000)
    for step in range(4):
        meanwhile += [lambda: work(ours, x + step + 0.5, "a")] * 3  # noqa: B023
        compiled(ours, x + step, "a")
        assert not meanwhile
        for shift in (0.5, 0.5, 0.5, 0):
            work(theirs, x + step + shift, "a")
        np.testing.assert_allclose(ours.numbers(), theirs.numbers(), rtol=1e-12)


def test_the_largest_of_given_numbers(meanwhile):
    def work(m, x, score):
        x += 1
        m.best = max(m.best, score)

    compiled, m = fw.jit(work, strict=True), State()
    meanwhile.append(lambda: work(m, X.copy(), 7.0))
    compiled(m, X.copy(), 3.0)
    assert m.best == 7.0


def ticket_first(m, x):
    i = m.n
    m.n += 1
    m.out[i] = np.exp(x)
    return i


def ticket_after_the_work(m, x):
    y = np.exp(x)
    i = m.n
    m.n = i + 1
    m.out[i] = y
    return i


def ticket_after_a_write(m, x):
    m.out[-1] = x
    i = m.n
    m.n += 1
    m.out[i] = np.exp(x)
    return i


@fw.host
def exponential(x):
    return np.exp(x)


with contextlib.suppress(ValueError):  # Not every NumPy gives a ufunc a signature.
    inspect.signature(np.exp)  # It is then kept in the ufunc, where the host function can reach it.


def ticket_after_a_host_function(m, x):
    y = exponential(x)
    i = m.n
    m.n += 1
    m.out[i] = y
    return i


def ticket_from_a_list(m, x):
    i = m.row[0]
    m.row[0] += 1
    m.out[i] = np.exp(x)
    return i


TICKETS = [
    *(ticket_first, ticket_after_the_work, ticket_after_a_write),
    *(ticket_after_a_host_function, ticket_from_a_list),
]


@pytest.mark.parametrize("work", TICKETS)
def test_no_ticket_is_given_twice(meanwhile, work):
    compiled, m, given = fw.jit(work, strict=True), State(), {}
    for step, other in enumerate([work, compiled, compiled]):
        meanwhile.append(lambda: given.setdefault(other(m, X - step - 1), X - step - 1))  # noqa: B023
        given[compiled(m, X + step)] = X + step
    assert sorted(given) == list(range(6)) == list(range(m.n + m.row[0]))
    np.testing.assert_allclose(m.out[:6], [np.exp(given[i]) for i in range(6)], rtol=1e-12)


def test_a_ticket_that_is_one_of_numpys_integers(meanwhile):
    def work(m, x):
        m.n += 1
        m.out[m.n] = x

    m = State()
    m.n = np.int64(0)
    meanwhile.append(lambda: work(m, 2 * X))
    fw.jit(work, strict=True)(m, X)
    np.testing.assert_array_equal(m.out[:3], [0 * X, X, 2 * X])


def test_a_number_that_is_returned_or_tested_is_the_current_one(meanwhile):
    def work(m, x):
        y = np.exp(x)
        m.n += 1
        if m.n == 2:
            m.row[0] += 1
        m.total += y.sum()
        return m.n, m.total

    compiled, m = fw.jit(work, strict=True), State()
    meanwhile.append(lambda: work(m, X))
    assert compiled(m, X) == (2, pytest.approx(2 * np.exp(X).sum()))
    assert m.row[0] == 1


def test_a_call_that_fails_gives_its_ticket_back(meanwhile):
    def work(m, x, rows):
        y = x[rows]
        i = m.n
        m.n += 1
        m.out[i] = y

    compiled, m, rows = fw.jit(work, strict=True), State(), np.arange(6)
    compiled(m, X, rows)
    for others in ([], [lambda: work(m, X, rows)]):
        meanwhile += others
        with pytest.raises(IndexError):
            compiled(m, X, rows + 1)
        assert m.n == 1 + len(others)


def test_a_count_is_not_seen_before_the_work_that_it_counts(meanwhile):
    def produce(m, x):
        slot = m.n + 1
        m.out[slot] = np.exp(x)
        m.n = slot

    def consume(m, x):
        y = m.out[m.n] * 2
        m.n += 1
        x[:] = y

    for work in (produce, consume):
        m, seen = State(), []
        meanwhile.append(lambda: seen.append(m.n))  # noqa: B023
        fw.jit(work, strict=True)(m, X.copy())
        assert (seen, m.n) == ([0], 1)


def test_no_part_of_the_call_sees_its_ticket_too_soon(monkeypatch):
    m = State()
    scaled = fw.host(lambda x: x * m.n)

    def reads_it_on_the_host(x):
        y = scaled(x)
        i = m.n
        m.n += 1
        m.out[i] = y

    def shadows_it(x):
        i = m.made
        State.made += 1
        m.made = i + 5
        m.out[State.made + 3] = x

    monkeypatch.setattr(State, "made", 0)
    compiled = fw.jit(reads_it_on_the_host, strict=True)
    for _ in range(3):
        compiled(X)
    fw.jit(shadows_it, strict=True)(X)
    np.testing.assert_array_equal(m.out[:5], [0 * X, X, 2 * X, 0 * X, X])
    assert (m.made, State.made) == (5, 1)


def test_real_threads():
    def work(m, x):
        y = np.exp(x) * 2 + np.sin(x)
        positives = (y > 0).sum()
        m.n += 1
        m.total += positives

    compiled, m, x = fw.jit(work), State(), np.linspace(0, 1, 50_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(m, x), range(100)))
    assert (m.n, m.total) == (100, 100 * len(x))
