"""Random programs whose array work is mixed with effects. Each is a tree of forms."""

import inspect
import itertools
import random
import re
import textwrap
from dataclasses import dataclass, replace

from tests.fuzz.differential.effects import verdict, world
from tests.fuzz.differential.effects.grammar import CALLED_AS, FORMS, FUNCTIONS, GENERATORS
from tests.fuzz.differential.effects.verdict import Call

MOST_EFFECTS = 20  # In a first call. Each costs a fresh `jit`.
_WORLD = inspect.getsource(world)
_HOLE = re.compile(r"<([a-z][a-z ]*)>")
_BLOCKS = ("block", "loop", "nested")
_JUMPS = frozenset({"break", "continue"})
_STARTERS = {
    "helper": "c = helper(a, b, i, model)",
    "Model.update": "c = model.update(a, b, i, model)",
    "produce": "<consumer>",
}


@dataclass(frozen=True)
class Node:
    sort: str
    form: str  # A block has none, and any number of children.
    children: tuple["Node", ...] = ()

    def text(self):
        parts = (child.text() for child in self.children)
        if self.sort == "block":
            return "\n".join(parts) or "pass"

        def filled(line):
            indent = line.removesuffix(line.lstrip())
            return textwrap.indent(_HOLE.sub(lambda _: next(parts), line.lstrip()), indent)

        return "\n".join(map(filled, self.form.splitlines()))

    def descendants(self):
        for child in self.children:
            yield child
            yield from child.descendants()

    def simplifications(self):
        if self.sort == "block":
            for at, child in enumerate(self.children):
                blocks = [each.children for each in child.descendants() if each.sort == "block"]
                for inner in ((), *filter(None, blocks)):
                    yield self._with(at, *inner)
        else:
            if self.children and self.sort in ("array", "number", "test", "iterable"):
                yield Node(self.sort, FORMS[self.sort][0])
            sorts = ("array", "odd array", "stretch") if "array" in self.sort else (self.sort,)
            yield from (each for each in self.descendants() if each.sort in sorts)
        for at, child in enumerate(self.children):
            yield from (self._with(at, smaller) for smaller in child.simplifications())

    def _with(self, at, *children):
        return replace(self, children=(*self.children[:at], *children, *self.children[at + 1 :]))


@dataclass(frozen=True)
class Program:
    bodies: dict[str, Node]
    jitted: tuple[str, ...]
    calls: tuple[Call, ...]
    sweeps: tuple[str, ...] = ("warm", "fresh")

    def source(self):
        texts = {name: self._definition(name) for name in self._reachable()}
        parts = [text for name, text in texts.items() if "." not in name]
        for name, base in (("Base", "State"), ("Model", "Base")):
            method = textwrap.indent(texts.get(f"{name}.update", "pass"), "    ")
            parts.append(f"class {name}({base}):\n{method}")
        return "\n\n\n".join(parts) + "\n"

    def check(self, jit):
        return verdict.check((_WORLD, self.source()), self.calls, self.sweeps, jit)

    def script(self, title):
        """A program that makes the same check, and needs nothing from the tests."""
        calls = "".join(f"    {call!r},\n" for call in self.calls)
        return (
            f"# {title!r}\nPROGRAM = r'''\n{self.source()}'''\n\n{inspect.getsource(verdict)}\n\n"
            f"WORLD = r'''{_WORLD}'''\nCALLS = [\n{calls}]\n\n"
            f'if __name__ == "__main__":\n    check((WORLD, PROGRAM), CALLS, {self.sweeps!r})\n'
        )

    def simplifications(self):
        for field in ("sweeps", "calls", "jitted"):
            items = getattr(self, field)
            for at in reversed(range(len(items))):
                if field == "sweeps" or len(items) > 1:
                    yield replace(self, **{field: (*items[:at], *items[at + 1 :])})
        for name in self._reachable():
            for body in self.bodies[name].simplifications():
                if (smaller := replace(self, bodies=self.bodies | {name: body})).is_python():
                    yield smaller

    def is_python(self):
        """Not every form may stand everywhere: `:=` may not in a comprehension's iterable."""
        try:
            compile(self.source(), "program.py", "exec")
        except SyntaxError:
            return False
        return True

    def _reachable(self):
        names, text = ["program"], self.bodies["program"].text()
        for name in reversed(CALLED_AS):
            if CALLED_AS[name] in text:
                names.append(name)
                text += self.bodies[name].text()
        return names

    def _definition(self, name):
        body = self.bodies[name].text()
        # Each `def` in it declares the globals too.
        shared = [each for each in ("count", "field") if re.search(rf"\b{each} \+?=", body)]
        declaration = [f"global {', '.join(shared)}"] if shared else []
        body = re.sub(r"( *)nonlocal .*", lambda m: f"\n{m[1]}".join([m[0], *declaration]), body)
        ending = ["yield c"] if name in GENERATORS else []
        ending.append("return a, c, j" if name == "program" else "return c")
        lines = "\n".join([*declaration, "c, j = b, 1", body, *ending])
        decorator = "@jit\n" if name in self.jitted else ""
        return f"{decorator}{FUNCTIONS[name]}\n{textwrap.indent(lines, '    ')}"


