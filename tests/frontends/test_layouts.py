"""Results lie in memory as NumPy's do, for arguments of any layout.

`x` and `y` have one shape of three axes, `m` is a mask of it, and `i` holds indices in it.
`a` and `b` are square matrices, and `w` has four axes.
"""

import re
import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import fusewright as fw
from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.dispatch import programs
from tests.frontends.compare import assert_same, check, check_break, sharing, uniform
from tests.frontends.conftest import EvaluatedProgram
from tests.frontends.layouts import KINDS, assert_laid_out_alike, laid_out

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")  # Equal rows.

CALLS = """
x + y, -x, x * y[0], x[:, :1] * y[:1], x > 1, np.where(m, x, y), np.where(m, 0, x[0]), x**2, x**y
np.add(x, 1, order="C"), np.add(x, y, order="F"), np.negative(x, order="A"), np.divmod(x, y)
np.add(x, 1, where=m | True, out=None), np.add.outer(a, b), np.modf(x, None, y.copy("K"))
x.copy(), x.copy("K"), x.copy("A"), x.copy("F"), np.copy(x), np.copy(x, "C"), x.copy(None)
np.array(x), np.array(x, order="A"), np.array(x, order="F"), np.array([a, b]), np.array(x, ndmin=4)
np.array([a, b], order="F"), np.asarray(x, "f4"), np.asarray(x, "f4", "A"), np.asarray(x, order="A")
np.ascontiguousarray(x), np.asfortranarray(x), np.asanyarray(x, order="F"), np.float32(x)
np.ascontiguousarray(x + y), np.asfortranarray(x * 2), np.ascontiguousarray(x.T / 2, "f4")[None]
x.astype("f4"), x.astype(int, "C"), x.astype("f4", "A"), np.astype(x, "f4"), x.astype(float, "F")
x.astype(float, "C", copy=False), x.astype(float, "F", copy=False), x.astype("f4", copy=False)
np.zeros_like(x), np.ones_like(x, order="A"), np.full_like(x, 2, order="C"),
    np.empty_like(x).fill(0)
np.zeros_like(x, shape=(2, 3, 2)), np.zeros_like(x, shape=(2, 3)),
    np.ones_like(x, None, "A", shape=(2, 3))
np.zeros((2, 3), order="F"), np.ones((2, 3, 2), order="F")[1], np.full(x.shape, x),
    np.eye(3, order="F")
np.full((2, 3), 1.5, order="F").T, np.identity(3), np.tri(3), np.indices((2, 3)), np.mgrid[:2, :3]
x.ravel(), x.ravel("F"), x.ravel("A"), x.ravel("K"), x.flatten("K"), x.flatten("A"),
    (x + y).ravel("K")
x.reshape(-1, len(x)), x.reshape(len(x), -1, order="F"), np.reshape(x * 2, (len(x), -1), "A")
(x * 2).T, (x + y)[0], (x * 2)[:, 1:], (x * 2)[..., None], (x * y).reshape(len(x), -1), (-x)[::-1]
np.choose(m, [x, y]), np.choose(i % 2, np.stack([x, y])), np.extract(m, x), np.rollaxis(-x, 2)
x.copy()[1:], x.copy("F")[..., 1:], np.moveaxis(x.copy(), 0, 2), (x * 2).swapaxes(0, 1)[:, 0]
[{"rows": np.ascontiguousarray(x.T)[None]}, (np.asfortranarray(x * 2).mT,)], (x * 2)[i.max()]
np.flip(-x, 1), np.flipud(-x), np.fliplr(-x), np.rot90(-x), np.squeeze(x[:1] * 2),
    np.expand_dims(-x, 1)
np.atleast_1d(-x), np.atleast_2d(-x), np.atleast_3d(-a), np.transpose(-x, (1, 0, 2)),
    np.matrix_transpose(-x)
np.broadcast_to(-a, (2, 3, 3)), np.broadcast_arrays(-a, b[:1] * 2)[0],
    np.linalg.matrix_transpose(-w)
np.lib.stride_tricks.sliding_window_view(a, 2, 0) + 1, np.diagonal(w) * 2, np.diag(a[0]),
    np.trace(w)
np.split(-w, 2), np.array_split(-x, 2, 1), np.hsplit(-a, 3), np.vsplit(-a, 3), np.dsplit(-w, 1),
    np.unstack(-x)
x.sum(0), w.sum(1), w.prod((0, 2), keepdims=True), np.max(w, 3), np.min(x, 1), np.add.reduce(w, 2)
np.amax(x, 0), np.amin(x, 2), np.any(m, 1), np.all(m, 0), np.ptp(w, 1), np.count_nonzero(x, 0)
x.sum(1, where=m), x.max(0, where=m, initial=0), x.mean(2, where=m | True), x.var(0, where=m | True)
w.mean(0), w.var(1), w.std(2, keepdims=True), np.average(x, 0), np.average(x, 1, y, returned=True)
np.nansum(w, 0), np.nanprod(w, 1), np.nanmax(w, 2), np.nanmin(w, 3), np.average(x, 0, returned=True)
np.nanmean(w, 0), np.nanvar(w, 1), np.nanstd(w, 2), np.nanmean(i, 0), np.nanvar(i, 1)
w.argmax(0), w.argmin(2, keepdims=True), np.nanargmax(w, 1), np.nanargmin(w, 3)
np.linalg.norm(w, axis=1), np.linalg.norm(w, 1, (0, 2)), np.linalg.norm(w, np.inf, 3),
    np.linalg.norm(w, 3, 0)
np.linalg.vector_norm(w, axis=0), np.linalg.vector_norm(w, axis=(1, 3)), np.linalg.matrix_norm(w)
scipy.special.softmax(x, 1), scipy.special.expit(x), np.linalg.vector_norm(w, axis=2, keepdims=True)
np.clip(x, 1, 2), np.clip(x[0], y, m), x.clip(y), np.select([m], [x]), np.isclose(x, y),
    np.isclose(x[0], i)
x.round(), x.round(1), np.around(i), i.round(-1), (x * 1j).round(1), (x * 1j).round(),
    np.round(x.astype("f4"), 2)
np.nan_to_num(x), np.nan_to_num(x * 1j), np.nan_to_num(i), np.angle(x * 1j), np.angle(x, True)
np.real(x * 1j), np.imag(x * 1j), x.imag, (x * 1j).conj(), np.iscomplex(x), np.isreal(x),
    np.iscomplex(x * 1j)
np.concatenate([x, y]), np.concatenate([x, y[:, :1]], 1),
    np.concatenate([x[..., :1], y[..., :1]], 2)
np.stack([x, y]), np.stack([a, b], 1), np.stack([x, x], -1), np.hstack([a, b]), np.vstack([a, b[0]])
np.dstack([a, b]), np.column_stack([a, b[0]]), np.append(x, y, 1), np.concatenate(w), np.stack(w, 2)
np.roll(x, 1), np.roll(x, 1, 2), np.repeat(x, 2, 1), np.repeat(a, [1, 0, 2], 0), np.diff(x),
    np.diff(a, prepend=0)
np.tile(x, 2), np.tile(x, 1), np.tile(a, (1, 1, 1)), np.tile(a, (2, 1)), np.tile(a, (2, 1, 1))
np.pad(x, 1), np.pad(x, 0), np.pad(x, (1, 2), "edge"), np.pad(a[:1], 1, "wrap"), np.tril(x),
    np.triu(a), np.tril(w)
x[i[0, 0]], x[:, i[0, 0]], x[..., i[0, 0]], x[i[0]], x[:, i[0]], w[:, :, i[0] % 2], x[i, i],
    x[:, [0, 0], [0, 0]]
w[[0, 1], :, [1, 0]], w[0, :, [1, 0]], w[::-1, None, [1, 0], :1], w[:, i[0], ::2, i[0]],
    x[i[0], i[0], i[0]]
np.take(x, i[0], 1), np.take(x, i), np.take_along_axis(x, i, 1), np.take_along_axis(x, i[:1], 2)
a @ b, w @ w.mT, w @ w[0, 0, 0], w[0, 0, 0] @ w.mT, np.matmul(w, w[0].mT), np.dot(w, w[0, 0].T),
    np.dot(a, 2)
np.dot(w, w.mT), np.inner(x, y), np.outer(a, b), np.tensordot(x, y, (1, 1)), np.tensordot(a, b, 0)
np.vecdot(x, y), np.vecdot(w, w, axis=1), np.matvec(w, w[:, :, 0]), np.vecmat(w[..., 0], w)
np.einsum("ij,jk", a, b), np.einsum("ij,jk->ki", a, b), np.einsum("ijk,ijk->ki", x, y),
    np.einsum("ijk->kj", x)
np.einsum("ijk,ljk->jil", x, y), np.einsum("ijk,ljk->jil", x, y, optimize=True),
    np.einsum("ij,ij->ij", a, b)
np.cross(a, b), np.linalg.cross(a, b, axis=0), np.kron(x, a), np.kron(a, b), np.vander(a[0]),
    np.block([[a, b]])
np.cov(a), np.corrcoef(a, b), np.vdot(x, y), np.ediff1d(x), np.r_[x, y], np.c_[a, b[0]]
np.linspace(a, b, 3), np.linspace(a, 1, 4, axis=1), np.meshgrid(a[0], b[0]),
    np.meshgrid(a[0], b[0], indexing="ij")
np.cumsum(x, 1), w.cumsum(3), np.cumprod(x), np.nancumsum(x, 0), np.nancumprod(w, 2),
    np.maximum.accumulate(w, 1)
np.cumulative_sum(w, axis=1), np.cumulative_prod(x, axis=0, include_initial=True)
np.searchsorted([1, 1.5], x.repeat(30, 1)), np.digitize(np.add.outer(x, w), [1, 2])
np.interp(np.add.outer(x, w), [1, 2], [3, 4]), np.histogram(x, 3), np.bincount(i.ravel())
np.convolve(x.ravel(), b[0]), np.correlate(x.ravel(), b[0], "same")
np.flatnonzero(m), np.nonzero(m[0, 0])[0], np.add.reduceat(w, np.arange(18) // 6, 1)
np.sort(x), np.argsort(x, 0).T, np.fft.fft(x), np.sort(x)[0],
    np.sort(x)[:, 1:].copy()
scipy.linalg.lu_factor(a)[0], scipy.linalg.qr(a), np.gradient(w), x[:, m[0, :, 0]],
    scipy.special.jv(1, x)
"""
LINES = re.split(r"\n(?! )", CALLS.strip())

