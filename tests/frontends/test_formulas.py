"""NumPy's and SciPy's functions that are formulas of several ops.

`x` is 4 x 6, `y` has 6 elements, and `i` has three integers.
"""

import math
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
import scipy.integrate
import scipy.special
from scipy.spatial import distance

import fusewright as fw
from fusewright.frontends.numpy.dispatch import programs
from tests.frontends.compare import assert_same, check, check_error, compare, host_ops, uniform
from tests.frontends.compare import from_source as from_numpy_source
from tests.frontends.layouts import KINDS, laid_out
from tests.frontends.test_layouts import OrderedProgram, compare_layouts
from tests.frontends.test_library import arguments

FUSED = """
np.gradient(x), np.gradient(y, 0.5), np.gradient(i), np.gradient(x, 2, y[0], edge_order=2)
np.gradient(x, y * y, axis=1), np.gradient(y, np.arange(6), edge_order=2)
np.trapezoid(x), np.trapezoid(x, y), np.trapezoid(x, dx=0.1, axis=0), np.trapezoid(i, i)
integrate.trapezoid(x, y), integrate.trapezoid(x, dx=2, axis=0)
np.sinc(x - 1), np.sinc(i), np.sinc(y.sum()), np.fix(x * -3), np.isposinf(x), np.isneginf(-y)
np.polyval(y, x), np.polyval([2, 0, 1], i), np.polyval(x, y), np.polyval(y, 0.5)
p = np.polynomial; p.polynomial.polyval(x, y), p.polynomial.polyval(y, x), p.hermite.hermval(y, i)
p = np.polynomial; p.chebyshev.chebval(x, y), p.legendre.legval(x, [1, 2, 3])
np.cross(x[:, :3], x[:, 3:]), np.cross(i, y[:3]), np.cross(x[:3], i, axisa=0, axisc=0)
np.cross(x[:3], x[1:], axis=0), np.linalg.cross(x[:, :3], i), np.cross(i, [1, 0, 2])
np.kron(x, x[:2, :3]), np.kron(y, i), np.kron(i, x), np.kron(x, y), np.kron(x[:1], x[:, :1])
np.vdot(x, x), np.vdot(x, x.T), np.vdot(i, i), np.vdot(y * 1j, y + 1j), np.vdot(x > 1, x > 1)
np.vander(y), np.vander(i, 5, True), np.ediff1d(x), np.ediff1d(i, 7, [1, 2]), np.ediff1d(y[:1], y)
np.cov(x), np.cov(y), np.cov(x, rowvar=False), np.cov(x, y, bias=True), np.cov(i, -i, ddof=0)
np.corrcoef(x), np.corrcoef(y), np.corrcoef(y, y * y), np.corrcoef(x, -x, False, dtype="f4")
np.r_[y, 1, i], np.r_[x, x], np.r_[0, i.astype("i1"), 2:5], np.r_[y[0], 2.5, [1, 2]], np.r_[y]
np.c_[y, -y], np.c_[x, x[:, 0]], np.c_[x[:1], 0, 1], np.c_[i, :3], np.r_[True, y > 1]
np.block([[x, x[:, :2]], [y, 1, 2]]), np.block([y, i, 1]), np.block([[[x]], [[-x]]])
special.logsumexp(x), special.logsumexp(x, 1), special.logsumexp(x * 900, (0,), keepdims=True)
special.logsumexp(x, 1, y), special.logsumexp(i), special.log_softmax(x, 0)
special.gammaln(x * 9), special.gammaln(i), special.gammaln(-y.astype("f4"))
y * math.lgamma(y[0] + 3)
[distance.cdist(x, x[1:] * y, m) for m in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")]
[distance.cdist(x.astype("f4"), x[::-1] - y, m) for m in ("cosine", "correlation", "minkowski")]
z = np.empty((4, 3)); distance.cdist(x, x[1:], out=z), z
z = np.kron(x, y[:5, None]); [distance.cdist(w, -w, "chebyshev") for w in (z, np.tile(z, 5))]
distance.cdist(i[:, None], y[:, None]), distance.cdist(x, y[None], "minkowski", p=1.5)
"""

HOSTED = """
np.cov(x, aweights=y), np.cov(x * 1j), np.corrcoef(x * 1j), np.vander(y, 1), np.vander(y, 17)
np.r_["0,2", y, y], np.r_[y, 0:1:3j], np.block(x), np.kron(2, x), np.vdot(2, y[0])
z = np.fft.fft(y); z, np.vdot(z, z)
distance.cdist(x, x, "canberra"), distance.cdist(x, x, w=y), distance.cdist(x[:0], x)
"""

ERRORS = """
np.gradient(y[:1])
np.gradient(x, y, axis=0)
np.trapezoid(x, y[:4])
np.isposinf(x * 1j)
np.polyval(y[0], x)
np.cross(x, x)
np.cross(x[:, :3], x[:3, :3])
np.cross(i > 1, i > 2)
np.cross(i, i, axisc=1)
np.vdot(x, y)
np.vander(x)
np.ediff1d(i, 0.5)
np.cov(x[None])
np.cov(x, i)
np.cov(x, ddof=0.5)
np.r_[x, y]
np.r_[i.astype("u1"), 300]
np.c_[y, i]
np.block([[x], y])
np.block([x, (y, y)])
np.block([[x, y]])
special.logsumexp(x, 2)
math.lgamma(y[0] * 0)
distance.cdist(x, y)
distance.cdist(x, x.T)
distance.cdist(x, x, "other")
distance.cdist(x, x, out=np.empty((4, 4), "f4"))
distance.cdist(x, x, out=np.empty((4, 8))[:, ::2])
distance.cdist(x, x, "euclidean", p=3)
"""

