"""Objects of pandas and xarray give what those libraries give: values, dtypes and labels."""

import copy
import gc
import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.labelled import objects
from tests.frontends.compare import from_source, integers, uniform

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, pd.Series | pd.DataFrame):
        compare = getattr(pd.testing, f"assert_{'series' if got.ndim == 1 else 'frame'}_equal")
        compare(got, expected, check_index_type=True, rtol=1e-6)
        assert got.attrs == expected.attrs
    elif isinstance(expected, xr.DataArray):
        assert_same(got.values, expected.values)
        xr.testing.assert_identical(got.copy(data=expected.values), expected)
        assert (list(got.coords), got.encoding) == (list(expected.coords), expected.encoding)
    elif isinstance(expected, xr.Dataset):
        xr.testing.assert_allclose(got, expected)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
        assert got.flags.writeable == expected.flags.writeable
    else:
        assert got == pytest.approx(expected)


def compare(compiled, *args):
    """Both the result and what has become of the arguments."""
    copies = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(compiled(*copies[0]), compiled.__wrapped__(*copies[1]))
    assert_same(*copies)


def check(source, *args):
    compare(fw.jit(from_source(source), strict=True), *args)


def check_break(source, *args, cause):
    with pytest.raises(fw.UnsupportedError, match=cause):
        fw.jit(from_source(source), strict=True)(*args)


def series(n=6, dtype=float, name="a", seed=0, **attrs):
    values = (integers(n, seed=seed) % 7 - 2 * (np.dtype(dtype).kind in "if")).astype(dtype)
    if values.dtype.kind == "f" and n > 2:
        values[seed % n] = np.nan
    made = pd.Series(values, pd.date_range("2020-01-01", periods=n, name="day"), name=name)
    made.attrs = attrs
    return made


def frame(n=6, dtypes="ddd", seed=0, is_consolidated=True):
    columns = {
        key: series(n, x, seed=seed + ord(key)) for key, x in zip("abc", dtypes, strict=True)
    }
    made = pd.DataFrame(columns, copy=False).rename_axis(columns="kind")
    made.attrs["seed"] = [seed]
    return made.copy() if is_consolidated else made


def field(dims="xy", n=4, name="t", seed=0, **attrs):
    sizes = {"x": n, "y": 3}
    coords = {dim: (dim, np.arange(sizes[dim]) / 2, {"units": "m"}) for dim in dims}
    values = uniform(*(sizes[dim] for dim in dims), seed=seed)
    return xr.DataArray(values, coords | {"height": 2}, list(dims), name, attrs)


# pandas' arithmetic.

OPERATORS = "+", "-", "*", "/", "//", "%", "**", "&", "^", "==", "<"
NUMBERS = 2, 0, 1.5, True, np.float64(2), np.int64(3)


@pytest.mark.parametrize("symbol", OPERATORS)
def test_an_operator_gives_what_pandas_gives_or_is_not_compiled(evaluator, symbol):
    dtypes, compiled = ("f8", "f4", "i4", "?"), 0
    others = [*NUMBERS, *(series(dtype=x, name="b", seed=1) for x in dtypes)]
    for source in (f"x {symbol} y", f"y {symbol} x"):
        plain = from_source(source)
        jitted = fw.jit(plain, strict=True)
        for dtype, y in itertools.product(dtypes, others):
            x = series(dtype=dtype, unit="m")
            try:
                got = jitted(x, y)
            except fw.UnsupportedError:
                continue
            except (TypeError, ValueError) as error:
                with pytest.raises(type(error)):
                    plain(x, y)
            else:
                assert_same(got, plain(x, y))
                compiled += 1
    assert compiled >= (8 if symbol in "&^" else 40)


def test_a_divisor_that_becomes_zero_gives_floats():
    def halves(x, n):
        return (x * 3 + 1) // n, (x * 3 + 1) % n

    jitted = fw.jit(halves)
    for n in (2, 0, 3, series(dtype=int, seed=1) * 0):
        compare(jitted, series(dtype=int), n)