NO_NEW_LAYOUT = """
float np.arange np.copyto np.empty np.errstate np.fill_diagonal np.iscomplexobj np.isrealobj
np.isscalar np.ndarray np.ndim np.put_along_axis np.result_type np.shape np.size
np.may_share_memory np.place np.putmask np.shares_memory np.allclose np.array_equal
np.lib.stride_tricks.as_strided np.lib.array_utils.normalize_axis_index
"""


class OrderedProgram(EvaluatedProgram):
    """As a kernel does, it stores each output in the order that the fusion asks for."""

    def bind(self, values):
        evaluate = super().bind(values)

        def call(*arguments):
            pairs = zip(evaluate(*arguments), self.fusion.outputs, strict=True)
            return [
                x.transpose(y.memory_order).copy().transpose(np.argsort(y.memory_order))
                for x, y in pairs
            ]

        return call


def from_source(source):
    return eval(f"lambda x, y, m, i, a, b, w: ({source})", {"np": np, "scipy": scipy})


def arguments(seed, kind):
    """The first of each pair is of this kind. The other is most often laid out alike."""
    rng = np.random.default_rng(seed)
    shape = [(3, 4, 2), (2, 3, 4), (4, 2, 2), (3, 1, 2), (2, 3, 1)][rng.integers(5)]
    x, y, a, b, w = (rng.uniform(0.5, 2, n) for n in (shape, shape, (3, 3), (3, 3), (2, 3, 2, 3)))
    kinds = [kind, *rng.choice([kind, *KINDS], 3), kind, rng.choice([kind, *KINDS]), kind]
    values = x, y, x > 1, rng.integers(0, min(shape), shape), a, b, w
    return [laid_out(*pair, rng) for pair in zip(values, kinds, strict=True)]


