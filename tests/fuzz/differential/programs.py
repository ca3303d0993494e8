"""Random programs, as source text. A program grows by statements that NumPy has just run."""

import copy
import functools
import math
import random
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from tests.fuzz.arguments import weighted
from tests.fuzz.differential import bounds, formulas, recipes, sizes, values, verdict
from tests.fuzz.differential.calls import CALLS, LEADING, random_calls
from tests.fuzz.differential.inputs import (
    CAPTURED,
    DTYPES,
    dtype_of,
    random_inputs,
    random_scalars,
    source_of_call,
)
from tests.fuzz.statements import Unfit, Variable, require

RECIPES = recipes.RECIPES | sizes.RECIPES | formulas.RECIPES
MAX_RANK = 5
MAX_ELEMENTS = 150_000
MISTAKE_CHANCE = 0.06  # That a statement which NumPy refuses is kept, as a program's last.
LOSS_CHANCE = 0.5  # That one is kept which suits the leading calls, and not all of the others.

_PRELUDE = "import math\nimport types\n\nstate = types.SimpleNamespace()"
_HARNESS = (values, bounds, verdict)
_NAMES = {"special": special, **vars(values), **vars(bounds), **vars(verdict)}
_DTYPES = [dtype_of(name) for name in DTYPES]


@dataclass(frozen=True)
class Statement:
    text: str
    target: str  # The variable that it makes or writes.
    bound: str | None = None
    witness: str | None = None

    @property
    def names(self):
        return names_in(f"{self.text} {self.bound}")


@dataclass(frozen=True)
class Program:
    inputs: tuple
    scalars: dict  # For each number that is passed or captured, its text in each call.
    statements: tuple = ()
    results: tuple = ()
    calls: tuple = CALLS

    @property
    def parameters(self):
        passed = [name for name in self.scalars if name not in CAPTURED]
        return [*(each.name for each in self.inputs), *passed]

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
        return "\n\n\n".join([_PRELUDE, "\n    ".join(program), "\n    ".join(reference), *calls])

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
    return set(re.findall(r"\b(?:[vsingk]\d+|state\.\w+)\b", text))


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


class _Variable(Variable):
    @property
    def sizes(self):
        """Axes line up if they do in the leading calls."""
        return [size[:LEADING] for size in super().sizes]


class _Draft:
    def __init__(self, rng):
        self.rng, self.recipes, self.has_mistake = rng, [], False
        calls = random_calls(rng)
        self.program = Program(tuple(random_inputs(rng, calls)), random_scalars(rng, calls))
        self.running = list(CALLS)  # The calls that have not raised.
        self.makers = dict(zip(CALLS, self.program.functions()[2], strict=True))
        self.variables = [self._variable(each.name, CALLS) for each in self.program.inputs]

    @functools.cached_property
    def scopes(self):
        """Each call's variables. They are made afresh after a write that was not kept."""
        scopes = {}
        for call in self.running:
            make = self.makers[call]
            arguments = dict(zip(self.program.parameters, make()[0], strict=True))
            scopes[call] = make.__globals__ | arguments
            scopes[call]["state"] = copy.copy(scopes[call]["state"])
            exec("\n".join(each.text for each in self.program.statements), scopes[call])
        return scopes

    def _variable(self, name, calls):
        found = [self.scopes[call][name] for call in calls]
        require(all(isinstance(x, np.ndarray | np.generic) and x.dtype in _DTYPES for x in found))
        require(found[0].ndim == found[1].ndim <= MAX_RANK)
        require(all(math.prod(size or 1 for size in x.shape) <= MAX_ELEMENTS for x in found))
        variable = _Variable(name, [x for x in found if x.ndim == found[0].ndim])
        variable.is_writable = all(
            isinstance(x, np.ndarray) and x.flags.writeable for x in found[:LEADING]
        )
        return variable

    def extend(self, recipe):
        """Add a statement, or raise `Unfit` and change nothing."""
        line = recipe(self.rng, self.variables)
        target = f"k{len(self.recipes)}" if line.is_number else f"v{len(self.variables)}"
        target = line.target or target
        text = line.text if line.target else f"{target} = {line.text}"
        try:
            is_inexact, refused, unspecified = self._try(text, line.bound)
            running = [call for call in self.running if call not in refused + unspecified]
            has_mistake = running[:LEADING] != self.running[:LEADING]
            require(all(call >= LEADING for call in unspecified))
            if running != self.running:
                require(self.rng.random() < (MISTAKE_CHANCE if has_mistake else LOSS_CHANCE))
            if not (has_mistake or line.target or line.is_number):
                variable = self._variable(target, running)
                is_empty = all(x.size == 0 for x in variable.values[:LEADING])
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
        self.program = replace(
            self.program,
            statements=(*self.program.statements, Statement(text, target, line.bound, witness)),
            results=self.program.results + (target,) * line.is_number,
            calls=tuple(call for call in self.program.calls if call not in unspecified),
        )
        self.running, self.has_mistake = running, has_mistake
        self.recipes.append(recipe)

    def _try(self, text, bound):
        """Run a statement in each call.

        Returns whether it needs a witness, the calls in which NumPy refuses it, and those in which
        nothing says what it should give.
        """
        is_inexact, refused, unspecified = False, [], []
        code, bound = compile(text, "<statement>", "exec"), compile(bound or "0", "<bound>", "eval")
        for call in self.running:
            scope = self.scopes[call]
            try:
                is_inexact |= bool(eval(bound, scope))
                has_bound = True
            except bounds.Unspecified:
                unspecified.append(call)
                continue
            except Exception:
                has_bound = False
            try:
                exec(code, scope)
            except Exception:
                refused.append(call)
            else:
                unspecified += [call] * (not has_bound)
        return is_inexact, refused, unspecified

    def finish(self):
        """Return what nothing has read, and some of the rest. Only used numbers are given."""
        program, rng = self.program, self.rng
        arguments = len(program.inputs)
        witnessed = {each.target for each in program.statements if each.witness}
        results = [
            each.name
            for at, each in enumerate(self.variables)
            if (at >= arguments and not each.is_read and each.name not in witnessed)
            or rng.random() < 0.1
        ]
        used = set().union(*(each.names for each in program.statements))
        scalars = {name: texts for name, texts in program.scalars.items() if name in used}
        return replace(program, scalars=scalars, results=(*results, *program.results))
