"""Rewrites a statement so that one operation stands alone, in Python's order of evaluation.

    y = np.exp(x) + noise(2 * n)    becomes     $1 = np.exp(x)
                                                $2 = noise
                                                $3 = 2 * n
                                                $4 = $2($3)         the break
                                                y = $1 + $4

This is A-normal form, made only along the path to the break. A statement that must run in the real
frame is tagged `REAL`. The others may be traced, and are split in turn if that is abandoned.
A loop keeps its written body, which is quicker to run if none of them is compiled.
"""

from __future__ import annotations

import ast
import itertools
import textwrap
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fusewright.frontends.numpy.regions.locating import Path, first_path
from fusewright.frontends.numpy.regions.scopes import (
    COMPREHENSIONS,
    OPERATIONS,
    SCOPES,
    Scope,
    assigned_in,
    blocks_of,
    killed_by,
    walk,
)
from fusewright.frontends.numpy.regions.source import copied
from fusewright.frontends.numpy.regions.tags import TEMPORARY, Tag, is_ours

_Node = TypeVar("_Node", bound=ast.AST)


@dataclass(frozen=True, slots=True)
class _Slot:
    """Where an operand stands in its parent."""

    owner: Any  # A node or a list.
    key: str | int
    is_unpacked: bool = False  # Whether its items are taken before the next operand is evaluated.

    def get(self) -> Any:
        return self.owner[self.key] if type(self.key) is int else getattr(self.owner, str(self.key))

    def put(self, node: ast.AST) -> None:
        if type(self.key) is int:
            self.owner[self.key] = node
        else:
            setattr(self.owner, str(self.key), node)


@dataclass(slots=True)
class Hoister:
    scope: Scope
    _numbers: itertools.count[int] = field(default_factory=itertools.count)
    labels: dict[str, str] = field(default_factory=dict)
    """For some temporaries, the user's expression."""
    number_labels: set[str] = field(default_factory=set)  # The expressions that have given numbers.

    def isolate(self, statements: list[ast.stmt], path: Path) -> None:
        """Replace the first node of `path`, which is one of `statements`."""
        at = statements.index(path[0])
        written = copied(path[0]) if _is_a_loop(path) else None
        rewritten = self._statement(path)
        statements[at : at + 1] = [_offered(rewritten, written)] if written else rewritten

    def _statement(self, path: Path) -> list[ast.stmt]:
        statement = path[0]
        inner = next((at for at, x in enumerate(path) if at and isinstance(x, ast.stmt)), None)
        if inner and (blocks := blocks_of(statement)):
            if isinstance(statement, ast.For | ast.While) and not Tag.REAL.is_on(statement):
                Tag.WRITTEN_BODY.put(statement, copied(statement.body))
            self.isolate(next(block for block in blocks if path[inner] in block), path[inner:])
            return [_real(statement)]
        rewrite = _Rewrite(self, statement)
        match statement:
            case ast.If(test) | ast.Assert(test) if len(path) == 1 or path[1] is test:
                if type(statement) is ast.If or __debug__:
                    statement.test = rewrite.condition(test)
                return [*rewrite.before, _real(statement)]
            case ast.While():
                return self._while(statement)
            case ast.For(_, items) if items in path:
                return rewrite.header(_Slot(statement, "iter"), path)
            case ast.With([item, *_]) if item.context_expr in path:
                return rewrite.header(_Slot(item, "context_expr"), path)
            case ast.AugAssign(target, _, value) if value in path and type(target) is not ast.Name:
                return rewrite.update(statement, path)
            case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr() if statement.value:
                return rewrite.simple(path)
        return [_real(statement)]

    def _while(self, loop: ast.While) -> list[ast.stmt]:
        """The test moves to the end of the body, where it fuses with what it tests."""
        continues = first_path(loop.body, lambda x: type(x) is ast.Continue)
        if not _has_work(loop.test) or (continues and loop.orelse):
            return [_real(loop)]
        rewrite = _Rewrite(self, loop)
        loop.test = rewrite.condition(test := loop.test)
        if continues:  # The end may not be reached, so it moves to the start.
            leave = ast.If(loop.test, [_like(ast.Pass(), test)], [_like(ast.Break(), test)])
            loop.test = _like(ast.Constant(True), test)
            loop.body[:0] = [*rewrite.before, _real(_like(leave, test))]
            return [_real(loop)]
        loop.body += copied(rewrite.before)
        return [*rewrite.before, _real(loop)]

    def temporary(self, value: ast.AST | None = None) -> str:
        name = f"${next(self._numbers)}"
        if value:
            text = TEMPORARY.sub(lambda x: self.labels.get(x[0], "..."), ast.unparse(value))
            self.labels[name] = textwrap.shorten(text, 60, placeholder=" ...")
        return name