def compare_layouts(fn, given):
    with np.errstate(all="ignore"):
        got, expected = fw.jit(fn, strict=True)(*given), fn(*given)
    assert_same(got, expected)
    assert_laid_out_alike(got, expected)
    assert sharing((got, given)) == sharing((expected, given))


def test_every_fused_function_is_compared():
    named = {*re.findall(r"(?:np|scipy)\.[\w.]*\w", CALLS), *NO_NEW_LAYOUT.split()}
    compared = {id(eval(name, {"np": np, "scipy": scipy})) for name in named}
    scalar_types = {id(np.dtype(code).type) for code in np.typecodes["All"]}
    methods = set(re.findall(r"[\w)]\.(\w+)\(", CALLS)).intersection(library.METHODS)
    compared |= {id(getattr(np, name, None)) for name in methods}
    missing = library.FUNCTIONS.keys() - compared - scalar_types
    assert not [library.FUNCTIONS[key].__name__ for key in missing]


@pytest.mark.parametrize("source", LINES)
def test_results_lie_as_numpys_do(source, monkeypatch):
    monkeypatch.setattr(programs, "Executable", OrderedProgram)
    for count, kind in enumerate(KINDS):
        seed = zlib.crc32(source.encode()), count
        compare_layouts(from_source(source), arguments(seed, kind))


