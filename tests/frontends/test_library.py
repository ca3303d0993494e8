"""NumPy's functions, one line each. `x` is 4 x 6, `y` has 6 elements, and `i` holds indices."""

import numpy as np
import pytest
import scipy.special

from fusewright.frontends.numpy import jit
from tests.frontends.compare import (
    check,
    check_break,
    check_error,
    clone,
    compare,
    from_source,
    host_ops,
    integers,
    uniform,
)

FUSED = """
x[:, y > 1] = 0; x[y[:4] > 1, 2] = y[0]; x[None, ::-2, y < 1.5] = 7; x[1, ..., y > 1] = 3; None
z = np.stack([x, -x]); z[:, x > 1] = 0; z[z[:, :, 0] < 0, 1:] = 5; z[y[0] > 0, 1, 1] = 2; z
-x + abs(y) * 2 - 1 / x, 3 - x, x > y, (x == 1) | ~(y < 1)
x**2, x**0.5, x**-1, x**3, x**1, x**1.7, 2**x, np.power(x, y), i**3, i**2.0, x.sum() ** 0.5
i // 2, i % 3, i << 1, i / 2, 7 // i, i * 0.5, i & True, i * np.float32(2)
x + [1, 2, 3, 4, 5, 6], x * range(6), np.float32(2) * x, np.add(x, y, dtype=np.float32)
np.where(x > 1, x, 0), np.where(y - 1, 1, 2.5), np.where(True, x, y), np.where(x.sum() > 0, 1, 0)
np.clip(x, 1, 1.5), x.clip(max=y), np.clip(i, 0.5, None), np.clip(x.max(), 0, 1)
x.astype(np.int32), x.astype("f4"), x.astype(bool), x.astype(x.dtype, copy=False), y[0].astype(int)
np.gcd.reduce(i * -6), np.gcd.reduce(i[:1] * -6), np.gcd.reduce(i * 4, None, initial=6)
np.hypot.reduce(x, 1), np.hypot.reduce(-x[:1]), np.hypot.reduce(i, None)
np.logaddexp.reduce(x * 900, 1), np.logaddexp.reduce(x, 0, where=x > 1)
np.logaddexp2.reduce(x, None, initial=3.0), np.logaddexp.reduce(x[:0])
np.asfortranarray(x) + 1, np.asfortranarray(x.T), np.asfortranarray(x[0, 0]), x.copy("F")
z = x.astype("f4", "F"); z.T.reshape(-1)[3] = 9; z, i.astype(float, casting="safe")
x.sum(), x.sum(0), np.sum(x, -1, keepdims=True), x.sum(axis=(0, 1)), x.sum(()), y.sum(dtype="f4")
x.prod(1), i.prod(), (x > 1).sum(), (x > 1).sum(0, bool), np.add.reduce(x), np.sum([x, x], 0)
x.max(), np.amin(x, 0), x.min(1, keepdims=True), (x > 1).max(0), np.maximum.reduce(x, 1)
(x > 1).any(), np.all(x, 1), (x > 9).any(0), x[:0].any(), x[:0].all(0), x[:0].sum(0)
x.mean(), i.mean(), np.mean(x, 0, "f4"), (x > 1).mean(1), x.sum().mean()
x.var(), x.std(0), np.var(x, 1, ddof=1, keepdims=True), i.std(), x.var(0, np.float32)
x.reshape(2, -1), x.reshape((3, 2, 4)) + 1, np.reshape(x, -1), x.T.reshape(8, 3), x.sum().reshape(1)
x.ravel(), x.T.ravel(), x.flatten(), y[::2].ravel(), y[::2].reshape(-1), (x + 1).ravel()
x.T, x.mT, x.transpose(1, 0) + 1, np.transpose(x[None], (2, 0, 1)) * 2, x.swapaxes(0, -1)
np.moveaxis(x.reshape(2, 2, 6), 0, -1) + 1, np.expand_dims(x, (0, -1)) + 1, x[:1].squeeze() + 1
x.squeeze(), np.squeeze(x[:1, :1], 1), np.atleast_2d(y), np.atleast_1d(y[0])
np.broadcast_to(y, (2, 6)), np.broadcast_to(y + 1, (3, 6)), np.broadcast_to(1.5, 3) * 2
np.flip(x) + 1, np.flip(x, 1), np.flipud(x) * 1, np.fliplr(x)
x[1], x[-1, 2], x[..., 1] + 1, x[None, :, None, 2] + 1, x[1, 2, ...], x[()], x[...]
x[::-1, 1::2] + 1, x[3:0:-2] + 1, x[2:99, -99:2] + 1, x[3:1] + 1, y[::5] + 1, y[:-7:-1] + 1
x[i], x[:, i], x[[0, -1]], x[range(3)], x[i[:, None], 1:], x[1, i], x[[]], x[np.array(1)]
z = x.reshape(2, 4, 3); z[0, :, [1, 2]], z[:, [0, 1], 0], z[1, ..., [[0, 1]]], z[None, :, i]
np.take(x, i), x.take(i, 1), np.take(x, 2, 0), np.take(y, -1), x[i[0]] + 1, y[i.max()]
np.concatenate([x, y[None]]), np.concatenate((y, i, [1])), np.concatenate([x, y], None)
np.concatenate(x), np.concatenate([y[:0], y[:1]]) + x, np.concatenate([x], dtype="f4")
np.stack([x, -x], -1), np.hstack([y, 1]), np.hstack([x, x]), np.vstack([x, y]), np.stack(x)
np.column_stack([y, y * 2]), np.array([x.sum(), 1]), np.array([[y[0], 2], y[:2]], "f4")
np.split(x, 2), np.split(x + 1, [1, 4], axis=1), np.array_split(y, 4)
np.split(y, np.cumsum([1, 2])), np.split(y, range(1, 5, 2)), np.split(x, [-1, 9])
np.pad(x, 1), np.pad(x, ((0, 0), (2, 1)), constant_values=7), np.pad(y[:0], (1, 0)), np.pad(i, 0)
np.arange(len(y)), np.arange(9, 2, step=-2), np.arange(3, dtype="f4"), np.arange(0)
np.arange(0, 1, 0.3), np.arange(5.0), np.arange(3, None, 1, np.uint8)
np.zeros(x.shape), np.ones(3, int), np.full((2, 6), y), np.full(2, 2.7, int), np.full((), True)
np.zeros_like(i), np.ones_like(x, bool), np.full_like(i, 2.5), np.zeros_like(x, shape=3)
np.tril(x), np.triu(x > 1, 1), np.tril(y, -1), np.tri(3, 4, 1), np.eye(3, k=-1), np.identity(2)
np.asarray(x), np.array(x), np.asarray(x, "f4"), x.copy(), np.copy(x.T), np.asarray(x.sum())
np.ascontiguousarray(x), np.ascontiguousarray(x.T), np.array([[1, 2]]), np.asarray(2.5)
x * np.linspace(0, 1, 6), np.linspace(0, 1, 10_000), np.indices((2, 3))
x.shape, x.ndim, x.size, x.dtype, x.nbytes, np.shape(x), np.ndim(1), np.size(x, 1), len(x)
np.result_type(x, 1), np.isscalar(x.sum()), np.finfo(x.dtype).eps, np.prod(x.shape), np.sqrt(2)
[row.sum() for row in x], sum(x), list(reversed(y)), x[np.s_[1:, 0]]
x @ y, y @ x.T, y @ y, x @ x.T, x[None] @ np.stack([x.T, x.T]), np.dot(x, y), i @ i
z = x.reshape(2, 2, 6); np.dot(x, z.mT), np.dot(y, z.mT), np.inner(z, x), np.inner(y, y)
z = x.reshape(2, 2, 6); np.tensordot(z, z, ([0, -1], [1, 2])), np.tensordot(z, x, (2, 1))
np.tensordot(x, x), np.tensordot(y, i, 0), np.tensordot(x, y, 1), np.tensordot(x[:0], x[:0], (0, 0))
np.tensordot(x > 1, x.T > 1, 1), np.inner(i[None], i[None]), np.tensordot(x[:1], y[:1], (0, 0))
"""

