"""Random Python programs: a function, and calls of it with changes to its world between them."""

import inspect
import random
import re
from dataclasses import dataclass, replace

from tests.fuzz.differential.python import verdict, world
from tests.fuzz.differential.python.grammar import CHANGES, COMMON, INSIDE, PARAMETERS

CALLS = 8
_HOLE = re.compile(r"<([a-z]+)>")
_NAME = re.compile(r"[A-Za-z_]+")
_FUNCTION = {sort: COMMON.get(sort, []) + INSIDE.get(sort, []) for sort in COMMON | INSIDE}
_MODULE = COMMON | CHANGES
_SIGNATURE = f"x, {', '.join(PARAMETERS)}"
_WORLD = inspect.getsource(world)


@dataclass(frozen=True)
class Program:
    statements: tuple[str, ...]
    arguments: tuple[str, ...]  # Assignments to the variables that each call is given.
    changes: tuple[tuple[str, ...], ...]  # Before each call.

    def source(self):
        text = "\n".join(self.statements)
        setup = ["out, own, mine, first = [], [1], {}, None", "alias = own"]
        setup += ["made = Base(2)"] * ("made" in text)
        body = [*setup, *text.splitlines(), "return x * 2, out, own, alias, mine"]
        lines = [re.sub("^ *", lambda m: "    " + 4 * m[0], line, count=1) for line in body]
        return "\n".join([f"def program({_SIGNATURE}):", *lines, *self.arguments])

    def check(self, jit):
        return verdict.check((_WORLD, self.source()), self.changes, jit)

    def script(self, title):
        """A program that makes the same check, and needs nothing from the tests."""
        return (
            f"# {title!r}\n{inspect.getsource(verdict)}\n\nWORLD = r'''{_WORLD}'''\n"
            f"PROGRAM = r'''\n{self.source()}\n'''\nCHANGES = {self.changes!r}\n\n"
            'if __name__ == "__main__":\n    check((WORLD, PROGRAM), CHANGES)\n'
        )

    def simplifications(self):
        for at in range(len(self.statements)):
            yield replace(self, statements=_without(self.statements, at))
        for at in reversed(range(len(self.changes))):
            yield replace(self, changes=_without(self.changes, at))
        for at, changes in enumerate(self.changes):
            for each in range(len(changes)):
                fewer = (*self.changes[:at], _without(changes, each), *self.changes[at + 1 :])
                yield replace(self, changes=fewer)
        for at, name in enumerate(PARAMETERS):
            if self.arguments[at] != (plain := f"{name} = None"):
                yield replace(
                    self, arguments=(*self.arguments[:at], plain, *self.arguments[at + 1 :])
                )


def random_program(seed):
    """Most programs that raise at once are drawn again, since they compile nothing."""
    rng = random.Random(seed)
    while verdict.raises_at_once((_WORLD, (program := _draw(rng)).source())):
        if rng.random() < 0.15:
            break
    return program


def _draw(rng):
    statements = tuple(_fill(rng, _FUNCTION, "statement") for _ in range(rng.randint(1, 3)))
    values = {name: _fill(rng, _MODULE, sort) for name, sort in PARAMETERS.items()}
    used = set(_NAME.findall(" ".join(statements)))
    used |= set(_NAME.findall(" ".join(values[name] for name in values if name in used)))
    kinds = rng.sample([_change] * 4 + [_move] * 3, CALLS - 1)
    changes = [tuple(kind(rng, used) for _ in range(rng.randint(1, 2))) for kind in kinds]
    arguments = [f"{name} = {value}" for name, value in values.items()]
    arguments.append(f"x = np.arange({_fill(rng, _MODULE, 'length')}) + 1.0")
    return Program(statements, tuple(arguments), ((), *changes))


def _change(rng, used):
    """Of a few, the one that has most to do with the program. Others would test no guard."""
    if (given := sorted(used & set(PARAMETERS))) and rng.random() < 0.25:
        return f"{(name := rng.choice(given))} = {_fill(rng, _MODULE, PARAMETERS[name])}"
    candidates = [_fill(rng, _MODULE, "change") for _ in range(rng.choice([2, 8, 24]))]
    return max(candidates, key=lambda text: len(used.intersection(_NAME.findall(text)[:3])))


def _move(rng, used):
    """A new size, or a new integer that the program reads. The trace may well serve it."""
    while _NAME.match(move := _fill(rng, _MODULE, "move"))[0] not in used | {"x"}:
        pass
    return move


def _fill(rng, table, sort, depth=0):
    lines = table[sort]
    if depth > 4:
        lines = [line for line in lines if not _HOLE.search(line)] or lines
    line = rng.choice(lines)
    text = _HOLE.sub(lambda hole: _fill(rng, table, hole[1], depth + 1), line)
    is_operand = sort in ("number", "size", "position", "test", "classes") and " " in line
    return (
        f"({text})" if is_operand or (sort in ("number", "count") and text[0].isdigit()) else text
    )


def _without(items, at):
    return (*items[:at], *items[at + 1 :])
