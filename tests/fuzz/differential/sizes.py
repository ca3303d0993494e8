"""Recipes for statements that use sizes, and the integers that change from call to call."""

from tests.fuzz.arguments import weighted
from tests.fuzz.differential.inputs import DTYPES
from tests.fuzz.differential.recipes import (
    REAL,
    Line,
    any_axis,
    full_mask,
    maybe,
    pick,
    pick_writable,
    scalar,
    ufunc,
)
from tests.fuzz.statements import along, require

# Parts of statements.


def position(rng):
    return rng.choice(["i0", "i0", "i0", "i1", "i1", "g0", "state.at"])


def count(rng):
    return rng.choice(["n0", "n0", "state.count"])


def size(rng, variables):
    a = pick(rng, variables, rank=1)
    return rng.choice([f"len({a})", f"{a}.size", *[f"{a}.shape[{any_axis(rng, a)}]"] * 3])


def extent(rng, variables):
    """A size for a new array. It is never much above those of the arrays that exist."""
    n, m, k = size(rng, variables), size(rng, variables), count(rng)
    forms = [n, k, k, f"{n} + {k}", f"{n} - 1", f"{n} - {k}", f"2 * {n} + 1", f"({n} + 1) // 2"]
    forms += [f"-(-{n} // {k})", f"{n} % {k} + 2", f"min({n}, {m})", f"abs({n} - {m}) + 2"]
    return f"({rng.choice(forms)})"


def integer(rng, variables, depth=2):
    """Any arithmetic. It may divide by 0, round a negative quotient, or outgrow 64 bits."""
    if not depth or rng.random() < 0.25:
        return rng.choice([size(rng, variables)] * 3 + [position(rng), count(rng), "3", "(-2)"])
    forms = [f"({{}} {symbol} {{}})" for symbol in ("+", "-", "-", "*", "*", "//", "//", "%", "%")]
    forms += ["min({}, {})", "max({}, {})", "abs({} - {})", "divmod({}, {})[1]", "(-{})", "(~{})"]
    forms += ["({} >> 1)", "({} << 2)", "({} & {})", "({} ** 2)", "int({} / 2)", "round({} / 2)"]
    return rng.choice(forms).format(*(integer(rng, variables, depth - 1) for _ in range(2)))


def real(rng, variables):
    forms = ["({} / {})", "({} * 0.1)", "float({})", "(abs({}) ** 0.5)", "math.sqrt(abs({}))"]
    forms += ["np.float32({})", "(state.rate * {})", "(g1 - {})"]
    return rng.choice(forms).format(*(integer(rng, variables, 1) for _ in range(2)))


def condition(rng, variables):
    x, y, a = integer(rng, variables, 1), integer(rng, variables, 0), pick(rng, variables)
    forms = [f"{x} {symbol} {y}" for symbol in ("<", "<=", ">", "==", "!=")]
    forms += [f"{x} % 2 == 0", f"bool({x} % 3)", f"0 <= {position(rng)} < {y}", f"{x} in (2, 3, 5)"]
    forms += [f"{a}.shape == {pick(rng, variables)}.shape[::-1]", f"{size(rng, variables)} > 5"]
    return f"({rng.choice(forms)})"


def window(rng, variables, a, axis):
    """A slice of one axis."""
    i, j, k, n = position(rng), position(rng), count(rng), f"{a}.shape[{axis}]"
    forms = [f":{i}", f"{i}:", f"{i} : {i} + {k}"] * 2
    forms += [f"{i}:{j}", f":{k}", f"-{k}:", f":-{k}", f"::{k}", f"{i}::{k}", f"{i}::-1", f"{i}::2"]
    forms += [f":{i}:-1", f"{i}:{j}:-2", f"::-{k}", f": {n} // 2", f"{n} // 3 : {n} - 1"]
    forms += [f"{n} - {k} :", f"max({i} - {k}, 0) : {i} + 1", f": {integer(rng, variables)}"]
    return rng.choice(forms)


def row(rng, variables, a, axis):
    """An integer index of one axis."""
    i, n = position(rng), f"{a}.shape[{axis}]"
    forms = [i, i, i, f"{i} - 1", f"-{i}", f"{n} - 1", f"{n} // 2", count(rng)]
    return rng.choice([*forms, f"{integer(rng, variables)} % {n}"])


def index(rng, variables, a):
    items = [":"] * a.ndim
    for axis in rng.choices(range(a.ndim), k=rng.choice([1, 1, 2])):
        items[axis] = rng.choice([window, window, row])(rng, variables, a, axis)
    return f"[{', '.join(items)}]"


# Statements.


def indexing(rng, variables):
    a = pick(rng, variables, rank=1)
    return Line(f"{a}{index(rng, variables, a)}")


def shifted(rng, variables):
    """Two slices whose lengths are equal only for some bounds."""
    a, i, j, k = pick(rng, variables, rank=1), position(rng), position(rng), count(rng)
    axis = rng.randrange(a.ndim)
    pairs = [(f"{k}:", f":-{k}"), (f"{i}:", f": {a}.shape[{axis}] - {i}"), (f":{k}", f"-{k}:")]
    pairs += [(f"{i} : {i} + 2", f"{j} : {j} + 2"), (f":{i}", f"1 : {i} + 1"), ("::2", "1::2")]
    operands = [f"{a}{along(axis, item)}" for item in rng.choice(pairs)]
    return ufunc(rng, variables, rng.choice(["add", "subtract", "less"]), operands)


def with_number(rng, variables):
    number = rng.choice([integer, integer, real, condition])(rng, variables)
    name = rng.choice(["add", "subtract", "multiply", "multiply", "divide", "less", "maximum"])
    return ufunc(rng, variables, name, rng.sample([pick(rng, variables).name, number], 2))


