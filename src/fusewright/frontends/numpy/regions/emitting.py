"""Makes code of carved statements. It has the user's file name, lines and columns.

There are three kinds: the *whole* function, a *continuation* that runs the parts of one region on
the cells of a frame, and the *fragment* of a region, which is what gets traced.
"""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, Protocol

from fusewright.frontends.numpy.python.fragments import BREAK, CONTINUE
from fusewright.frontends.numpy.regions import source
from fusewright.frontends.numpy.regions.carving import Marker
from fusewright.frontends.numpy.regions.frames import HELPERS
from fusewright.frontends.numpy.regions.scopes import (
    COMPREHENSIONS,
    SCOPES,
    Scope,
    assigned_in,
    blocks_of,
    surely_bound,
    walk,
)
from fusewright.frontends.numpy.regions.tags import CALL_SITE, LOOP, REGION, TEMPORARY, Tag, is_ours

# `$` is the verdict of the region, `$r1` its routine or None, and `$_x` the cell of `x`.
_ATTEMPT = """
if {switch} is None or ($ := {switch}({cells})) is $plain:
    pass
elif $ is not None:
    while $.__class__ is $function:
        try:
            $ = $()
        except:
            $drop()
            raise
"""
_EXITS = {
    ast.Break: f"    if $ == {BREAK}: break\n",
    ast.Continue: f"    if $ == {CONTINUE}: continue\n",
    ast.Return: "    if $.__class__ is ().__class__: return $[0]\n",
}
_BLAMERS = "critical debug error exception info log warn warning"
_CATCHERS = ast.Try, ast.TryStar, ast.With, ast.AsyncWith
_INLINE = "<dictcomp>", "<genexpr>", "<listcomp>", "<setcomp>"  # Their calls may be rewritten.
_NO_LINE = ast.Pass(lineno=-1, end_lineno=-1, col_offset=-1, end_col_offset=-1)
FAILURES = SyntaxError, RecursionError
"""The added blocks and operands may take code past a limit of Python's compiler."""

_DOLLAR = "\N{LATIN LETTER ALVEOLAR CLICK}"  # What stands for it in text that Python must parse.


class Tried(Protocol):
    """A region or the site of a loop, as far as its caller knows it."""

    variables: tuple[str, ...]
    is_idle: bool  # Whether it is no longer tried.


class RegionLike(Tried, Protocol):
    statements: list[ast.stmt]
    parts: list[ast.stmt] | None  # Once it has been split.


def prepare(node: source.Function, scope: Scope) -> None:
    """Rewrite what depends on being in the function's own frame."""
    for bound in surely_bound(node):
        Tag.BOUND.put(bound)
    first = next(iter((*node.args.posonlyargs, *node.args.args)), None)
    for each in (x for statement in node.body for x in _in_frame(statement)):
        match each:
            case ast.Call(ast.Name("super"), [], []) if first and "__class__" in scope.free:
                each.args = parse(f"__class__, {first.arg}", each)[0].value.elts
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _BLAMERS.split():
                _tag_stack_level(each, name)
    _drop_annotations(node.body)


