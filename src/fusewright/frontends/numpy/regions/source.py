"""The AST of a function. A file may have changed since it was imported, so it must prove itself."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import linecache
import operator
import pickle
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from fusewright.frontends.numpy.abandon import Place
from fusewright.frontends.numpy.regions.locating import place_of_node
from fusewright.frontends.numpy.regions.scopes import SCOPES, walk

Function = ast.FunctionDef | ast.AsyncFunctionDef

_LOOPS = ast.For, ast.While, ast.ListComp, ast.GeneratorExp

FUTURE_FLAGS: int = (
    functools.reduce(
        operator.or_, (getattr(__future__, x).compiler_flag for x in __future__.all_feature_names)
    )
    & ~__future__.nested_scopes.compiler_flag
)


@dataclass(frozen=True, slots=True)
class Definition:
    node: Function  # A copy, which its user may change. A lambda is given as a `def`.
    class_name: str | None  # That of the nearest class around it, by which names are mangled.


def definition_of(function: FunctionType) -> Definition | None:
    code = function.__code__
    for is_fresh in (False, True):
        if is_fresh:
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if (module := _parsed(text)) and (found := _find(module, code)):
            return found
    return None


def meets_a_loop(filename: str, first_line: int, place: Place) -> bool:
    """Whether a loop or a comprehension of the function at `first_line` overlaps `place`."""
    module = _parsed("".join(linecache.getlines(filename)))
    nodes = ast.walk(module) if module else ()
    loops = (place_of_node(x) for x in nodes if isinstance(x, _LOOPS) and first_line <= x.lineno)
    return any(x.start < place.end and place.start < x.end for x in loops)


class Origin(NamedTuple):
    """What a function that is pickled by value needs in order to be split."""

    filename: str
    text: str


def origin_of(function: FunctionType) -> Origin | None:
    """None for one that another process will import."""
    if function.__module__ != "__main__" and "<" not in function.__qualname__:
        return None
    filename = function.__code__.co_filename
    return Origin(filename, "".join(linecache.getlines(filename, function.__globals__)))


def restore(function: FunctionType, origin: Origin) -> None:
    """`cloudpickle` drops the name of a file, and a notebook's cell is in no file."""

    def renamed(code: Any) -> Any:
        if type(code) is not CodeType:
            return code
        constants = tuple(map(renamed, code.co_consts))
        return code.replace(co_filename=origin.filename, co_consts=constants)

    if function.__code__.co_filename != origin.filename:
        function.__code__ = renamed(function.__code__)
    if not linecache.getlines(origin.filename):
        lines = origin.text.splitlines(keepends=True)
        linecache.cache[origin.filename] = len(origin.text), None, lines, origin.filename


def compiled(statements: list[ast.stmt], like: CodeType) -> CodeType:
    """Whatever Python has to say of this source, it said when it first compiled it."""
    with _unwarned(like.co_filename):
        module, flags = ast.Module(statements, []), like.co_flags & FUTURE_FLAGS
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
        return code


def copied(tree: Any) -> Any:
    """As `copy.deepcopy`, in a tenth of the time."""
    return pickle.loads(pickle.dumps(tree))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield inner
            yield from codes_in(inner)


@contextlib.contextmanager
def _unwarned(filename: str) -> Iterator[None]:
    """`catch_warnings` would silence other threads, and forget which warnings have been shown."""
    module = re.compile(re.escape(filename.removesuffix(".py")) + r"\Z")
    filters: Any = warnings.filters
    filters.insert(0, rule := ("ignore", None, Warning, module, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # Another thread may have reset them.
            filters.remove(rule)


@functools.lru_cache(8)
def _parsed(text: str) -> ast.Module | None:
    try:
        with _unwarned(name := "<parsed again>"):
            return ast.parse(text, name)
    except (SyntaxError, ValueError):
        return None


def _find(module: ast.Module, code: CodeType) -> Definition | None:
    line = code.co_firstlineno
    for top in (x for x in module.body if _first_line(x) <= line <= (x.end_lineno or 0)):
        found = [x for x in _definitions(top, None, line) if _defines(x[0], code)]
        if found and _compiles_to(module, top, code):
            node, class_name = found[-1]  # Of lambdas within each other, the innermost.
            return Definition(_as_function(copied(node)), class_name)
    return None


def _first_line(node: Any) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _definitions(node: Any, class_name: str | None, line: int) -> Iterator[tuple[Any, str | None]]:
    if isinstance(node, ast.stmt) and not _first_line(node) <= line <= (node.end_lineno or 0):
        return
    if isinstance(node, Function | ast.Lambda):
        yield node, class_name
    for child in ast.iter_child_nodes(node):
        is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
        yield from _definitions(child, node.name if is_member else class_name, line)


def _defines(node: Any, code: CodeType) -> bool:
    name = getattr(node, "name", "<lambda>")
    if (name, _first_line(node)) != (code.co_name, code.co_firstlineno):
        return False
    body = node.body
    return not isinstance(node, ast.Lambda) or (
        (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
    )


def _as_function(node: Any) -> Function:
    if not isinstance(node, ast.Lambda):
        return node  # type: ignore[no-any-return]
    function: Any = ast.parse("def f(): pass").body[0]
    function.args, function.body = node.args, [ast.copy_location(ast.Return(node.body), node.body)]
    return ast.copy_location(function, node)  # type: ignore[no-any-return]


def _compiles_to(module: ast.Module, top: ast.stmt, code: CodeType) -> bool:
    """A call on an imported name has other bytecode, but not in a notebook, which compiles each
    statement alone."""
    for imports in (_imports_of(module), ()):
        for candidate in _codes_of(top, imports, code.co_flags & FUTURE_FLAGS):
            if candidate == code or _differ_in_asserts(candidate, code, top):
                return True
    return False


@functools.lru_cache(8)
def _imports_of(module: ast.Module) -> tuple[ast.stmt, ...]:
    found = (x for top in module.body if not isinstance(top, SCOPES) for x in walk(top))
    imports = (x for x in found if isinstance(x, ast.Import | ast.ImportFrom))
    return tuple(x for x in imports if getattr(x, "module", None) != "__future__")


@functools.lru_cache(32)
def _codes_of(top: ast.stmt, imports: tuple[ast.stmt, ...], flags: int) -> list[CodeType]:
    like = _codes_of.__wrapped__.__code__
    like = like.replace(co_flags=like.co_flags & ~FUTURE_FLAGS | flags)
    try:
        return list(codes_in(compiled([*imports, top], like)))
    except SyntaxError:
        return []


def _differ_in_asserts(candidate: CodeType, code: CodeType, top: ast.stmt) -> bool:
    """Whether `code` is `candidate` as pytest imports it, with its `assert`s spelled out."""
    if candidate.co_qualname != code.co_qualname or not any(
        "@pytest_ar" in each.co_names for each in (code, *codes_in(code))
    ):
        return False
    asserts = [x for x in ast.walk(top) if isinstance(x, ast.Assert)]
    lines = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    return _operations(candidate, lines) == _operations(code, lines)


def _operations(code: CodeType, skipped: set[int]) -> set[tuple[Any, ...]]:
    """What its other lines do. Jumps and returns are left out, as the compiler moves them."""
    return {
        (x.opname.removesuffix("_CHECK").removesuffix("_BORROW"), x.argrepr, x.positions)
        for each in (code, *codes_in(code))
        for x in dis.get_instructions(each)
        if x.positions and x.positions.lineno not in skipped and type(x.argval) is not CodeType
        if x.opname.startswith(("LOAD", "STORE", "BINARY", "COMPARE", "UNARY"))
        and x.argrepr != "None"
    }