def random_program(seed):
    """Most programs whose first call raises are drawn again, since little of them runs."""
    rng = random.Random(seed)
    while True:
        if (program := _draw(rng)).is_python():
            effects, has_raised = verdict.survey((_WORLD, program.source()), program.calls[0])
            if 0 < effects <= MOST_EFFECTS and (not has_raised or rng.random() < 0.1):
                return program


def _draw(rng):
    writer, bodies = _Writer(rng), {}
    target = rng.choice([*["program"] * 5, *["Model.update"] * 2, *_STARTERS])
    for at, name in enumerate(FUNCTIONS):
        banned = {*_JUMPS, *list(CALLED_AS.values())[at:]}
        banned |= set() if name in GENERATORS else {"yield"}
        banned |= set() if "." in name else {"self", "super()"}
        length = rng.randint(3, 6) if name == target else rng.randint(1, 3)
        if name == "program" != target:
            bodies[name] = Node("block", "", (writer.fill("statement", _STARTERS[target], banned),))
        else:
            bodies[name] = writer.block(length, banned)
    also = [name for name in FUNCTIONS if name != target and rng.random() < 0.15]
    size, other = rng.sample(range(2900, 3400), 2)
    calls = (
        Call(size, seed=0, i=(i := rng.randrange(4))),
        Call(size, seed=1, i=i),
        Call(size, seed=2, i=rng.randrange(4)),
        Call(other, seed=3, i=rng.randrange(4)),
        Call(other, seed=4, i=i, outlier=rng.choice([-5000, 5000])),
        Call(other, seed=5, i=9),
        Call(size, seed=6, i=i, is_aliased=rng.random() < 0.3),
    )
    return Program(bodies, (target, *also), calls)


class _Writer:
    """Draws forms that have none of the `banned` words. Deeper ones are more often plain."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, itertools.count()

    def block(self, length, banned, depth=0):
        statements = (self.draw("statement", banned, depth) for _ in range(length))
        return Node("block", "", tuple(statements))

    def draw(self, sort, banned, depth):
        if sort in _BLOCKS:
            if sort == "loop":
                banned = banned - _JUMPS
            elif sort == "nested":
                banned = banned | _JUMPS | {"yield", "super()", "def ", "c: "}
            return self.block(self.rng.randint(1, 2), banned, depth)
        form = self._form(sort, banned, depth)
        while form is None:
            form = self._form(sort, banned, depth)
        return self.fill(sort, form, banned, depth)

    def fill(self, sort, form, banned, depth=0):
        children = tuple(self.draw(hole, banned, depth + 1) for hole in _HOLE.findall(form))
        return Node(sort, form.replace("#", str(next(self.numbers))), children)

    def _form(self, sort, banned, depth):
        form = self.rng.choice(FORMS[sort])
        words = banned - _JUMPS if "<loop>" in form else banned
        if form == "pass" or any(word in form for word in words):
            return None
        if hole := _HOLE.fullmatch(form):
            is_plain = hole[1] not in ("compound", "consumer", "call", "odd array", "odd number")
            if is_plain or self.rng.random() < 0.7**depth:
                return self._form(hole[1], banned, depth)
            return None
        return None if "<test>" in form and sort == "test" and depth > 3 else form
