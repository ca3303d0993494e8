"""A function stores only where NumPy does, so threads may share an array."""

import threading

import numpy as np
import pytest

from fusewright import jit
from fusewright.compile.planning import planner
from fusewright.compile.program import steps as ir
from fusewright.runtime.libraries import NUMPY


def twice(x):
    x[2:5] = 7
    x[2:5] *= 2


def many_views(x):
    for start in (0, 2, 4, 6, 9, 11, 14, 15, 17, 19):
        x[start] = x[start, ::-1] + start


def rows(x):
    for row in range(3, 17):
        x[row] = x[row - 1] + 1


def rows_that_can_fail(x):
    order = (x[0] % 3).astype(int)
    for row in range(3, 17):
        x[row] = x[row - 1][order] + 1


def rows_and_their_old_values(x):
    for row in range(3, 17):
        old = x.copy()
        x[row] = 0.5
        x[row, 0] = (old[3:17] - x[3:17]).sum() + 0.25


def elements(x):
    for at in range(1, 19):
        x[at, at] = x[at - 1, at - 1] + 1


def time_steps(x):
    for _ in range(12):
        x[1:-1, 1:-1] += 0.5


def time_steps_with_one_edge(x):
    for _ in range(12):
        x[1:-1, 1:-1] += 0.5
        x[0, :-1] = x[1, :-1] + 0.25


def mask(x):
    x[x < 0] = 0.5


def two_masks(x):
    x[x < -2] = -2.5
    x[x < -1] += 0.25


def mask_and_a_total(x):
    x[x < 0] = x.min() - 1


def mask_of_a_view(x):
    x[4:9][x[4:9] < 0] = 0.5


def mask_in_a_loop(x):
    for _ in range(40):
        x[x < 0] -= 1


def masks_of_two_views(x):
    x[3][x[3] < 0] = 0.5
    x[4, :9][x[4, :9] < 0] = x[3, 0]


def masks_of_views_that_cross(x):
    x[3][x[3] < 0] = 0.5
    x[:, 2][x[:, 2] < 1] += 0.25


def an_edge_and_a_mask_of_a_row(x):
    x[0] = x[1] * 2
    x[20][x[20] < 0] = 0.5
    x[0][x[0] < 0] = 0.25


def indices_of_a_row(x):
    x[20][np.arange(0, 12, 2)] = 0.5


def accumulate_in_a_row(x):
    np.add.at(x[20], np.arange(12) % 5, 0.5)
    x[20][x[20] < 0] = 0.25


def mask_and_a_view(x):
    x[0] = 0.5
    x[x < 0] = 0.5


def ufunc_where(x):
    np.subtract(x, 1, out=x, where=x < 0)


def copy_where(x):
    np.copyto(x, 0.5, where=x < 0)


def indices(x):
    x[np.arange(1, 12, 2)] = 0.5


def indices_and_a_lookup(x):
    x[np.arange(1, 12, 2)] = 0.5
    return x[1, (x[3] * 2).astype(int)]


def indices_of_a_view(x):
    x[2:][np.arange(1, 12, 2)] = 0.5


def accumulate(x):
    np.add.at(x, (np.arange(12) % 5, np.arange(12) % 3), 0.5)


def along_an_axis(x):
    np.put_along_axis(x, np.full((len(x), 1), 3), 0.5, 1)


def computed_row(x):
    x[x[:, 0].argmin()] = 0.5


def diagonal(x):
    np.fill_diagonal(x, 0.5)