HOSTED = """
x.dot(2), np.inner(2, y), (x > 1) @ (y > 1)
np.sort(x)[:, -1], x.argsort(0), x.cumsum(1)
np.median(x, 0), np.percentile(x, [10, 90])
a = x @ x.T + np.eye(4); np.linalg.solve(a, x), np.linalg.cholesky(a), np.linalg.slogdet(a)
np.add.outer(y, y), np.maximum.accumulate(y), np.subtract.reduce(x, axis=1)
"""

WRITES = """
x += y; x *= 2; x
x[1:] += x[:-1]; x[0] = 1; x[:, -1] = x[:, 0]; x.sum()
before = x * 2; x[:] = x[::-1]; before - x
x.T[1] = 5; x.reshape(-1)[::5] = -1; x[None][0, 2, 3] = y[0]; x + 1
z = x.T.reshape(-1); z[0] = 9; z
z = x + 1; row = z[0]; z *= 2; row[:2] = 0; z, row, z.T
z = x.T + 1; flat = z.reshape(-1); flat[0] = 9; z, flat
z = np.empty_like(x); z[:2] = y; z[2:] = [[1], [2]]; z[0, 0] += 1; z
z = np.array([1.0, 2.0]); z[0] += y[0]; z
first = y[0]; y[0] = 7; total = y.sum(); total += 1; first, total
np.exp(x, out=x), np.add(y, 1, y), np.multiply(2, 3, out=x[0]), x.sum(0, out=y)
np.negative(y, out=x, where=x > 1), np.clip(y, 1, 2, out=y)
x[x > 1] = 0; x[y[:4] > 1] = y[0]; None
x[i] = y; y[[0, 0, 1]] += 1; None
i[:] = y[:3] * 3; i[0] = 2.9; i[1] = np.float32(3.5); y[:] = np.ones((1, 1, 6)); None
row = x[i[0]]; x += 1; row[1:] *= 2; x[1:, i.argmin()] -= 1; row, row[::2], x[None, i[1], i[2], ...]
z = x + 1; z[y.argmax() % 4][:] = 0; z, z.T[i[0]], (z * 2)[i[1]], x[x[:, 0].argmax()]
y.fill(3); np.copyto(x, y); i.sort(); None
x[0], x[1] = x[1], x[0].copy(); x[2:2] = 1; None
[x.__setitem__((k // 6, k % 6), k) for k in range(12)]; x[:2] *= 2; None
"""

