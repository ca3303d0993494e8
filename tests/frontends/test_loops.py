"""Python loops, and masked updates."""

import signal
import tracemalloc

import numpy as np
import pytest

import fusewright as fw
from benchmarks.simulations import SIMULATIONS
from fusewright.frontends.numpy import capture, limits
from fusewright.frontends.numpy.record import journal
from fusewright.ir import evaluate
from tests.frontends.compare import (
    assert_same,
    breaking,
    check,
    check_break,
    clone,
    compare,
    from_source,
    integers,
    uniform,
)


def peak_bytes(function, *arguments):
    fw.set_pool_limit(0)
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        fw.set_pool_limit(2**29)


@pytest.mark.parametrize("name", SIMULATIONS)
def test_simulations(name):
    function, make_arguments = SIMULATIONS[name]
    ours, theirs = make_arguments(0.12), make_arguments(0.12)
    results = [fw.jit(function, strict=True)(*ours), *ours], [function(*theirs), *theirs]
    for got, expected in zip(*results, strict=True):
        if expected is not None:
            np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-13)


def test_the_evaluator_runs_an_unrolled_loop():
    def program(a, u, n):
        s, kept = u[0], []
        for i in range(n):
            for j in range(i):
                a[j, 1:] += u[:-1] * s
            u[1:] += a[i, :-1]
            s = s * 3 + u[i]
            kept.append(u.copy())
        return s, np.array(kept)

    ours, theirs = ((np.arange(144).reshape(12, 12), np.arange(12) - 5, 4) for _ in range(2))
    fusion, values, _ = capture(program, ours, {})
    with np.errstate(all="ignore"):
        expected = program(*theirs)
    assert_same([*evaluate(fusion, values), *ours], [*map(np.asarray, expected), *theirs])


