"""`argmax`, `any` and their kin pass over most elements, and narrow sums stay narrow."""

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import compare, from_source

SHAPES = (1, 200_003), (70, 131), (9, 1000), (2, 70_001), (3, 4, 900)


def rows_of(shape, dtype, kind):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    is_rare = rng.random(shape) < 2 / shape[-1]
    if kind in ("rising", "falling"):
        return np.sort(x)[..., :: 1 if kind == "rising" else -1].copy()
    if kind in ("least", "most"):
        x[...] = least if kind == "least" else most
    elif kind == "last":
        x[...], x[..., -1] = least, most
    elif kind == "rare":
        x[...], x[is_rare] = most, least
    elif kind == "nan" and dtype.kind == "f":
        x[is_rare] = np.nan
    return x


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "source", ["x.argmax(-1)", "x[..., 1:].argmin()", "(x > 0).any(-1)", "(x != 0).all()"]
)
def test_a_search_finds_what_numpy_finds(source, dtype):
    compiled = fw.jit(from_source(source), strict=True)
    for shape in SHAPES:
        for kind in "random", "rising", "falling", "least", "most", "last", "rare", "nan":
            compare(compiled, rows_of(shape, dtype, kind))


@pytest.mark.parametrize(
    ("source", "finishes"),
    [
        ("(x > 0).argmax()", True),
        ("x.argmin(1)", True),
        ("(x > 0).all(1)", True),
        ("x.T.argmax()", False),  # Memory is not in the order of the positions.
        ("x.argmax(1), x.sum(1)", False),
    ],
)
def test_which_loops_can_finish_early(source, finishes):
    function, x = from_source(source), rows_of((40, 700), "f4", "random")
    compare(fw.jit(function, strict=True), x)
    assert any("finish the search" in k.loops for k in fw.explain(function, x).kernels) == finishes


@pytest.mark.parametrize(
    "source", ["(y := x * 2 > 9), y.argmax(1)", "y = np.sin(x) > 0; y.any(1), y.argmin(1)"]
)
def test_a_search_does_not_end_the_work_of_others(source):
    compare(fw.jit(from_source(source), strict=True), rows_of((40, 700), "f4", "random"))


def test_an_index_after_what_is_found_is_still_checked():
    compiled, i = fw.jit(lambda x, i: (x[i] > 0).any()), np.zeros(50_000, int)
    assert compiled(np.ones(4), i)
    i[700] = 9
    with pytest.raises(IndexError):
        compiled(np.ones(4), i)


@pytest.mark.parametrize("name", ["any", "all", "argmax", "argmin"])
def test_a_long_mask_is_left_to_numpy(name):
    function, x = from_source(f"x.{name}()"), rows_of((300_000,), "?", "rare")
    compare(fw.jit(function, strict=True), x)
    assert fw.explain(function, x).host_ops == [name]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2"])
@pytest.mark.parametrize("source", ["x.sum()", "x.sum(0)", "x.sum(1)", "np.count_nonzero(x, 1)"])
def test_narrow_sums_do_not_overflow(source, dtype):
    compiled = fw.jit(from_source(source), strict=True)
    for kind in "least", "most", "random":
        compare(compiled, rows_of((301, 1003), dtype, kind))


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("source", ["np.tanh(x[y]).sum()", "x[y] = np.sqrt(np.exp(x[y])); x"])
def test_work_is_skipped_where_a_mask_selects_nothing(source, density):
    function, rng = from_source(source), np.random.default_rng(0)
    x, mask = rng.random(40_001), rng.random(40_001) < density
    got = fw.jit(function, strict=True)(x.copy(), mask)
    np.testing.assert_allclose(got, function(x.copy(), mask), rtol=1e-13)
    assert any("if any(" in kernel.loops for kernel in fw.explain(function, x, mask).kernels)


def test_a_long_mask_is_searched_in_a_kernel_under_a_schedule_by_hand():
    mask = np.arange(2**17) == 70_000
    compare(fw.jit(lambda m: (m.any(), m.argmax()), schedule=lambda fusion: None), mask)
