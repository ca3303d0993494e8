"""Writes the source of a random loop program, by filling the holes of the grammar."""

import ast
import functools
import itertools
import re
import textwrap

from tests.fuzz.loops.arguments import PARAMETERS
from tests.fuzz.loops.grammar import BOUND, FORMS, LOCALS, OPERATORS

_HOLE = re.compile(r"<(\+?)([a-z_]+)>")
_BINDING = re.compile(r"\$(\w)")
_VARIABLES = [*PARAMETERS, *LOCALS, "last"]
_ALWAYS = {"size", "width", "n", "m", "k", "r", "s", "u"}
_EXPRESSIONS = {"int", "float", "bool", "complex", "scalar", "vector", "integers"}
_EXPRESSIONS |= {"lane", "intlane", "cell"}
_STATEMENTS = {"function", "handler", "loop", "body", "statement", "jump", "exit", "simple"}
_STATEMENTS |= {"whole_arrays", "line", "lanes", "hazard", "steps", "plane", "cells", "slices"}
_STATEMENTS |= {"sweep", "planes", "stencil", "pause"}
_MOST_BODIES = 4
_COMPOUND = [0.75, 0.35, 0.1]  # The chance of an operation, by the depth in an expression.

# A program has few variables, so that its statements depend on each other.
_THEMES = [
    (4, "", "t h v ok z total best pair last flag"),
    (5, "x", "y a t v p q g total best last ok zs z"),
    (3, "a", "b p t h g total last C"),
    (2, "A", "B C x v total best"),
    (2, "g a", "x q b total t"),
    (4, "ints", "reals grid table out stack seen t total best"),
    (1, "x out", "a ints seen v total"),
    (4, "x y whole_arrays", "a d w view kept p q total ok"),
    (2, "x a b whole_arrays", "d w C p total ok"),
    (2, "x A B whole_arrays", "view kept total"),
]


class _NoForm(Exception):
    """Every form of a sort needs a variable that is not there, or more room than is left."""


@functools.cache
def names_in(text):
    return frozenset(re.findall(r"(?<![\w.$\"])[A-Za-z_]\w*", _HOLE.sub("", text)))


def random_source(rng, sort="function"):
    ((_, needed, optional),) = rng.choices(_THEMES, [theme[0] for theme in _THEMES])
    names = {*needed.split(), *(name for name in optional.split() if rng.random() < 0.5)}
    if sort != "function":
        names = {*"xyabpABCv", "last", "total"}
    try:
        return _Writer(rng, _ALWAYS | names).module(sort)
    except _NoForm:
        return random_source(rng, sort)


class _Writer:
    def __init__(self, rng, names):
        self.rng, self.absent = rng, {*_VARIABLES, "whole_arrays"} - names
        self.numbers, self.bodies, self.helpers = itertools.count(1), itertools.count(1), []

    def module(self, sort):
        body = self.fill(sort, {}, 0)
        starts = [name for name in LOCALS if name in names_in(body)]
        results = list(starts)
        results += [name for name in ("x", "A", "ints") if name in names_in(body)][:1]
        lines = [f"{name} = {self._start(name)}" for name in starts]
        body = body.replace("RESULTS", f"({''.join(name + ', ' for name in results)})")
        results += ["last"] * ("last" in names_in(body))
        body = "\n".join([*lines, body, f"return ({', '.join(results)})"])
        parameters = [name for name in PARAMETERS if name in names_in(body)]
        program = _definition("program", parameters, body)
        return ast.unparse(ast.parse("\n".join([*self.helpers, program])))

    def fill(self, sort, scope, depth):
        """`scope` has the bound variables by sort, and `depth` counts operations around it."""
        if sort in BOUND.values():
            if sort not in scope:
                raise _NoForm
            return self.rng.choice([*scope[sort], scope[sort][-1]])
        if sort == "body":
            if next(self.bodies) > _MOST_BODIES:
                raise _NoForm
            count = self.rng.choice([1, 1, 2, 2, 3])
            return "\n".join(self.fill("statement", scope, 0) for _ in range(count))
        if sort == "outlined":
            return self._outlined(scope)
        if sort == "results":
            return "RESULTS"
        if sort == "whole_arrays" and sort in self.absent:
            raise _NoForm
        forms = [each for each in FORMS[sort] if not names_in(each[0]) & self.absent]
        if sort in _EXPRESSIONS:
            is_compound = depth < len(_COMPOUND) and self.rng.random() < _COMPOUND[depth]
            forms = [each for each in forms if _is_compound(each[0]) == is_compound]
            depth += 1
        while forms:
            (chosen,) = self.rng.choices(forms, [weight for _, weight in forms])
            try:
                return self._expand(chosen[0], scope, depth)
            except _NoForm:
                forms.remove(chosen)
        raise _NoForm

    def _expand(self, form, scope, depth):
        if form.startswith("<header>"):
            header, inner = self._header(scope)
        else:
            header, (form, inner) = None, self._bind(form, scope)

        def filled(match):
            sort = match[2]
            text = (
                header
                if sort == "header"
                else self.fill(sort, [scope, inner][bool(match[1])], depth)
            )
            if sort in _STATEMENTS:
                return text.replace("\n", "\n" + form[: match.start()].rpartition("\n")[2])
            return text if sort in OPERATORS or sort == "header" else f"({text})"

        return _HOLE.sub(filled, form)

    def _header(self, scope):
        forms = [each for each in FORMS["header"] if not names_in(each[0]) & self.absent]
        while True:
            ((form, _),) = self.rng.choices(forms, [weight for _, weight in forms])
            form, inner = self._bind(form, scope)
            try:
                return self._expand(form, scope, 1), inner
            except _NoForm:
                continue

    def _bind(self, form, scope):
        inner = dict(scope)
        for letter in dict.fromkeys(_BINDING.findall(form)):
            name = f"{letter}{next(self.numbers)}"
            form = form.replace(f"${letter}", name)
            inner[BOUND[letter]] = [*scope.get(BOUND[letter], []), name]
        return form, inner

    def _start(self, name):
        forms = [form for form in LOCALS[name].split(" | ") if not names_in(form) & self.absent]
        return self._expand(self.rng.choice(forms), {}, 0)

    def _outlined(self, scope):
        """A call of a new function, which is passed each variable that it names."""
        form = self.rng.choice(["<loop>", "<simple>", "if <bool>:\n    return <float>\n<simple>"])
        body = self._expand(form + "\nreturn <float>", scope, 0).replace("RESULTS", "0.5")
        known = [*PARAMETERS, *LOCALS, *itertools.chain(*scope.values())]
        parameters = [name for name in known if name in names_in(body)]
        name = f"helper{next(self.numbers)}"
        self.helpers.append(_definition(name, parameters, body))
        return f"{name}({', '.join(parameters)})"


@functools.cache
def _is_compound(form):
    return any(sort in _EXPRESSIONS for _, sort in _HOLE.findall(form))


def _definition(name, parameters, body):
    return f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