class _Rewrite:
    """Of one statement."""

    def __init__(self, hoister: Hoister, statement: Any) -> None:
        self._hoister, self._scope, self._statement = hoister, hoister.scope, statement
        self.before: list[ast.stmt] = []
        self._held: list[str] = []  # The temporaries that are still to be used.
        walruses = (x.target for x in ast.walk(statement) if isinstance(x, ast.NamedExpr))
        self._changing = self._scope.shared | self._scope.globals | assigned_in(walruses)

    def simple(self, path: Path) -> list[ast.stmt]:
        statement = self._statement
        slot = _Slot(statement, "value")
        is_update = type(statement) is ast.AugAssign
        if is_update and not self._is_stable(statement.target):
            return self.update(statement, path)
        if slot.get() not in path and (is_update or len(path) > 1):  # The store is the break.
            self._hoist_operands([slot])
            return [*self.before, _real(statement), *self._release()]
        path = _trimmed(path[1:] if len(path) > 1 else [statement.value])
        if len(path) == 1 and not (is_update or self._is_expanded(path[0])):
            self._hoist_operands(_operands(path[0]))
            return [*self.before, _real(statement), *self._release()]
        self._descend(slot, path)
        return [*self.before, statement, *self._release()]

    def header(self, slot: _Slot, path: Path) -> list[ast.stmt]:
        """Takes the break out of what a `for` or a `with` starts with."""
        if not any(map(_has_work, (x.get() for x in _operands(slot.get())))):
            return [_real(self._statement)]
        name, value = self._hoister.temporary(slot.get()), slot.get()
        statements = [first := _assign(name, value)]
        self._hoister.isolate(statements, [first, *path[path.index(value) :]])
        slot.put(Tag.LAST_USE.put(_load(name, value)))
        return [*statements, _real(self._statement)]

    def update(self, statement: ast.AugAssign, path: Path) -> list[ast.stmt]:
        """`x[i] += f()` reads `x[i]` before it calls `f`."""
        if statement.value not in path or self._is_tally(statement.target, path):
            return [_real(statement)]
        target, name = statement.target, self._hoister.temporary(statement.target)
        for slot in _operands(target):
            self._stabilize(slot)
        read = copied(target)
        read.ctx = ast.Load()
        for node in ast.walk(read):
            Tag.LAST_USE.remove(node)
        self.before.append(_assign(name, read))
        self._held.append(name)
        statement.target = _like(ast.Name(name, ast.Store()), target)
        self._descend(_Slot(statement, "value"), _trimmed(path[1:]))
        store = _like(ast.Assign([target], _load(name, statement)), target)
        # A region would take the view and its base for two arrays that overlap.
        store = _real(store) if type(target) is ast.Subscript else store
        return [*self.before, statement, store, *self._release()]

    def _is_tally(self, target: ast.expr, path: Path) -> bool:
        """As `self.seconds += clock() - start`. Other threads would run in a region's kernels,
        between its read and its store."""
        labels = self._hoister.number_labels
        if type(target) is ast.Subscript:
            container = ast.unparse(target.value)
            is_number = any(label.rpartition("[")[0] == container for label in labels)
        else:
            is_number = ast.unparse(target) in labels
        *outer, last = path = _trimmed(path[1:])
        operands = (slot.get() for node in path for slot in _operands(node))
        is_short = all(type(node) is ast.BinOp for node in outer) and not self._is_expanded(last)
        return is_number and is_short and not any(x not in path and _has_work(x) for x in operands)

    def _is_replaced(self, operand: ast.expr) -> bool:
        """Whether the statement is an `if` that assigns to it, and other threads may as well."""
        if type(self._statement) is not ast.If or self._is_stable(operand) or _has_work(operand):
            return False
        stored = (x for x in ast.walk(self._statement) if type(getattr(x, "ctx", 0)) is ast.Store)
        return ast.unparse(operand) in map(ast.unparse, stored)

    def condition(self, test: ast.expr) -> ast.expr:
        """What to test in its place. The truth of each value is asked once, in the real frame."""
        match test:
            case _ if not _has_work(test):
                return test
            case ast.UnaryOp(ast.Not(), operand):
                return _like(ast.UnaryOp(ast.Not(), self.condition(operand)), test)
            case ast.BoolOp(op, [first, *others]):
                name, is_and = self._hoister.temporary(), type(op) is ast.And
                rest = others[0] if len(others) == 1 else _like(ast.BoolOp(op, others), test)
                decided = [_assign(name, _like(ast.Constant(not is_and), test))]
                inner = _Rewrite(self._hoister, self._statement)
                answers = (_like(ast.Constant(answer), rest) for answer in (True, False))
                truth = _like(ast.IfExp(inner.condition(rest), *answers), rest)
                undecided = [*inner.before, _real(_assign(name, truth))]
                arms = (undecided, decided) if is_and else (decided, undecided)
                branch = _like(ast.If(self.condition(first), *arms), test)
                self.before.append(_real(branch))
                return _load(name, test)
            case ast.IfExp():
                return test
            case ast.Compare(left, [_], [right]) if any(map(self._is_replaced, (left, right))):
                self._hoist_operands(
                    _operands(test)
                )  # `if s > self.best: self.best = s` is atomic.
                return test
            case ast.Compare(_, [_, _, *_]):
                self._hoist_operands(_operands(test))
                return test
        self.before.append(_assign(name := self._hoister.temporary(test), test))
        return _load(name, test)

    def _descend(self, slot: _Slot, path: Path) -> None:
        """Take the end of `path` out of the expression in `slot`, which is its start."""
        for node, child in itertools.pairwise(path):
            slots = _operands(node)
            at = next(at for at, x in enumerate(slots) if x.get() is child)
            for earlier in slots[:at]:
                self._stabilize(earlier)
            slot = slots[at]
        node, name = path[-1], self._hoister.temporary(_as_value(path[-1]))
        outer, self._held = self._held, []
        if self._is_expanded(node):
            self._expand(node, name)
        else:
            self._hoist_operands(_operands(node))
            self.before.append(_real(_assign(name, _as_value(node))))
        self.before += self._release()
        self._held = [*outer, name]
        slot.put(_like_operand(node, Tag.LAST_USE.put(_load(name, node))))

    def _is_expanded(self, node: Any) -> bool:
        """Whether it is control flow that can be written as statements."""
        if type(node) is ast.BoolOp:  # The compiler merges the tests of nested ones.
            return not any(isinstance(x, ast.BoolOp | ast.IfExp) for x in node.values)
        if not isinstance(node, ast.ListComp | ast.DictComp):
            return type(node) is ast.IfExp
        inner = (*SCOPES, *COMPREHENSIONS, ast.Await)
        parts = [x for x in ast.walk(node) if x is not node]
        is_inspected = self._scope.inspected or any(getattr(x, "is_async", 0) for x in parts)
        return not is_inspected and not any(isinstance(x, inner) for x in parts)

    def _expand(self, node: Any, name: str) -> None:
        if type(node) is ast.IfExp:
            arms = [_assign(name, node.body)], [_assign(name, node.orelse)]
            branch = _like(ast.If(self.condition(node.test), *arms), node)
            self.before.append(_real(branch))
        elif type(node) is ast.BoolOp:
            first, *others = node.values
            rest = others[0] if len(others) == 1 else _like(ast.BoolOp(node.op, others), node)
            test: ast.expr = _load(name, first)
            test = test if type(node.op) is ast.And else _like(ast.UnaryOp(ast.Not(), test), first)
            branch = _like(ast.If(test, [_assign(name, rest)], []), node)
            self.before += _assign(name, first), _real(branch)
        else:
            self._expand_comprehension(node, name)

    def _expand_comprehension(self, node: ast.ListComp | ast.DictComp, name: str) -> None:
        targets = sorted(set().union(*(killed_by(each.target) for each in node.generators)))
        renamed = {target: self._hoister.temporary(ast.Name(target)) for target in targets}
        outside = set(ast.walk(node.generators[0].iter))
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and each not in outside:
                each.id = renamed.get(each.id, each.id)
        is_list = isinstance(node, ast.ListComp)
        parts = [node.elt] if isinstance(node, ast.ListComp) else [node.key, node.value]
        items = [self._hoister.temporary(part) for part in parts]
        method = ast.Attribute(
            _load(name, node), "append" if is_list else "__setitem__", ast.Load()
        )
        call = _like(ast.Call(_like(method, node), [_load(x, node) for x in items], []), node)
        body = [*map(_assign, items, parts), _real(_like(ast.Expr(call), node))]
        for generator in reversed(node.generators):
            for test in reversed(generator.ifs):
                inner = _Rewrite(self._hoister, self._statement)
                branch = _like(ast.If(inner.condition(test), body, []), test)
                body = [*inner.before, _real(branch)]
            body = [_real(_like(ast.For(generator.target, generator.iter, body, []), node))]
        empty = ast.List([], ast.Load()) if is_list else ast.Dict([], [])
        self.before += _real(_assign(name, _like(empty, node))), _offered(body, copied(body[0]))
        self._held += *items, *renamed.values()

    def _hoist_operands(self, slots: list[_Slot]) -> None:
        """Those that compute something, which a region may do, and so all that come before."""
        busy = [at for at, slot in enumerate(slots) if _has_work(slot.get())]
        if not busy:
            return
        for slot in slots[: busy[-1]]:
            self._stabilize(slot)
        slot = slots[busy[-1]]
        if isinstance(node := slot.get(), ast.Attribute | ast.FormattedValue | ast.JoinedStr):
            self._hoist_operands(_operands(node))
        else:
            self._stabilize(replace(slot, is_unpacked=False))

    def _stabilize(self, slot: _Slot) -> None:
        """Evaluate it now, unless it would give the same at any time."""
        node = slot.get()
        if slot.is_unpacked:
            if _has_work(node):
                self._stabilize(replace(slot, is_unpacked=False))
            items = _like(
                ast.List([_like(ast.Starred(slot.get(), ast.Load()), node)], ast.Load()), node
            )
            self.before.append(_real(_assign(name := self._hoister.temporary(node), items)))
            self._held.append(name)
            slot.put(_load(name, node))
        elif isinstance(node, ast.Tuple | ast.Slice) and not _has_star(node):
            for part in _operands(node):
                self._stabilize(part)
        elif not self._is_stable(node):
            name = self._hoister.temporary(value := _as_value(node))
            self.before.append(_assign(name, value))
            self._held.append(name)
            # NumPy reuses the memory of an operand that nothing else holds.
            use = Tag.LAST_USE.put(_load(name, node)) if _has_work(node) else _load(name, node)
            slot.put(_like_operand(node, use))

    def _is_stable(self, node: Any) -> bool:
        if type(node) is ast.Name:
            is_bound = Tag.BOUND.is_on(node) and node.id not in self._changing
            return is_bound or is_ours(node.id)
        return type(node) is ast.Constant

    def _release(self) -> list[ast.stmt]:
        """A value dies when it would have left Python's stack."""
        names, self._held = self._held, []
        if not names or type(self._statement) is ast.Return:
            return []
        targets: list[ast.expr] = [_like(ast.Name(x, ast.Store()), self._statement) for x in names]
        none = _like(ast.Constant(None), self._statement)
        release = _like(ast.Assign(targets, none), self._statement)
        return [Tag.RELEASE.put(release)]


