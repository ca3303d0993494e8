"""Random programs, as source text. A program grows by statements that NumPy has just run."""

import functools
import random
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from tests.fuzz.arguments import CALLS, weighted
from tests.fuzz.differential import bounds, values, verdict
from tests.fuzz.differential.inputs import DTYPES, dtype_of, numbers, random_inputs, source_of_call
from tests.fuzz.differential.recipes import RECIPES
from tests.fuzz.statements import Unfit, Variable, require

MAX_RANK = 5
MAX_ELEMENTS = 150_000
MISTAKE_CHANCE = 0.06  # That a statement which NumPy refuses is kept, as a program's last.

_HARNESS = (values, bounds, verdict)
_NAMES = {"special": special, **vars(values), **vars(bounds), **vars(verdict)}
_DTYPES = [dtype_of(name) for name in DTYPES]


@dataclass(frozen=True)
class Statement:
    text: str
    target: str  # The variable that it makes or writes.
    bound: str | None = None
    witness: str | None = None


@dataclass(frozen=True)
class Program:
    inputs: tuple
    scalars: dict  # For each scalar argument, its text in each call.
    statements: tuple = ()
    results: tuple = ()
    calls: tuple = CALLS

    @property
    def parameters(self):
        return [*(each.name for each in self.inputs), *self.scalars]

    def source(self):
        """The functions that `verdict.check` takes."""
        parameters, results = ", ".join(self.parameters), f"[{', '.join(self.results)}]"
        program, reference = (
            [f"def program({parameters}):"],
            [f"def reference(adopt, {parameters}):"],
        )
        for each in self.statements:
            program += [each.text]
            if each.witness:
                program += [f"{each.witness} = {each.target}.copy()"]
            if each.bound:
                adoption = f"{each.target} = adopt({each.witness!r}, {each.target}, bound)"
                reference += [f"bound = {each.bound}", each.text, adoption]
            else:
                reference += [each.text]
        witnesses = ", ".join(f"{x.witness!r}: {x.witness}" for x in self.statements if x.witness)
        program.append(f"return {results}, {{{witnesses}}}")
        reference.append(f"return {results}")
        calls = [source_of_call(self.inputs, self.scalars, call) for call in self.calls]
        return "\n\n\n".join(["\n    ".join(program), "\n    ".join(reference), *calls])

    def functions(self):
        names = dict(_NAMES)
        exec(compile(self.source(), "<random program>", "exec"), names)
        return names["program"], names["reference"], [names[f"call{at}"] for at in self.calls]

    def script(self, heading):
        """A file that needs only the installed packages, and fails as this program does."""
        texts = (Path(module.__file__).read_text(encoding="utf-8") for module in _HARNESS)
        harness = [re.sub(r"(?m)^from tests\..*\n", "", text) for text in texts]
        comment = "\n".join(f"# {line}" for line in heading.splitlines())
        calls = ", ".join(f"call{at}" for at in self.calls)
        ending = f'if __name__ == "__main__":\n    check(program, reference, [{calls}])\n'
        return "\n\n\n".join(
            [comment, "from scipy import special", self.source(), *harness, ending]
        )


def names_in(text):
    return set(re.findall(r"\b[vs]\d+\b", text))


def random_program(seed):
    """The program, and the recipes that it was made by."""
    rng = random.Random(seed)
    length = rng.choice([1, 2, 2, 3, 3, 3, 4, 4, 5, 7])
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        draft = _Draft(rng)
        while len(draft.recipes) < length and not draft.has_mistake:
            with suppress(Unfit):
                draft.extend(weighted(rng, RECIPES))
    return draft.finish(), draft.recipes


class _Draft:
    def __init__(self, rng):
        self.rng, self.recipes, self.has_mistake = rng, [], False
        self.program = Program(
            tuple(random_inputs(rng)), {f"s{at}": numbers(rng, 2) for at in (0, 1)}
        )
        self.variables = [self._variable(each.name) for each in self.program.inputs]

    @functools.cached_property
    def scopes(self):
        """Each call's variables. They are made afresh after a write that was not kept."""
        scopes = []
        for call in self.program.functions()[2]:
            scopes.append(_NAMES | dict(zip(self.program.parameters, call()[0], strict=True)))
            exec("\n".join(each.text for each in self.program.statements), scopes[-1])
        return scopes

    def _variable(self, name):
        found = [scope[name] for scope in self.scopes]
        require(all(isinstance(x, np.ndarray | np.generic) and x.dtype in _DTYPES for x in found))
        require(found[0].ndim == found[1].ndim <= MAX_RANK)
        variable = Variable(name, found)
        require(variable.count() <= MAX_ELEMENTS)
        variable.is_writable = all(isinstance(x, np.ndarray) and x.flags.writeable for x in found)
        return variable

    def extend(self, recipe):
        """Add a statement, or raise `Unfit` and change nothing."""
        line = recipe(self.rng, self.variables)
        target = line.target or f"v{len(self.variables)}"
        text = line.text if line.target else f"{target} = {line.text}"
        try:
            is_inexact, has_mistake = self._try(text, line.bound)
            if has_mistake:
                require(self.rng.random() < MISTAKE_CHANCE)
            elif not line.target:
                variable = self._variable(target)
                is_empty = all(x.size == 0 for x in variable.values)
                require(not is_empty or self.rng.random() < 0.2)  # What follows tests little.
                self.variables.append(variable)
        except Unfit:
            if line.target:
                del self.scopes
            raise
        for variable in self.variables:
            variable.is_read |= variable.name in names_in(line.text)
            variable.is_read &= variable.name != target
        witness = f"w{len(self.recipes)}" if is_inexact else None
        statements = (*self.program.statements, Statement(text, target, line.bound, witness))
        self.program, self.has_mistake = replace(self.program, statements=statements), has_mistake
        self.recipes.append(recipe)

    def _try(self, text, bound):
        """Run a statement in each call. Does it need a witness, and does NumPy refuse it?"""
        is_inexact = has_mistake = False
        for scope in self.scopes:
            try:
                is_inexact |= bool(bound and eval(bound, scope))
                has_bound = True
            except bounds.Unspecified as reason:
                raise Unfit from reason
            except Exception:
                has_bound = False
            try:
                exec(text, scope)
            except Exception:
                has_mistake = True
            else:
                require(has_bound)
        return is_inexact, has_mistake

    def finish(self):
        """Return what nothing has read, and some of the rest. Only used arguments are passed."""
        program, rng = self.program, self.rng
        arguments = len(program.inputs)
        witnessed = {each.target for each in program.statements if each.witness}
        results = [
            each.name
            for at, each in enumerate(self.variables)
            if (at >= arguments and not each.is_read and each.name not in witnessed)
            or rng.random() < 0.1
        ]
        return replace(program, results=tuple(results))