@dataclass(frozen=True, slots=True)
class Emitter:
    code: CodeType  # The user's.
    node: source.Function
    scope: Scope
    regions: Sequence[RegionLike]
    loops: Sequence[Tried]
    is_entering: Callable[[int], bool]  # Whether a call site is to look at its callee.
    instrumented: Callable[[list[ast.stmt]], list[ast.stmt]]

    def whole(self, statements: list[ast.stmt]) -> CodeType:
        function: Any = copy.copy(self.node)
        function.args = arguments = source.copied(self.node.args)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        for parameter in (x for x in ast.walk(arguments) if isinstance(x, ast.arg)):
            parameter.annotation = None
        function.decorator_list, function.returns, function.type_params = [], None, []
        return self._compile(function, self._body(statements, False), self.scope.free)

    def continuation(self, statements: list[ast.stmt], variables: Iterable[str]) -> CodeType:
        body = _with_exit_codes(self._body(statements, True))
        return self._compile(_closure(), body, (*variables, "$unbound"))

    def fragment(self, region: RegionLike) -> CodeType:
        body = _with_exit_codes(source.copied(region.statements))
        return self._compile(_closure(), body, region.variables)

    def _body(self, statements: list[ast.stmt], is_continuation: bool) -> list[ast.stmt]:
        cells: set[str] = set()
        body = self._expanded(source.copied(statements), cells)
        for call in [x for statement in body for x in walk(statement) if type(x) is ast.Call]:
            self._adapt(call)
        body = _Release().visit(ast.Module(body, [])).body
        if is_continuation:
            checker = _CheckBound(self.scope, cells)
            body = checker.visit(ast.Module(body, [])).body
        first, body = body[0], _unwinding(self.instrumented(body))
        if not cells:
            return body
        names = sorted(cells, key=self.scope.mangled)
        targets, variables = ("".join(f"{x}{name}, " for name in names) for x in ("$_", ""))
        return [*parse(f"{targets} = (lambda: ({variables})).__closure__", first), *body]

    def _expanded(self, statements: list[ast.stmt], cells: set[str]) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        for statement in statements:
            if Tag.LOOP.is_on(statement):
                number = Tag.LOOP.of(statement)
                body = self._expanded(blocks_of(statement)[0], cells)
                if not (site := self.loops[number]).is_idle:
                    cells.update(site.variables)
                    body = [
                        Tag.LOOP.put(self._attempt(f"$l{number}", site, body, statement), number)
                    ]
                found += body
            elif type(statement) is not Marker:
                loop: Any = statement
                if Tag.WRITTEN_BODY.is_on(loop) and all(map(self._is_idle, loop.body)):
                    loop.body = Tag.WRITTEN_BODY.of(loop)
                for block in blocks_of(statement):
                    block[:] = self._expanded(block, cells)
                found.append(statement)
            elif (region := self.regions[statement.number]).is_idle:
                found += source.copied(region.statements)
            elif region.parts is not None:
                found += self._expanded(source.copied(region.parts), cells)
            else:
                cells.update(region.variables)
                body, number = source.copied(region.statements), statement.number
                found.append(
                    Tag.REGION.put(self._attempt(f"$r{number}", region, body, body[0]), number)
                )
        return found

    def _attempt(
        self, switch: str, tried: Tried, body: list[ast.stmt], model: ast.stmt
    ) -> ast.stmt:
        cells = ", ".join(f"$_{name}" for name in tried.variables)
        exits = exits_of(body)
        text = _ATTEMPT.format(switch=switch, cells=cells)
        text += "".join(line for kind, line in _EXITS.items() if kind in exits)
        if self.code.co_flags & inspect.CO_ASYNC_GENERATOR:
            text = text.replace("return $[0]", "return")
        attempt: Any = parse(text, model)[0]
        attempt.body = body
        return attempt  # type: ignore[no-any-return]

    def _is_idle(self, statement: ast.stmt) -> bool:
        return not any(
            not self.regions[x.number].is_idle if type(x) is Marker else self._enters(x)
            for x in ast.walk(statement)
        )

    def _enters(self, node: ast.AST) -> bool:
        if Tag.LOOP.is_on(node):
            return not self.loops[Tag.LOOP.of(node)].is_idle
        return Tag.CALL_SITE.is_on(node) and self.is_entering(Tag.CALL_SITE.of(node))

    def _adapt(self, call: ast.Call) -> None:
        if (
            type(call.func) is ast.Name
            and call.func.id in ("locals", "vars", "dir")
            and not call.args
        ):
            order = (*self.code.co_varnames, *self.code.co_cellvars, *self.code.co_freevars)
            wrapper = parse(f"$visible({order!r})", call)[0].value
            call.args, call.keywords = [copy.copy(call), *wrapper.args], []
            call.func = wrapper.func
        elif self._enters(call):
            given = (getattr(x, "value", x) if type(x) is ast.Starred else x for x in call.args)
            operands = [x for x in (*given, *(x.value for x in call.keywords)) if _cannot_fail(x)]
            copies = (Tag.LAST_USE.remove(copy.copy(x)) for x in operands)
            call.func = _through(f"$e{Tag.CALL_SITE.of(call)}", call.func, *copies)
        level = Tag.STACK_LEVEL.of(call)
        if type(level) is int:
            call.args[level] = _through("$level", call.args[level])
        for keyword in (x for x in call.keywords if level and x.arg == level):
            keyword.value = _through("$level", keyword.value)

    def _compile(self, function: Any, body: list[ast.stmt], free: Collection[str]) -> CodeType:
        """It is compiled inside a function that has its free variables, and inside its class."""
        code, scope = self.code, self.scope
        names = {x.id for statement in body for x in ast.walk(statement) if type(x) is ast.Name}
        free = sorted({*free, *filter(_is_supplied, names)})
        declared = {"nonlocal": free, "global": scope.globals}
        declarations = [f"{word} {', '.join(some)}" for word, some in declared.items() if some]
        function.name, function.body = "$", [*parse("\n".join(declarations), _NO_LINE), *body]
        function.lineno, function.end_lineno = code.co_firstlineno, self.node.end_lineno
        function.col_offset, function.end_col_offset = 0, self.node.end_col_offset
        (outer,) = parse(f"def $$({', '.join(map(scope.mangled, free))}): 0", function)
        outer.body = [function]
        if scope.class_name:  # Mangling drops the underscores, which keep it from hiding a global.
            outer.body = parse(f"class {'_' * 16}{scope.class_name}: 0", function)
            outer.body[0].body = [function]
        codes = source.codes_in(source.compiled([outer], code))
        return _renamed(next(x for x in codes if x.co_name == "$"), code)