def smooth(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * 0.5 * (u[2:] + u[:-2] - 2 * u[1:-1])


def test_other_counts_sizes_and_scalars_compile_nothing():
    compiled = fw.jit(smooth, strict=True)
    compare(compiled, uniform(50), 0.1, 10)
    before = fw.stats()
    for arguments in [(uniform(50), 0.2, 10), (uniform(50), 0.1, 700), (uniform(77), 0.3, 33)]:
        compare(compiled, *arguments)
    after = fw.stats()
    assert (after.compilations, after.disk_hits) == (before.compilations, before.disk_hits)
    assert (after.traces - before.traces, after.kernel_runs - before.kernel_runs) == (0, 3)


def test_a_short_loop_that_accumulates_is_one_kernel():
    def horner(x):
        total = x * 0
        for k in range(12):
            total = total * x + k
        return total

    check(horner, uniform(9))
    assert len(fw.explain(horner, uniform(9)).kernels) == 1


@pytest.mark.parametrize("dtype", ["?", "u1", "u8", "f2", "f4", "c8", "c16"])
def test_numbers_of_every_type_vary_with_the_counter(dtype):
    def function(x, y):
        for k in range(40):
            x[k % 7] = np.dtype(dtype).type(k * k % 5) + x[k % 5] * y[k % 3]
            y = x[::-1] + np.dtype(dtype).type(k % 2)
            x[k % 6] = np.dtype(dtype).type(1)
            y = np.where(abs(y) > 3, x[k % 6], y)
        return y

    arguments = (np.ones(7, dtype), np.ones(7, dtype))
    check(function, *arguments)


def test_writes_to_a_large_array_cost_what_they_touch():
    @fw.jit(strict=True)
    def scribble(a):
        for i in range(1, 60):
            row = a.T[i]
            for j in range(i, 70):
                row[j] = row[j - 1] + a[i - 1][j]

    a = uniform(1500, 1500)
    compare(scribble, a)
    assert peak_bytes(scribble, a) < a.nbytes // 100


@pytest.mark.parametrize(
    "source",
    [
        "x[i[0], 3] = 1",
        "x[i[1]] = x[0] * 2",
        "x[i, 5] = x[0, :4] * 2",
        "np.add.at(x, (i, i), 1.5)",
        "p = x[:, 0].argmax(); x[[0, p]] = x[[p, 0]]",
        "x[None][0, 7, 1:] = 2",
    ],
)
def test_a_write_at_a_computed_position_costs_what_it_touches(source):
    compiled = fw.jit(from_source(f"{source}; None"), strict=True)
    arguments = uniform(600, 500), None, integers(4)
    compare(compiled, *arguments)
    assert peak_bytes(compiled, *arguments) < arguments[0].nbytes // 20


def test_a_bad_computed_position_changes_nothing():
    for source in "x[i[0]] = 1", "x[i] = 1", "x[[0, i[0]]] = 1":
        x = uniform(5000)
        with pytest.raises(IndexError):
            fw.jit(from_source(f"{source}; None"), strict=True)(x, None, np.array([5000, 3]))
        assert_same(x, uniform(5000))


def pivoted_lu(a):
    order = np.arange(len(a))
    for k in range(len(a) - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        order[[k, p]] = order[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


def warping_distance(a):
    cost = np.full(a.shape, np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a)):
        for j in range(1, len(a)):
            cost[i, j] = abs(a[i, j] - 1) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost


def repeated_products(a):
    x = a
    for _ in range(9):
        x = np.tanh(a @ x / 50)
    return x


def trajectory(a):
    states = [a[0, :3]]
    for step in range(50):
        y = states[-1]
        states.append(y + 0.1 * np.array([y[1], -y[0], step]))
    return np.array(states)


def rotations(a):
    for step in np.arange(2, 40):
        c, s = np.cos(0.1 * step), np.sin(0.1 * step)
        a[step, :2] = np.array([[c, -s], [s, c]]) @ a[step - 1, :2]
        a[step, step - 2 :] += np.linspace(0, 1, 42 - step)


def six_fields(a):
    fields = [a[k] * 2 for k in (0, 1, 2)] + [a[3] + 1, a[4] - 1, a[5] / 2]
    for _ in range(20):
        for field in fields:
            field[1:] += 0.1 * field[:-1]
    return fields


def v_cycles(a):
    def cycle(u):
        u[1:] += 0.1 * u[:-1]
        if len(u) > 8:
            cycle(coarse := u[::2] * 0.5)
            u[::2] -= 0.1 * coarse

    u = a.ravel()[:1000] + 1
    for _ in range(6):
        cycle(u)
    return u


SHORT_LOOPS = rotations, pivoted_lu, warping_distance, repeated_products, trajectory


@pytest.mark.parametrize("function", [*SHORT_LOOPS, six_fields, v_cycles])
def test_programs_that_are_one_short_loop(function):
    check(function, uniform(40, 40))


def test_max_of_elements_treats_nans_and_zeros_as_python_does():
    def function(x):
        return [pick(x[i], x[j]) for pick in (max, min) for i in range(4) for j in range(4)]

    x = np.array([np.nan, 0.0, -0.0, 1.0])
    assert np.array(fw.jit(function, strict=True)(x)).tobytes() == np.array(function(x)).tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", "f4", "f8"])
def test_a_repeated_call_follows_its_numbers(dtype):
    def function(x):
        found = []
        for number in 1, 2, 3, 100, 300, -1, 2**53 + 1, 2**63, 0.1, 1e30, -0.0, np.float64(0.3), 4:
            found += [x[1] < number, x >= number, x[0] * 0.5 + number, x[2] / number]
        for power in 2, 2, 2, 3, 3, 3, 1, 0:
            found += [x[1] ** power, x**power]
        return found

    check(function, np.arange(1, 4).astype(dtype))


def test_a_long_trace_ends_early(monkeypatch):
    def function(x):
        made = [x]
        for k in range(10**7):
            made.append(made[k // 2] + made[k])

    monkeypatch.setattr(journal, "MAX_OPS", 2000)
    with pytest.raises(fw.LimitError, match="limit of 2,000 ops"):
        fw.trace(function, uniform(3))


def scrambled(x, steps=10**6):
    state = 1
    for _ in range(steps):
        state = (state * 1103515245 + 12345) % 2**31
        at = state % len(x)
        kind = (state >> 16) % 3
        x[at] = x[at - 1] * 0.5 if kind == 0 else x[at] + x[at - 2] if kind == 1 else x[at] - 1


def sparse_product(x):
    starts, total, x = np.argsort(x) % 3, 0, np.tile(x, 1000)
    for row in range(10**6):
        total += x[starts[row % 9] : 9].sum()


@pytest.mark.parametrize("function", [scrambled, sparse_product])
def test_small_steps_that_are_unrolled_end_a_trace_early(function, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNROLLED_STEPS", 200)
    monkeypatch.setattr(journal, "MAX_OPS", 10_000)
    with pytest.raises(fw.LimitError, match="is unrolled"):
        fw.trace(fw.jit(function), uniform(50))


def orthogonalized(a):
    basis = []
    for v in a:
        for u in basis:
            v = v - (u @ v) * u
        basis.append(v / np.linalg.norm(v))
    return np.array(basis)


@pytest.mark.parametrize("rows", [30, 2000])
def test_a_loop_that_would_compile_to_many_large_kernels_is_given_up(rows):
    with pytest.raises(fw.LimitError, match="is unrolled"):
        fw.trace(fw.jit(orthogonalized), uniform(rows, 40))


def test_strict_compiles_a_loop_that_would_be_given_up(monkeypatch):
    def function(x):
        for y in [x] * 150:
            x = x * 0.5 + y
        return x

    monkeypatch.setattr(limits, "MAX_UNROLLED_STEPS", 0)
    with breaking("is unrolled"):
        compare(fw.jit(function), uniform(50))
    check(function, uniform(50))


def test_an_unrolled_loop_is_kept_if_its_kernels_repeat_or_repay():
    def forward_and_back(a):
        states = [a[0]]
        for row in a:
            states.append(np.tanh(a[:4] @ states[-1] + row))
        back = states[-1]
        for state in reversed(states):
            back = a[:4].T @ (back * (1 - state**2))
        return back

    assert len(fw.trace(fw.jit(forward_and_back), uniform(200, 4)).ops) > 800
    large = np.broadcast_to(uniform(10**6), (25, 10**6))
    assert len(fw.trace(fw.jit(orthogonalized), large).ops) > 1000


@pytest.mark.parametrize("dtype", ["i8", "u1"])
def test_an_element_that_does_not_fit_raises_as_in_numpy(dtype):
    def function(x, y):
        for k in range(9):
            x[k] = y[k] * 2

    compiled, y = fw.jit(function, strict=True), integers(9, dtype=dtype)
    compare(compiled, np.zeros(9, "i1"), y)
    y[7], left = 64, []
    for each in compiled, function:
        left.append(np.zeros(9, "i1"))
        with pytest.raises(OverflowError):
            each(left[-1], y)
    assert_same(*left)


@pytest.mark.parametrize(
    "source", ["x[i[0] - 1] = 0; x", "x[i[0] - 1, 1] * 2", "x[i[0] - 1, :] * 2"]
)
def test_an_unsigned_position_below_zero_does_not_count_from_the_end(source):
    compiled = fw.jit(from_source(source), strict=True)
    compare(compiled, uniform(3, 3), None, np.ones(2, np.uint64))
    with pytest.raises((IndexError, OverflowError)), np.errstate(all="ignore"):
        compiled(uniform(3, 3), None, np.zeros(2, np.uint64))


@pytest.mark.parametrize(
    "call",
    [
        "np.dot(a[k, :3], a[:3, k])",
        "a[k, : k % 3 + 2] @ a[k % 2, 1 : k % 3 + 3]",
        "np.diff(a[k % 4 :][:5], axis=0).sum(axis=k % 2)",
        "np.outer(a[k], a[0] if k > 3 else a[k]).max(0)",
        "np.stack([a[k], a[1]]) - np.roll(a[k], k // 3)",
        "np.linalg.norm(a[:, k], ord=1 + k // 4)",
        "np.where(a[k] > 1, a[k], -0.0 if k > 3 else 0.0) ** -1",
        "np.sort(a[k].astype('f4' if k > 4 else 'f8'))",
        "np.clip(a[k], 0.7, 1.2, out=a[k - 1]) + a.T[k]",
        "np.tile(a[k], np.array([1, 2, 1])[k // 3 :][:1])",
    ],
)
def test_a_repeated_call_follows_its_arguments(call):
    check(eval(f"lambda a: [{call} for k in range(9)]"), uniform(9, 9))


def oscillate(x, start, steps):
    v = x * start
    for _ in range(steps):
        v = v - 0.01 * x
        x = x + 0.01 * v
    return x


def drive(x, start, steps):
    for step in range(steps):
        x[1:-1] += 0.1 * (x[2:] - x[:-2]) + np.sin(start + step * 0.1)
        x[0] = start * step


@pytest.mark.parametrize("function", [oscillate, drive])
def test_a_few_steps_and_many_are_one_program_for_any_scalar(function):
    compiled = fw.jit(function, strict=True)
    compare(compiled, uniform(20), 0.5, 10)
    before = fw.stats()
    for start, steps in (0.7, 10), (0.5, 11), (0.5, 300), (0.9, 300):
        compare(compiled, uniform(20), start, steps)
    after = fw.stats()
    assert (after.compilations, after.disk_hits) == (before.compilations, before.disk_hits)
    assert after.traces == before.traces


def test_a_scalar_that_overflows_in_some_iteration_raises():
    def function(x, factor):
        for step in range(10):
            x += step * factor

    compare(compiled := fw.jit(function, strict=True), np.zeros(3, np.int8), 2)
    with pytest.raises(OverflowError):
        compiled(np.zeros(3, np.int8), 20)


def test_writes_through_a_reshape():
    def flat(a):
        cells = a.reshape(-1)
        for k in range(1, 99):
            cells[k] += cells[k - 1]

    def both_ways(a):
        for k in range(1, 99):
            a.reshape(-1)[k] += 1
            a[k, 0] += 2

    check(flat, uniform(300, 300))
    check(both_ways, uniform(99, 3))
    check(both_ways, uniform(300, 300))


def test_kernels_in_a_loop_give_the_same_bits_on_any_threads():
    function, _ = SIMULATIONS["heat_2d"]
    compiled, results, threads = fw.jit(function, strict=True), [], fw.get_num_threads()
    for count in (1, 3, threads):
        fw.set_num_threads(count)
        results.append((compiled(u := uniform(400, 300), 9), u.tobytes()))
    function(u := uniform(400, 300), 9)
    assert results[0] == results[1] == results[2] and results[0][1] == u.tobytes()


def test_a_bad_index_in_a_loop_leaves_the_arguments_as_numpy_does():
    def chase(x, links):
        for k in range(9):
            x[k] = x[links].sum()
            links += 1

    compiled = fw.jit(chase, strict=True)
    compare(compiled, uniform(20), integers(3))
    ours = uniform(20), integers(3) + 10
    theirs = clone(ours)
    for function, arguments in (compiled, ours), (chase, theirs):
        with pytest.raises(IndexError):
            function(*arguments)
    assert_same(ours, theirs)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_ends_a_long_loop():
    @fw.jit(strict=True)
    def churn(x, steps):
        for _ in range(3000):
            x = np.sin(x[::-1])
            steps[0] += 1
        return x

    def interrupt(*_):
        if steps[0]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutError

    steps = np.zeros(1, int)
    runs, handler = fw.stats().kernel_runs, signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            churn(np.ones(2**23), steps)  # Minutes, if it is not stopped.
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert steps[0] < 3000 and fw.stats().kernel_runs == runs + 1


def test_a_loop_around_a_host_op():
    def function(x, a, steps):
        for step in range(steps):
            x = np.sort(x)[::-1] * 0.5
            smooth(x, 0.1, 20)
            x += np.fft.irfft(np.fft.rfft(x) / (step + 1))
            x[:5] = np.linalg.solve(a.T, np.linalg.qr(a)[1] @ x[5:10])
        return x

    compiled, arguments = (
        fw.jit(function, strict=True),
        (uniform(30), uniform(5, 5) + 9 * np.eye(5)),
    )
    compare(compiled, *arguments, 6)
    compare(compiled, *arguments, 9)


def test_a_host_op_that_fails_in_a_loop_raises_as_in_numpy():
    def function(a, x):
        for k in range(6):
            x += np.linalg.solve(a, x)
            a[k % 3] *= k < 4

    ours = uniform(3, 3) + np.eye(3), uniform(3)
    theirs = clone(ours)
    for each, arguments in (fw.jit(function, strict=True), ours), (function, theirs):
        with pytest.raises(np.linalg.LinAlgError):
            each(*arguments)
    assert_same(ours, theirs)


def test_a_loop_around_a_selection_and_an_inner_loop():
    def function(x):
        for _ in range(6):
            x = x + x[x > 1].size
            smooth(x, 0.1, 20)
        return x

    check(function, uniform(30))


def test_a_helper_compiles_when_its_caller_cannot():
    step = fw.jit(lambda x: np.cos(x) * 0.5)

    def solve(x):
        while abs((new := step(x)) - x).max() > 1e-9:
            print(end="")
            x = new
        return x

    runs = fw.stats().kernel_runs
    with breaking("branches"):
        np.testing.assert_allclose(fw.jit(solve)(uniform(4)), 0.450183611, rtol=1e-8)
    assert fw.stats().kernel_runs - runs > 5


@pytest.mark.parametrize(
    ("source", "host_ops"),
    [
        ("m = x > 1; x[m] = x[m] ** 2 + y[m]; x", []),
        ("x[x > 1] *= 2; x[y < 1] = np.sqrt(x[y < 1]) - y[0, 0]; x", []),
        ("m = x > 1; z = -x[m]; x[m] = 7; y[m] = z; z += 1; x[m] = z; y", []),
        ("m = i > 4; i[m] = 100 // i[m] + i[m] ** 2; i", []),
        ("m = x > 1; z = x[m] * 2; x[m] = z; z", ["getitem"]),
        ("m = x > 1; z = x[m]; m[...] = m[::-1]; x[m] = z * 2; x", ["getitem", "setitem"]),
        ("m = i > 4; i[m] = 2 ** (i - 5)[m]; i", ["getitem", "setitem"]),
        ("m = x > 1; i[m] = x[m] * 3; i", ["getitem", "setitem"]),
    ],
)
def test_a_masked_update_is_a_select(source, host_ops):
    function, arguments = (
        from_source(source),
        (uniform(5, 6), uniform(5, 6, seed=1), integers(5, 6)),
    )
    check(function, *arguments)
    assert fw.explain(function, *arguments).host_ops == host_ops


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (1, 1)])
def test_a_loop_updates_an_empty_slice_of_an_axis_of_one(shape):
    def function(x):
        for step in range(40):
            x[1:] += x[:-1] * 0.01
            x[:, 1:] = step
            x *= 0.9

    check(function, uniform(*shape))


def test_updates_around_a_loop():
    def function(x):
        x[0, 0] = 3
        for k in range(1, 9):
            x[k] = x[k - 1] * 0.5
        x[0] = 1
        for k in range(1, 9):
            x[:, k] = x[:, k - 1] * 0.5
        x[-1, -1] = 0
        return x.sum()

    check(function, uniform(100, 100))


def test_a_selections_length_stays_free_around_a_loop():
    def function(x):
        before = x[x < 1].copy()
        for k in range(1, 9):
            x[k] += x[k - 1] * 0.1
        return before * 2, (x[x > 1.5] + 1).mean()

    compiled, traces = fw.jit(function, strict=True), fw.stats().traces
    for seed in range(6):
        compare(compiled, uniform(60, seed=seed))
    assert fw.stats().traces - traces == 1


@pytest.mark.parametrize("steps", [6, 600])
def test_a_loop_over_a_selection_works_on_its_elements_alone(steps):
    def function(x):
        z, first = x[x < 1], x[0]
        for _ in range(steps):
            z *= 0.5
            z = np.sqrt(z + first)
        return z, (z * 2).sum(), (z + 1).max()

    compiled, before = fw.jit(function, strict=True), fw.stats().traces
    for count in (5, 9, 7):
        compare(compiled, x := uniform(20) * np.where(np.arange(20) < count, 0.1, 10))
    if steps < 32:
        assert fw.stats().traces - before == 1
        report = fw.explain(function, x)
        assert report.host_ops == ["getitem"] and "sqrt" not in report.kernels[0].ops


def test_a_write_to_one_part_of_a_complex_array():
    def function(x):
        for k in range(9):
            x.real[k] = x.imag[k + 1]
            x.T.imag[2:5, k][::-1] += x.real[k, :3]
        return x.imag[1:3]

    x = uniform(100, 100) + 1j * uniform(100, 100, seed=1)
    check(function, x)


def test_a_loop_whose_results_are_not_used_keeps_its_checks():
    def function(x, i):
        for k in range(50):
            x[i[k]] * 2
        y = x
        for _ in range(50):
            y = np.sin(y)
        return x + 1

    check(function, uniform(9), integers(50))
    with pytest.raises(IndexError):
        fw.jit(function)(uniform(9), np.arange(50))


def test_a_few_assignments_that_would_copy_a_large_argument_fall_back():
    def mark(x, rows):
        for i in range(3):
            x[rows + i, :2] = i

    check(mark, uniform(30, 20), integers(3))
    check_break(mark, uniform(3000, 200), integers(3), cause="would copy a large argument")


@pytest.mark.parametrize("shape", [(67, 300), (1003, 530), (64, 5)])
def test_a_covariance_over_shrinking_columns(shape):
    def covariance(x):
        m = x.shape[1]
        c = np.zeros((m, m))
        for i in range(m):
            c[i:, i] = c[i, i:] = x[:, i] @ x[:, i:]
        return c

    check(covariance, np.rint(uniform(*shape) * 9))