def offers_a_loop(path: Path) -> bool:
    """Whether to `isolate` it gives the loop compiler a statement that has its end."""
    return any(_is_a_loop(path[at:]) for at, x in enumerate(path) if isinstance(x, ast.stmt))


def _is_a_loop(path: Path) -> bool:
    """Whether its statement is one, or the break is in a comprehension or in what takes one."""
    statement, inner = path[0], ast.ListComp | ast.GeneratorExp
    if Tag.REAL.is_on(statement) or blocks_of(statement):
        return isinstance(statement, ast.For | ast.While) and not Tag.REAL.is_on(statement)
    return any(
        isinstance(x, inner)
        for x in (*path, *(path[-1].args if type(path[-1]) is ast.Call else ()))
    )


def _offered(statements: list[ast.stmt], written: ast.stmt) -> ast.stmt:
    """They run only if the loop compiler declines the statement as it is `written`."""
    wrapper = _like(ast.If(_like(ast.Constant(True), written), statements, []), written)
    return _real(Tag.WRITTEN_LOOP.put(wrapper, written))


def _operands(node: Any) -> list[_Slot]:
    """Those that are always evaluated, in order, and as far as nothing else happens between."""
    slots: list[_Slot] = []
    match node:
        case ast.Call(_, args, keywords):
            slots = [_Slot(node, "func"), *_items(args, len(args) > 1)]
            slots += (_Slot(x, "value") for x in itertools.takewhile(lambda x: x.arg, keywords))
        case ast.BinOp():
            slots = [_Slot(node, "left"), _Slot(node, "right")]
        case ast.Compare(_, _, comparators):
            slots = [_Slot(node, "left"), _Slot(comparators, 0)]
        case ast.UnaryOp(op, operand):
            is_merged = type(op) is ast.Not and isinstance(operand, ast.BoolOp | ast.IfExp)
            slots = [] if is_merged else [_Slot(node, "operand")]
        case ast.Subscript():
            slots = [_Slot(node, "value"), _Slot(node, "slice")]
        case ast.Slice():
            slots = [_Slot(node, name) for name in ("lower", "upper", "step")]
        case ast.Tuple(items) | ast.List(items) | ast.JoinedStr(items):
            slots = _items(items, True)
        case ast.Dict(keys, values):
            count = keys.index(None) if None in keys else len(keys)
            slots = [_Slot(part, at) for at in range(count) for part in (keys, values)]
        case ast.Attribute() | ast.NamedExpr() | ast.FormattedValue():
            slots = [_Slot(node, "value")]
        case ast.Yield() | ast.YieldFrom() | ast.Await():
            slots = [_Slot(node, "value")]
    return [slot for slot in slots if slot.get() is not None]