ERRORS = """
x + y[:4]
x.sum(axis=2)
x.sum(axis=(0, 0))
x.sum(axis=1.0)
x[:0].max(0)
x[4]
x[0, 0, 0]
x[1.0]
x[:, i > 1] = 0; None
x[9, y > 9] = 0; None
x[:, x > 1] = 0; None
x[y]
x[i + 9]
unused = x[i[0] + 9]; 1
unused = x[i + 9]; 1
x[::0]
x.reshape(5, -1)
x.transpose(0, 0)
x @ x
np.concatenate([x, y])
np.stack([y, i])
np.split(y, 4)
np.zeros(-1)
np.broadcast_to(x, 6)
i.astype(np.uint8) + 300
i ** -1
-(x > 1)
x.no_such_method()
len(x.sum())
np.linalg.cholesky(-(x @ x.T))
i += 0.5; None
y += x; None
x[0] = 1; x[1] = i; None
x += 1; y[:3] = x[i + 9, 0]; None
np.broadcast_to(y, (2, 6))[0] = 1; None
"""

FALLBACKS = {
    "x if x.sum() > 0 else y": "branches on the values",
    "range(int(x.sum()))": "computed from the values",
    "x.tolist()": "needs the values",
    # On Windows and on Apple's CPUs, a long double is a float64.
    **({"x.astype(np.longdouble)": "dtype"} if np.dtype(np.longdouble) != np.float64 else {}),
    "x.sum(dtype=object)": "object",
    "x.ravel('k')": "may or may not be a view",
    "sorted(y, key=np.float32)": "an array",
    "x if float(x.sum()) > 0 else y": "branches on the values",
    "[1, 2][i.sum().item() % 2]": "computed from the values",
    "np.ndarray(3, float, y)": "numpy.ndarray",
    "x.shape = (6, 4); x": "changes the shape",
    "np.frompyfunc(abs, 1, 1)(y).astype(float)": "frompyfunc",
}


def arguments():
    return uniform(4, 6), uniform(6, seed=1), np.array([3, 1, 2])


@pytest.mark.parametrize("source", FUSED.strip().splitlines())
def test_fused(source):
    check(from_source(source), *arguments())
    assert not host_ops(from_source(source), *arguments())


@pytest.mark.parametrize("source", HOSTED.strip().splitlines())
def test_host_ops(source):
    check(from_source(source), *arguments())


@pytest.mark.parametrize("source", WRITES.strip().splitlines())
def test_writes(source):
    check(from_source(source), *arguments())


@pytest.mark.parametrize("source", ERRORS.strip().splitlines())
def test_errors_are_numpys_and_leave_the_same_arguments(source):
    check_error(from_source(source), *arguments())


@pytest.mark.parametrize(("source", "cause"), FALLBACKS.items())
def test_fallbacks(source, cause):
    check_break(from_source(source), *arguments(), cause=cause)


def test_erf_fuses():
    fn = lambda x: scipy.special.erf(x) + scipy.special.digamma(x)  # noqa: E731
    check(fn, uniform(9, dtype=np.float32))
    assert len(host_ops(fn, uniform(9))) == 1


def test_square_root_shortcut_has_numpys_special_values():
    check(lambda x: (x**0.5, x**-1), np.array([-np.inf, -0.0, 4.0]))


def test_comparison_with_an_integer_out_of_range():
    compiled = jit(lambda pixels, limit: (pixels < limit, pixels == -1), strict=True)
    for limit in (3, 1000, -5, 4):
        compare(compiled, integers(9, dtype=np.uint8), limit)


def test_a_lookup_that_fails_reaches_the_users_handler():
    def lookup(x, i):
        try:
            return x[i] * 2
        except IndexError:
            return "out of range"

    compiled = jit(lookup, strict=True)
    for index in (1, 7, -3):
        compare(compiled, uniform(3), np.array([index]))


def test_a_caught_error_falls_back():
    def add(x, y):
        try:
            return x + y
        except ValueError:
            return x

    check_break(add, uniform(3), uniform(4), cause="catches the ValueError")


def test_writes_are_guarded_on_writability():
    compiled, x = jit(from_source("x += 1; None"), strict=True), uniform(5)
    compiled(x)
    x.flags.writeable, before = False, x.copy()
    with pytest.raises(ValueError, match="read-only"):
        compiled(x)
    assert (x == before).all()


def test_whether_a_reshape_is_a_view_follows_the_strides():
    compiled = jit(from_source("x.reshape(-1)[1] = 0; x.reshape(-1)"), strict=True)
    for x in (uniform(3, 4), uniform(4, 3).T, uniform(3, 8)[:, ::2], uniform(3, 5)[:, :4]):
        compare(compiled, clone(x))
