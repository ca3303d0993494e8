"""The variables of a function, and who else can see them."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from fusewright.frontends.numpy.regions.tags import is_ours

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp
"""What may read a variable at any later time."""

_OPEN_A_SCOPE = ast.comprehension, ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef

COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp

OPERATIONS = ast.BinOp, ast.Call, ast.Compare, ast.UnaryOp
"""The expressions that may compute with arrays."""


@dataclass(frozen=True, slots=True)
class Scope:
    """Names are as the source spells them. Those of temporaries start with `$`."""

    class_name: str | None
    own: frozenset[str]
    free: frozenset[str]
    globals: frozenset[str]
    shared: frozenset[str]  # Other functions may read or assign these.
    inspected: frozenset[str]  # A library may look these up in the frame.

    def has(self, name: str) -> bool:
        return name in self.own or name in self.free or is_ours(name)

    def mangled(self, name: str) -> str:
        return _mangled(name, self.class_name)


def scope_of(node: Any, class_name: str | None, code: CodeType, looked_up: Container[str]) -> Scope:
    nodes = [x for statement in node.body for x in walk(statement)]
    declared = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
    spelled = {name for x in everything_in(node.body) for name in _names_in(x)} | {"__class__"}
    free = {name for name in spelled if _mangled(name, class_name) in code.co_freevars}
    own = (assigned_in(node.body) | set(parameters_of(node))) - declared - free
    inner = [x for x in nodes if isinstance(x, SCOPES)]
    captured = {name for x in everything_in(inner) for name in _uses(x)}
    inspected = {name for name in own | free if name in looked_up} - {"__class__"}
    sets = own, free, declared, (captured & own) | free, inspected
    return Scope(class_name, *map(frozenset, sets))


def parameters_of(node: Any) -> list[str]:
    given = node.args
    found = *given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg
    return [each.arg for each in found if each]


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but depth first, and only over what runs in the scope of `node` itself."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(_outside(node))


def everything_in(trees: Iterable[ast.AST]) -> list[ast.AST]:
    """As `ast.walk`, less the nodes that `_children` leaves out."""
    nodes = list(trees)
    for node in nodes:  # The list grows meanwhile.
        nodes += _children(node)
    return nodes


def _children(node: Any) -> list[ast.AST]:
    """Less the contexts and the operators, which are nearly half of a tree."""
    found: list[ast.AST] = []
    for name in _fields_with_nodes(node._fields):
        if type(child := getattr(node, name, None)) is list:
            found += [item for item in child if isinstance(item, ast.AST)]
        elif isinstance(child, ast.AST):
            found.append(child)
    return found


@functools.cache
def _fields_with_nodes(fields: tuple[str, ...]) -> tuple[str, ...]:
    plain = "attr", "ctx", "id", "kind", "op", "ops", "type_comment"
    return tuple(name for name in fields if name not in plain)


def assigned_in(statements: Iterable[ast.AST]) -> set[str]:
    """The names that they may bind or delete."""
    return {name for statement in statements for x in walk(statement) for name in bound_by(x)}


def bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
        case ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.keyword():
            return []
    defined = getattr(node, "name", None)
    return [defined] if type(defined) is str else []


def read_in(node: ast.AST | None) -> set[str]:
    """The names that it may read, in the functions that it defines too."""
    if node is None:
        return set()
    return {name for x in everything_in([node]) for name in _uses(x)}


def surely_bound(node: Any) -> set[ast.AST]:
    """Those of a function's `Name`s that cannot fail."""
    nodes = everything_in(node.body)
    deleted = {x.id for x in nodes if isinstance(x, ast.Name) and type(x.ctx) is ast.Del}
    deleted |= {x.name for x in nodes if isinstance(x, ast.ExceptHandler) and x.name}
    found: set[ast.AST] = set()

    def visit(statements: list[ast.stmt], bound: set[str]) -> set[str]:
        for statement in statements:
            blocks = blocks_of(statement)
            for part in header_of(statement):
                found.update(x for x in walk(part) if isinstance(x, ast.Name) and x.id in bound)
            entered = bound | (killed_by(getattr(statement, "target", None)) - deleted)
            ends = [visit(x, bound if at else entered) for at, x in enumerate(blocks)]
            if type(statement) is ast.If:
                bound = ends[0] & ends[1]
            elif type(statement) is ast.Assign:
                bound = bound | (set().union(*map(killed_by, statement.targets)) - deleted)
        return bound

    visit(node.body, set(parameters_of(node)) - deleted)
    return found


def killed_by(target: ast.AST | None) -> set[str]:
    """The variables that an assignment to `target` replaces."""
    match target:
        case ast.Name(name):
            return {name}
        case ast.Starred(inner):
            return killed_by(inner)
        case ast.Tuple(items) | ast.List(items):
            return set().union(*map(killed_by, items))
    return set()


def blocks_of(statement: Any) -> list[list[ast.stmt]]:
    """The lists of statements in a compound statement."""
    if isinstance(statement, SCOPES):
        return []
    clauses = *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())
    body, *rest = (getattr(statement, name, None) for name in ("body", "orelse", "finalbody"))
    return [x for x in (body, *(each.body for each in clauses), *rest) if x is not None]


def header_of(statement: Any) -> list[ast.AST]:
    """All of a statement but its blocks."""
    if not blocks_of(statement):
        return [statement]
    parts = []
    for child in ast.iter_child_nodes(statement):
        is_clause = isinstance(child, ast.ExceptHandler | ast.match_case)
        parts += list(ast.iter_child_nodes(child)) if is_clause else [child]
    return [x for x in parts if not isinstance(x, ast.stmt)]


def evaluated_with(node: Any) -> list[ast.AST]:
    """The children of `node` that run when it does, and not when something calls it."""
    if isinstance(node, ast.GeneratorExp):
        return [node.generators[0].iter]
    return _outside(node) if isinstance(node, SCOPES) else list(ast.iter_child_nodes(node))


def _outside(node: Any) -> list[ast.AST]:
    """The children of `node` that belong to the scope around it."""
    if not isinstance(node, _OPEN_A_SCOPE):
        return _children(node)
    if isinstance(node, ast.comprehension):
        return [node.iter, *node.ifs]
    if isinstance(node, ast.Lambda):
        return [node.args]
    hidden = getattr(node, "type_params", ())
    return [x for x in _children(node) if not isinstance(x, ast.stmt) and x not in hidden]


def _uses(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
            return [name]
        case ast.Nonlocal(names):
            return names
    return []


def _names_in(node: ast.AST) -> list[str]:
    return [*_uses(node), *bound_by(node)]


def _mangled(name: str, class_name: str | None) -> str:
    prefix = (class_name or "").lstrip("_")
    is_private = name.startswith("__") and not name.endswith("__")
    return f"_{prefix}{name}" if prefix and is_private else name


def variables_in(statements: list[ast.stmt], scope: Scope) -> tuple[str, ...]:
    """Those that they use, perhaps through `locals()` or `super()`, in the order of a closure."""
    names = assigned_in(statements).union(*map(read_in, statements))
    names |= {*scope.inspected, *(["__class__"] if "super" in names else [])}
    return tuple(sorted(filter(scope.has, names), key=scope.mangled))