BOTH = [
    "-x, +x, abs(x), -(x > 0), +(x > 0), ~(x > 0)",
    "np.exp(x) * np.hypot(x, y) + np.maximum(1, y)",
    "np.add(x, y), np.less(1, x), np.floor_divide(x, y), np.isnan(x)",
    "np.where(x > y, x, 0.0), np.clip(x, 2, -1), np.round(x / 3, 1)",
    "x.where(y > 0), x.mask(y > 0, y), x.fillna(0), x.clip(upper=1), x.isna(), x.notna()",
    "x.add(y), x.rsub(1), x.div(y), x.pow(2), x.ge(y), x.abs()",
    "x.astype('f4'), x.astype(float), (x * 2).astype(float), x.copy()",
    "z = x * 2; w = z; v = z.values; z += y; z *= 2; w, v + 0",
    "x * y.values, y.to_numpy() - x, x * y.values[1:].size, x / np.nansum(y.values)",
    "x.values, (x * 2).values, x.to_numpy(copy=True), x.to_numpy('f4'), np.array(x)",
    "len(x) * x, x.shape, x.size, x.ndim",
]


@pytest.mark.parametrize("source", BOTH)
def test_series_and_frames(evaluator, source):
    check(source, series(unit="m"), series(name="b", seed=1, source=["survey"]))
    check(source, series(), series(seed=1))
    check(source, frame(), frame(seed=1))


@pytest.mark.parametrize(
    "source",
    [
        "x.a * x['b'] + y.c, x.a + x.a, x['c'], x['a'].values * 2",
        "x.a.rename('q'), (x.a * 2).rename(None), x.b.between(0, y.b), 'a' in x, 'z' in x",
        "x * y + 1, x > y, np.sin(x), x.mul(y.a, axis=0), x - np.arange(3)",
        "x[['c', 'a']] * 2, x[['b', 'a']].to_numpy() + 1, x[['b']]",
        "x.values, np.asarray(y) * x",
    ],
)
def test_frames_of_any_blocks(evaluator, source):
    frames = frame(), frame(dtypes="did", seed=1), frame(dtypes="ffl", is_consolidated=False)
    for x, y in zip(frames * 2, (*frames, *frames[1:], frames[0]), strict=True):
        check(source, x, y)


def test_arrays_are_laid_out_as_pandas_does():
    fn = from_source("x.values * 2, np.array(x), np.ones_like(x), y.to_numpy(), (x + x).values")
    pair = frame(), frame(dtypes="did")
    strides = [[x.strides for x in each(*pair)] for each in (fn, fw.jit(fn, strict=True))]
    assert strides[0] == strides[1]


def test_a_series_goes_along_the_columns(evaluator):
    for x in (frame(), frame(dtypes="did")):
        check("(x - y) / y, y * x", x, x.mean())


CALLS = {
    **dict.fromkeys(objects.OF_LISTS.split(), "np.{}([x, y])"),
    **dict.fromkeys(("convolve", "dot", "isclose", "outer"), "np.{}(x, y)"),
    "einsum": "np.einsum('i,i->i', x, y)",
    "full_like": "np.full_like(x, 2)",
    "empty_like": "np.empty_like(x).shape",
    "interp": "np.interp(x, np.arange(len(y)), y)",
    "select": "np.select([x > 1], [y], 1.0)",
    "where": "np.where(x > 1, x, y)",
}
GROUPS = objects.UNLABELLED, objects.OF_MANY, objects.OF_LISTS, objects.OF_PROTOTYPES


@pytest.mark.parametrize("name", " ".join(GROUPS).split())
def test_functions_that_see_no_labels(evaluator, name):
    source = CALLS.get(name, "np.{}(x)").format(name)
    check(source, series().fillna(1), series(seed=1).fillna(2)[::-1])
    check(source, field("x"), field("x", seed=1))
    if name not in ("convolve", "dot", "einsum", "interp"):
        check(source, frame(), frame(seed=1))


# xarray.


@pytest.mark.parametrize(
    "source",
    [
        "x * y + 1, y - x, 2 ** x, -x, x > y, x // y, x * np.float32(2)",
        "np.exp(x) * np.hypot(y, x), np.where(x > 1, x, 0), np.clip(x, 0, 1), np.round(x, 1)",
        "x.where(y > 1), x.where(x > 1, y), x.fillna(y), x.clip(max=y), x.astype('f4'), x.isnull()",
        "z = x * y; z += y; z *= 2; z",
        "x *= 2; x.values[0] = 1; x, x.data + 1, x.to_numpy().sum()",
        "x * x.x + x['height'], x.dims, x.shape, len(x)",
    ],
)
def test_data_arrays(evaluator, source):
    check(source, field(units="K", kind=1), field(name="p", seed=1, units="Pa", kind=1))
    check(source, field(), field("yx", seed=1, units="Pa"))
    check(source, field("x", units="K"), field("y", seed=1).assign_coords(label=("y", [*"abc"])))
    check(source, field(), field().mean())


