"""Short Python functions that run without the Python interpreter.

A warm call is a few dozen small steps: guards, allocations and launches. They are written as Python
source, which is easy to make and to read. That is translated to a list of calls to C functions, and
`routine.ll` runs the list at a few nanoseconds a step. Nothing is compiled for a routine.

A routine has assignments, `del`, `if`, `try` and `return`. An expression that has no instruction of
its own is left to Python, as a lambda.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import ctypes
import functools
import itertools
import operator
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.runtime.loader import Library
from fusewright.runtime.native import load_native, native_text, new_builtin

_OWN = "call", "tuple", "list", "unpack", "item", "truth", "catch"
_HEADER_WORDS, _INSTRUCTION_WORDS = 3, 7
_RETURN = -1
_STATEMENT_START = re.compile(r"\n  (?! |except)")  # In a body that is indented by two spaces.
_PIECE_LENGTH = 20_000


class Primitive(NamedTuple):
    """A native function that a routine calls by name. A test returns True or False."""

    address: Callable[[], int]
    is_test: bool = False


class Routine:
    """A translated function. Its free names get their values from `bind`, or are builtins."""

    def __init__(self, source: str, primitives: Mapping[str, Primitive]) -> None:
        function = next(pieces := _parsed(source))
        body = itertools.chain(function.body, (x for piece in pieces for x in piece.body))
        translator = _Translator(function.args, body, primitives)
        self._code, self._constants = translator.assemble(), translator.constants
        self._method = _address("variadic" if function.args.vararg else "positional")

    def bind(self, names: Mapping[str, Any]) -> Callable[..., Any]:
        constants = [
            (names[x] if x in names else getattr(builtins, x)) if type(x) is _Name else x
            for x in self._constants
        ]
        return new_builtin(self._method, (self._code, *constants))


def _parsed(source: str) -> Iterator[ast.FunctionDef]:
    """The function in pieces, since a tree takes 200 times the memory of its text."""
    start, header = 0, ""
    while start < len(source):
        cut = _STATEMENT_START.search(source, source.find("\n", start) + _PIECE_LENGTH)
        stop = cut.start() if cut else len(source)
        (function,) = ast.parse(header + source[start:stop]).body
        assert isinstance(function, ast.FunctionDef)
        yield function
        start, header = stop, "def rest():"


class _Name(str):
    """A constant that `bind` supplies."""


@dataclass(eq=False, slots=True)
class _Label:
    offset: int = 0


_RAISE = _NO_TEST = _Label()


@dataclass(slots=True)
class _Instruction:
    function: int
    number: int
    register: int
    on_error: _Label
    operands: Sequence[int]
    otherwise: _Label = _NO_TEST
    expected: int = 0


class _Translator:
    def __init__(
        self,
        arguments: ast.arguments,
        body: Iterable[ast.stmt],
        primitives: Mapping[str, Primitive],
    ) -> None:
        self.constants: list[Any] = []
        self._primitives = primitives
        self._positions: dict[tuple[type, Any], int] = {}
        names = [x.arg for x in (*arguments.args, arguments.vararg, arguments.kwarg) if x]
        self._parameter_count = len(names)
        self._registers: dict[str | int, int] = {name: at for at, name in enumerate(names)}
        self._temporaries = 0  # Those of the statement at hand. The next one uses them again.
        self._instructions: list[_Instruction] = []
        self._size = _HEADER_WORDS
        self._on_error = _RAISE
        # Ways out come last, so that a call which takes none of them never jumps.
        self._returns: dict[tuple[str, _Label], tuple[_Label, ast.Return]] = {}
        self._handlers: list[tuple[ast.ExceptHandler, _Label, _Label, _Label]] = []
        self._block(itertools.chain(body, [ast.Return(ast.Constant(None))]))
        for handler in self._handlers:
            self._handle(*handler)
        for (_, on_error), (label, statement) in self._returns.items():
            label.offset, self._on_error = 8 * self._size, on_error
            self._block([statement])

    def assemble(self) -> bytes:
        widest = max(len(instruction.operands) for instruction in self._instructions)
        words = [self._parameter_count, len(self._registers) + 1, max(widest, 3)]
        for x in self._instructions:
            words += x.function, x.number, x.register, x.on_error.offset, x.otherwise.offset
            words += x.expected, len(x.operands), *x.operands
        return struct.pack(f"{len(words)}q", *words)

    # Statements.

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._temporaries = 0
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                self._compute(value, self._register(name))
            case ast.Assign([ast.Tuple(targets)], value):
                items = self._emit("unpack", [self._value(value)], number=len(targets))
                for position, target in enumerate(targets):
                    self._emit("item", [items], self._register(ast.unparse(target)), position)
            case ast.Delete(targets):
                for target in targets:
                    self._compute(ast.Constant(None), self._register(ast.unparse(target)))
            case ast.Expr(value):
                self._value(value)
            case ast.Return(value) if value:
                self._compute(value, _RETURN)
            case ast.If(test, [ast.Return() as leaving], []):
                key = ast.dump(leaving), self._on_error
                self._jump_unless(
                    test, False, self._returns.setdefault(key, (_Label(), leaving))[0]
                )
            case ast.If(test, body, []):
                with self._ending() as end:
                    self._jump_unless(test, True, end)
                    self._block(body)
            case ast.Try(body, handlers, [], []):
                self._try(body, handlers)
            case _:
                raise AssertionError(f"a routine cannot have `{ast.unparse(statement)}`")

    def _try(self, body: list[ast.stmt], handlers: list[ast.ExceptHandler]) -> None:
        """Each handler must end in a `return`."""
        outer, labels = self._on_error, [_Label() for _ in handlers]
        self._on_error = labels[0]
        self._block(body)
        self._on_error = outer
        for handler, label, later in zip(handlers, labels, [*labels[1:], outer], strict=True):
            self._handlers.append((handler, label, later, outer))

    def _handle(
        self, handler: ast.ExceptHandler, label: _Label, later: _Label, outer: _Label
    ) -> None:
        assert isinstance(handler.type, ast.Name)
        label.offset, self._on_error, self._temporaries = 8 * self._size, later, 0
        caught = self._register(handler.name) if handler.name else None
        self._emit("catch", [self._value(handler.type)], caught)
        self._on_error = outer
        self._block(handler.body)

    # Conditions. An instruction goes on if its result is some object, and otherwise jumps.

    def _jump_unless(self, test: ast.expr, wanted: bool, label: _Label) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._jump_unless(operand, not wanted, label)
            case ast.BoolOp(op, parts) if isinstance(op, ast.And) == wanted:
                for part in parts:
                    self._jump_unless(part, wanted, label)
            case ast.BoolOp(_, [*others, last]):
                with self._ending() as decided:
                    for part in others:
                        self._jump_unless(part, not wanted, decided)
                    self._jump_unless(last, wanted, label)
            case ast.Compare(left, [ast.Is()], [right]) if wanted:
                self._expect(left, self._value(right), label)
            case ast.Compare(_, [ast.Is()], _):
                with self._ending() as differs:
                    self._jump_unless(test, True, differs)
                    self._jump(label)
            case _:
                is_bool = isinstance(test, ast.Call) and self._is_test(test.func)
                self._expect(
                    test if is_bool else ast.Call(ast.Name("bool"), [test], []),
                    self._constant(wanted),
                    label,
                )

    def _is_test(self, callee: ast.expr) -> bool:
        primitive = self._primitives.get(callee.id) if isinstance(callee, ast.Name) else None
        return bool(primitive and primitive.is_test)

    def _expect(self, expression: ast.expr, expected: int, otherwise: _Label) -> None:
        self._compute(expression, self._temporary())
        self._instructions[-1].expected, self._instructions[-1].otherwise = expected, otherwise

    def _jump(self, label: _Label) -> None:
        self._expect(ast.Constant(None), self._constant(True), label)

    @contextlib.contextmanager
    def _ending(self) -> Iterator[_Label]:
        yield (label := _Label())
        label.offset = 8 * self._size

    # Expressions.

    def _value(self, expression: ast.expr) -> int:
        match expression:
            case ast.Name(name):
                return self._registers[name] if name in self._registers else self._free(name)
            case ast.Constant(value):
                return self._constant(value)
        return self._compute(expression, self._temporary())

    def _compute(self, expression: ast.expr, register: int) -> int:
        function, operands = self._instruction_for(expression)
        return self._emit(function, list(map(self._value, operands)), register)

    def _instruction_for(self, expression: ast.expr) -> tuple[str, list[ast.expr]]:
        match expression:
            case ast.Name() | ast.Constant():
                return "Py_NewRef", [expression]
            case ast.Attribute(owner, name):
                return "PyObject_GetAttr", [owner, ast.Constant(name)]
            case ast.Subscript(owner, key):
                return "PyObject_GetItem", [owner, key]
            case ast.Tuple(items) | ast.List(items):
                return type(expression).__name__.lower(), items
            case ast.Dict(keys, values) if all(keys):
                pairs = [ast.Tuple([k, v]) for k, v in zip(keys, values, strict=True) if k]
                return self._instruction_for(_call(dict, ast.Tuple(list(pairs))))
            case ast.Call(ast.Name("bool" | "type" as name), [_] as arguments):
                return "truth" if name == "bool" else "PyObject_Type", arguments
            case ast.Call(ast.Name(name), arguments) if name in self._primitives:
                return name, arguments
            case ast.Call(callee, [ast.Starred(args)], [ast.keyword(None, kwargs)]):
                return "PyObject_Call", [callee, args, kwargs]
            case ast.Call(callee, arguments, []):
                return "call", [callee, *arguments]
            case ast.Call(callee, arguments, [ast.keyword(None, kwargs)]):
                return "PyObject_Call", [callee, ast.Tuple(arguments), kwargs]
            case ast.Call(callee, arguments, keywords) if all(x.arg for x in keywords):
                named = ast.Dict(
                    [ast.Constant(x.arg) for x in keywords], [x.value for x in keywords]
                )
                return "PyObject_Call", [callee, ast.Tuple(arguments), named]
            case ast.Compare(left, [ast.Eq()], [right]):
                return self._instruction_for(_call(operator.eq, left, right))
            case ast.Compare(left, [ast.NotIn()], [right]):
                contains = _call(operator.contains, right, left)
                return self._instruction_for(_call(operator.not_, contains))
        names = {node.id: node for node in ast.walk(expression) if isinstance(node, ast.Name)}
        function = eval(f"lambda {', '.join(names)}: {ast.unparse(expression)}", {})
        return self._instruction_for(_call(function, *names.values()))

    def _emit(
        self,
        function: str,
        operands: Sequence[int],
        register: int | None = None,
        number: int | None = None,
    ) -> int:
        primitive = self._primitives.get(function)
        address = primitive.address() if primitive else _address(function)
        register = self._temporary() if register is None else register
        number = len(operands) if number is None else number
        self._instructions.append(_Instruction(address, number, register, self._on_error, operands))
        self._size += _INSTRUCTION_WORDS + len(operands)
        return register

    def _register(self, name: str | int) -> int:
        return self._registers.setdefault(name, len(self._registers))

    def _temporary(self) -> int:
        self._temporaries += 1
        return self._register(self._temporaries)

    def _free(self, name: str) -> int:
        return self._constant(_Name(name))

    def _constant(self, value: Any) -> int:
        key = type(value), value
        if key not in self._positions:
            self.constants.append(sys.intern(value) if type(value) is str else value)
            self._positions[key] = -len(self.constants)
        return self._positions[key]


def _call(function: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Constant(function), list(arguments), [])  # type: ignore[arg-type]


@functools.cache
def _address(name: str) -> int:
    if name.startswith("Py"):
        return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    with LLVM_LOCK:
        return _library().address(name)


def source() -> str:
    return native_text(["routine.ll"])


@functools.cache
def _library() -> Library:
    no_keywords: dict[str, Any] = {}
    names = ["positional", "variadic", *_OWN]
    library = load_native(source(), names, {"no_keywords": id(no_keywords)})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, no_keywords)))  # For calls at exit.
    return library
