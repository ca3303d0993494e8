"""`.flat`, `.flags`, `.base`, `.strides`, a new shape in place, and `as_strided`."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fusewright as fw
from tests.frontends.compare import check, compare, from_source, host_ops, integers, uniform

LAYOUTS = {
    "rows": lambda: uniform(4, 4),
    "columns": lambda: uniform(4, 4).T,
    "gaps": lambda: uniform(8, 5)[::2, 1:],
}


def refuses(fn, *args, cause):
    with pytest.raises(fw.UnsupportedError, match=cause):
        fw.jit(fn, strict=True)(*args)


def traces_of(fn, calls):
    compiled, before = fw.jit(fn, strict=True), fw.stats().traces
    for args in calls:
        compare(compiled, *args)
    return fw.stats().traces - before


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "source",
    [
        "x.flat[5] + x.flat[-1], x.flat[2:9:3], x.flat[i], x.flat[[1, 0]], len(x.flat), x.flat > 1",
        "x.flat[:: len(x) + 1] += 1; x.flat[6] = 0; x.flat[y > 1] *= 2; x * 1",
        "z = x * 2; z.flat[i] = 7; z.flat[:4] = y[:4].reshape(2, 2); z.flat[-2:] = [1, 2]; z",
        "part = x.flat[:3]; x.flat = y; part, x.flat[y.argmax()]",
        "sum(v * k for k, v in enumerate(x.flat)), np.dot(x.flat, y), y + x.flat, x.flat.copy()",
        "np.asarray(x.flat), x + 1",
    ],
)
def test_flat(source, layout):
    check(from_source(source), LAYOUTS[layout](), uniform(16, seed=1), integers(2, 3))


def test_flat_is_an_iterator():
    def f(x):
        items = x.flat
        first = next(items)
        x += 1
        return first, list(items), next(items, None)

    check(f, uniform(2, 2).T)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x.flat[:5] = y[:2]; x", "repeat"),
        ("x.flat[1:] = x.ravel()[:-1]; x", "its own array"),
        ("items = x.flat; next(items); items[0]", "iterated over"),
        ("np.add(y, 1, out=x.flat)", "writes to its array"),
    ],
)
def test_flat_where_numpy_has_rules_of_its_own(source, cause):
    refuses(from_source(source), uniform(4, 4), uniform(16), cause=cause)


def test_flags_are_guarded():
    def f(x):
        flags, view = x.flags, x.T[1:].flags
        return (
            x + 1,
            [flags.c_contiguous, flags["F_CONTIGUOUS"], flags.fnc, flags.forc, flags.carray],
            [flags.writeable, flags["OWNDATA"], flags.aligned, x.base is None, x[1:].base is None],
            [view["C"], view.f_contiguous, view["W"], view.owndata, (x * 2).flags.f_contiguous],
            [np.broadcast_to(x, x.shape).flags.writeable, x.nbytes, x.itemsize],
        )

    frozen = uniform(4, 4)
    frozen.flags.writeable = False
    unaligned = np.zeros(129, np.uint8)[1:].view(float).reshape(4, 4)
    compiled = fw.jit(f, strict=True)
    owners = uniform(4, 4), frozen, np.asfortranarray(uniform(4, 4)), uniform(4, 1)
    for x in (*owners, unaligned, *(make() for make in LAYOUTS.values())):
        assert compiled(x)[1:] == f(x)[1:]


def test_the_base_of_a_view():
    check(lambda x: (x[1:].T.base is x, x + 1), uniform(3, 3))
    refuses(lambda x: (x + 1).reshape(-1).base is x, uniform(3, 3), cause="base of an array")
    refuses(lambda x: np.tile(x, 2).base is None, uniform(3), cause="that it has made")


def test_a_layout_that_is_not_known():
    x = uniform(200, 200)
    refuses(lambda x: (x.T * 2 + x).flags.c_contiguous, x, cause="lies in memory")
    refuses(lambda x: (x.T * 2 + x).strides, x, cause="lies in memory")


def test_flags_cannot_be_set():
    def f(x):
        y = x + 1
        y.flags.writeable = False
        return y

    refuses(f, uniform(3), cause="assignment to .writeable")


def test_strides_are_symbolic():
    def f(x):
        return x + 1, x.strides, x[::2, ::-1].T.strides, (x * 2).strides

    assert traces_of(f, [(uniform(n, n + 3),) for n in (5, 8, 13)]) == 1
    assert traces_of(f, [(uniform(n, 2 * n)[:, ::2],) for n in (5, 8)]) == 1


@pytest.mark.parametrize("shape", [(1, 5), (1, 1)])
def test_the_stride_of_a_single_element_is_the_callers(shape):
    compiled = fw.jit(lambda x: (x + 1, x.strides), strict=True)
    for stride in (40, 0, 800):
        x = as_strided(uniform(5), shape, (stride, 8))
        assert compiled(x)[1] == x.strides
    refuses(lambda x: x[None].strides, uniform(5), cause="axis of 0 or 1")


def test_a_view_keeps_the_strides_that_were_read():
    def f(x):
        view = (x * 2)[::2]
        return view, view.strides

    view, strides = fw.jit(f, strict=True)(uniform(8))
    assert view.strides == strides == (16,)


@pytest.mark.parametrize(
    "source",
    [
        "z = x + 1; z.shape = (-1, 2); z.sum(0), z",
        "z = x + 1; same, row = z, z[1]; z.shape = z.size; z[7] = 0; row[0] = 9; same, row",
        "z = x[:]; z.shape = 2, 12; z[1] = 0; z, x.shape",
        "z = x + 1; z.resize(6, 4); z",
        "z = x.T + 1; z.resize((3, 8), refcheck=False); z",
    ],
)
def test_a_new_shape_in_place(source):
    check(from_source(source), uniform(4, 6))


def test_a_new_shape_that_is_refused():
    x = uniform(4, 6)
    refuses(from_source("x.shape = 24; x + 1"), x, cause="did not create")
    refuses(from_source("x.resize(24); x + 1"), x, cause="did not create")
    refuses(from_source("z = x + 1; z.resize(30); z"), x, cause="another number of elements")
    assert x.shape == (4, 6)
    with pytest.raises(AttributeError, match="in-place"):
        fw.jit(from_source("z = x.T + 1; z.shape = 24; z"))(x)


def windows(x):
    return as_strided(x, (len(x) - 4, 5), x.strides * 2).sum(1)


def frames(x):
    shape = (len(x) - 6) // 3 + 1, 6
    return as_strided(x, shape, (3 * x.itemsize, x.itemsize), writeable=False).max(1)


def pooled(x):
    (rows, columns), (down, across) = x.shape, x.strides
    shape = rows // 2, columns // 2, 2, 2
    return as_strided(x, shape, (2 * down, 2 * across, down, across)).max((2, 3))


@pytest.mark.parametrize(("fn", "rank"), [(windows, 1), (frames, 1), (pooled, 2)])
def test_as_strided_fuses_for_every_size(fn, rank):
    calls = [(uniform(*[n, n + 6][:rank]),) for n in (20, 32, 44)]
    assert traces_of(fn, calls) == 1
    assert not host_ops(fn, *calls[0])


@pytest.mark.parametrize(
    "source",
    [
        "view = np.lib.stride_tricks.as_strided(x, (4,), (sum(x.strides),)); view += 1; view",
        "view = np.lib.stride_tricks.as_strided(x, (3, 4), (0, x.strides[0])); view, view * 2",
        "z = x * 2; np.lib.stride_tricks.as_strided(z, (2, 2), z.strides[::-1])[...] = 0; z",
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_as_strided_is_a_view(source, layout):
    check(from_source(source), LAYOUTS[layout]())


def test_as_strided_never_leaves_the_array():
    """Each view either stays among the array's elements and is NumPy's, or is refused."""
    rng, fused = np.random.default_rng(0), 0
    whole = uniform(40, 12)
    arrays = whole[10:16], whole[10:22:2, 2:9], whole[16:10:-1, :5].T
    for x, _ in itertools.product(arrays, range(12)):
        shape = tuple(rng.integers(1, 5, 3).tolist())
        strides = tuple((rng.choice([0, 0, 1, 1, 2], (3, 2)) @ x.strides).tolist())

        def f(x, shape=shape, strides=strides):
            return as_strided(x, shape, strides) + 1

        try:
            got = fw.jit(f, strict=True)(x)
        except fw.UnsupportedError:
            continue
        fused += 1
        np.testing.assert_array_equal(got, f(x))
    assert fused > 12
    refuses(lambda x: as_strided(x, (6,), (8,)) + 1, uniform(9)[:5], cause="own axes")
    refuses(lambda x: as_strided(x, (2,), (4,)) + 1, uniform(9), cause="own axes")