def test_xarrays_where(evaluator):
    def choices(x, y):
        return xr.where(y > 1, x, y * 2), xr.where(x > 1, x, 0)

    def signs(x):
        return xr.where(x > 1, 1, -1.5)

    compare(fw.jit(choices, strict=True), field(units="K"), field("yx", name="p", units="Pa"))
    compare(fw.jit(signs, strict=True), field(units="K").drop_vars(["x", "y"]))
    with pytest.raises(fw.UnsupportedError, match="attrs of a coordinate"):
        fw.jit(signs, strict=True)(field())


def test_the_variables_of_a_dataset(evaluator):
    air = xr.Dataset({"t": field(units="K"), "q": field("y", seed=1)})
    check("x.t * x['q'] / (1 + x.y), x.q, x['t'].values * 2", air)


def test_xarrays_options_are_guarded():
    def double(x):
        return np.exp(x) * 2 + x

    jitted = fw.jit(double)
    compare(jitted, field(units="K"))
    with xr.set_options(keep_attrs=False), pytest.warns(fw.FallbackWarning, match="options"):
        compare(jitted, field(units="K"))


# Guards.


def test_one_trace_and_one_kernel_serve_all_labels_and_lengths():
    @fw.jit(strict=True)
    def score(table, weights, grid):
        return np.sqrt(table.a**2 + table["b"] ** 2) * weights / len(table), grid * grid + 1

    compare(score, frame(), series(name="w"), field())
    before = fw.stats()
    for n in range(7, 12):
        table = frame(n, seed=n).assign(note="text")[["note", "c", "b", "a"]].copy()
        weights = series(n, name=f"w{n}")
        weights.index = table.index = pd.Index([f"row {i}" for i in range(n)])
        compare(score, table, weights, field(n=n, name=f"t{n}"))
    assert fw.stats().traces == before.traces
    assert fw.stats().kernel_runs - before.kernel_runs <= 2 * 5


def test_each_call_has_the_labels_of_its_own_arguments():
    def mix(x, y):
        return np.sqrt(x * x + y * y) + x

    x, y = series(), series(seed=1)
    strict_labels = x.set_flags(allows_duplicate_labels=False)
    pairs = [(x, y), (x, y.rename("b")), (series(unit="m"), y), (x, series(unit="s"))]
    pairs += [(x.rename(np.nan), y.rename(float("nan"))), (x, y[::-1]), (x[1:], y[:-1])]
    pairs += [(x.astype("Float64"), y), (strict_labels, y), (x, y.rename_axis("other")), (x, y)]
    t = field(units="K")
    pairs += [(t, t), (t, field(units="C")), (t, t[::-1]), (t, t[1:]), (t, t.drop_vars("x"))]
    pairs += [(t, t.assign_coords(height=3)), (t, t.rename(x="z")), (t, t[0]), (t.T, t)]
    pairs += [(frame(), frame()), (frame(), frame()[["b", "a", "c"]]), (frame(), frame()[1:])]
    jitted = fw.jit(mix)
    for pair in pairs:
        compare(jitted, *pair)


def test_a_column_is_found_again_in_each_call():
    def total(table):
        return table.a * 2 + table["b"]

    jitted, table = fw.jit(total), frame()
    compare(jitted, table)
    table["a"] = table["c"] + 1
    compare(jitted, table)
    compare(jitted, table.set_axis(["b", "c", "a"], axis=1))
    compare(jitted, table.set_axis(["a", "a", "b"], axis=1)[:0])
    with pytest.raises(KeyError):
        jitted(table.drop(columns="b"))


class Prices(pd.Series):
    pass


@pytest.mark.parametrize(
    ("source", "x", "cause"),
    [
        ("x + x", series().astype("Float64"), "no NumPy array of numbers"),
        ("x + x", series().astype(str), "no NumPy array of numbers"),
        ("x + x", Prices([1.0, 2.0]), "Prices"),
        ("x + x", field().chunk(), "no NumPy array of numbers"),
        ("x += 1; x", series(), "__iadd__"),
        ("x['d'] = x.a; x", frame(), "__setitem__"),
        ("x // x", series(dtype=int), "may be zero"),
        ("x.where(x > 0)", series(dtype=int), "dtype may depend on the values"),
        ("x.astype(int)", series(), "astype"),
        ("np.mean(x)", series(), "mean"),
        ("np.hstack(x)", frame(), "hstack"),
        ("x.count", frame().rename(columns={"a": "count"}), "count"),
        ("hasattr(x, 'a')", frame(), "hasattr"),
    ],
)
def test_what_is_left_to_the_library(source, x, cause):
    check_break(source, x, cause=cause)


