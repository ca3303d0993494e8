"""Groups the statements between breaks into *stretches*, each of which may become a region."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fusewright.frontends.numpy.regions.hoisting import Hoister
from fusewright.frontends.numpy.regions.liveness import Live, live_before, live_in_blocks
from fusewright.frontends.numpy.regions.locating import path_to_untraceable, waits_for_warnings
from fusewright.frontends.numpy.regions.scopes import OPERATIONS, SCOPES, blocks_of, header_of, walk
from fusewright.frontends.numpy.regions.tags import Tag

_NEAR = 12  # Statements.


class Marker(ast.stmt):
    """Stands for a region among statements."""

    number: int


@dataclass(frozen=True, slots=True)
class Carver:
    hoister: Hoister
    add_region: Callable[[list[ast.stmt], Live], int]
    add_call: Callable[[ast.Call], int]  # Of one at a break.
    add_loop: Callable[[ast.stmt, Live], int]

    def carve(
        self, statements: list[ast.stmt], live: Live, is_crowded: bool = False
    ) -> list[ast.stmt]:
        """Returns `statements` with a `Marker` for each stretch that computes anything.

        Each split copies a whole region. So where breaks are crowded, a long one is cut in two.
        """
        self._isolate_untraceable(statements)
        groups = [(real, list(run)) for real, run in itertools.groupby(statements, Tag.REAL.is_on)]
        if is_crowded and groups and len(last := groups[-1][1]) > 2 * _NEAR:
            groups[-1:] = [(groups[-1][0], part) for part in (last[:_NEAR], last[_NEAR:])]
        carved: list[ast.stmt] = []
        for is_real, group in reversed(groups):
            for part in [[x] for x in reversed(group)] if is_real else [group]:
                before = live_before(part, live)
                carved[:0] = self._real(part[0], live) if is_real else self._stretch(part, live)
                live = replace(live, after=before)
        return carved

    def _isolate_untraceable(self, statements: list[ast.stmt]) -> None:
        """Every block is done before any is carved, since this adds variables."""
        at = 0
        while at < len(statements):
            if Tag.REAL.is_on(statements[at]):
                for block in blocks_of(statements[at]):
                    self._isolate_untraceable(block)
            elif path := path_to_untraceable(statements[at]):
                self.hoister.isolate(statements, path)
                continue
            at += 1

    def _real(self, statement: ast.stmt, live: Live) -> list[ast.stmt]:
        if written := Tag.WRITTEN_LOOP.of(statement):
            Tag.WRITTEN_LOOP.remove(statement)
            if not path_to_untraceable(written):
                Tag.LOOP.put(statement, self.add_loop(written, live))
        for block, inside in zip(
            blocks_of(statement), live_in_blocks(statement, live), strict=True
        ):
            if not (waits_for_warnings(statement) and block is blocks_of(statement)[0]):
                block[:] = self.carve(block, inside)
        for call in (x for part in header_of(statement) for x in _calls(part)):
            Tag.CALL_SITE.put(call, self.add_call(call))
        return [statement]

    def _stretch(self, statements: list[ast.stmt], live: Live) -> list[ast.stmt]:
        """Temporaries that die at its start need not pass through it."""
        released = list(itertools.takewhile(Tag.RELEASE.is_on, statements))
        if not any(_computes(x) for statement in statements for x in walk(statement)):
            return statements
        marker = Marker.__new__(Marker)
        marker.number = self.add_region(statements[len(released) :], live)
        return [*released, marker]


def _computes(node: Any) -> bool:
    is_store = type(node) is ast.Subscript and type(node.ctx) is ast.Store
    return is_store or isinstance(node, (*OPERATIONS, ast.AugAssign))


def _calls(node: ast.AST) -> list[ast.Call]:
    """Those in a generator expression too, as nothing could trace it."""
    if isinstance(node, SCOPES) and not isinstance(node, ast.GeneratorExp):
        return []
    inner = [call for child in ast.iter_child_nodes(node) for call in _calls(child)]
    return [node, *inner] if type(node) is ast.Call else inner
