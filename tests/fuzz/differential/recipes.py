"""Recipes for one statement of a program. A statement never names a size, so it suits each call.

A recipe need not know what NumPy accepts: each statement is tried before it is kept.
"""

import math
from dataclasses import dataclass

from tests.fuzz import statements
from tests.fuzz.arguments import weighted
from tests.fuzz.differential.inputs import DTYPES, numbers
from tests.fuzz.statements import along, random_index, require, some_axes

ANY, REAL, FLOAT = "biufVc", "biufV", "fVc"  # The kind of bfloat16 is V.

OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//"}
OPERATORS |= {"remainder": "%", "power": "**", "left_shift": "<<", "right_shift": ">>"}
OPERATORS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
COMPARISONS |= {"equal": "==", "not_equal": "!="}
PREFIXES = {"negative": "-", "positive": "+", "invert": "~", "absolute": "abs"}
BINARY = [*OPERATORS, *COMPARISONS, *["add", "subtract", "multiply"] * 3]
_BINARY = """maximum minimum fmax fmin fmod copysign nextafter heaviside ldexp gcd lcm logical_and
    logical_or logical_xor hypot arctan2 logaddexp logaddexp2 float_power"""
_UNARY = """negative positive invert absolute fabs sign sqrt square reciprocal floor ceil trunc rint
    conjugate isnan isinf isfinite signbit logical_not spacing degrees radians deg2rad rad2deg
    bitwise_count"""
_FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh erf erfc ndtr expit logit"""
BINARY += _BINARY.split()
UNARY, FUNCTIONS = _UNARY.split(), _FUNCTIONS.split()


@dataclass(frozen=True)
class Line:
    text: str  # An expression, or with `target` a statement.
    bound: str | None = None  # A call of a function of bounds.py, made before the statement.
    target: str | None = None  # The array that is written.
    is_number: bool = False  # Whether it gives a Python value, which is only returned.


def pick(rng, variables, kinds=ANY, rank=0):
    return statements.pick(rng, variables, kinds, rank)


def pick_writable(rng, variables, rank=0):
    return pick(rng, [each for each in variables if each.is_writable], rank=rank)


def partner(rng, variables, a, kinds=ANY):
    """An array that broadcasts against `a`."""
    return statements.partner(rng, variables, a, kinds=kinds)[1]


def scalar(rng):
    return rng.choice(["s0", "s1", rng.choice(["g1", "state.rate"]), *numbers(rng, 3)])


def operand(rng, variables, a):
    return scalar(rng) if rng.random() < 0.3 else partner(rng, variables, a)


def mask(rng, variables, a):
    b, text = statements.partner(rng, variables, a, kinds=ANY)
    return text if b.dtype == bool else f"({text} {rng.choice(['> 0', '< 2', '!= 1'])})"


def full_mask(rng, variables, a):
    return rng.choice([f"({a} > 0)", f"np.broadcast_to({mask(rng, variables, a)}, {a}.shape)"])


def positions(rng, variables, a, axis, b=None):
    """An array of indices along an axis of `a`. Now and then they are out of range."""
    b, size = b or pick(rng, variables, "biu"), f"{a}.shape[{axis}]"
    dtype = rng.choice(["int64", "int64", "int32"])
    return f"{b}" if rng.random() < 0.1 else f"({b}.astype(np.{dtype}) % (2 * {size}) - {size})"


def any_axis(rng, a):
    return rng.randrange(-a.ndim, a.ndim)


def maybe(rng, text, chance=0.25):
    return text if rng.random() < chance else ""


def over(rng, a, single=False):
    """The keywords that say what is reduced."""
    choices = [None, *([any_axis(rng, a)] * 3 if a.ndim else [])]
    if not single:
        choices += [some_axes(rng, a)] * 2 if a.ndim else [()]
    return f"axis={rng.choice(choices)}{maybe(rng, ', keepdims=True', 0.4)}"


def invoke(rng, name, a, options):
    is_method = not name.startswith("nan") and rng.random() < 0.6
    return f"{a}.{name}({options})" if is_method else f"np.{name}({a}, {options})"


# Elementwise.


def ufunc(rng, variables, name, operands):
    function = f"{'special' if name in FUNCTIONS[-5:] else 'np'}.{name}"
    listed = ", ".join(operands)
    dtype = maybe(rng, f", dtype={weighted(rng, DTYPES)}", 0.1)
    bound = f"elementwise({function}, [{listed}]{dtype})"
    if not dtype and rng.random() < 0.7:
        if symbol := (OPERATORS | COMPARISONS).get(name):
            return Line(f" {symbol} ".join(operands), bound)
        if name in PREFIXES:
            return Line(f"{PREFIXES[name]}({listed})", bound)
    return Line(f"{function}({listed}{dtype})", bound)


def binary(rng, variables):
    a = pick(rng, variables)
    operands = rng.sample([a.name, operand(rng, variables, a)], 2)
    return ufunc(rng, variables, rng.choice(BINARY), operands)


def unary(rng, variables):
    return ufunc(rng, variables, rng.choice(UNARY), [pick(rng, variables).name])


def function(rng, variables):
    return ufunc(rng, variables, rng.choice(FUNCTIONS), [pick(rng, variables).name])


def two_results(rng, variables):
    a = pick(rng, variables, REAL)
    call = rng.choice(
        [f"np.modf({a})", f"np.frexp({a})", f"divmod({a}, {operand(rng, variables, a)})"]
    )
    return Line(f"{call}[{rng.randrange(2)}]")


def outer(rng, variables):
    a, b, name = pick(rng, variables, rank=1), pick(rng, variables, rank=1), rng.choice(BINARY)
    require(a.count() * b.count([-1]) < 100_000)
    row = f"{b}[{'0, ' * (b.ndim - 1)}:]"
    if rng.random() < 0.3:
        return Line(
            f"np.outer({a}, {row})", f"elementwise(np.multiply, [{a}.reshape(-1, 1), {row}])"
        )
    return Line(f"np.{name}.outer({a}, {row})", f"elementwise(np.{name}, [{a}[..., None], {row}])")


def choice(rng, variables):
    a = pick(rng, variables)
    first, second = (mask(rng, variables, a) for _ in range(2))
    x, y = (operand(rng, variables, a) for _ in range(2))
    forms = [
        f"np.where({first}, {a}, {x})",
        f"np.where({first}, {x}, {a})",
        f"np.where({a}, {x}, {y})",
        f"np.select([{first}, {second}], [{a}, {x}], {scalar(rng)})",
    ]
    return Line(rng.choice(forms))


def clip(rng, variables):
    a = pick(rng, variables, REAL)
    ends = [operand(rng, variables, a) for _ in range(2)]
    text = invoke(rng, "clip", a, ", ".join("None" if rng.random() < 0.15 else x for x in ends))
    return Line(text, f"any_zero({text}, {a}, {', '.join(ends)})")


def compound(rng, variables):
    a = pick(rng, variables)
    forms = [
        f"np.round({a}, {rng.choice([0, 0, 1, 2, -1])})",
        f"np.nan_to_num({a}{maybe(rng, ', nan=2, posinf=9.5')})",
        f"np.{rng.choice(['isposinf', 'isneginf', 'isreal', 'iscomplex', 'fix'])}({a})",
        f"{a}.{rng.choice(['real', 'imag', 'conj()'])}",
    ]
    if a.dtype.kind != "c":
        forms.append(f"np.isclose({a}, {partner(rng, variables, a, REAL)}, 0.25)")
    return Line(rng.choice(forms))


def cast(rng, variables):
    a, dtype = pick(rng, variables), weighted(rng, DTYPES)
    form = rng.choice(["{}.astype({})", "{}.astype({}, copy=False)", "np.asarray({}, {})"])
    return Line(form.format(a, dtype), f"cast({a}, {dtype})")


# Reductions.


def total(rng, variables):
    a = pick(rng, variables, rank=rng.random() < 0.95)
    name = weighted(rng, {"sum": 8, "nansum": 1, "mean": 3, "nanmean": 1, "prod": 2, "nanprod": 1})
    options = over(rng, a) + maybe(rng, f", where={mask(rng, variables, a)}", 0.12)
    dtype = maybe(rng, f", dtype={weighted(rng, DTYPES)}", 0.15)
    require("mean" not in name or not dtype or "float" in dtype)
    require("nan" not in name or a.dtype.kind != "V")  # NumPy skips no NaN of bfloat16.
    if "mean" not in name:
        options += maybe(rng, ", initial=2", 0.1)
    again = f"lambda x: np.{name}(x, {options})"
    # An element is skipped for a NaN in either part, before a real `dtype` drops one of them.
    x = f"np.where(np.isnan({a}), np.nan, {a})" if "nan" in name and a.dtype.kind == "c" else a
    bound = f"total({again}, [{x}]{dtype}{', divides=True' * ('mean' in name)})"
    bound = f"product({again}, {x}{dtype})" if "prod" in name else bound
    return Line(invoke(rng, name, a, options + dtype), bound)


def extreme(rng, variables):
    a, name = pick(rng, variables, rank=1), rng.choice(["max", "min"] * 3 + ["nanmax", "nanmin"])
    start = f", initial={rng.choice(['1', '3', 's0'])}"
    extra = rng.choice([""] * 6 + [start, f"{start}, where={mask(rng, variables, a)}"])
    text = invoke(rng, name, a, over(rng, a) + extra)
    text = f"np.ptp({a}, {over(rng, a)})" if rng.random() < 0.12 else text
    return Line(text, f"any_zero({text}, {a}, s0)" if "s0" in text else f"any_zero({text}, {a})")


def position(rng, variables):
    a, name = (
        pick(rng, variables),
        rng.choice(["argmax", "argmin"] * 3 + ["nanargmax", "nanargmin"]),
    )
    return Line(invoke(rng, name, a, over(rng, a, single=True)))


def logical(rng, variables):
    a = pick(rng, variables, rank=1)
    names = ["logical_and", "logical_or", "logical_xor"]
    if a.dtype.kind in "biu":
        names += ["add", "multiply", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor", "gcd"]
    where = maybe(rng, f", where={mask(rng, variables, a)}", 0.15)
    forms = [
        invoke(rng, rng.choice(["any", "all"]), a, over(rng, a) + where),
        f"np.count_nonzero({a}, {over(rng, a)})",
        f"np.{rng.choice(names)}.reduce({a}, {over(rng, a)}{where})",
    ]
    return Line(rng.choice(forms))


def spread(rng, variables):
    a, name = pick(rng, variables, rank=1), rng.choice(["var", "std"])
    prefix = maybe(rng, "nan") if a.dtype.kind != "V" else ""
    options = over(rng, a) + maybe(rng, ", ddof=1")
    options += maybe(rng, f", where={mask(rng, variables, a)}", 0.1)
    bound = f"spread(lambda x: np.{prefix}var(x, {options}), {a}, {name == 'std'})"
    return Line(invoke(rng, prefix + name, a, options), bound)


def norm(rng, variables):
    a, order = pick(rng, variables, rank=1), rng.choice([2, 2, 2, 1, 3, 0, "np.inf", "-np.inf"])
    call = f"np.linalg.norm({{}}, {order}, {any_axis(rng, a)})"
    if rng.random() < 0.4:
        call = f"np.linalg.vector_norm({{}}, ord={order}, {over(rng, a)})"
    power = order if order in (2, 3) else 1
    return Line(call.format(a), f"norm(lambda x: {call.format('x')}, {a}, {power})")


def average(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = rng.randrange(a.ndim)
    weights = f"(np.arange({a}.shape[{axis}]) % 3 + 1).astype(np.float32)"
    call = f"np.average({{}}, {axis}, {weights})"
    return Line(call.format(a), f"total(lambda x: {call.format('x')}, [{a}], divides=True)")


def einsum(rng, variables):
    arrays = [pick(rng, variables) for _ in range(rng.choice([1, 2, 2, 2, 2, 3]))]
    letters, extents, terms = {}, {}, []
    for a in arrays:
        term = ""
        for axis, size in enumerate(a.sizes):
            known = [
                x for x in letters if letters[x] == size and (x not in term or rng.random() < 0.3)
            ]
            term += known[0] if known and rng.random() < 0.85 else chr(ord("a") + len(letters))
            letters[term[-1]], extents[term[-1]] = size, a.count([axis])
        terms.append(term)
    require(math.prod(extents.values()) < 100_000)
    kept = "".join(rng.sample(list(letters), rng.randint(0, min(len(letters), 3))))
    subscripts = repr(",".join(terms) + rng.choice([f"->{kept}"] * 5 + [""]))
    listed, optimize = ", ".join(map(str, arrays)), maybe(rng, ", optimize=True", 0.15)
    text = f"np.einsum({subscripts}, {listed}{optimize})"
    again = f"lambda *x: np.einsum({subscripts}, *x)"
    return Line(text, f"contraction({again}, [{listed}], {text})")


def dot(rng, variables):
    a = pick(rng, variables, rank=1)
    b = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)"
    require(a.count() * a.count(range(a.ndim - 1)) < 200_000)
    call, operands = rng.choice(
        [
            ("np.vecdot({}, {})", [a, b]),
            ("{} @ {}", [a, f"{b}.mT" if a.ndim > 1 else b]),
            ("np.trace({}, 1)", [a]),
        ]
    )
    again = f"lambda x, y=None: {call.format('x', 'y')}"
    text = call.format(*operands)
    return Line(text, f"contraction({again}, [{', '.join(map(str, operands))}], {text})")


def convolution(rng, variables):
    a, b = (pick(rng, variables, rank=1) for _ in range(2))
    operands = f"{a}.ravel(), {b}.ravel()[:{rng.choice([1, 2, 3, 5, 40])}]"
    name, mode = rng.choice(["convolve", "correlate"]), rng.choice(["full", "same", "valid"])
    text = f"np.{name}({operands}, {mode!r})"
    return Line(text, f"contraction(lambda x, y: np.{name}(x, y, {mode!r}), [{operands}], {text})")


def normalization(rng, variables):
    """A reduction that is spread again, without the witness that would have it stored."""
    a = pick(rng, variables, REAL, rank=1)
    options = f"{some_axes(rng, a)}, keepdims=True"
    if rng.random() < 0.5:
        return Line(f"{a} {rng.choice(['==', '<'])} {a}.{rng.choice(['max', 'min'])}({options})")
    bound = f"exact(total(lambda x: x.sum({options}), [{a}]))"
    return Line(f"{a} {rng.choice('-*/')} {a}.sum({options})", bound)


# Views, and operations that move elements.


def view(rng, variables):
    a = pick(rng, variables, rank=1)
    one, other = any_axis(rng, a), any_axis(rng, a)
    window = rng.choice([1, 2, 3])
    forms = [
        f"{a}.T",
        f"np.moveaxis({a}, {one}, {other})",
        f"{a}.swapaxes({one}, {other})",
        f"np.flip({a}, {rng.choice([None, one])})",
        f"np.expand_dims({a}, {one})",
        f"{a}.squeeze()",
        f"np.broadcast_to({a}, (2, *{a}.shape))",
        f"{a}.diagonal({rng.randint(-1, 1)}, {one}, {other})",
        f"np.rot90({a}, {rng.randint(1, 3)})",
        f"np.array_split({a}, 3, {one})[{rng.randrange(3)}]",
        f"np.atleast_{rng.randint(1, 3)}d({a})",
        *[f"np.lib.stride_tricks.sliding_window_view({a}, {window}, {one})"] * 2,
    ]
    return Line(rng.choice(forms))


def slicing(rng, variables):
    a = pick(rng, variables, rank=1)
    items = random_index(rng, a)[1:-1].split(", ")
    for extra in ("None", "..."):
        if rng.random() < 0.2:
            items.insert(rng.randint(0, len(items)), extra)
    return Line(f"{a}[{', '.join(items)}]")


def reshape(rng, variables):
    a = pick(rng, variables, rank=1)
    forms = [f"{a}.ravel()", f"{a}.flatten()", f"{a}.copy()", f"{a}.copy('F')"]
    return Line(rng.choice([*forms, *[statements.reshape(rng, [a]).text] * 6]))


def lookup(rng, variables):
    a = pick(rng, variables, rank=1)
    axis, last = rng.randrange(a.ndim), a.ndim - 1
    b = pick(rng, [*variables, a], "biu") if rng.random() < 0.7 else None
    require(b is None or a.count() * b.count() < 100_000 * a.count([axis]))
    fixed = [
        "[0, -1, 0]",
        f"range({a}.shape[{axis}] - 1, -1, -2)",
        "[[1], [0]]",
        f"{a}.argmax() % 2",
    ]
    index = positions(rng, variables, a, axis, b) if b else rng.choice(fixed)
    mode = rng.choice(["raise", "wrap", "clip"])
    forms = [*[f"{a}{along(axis, index)}"] * 2, f"np.take({a}, {index}, {axis}, mode={mode!r})"]
    if a.ndim > 1:
        first, second = (
            positions(rng, variables, a, at, b) if b else "[0, -1]" for at in (0, last)
        )
        forms += [f"{a}[{first}, ..., {second}]", f"{a}[0, ..., {second}]"]
        forms += [f"{a}[np.arange(len({a})), {a}.argmax(1)[{':' + ', 0' * (a.ndim - 2)}]]"]
    return Line(rng.choice(forms))


def _spread_positions(rng, variables, a, axis):
    return positions(
        rng, variables, a, axis, f"np.broadcast_to({mask(rng, variables, a)}, {a}.shape)"
    )


def lookup_along(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = any_axis(rng, a)
    choices = [f"{a}.argmin({axis}, keepdims=True)", _spread_positions(rng, variables, a, axis)]
    choices.append(f"np.argsort({a}, {axis}, kind='stable')")
    return Line(f"np.take_along_axis({a}, {rng.choice(choices)}, {axis})")


def join(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = rng.randrange(a.ndim)
    b = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)"
    cut = along(axis, rng.choice([":", "1:", ":1", "::-1", ":0"]))
    forms = [
        *[f"np.concatenate([{a}, {b}{cut}{maybe(rng, f', {a}')}], {axis})"] * 3,
        f"np.stack([{b}, {a}], {rng.randint(-1, a.ndim)})",
        f"np.{rng.choice(['hstack', 'vstack', 'dstack', 'column_stack'])}(({a}, {b}))",
        f"np.append({a}, {rng.choice([b, scalar(rng), f'{b}{cut}, {axis}'])})",
        f"np.array([{a}, {b}])",
    ]
    return Line(rng.choice(forms))


def pad(rng, variables):
    a = pick(rng, variables, rank=1)
    widths = [tuple(rng.choices([0, 0, 1, 2, 5], k=2)) for _ in range(a.ndim)]
    modes = ["", ", constant_values=3", ", constant_values=(1, 2)"]
    modes += [f", {mode!r}" for mode in ("edge", "reflect", "symmetric", "wrap")]
    return Line(f"np.pad({a}, {rng.choice([widths, widths, 1])}{rng.choice(modes)})")


def rearrange(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = any_axis(rng, a)
    either = rng.choice([axis, axis, None])
    forms = [
        f"np.roll({a}, {rng.choice([1, -1, 2, 9])}, {either})",
        f"np.roll({a}, (1, -2), (0, -1))",
        f"np.tile({a}, {rng.choice([2, (2, 1), (1, 3), (2, 1, 2), 0])})",
        f"np.repeat({a}, {rng.randint(0, 3)}, {either})",
        f"np.diff({a}, {rng.choice([1, 1, 2])}, {axis}{maybe(rng, ', prepend=1')})",
        f"np.{rng.choice(['tril', 'triu'])}({a}[:400], {rng.randint(-2, 2)})",
        f"np.diag({a}[:40], {rng.randint(-1, 1)})",
        f"np.delete({a}, {rng.choice([0, -1])}, {axis})",
    ]
    return Line(rng.choice(forms))


def factory(rng, variables):
    a, dtype = pick(rng, variables, rank=1), weighted(rng, DTYPES)
    n, m, fill = f"{a}.shape[-1]", f"min({a}.shape[0], 20)", scalar(rng)
    forms = [
        Line(f"np.{rng.choice(['zeros', 'ones'])}_like({a}{maybe(rng, f', {dtype}')})"),
        Line(f"np.zeros({a}.shape, {dtype})"),
        Line(f"np.full_like({a}, {fill})", f"cast({fill}, {a}.dtype)"),
        Line(f"np.full({a}.shape, {fill})"),
        Line(f"np.arange({n}{maybe(rng, f', dtype={dtype}', 0.5)})"),
        Line(f"np.arange({rng.choice([f'{n}, 0, -1', f'0, {n} / 2, 0.5', f'1, 3 * {n}, 3'])})"),
        Line(f"np.linspace(-1, {rng.choice(['2.5', 's1'])}, {n}{maybe(rng, ', endpoint=False')})"),
        Line(f"np.{rng.choice(['eye', 'tri'])}({m}, {n}, {rng.randint(-1, 1)}, {dtype})"),
        Line(f"np.mgrid[:{m}, :{n}][{rng.randrange(2)}]"),
        Line(f"np.meshgrid({a}.ravel()[:9], np.arange({m}))[{rng.randrange(2)}]"),
    ]
    return rng.choice(forms)


def host_op(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = any_axis(rng, a)
    forms = [
        Line(f"np.sort({a}, {axis}, kind='stable')"),
        Line(f"np.argsort({a}, {axis}, kind='stable')"),
    ]
    return rng.choice(forms)


def running(rng, variables):
    a = pick(rng, variables, rank=1)
    axis, name = any_axis(rng, a), rng.choice(["cumsum", "cumsum", "cumprod", "nancumsum"])
    exact = rng.choice(["add", "multiply", "bitwise_xor", "logical_and", "logical_or"])
    extreme = rng.choice(["maximum", "minimum", "fmax"])
    forms = [
        *[Line(invoke(rng, name, a, rng.choice([axis, None])))] * 2,
        Line(f"np.{exact}.accumulate({a}, {axis})"),
        Line(f"np.{extreme}.accumulate({a} + 0, {axis})"),  # With no zeros of two signs.
    ]
    return rng.choice(forms)


def compaction(rng, variables):
    a = pick(rng, variables, rank=1)
    chosen = full_mask(rng, variables, a)
    forms = [
        *[f"{a}[{chosen}]"] * 3,
        f"{a}[{chosen}.reshape(len({a}), -1).any(1)]",
        f"np.nonzero({a})[{rng.choice([0, -1])}]",
        f"np.flatnonzero({chosen})",
    ]
    return Line(rng.choice(forms))


def search(rng, variables):
    a, b = pick(rng, variables, "iuf", rank=1), pick(rng, variables, "iuf", rank=1)
    table = f"np.sort({b}.ravel()[:{rng.choice([2, 9, 300])}])"
    labels, starts = f"{a}.ravel().astype(np.uint8)", f"np.arange(len({a})) * 2 // 3"
    forms = [
        f"np.searchsorted({table}, {a}, {rng.choice(['left', 'right'])!r})",
        f"np.digitize({a}, {table}{maybe(rng, '[::-1]', 0.5)}, {rng.random() < 0.5})",
        f"np.interp({a}, {table}, {table}[::-1])",
        f"np.histogram({a}, {rng.choice([table, 1, 10, '23, (-2, 2.5)'])})[0]",
        f"np.bincount({labels}{maybe(rng, f', {labels} // 4', 0.5)})",
        f"np.add.reduceat({a} > 1, {starts})",
    ]
    return Line(rng.choice(forms))


# Writes.


def in_place(rng, variables):
    a, name = pick_writable(rng, variables), rng.choice([*OPERATORS, "add", "add", "multiply"])
    b = operand(rng, variables, a)
    if a.ndim and rng.random() < 0.4:
        index, axis = random_index(rng, a), rng.randrange(a.ndim)
        part, b = rng.choice(
            [
                (f"{a}{index}", f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape){index}"),
                (f"{a}{index}", scalar(rng)),
                (f"{a}{along(axis, '1:')}", f"{a}{along(axis, ':-1')}"),
                (f"{a}[{full_mask(rng, variables, a)}]", scalar(rng)),
            ]
        )
        bound = f"exact(elementwise(np.{name}, [{part}, {b}]))"
        return Line(f"{part} {OPERATORS[name]}= {b}", bound, a.name)
    return Line(
        f"{a} {OPERATORS[name]}= {b}", f"elementwise(np.{name}, [{a}, {b}], out={a})", a.name
    )


def into(rng, variables):
    a, name = pick_writable(rng, variables), rng.choice(BINARY + UNARY + FUNCTIONS[:8])
    operands = [rng.choice([a.name, partner(rng, variables, a)])]
    operands += [operand(rng, variables, a)] * (name in BINARY)
    listed = ", ".join(operands)
    options = f"out={a}" + maybe(rng, f", where={mask(rng, variables, a)}", 0.5)
    options += maybe(rng, f", dtype={weighted(rng, DTYPES)}", 0.1)
    bound = f"elementwise(np.{name}, [{listed}], {options})"
    return Line(f"np.{name}({listed}, {options})", bound, a.name)


def assign(rng, variables):
    a = pick_writable(rng, variables, rank=1)
    index, axis = random_index(rng, a), rng.randrange(a.ndim)
    b, number = partner(rng, variables, a), scalar(rng)
    whole, chosen = f"np.broadcast_to({b}, {a}.shape)", full_mask(rng, variables, a)
    one, other = rng.sample([along(axis, "1:"), along(axis, ":-1"), along(axis, ":0:-1")], 2)
    place, source = rng.choice(
        [
            ("[...]", b),
            *[(index, number), (index, f"{whole}{index}"), (f"[{chosen}]", number)] * 2,
            (one, f"{a}{other}"),
            (f"[{chosen}]", f"{whole}[{chosen}]"),
            (along(axis, "[0, -1]"), number),
        ]
    )
    bound = f"masking({a}, {chosen}) or " * (chosen in place) + f"assignment({a}{place}, {source})"
    return Line(f"{a}{place} = {source}", bound, a.name)


def update(rng, variables):
    a = pick_writable(rng, variables, rank=1)
    axis, number, b = any_axis(rng, a), scalar(rng), partner(rng, variables, a)
    indices = f"{a}.argmax({axis}, keepdims=True)"
    rows = f"np.arange(len({a}) + 2) * 3 % len({a})"
    forms = [
        (f"{a}.fill({number})", number),
        (f"np.copyto({a}, {b}{maybe(rng, f', where={mask(rng, variables, a)}.copy()', 0.5)})", b),
        (f"np.put_along_axis({a}, {indices}, {number}, {axis})", number),
        (f"np.fill_diagonal({a}, {number})", number),
        (f"np.putmask({a}, {full_mask(rng, variables, a)}.copy(), {number})", number),
        (f"np.add.at({a}, {rows}, {a}[0].copy())", "0"),
        (f"{a}.sort({axis}, kind='stable')", "0"),
        (f"np.nan_to_num({a}, copy=False)", "0"),
        (f"np.take({a}, np.arange({a}.shape[{axis}]) // 2, {axis}, out={a})", "0"),
        (f"np.round({a}, {rng.randint(-1, 1)}, out={a})", "0"),
        (f"np.cumsum({a}.copy(), {axis}, out={a})", "0"),
        (f"{a}[0], {a}[-1] = {a}[-1], {a}[0]", "0"),
        (f"for i in range(1, min(len({a}), 4)): {a}[i] {rng.choice('+-')}= {a}[i - 1]", "0"),
    ]
    text, source = rng.choice(forms)
    return Line(text, f"assignment({a}, {source})", a.name)


def scatter(rng, variables):
    """Some indices come twice, and half are negative."""
    a = pick_writable(rng, variables, rank=1)
    axis, number = rng.randrange(a.ndim), scalar(rng)
    size = f"{a}.shape[{axis}]"
    line = f"np.arange({size} + 2) * 3 % (2 * {size}) - {size}"
    items = [*["slice(None)"] * axis, rng.choice([line, f"({line})[:, None] // [1, 2]"])]
    index = f"({', '.join(items + ['-1'] * (axis + 1 < a.ndim and rng.random() < 0.4))},)"
    values = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)[{index}][::-1]"
    name, source = rng.choice(["add", "subtract", "bitwise_or"]), rng.choice([number, values])
    if rng.random() < 0.5:
        return Line(f"{a}[{index}] = {source}", f"assignment({a}[{index}], {source})", a.name)
    require(a.dtype.kind in "biu")  # A sum of floats may be taken in another order.
    return Line(f"np.{name}.at({a}, {index}, {source})", f"assignment({a}, {source})", a.name)


def reduce_into(rng, variables):
    a = pick_writable(rng, variables)
    b = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)"
    x = f"np.stack([{a}, {b}, {b}], -1)"
    name = rng.choice(["sum", "max", "any", "argmin"])
    bound = {
        "sum": f"cast({x}, {a}.dtype) or exact(total(lambda x: x.sum(-1), [{x}]))",
        "max": f"cast({x}, {a}.dtype) or exact(any_zero({x}, {x}))",
    }
    return Line(f"np.{name}({x}, -1, out={a})", bound.get(name), a.name)


RECIPES = {
    binary: 22,
    unary: 8,
    function: 3,
    two_results: 1,
    outer: 2,
    choice: 4,
    clip: 2,
    compound: 3,
    cast: 6,
    total: 7,
    extreme: 4,
    position: 3,
    logical: 3,
    spread: 2,
    norm: 1,
    average: 2,
    einsum: 3,
    dot: 1,
    convolution: 1,
    normalization: 3,
    view: 7,
    slicing: 7,
    reshape: 4,
    lookup: 6,
    lookup_along: 2,
    join: 4,
    pad: 2,
    rearrange: 5,
    factory: 3,
    host_op: 1,
    running: 3,
    compaction: 2,
    search: 3,
    in_place: 9,
    into: 6,
    assign: 7,
    update: 4,
    scatter: 3,
    reduce_into: 1,
}
