"""Functions that go through a mask or an index, and SciPy's products with a logarithm."""

import itertools

import numpy as np
import pytest
import scipy.special

import fusewright as fw
from tests.frontends.compare import (
    check,
    check_error,
    compare,
    from_source,
    host_ops,
    integers,
    uniform,
)

X, Y, INDEX = uniform(5, 3), uniform(5, 3, seed=1), integers(5, 3) % 3

FUSED = [
    "m = x > 1; np.place(y, m, np.extract(m, x) * 2); y",
    "m = 1 - (x > 1); z = y * 2; np.place(z, m, np.extract(m, x) / np.extract(m, y)); z",
    "m = x > 1; z = y.T * 2; np.place(z, m.T, x.T[m.T]); z",
    "np.place(y, x > 1, np.nan); y",
    "np.place(y, x > 9, x.sum()); y",
    "np.putmask(y, i - 1, 3); y",
    "np.putmask(y, x > 1, x * 2); y",
    "m = y[:, 0] > 1; x[m, 0] = y[m, 1] - y[m, -1]; x",
    "m = y[:, 0] > 1; x[m, 0] = x[m, 1] * x[m, 0]; x",
    "m = (y > 1).ravel(); x.flat[m] = x.flat[m] / y.flat[m]; x",
    "x[x > 1].sum(), np.mean(x[y > 1] ** 2), x[y > 1].std(), np.var(i[x > 1]), i[y > 1].sum()",
    "x[x > 9].sum(), x[x > 9].mean(), x[x > 9].all(), np.any(x[x > 9]), (x > 1)[x > 1].all()",
    "x[x < 1].max(), np.min(x[x > 1]), np.amax((-i)[i > 0]), (x > 1)[y > 1].min()",
    "z = np.where(x > 1, x, np.nan); z[x > 1].max(), z[y > 1].min(), z[x > 1].sum()",
    "m = x > 1; s = np.asarray(x[m]); y[m] = np.where(s > 1.5, s, 0); s.dtype, s.ndim, y",
    "m = x > 1; y[m] = x[0, :1] * x[m] / x[0, 0, ...]; np.result_type(i[m], 1.0), y",
    "z = x * 2; np.rollaxis(z, 1)[0] = 7; z, np.rollaxis(y, 0)",
    "np.choose(i, [x, y, x[0].astype(np.float32)])",
    "np.choose(i.T, np.stack([x.T, y.T, x.T + y.T]))",
    "np.choose(x > 1, (i, y))",
    "np.choose(i[0, 0], x[0])",
    "np.choose(i, [x.sum()] * 3)",
    "x.sum()[()], x.sum()[...], x.sum()[None], np.iterable(x.sum()), np.iterable(x)",
    "np.array(x[0], ndmin=3), np.array(x, copy=None, ndmin=1, subok=True), -x",
    "np.asarray(x.T, None, 'c')",
    "np.may_share_memory(x, x), np.shares_memory(x * 2, x), np.shares_memory(*[x[:0]] * 2), -x",
    "np.apply_over_axes(np.sum, x, [0, 1])",
    "list(map(float, (x.min(), x.max()))), list(map(np.float32, (x, y)))",
    "x.dtype == object, x.dtype != object, np.dtype(object) == object, -x",
]

HOSTED = [
    "np.extract(x > 1, y), np.extract(x - 1, y), np.extract([True, False, True], y)",
    "np.place(y, x > 1, x * 2); y",
    "np.place(y, x > 1, [1, 2]); y",
    "np.place(y, x > 1, x[y > 1]); y",
    "np.place(i, x > 1, 2.5); i",
    "np.putmask(y, x > 1, x[0]); y",
    "np.putmask(y, x > 1, y[::-1]); y",
    "m = y[:, 0] > 1; x[m, 0], x[m]",
    "m = (y > 1).ravel(); x.flat[m]",
    "z = x[0, :1] * 2; s = x[x > 1] * z; z += 1; s, z",
    "z = x[0, :1] * 2; z += x[x == x.max()]; z",
    "s = x[x > 1]; t = np.asarray(s); t += 1; s.sum(), s, t.max(axis=0)",
    "np.choose(i, [x, 1, 2.5]), np.choose(i + 5, [x, y], mode='clip')",
    "z = x * 2; np.median(z, axis=0, overwrite_input=True), z",
]


@pytest.mark.parametrize("source", FUSED)
def test_it_fuses(source):
    check(function := from_source(source), X, Y, INDEX)
    assert not host_ops(function, X, Y, INDEX)


@pytest.mark.parametrize("source", HOSTED)
def test_other_forms_agree(source):
    check(from_source(source), X, Y, INDEX)


@pytest.mark.parametrize(
    "source",
    [
        "np.choose(i, [x, y])",
        "np.choose(i - 1, [x, y, x])",
        "np.place(i, x > 1, np.extract(x > 1, x))",
        "np.putmask(i, x > 1, x * 2)",
        "m = y[:, 0] > 1; x[m, 3]",
        "x[x > 9].max()",
        "list(x.sum())",
    ],
)
def test_errors_are_numpys(source):
    check_error(from_source(source), X, Y, INDEX, kinds=(ValueError, TypeError, IndexError))


def test_arguments_that_overlap_in_a_later_call():
    compiled = fw.jit(lambda x, y: np.putmask(x, x > 1, y))
    compare(compiled, X, Y)
    ours, theirs = X.copy(), X.copy()
    compiled(ours[1:], ours[:-1])
    compiled.__wrapped__(theirs[1:], theirs[:-1])
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["entr", "rel_entr", "xlog1py", "xlogy"])
def test_products_with_a_logarithm(name, dtype):
    ufunc, limits = getattr(scipy.special, name), np.finfo(dtype)
    numbers = [0, -0.0, -1, -2, 1, 1 + limits.eps, 0.3, 0.7, 5, np.inf, -np.inf, np.nan]
    numbers += limits.tiny, limits.max / 4096
    operands = np.array(list(itertools.product(numbers, repeat=ufunc.nin)), dtype).T

    def function(*args):
        return ufunc(*args)

    assert not host_ops(function, *operands)
    with np.errstate(all="ignore"):
        got, expected = fw.jit(function, strict=True)(*operands), function(*operands)
    np.testing.assert_allclose(got, expected, rtol=4 * limits.eps, strict=True)