# Views, loops, chains of stores and host ops each have a way of their own to an output.
COMPILED = """
np.ascontiguousarray(x.transpose(2, 0, 1) / 9)[None], np.asfortranarray(x + y)[..., 1:], (x * y)[0]
[{"a": np.sort(x.T).T}, scipy.linalg.lu_factor(a)[0], np.sort(x)[:, ::-1].copy("F")], (a @ b).T
"""


def diffuse(u, steps):
    u, history = u.copy("K"), []
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - u[:-2])
        history.append(np.asfortranarray(np.sort(u) * 2))
    return u, history[-1].T, history[3], np.stack(history, 1)


def assemble(x):
    result = np.zeros((80, 70), order="F")
    for column in range(0, 70, 7):
        result[column : column + 3, column : column + 3] = x * x[0, 0] ** column
    return result[:, 2:]


@pytest.mark.parametrize("kind", ["F", "mixed"])
@pytest.mark.parametrize("source", COMPILED.strip().splitlines())
def test_kernels_store_in_that_order(source, kind):
    compare_layouts(from_source(source), arguments(1, kind))


@pytest.mark.parametrize("kind", ["C", "F"])
def test_results_of_loops_and_of_stores(kind):
    rng = np.random.default_rng(0)
    u = laid_out(uniform(9, 5), kind, rng)
    compare_layouts(diffuse, [u, 40])
    compare_layouts(assemble, [laid_out(uniform(3, 3), kind, rng)])


def test_only_the_view_that_is_returned_is_computed():
    row = fw.jit(lambda x: np.exp(x)[0], strict=True)(uniform(50, 6))
    assert row.base is None and row.shape == (6,)


def test_a_write_through_a_reshape_follows_numpys_layout():
    def fn(x, i):
        mixed, picked = x + x.T, x[:, i]
        mixed.reshape(-1)[1] = picked.reshape(-1)[1] = picked.T.reshape(-1)[2] = 0
        return mixed, picked

    check(fn, uniform(4, 4), np.array([2, 0, 1]))


def test_a_large_temporary_may_lend_its_layout_to_a_result():
    def fn(x):
        z = x.T * 2 + x
        z.reshape(-1)[1] = 0
        return z

    check_break(fn, uniform(200, 200), cause="may be a view")