class _Release(ast.NodeTransformer):
    """The result of a break dies with the operation that takes it, as it would on the stack."""

    def visit_Name(self, node: ast.Name) -> Any:
        if not Tag.LAST_USE.is_on(node):
            return node
        return parse(f"({node.id}, {node.id} := None)[0]", node)[0].value


class _CheckBound(ast.NodeTransformer):
    """Has a continuation raise `UnboundLocalError` where the function would."""

    def __init__(self, scope: Scope, cells: set[str]) -> None:
        self._scope, self._cells = scope, cells

    def visit(self, node: Any) -> Any:
        if isinstance(node, (*SCOPES, *COMPREHENSIONS, ast.pattern)):
            return node
        if self._may_fail(node) and type(node.ctx) is ast.Load:
            return self._checked(node)
        self.generic_visit(node)
        if type(node) is ast.Delete or type(node) is ast.AugAssign:
            targets = getattr(node, "targets", None) or [node.target]  # type: ignore[union-attr]
            if self._may_fail(first := targets[0]):
                return [ast.copy_location(ast.Expr(self._checked(first)), first), node]
        return node

    def _may_fail(self, node: Any) -> bool:
        return type(node) is ast.Name and node.id in self._scope.own and not _cannot_fail(node)

    def _checked(self, name: ast.Name) -> Any:
        self._cells.add(name.id)
        failure = f"$unbound({self._scope.mangled(name.id)!r})"
        return parse(f"{failure} if $_{name.id} == $empty else {name.id}", name)[0].value


def exits_of(statements: Iterable[ast.stmt], is_in_loop: bool = False) -> set[type]:
    """The kinds of statement by which control may jump out of them."""
    found: set[type] = set()
    for statement in statements:
        if type(statement) is ast.Return or (type(statement) in _EXITS and not is_in_loop):
            found.add(type(statement))
        for at, block in enumerate(blocks_of(statement)):
            found |= exits_of(block, is_in_loop or (_is_loop(statement) and not at))
    return found


def _unwinding(statements: list[ast.stmt]) -> list[ast.stmt]:
    """An exception frees temporaries before any handler runs, as it empties Python's stack."""
    for statement in [x for each in statements for x in walk(each) if isinstance(x, _CATCHERS)]:
        for block in blocks_of(statement):
            block[:] = _releasing(block)
    return _releasing(statements)


def _releasing(block: list[ast.stmt]) -> list[ast.stmt]:
    numbers = [int(found[1]) for x in assigned_in(block) if (found := TEMPORARY.fullmatch(x))]
    if not numbers:
        return block
    targets = "".join(f"${number} = " for number in sorted(numbers, reverse=True))
    (guarded,) = parse(f"try: pass\nexcept: {targets}None; raise", _NO_LINE)
    guarded.body = list(block)
    return [guarded]