def _items(items: list[Any], unpacks: bool) -> list[_Slot]:
    """A call's only positional argument is unpacked after its keywords."""
    return [
        _Slot(item, "value", unpacks) if type(item) is ast.Starred else _Slot(items, at)
        for at, item in enumerate(items)
    ]


def _trimmed(path: Path) -> Path:
    """As far as operands can be hoisted, and to an operation that has a value of its own."""
    path = [x for x in path if not isinstance(x, ast.keyword | ast.Starred)]
    length = 1
    while length < len(path) and any(x.get() is path[length] for x in _operands(path[length - 1])):
        length += 1
    while length > 1 and _is_part_of_parent(path[length - 1], path[length - 2]):
        length -= 1
    return path[:length]


def _is_part_of_parent(node: Any, parent: Any) -> bool:
    is_method = type(node) is ast.Attribute and getattr(parent, "func", None) is node
    is_index = type(node) is ast.Slice or (
        type(node) is ast.Tuple and type(parent) is ast.Subscript
    )
    return is_method or is_index or isinstance(node, ast.Name | ast.Constant | ast.FormattedValue)


def _has_work(node: ast.AST) -> bool:
    """Whether it may compute with arrays now, as a lambda or a generator does not."""
    if isinstance(node, SCOPES):
        return False
    found = (x for x in walk(node) if isinstance(x, OPERATIONS))
    return any(type(getattr(x, "operand", None)) is not ast.Constant for x in found)


def _has_star(node: Any) -> bool:
    return any(type(x) is ast.Starred for x in getattr(node, "elts", ()))


def _as_value(node: Any) -> Any:
    return _like(ast.JoinedStr([node]), node) if type(node) is ast.FormattedValue else node


def _like_operand(old: Any, new: ast.expr) -> ast.expr:
    return _like(ast.FormattedValue(new, -1, None), old) if type(old) is ast.FormattedValue else new


def _like(node: _Node, model: ast.AST) -> _Node:
    return ast.copy_location(node, model)


def _load(name: str, model: ast.AST) -> ast.Name:
    return _like(ast.Name(name, ast.Load()), model)


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return _like(ast.Assign([_like(ast.Name(name, ast.Store()), value)], value), value)


def _real(statement: _Node) -> _Node:
    return Tag.REAL.put(statement)
