"""Running a compiled function: threads, failures, and whose memory the results are."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import check, compare, from_source, integers, uniform


@pytest.fixture
def restore_threads():
    before = fw.get_num_threads()
    yield
    fw.set_num_threads(before)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("np.tanh(x.T.copy()),", (701, 709)),
        ("x.sum(),", (701, 709)),
        ("x.sum(1), x.var(1)", (701, 709)),
        ("e = np.exp(x); e / e.sum(1, keepdims=True),", (2, 250_007)),
        ("x - x.mean(0),", (101, 5003)),
        ("x.sum(0), x.std(0)", (5003, 101)),
        ("x.sum(0), x.sum(1)", (5003, 101)),
    ],
)
def test_every_thread_count_gives_the_same_bits(source, shape, dtype):
    compiled = fw.jit(from_source(source), strict=True)
    x = np.random.default_rng(0).standard_normal(shape, dtype)
    runs = []
    for count in (1, 2, 5, 2, 5):
        fw.set_num_threads(count)
        runs.append(compiled(x))  # Kept, so that no run finds the last one's results in memory.
    assert len({tuple(result.tobytes() for result in results) for results in runs}) == 1


def test_python_threads_can_share_a_function():
    compiled = fw.jit(lambda x: np.sort(x - x.sum(0)) * x.max(), strict=True)
    arrays = [integers(200 + seed % 3, 301, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as executor:
        for x, result in zip(arrays, executor.map(compiled, arrays), strict=True):
            np.testing.assert_array_equal(result, compiled.__wrapped__(x))


@pytest.mark.parametrize(
    "source",
    [
        "x[i]",
        "x[:, i].sum(0)",
        "x[i]; y + 1",
        "np.sort(x[i] + 1)",
        "y += x[i].sum(); y",
        "rows = x[i]; x *= 2; y[:] = rows[0]; None",
    ],
)
def test_an_index_out_of_range_raises_and_changes_nothing(source):
    compiled = fw.jit(from_source(source), strict=True)
    good = np.random.default_rng(0).integers(-9, 9, 5003)
    for at, bad in [(0, 9), (2500, -10), (-1, 2**62), (-1, -(2**63))]:
        x, y, i = integers(9, 9), integers(9), good.copy()
        i[at] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            compiled(x, y, i)
        np.testing.assert_array_equal(x, integers(9, 9))
        np.testing.assert_array_equal(y, integers(9))
        compare(compiled, x, y, good)


def test_an_empty_table_has_no_index():
    with pytest.raises(IndexError):
        fw.jit(lambda x, i: x[i] + 1, strict=True)(np.empty((0, 4)), np.zeros(3, np.int64))


@pytest.mark.parametrize(
    ("failing", "error"), [("x[i]", IndexError), ("np.linalg.inv(x)", np.linalg.LinAlgError)]
)
def test_only_the_writes_before_a_failure_happen_and_only_once(failing, error):
    compiled = fw.jit(from_source(f"y += 1; z = {failing}; y += 10; z"), strict=True)
    y = np.zeros(3)
    for calls in (1, 2):
        with pytest.raises(error):
            compiled(np.zeros((2, 2)), y, np.array([0, 2]))
        assert y.tolist() == [calls] * 3


@pytest.mark.parametrize(
    "source",
    [
        "x[1:] += x[:-1]; x",
        "x[:] = x.T * 2; None",
        "old = x + 0; x[:] = y; y[:] = old; old",
        "x[:] = np.sort(x + y, 0); x.sum(0)",
        "np.sort(x.T) + y",
        "np.einsum('ij,ij->ji', x + 1, y) - y",
    ],
)
def test_writes_and_host_results_of_any_layout(source):
    check(from_source(source), uniform(19, 19), uniform(19, 19, seed=1))


@pytest.mark.parametrize("source", ["x + y", "x += y; x.sum()"])
def test_strides_that_are_not_whole_elements(source):
    ours, theirs = (np.ones(37, [("tag", np.int8), ("value", np.float64)]) for _ in range(2))
    fn, y = from_source(source), integers(37, dtype=np.float64)
    got, expected = fw.jit(fn, strict=True)(ours["value"], y), fn(theirs["value"], y)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(ours, theirs)


def test_a_later_call_leaves_a_result_alone():
    compiled = fw.jit(lambda x: (x + 1, np.sort(x * 2), x.sum(0)), strict=True)
    arrays = [integers(40, 50, seed=seed) for seed in range(3)]
    for x, results in zip(arrays, [compiled(x) for x in arrays], strict=True):
        np.testing.assert_equal(results, compiled.__wrapped__(x))


def test_an_intermediate_array_is_freed_after_its_last_use():
    @fw.jit(strict=True)
    def steps(x):
        for _ in range(10):
            x = np.cumsum(x) & 7
        return x

    x = integers(100_000)
    compare(steps, x)
    tracemalloc.start()
    try:
        steps(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * x.nbytes