def reshape(rng, variables):
    a, k = pick(rng, variables, rank=1), count(rng)
    shapes = [f"len({a}), -1", f"-1, {a}.shape[-1]", f"{a}.size", f"{a}.shape[-1], -1", "-1, 2"]
    shapes += [f"{k}, -1", f"{a}.size // len({a}), len({a})", f"-1, {size(rng, variables)}"]
    parts = ", ".join(rng.sample([k, rng.choice(["-1", f"{a}.size // {k}"])], 2))
    forms = [
        *[f"{a}.reshape({rng.choice(shapes)})"] * 3,
        f"{a}.ravel()[: {a}.size - {a}.size % {k}].reshape({parts})",
        f"{a}[: len({a}) // {k} * {k}].reshape(-1, {k}, *{a}.shape[1:])",
    ]
    return Line(rng.choice(forms))


def factory(rng, variables):
    n, k, dtype = extent(rng, variables), count(rng), weighted(rng, DTYPES)
    start = f"{integer(rng, variables, 1)} % 9"
    forms = [
        f"np.{rng.choice(['zeros', 'ones'])}({rng.choice([n, f'({n}, {k})'])}, {dtype})",
        f"np.full({n}, {rng.choice([integer, real])(rng, variables)})",
        *[f"np.arange({n})"] * 2,
        f"np.arange({start}, {n}{maybe(rng, f', {k}', 0.5)})",
        f"np.arange({n}, -{k}, -2)",
        f"np.linspace(0, {size(rng, variables)}, {n})",
        f"np.{rng.choice(['eye', 'tri'])}({k}, {n}, {start} - 4)",
        f"np.array([{size(rng, variables)}, {integer(rng, variables)}])",
    ]
    return Line(rng.choice(forms))


def rearrange(rng, variables):
    a, i, k = pick(rng, variables, rank=1), position(rng), count(rng)
    axis = rng.randrange(a.ndim)
    require(a.count() < 20_000)
    widths = [f"({k}, 1)" if at == axis else "(0, 0)" for at in range(a.ndim)]
    pieces = ", ".join(f"{a}{along(axis, window(rng, variables, a, axis))}" for _ in range(2))
    forms = [
        f"np.roll({a}, {rng.choice([i, f'len({a}) // 2'])}, {axis})",
        f"np.repeat({a}, {k}, {axis})",
        f"np.tile({a}, {k})",
        f"np.pad({a}, [{', '.join(widths)}]{maybe(rng, ', ' + repr('edge'))})",
        f"np.{rng.choice(['tril', 'triu'])}({a}[:200], {i} % 9 - 4)",
        f"{a}.diagonal({i} % 9 - 4)",
        f"np.broadcast_to({a}, ({k}, *{a}.shape))",
        f"np.take({a}, {i}, {axis})",
        f"np.delete({a}, {i}, {axis})",
        f"np.split({a}, [{i}], {axis})[{rng.randrange(2)}]",
        f"np.lib.stride_tricks.sliding_window_view({a}, {k}, {axis})",
        *[f"np.concatenate([{pieces}], {axis})"] * 2,
        f"{a}{along(axis, f'np.arange({k}) + {i}')}",
    ]
    return Line(rng.choice(forms))


def selection(rng, variables):
    """The length of a selection is known only when the call runs."""
    a = pick(rng, variables, REAL, rank=1)
    chosen = f"{a}[{full_mask(rng, variables, a)}]"
    forms = [
        f"np.arange(len({chosen}))",
        f"{a}.ravel()[: {chosen}.size]",
        f"{chosen}[:{count(rng)}]",
    ]
    return Line(rng.choice([*forms, f"np.full(3, {chosen}.shape[0])", chosen, chosen]))


def branch(rng, variables):
    a = pick(rng, variables, rank=1)
    one, other = rng.sample([a.name, f"{a}[::-1]", f"{a}[1:]", f"np.zeros_like({a})"], 2)
    return Line(f"{one} if {condition(rng, variables)} else {other}")


def number(rng, variables):
    """A result that is no array."""
    a = pick(rng, variables)
    forms = [each(rng, variables) for each in (size, integer, integer, real, condition)]
    forms += [f"{a}.shape", f"{a}.nbytes", f"math.prod({a}.shape[1:])"]
    return Line(rng.choice(forms), is_number=True)


def assign(rng, variables):
    a = pick_writable(rng, variables, rank=1)
    axis, k = rng.randrange(a.ndim), count(rng)
    place = index(rng, variables, a)
    rows = [along(axis, row(rng, variables, a, axis)) for _ in range(2)]
    place, source = rng.choice(
        [
            (place, scalar(rng)),
            (place, integer(rng, variables, 1)),
            (place, f"np.flip({a}){place}"),
            (rows[0], f"{a}{rows[1]}"),
            (along(axis, f"{k}:"), f"{a}{along(axis, f':-{k}')}"),
            (along(axis, f":{k}"), f"{a}{along(axis, f'-{k}:')}"),
        ]
    )
    if rng.random() < 0.3:
        bound = f"exact(elementwise(np.add, [{a}{place}, {source}]))"
        return Line(f"{a}{place} += {source}", bound, a.name)
    guard = maybe(rng, f"if {condition(rng, variables)}: ", 0.15)
    return Line(f"{guard}{a}{place} = {source}", f"assignment({a}{place}, {source})", a.name)


RECIPES = {
    indexing: 22,
    shifted: 4,
    with_number: 9,
    reshape: 6,
    factory: 6,
    rearrange: 7,
    selection: 2,
    branch: 3,
    number: 7,
    assign: 10,
}
