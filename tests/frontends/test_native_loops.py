"""Loops that are compiled from their code give Python's bits, types, errors and writes."""

import itertools
import math
import pickle
import random
import threading
import traceback

import numpy as np
import pytest

import fusewright as fw
from benchmarks.scalar_programs import PROGRAMS
from fusewright.frontends.numpy.loops import compiler, site
from fusewright.frontends.numpy.loops.objects import containers
from fusewright.runtime import tiles
from tests.frontends.compare import clone, integers, uniform

pytestmark = pytest.mark.filterwarnings(
    "ignore::fusewright.FallbackWarning", "ignore::RuntimeWarning"
)


@pytest.fixture
def code(monkeypatch):
    """The LLVM IR of each loop that is loaded."""
    texts, load = [], compiler.load_loop
    monkeypatch.setattr(compiler, "load_loop", lambda x: (texts.append(x.text), load(x))[1])
    threads = fw.get_num_threads()
    fw.set_num_threads(3)
    yield texts
    fw.set_num_threads(threads)


def picture(tree):
    if isinstance(tree, tuple | list):
        return type(tree), [picture(x) for x in tree]
    if isinstance(tree, np.ndarray):
        return (
            tree.dtype,
            tree.shape,
            np.where(tree == tree, tree, 0).tobytes(),
            (tree == tree).tobytes(),
        )
    return (
        repr(tree) if isinstance(tree, int | float | complex | np.generic) else pickle.dumps(tree)
    )


def outcome(function, args):
    args = clone(args)
    try:
        result = function(*args)
    except Exception as error:
        result = repr(error), traceback.extract_tb(error.__traceback__)[-1].lineno
    return picture(result), picture(args)


def agrees(function, *calls):
    compiled = fw.jit(function)
    for args in calls:
        assert outcome(compiled, args) == outcome(function, args)


@pytest.mark.parametrize("name", PROGRAMS)
def test_scalar_programs(name, code):
    function, make_arguments = PROGRAMS[name]
    agrees(function, make_arguments(0.001), make_arguments(0.002))
    assert code or not containers.IS_SUPPORTED


def test_any_trip_count_is_one_compilation(code):
    def series(n):
        total = 0.0
        for k in range(1, n):
            total += 1 / (k * k)
        return total

    agrees(series, (10,), (1000,), (0,), (50_000,))
    assert len(code) == 1


def test_an_int_that_outgrows_its_bits_is_still_exact(code):
    def powers(base, n):
        x = 1
        for _ in range(n):
            x = x * base + 1
        return x

    agrees(powers, (3, 30), (3, 60), (-7, 200), (2**62, 10))
    assert code


def test_a_logical_ufunc_refuses_an_int_that_outgrows_int64(code):
    def of_elements(x, flags, n):
        for i in range(n):
            flags[i] = 1 << i
            x[i] = np.logical_and(x[i], 1 << i)

    def of_arrays(x, flags, n):
        for i in range(n):
            x[i:] = np.logical_xor(x[i:], 1 << i)

    for function in of_elements, of_arrays:
        agrees(function, *((uniform(99), np.zeros(99, bool), n) for n in (60, 70, 70)))
    assert code


def test_hashes_and_modular_products_stay_native():
    def mix(n, modulus):
        z, x = 1, 2
        for i in range(n):
            z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 + i) & 0xFFFFFFFFFFFFFFFF
            x = (x * x + (z >> 3)) % modulus
        return z, x, z / 2**64

    rng = random.Random(0)
    agrees(mix, *((50, rng.randrange(2**bits, 2 ** (bits + 1))) for bits in range(1, 63, 3)))
    (compiled := fw.jit(mix))(100, 2**61 - 1)
    before = fw.stats().kernel_runs
    assert compiled(5000, 2**61 - 1) == mix(5000, 2**61 - 1)
    assert fw.stats().kernel_runs == before + 1


def test_a_variable_has_the_type_that_python_gives_it(code):
    def best(x, n):
        total, top = 0, None
        for i in range(n):
            total += x[i]
            if top is None or x[i] > top:
                top = x[i]
        return total, top, 1 / total

    agrees(best, *((uniform(9, dtype=x), n) for x in (np.float32, np.float64) for n in (9, 0)))
    agrees(best, (np.zeros(9, np.int8), 9), (np.zeros(9, np.int8), 0))
    assert code


def fill(x, at, value):
    x[at] = value
    x[at + 1] = 1 / value
    return at + 1


def test_an_error_in_a_callee_leaves_its_earlier_writes(code):
    def program(x, n):
        for i in range(n):
            x[0] += fill(x, i + 1, 7.0 - i)

    agrees(program, (uniform(20), 6), (uniform(20), 12), (uniform(6), 7))
    assert code


