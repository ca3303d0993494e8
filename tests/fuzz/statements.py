"""Recipes for one line of a random program. A line never names a size, so it suits every call.

A value is *exact* if every correct compiler gives NumPy's bits for it. Any other value carries a
bound on its absolute error, and never reaches a comparison, an integer, an index or a write.
"""

import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.arguments import DTYPES, MAX_ELEMENTS


class Unfit(Exception):
    """The line does not suit the program so far."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass
class Variable:
    name: str
    values: list  # What it holds now, in each call.
    error: float = 0.0
    is_view: bool = False
    is_writable: bool = False
    is_read: bool = False

    def __str__(self):
        return self.name

    @property
    def dtype(self):
        return self.values[0].dtype

    @property
    def ndim(self):
        return self.values[0].ndim

    @property
    def sizes(self):
        """For each axis, its size in each call."""
        return list(zip(*(value.shape for value in self.values), strict=True))

    @property
    def peak(self):
        return max(float(np.abs(value).max(initial=0)) for value in self.values)

    def count(self, axes=None):
        """The most elements along `axes` in any call, with an empty axis counted as 1."""
        axes = range(self.ndim) if axes is None else axes
        return max(math.prod(value.shape[axis] or 1 for axis in axes) for value in self.values)

    def sums_exactly(self, axes):
        """Whether no partial sum rounds, in any order, even of differences of these values."""
        if self.dtype.kind != "f":
            return True
        are_quarters = all((value * 4 % 1 == 0).all() for value in self.values)
        return not self.error and are_quarters and self.count(axes) * self.peak < 2**20


@dataclass
class Line:
    text: str  # An expression, or with `target` a statement.
    gain: float = 1  # The factor by which the errors of the operands can grow.
    rounding: float = 0  # The error that it adds even to exact operands, in machine epsilons.
    target: Variable | None = None
    view_of: Variable | None = None
    is_writable: bool = False


def pick(rng, variables, kinds="bif", rank=0, exact=False):
    """A variable of at least this rank. Recent ones are likelier, which makes long chains."""
    fit = [
        variable
        for variable in variables
        if variable.dtype.kind in kinds and variable.ndim >= rank and not (exact and variable.error)
    ]
    require(fit)
    weights = [
        (at + 1) * (1 if each.is_read else 4) * (1 + each.ndim) for at, each in enumerate(fit)
    ]
    return rng.choices(fit, weights)[0]


def partner(rng, variables, a, **conditions):
    """Another variable, and a view of it that broadcasts against `a`."""
    b = pick(rng, [each for each in variables if each is not a] or variables, **conditions)
    if not b.ndim:
        return b, b.name
    places, index = [], []
    for size in b.sizes:
        free = [at for at in range(a.ndim) if a.sizes[at] == size and at not in places]
        places += free[:1]
        index.append(":" if free else "-1")
    text = f"{b}[{', '.join(index)}]" if "-1" in index else b.name
    if places != sorted(places):
        text += f".transpose({np.argsort(places).tolist()})"
    spread = [":" if at in places else "None" for at in range(min(places, default=a.ndim), a.ndim)]
    return b, f"{text}[{', '.join(spread)}]" if "None" in spread else text


def constant(rng):
    return rng.choice(["s", "s", "2", "3", "-1", "0.5"])


def some_axes(rng, a):
    return tuple(sorted(rng.sample(range(a.ndim), rng.choice([1, rng.randint(1, a.ndim)]))))


def along(axis, item):
    return f"[{':, ' * axis}{item}]"


def random_index(rng, a):
    forward = ["1:", ":-1", "1:-1", "2:", ":3", "-2:", "::2", "1::3", "::5"]
    backward = ["::-1", "::-1", "-2::-1", "::-2", ":0:-3"]
    choices = [*forward, *backward, "0", "-1", *[":"] * 7]
    return f"[{', '.join(rng.choice(choices) for _ in range(rng.randint(1, a.ndim)))}]"


# Elementwise.


def arithmetic(rng, variables):
    a = pick(rng, variables)
    b, other = partner(rng, variables, a)
    form = rng.choice(["{} + {}", "{} - {}", "{} * {}", "np.maximum({}, {})", "np.minimum({}, {})"])
    gain = a.peak + b.peak + 1 if "*" in form else 1
    return Line(form.format(*rng.sample([a, other], 2)), gain)


def with_constant(rng, variables):
    return Line(f"{pick(rng, variables)} {rng.choice('+-*')} {constant(rng)}", gain=3)


def unary(rng, variables):
    form = rng.choice(["-{}", "abs({})", "np.clip({}, -2, 3)"])
    return Line(form.format(pick(rng, variables, "if")))


def discontinuous(rng, variables):
    a = pick(rng, variables, exact=True)
    _, b = partner(rng, variables, a, kinds=a.dtype.kind, exact=True)
    forms = {
        "b": [f"~{a}", f"{a} & {b}", f"{a} ^ {b}"],
        "i": [f"{a} // {b}", f"{a} % 3", f"{a} ^ {b}", f"{a} >> 1"],
        "f": [f"{a} / (abs({b}) + 1)", f"np.sqrt(abs({a}))", f"np.floor({a} * 0.5)"],
    }
    return Line(rng.choice([*forms[a.dtype.kind], f"{a} {rng.choice(['<', '>=', '=='])} {b}"]))


def transcendental(rng, variables):
    form = rng.choice(["np.tanh({})", "np.sin({})", "np.cos({})", "np.exp(-abs({}))"])
    return Line(form.format(pick(rng, variables, "f")), rounding=8)


def where(rng, variables):
    a = pick(rng, variables)
    test, condition = partner(rng, variables, a, exact=True)
    other = rng.choice([partner(rng, variables, a)[1], constant(rng)])
    return Line(f"np.where({condition}{'' if test.dtype == bool else ' > 0'}, {a}, {other})")


def cast(rng, variables):
    dtype = rng.choice(DTYPES)
    return Line(f"{pick(rng, variables, exact='float' not in dtype)}.astype(np.{dtype})")


def outer(rng, variables):
    a, b = pick(rng, variables, rank=1), pick(rng, variables, rank=1)
    require(a.count() * b.count([-1]) <= MAX_ELEMENTS)
    row = f"{b}[{'0, ' * (b.ndim - 1)}:]" if b.ndim > 1 else b
    return Line(f"{a}[..., None] {rng.choice('+-')} {row}")


# Reductions.


def _reduction_call(rng, a, axes):
    keepdims = ", keepdims=True" if rng.random() < 0.4 else ""
    return f"(axis={None if len(axes) == a.ndim else axes}{keepdims})"


def total(rng, variables):
    a = pick(rng, variables, rank=1)
    axes = some_axes(rng, a)
    count = a.count(axes)
    rounding = 0 if a.sums_exactly(axes) else count * count * a.peak
    return Line(f"{a}.sum{_reduction_call(rng, a, axes)}", count, rounding)


def extreme(rng, variables):
    a = pick(rng, variables, rank=1)
    name = rng.choice(["any", "all"] if a.dtype == bool else ["max", "min"])
    return Line(f"{a}.{name}{_reduction_call(rng, a, some_axes(rng, a))}")


def peak_to_peak(rng, variables):
    a = pick(rng, variables, "if", rank=1)
    return Line(f"np.ptp({a}, {_reduction_call(rng, a, some_axes(rng, a))[1:]}", gain=2)


def statistic(rng, variables):
    name, power = rng.choice([("mean", 1), ("var", 2)])
    a = pick(rng, variables, "if", rank=1, exact=name == "var")
    axes = some_axes(rng, a)
    rounding = (a.count(axes) + 4) * a.peak**power
    return Line(f"{a}.{name}{_reduction_call(rng, a, axes)}", rounding=rounding)


def exact_normalization(rng, variables):
    a = pick(rng, variables, "if", rank=1, exact=True)
    axes = some_axes(rng, a)
    require(a.sums_exactly(axes))
    these, those = (f"({each}, keepdims=True)" for each in (axes, some_axes(rng, a)))
    forms = [
        f"{a} - {a}.max{these}",
        f"{a} * 2 - {a}.sum{these}",
        f"{a} / (abs({a}).sum{these} + 1)",
        f"{a} + ({a} - {a}.min{these}).sum{these}",
        f"{a} - {a}.sum{these} + {a}.max{those}",
    ]
    return Line(rng.choice(forms))


def normalization(rng, variables):
    a = pick(rng, variables, "f", rank=1, exact=True)
    axes = some_axes(rng, a)
    these = f"({axes}, keepdims=True)"
    forms = [
        f"(e := np.exp({a} - {a}.max{these})) / e.sum{these}",
        f"({a} - {a}.mean{these}) / np.sqrt({a}.var{these} + 1)",
        f"{a} / np.sqrt(({a} * {a}).mean{these} + 1)",
    ]
    return Line(rng.choice(forms), rounding=2 * (a.count(axes) + 8) * max(a.peak, 1))


# Views, and ops that move elements.


def transpose(rng, variables):
    a = pick(rng, variables, rank=2)
    return Line(rng.choice([f"{a}.T", f"np.moveaxis({a}, 0, -1)", f"{a}.mT"]), view_of=a)


def plus_transpose(rng, variables):
    a = pick(rng, variables, rank=2)
    if a.sizes == a.sizes[::-1]:
        return Line(f"{a} + {a}.T")
    return Line(f"(q := {a}[..., : {a}.shape[-2], : {a}.shape[-1]]) + q.mT")


def reshape(rng, variables):
    a = pick(rng, variables, rank=1)
    at, factor = rng.randrange(a.ndim), rng.choice([2, 3, 4, 16])
    size, before = f"{a}.shape[{at}]", f"*{a}.shape[:{at}], " if at else ""
    trimmed = f"{a}{along(at, f': {size} // {factor} * {factor}')}"
    parts = ", ".join(rng.sample([f"{size} // {factor}", str(factor)], 2))
    forms = [
        f"{a}.reshape(-1)",
        f"{a}.reshape({a}.shape[::-1])",
        f"{a}.reshape({before}1, *{a}.shape[{at}:])",
        f"{a}.reshape({before}{size} * {a}.shape[{at + 1}], *{a}.shape[{at + 2}:])",
        *[f"{trimmed}.reshape({before}{parts}, *{a}.shape[{at + 1}:])"] * 2,
    ]
    return Line(rng.choice(forms), view_of=a)


def slicing(rng, variables):
    a = pick(rng, variables, rank=1)
    return Line(f"{a}{random_index(rng, a)}", view_of=a)


def stencil(rng, variables):
    a = pick(rng, variables, "if", rank=1)
    axis = rng.randrange(a.ndim)
    left, right = rng.choice([("1:", ":-1"), ("2:", ":-2"), (":", "::-1"), (":-1:2", "1::2")])
    return Line(f"{a}{along(axis, left)} - {a}{along(axis, right)}")


def repeat(rng, variables):
    a = pick(rng, variables, rank=1)
    return Line(f"np.broadcast_to({a}, (3, *{a}.shape)).copy()")


def concatenate(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = rng.randrange(a.ndim)

    def other_sizes(variable):
        return [size if at != axis else None for at, size in enumerate(variable.sizes)]

    fit = [each for each in variables if other_sizes(each) == other_sizes(a)]
    cuts = ["", "", "", along(axis, "1:"), along(axis, ":1"), along(axis, "::-1")]
    pieces = [a.name, *(f"{rng.choice(fit)}{rng.choice(cuts)}" for _ in range(rng.randint(1, 2)))]
    rng.shuffle(pieces)
    return Line(f"np.{rng.choice(['concatenate'] * 3 + ['stack'])}([{', '.join(pieces)}], {axis})")


def pad(rng, variables):
    a = pick(rng, variables, rank=1)
    widths = [tuple(rng.choices([0, 0, 0, 1, 2, 9], k=2)) for _ in range(a.ndim)]
    return Line(f"np.pad({a}, {widths}, constant_values={rng.choice([0, 1, -3])})")


def lookup(rng, variables):
    a, b = pick(rng, variables, rank=1), pick(rng, variables, rank=1, exact=True)
    axis = rng.choice([0, rng.randrange(a.ndim)])
    require(0 not in a.sizes[axis])
    require(a.count([at for at in range(a.ndim) if at != axis]) * b.count() <= MAX_ELEMENTS)
    size = f"{a}.shape[{axis}]"
    indices = f"{b}.astype(np.{rng.choice(['int32', 'int64'])}) * 7 % (2 * {size}) - {size}"
    return Line(f"np.take({a}, {indices}, {axis})" if axis else f"{a}[{indices}]")


def lookup_along(rng, variables):
    a = pick(rng, variables, rank=1)
    _, b = partner(rng, variables, a, exact=True)
    axis = rng.randrange(a.ndim)
    require(0 not in a.sizes[axis])
    size, cut = f"{a}.shape[{axis}]", along(rng.randrange(a.ndim), rng.choice([":", ":1"]))
    spread = f"np.broadcast_to({b}, {a}.shape){cut}"
    indices = f"{spread}.astype(np.int32) * 7 % (2 * {size}) - {size}"
    return Line(f"np.take_along_axis({a}, {indices}, {axis})")


def positions(rng, variables):
    a = pick(rng, variables, rank=1)
    axis = rng.randrange(a.ndim)
    forms = [f"{a} + np.arange({a}.shape[{axis}])[:{', None' * (a.ndim - axis - 1)}]"]
    if a.ndim > 1:
        forms += [f"np.{name}({a}, {rng.randint(-2, 2)})" for name in ("tril", "triu")]
    return Line(rng.choice(forms))


# What the passes simplify.


def repetition(rng, variables):
    """One expression twice, times numbers that may or may not be equal."""
    recipe = rng.choice([arithmetic, with_constant, transcendental, total, normalization, lookup])
    line = recipe(rng, variables)
    numbers = rng.choice([("2", "2"), ("2", "2"), ("2", "3"), ("s", "s"), ("s", "2")])
    one, other = (f"abs(({line.text}) * {number})" for number in numbers)
    return Line(f"{one} + {other}", 3 * line.gain, 6 * line.rounding)


def detour(rng, variables):
    a = pick(rng, variables, rank=1, exact=True)
    forms = [
        f"{a}.astype(np.{rng.choice(DTYPES)}).astype(np.{rng.choice([a.dtype.name, *DTYPES])})",
        f"np.moveaxis({a}.copy().T, 0, -1).copy()",
        f"{a}[None].squeeze(0) + (np.full({a}.shape, 3) * 2).astype({a}.dtype)",
    ]
    return Line(rng.choice(forms))


# Writes. Only arrays of a known layout are written, since the front end must be able to tell
# whether a reshape of one is a view.


def temporary(rng, variables):
    a = pick(rng, variables, rank=1, exact=True)
    forms = [f"{a}.copy()", f"{a}.copy()", f"np.zeros({a}.shape, {a}.dtype)"]
    return Line(rng.choice(forms), is_writable=True)


def write(rng, variables):
    a = pick(rng, [each for each in variables if each.is_writable], rank=1)
    _, b = partner(rng, variables, a, exact=True)
    index, axis = random_index(rng, a), rng.randrange(a.ndim)
    assign = rng.choice(["=", "=", "+=", "*="])
    forms = [
        f"{a} += {b}",
        f"{a}{index} {assign} {constant(rng)}",
        f"{a}{index} {assign} np.broadcast_to({b}, {a}.shape){index}",
        f"{a}{index} {assign} ({a} + {b}){index}",
        f"{a}{along(axis, '1:')} {assign} {a}{along(axis, ':-1')}",
        f"{a}[{a} > 1] = {constant(rng)}",
    ]
    return Line(rng.choice(forms), target=a)


RECIPES = {
    arithmetic: 10,
    with_constant: 3,
    unary: 2,
    discontinuous: 4,
    transcendental: 1,
    where: 3,
    cast: 3,
    outer: 2,
    total: 8,
    extreme: 4,
    peak_to_peak: 2,
    statistic: 2,
    exact_normalization: 6,
    normalization: 3,
    transpose: 4,
    plus_transpose: 2,
    reshape: 7,
    slicing: 5,
    stencil: 3,
    repeat: 1,
    concatenate: 4,
    pad: 3,
    lookup: 3,
    lookup_along: 3,
    positions: 3,
    repetition: 4,
    detour: 2,
    temporary: 3,
    write: 8,
}
