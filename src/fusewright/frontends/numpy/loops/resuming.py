"""The Python code that goes on from an exit. It has the user's file name, lines and columns.

    for i in range(n):              for $once in (0,):
        a[i] = f(i)                     print(i)
        if i % 1000 == 0:   exit        b[i] = g(i)
            print(i)        --->    else:
        b[i] = g(i)                     for i in what is left of the range:  (native again)

So Python finishes the iteration of each loop that the exit is in, and then the loop is offered to
its site again. An exit inside a call that was inlined has such code for each frame.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fusewright.frontends.numpy.loops.script import Script
from fusewright.frontends.numpy.regions.emitting import parse
from fusewright.frontends.numpy.regions.tags import Tag

LOOPS = ast.For, ast.While


class Phase(Enum):
    BEFORE = auto()
    AFTER = auto()
    TOP = auto()  # Of a loop, before it takes an item or makes its test.


@dataclass(frozen=True, eq=False, slots=True)
class Unit:
    """What one site compiles: a loop, what is left of one, or a statement with a comprehension."""

    script: Script
    statement: ast.stmt
    globals: dict[str, Any]
    constants: frozenset[str] = frozenset()
    is_resumed: bool = False

    @property
    def iterator(self) -> tuple[str, ...]:
        """The variables that say where a `for` has got to, if it is given those."""
        return self.script.iterators[self.statement] if self.is_resumed else ()


@dataclass(frozen=True, slots=True)
class Stop:
    """One frame at an exit. That gives its function, its `variables` and its `evaluated`."""

    script: Script
    globals: dict[str, Any]
    statement: ast.stmt
    phase: Phase
    variables: tuple[str, ...]
    evaluated: tuple[ast.expr, ...]
    call: ast.expr | None  # The one that the next frame is in.

    @property
    def names(self) -> list[str]:
        return [*self.variables, *(f"$x{at}" for at in range(len(self.evaluated)))]


Offer = Callable[[ast.stmt, bool], int]
"""Gives the number of the site for a loop, or for what is left of it."""


@dataclass(frozen=True, slots=True)
class Resumer:
    script: Script
    last: ast.stmt | None  # The statement that its code ends with, if that is not the function.
    offer: Offer

    def after(self, stop: Stop) -> list[ast.stmt]:
        """`$error` is what the exit has to raise, and `$callee` runs the rest of the next frame."""
        statement: Any = stop.statement
        known = {x: parse(f"$x{at}", x)[0].value for at, x in enumerate(stop.evaluated)}
        if stop.call:
            known[stop.call] = parse("($callee() or (None,))[0]", stop.call)[0].value
        rest = [] if stop.call else parse("if $error is not None: raise $error", statement)
        if stop.phase is Phase.TOP:
            rest.append(self._iteration(statement, known))
        elif stop.phase is Phase.BEFORE:
            rest += (
                self._offered([statement])
                if not known
                else [_replaced(self._with_blocks(statement), known)]
            )
        while statement is not self.last:
            parent, block = self.script.homes[statement]
            rest += self._offered(block[block.index(statement) + 1 :])
            if parent is None:
                break
            if isinstance(parent, LOOPS) and block is parent.body:
                rest = [self._once(parent, rest)]
            elif isinstance(parent, ast.Try) and block is parent.body:
                rest = [_changed(self._with_blocks(parent), body=rest)]
            statement = parent
        return rest

    def remainder(self, loop: Any) -> ast.stmt:
        """As Python runs it."""
        plain = self._with_blocks(loop)
        return _changed(plain, iter=self._items(loop, "None")) if type(loop) is ast.For else plain

    def _items(self, loop: ast.For, count: str) -> ast.expr:
        source, position = self.script.iterators[loop]
        items: ast.expr = parse(f"$items({source}, {position}, {count})", loop.iter)[0].value
        return items

    def _iteration(self, loop: Any, known: dict[ast.expr, ast.expr]) -> ast.stmt:
        plain = self._with_blocks(loop)
        if type(loop) is ast.For:
            return _changed(plain, iter=self._items(loop, "1"), orelse=self._next(loop))
        branch = ast.If(_replaced(loop.test, known), [self._once(loop, plain.body)], plain.orelse)
        return ast.copy_location(branch, loop)

    def _once(self, loop: ast.stmt, body: list[ast.stmt]) -> ast.stmt:
        """`break` skips the `else`, and `continue` comes to it."""
        (once,) = parse("for $once in (0,): pass", loop)
        return _changed(once, body=body or once.body, orelse=self._next(loop))

    def _next(self, loop: ast.stmt) -> list[ast.stmt]:
        step = (
            parse(f"{self.script.iterators[loop][1]} += 1", loop) if type(loop) is ast.For else []
        )
        if loop is self.last:  # A call here would nest, once for each exit.
            return [*step, Tag.TAIL.put(parse("return $again()", loop)[0])]
        return [*step, _wrapped(self.remainder(loop), self.offer(loop, type(loop) is ast.For))]

    def _offered(self, block: list[ast.stmt]) -> list[ast.stmt]:
        plain = ((x, self._with_blocks(x)) for x in block)
        return [
            _wrapped(new, self.offer(old, False)) if isinstance(old, LOOPS) else new
            for old, new in plain
        ]

    def _with_blocks(self, statement: Any) -> Any:
        """With the loops in its blocks offered to their sites."""
        if type(statement) not in (*LOOPS, ast.If, ast.Try):
            return statement
        return _changed(
            statement, body=self._offered(statement.body), orelse=self._offered(statement.orelse)
        )


def _wrapped(statement: ast.stmt, number: int) -> ast.stmt:
    (wrapper,) = parse("if True: pass", statement)
    return Tag.LOOP.put(_changed(wrapper, body=[statement]), number)


def _changed(node: Any, **fields: Any) -> ast.stmt:
    changed: ast.stmt = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _replaced(node: Any, known: dict[ast.expr, ast.expr]) -> Any:
    if type(node) is list:
        return [_replaced(x, known) for x in node]
    if not isinstance(node, ast.AST) or node in known:
        return known[node] if isinstance(node, ast.expr) else node
    return _changed(node, **{name: _replaced(x, known) for name, x in ast.iter_fields(node)})
