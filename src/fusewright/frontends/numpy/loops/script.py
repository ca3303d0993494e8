"""A function's statements in a simpler form, with what is live at each.

No statement stores twice, or reads and then stores, so Python can resume between any two stores:

    a[i], a[j] = a[j], a[i]     becomes     $v0, $v1 = a[j], a[i]
                                            a[i] = $v0
                                            a[j] = $v1
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from fusewright.frontends.numpy.loops.writer import Unsupported
from fusewright.frontends.numpy.regions import emitting, introspection, locating, scopes, source
from fusewright.frontends.numpy.regions.liveness import Live, Names, live_before, live_in_blocks
from fusewright.frontends.numpy.regions.scopes import Scope, blocks_of

_OPERANDS = {ast.Name: (), ast.Attribute: ("value",), ast.Subscript: ("value", "slice")}


class Script:
    """It takes over the `statements`."""

    def __init__(self, statements: list[ast.stmt], live: Live, emitter: emitting.Emitter) -> None:
        self.emitter, self.scope = emitter, emitter.scope
        self._numbers = itertools.count()
        self.iterators: dict[ast.stmt, tuple[str, str]] = {}
        """The variables for what each `for` goes over, and for how many items it has taken."""
        self.statements = self._simplified(statements)
        self.homes: dict[ast.stmt, tuple[ast.stmt | None, list[ast.stmt]]] = {}
        self.live: dict[ast.stmt, Live] = {}
        self._before: dict[ast.stmt, Names] = {}
        self._annotate(None, self.statements, live)
        names = (
            x for statement in self.statements for x in ast.walk(statement) if type(x) is ast.Name
        )
        self.reads = Counter(x.id for x in names if type(x.ctx) is ast.Load)
        self.parts: dict[Any, Any] = {}  # What has been made of it: scripts, and sites.

    def before(self, statement: ast.stmt) -> Names:
        return self._before[statement]

    def after(self, statement: ast.stmt) -> Names:
        return self.live[statement].after | self.live[statement].always

    def at_top(self, loop: ast.stmt) -> Names:
        return (
            self.live[blocks_of(loop)[0][0]].at_continue | self.live[blocks_of(loop)[0][0]].always
        )

    def _annotate(self, parent: ast.stmt | None, block: list[ast.stmt], live: Live) -> None:
        for statement in reversed(block):
            self.homes[statement], self.live[statement] = (parent, block), live
            inner = zip(blocks_of(statement), live_in_blocks(statement, live), strict=True)
            for at, (body, inside) in enumerate(inner):
                kept = () if at else self.iterators.get(statement, ())
                self._annotate(statement, body, replace(inside, always=inside.always.union(kept)))
            live = replace(live, after=live_before([statement], live))
            self._before[statement] = live.after | live.always

    def _simplified(self, block: list[ast.stmt]) -> list[ast.stmt]:
        for statement in block:
            for body in blocks_of(statement):
                body[:] = self._simplified(body)
            if type(statement) is ast.For:
                self.iterators[statement] = self._temporary(), self._temporary()
        return [
            ast.copy_location(x, statement) for statement in block for x in self._split(statement)
        ]

    def _temporary(self) -> str:
        return f"$v{next(self._numbers)}"

    def _may_change(self, target: ast.expr, value: ast.expr) -> bool:
        """Whether Python, resuming in the midst of `target += value`, could read a new target."""
        may_call = any(isinstance(x, ast.Call | ast.Attribute) for x in ast.walk(value))
        return not isinstance(target, ast.Name) or (target.id in self.scope.globals and may_call)

    def _split(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        def named(value: ast.expr) -> tuple[ast.stmt, ast.Name]:
            name = self._temporary()
            return ast.Assign([_name(name, value, ast.Store())], value), _name(name, value)

        match statement:
            case ast.AugAssign(target, op, value) if self._may_change(target, value):
                for field in _OPERANDS[type(target)]:
                    if type(getattr(target, field)) is not ast.Constant:
                        assignment, name = named(getattr(target, field))
                        setattr(target, field, name)
                        yield assignment
                read = source.copied(target)
                read.ctx = ast.Load()
                assignment, name = named(read)
                yield assignment
                yield ast.AugAssign(_name(name.id, target, ast.Store()), op, value)
                yield ast.Assign([target], name)
            case ast.Assign([_, _, *_] as targets, value) if not all(map(is_simple, targets)):
                assignment, name = named(value)
                yield assignment
                for each in targets:
                    yield from self._split(ast.Assign([each], source.copied(name)))
            case ast.Assign([ast.Tuple(items) | ast.List(items) as target]) if _has_stores(target):
                names = [self._temporary() for _ in items]
                target.elts = [_name(x, target, ast.Store()) for x in names]
                yield statement
                for item, temporary in zip(items, names, strict=True):
                    yield from self._split(ast.Assign([item], _name(temporary, item)))
            case _:
                yield statement


def is_simple(target: ast.expr) -> bool:
    """Whether to assign to it only binds variables."""
    return all(isinstance(x, ast.Name | ast.Tuple | ast.List | ast.Store) for x in ast.walk(target))


def _has_stores(target: ast.Tuple | ast.List) -> bool:
    return not is_simple(target) and not any(type(x) is ast.Starred for x in target.elts)


def _name(name: str, model: ast.AST, context: ast.expr_context | None = None) -> ast.Name:
    return ast.copy_location(ast.Name(name, context or ast.Load()), model)


def emitter_for(code: CodeType, node: source.Function, scope: Scope) -> emitting.Emitter:
    return emitting.Emitter(code, node, scope, [], [], lambda _: False, lambda body: body)


def script_of(function: FunctionType, known: dict[Any, Any]) -> Script:
    """Of one that is called in a loop. `known` has the earlier ones."""
    code = function.__code__
    if id(code) not in known:
        name = code.co_qualname
        if code.co_flags & (scopes.SUSPENDS | inspect.CO_VARKEYWORDS) or not (
            definition := source.definition_of(function)
        ):
            raise Unsupported(f"calls {name}, which cannot be inlined")
        node = definition.node
        is_inspected = introspection.sees_the_rewriting(
            function, node
        ) or introspection.names_looked_up(function, node)
        if is_inspected or any(map(locating.path_to_untraceable, node.body)):
            raise Unsupported(f"calls {name}, which has to run in a frame of its own")
        scope = scopes.scope_of(node, definition.class_name, code, ())
        emitting.prepare(node, scope)
        known[id(code)] = Script(
            node.body, Live(always=scope.shared), emitter_for(code, node, scope)
        )
    script: Script = known[id(code)]
    return script
