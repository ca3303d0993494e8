"""Random NumPy functions.

A program grows line by line. Each new line is run by NumPy at the sizes of every call, and is
kept only if it works at all of them and leaves results that can be compared sharply.
"""

import random
import re
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from tests.fuzz.arguments import DTYPES, MAX_ELEMENTS, random_arguments, weighted
from tests.fuzz.statements import RECIPES, Unfit, Variable, require

MAX_RANK = 4
MAX_MAGNITUDE = 2**22  # Casts to int32 stay defined.
MAX_RELATIVE_ERROR = 1e-3  # A looser bound could hide a wrong answer.
SCALARS = (3, -2, 2, -3)  # The argument `s`, in each call.


@contextmanager
def quietly():
    """NumPy warns of means of nothing and of division by zero, and kernels do not."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


@dataclass(frozen=True)
class Program:
    arguments: list
    source: str
    tolerances: list  # For each result, the absolute error allowed. Most are 0.
    recipes: list

    def function(self):
        namespace = {"np": np}
        exec(compile(self.source, "<random program>", "exec"), namespace)
        return namespace["program"]

    def make_arguments(self, call):
        """New arguments for one call, and the memory under each of the arrays."""
        arrays, memories = zip(*(argument.make(call) for argument in self.arguments), strict=True)
        return (*arrays, SCALARS[call]), memories

    def __str__(self):
        return "\n".join([*(f"# {argument}" for argument in self.arguments), self.source])


def random_program(seed, calls=2):
    rng = random.Random(seed)
    draft = _Draft(rng, calls)
    length = rng.choice([1, 2, 3, 3, 4, 4, 5, 6, 8])
    while len(draft.lines) < length:
        with suppress(Unfit), quietly():
            draft.extend(weighted(rng, RECIPES))
    return draft.finish()


class _Draft:
    def __init__(self, rng, calls):
        self.rng, self.calls = rng, calls
        self.arguments = random_arguments(rng, calls)
        self.lines, self.recipes = [], []
        scopes = self._run([])
        self.variables = [
            Variable(each.name, values, is_view=True, is_writable=values[0].flags.writeable)
            for each in self.arguments
            for values in [[scope[each.name] for scope in scopes]]
        ]

    def extend(self, recipe):
        """Add a line, or raise `Unfit` and change nothing."""
        line = recipe(self.rng, self.variables)
        name = line.target.name if line.target else f"v{len(self.variables)}"
        text = line.text if line.target else f"{name} = {line.text}"
        scopes = self._run([*self.lines, text])
        result = Variable(name, [scope[name] for scope in scopes])
        require(result.dtype.name in DTYPES and result.peak <= MAX_MAGNITUDE)
        require(all(np.isfinite(value).all() for value in result.values))
        require(result.ndim <= MAX_RANK and result.count() <= 2 * MAX_ELEMENTS)

        numbers = re.findall(r"\bv(\d+)\b(?!\.shape|\.dtype)", line.text)
        operands = [self.variables[int(number)] for number in numbers]
        if _is_empty(result) and not any(map(_is_empty, operands)):
            require(self.rng.random() < 0.1)  # What follows an empty array tests little.
        inherited = line.gain * sum(operand.error for operand in operands)
        if inherited or line.rounding:
            epsilon = float(np.finfo(result.dtype).eps)
            result.error = inherited + epsilon * (line.rounding + 2 * result.peak)
            require(result.error <= MAX_RELATIVE_ERROR * max(result.peak, 1))

        for variable in self.variables:
            variable.values = [scope[variable.name] for scope in scopes]
        for operand in operands:
            operand.is_read = True
        if line.target:
            line.target.is_read = False
        else:
            result.is_view = line.view_of is not None
            result.is_writable = line.view_of.is_writable if line.view_of else line.is_writable
            self.variables.append(result)
        self.lines.append(text)
        self.recipes.append(recipe)

    def finish(self):
        """Return what nothing has read, and some of the rest, each in an array of its own."""
        made = self.variables[len(self.arguments) :]
        results = [each for each in made if not each.is_read or self.rng.random() < 0.15]
        items = "".join(f"{each}.copy(), " if each.is_view else f"{each}, " for each in results)
        header = f"def program({', '.join(argument.name for argument in self.arguments)}, s):"
        source = "\n    ".join([header, *self.lines, f"return ({items.rstrip()})"])
        return Program(self.arguments, source, [each.error for each in results], self.recipes)

    def _run(self, lines):
        """Each call's variables after `lines`. It starts afresh, since a line may write."""
        scopes = []
        for call in range(self.calls):
            scope = {argument.name: argument.make(call)[0] for argument in self.arguments}
            try:
                exec("\n".join(lines), {"np": np, "s": SCALARS[call]}, scope)
            except (IndexError, TypeError, ValueError) as refusal:
                raise Unfit from refusal
            scopes.append(scope)
        return scopes


def _is_empty(variable):
    return any(value.size == 0 for value in variable.values)