def test_what_pandas_gives_to_numexpr_is_left_to_it(monkeypatch):
    monkeypatch.setattr(pd.core.computation.expressions, "NUMEXPR_INSTALLED", True)
    monkeypatch.setattr(pd.core.computation.expressions, "_MIN_ELEMENTS", 9)
    check("x * 2.5", series(9, "f4"))
    check_break("x * 2.5", series(10, "f4"), cause="numexpr")


# Copy-on-write.


@pytest.mark.parametrize(
    "write",
    [
        "x.a.values[0] = 9",
        "v = np.asarray(x); v *= 2",
        "x.a.to_numpy().sort()",
        "(x * 2).values[:] = 0",
    ],
)
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_values_are_read_only(write):
    table = frame()
    with pytest.raises(ValueError, match="read-only"):
        fw.jit(from_source(f"{write}; x * 2"))(table)
    assert_same(table, frame())


def test_results_share_nothing_that_pandas_does_not_know_of():
    def results(x):
        doubled = x.a * 2
        return doubled, doubled.rename("d"), doubled.astype(float), x.a, x.b.rename("q"), +x, x * 1

    table = frame()
    made = fw.jit(results, strict=True)(table)
    expected = results(frame())
    for at, result in enumerate(made):
        assert_same(result, expected[at])
        result.iloc[:] = 99.0
        result.attrs["seed"].append(at)
        result.index.name = "changed" if at < 6 else "day"
        assert_same(table, frame())


def test_a_view_of_the_values_stays_read_only():
    def views(x):
        return x.values.view(np.int64), x.values.reshape(2, 3)[0], x.to_numpy().ravel(), x * 2 + x

    compare(fw.jit(views), series())


def test_a_write_to_the_array_under_a_series_is_seen():
    def bump(values, x):
        before = x * 2
        values += 1
        return before, x * 2

    def call(fn):
        values = np.arange(4.0)
        return fn(values, pd.Series(values, copy=False))

    assert_same(call(fw.jit(bump, strict=True)), call(bump))


def test_the_arguments_are_let_go():
    table = frame()
    alive = weakref.ref(table)
    gc.disable()
    try:
        fw.jit(lambda x: x.a * x.b, strict=True)(table)
        del table
        assert alive() is None
    finally:
        gc.enable()


# Whole functions.


def trips(table):
    table["length"] = np.sqrt(table.a**2 + table["b"] ** 2)
    table["a"] *= 2
    table["pace"] = table["length"] / (table.c.rolling(2).mean() * 60 + table.a)
    score = (table.pace - table.pace.mean()) / table.pace.std()
    score -= 1
    return pd.Series(np.where(score > 0, score * 2, 0), table.index), table.groupby("c").pace.sum()


def described(x):
    x.attrs["units"] = "K"
    result = x * 2 + x
    result.attrs["history"] = ["doubled"]
    result.attrs["history"].append("and more")
    return result * result + 1, result


def anomaly(air):
    air.t.x.attrs["axis"] = "X"
    offset = air.t - air.t.mean("x")
    air["energy"] = offset**2 * air.q
    return np.sqrt(air.energy + air.t**2).sum("y")


@pytest.mark.parametrize(
    ("fn", "argument"),
    [
        (trips, frame(30)),
        (described, series()),
        (described, field()),
        (anomaly, xr.Dataset({"t": field(), "q": field("y")})),
    ],
)
def test_code_between_the_librarys_calls_compiles(fn, argument):
    jitted = fw.jit(fn)
    for _ in range(4):
        before = fw.stats()
        compare(jitted, argument)
    assert fw.stats().traces == before.traces
    assert fw.stats().kernel_runs >= before.kernel_runs + 2


def test_attrs_that_are_changed_under_another_name():
    def scale(x, notes):
        notes["units"] = "K"
        return x * 2 + x

    jitted = fw.jit(scale)
    for x in (series(), field()):
        assert jitted(x, {}).attrs == {}
        assert jitted(x, x.attrs).attrs == {"units": "K"}


def test_a_host_function_takes_the_real_object():
    @fw.host
    def lookup(x, table):
        return table["a"].fillna(0).to_numpy()[: len(x)] + x

    table = frame()
    compare(fw.jit(lambda x: lookup(x * 2, table) + 1, strict=True), uniform(4))


def test_neither_library_is_imported_unasked():
    code = (
        "import sys, numpy, fusewright as fw; fw.trace(lambda x, y: x * 2, numpy.ones(3), sys);"
        "assert not {'pandas', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
