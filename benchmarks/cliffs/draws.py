"""Draws a program and its arrays from a seed, and lists the simpler ones next to it."""

import contextlib
import math
import random
import re
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.cliffs import numpy_steps, torch_steps
from benchmarks.cliffs.steps import Step

LIBRARIES = {"numpy": numpy_steps, "torch": torch_steps}
_DTYPES = {
    "numpy": {"float32": 8, "float64": 8, "float16": 1, "int64": 2, "int32": 2, "int16": 1},
    "torch": {"float32": 14, "float64": 2, "bfloat16": 2, "int64": 2, "int32": 1},
}
_BYTES = {"uint8": 1, "bool": 1}
_LAYOUTS = {"C": 12, "F": 2, "permuted": 2, "window": 2, "stepped": 1}
_GROUP_WEIGHTS = 5, 4, 3, 2, 2, 2, 2
_DENSITIES = 0.5, 0.5, 0.99, 0.05, 0.001
_MIN_ELEMENTS, _MAX_ELEMENTS = 2**12, 2**22
_MAX_FLOPS = 2**31


class Unfit(Exception):
    """The uncompiled code does not run, or is too large."""


class Use(NamedTuple):
    step: Step
    axis: int
    n: int
    k: int
    density: float
    """Of its masks."""


class Draw(NamedTuple):
    library: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    uses: tuple[Use, ...]


class Program(NamedTuple):
    source: str
    arguments: list
    flops: int

    def function(self):
        exec(self.source, names := {})
        return names["program"]


def draw(seed, library):
    """The first for this seed whose uncompiled code runs, and its program."""
    rng = random.Random(f"{library} {seed}")
    groups = LIBRARIES[library].STEPS
    while True:
        chosen = rng.choices(groups, _GROUP_WEIGHTS, k=rng.choice([1, 1, 2, 3, 5]))
        uses = [
            Use(rng.choice(x), rng.randrange(12), _side(rng, 1024), rng.randint(2, 4), density)
            for x, density in zip(chosen, rng.choices(_DENSITIES, k=5), strict=False)
        ]
        dtype, layout = _pick(rng, _DTYPES[library] | _BYTES), _pick(rng, _LAYOUTS)
        found = Draw(library, _shape(rng), dtype, layout, tuple(uses))
        with contextlib.suppress(Unfit):
            return found, build(found)


def _pick(rng, weights):
    return rng.choices(list(weights), weights.values())[0]


def _side(rng, most):
    """Half are ragged."""
    size = 2 ** rng.uniform(0, math.log2(most))
    return round(size) if rng.random() < 0.5 else 2 ** round(math.log2(size))


def _shape(rng):
    left = 2 ** rng.uniform(math.log2(_MIN_ELEMENTS), math.log2(_MAX_ELEMENTS))
    sides = []
    for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3])):
        sides.append(_side(rng, min(left, 1024)))
        left = max(left / sides[-1], 1)
    sides.append(round(left))
    rng.shuffle(sides)
    return tuple(sides)


def simpler(given):
    """The draws that lack one thing which this one has."""
    uses, shape = given.uses, given.shape
    for at in range(len(uses) if len(uses) > 1 else 0):
        yield given._replace(uses=uses[:at] + uses[at + 1 :])
    if given.layout != "C":
        yield given._replace(layout="C")
    if given.dtype != "float32":
        yield given._replace(dtype="float32")
    for at in range(len(shape) - 1):
        yield given._replace(shape=(*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]))
    if (even := tuple(2 ** round(math.log2(n)) for n in shape)) != shape:
        yield given._replace(shape=even)


