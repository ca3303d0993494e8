"""NumPy's functions with their options, a few to a line.

`x` is 4 x 6, `y` has 6 elements and `i` holds 3 indices. `n` is `x` with NaNs and infinities, and
`z` is `x` as 2 x 4 x 3. Each case runs on the evaluator, and one with a `*` as kernels too.
"""

import sys

import numpy as np
import pytest

from fusewright import explain
from fusewright.frontends.numpy import jit, trace
from fusewright.ir.core.exprs import Gather, HostOp, Lookup, Matmul
from fusewright.runtime.stats import stats
from tests.frontends.compare import (
    check,
    check_error,
    compare,
    from_source,
    host_ops,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of empty slices.

FUSED = """
np.clip(x, min=1), np.clip(x, 1.5, 1), np.clip(n, y, 1.5), x.clip(), np.clip(x, None, None)
b = i.astype("u1"); np.clip(b, -5, 300), b.clip(2, 999), np.clip(b, 1.5, 2),
    b.clip(1, 2, dtype="f4")
np.clip(x, 1, 1.5, out=x, where=y > 1), np.clip(y, 1, 1.5, out=y.astype("f4")), np.clip(2, y, 3)
np.select([x > 1.5, y > 1], [x, -y], 7), np.select([i > 1], [i.astype("i1")]),
    np.select([y[0] > 1], [2.5])
* x.round(), np.round(n, 2), np.around(x * 99, -1), (i * 25).round(-1), i.round(1), y[0].round(3)
x.astype("f4").round(3), x.round(30), np.round(y, 1, out=y), x.round(out=x)
* np.nan_to_num(n), np.nan_to_num(n.astype("f4"), nan=1, posinf=y[0], neginf=-2), np.nan_to_num(i)
np.nan_to_num(n, nan=y[None, None, :1])
np.nan_to_num(n[0, 0]), np.nan_to_num(n, copy=False), np.nan_to_num(i, False), n
np.isclose(x, y, 0.3), np.isclose(n, n), np.isclose(n, n, equal_nan=True), np.isclose(i, 2, atol=1)
np.isclose(1, x, atol=y / 4), np.isclose(y[0], y[0]), np.isclose(x.astype("f4"), 1.0, 0.2),
    np.isclose(i, i)
* x.sum(1, where=y > 1), x.max(0, where=x > 1, initial=-1), x.prod(initial=2),
    (x > 1).all(1, where=y > 1.5)
i.sum(initial=2.5), x[:0].min(0, initial=y[0]), x.sum((), initial=1), x.max(initial=None),
    y.sum(where=False)
np.any(x > 1, 0, where=y > 1), x.sum(where=[True, False] * 3),
    z.prod((0, 2), where=z > 1, keepdims=True)
x.sum(0, out=y.astype("f4")), i.sum(out=np.zeros(())), x.any(0, out=y),
    x.max(1, np.zeros((4, 1)), True)
* np.bitwise_and.reduce(i | 8), np.bitwise_or.reduce(i), np.logical_xor.reduce(x > 1),
    np.fmax.reduce(n)
np.bitwise_and.reduce(i.astype("u1"), where=i > 5), np.bitwise_xor.reduce(i, initial=8),
    np.add.reduce(x, None)
* n.argmax(), np.argmin(n, 1), x.round().argmax(0, keepdims=True), (x > 1).argmin(1), z.T.argmax()
z.argmin(1), i.argmax(-1), y[0].argmax(), x[:1].argmax(0), x.argmax(keepdims=True), x[:0].argmax(1)
x.argmax(0, out=np.zeros(6, np.int32)), np.full(3, -np.inf).argmax(), np.argmax([y[0], y[1]])
* np.nanargmax(n[1:], 1), np.nanargmin(n), np.nanargmax(i), np.nanargmin(n, 0, keepdims=True)
np.count_nonzero(x > 1, 0), np.count_nonzero(n, (0, 1), keepdims=True), np.ptp(z, (0, 2)), np.ptp(i)
np.nansum(n[:3]), np.nansum(n, 1, initial=1), np.nanprod(n, 0), np.nansum(i),
    np.nansum(n, 0, "f4", where=x > 1)
* np.nanmax(n, 1), np.nanmin(n, 0, keepdims=True), np.nanmax(i),
    np.nanmin(n, 1, initial=1, where=y > 1)
* np.nanmean(n, 1), np.nanvar(n, 0, ddof=1), np.nanstd(n, 1, ddof=5), np.nanmean(i),
    np.nanvar(i, ddof=3)
x.mean(1, where=y > 1), x.var(0, where=x > 1, ddof=1), np.std(x, where=x > 9),
    np.var(x, correction=1.5)
np.var(x, 0, mean=x.mean(0, keepdims=True)), np.std(x, mean=1), x.mean(0, out=y),
    x.std(0, out=y.astype("f4"))
* np.average(x, 1, y), np.average(x, weights=x, returned=True), np.average(i, weights=i),
    np.average(x, 0)
np.average(x, 1, y, True, keepdims=True), np.average(z, (2, 0), x[:3, :2]),
    np.average(i, returned=True)
* np.linalg.norm(x), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.norm(i), np.linalg.norm(z)
[np.linalg.norm(x - 1, p, 0) for p in (0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)],
    np.linalg.norm(i > 1, 1)
[np.linalg.norm(z - 1, p, (2, 0), True) for p in ("fro", 1, -1, np.inf, -np.inf)],
    np.linalg.norm(y[0])
np.linalg.vector_norm(z, ord=3), np.linalg.matrix_norm(z), np.linalg.norm(y.astype("f4"), 2.5)
* np.einsum("ij,j->i", x, y), np.einsum("ij,ij", x, x), np.einsum("i,j", y, i), np.einsum("ij->", x)
np.einsum("...j,...j->...", z, i), np.einsum("bij,bij,j->ib", z, z, i),
    np.einsum("ij,ij->j", x[:1], x)
np.einsum("ij->ji", x), np.einsum("ba", x), np.einsum("ii->i", x[:, :4]), np.einsum("ii", x[:, 2:])
np.einsum(x, [0, 1], y, [1]), np.einsum(z, [..., 2], [2, ...]), np.einsum(",i->i", 2, i),
    np.einsum("", y[0])
np.einsum("i->", x[0] > 1), np.einsum("i,i", i, i, dtype="f8"), np.einsum("ij->j", x, out=y),
    np.einsum("i j, j", x, y, optimize=True)
k = (x * 9).astype("i1"); np.einsum("ij,kj->ik", k, k), np.einsum("aB,Bc", k[:1], k.T),
    np.einsum("ij,ij->", x[:0], x[:0])
* np.einsum("ii->i", x[:, 1:5])[1:] += y[:3]; np.einsum("iji->ji", z[:, :, 1:])[:] = y[:2]; x + 1
np.outer(x, i), np.outer(2, y), np.outer(y[:4], y, out=x), np.append(x, y), np.append(x, [y], 0),
    np.append(i, 1.5)
* x[np.arange(3), i], x[np.arange(4), x.argmax(1)], x[i[:, None], [0, -1]],
    x[i[[0, 1, 2, 0, 1, 2]], range(6)]
z[:, i, i - 1], z[[0], :, i - 1], z[i % 2, i, -i], z[i % 2, ..., None, 0], z[0, i, range(3)],
    z[None, 1, i, :, None]
z[np.arange(2)[:, None], np.arange(4), i[1]], z[:, np.arange(4)[:, None], i - 1],
    z[range(2), :, [2, 0]]
x[i[0], i[1]], x[i[0], i], x[[], []], x[:, :4][range(4), range(4)], z[i[1], i[0]] + 1,
    x[range(3, 0, -1)]
z[np.arange(3) % 2, np.arange(4)[:, None], np.arange(3)],
    z[np.arange(2)[:, None, None], i[:, None], i - 1]
x.take(i * 5 - 9, 1, mode="wrap"), np.take(y, i * 5 - 9, mode="clip"), y.take(i, out=x[0, :3])
np.take_along_axis(x, x.argmin(1, keepdims=True), 1), np.take_along_axis(x, i, None)
np.dstack([x, x]), np.dstack([y, y]), np.stack([y] * 4, out=x),
    np.hstack([i, y], dtype=int, casting="unsafe")
np.hsplit(x, 3), np.hsplit(y, [1]), np.vsplit(x, 2), np.dsplit(z, 3), np.unstack(x, axis=1),
    np.unstack(i)
np.atleast_3d(y[0], y, x, z), np.atleast_1d(1, y), np.matrix_transpose(z),
    [np.rot90(z, k, (2, 1)) for k in range(4)]
x.ravel("F"), x.T.ravel("F"), x.flatten("F"), x.reshape(3, 8, order="F"),
    x.T.reshape(2, -1, order="F")
* np.pad(x, ((1, 2), (3, 0)), "edge"), np.pad(x, 2, "reflect"), np.pad(y, (1, 6), "symmetric"),
    np.pad(x, 1, "wrap")
[np.pad(x[:k], (9, 4), mode) for k in (1, 3) for mode in ("edge", "reflect", "symmetric", "wrap")]
np.pad(x, 1, constant_values=((1, 2), (3, 4))), np.pad(i, (0, 2), constant_values=(1, 2.5)),
    np.pad(x, 1, constant_values=x.min())
* np.roll(x, 2, 1), np.roll(x, -1), np.roll(x, (1, -8), (0, 1)), np.roll(x, 4, 0),
    np.roll(z, 1, (0, 2, 2))
np.roll(y[:0], 1), np.roll(y[0], 1), np.roll(y, (1, 2)), np.roll(x[:1], 3, 0), np.roll(y, 2.5)
* np.tile(y, 2), np.tile(x, (2, 1, 3)), np.tile(x, 2), y.repeat(2), np.repeat(x, 3, 0),
    np.repeat(x, [1, 0, 2, 3], 0)
np.tile(y[0], 3), np.tile(x, (0, 2)), np.tile(x, 1), np.tile(y, ()), x.repeat(0, 1), x.repeat([2]),
    np.repeat(y[0], 2, 0)
* np.diff(x), np.diff(x, 2, 0), np.diff(x > 1), np.diff(i, prepend=0.5),
    np.diff(x, 1, 0, y[None], 0)
np.diff(x, 0), np.diff(i, 5), np.diff(i.astype("u1")), np.diff([y[0], y[1]])
* x.diagonal() + 1, np.diagonal(z, -1, 2, 1) * 2, x.trace(1), np.diag(y, -2), np.diag(x, 3) + 1,
    np.trace(z, 0, 1, 2)
x.diagonal(), np.diag(x + 1, 5), x.diagonal(9), np.diag(i), np.diag(y[:1], 1), x[:1].diagonal() + 1,
    (x > 1).trace(dtype="f4")
np.fill_diagonal(x, np.inf); np.fill_diagonal(x[1:, 1:4], i); x.T.diagonal() + 1
np.tril(x, sys.maxsize), np.triu(x, sys.maxsize), np.tril(x, -(2**62)), np.eye(2, k=sys.maxsize),
    np.tri(2, k=2**62)
* windows(y, 3).sum(-1), windows(np.exp(x), (2, 3)).max((2, 3)), windows(x, 2, 0)[::2] * 2
windows(y, 6), windows(x + 1, (2, 2), (1, 1)), windows(y, 1) + 1, windows(y, 0) + 1,
    windows(y, 2, writeable=True)
[a + 1 for a in np.broadcast_arrays(x, y, 2)], np.broadcast_arrays(x, x + 1)
np.zeros_like(x, order="F").T.reshape(-1), np.ones((2, 3), order="F"),
    np.full_like(x, y, "f4", "C", False), np.eye(2, order="F")
a = np.zeros((2, 3), order="F"); a.T.reshape(-1)[1] = 1; a.reshape(-1)[2] = 2; a
* np.linspace(0, 1, 7), np.linspace(y[0], y[1], 4, False, True), np.linspace(y, 2, 3, axis=1),
    np.linspace(-3, 9, 5, dtype=int)
np.linspace(0, 1, 0), np.linspace(2, 3, 1, retstep=True), np.linspace(np.float32(0), 1, 3),
    np.linspace(i, 3, 3), np.linspace(0, 5e-324, 9) > 0
np.linspace(np.inf, np.inf, 3), np.linspace(y * np.inf, np.inf, 4, retstep=True)
* np.mgrid[:3, 1:9:2], np.mgrid[0:1:5j, -1:1:0.5] * 2, np.mgrid[2:5], np.ogrid[:2, 0:1:3j],
    np.mgrid[:1, :0]
np.indices((2, 3, 1), "f4"), np.indices(x.shape, sparse=True), np.indices(()),
    np.indices([300], "u1")
* np.meshgrid(y, i), np.meshgrid(y, i, x[0, :2], indexing="ij"), np.meshgrid(x, i, sparse=True),
    np.meshgrid(y)
[a + 1 for a in np.meshgrid(y, 2, copy=False)], np.meshgrid(y, i, copy=False, sparse=True),
    np.meshgrid()
"""

GENERIC = """
x.clip(1, 2), np.select([x == 1], [y]), np.nan_to_num(x), np.isclose(x, y, 0.5), x.argmax(0)
np.nanmax(x, 1), np.nansum(x), np.nanvar(x, 0), np.average(x, 1, y), np.count_nonzero(x, 0)
np.linalg.norm(x), np.linalg.norm(y, 3), np.einsum("ij,j", x, y), np.einsum("ij,kj", x, x)
x[i, i], np.roll(x, 1), np.pad(x, 1, "edge"), np.tile(x, 2), np.diff(x), x.trace(), np.diag(y)
"""

HOSTED = """
np.linalg.norm(x, 2), np.linalg.norm(x, "nuc"), x.mean(0, int)
np.pad(x, 1, "mean"), np.pad(y, 2, "reflect", reflect_type="odd"), np.select(x > 1, x)
np.einsum("ij,kj,kl", x, x, x, optimize=True), x.sum(0, out=np.zeros(6, int))
"""

ERRORS = """
np.clip(x, 1)
np.clip(i.astype("u1"), 300, 400)
np.clip(x, 0, 1, out=x.astype(int))
np.select([x], [x])
np.select([x > 1], [x, y])
x.max(where=y > 1)
x.sum(where=i > 1)
x.sum(where=y)
y.sum(where=x > 1)
i.astype("u1").sum(dtype="u1", initial=-1)
x[:0].argmax(0)
x.argmax((0, 1))
np.nanargmax(n, 1)
np.nanmax(x[:0])
np.var(x, ddof=1, correction=1)
np.average(x, weights=y)
np.average(x, 1, y - y)
np.linalg.norm(z, 2)
np.linalg.norm(y, "fro")
np.einsum("ij,i", x, y)
np.einsum("ii", x)
np.einsum("ij->k", x)
np.einsum("i,i", y, y, dtype=int)
x[i, [0, 1]]
x[i, i + 3]
x[i - 6, i]
x[np.arange(4), [0, 1, 2, 6]]
x[np.arange(5), 0 * i[0]]
y[:0].take(i, mode="wrap")
y[:0].take(i, mode="clip")
np.vsplit(y, 2)
np.pad(x, -1, "edge")
np.roll(x, (1, 2, 3), (0, 1))
np.tile(x, -1)
x.repeat(-1)
x.repeat([1, 2], 0)
np.diff(y[0])
np.diag(z)
y.diagonal()
x.diagonal()[0] = 1; None
windows(y, 7)
windows(y, 2)[0] = 1; None
np.linspace(0, 1, -1)
np.meshgrid(y, indexing="yx")
np.zeros((2**40, 2**40)) + 1
np.ones((2**25, 2**25)).sum()
"""

SIZES = """
x.argmax(1), np.nanmean(x, 0), x[np.arange(len(x)), (x[:, 0] > 1) * 1], np.linalg.norm(x, axis=1)
np.roll(x, 2, 0), np.pad(x, 2, "reflect"), np.tile(x, (2, 3)), x.repeat(len(x), 1), np.diff(x, 2)
windows(x, len(x) // 2, 0).mean(-1), x.trace(), np.einsum("ij,kj->ik", x, x), np.diag(x[0])
np.linspace(0, len(x), len(x)), np.mgrid[: len(x), :3], np.meshgrid(x[0], x[:, 0]), x.round(len(x))
"""

_NAMES = "n = np.where(np.array(SPECIAL) == 0, x, SPECIAL); z = x.reshape(2, 4, 3)"
_SPECIAL = [
    [np.nan] * 6,
    [0, np.nan, 0, 0, np.nan, 0],
    [0, 0, 0, 0, 0, 0],
    [-np.inf, 0, np.inf, 0, 0, np.inf],
]


def function(source):
    fn = from_source(f"{_NAMES}; {source}")
    windows = np.lib.stride_tricks.sliding_window_view
    fn.__globals__.update(SPECIAL=_SPECIAL, sys=sys, windows=windows)
    return fn


def cases(table):
    return table.replace("\n    ", " ").strip().splitlines()


def arguments():
    return uniform(4, 6), uniform(6, seed=1), np.array([3, 1, 2])


def ops_of(kind, fn, *args):
    return [op for op in trace(fn, *args).ops if isinstance(op, kind)]


@pytest.mark.parametrize("source", [line.removeprefix("* ") for line in cases(FUSED)])
def test_fused(source, evaluator):
    check(function(source), *arguments())
    assert not host_ops(function(source), *arguments())


@pytest.mark.parametrize("source", [line[2:] for line in cases(FUSED) if line[:1] == "*"])
def test_kernels(source):
    check(function(source), *arguments())


@pytest.mark.parametrize("source", cases(HOSTED))
def test_other_forms_are_host_ops(source, evaluator):
    check(function(source), *arguments())


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f4", "c16"])
def test_other_dtypes_and_layouts(dtype, evaluator):
    x, y, i = arguments()
    x, y = (3 * x - 1 + 1j * x[::-1], 3 * y - 1j) if dtype == "c16" else (3 * x - 1, 3 * y - 1)
    operands = np.asfortranarray(x.astype(dtype)), y.astype(dtype)[::-1], i.astype("i2")
    for source in cases(GENERIC):
        check(function(source), *operands)


@pytest.mark.parametrize("source", cases(ERRORS))
def test_errors_are_numpys(source):
    check_error(function(source), *arguments())


@pytest.mark.parametrize("source", cases(SIZES))
def test_a_new_size_compiles_nothing(source):
    fn = from_source(source)
    fn.__globals__["windows"] = np.lib.stride_tricks.sliding_window_view
    compiled = jit(fn, strict=True)
    compare(compiled, uniform(6, 7))
    before = stats().compilations
    for shape in (8, 8), (9, 5), (12, 6):
        compare(compiled, uniform(*shape))
    assert stats().compilations == before


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8"])
def test_the_first_extreme_wins_across_lanes_and_tasks(dtype):
    compiled = jit(lambda x: (x.argmax(), x.argmin(0), x.argmax(1)), strict=True)
    x = np.random.default_rng(0).integers(0, 100, (301, 517)).astype(dtype)
    compare(compiled, x)
    if x.dtype.kind == "f":
        x[[5, 200, 200], [400, 3, 400]] = np.nan
        x[7] = x[:, 9] = -np.inf
        compare(compiled, x)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abcd,dbef->feca", [(2, 3, 4, 5), (5, 3, 2, 6)]),
        ("ni,ij,nj->n", [(7, 3), (3, 4), (7, 4)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
    ],
)
def test_einsum_leaves_a_matrix_product_to_blas(subscripts, shapes):
    fn = lambda *operands: np.einsum(subscripts, *operands)  # noqa: E731
    operands = [uniform(*shape) for shape in shapes]
    check(fn, *operands)
    assert [type(op) for op in ops_of(HostOp, fn, *operands)] == [Matmul]


def test_shifts_and_windows_are_views_and_not_lookups():
    fn = function("np.roll(x, 1), np.pad(x, 2, 'wrap'), np.tile(x, 2), windows(x, 2, 1) + 1")
    assert not ops_of(Lookup, fn, *arguments())


def test_an_index_that_counts_rows_is_not_looked_up():
    fn = lambda x, labels: x[np.arange(len(x)), labels]  # noqa: E731
    assert [type(op) for op in ops_of(Lookup, fn, uniform(3, 5), np.array([4, 0, 1]))] == [Gather]


def test_windows_are_reduced_side_by_side():
    report = explain(function("windows(y, 9).sum(-1)"), uniform(4, 6), uniform(999))
    assert "the lanes of" not in report.kernels[0].loops
    assert "the lanes of" in explain(lambda x: x.sum(-1), uniform(9, 999)).kernels[0].loops