SPECIAL = """
np.gradient(x), np.trapezoid(x), np.sinc(x), np.fix(x), np.isposinf(x), np.isneginf(x)
np.polyval([2, 0, 1], x), np.cross(x, x[::-1]), np.kron(x, x[5]), np.vander(x[:, 0], 4)
special.logsumexp(x, 1), special.gammaln(x), special.log_softmax(x, 1)
[distance.cdist(x, x, m) for m in ("euclidean", "cityblock", "chebyshev", "cosine", "correlation")]
np.cov(x), np.corrcoef(x)
"""


def from_source(source):
    function = from_numpy_source(source)
    modules = {"special": scipy.special, "integrate": scipy.integrate, "distance": distance}
    function.__globals__.update(modules, math=math)
    return function


def lines(text):
    return pytest.mark.parametrize("source", text.strip().splitlines())


@lines(FUSED)
def test_fused(source):
    check(from_source(source), *arguments())
    assert not host_ops(from_source(source), *arguments())


@lines(FUSED)
def test_results_lie_as_numpys_do(source, monkeypatch):
    monkeypatch.setattr(programs, "Executable", OrderedProgram)
    rng = np.random.default_rng(zlib.crc32(source.encode()))
    for kind in "F", rng.choice(KINDS[2:5]):
        compare_layouts(from_source(source), [laid_out(x, kind, rng) for x in arguments()])


@pytest.mark.parametrize("orders", ["CC", "FF", "FC"])
def test_a_large_block_matrix_has_a_rule_of_its_own(orders, monkeypatch):
    monkeypatch.setattr(programs, "Executable", OrderedProgram)
    x, y = (np.ones((400, 400), t, order) for t, order in zip("bB", orders, strict=True))
    compare_layouts(lambda x, y: (np.block([[x, y]]), np.block([[x[::2].T], [y[::2].T]])), [x, y])


@lines(HOSTED)
def test_other_arguments_make_a_host_op(source, evaluator):
    check(from_source(source), *arguments())
    assert len(host_ops(from_source(source), *arguments())) == len(
        from_source(source)(*arguments())
    )


@lines(ERRORS)
def test_errors_are_the_librarys(source):
    check_error(from_source(source), *arguments())


@pytest.mark.parametrize("source", ["np.cov(x[:, :1]) + 1", "np.cross(x[:, :2], y[:2]) + 1"])
def test_warnings_are_numpys(source):
    compiled, given = fw.jit(from_source(source)), []
    for function in (compiled, compiled, compiled.__wrapped__):
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
            warnings.simplefilter("always")
            function(*arguments())
        given.append({str(x.message) for x in caught})
    assert given[1] == given[2] != set()


@lines(SPECIAL)
def test_special_values(source):
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.5]
    rows = [[a, b, c] for a in values for b, c in ((a, a), (1.0, 3.0), (np.inf, 1.0))]
    check(from_source(source), np.array(rows))


def test_a_log_sum_near_zero_has_its_digits():
    x = np.array([[0, -40.0], [-700, 0]])
    got = fw.jit(from_source("special.logsumexp(x, 1)"), strict=True)(x)
    np.testing.assert_allclose(got, np.exp([-40, -700]), 1e-15)


def test_a_covariance_is_symmetric_to_the_last_bit():
    compiled = fw.jit(from_source("np.cov(x)"), strict=True)
    for shape in (7, 300), (19, 50), (37, 500):
        compare(compiled, x := uniform(*shape))
        assert (compiled(x) == compiled(x).T).all()


def test_a_new_size_needs_no_trace():
    source = """np.gradient(x), np.trapezoid(x), np.cov(x.T), np.kron(x, x[:2]), np.r_[0, x[0]],
        np.block([[x], [x]]), distance.cdist(x, x), special.logsumexp(x, 0), np.vdot(x, x)"""
    compiled = fw.jit(from_source(f"({source})"), strict=True)
    compare(compiled, uniform(9, 27))
    traces = fw.stats().traces
    compare(compiled, uniform(11, 26))
    assert fw.stats().traces == traces


def test_a_grid_may_become_even():
    compiled = fw.jit(from_source("np.gradient(x, y)"), strict=True)
    for grid in np.arange(6.0) ** 2, np.arange(6.0), np.arange(6.0) ** 3:
        compare(compiled, np.array([1, 2, np.inf, 3, 5, 8]), grid)


def test_tracing_stores_no_differences():
    """A mask's length is found while tracing, from the distances."""
    function, x = from_source("np.unique(distance.cdist(x, x * 2) < 9)"), uniform(200, 100)
    fw.trace(function, x[:5])
    tracemalloc.start()
    fw.trace(function, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(x) * x.nbytes / 4
    assert_same(fw.jit(function, strict=True)(x), function(x))