def build(given):
    """Each step is run as it is added, since its operands' shapes follow from its input's."""
    arrays, prelude = _Arrays(given), LIBRARIES[given.library].PRELUDE
    exec(prelude, modules := {})
    arguments, lines, flops = {"y": (y := arrays.like(*given.shape))}, [], 0
    for at, (step, axis, n, k, arrays.density) in enumerate(given.uses):
        arrays.dtype = _name(y)
        if _kind(arrays.dtype) not in step.kinds or y.ndim < step.rank or 0 in y.shape:
            raise Unfit
        numbers = {"axis": axis % y.ndim, "n": n, "k": k, "shape": tuple(y.shape)}
        numbers["size"] = math.prod(y.shape)
        if (flops := flops + eval(step.flops, numbers)) > _MAX_FLOPS:
            raise Unfit
        text = step.text.format(**numbers)
        for name, expression in step.operands:
            arguments[f"{name}{at}"] = eval(expression, numbers | arrays.makers())
            text = re.sub(rf"(?<![\w.']){name}\b(?!->|\.\.\.|,\.\.\.)", f"{name}{at}", text)
        try:
            with warnings.catch_warnings(action="ignore"):
                exec(text, names := modules | arguments | {"y": y})
        except (TypeError, ValueError, RuntimeError, IndexError) as error:
            raise Unfit from error
        if math.prod(np.shape(y := names["y"])) > 4 * _MAX_ELEMENTS:
            raise Unfit
        lines += text.split("; ")
    body = "".join(f"    {line}\n" for line in [*lines, "return y"])
    source = f"{prelude}\ndef program({', '.join(arguments)}):\n{body}"
    return Program(source, list(arguments.values()), flops)


def describe(given):
    """One line, with the operands' shapes."""
    program = build(given)
    header, *lines, _ = program.source.partition("def program(")[2].splitlines()
    shapes = (
        f"{name}[{'x'.join(map(str, x.shape))}]"
        for name, x in zip(header[:-2].split(", "), program.arguments, strict=True)
    )
    masks = [f"masks {x.density:g}" for x in given.uses if "m" in dict(x.step.operands)]
    setting = ", ".join([given.library, given.dtype, given.layout, *masks, " ".join(shapes)])
    return f"{setting}: `{'; '.join(map(str.strip, lines))}`"


def _kind(dtype):
    return "f" if "float" in dtype else "i" if "int" in dtype else dtype[0]


class _Arrays:
    """Makes operands in the dtype that `y` has by now."""

    def __init__(self, given):
        self._rng, self._given = np.random.default_rng(0), given
        self.dtype, self.density = given.dtype, given.uses[0].density

    def makers(self):
        makers = self.like, self.dense, self.weights, self.mask, self.indices, self.distinct
        return {maker.__name__: maker for maker in makers}

    def like(self, *shape):
        return self._laid_out(self.dense(*shape))

    def dense(self, *shape, scale=1.0):
        if (size := math.prod(shape)) > 2 * _MAX_ELEMENTS:
            raise Unfit
        uniform = self._rng.random(size, np.float32).reshape(shape)
        values = {"f": lambda: (uniform * 4 - 2) * scale, "i": lambda: uniform * 100}
        kind = _kind(self.dtype)
        return self._own(values[kind]() if kind in values else uniform < self.density, self.dtype)

    def weights(self, *shape):
        return self.dense(*shape, scale=max(shape[-2:]) ** -0.5)

    def mask(self, *shape):
        return self._laid_out(self._own(self._rng.random(shape, np.float32) < self.density, "bool"))

    def indices(self, limit, *shape):
        return self._own(self._rng.integers(0, limit, shape), "int64")

    def distinct(self, limit, count):
        return self._own(self._rng.permutation(limit)[:count], "int64")

    def _own(self, array, dtype):
        if self._given.library == "numpy":
            return array.astype(dtype)
        import torch

        return torch.from_numpy(array).to(getattr(torch, dtype), copy=True)

    def _laid_out(self, x):
        """The same elements, in a new array."""
        layout, shape = self._given.layout, tuple(x.shape)
        order = {"F": [*range(x.ndim)][::-1], "permuted": [*range(1, x.ndim), 0]}.get(layout)
        if order:
            whole = self._own(np.zeros([shape[at] for at in order], bool), _name(x))
            view = (whole.transpose if isinstance(x, np.ndarray) else whole.permute)(
                np.argsort(order).tolist()
            )
        elif layout == "C":
            return x
        else:
            step, edge = (2, 0) if layout == "stepped" else (1, 3)
            whole = self._own(np.zeros([*shape[:-1], step * shape[-1] + edge], bool), _name(x))
            view = whole[..., edge::step]
        view[...] = x
        return view


def _name(x):
    return str(getattr(x, "dtype", "object")).removeprefix("torch.")