def _with_exit_codes(statements: list[Any], is_in_loop: bool = False) -> list[ast.stmt]:
    for at, statement in enumerate(statements):
        if type(statement) is ast.Return and not Tag.TAIL.is_on(statement):
            (statements[at],) = parse("return (None,)", statement)
            if statement.value:
                statements[at].value.elts = [statement.value]
        elif isinstance(statement, ast.Break | ast.Continue) and not is_in_loop:
            code = BREAK if type(statement) is ast.Break else CONTINUE
            (statements[at],) = parse(f"return {code}", statement)
        for position, block in enumerate(blocks_of(statement)):
            _with_exit_codes(block, is_in_loop or (_is_loop(statement) and not position))
    return statements


def _tag_stack_level(call: ast.Call, name: str) -> None:
    """One that a function works out has been counted on the real stack."""
    levels: dict[Any, ast.expr] = {x.arg: x.value for x in call.keywords if x.arg == "stacklevel"}
    if name == "warn" and len(call.args) > 2 and type(call.args[2]) is not ast.Starred:
        levels[2] = call.args[2]
    for key, level in levels.items():
        if type(level) is not ast.Call:
            Tag.STACK_LEVEL.put(call, key)


def _is_supplied(name: str) -> bool:
    """Whether `SplitFunction.cell` has it."""
    return name in (*HELPERS, "$watch") or any(x.fullmatch(name) for x in (REGION, LOOP, CALL_SITE))


def _is_loop(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.For | ast.AsyncFor | ast.While)


def _cannot_fail(node: Any) -> bool:
    return type(node) is ast.Name and (Tag.BOUND.is_on(node) or is_ours(node.id))


def _in_frame(node: ast.AST) -> Iterable[ast.AST]:
    yield node
    if not isinstance(node, (*SCOPES, *COMPREHENSIONS)):
        for child in ast.iter_child_nodes(node):
            yield from _in_frame(child)


def _drop_annotations(statements: list[ast.stmt]) -> None:
    """A free variable may have none. A bare one still makes its variable local."""
    for at, statement in enumerate(statements):
        match statement:
            case ast.AnnAssign(target, _, ast.expr() as value):
                statements[at] = ast.copy_location(ast.Assign([target], value), statement)
            case ast.AnnAssign(ast.Name(name)):
                (statements[at],) = parse(f"if 0: {name} = 0", statement)
            case ast.Global() | ast.Nonlocal():
                statements[at] = ast.copy_location(ast.Pass(), statement)
        for block in blocks_of(statement):
            _drop_annotations(block)


def _closure() -> Any:
    return ast.parse("def f(): pass").body[0]


def _through(name: str, *operands: ast.expr) -> ast.expr:
    call = parse(f"{name}()", operands[0])[0].value
    call.args = list(operands)
    return call  # type: ignore[no-any-return]


def parse(text: str, model: Any) -> list[Any]:
    """Statements that stand where `model` starts."""
    tree = ast.parse(text.replace("$", _DOLLAR))
    for node in ast.walk(tree):
        fields = vars(node)
        for key in fields.keys() & {"id", "arg", "name"}:
            fields[key] = fields[key] and fields[key].replace(_DOLLAR, "$")
        if type(node) is ast.Nonlocal:
            node.names = [name.replace(_DOLLAR, "$") for name in node.names]
        if "lineno" in fields:
            ast.copy_location(node, model)
    return tree.body


def _renamed(code: CodeType, original: CodeType) -> CodeType:
    """The functions that it defines are the user's own code, so guards on that always hold."""

    def key(inner: CodeType) -> tuple[Any, ...]:
        """One line may have several lambdas."""
        places = frozenset(inner.co_positions()) if inner.co_name == "<lambda>" else None
        return inner.co_name, inner.co_firstlineno, inner.co_freevars, places

    functions = (x for x in source.codes_in(original) if x.co_name not in _INLINE)
    known = {key(x): x for x in functions}

    def restored(inner: Any) -> Any:
        if type(inner) is not CodeType:
            return inner
        if same := known.get(key(inner)):
            return same
        name = original.co_qualname + inner.co_qualname.removeprefix(code.co_qualname)
        return inner.replace(co_qualname=name, co_consts=tuple(map(restored, inner.co_consts)))

    flags = code.co_flags | original.co_flags & inspect.CO_ITERABLE_COROUTINE
    return code.replace(
        co_name=original.co_name,
        co_qualname=original.co_qualname,
        co_consts=tuple(map(restored, code.co_consts)),
        co_flags=flags,
    )
