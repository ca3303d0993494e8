"""Finds the node at which to break. A *path* leads to it from one of a region's statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from fusewright.frontends.numpy.abandon import Place
from fusewright.frontends.numpy.python.cpython import INTERRUPTS, NUMPY_WARNINGS
from fusewright.frontends.numpy.regions.scopes import COMPREHENSIONS, SCOPES, evaluated_with
from fusewright.frontends.numpy.regions.tags import Tag, is_ours

Path = list[Any]

_UNBOUND = "UnboundLocalError"  # A region would raise `NameError`.
_SUSPENSIONS = ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith


def place_of_node(node: Any) -> Place:
    return Place((node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset))


def path_to(statements: list[ast.stmt], place: Place) -> Path | None:
    """To the innermost node that covers `place`."""

    def covers(node: ast.AST) -> bool:
        own = place_of_node(node)
        return own.start <= place.start and place.end <= own.end

    best: Path = []
    pending: list[Path] = [[x] for x in reversed(statements)]
    while pending:
        node = (path := pending.pop())[-1]
        if hasattr(node, "lineno"):
            if not covers(node):
                continue
            if not _is_bookkeeping(node) and (not best or _is_within(node, best[-1])):
                best = path
        if not isinstance(node, SCOPES) and not _is_bookkeeping(node):
            pending += ([*path, x] for x in ast.iter_child_nodes(node))
    return best or None


def path_to_loop(statements: list[ast.stmt], place: Place | None) -> Path | None:
    """To the outermost loop around `place`, or with none to the first of all."""
    kinds = ast.For, ast.While, *COMPREHENSIONS
    if not (path := place and path_to(statements, place)):
        return first_path(statements, lambda node: isinstance(node, kinds))
    return next((path[: at + 1] for at, x in enumerate(path) if isinstance(x, kinds)), None)


def path_to_middle(statements: list[ast.stmt]) -> Path:
    """For a trace that was abandoned for no one place. The parts may do better, or tell more."""
    return [statements[len(statements) // 2]]


def path_to_untraceable(statement: ast.stmt) -> Path | None:
    """To the first node that belongs in the real frame, whatever the values are."""
    return first_path([statement], _is_untraceable)


def first_path(statements: list[ast.stmt], is_wanted: Callable[[Any], bool]) -> Path | None:
    pending: list[Path] = [[x] for x in reversed(statements)]
    while pending:
        if is_wanted(node := (path := pending.pop())[-1]):
            return path
        pending += ([*path, x] for x in reversed(evaluated_with(node)))
    return None


def waits_for_warnings(statement: ast.stmt) -> bool:
    """Whether it is a block that expects NumPy's warnings, which kernels do not give."""
    match statement:
        case ast.Try(handlers=handlers):
            kinds = (x for each in handlers if each.type for x in ast.walk(each.type))
            return any(getattr(x, "id", None) in NUMPY_WARNINGS for x in kinds)
        case ast.With(items, body):
            values = [*(x.context_expr for x in items), *(getattr(x, "value", x) for x in body)]
            return any(_asks_for_warnings(x) for x in values if isinstance(x, ast.Call))
    return False


def _asks_for_warnings(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    given = {getattr(x, "value", None) for x in call.args if type(x) is ast.Constant}
    given |= {x.value.value for x in call.keywords if type(x.value) is ast.Constant}
    categories = {x.id for x in ast.walk(call) if type(x) is ast.Name and x.id.endswith("Warning")}
    is_filter = name in ("catch_warnings", "filterwarnings", "simplefilter")
    is_numpys = not categories or not categories.isdisjoint(NUMPY_WARNINGS)
    return is_filter and is_numpys and not given.isdisjoint(("error", True))


def _is_bookkeeping(node: ast.AST) -> bool:
    """Such a node has the position of what it stands for."""
    return is_ours(getattr(node, "id", "")) or Tag.RELEASE.is_on(node)


def _is_within(node: ast.AST, other: ast.AST) -> bool:
    inner, outer = place_of_node(node), place_of_node(other)
    return outer.start <= inner.start and inner.end <= outer.end


def _is_untraceable(node: Any) -> bool:
    match node:
        case ast.Try() | ast.With() if waits_for_warnings(node):
            return True
        case ast.ClassDef() | ast.Raise(None):
            return True
        case ast.ExceptHandler(kind) if kind:
            return any(getattr(x, "id", None) in (*INTERRUPTS, _UNBOUND) for x in ast.walk(kind))
        case ast.comprehension(is_async=1):
            return True
        case ast.Call(ast.Name("locals" | "vars" | "dir"), [], []):
            return True
    return isinstance(node, _SUSPENSIONS)
