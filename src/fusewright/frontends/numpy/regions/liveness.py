"""Which variables may still be read. A region computes and stores only those."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from fusewright.frontends.numpy.regions.scopes import blocks_of, header_of, killed_by, read_in

Names = frozenset[str]


@dataclass(frozen=True, slots=True)
class Live:
    """The variables that are needed wherever a block may go on to."""

    after: Names = frozenset()
    at_break: Names = frozenset()
    at_continue: Names = frozenset()
    always: Names = frozenset()  # By a handler, a `finally` or another function.
    is_handled: bool = False  # Whether the block is inside a `try` or a `with`.


def live_before(statements: list[ast.stmt], live: Live) -> Names:
    """Less those that are `always` needed."""
    needed = live.after
    for statement in reversed(statements):
        needed = _before(statement, replace(live, after=needed))
    return needed


def live_in_blocks(statement: Any, live: Live) -> list[Live]:
    """For each of `blocks_of(statement)`."""
    blocks = blocks_of(statement)
    if isinstance(statement, ast.For | ast.AsyncFor | ast.While):
        top = _top_of_loop(statement, live)
        return [replace(live, after=top, at_break=live.after, at_continue=top), live]
    if isinstance(statement, ast.With | ast.AsyncWith):  # It may swallow an exception.
        return [replace(live, always=live.always | live.after, is_handled=True)]
    if isinstance(statement, ast.Try | ast.TryStar):
        *_, otherwise, final = blocks
        outer = live.always | live_before(final, replace(live, after=frozenset()))
        later = replace(live, always=outer, is_handled=live.is_handled or bool(final))
        handlers = [live_before(each.body, later) for each in statement.handlers]
        handled = outer.union(*handlers, *map(read_in, header_of(statement)))
        if type(statement) is ast.TryStar:  # Each of its handlers may run.
            later = replace(later, always=handled)
        body = replace(live, after=live_before(otherwise, later), always=handled, is_handled=True)
        return [body, *[later] * (len(blocks) - 2), live]
    return [live] * len(blocks)


def _before(statement: Any, live: Live) -> Names:
    read = frozenset().union(*map(read_in, header_of(statement)))
    match statement:
        case ast.Return() | ast.Raise():
            return read
        case ast.Break():
            return live.at_break
        case ast.Continue():
            return live.at_continue
        case ast.Assign(targets):
            return read | live.after.difference(*map(killed_by, targets))
        case ast.If(_, body, otherwise):
            return read | live_before(body, live) | live_before(otherwise, live)
        case ast.For() | ast.AsyncFor() | ast.While():
            return read | _top_of_loop(statement, live)
    blocks = zip(blocks_of(statement), live_in_blocks(statement, live), strict=True)
    return read.union(live.after, *(live_before(*pair) for pair in blocks))


def _top_of_loop(loop: Any, live: Live) -> Names:
    """One pass is enough: what the next iteration needs is needed at the top in any case."""
    inside = replace(live, after=frozenset(), at_break=live.after, at_continue=frozenset())
    body = live_before(loop.body, inside)
    if isinstance(loop, ast.While):
        return body | live_before(loop.orelse, live) | read_in(loop.test)
    return body - killed_by(loop.target) | live_before(loop.orelse, live) | read_in(loop.target)