def test_a_rare_arm_runs_in_python_once_and_in_order(code):
    def program(x, log):
        for i in range(len(x)):
            for j in range(50):
                x[i] += j
                if (i * j) % 97 == 96:
                    log.append(f"{i} {j} {x[i]}")
            x[i] *= 2

    agrees(program, (uniform(40), []))
    assert code


def take(stack, log):
    log.append(f"{stack.pop()}")
    return True


def test_an_exit_does_not_ask_again_whether_a_list_is_empty(code):
    def program(stack, x, log):
        total = 0
        for i in range(len(x)):
            total += stack.pop() * 2**62 % 1000003 if stack else 0
            found = stack and x[stack.pop()]
            if stack and (len(stack) > 1 or take(stack, log)) and x[stack.pop() + i] > 0:
                total += 1
        return total, found

    agrees(program, *((list(range(n)), uniform(50), []) for n in (20, 21, 22, 51, 100)))


def test_a_parallel_sum_may_carry_an_array(code):
    def program(size, n, x):
        product = 1.0
        for i in range(n):
            last = x
            product *= i % size - x[1]
        return last, product

    agrees(program, (6, 6, uniform(6)), (2, 100_000, uniform(6)))


def test_a_fault_of_the_compiler_leaves_the_loop_to_python(monkeypatch):
    def program(n):
        total = 0
        try:
            for i in range(n):
                total += i
        except LookupError:
            return None
        return total

    monkeypatch.setattr(site, "FAULTS", (Exception,))
    monkeypatch.setattr(site, "compile_unit", lambda *_: {}["lost"])
    with pytest.warns(fw.FallbackWarning, match="a fault of fusewright's .KeyError: 'lost'"):
        assert fw.jit(program)(100_000) == 4_999_950_000


@pytest.mark.parametrize("step", [1, -1, 3])
def test_a_parallel_loop_that_fails_keeps_the_writes_of_another_thread(step, code):
    def program(x, out):
        for i in range(len(x)):
            if i % 2:
                out[i] += math.log(x[i]) + math.sin(x[i]) + math.cos(x[i]) + math.tanh(x[i])

    x, compiled, done = uniform(400_000), fw.jit(program), threading.Event()
    x[-9] = -1
    out, expected, rounds = np.zeros(len(x) * abs(step))[::step], np.zeros(len(x)), []

    def count():
        while not done.is_set():
            out[0] += 1
            rounds.append(None)

    (other := threading.Thread(target=count)).start()
    try:
        for _ in range(3):
            with pytest.raises(ValueError, match=r"domain|positive"):
                compiled(x, out)
    finally:
        done.set()
        other.join()
    for _ in range(3):
        with pytest.raises(ValueError, match=r"domain|positive"):
            program(x, expected)
    expected[0] = len(rounds)
    np.testing.assert_array_equal(out, expected)
    assert "@restore" in code[0]


def test_a_view_that_is_stored_is_the_same_object_as_its_variable(code):
    @fw.jit
    def program(rows):
        kept, latest = [], {}
        for i in range(len(rows)):
            row = rows[i, 1:]
            kept.append(row)
            latest[i % 2] = row
            row[0] = i
        return row, kept, latest

    row, kept, latest = program(rows := np.zeros((100, 3)))
    assert row is kept[-1] is latest[1] and row.base is rows
    assert [x.tolist() for x in kept] == [[i, 0] for i in range(100)]


TOTAL = 0


def test_a_global_is_read_before_the_call_that_changes_it(code):
    def tick():
        global TOTAL
        TOTAL += 1
        return TOTAL % 7

    def program(n):
        global TOTAL
        TOTAL = 0
        for i in range(n):
            TOTAL += (tick() << (200 if i % 50 == 49 else 1)) % 11  # That takes an exit.
        return TOTAL

    agrees(program, (200,), (1000,))
    assert code or not containers.IS_SUPPORTED


def test_a_zip_with_a_list_ends_with_its_shortest_part(code):
    def program(n, items, others):
        for _, item in zip(range(n), items, strict=False):
            last = item
            others.pop()
        return last

    agrees(program, (6, [1.5] * 9, [0] * 9), (9, [1.5] * 7, [0] * 9))


def test_a_product_of_ranges_goes_on_after_an_exit(code):
    def program(x, log):
        for i, j in itertools.product(range(1, len(x)), range(8, -9, -3)):
            x[i] += x[i - 1] * j
            if i == j:
                log.append(f"{x[i]}")

    agrees(program, (uniform(12), []), (uniform(0), []))
    assert code


# Threads and lanes.


def escape(c):
    z, count = 0j, 0
    while abs(z.real) < 2 and count < 40:
        z, count = z * z + c, count + 1
    return count


def divergent(x, out):
    for i in range(len(out)):
        out[i] = escape(complex(x[i] - 2, 0.3))


