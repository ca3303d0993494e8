"""Writes in place, and values that kernels store straight at their destinations."""

import random
import tracemalloc

import numpy as np
import pytest

import fusewright as fw
from fusewright.analysis import costs

SIDE = 9


@pytest.fixture
def eager_assignment(monkeypatch):
    """Small arrays and short chains take the paths of large and long ones."""
    monkeypatch.setattr(costs, "LARGE", 0)
    monkeypatch.setattr(costs, "MOST_FUSED_UPDATES", 1)
    monkeypatch.setattr(costs, "MOST_FUSED_PIECES", 1)


def random_source(seed):
    rng = random.Random(seed)
    arrays, lines, kept = ["a", "b"], [], []

    def line_of(array):
        at = rng.randrange(SIDE)
        return array + rng.choice([f"[{at}]", f"[:, {at}]", f"[{at}, ::-1]", f".T[{at}]"])

    def read():
        return rng.choice([line_of(rng.choice(arrays)), *kept[-2:]])

    for number in range(rng.randint(2, 16)):
        x, y, name = rng.choice(arrays), rng.choice(arrays), f"v{number}"
        statements = {
            f"{line_of(x)} = {read()} + {read()}": 8,
            # NumPy itself overlooks that a row and a column overlap, unless it is given a copy.
            f"{line_of(x)} = {read()}.copy()": 3,
            f"{line_of(x)} += {read()}": 3,
            f"{line_of(x)} = {number}": 2,
            f"{line_of(x)} = np.sort({read()})": 1,
            f"{line_of(x)} = {y}.max(0)": 1,
            f"{x} += {y}": 1,
            f"{x} -= {y}.T": 1,
            f"{x}[1:] = {y}[:-1] * 2": 1,
            f"{x}[:] = {y}": 1,
            f"{name} = {read()}.copy()": 2,
            f"{name} = {read()} - 1": 2,
            f"{name}_ = {x}.copy()": 1,
            f"{name}_ = np.stack([{', '.join(read() + ' * 2' for _ in range(SIDE))}], -1)": 1,
        }
        lines.append(line := rng.choices(list(statements), list(statements.values()))[0])
        if line.startswith(f"{name}_"):
            arrays.append(f"{name}_")
        elif line.startswith(f"{name} ="):
            kept.append(name)
    returned = [x for x in (*arrays[2:], *kept, "a.sum(1)", "b.copy()") if rng.random() < 0.5]
    return "\n    ".join(["def program(a, b):", *lines, f"return [{', '.join(returned)}]"])


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-9, 9, (2, SIDE, 2 * SIDE))
    layouts = [lambda x: x[:, :SIDE].copy(), lambda x: x[:, :SIDE].copy().T, lambda x: x[:, ::2]]
    return layouts[seed % 3](a), layouts[seed // 3 % 3](b)


@pytest.mark.parametrize("seed", range(24))
def test_random_writes(seed, eager_assignment):
    namespace = {"np": np}
    exec(source := random_source(seed), namespace)
    ours, theirs = arguments(seed), arguments(seed)
    got = fw.jit(namespace["program"], strict=True)(*ours)
    expected = namespace["program"](*theirs)
    for one, other in zip([*got, *ours], [*expected, *theirs], strict=True):
        np.testing.assert_array_equal(one, other, source)
    assert not any(np.shares_memory(x, y) for at, x in enumerate(got) for y in [*got[:at], *ours])


def add_to(x, y):
    x += y * 2


def adam(p, m):
    m *= 0.5
    m += 1
    p -= m / 4


def fill_rows(x, y):
    x[10:-10] = y[10:-10] + 1


def recurrence(x, y):
    for row in range(1, 40):
        x[row] += x[row - 1] * 0.5


def swap_rows(x, y):
    for row in range(20):
        saved = x[row].copy()
        x[row] = x[-1 - row]
        x[-1 - row] = saved


def borders(x, y):
    x[0], x[-1] = 0, 1
    x[:, 0], x[:, -1] = x[:, 1], x[:, -2]


@pytest.mark.parametrize("function", [add_to, adam, fill_rows, recurrence, swap_rows, borders])
def test_an_update_makes_no_copy_of_the_array(function):
    ours, theirs = (np.random.default_rng(0).random((2, 1000, 1000)) for _ in range(2))
    compiled, (x, y) = fw.jit(function, strict=True), ours.copy()
    compiled(x, y)
    tracemalloc.start()
    compiled(*ours)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    function(*theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert peak < x.nbytes / 10


def test_the_pieces_of_a_large_concatenation_are_stored_in_it():
    def join(pieces):
        return np.concatenate([piece * 2 for piece in pieces], axis=1)

    pieces = list(np.random.default_rng(0).random((12, 300, 20)))
    np.testing.assert_array_equal(fw.jit(join, strict=True)(pieces), join(pieces))
    report = fw.explain(join, pieces)
    assert not report.host_ops
    assert str(report).count("assign: 0 transfers") == len(pieces)


def test_a_failed_call_has_changed_no_argument_when_numpy_takes_over():
    def program(x, index):
        for row in range(12):
            x[row] += 1
        return x[index]

    ours, theirs = np.zeros((2, 100, 100))
    for function, x in ((fw.jit(program, strict=True), ours), (program, theirs)):
        with pytest.raises(IndexError):
            function(x, np.array([100]))
    np.testing.assert_array_equal(ours, theirs)
