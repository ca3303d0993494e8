"""Linear filters against NumPy and SciPy. `x` is the array, and `y` the weights."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import fusewright as fw
from tests.frontends.compare import check, compare, from_source, host_ops, integers, uniform

MODES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-wrap"


def function(source):
    found = from_source(source)
    found.__globals__.update(nd=scipy.ndimage, sg=scipy.signal)
    return found


def check_fused(source, *arguments):
    check(function(source), *arguments)
    assert not host_ops(function(source), *arguments)


# The evaluator checks the formulas.


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_signals(mode, size, evaluator):
    source = (
        f"np.convolve(x, y, {mode!r}), np.convolve(y, x, {mode!r}), np.correlate(x, y, {mode!r})"
    )
    check_fused(source, uniform(11), uniform(size, seed=1))
    check_fused(source, integers(9, dtype=np.int8) * 13, integers(size, dtype=np.int8))
    for name, boundary in itertools.product(
        ["convolve2d", "correlate2d"], ["fill", "symm", "wrap"]
    ):
        source = f"sg.{name}(x, y, {mode!r}, {boundary!r}, 1.5)"
        check_fused(source, uniform(6, 7), uniform(size, 5 - size, seed=1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_images(mode, dtype, evaluator):
    calls = """
        correlate(x, y, @, origin=(1, -1))      convolve(x, y, @, origin=(0, 1))
        correlate1d(x, y[0], 0, @, origin=-2)   convolve1d(x, y[0], @, origin=1)
        gaussian_filter(x, (1.2, 0.7), (0, 2), @)  gaussian_filter1d(x, 1, 0, 2, @, radius=3)
        uniform_filter(x, (4, 3), @, origin=1)  uniform_filter1d(x, 5, 0, @)
        sobel(x, 0, @)  prewitt(x, @)  laplace(x, @)  gaussian_filter(x, 0.9, @, axes=[1])
    """
    for call in filter(None, map(str.strip, calls.replace("\n", "  ").split("  "))):
        source = "nd." + call.replace("@", f"mode={mode!r}, cval=0.3")
        check_fused(source, uniform(8, 9, dtype=dtype), uniform(3, 4, seed=1))


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("np.convolve(x, y, 'same') * 2", [(5003,), (7,)]),
        ("np.correlate(x, y, 'full'), np.convolve(x, np.ones(5) / 5)", [(3001,), (550,)]),
        ("np.convolve(x + 1, y)", [(5003,), (3,)]),
        ("sg.convolve2d(x.T, y, boundary='symm')", [(301, 37), (3, 5)]),
        ("nd.gaussian_filter(x, (2, 1, 0))", [(40, 133, 3), (1,)]),
        ("nd.convolve(x, y, mode='wrap') + x", [(9, 11, 13), (3, 2, 3)]),
        ("np.hypot(nd.sobel(x, 0), nd.uniform_filter(x, 5))", [(70, 150), (1,)]),
    ],
)
def test_kernels(source, shapes):
    check_fused(source, *(uniform(*shape) for shape in shapes))


@pytest.mark.parametrize(
    "source",
    [
        "np.convolve(x[0], y[1], 'full')",
        "np.convolve(x[2], y[0], 'same')",
        "nd.correlate(x, y)",
        "nd.correlate(x * 0 + 1, y)",
        "nd.uniform_filter(x, 3)",
        "nd.sobel(x), nd.gaussian_filter(x, 0.5)",
        "sg.correlate2d(x[:2], y[:2]), sg.convolve2d(x, y[:1])",
    ],
)
def test_an_infinity_or_a_nan_spreads_as_far_as_it_does_uncompiled(source, evaluator):
    x, y = uniform(9, 12), np.array([[0, 1, 0], [2, np.nan, 1], [0, 1e-17, 0]])
    x[2, 3], x[6, 8] = np.nan, np.inf
    compare(fw.jit(function(source)), x, y)


@pytest.mark.parametrize(
    "source",
    [
        "np.correlate(y[0], x[0], 'same'), np.convolve(x[0] * 1j, y[0]), np.convolve(x[0], 2.0)",
        "nd.gaussian_filter((x * 99).astype('u1'), 1), nd.gaussian_filter(x, 9), nd.sobel(x > 1)",
        "nd.convolve(x, y, np.float32), nd.correlate(x, y[0], axes=[1]), nd.laplace(x, x * 0)",
        "sg.convolve2d(y, x, 'valid'), sg.correlate2d(y, x, 'same')",
    ],
)
def test_what_has_no_kernel_is_a_host_op(source, evaluator):
    check(function(source), uniform(6, 7), uniform(3, 4))


@pytest.mark.parametrize(
    "source",
    [
        "np.convolve(x, y)",
        "np.convolve(x[0], y[0, :0])",
        "np.correlate(x[0], y[0], 'wide')",
        "sg.convolve2d(x[:2], y, 'valid')",
        "nd.correlate(x, y, origin=2)",
        "nd.correlate(x, y[0])",
        "nd.convolve1d(x, y[0], 2)",
        "nd.gaussian_filter(x, (1, 1, 1))",
        "nd.gaussian_filter(x, 1, -1)",
        "nd.uniform_filter1d(x, 0)",
        "nd.sobel(x, mode='edge')",
    ],
)
def test_bad_arguments_raise_as_they_do_uncompiled(source):
    arguments = uniform(6, 9), uniform(3, 4)
    with pytest.raises((ValueError, RuntimeError)) as expected:
        function(source)(*arguments)
    with pytest.raises(expected.type) as got:
        fw.jit(function(source))(*arguments)
    assert str(got.value) == str(expected.value)


def test_one_trace_serves_other_sizes_and_widths():
    compiled, before = fw.jit(function("nd.gaussian_filter(x, y)")), fw.stats().traces
    for side, sigma in (40, 1.5), (51, 2.25), (44, 1.75):
        compare(compiled, uniform(side, side + 3), sigma)
    assert fw.stats().traces == before + 1


def test_the_slope_of_a_flat_stretch_is_zero():
    source = "nd.gaussian_filter(x, 1.5, (0, 1)), nd.correlate1d(x, y), nd.sobel(x)"
    slopes = fw.jit(function(source), strict=True)(np.full((9, 40), 0.7), np.arange(-2, 3) / 12)
    assert not np.any(slopes)