def nearest(x, out):
    for i in range(len(out)):
        best = math.inf
        for j in range(40):
            if j == i:
                continue
            best = min(best, abs(x[i] - x[j]))
        out[i] = best


def rows(x, out):
    for i in range(len(out) // 8):
        for j in range(8):
            out[8 * i + j] = math.sin(x[i * j % len(x)])


def looked_up(x, out):
    for i in range(len(out)):
        out[i] += math.exp(x[int(x[i] * 100)])


def terms(x, out):
    total = 0.0
    for i in range(len(out)):
        total += math.exp(x[i]) / x[i]
    return total


def peak(x, out):
    top, place = 0, -1
    for i in range(1, len(out) - 1):
        out[i] = (x[i - 1] + x[i + 1]) * x[i] / (1 + x[i] * x[i]) - math.sqrt(x[i])
        if out[i] > top:
            top, place = out[i], i
    return top, place


@pytest.mark.parametrize("function", [divergent, nearest, rows, looked_up, terms, peak])
def test_independent_iterations_give_the_same_bits_and_errors(function, code):
    x, bad = uniform(6001), uniform(6001)
    bad[4321] = -1e6
    agrees(function, (x, x * 0), (bad, x * 0), (x[:5000], x * 0), (x, x[::-1]), (x, x))
    assert "spread_in_batches" in code[0] or " x double>" in code[0]


def shifted(x):
    for i in range(1, len(x)):
        x[i] = math.sin(x[i - 1])


def overlapping_rows(x):
    for i in range(len(x) // 8 - 1):
        for j in range(9):
            x[8 * i + j] = math.sin(x[8 * i + j])


def collisions(x):
    for i in range(len(x)):
        x[i // 2] = math.sin(x[i // 2])


@pytest.mark.parametrize("function", [shifted, overlapping_rows, collisions])
def test_dependent_iterations_stay_in_order(function, code):
    agrees(function, (uniform(20_000),))
    assert code


def test_a_remainder_under_a_condition(code):
    def program(x, n):
        for i in range(n):
            if i == 7:
                x[i % len(x)] = 0

    agrees(program, (uniform(12, dtype=np.float32)[::2], 20))
    assert code


# Time steps.


def swapped(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, new = new, u
    return u


def bounded(u, steps):
    for step in range(steps):
        u[2:-2] += 0.1 * (u[4:] - 2 * u[2:-2] + u[:-4])
        u[:, -1] = u[:, -2]
        u[0] = u[-1]
        u[5, 5] = 1 / (step - 25)


def periodic(u, steps):
    for _ in range(steps):
        u = 0.5 * u + 0.25 * (np.roll(u, 1, 0) + u[::-1])
    return u


@pytest.mark.parametrize("function", [swapped, bounded, periodic])
def test_tiled_time_steps_give_the_same_bits(function, code, monkeypatch):
    plans, pieces_of = [], tiles.pieces_of
    monkeypatch.setattr(tiles, "pieces_of", lambda *args: plans.append(1) or pieces_of(*args))
    u = uniform(900, 700)
    agrees(function, (u, 40), (u.T, 7), (u[::-1], 7))
    assert plans


def test_small_rows_of_a_large_array_are_not_queued(code):
    def history(u):
        for t in range(len(u) - 1):
            u[t + 1] = u[t] * 0.99 + 1

    agrees(history, (uniform(33_000, 16),))
    assert "queue_sweep" not in code[0]


# Other packages.


def test_single_draws_are_numpys_stream(code):
    def modern(rng, out):
        for i in range(len(out)):
            out[i] = rng.random() + rng.uniform(-1, 2) + rng.exponential(3) + rng.normal(1, i)
            out[i] += (
                rng.standard_normal() + rng.integers(10) + rng.integers(-5, 2**40) + rng.poisson(3)
            )
        return rng.integers(5, 5) if out[0] else None

    def legacy(rng, out):
        for i in range(len(out)):
            out[i] = (
                rng.rand() + rng.uniform(-1, 2) + rng.exponential(3) + rng.randn() + rng.randint(7)
            )

    agrees(modern, (np.random.default_rng(1), np.zeros(100)))
    agrees(legacy, (np.random.RandomState(1), np.zeros(100)))
    assert not containers.IS_SUPPORTED or all(
        "draw_double" in text for text in code[:1] + code[-1:]
    )


def test_functions_of_numbas_keep_their_meaning(code):
    numba = pytest.importorskip("numba")

    @numba.njit
    def pure(x, k):
        return math.sqrt(x) + k * 2**61

    @numba.njit
    def swap(x, i):
        x[i], x[0] = x[0], x[i]

    def program(x, out):
        for i in numba.prange(len(x)):
            out[i] = pure(x[i] - 0.6, i % 9)
            swap(x, i)

    agrees(program, (uniform(50), np.zeros(50)), (integers(50), np.zeros(50)))
    assert code