def reshaped(x):
    for start in range(0, 60, 5):
        x[3].reshape(-1, 2)[start // 6, 1] = 0.5


FUNCTIONS = [
    twice,
    many_views,
    rows,
    rows_that_can_fail,
    rows_and_their_old_values,
    elements,
    time_steps,
    time_steps_with_one_edge,
    mask,
    two_masks,
    mask_and_a_total,
    mask_of_a_view,
    mask_in_a_loop,
    masks_of_two_views,
    masks_of_views_that_cross,
    an_edge_and_a_mask_of_a_row,
    indices_of_a_row,
    accumulate_in_a_row,
    mask_and_a_view,
    ufunc_where,
    copy_where,
    indices,
    indices_and_a_lookup,
    indices_of_a_view,
    accumulate,
    along_an_axis,
    computed_row,
    diagonal,
    reshaped,
]


def misaligned(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "small": (20, np.copy),
    "large": (400, np.copy),
    "strided": (400, lambda x: np.repeat(x, 2, 1)[:, ::2]),
    "misaligned": (400, misaligned),
}


SPOT = 20, 5


def grid(columns):
    """No function stores at `SPOT`, or minds if that grows."""
    x = np.random.default_rng(0).integers(-4, 5, (21, columns)).astype(float)
    x[0, 0], x[SPOT] = -9, 4
    return x


def run_beside_a_neighbour(monkeypatch, call, poke):
    """The neighbour stores before and after every kernel, as another thread could."""
    lower, neighbour = NUMPY.lower, ir.HostCall(poke, (), ())

    def beside(step):
        return [neighbour, step, neighbour] if isinstance(step, ir.Launch) else [step]

    def poking(program):
        program = lower(program)
        program.steps = [x for step in program.steps for x in beside(step)]
        return program

    monkeypatch.setattr(NUMPY, "lower", poking)
    call()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_neighbours_stores_are_kept(function, layout, monkeypatch):
    columns, lay_out = LAYOUTS[layout]
    expected, x = grid(columns), lay_out(grid(columns))
    function(expected)

    def poke():
        x[SPOT] += 1
        expected[SPOT] += 1

    run_beside_a_neighbour(monkeypatch, lambda: jit(function, strict=True)(x), poke)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "function",
    [masks_of_two_views, an_edge_and_a_mask_of_a_row, indices_of_a_row, accumulate_in_a_row],
)
def test_a_few_elements_of_a_row_are_stored_with_no_copy_of_the_array(function, monkeypatch):
    expected, x = grid(40_000), grid(40_000)
    function(expected)

    def poke():
        x[SPOT] += 1
        expected[SPOT] += 1

    monkeypatch.delattr(planner._CallPlanner, "_copy_input")
    run_beside_a_neighbour(monkeypatch, lambda: jit(function, strict=True)(x), poke)
    np.testing.assert_array_equal(x, expected)


def test_the_other_part_of_a_complex_number_is_kept(monkeypatch):
    z, pokes = np.zeros(50, complex), []

    def double_real(z):
        z.real[...] = z.real * 2 + 1

    def poke():
        z.imag += 1
        pokes.append(1)

    run_beside_a_neighbour(monkeypatch, lambda: jit(double_real, strict=True)(z), poke)
    np.testing.assert_array_equal(z, np.full(50, 1 + 1j * len(pokes)))


def test_a_neighbours_stores_are_kept_where_arguments_overlap(monkeypatch):
    x = np.arange(12.0)
    expected = x.copy()

    def shift(a, b):
        a[:3] = b[:3] * 2
        b[1:4] += a[:3]

    def poke():
        x[8] += 1
        expected[8] += 1

    shift(expected[1:], expected[:-1])
    run_beside_a_neighbour(monkeypatch, lambda: jit(shift, strict=True)(x[1:], x[:-1]), poke)
    np.testing.assert_array_equal(x, expected)


def test_a_changed_sign_of_zero_or_of_nan_is_stored():
    def negate_some(x):
        x[np.array([0, 1])] = -x[np.array([0, 1])]
        return x[np.array([2])]

    x = np.array([0.0, np.nan, 0.0])
    jit(negate_some, strict=True)(x)
    assert list(np.signbit(x)) == [True, True, False]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
def test_threads_fill_interleaved_masks(dtype):
    @jit(strict=True)
    def count(x, owners, me):
        x[owners == me] += 1

    owners = np.random.default_rng(0).integers(0, 3, 200_000)
    x = np.zeros(len(owners), dtype)
    count(x, owners, 3)
    threads = [
        threading.Thread(target=lambda me: [count(x, owners, me) for _ in range(50)], args=(me,))
        for me in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x == 50).all()
