"""A memmap is read and written in place, and results have the types that NumPy gives them."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.arrays import memmaps
from tests.frontends.compare import assert_same, from_source, uniform

# The calls of the names in the tables that are not simply `np.name(x)`.
FORMS = {
    "np.{0}(x, 0), x.{0}(0)": "all any argmax argmin cumprod cumsum max mean min prod std sum var",
    "np.{0}(x, 0)": "amax amin expand_dims full_like ptp",
    "np.{0}(x, axis=1)": "nanmax nanmean nanmin nanstd nansum nanvar",
    "np.{0}([x, x])": "column_stack concatenate hstack stack vstack",
    "np.{0}(x[0], x[1])": "convolve isclose outer",
    "np.{0}(x, 0, 1)": "moveaxis swapaxes",
    "np.{0}(x), x.{0}()": "copy ravel squeeze transpose",
    "x.{0}": "T mT real",
}
CALLS = {
    **{name: form.format(name) for form, names in FORMS.items() for name in names.split()},
    "as_strided": "np.lib.stride_tricks.as_strided(x, (2, 2), x.strides)",
    "astype": "x.astype('f4'), np.astype(x, 'f4'), x.astype(float, copy=False) is x",
    "broadcast_to": "np.broadcast_to(x, (2, 3, 4))",
    "clip": "np.clip(x, 0, 1), x.clip(x, 1)",
    "einsum": "np.einsum('ij,kj', x, x), np.einsum('ij->ji', x)",
    "flatten": "x.flatten()",
    "interp": "np.interp(x, x[0], x[1])",
    "norm": "np.linalg.norm(x, axis=0)",
    "pad": "np.pad(x, 1)",
    "repeat": "np.repeat(x, 2), x.repeat(2, 0)",
    "reshape": "x.reshape(-1), np.reshape(x.T, -1)",
    "select": "np.select([x > 1], [x])",
    "sliding_window_view": "np.lib.stride_tricks.sliding_window_view(x, 2, 1)",
    "take": "np.take(x, [0, 2]), x.take([1], 0)",
    "tensordot": "np.tensordot(x, x.T, 1)",
    "where": "np.where(x > 1, x, x)",
}


@pytest.fixture
def mapped(tmp_path):
    def make(name="a", mode="r+", shape=(3, 4)):
        if not (path := tmp_path / name).exists():
            uniform(*shape).tofile(path)
        return np.memmap(path, float, mode, shape=shape)

    return make


def facts(tree, x):
    if type(tree) is tuple:
        return [facts(item, x) for item in tree]
    is_mapped = getattr(tree, "filename", None) is not None
    return type(tree), is_mapped, np.shares_memory(tree, x), tree is x


def compare(fn, mapped, convert=lambda x: x):
    ours, theirs = convert(mapped("ours")), convert(mapped("theirs"))
    got, expected = fw.jit(fn, strict=True)(ours, uniform(4)), fn(theirs, uniform(4))
    assert facts(got, ours) == facts(expected, theirs)
    assert_same(got, expected)
    assert_same(ours, theirs)
    assert_same(mapped("ours", "r"), mapped("theirs", "r"))


@pytest.mark.parametrize("is_copy", [False, True])
def test_the_types_in_the_tables_are_numpys(mapped, is_copy):
    names = [*memmaps.PLAIN.split(), *memmaps.SAME_TYPE.split()]
    calls = ", ".join(f"({CALLS.get(name, f'np.{name}(x)')})" for name in names)
    calls = calls.replace("np.empty_like(x)", "np.empty_like(x, shape=0)")
    compare(from_source(calls), mapped, np.memmap.copy if is_copy else lambda x: x)


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 + y, y - x, 2.5 / x, -x, np.exp(x), x.sum(), x @ y, x[0, 1], len(x), x.shape",
        "x[1:, ::2], x[0], x[[0, 1]], x[x > 1], x[:0], x[None].T, x.copy()[1:], x * 1",
        "x[1:] += y; x *= 2; x[0, 0] = 0; y[:] = x[1]; y += x[2]; x, y, np.sqrt(x, out=x)",
        "z = x[1:].astype('f4'); z /= 2; z, [row * 2 for row in x][1], isinstance(z, np.memmap)",
        "z = np.asarray(x); z[0] = 1; z, z is x, type(x) is np.memmap, x.flags.writeable",
    ],
)
def test_a_memmap_is_an_array(source, mapped):
    compare(from_source(source), mapped)


def test_a_returned_slice_leads_to_its_file(mapped):
    x = mapped()
    row, _ = fw.jit(lambda x: (x[1], x + 1), strict=True)(x)
    assert row.base is x and row.filename == x.filename


def test_another_file_needs_no_trace(mapped):
    compiled = fw.jit(lambda x: (x * x).sum(), strict=True)
    compiled(mapped())
    before, other = fw.stats(), mapped("b", "r", (50, 7))
    assert compiled(other) == pytest.approx(np.sum(uniform(50, 7) ** 2))
    assert (fw.stats().traces, fw.stats().kernel_runs) == (before.traces, before.kernel_runs + 1)


def test_a_read_only_map(mapped):
    @fw.jit
    def double(x):
        x *= 2

    double(mapped())
    with pytest.raises(ValueError, match="output array is read-only"):
        double(mapped(mode="r"))
    np.testing.assert_array_equal(mapped(), uniform(3, 4) * 2)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.roll(x, 1),
        lambda x: np.array(x, subok=True),
        lambda x: np.copy(x, "K", True),
        lambda x: x.flush(),
        lambda x: x.flat[1:],
        lambda x, name=fw.host(lambda x: np.full(2, len(type(x).__name__))): name(x),  # noqa: B008
    ],
)
def test_what_is_not_followed_is_refused(fn, mapped):
    with pytest.raises(fw.UnsupportedError, match="memmap"):
        fw.jit(fn, strict=True)(mapped())
