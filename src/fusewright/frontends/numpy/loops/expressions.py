"""Interprets expressions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import operator
import types
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from fusewright.frontends.numpy.loops import (
    comprehensions,
    draws,
    library,
    names,
    numbas,
    operators,
    worth,
)
from fusewright.frontends.numpy.loops.checkpoints import Frame
from fusewright.frontends.numpy.loops.flow import Flow
from fusewright.frontends.numpy.loops.objects import containers, hosted
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.numbers import number, value_of
from fusewright.frontends.numpy.loops.script import Script, script_of
from fusewright.frontends.numpy.loops.values import NONE, Compound, Known, Method, Object, Value
from fusewright.frontends.numpy.loops.writer import Unsupported
from fusewright.frontends.numpy.python.inspection import Transparent, class_attribute, is_a
from fusewright.frontends.numpy.regions.calls import is_opaque
from fusewright.frontends.numpy.regions.scopes import header_of
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import Expr

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_MAX_FRAMES = 12


class Evaluator(Flow):
    @abstractmethod
    def run_frame(self, frame: Frame) -> Value:
        """Interpret all of its script, and give what that returns."""

    def evaluate(self, node: ast.expr) -> Value:
        outer = self.place
        self.place = self.place_of(node)
        try:
            value = self.in_dialect(self._evaluate(node))
        finally:
            self.place = outer
        self.saved += worth.saving(node, value, self.depth, self.conditions)
        is_free = type(node) in (ast.Name, ast.Attribute) and (
            isinstance(value, Known | Method) or getattr(value, "pinned", None)
        )
        if (node is self.top.call or not is_free) and type(node) is not ast.Constant:
            self.note_value(node, value)
        self.refresh()
        return value

    def in_dialect(self, value: Value) -> Value:
        return numbas.as_in_numba(self, value) if self.numbas else value

    def place_of(self, node: Any) -> Any:
        nodes = (*(frame.call or frame.statement for frame in self.frames[:-1]), node)
        return tuple((x.lineno, x.col_offset, x.end_lineno, x.end_col_offset) for x in nodes)

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return value_of(constant)
            case ast.Name(name):
                return comprehensions.INTRINSICS.get(name) or names.read(self, name)
            case ast.BinOp(_, ast.Pow(), ast.UnaryOp()) if self.numbas:
                raise Unsupported("calls a function of numba's that takes a negative power")
            case ast.BinOp(left, op, right):
                return operators.operate(
                    self, OPERATORS[type(op)], self.evaluate(left), self.evaluate(right)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return number(~self.test(operand), bool)
            case ast.UnaryOp(op, operand):
                return operators.operate(self, OPERATORS[type(op)], self.evaluate(operand))
            case ast.BoolOp(op, values):
                return self._either(values, type(op) is ast.And)
            case ast.Compare(left, ops, rights):
                return self._compare(self.evaluate(left), ops, rights)
            case ast.IfExp(test, body, otherwise):
                return self._choose(
                    self.test(test), lambda: self.evaluate(body), lambda: self.evaluate(otherwise)
                )
            case ast.Tuple(items) | ast.List(items):
                return Compound(
                    tuple(self._items(items)), list if type(node) is ast.List else tuple
                )
            case ast.Slice(lower, upper, step):
                return Compound(
                    tuple(self.evaluate(x) if x else NONE for x in (lower, upper, step)), slice
                )
            case ast.Subscript(container, index):
                return names.item(self, self.evaluate(container), self.evaluate(index))
            case ast.Attribute(owner, name):
                return self._attribute(
                    node, self.evaluate(owner), self.top.script.scope.mangled(name)
                )
            case ast.Call():
                return self._call(node)
            case ast.ListComp():
                return self._comprehend(list, node, [])
            case ast.NamedExpr(ast.Name(name), inner) if not self.is_atomic:
                if self._has_read(name, node):
                    raise Unsupported(f"assigns to {name} in a statement that has read it")
                names.bind(self, name, self.evaluate(inner))
                return self.top.variables[name]
            case ast.JoinedStr():
                raise Unsupported("has an f-string")
        raise Unsupported(f"has a {type(node).__name__} expression")

    def _has_read(self, name: str, walrus: ast.expr) -> bool:
        """An exit would read it again."""
        found = (x for part in header_of(self.top.statement) for x in ast.walk(part))
        start = walrus.lineno, walrus.col_offset
        return any(
            type(x) is ast.Name and x.id == name and (x.lineno, x.col_offset) < start for x in found
        )

    def test(self, node: ast.expr) -> Expr:
        """The answer is what an exit keeps, as a list that had items may have lost them by then."""
        if isinstance(node, ast.BoolOp):
            value = self._either(node.values, type(node.op) is ast.And, is_test=True)
        else:
            value = self.evaluate(node)
        self.note_value(node, number(truth := operators.truth(self, value), bool))
        self.refresh()
        return truth

    def _choose(self, condition: Expr, *arms: Callable[[], Value]) -> Value:
        escaping = [lambda arm=arm: containers.escaped(self, arm()) for arm in arms]
        result = self.branch(
            condition, escaping, self.top.needed | self.top.script.after(self.top.statement)
        )
        assert result
        return result

    def _either(self, nodes: Sequence[ast.expr], is_and: bool, is_test: bool = False) -> Value:
        """`and` or `or`. In a test only their truth matters, so its operands may have any types."""
        first = number(self.test(nodes[0]), bool) if is_test else self.evaluate(nodes[0])
        if len(nodes) == 1:
            return first

        def others() -> Value:
            self.note_value(nodes[0], value_of(is_and))
            return self._either(nodes[1:], is_and, is_test)

        return self._short_circuit(first, others, is_and)

    def _short_circuit(self, first: Value, others: Callable[[], Value], is_and: bool) -> Value:
        truth = operators.truth(self, first)
        decided = value_of(not is_and) if getattr(first, "kinds", None) == (bool,) else first
        return self._choose(truth if is_and else ~truth, others, lambda: decided)

    def _compare(self, left: Value, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Value:
        op, right = type(ops[0]), self.evaluate(rights[0])
        if op in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
            holds = (
                operators.is_same(self, left, right)
                if op in (ast.Is, ast.IsNot)
                else operators.contains(self, right, left)
            )
            result: Value = number(holds if op in (ast.Is, ast.In) else ~holds, bool)
        else:
            result = operators.compare(self, OPERATORS[op], left, right)
        if len(ops) == 1:
            return result
        if isinstance(right, Object):
            raise Unsupported("has a chain of comparisons with a container in it")
        return self._short_circuit(result, lambda: self._compare(right, ops[1:], rights[1:]), True)

    def _items(self, nodes: Sequence[ast.expr]) -> list[Value]:
        found: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(self.evaluate(node))
            elif isinstance(items := self.evaluate(node.value), Compound) and operators.is_tuple(
                items
            ):
                found += items.items
            else:
                raise Unsupported("unpacks something whose length is not known")
        return found

    def _attribute(self, node: ast.expr, owner: Value, name: str) -> Value:
        declared = class_attribute(owner.kind, name) if isinstance(owner, Object) else None
        if not isinstance(owner, Object) or type(declared) is not property:
            return names.attribute(self, owner, name)
        self.top.call = node
        found = names.member(self, Known(owner.kind), name)
        assert isinstance(found, Object)
        return self._apply(names.member(self, found, "fget"), [owner], {})

    # Calls.

    def _call(self, node: ast.Call) -> Value:
        callee = self.evaluate(node.func)
        function = callee.value if isinstance(callee, Known) else None
        is_folding = (
            any(function is x for x in comprehensions.FOLDS) and node.args and not node.keywords
        )
        if is_folding and type(first := node.args[0]) is ast.GeneratorExp:
            return self._comprehend(function, first, node.args[1:])
        args = self._items(node.args)
        if not all(keyword.arg for keyword in node.keywords):
            raise Unsupported("unpacks a dict of arguments")
        kwargs = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        self.top.call = node
        if is_folding and function is not list:
            return self._fold(function, node, [operators.present(self, x) for x in args])
        return self._apply(callee, args, kwargs)

    def _apply(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if isinstance(callee, Method) and callee.function:
            return self._apply(callee.function, [callee.receiver, *args], kwargs)
        if isinstance(callee, Method):
            return library.call_method(self, callee.receiver, callee.name, args, kwargs)
        function = names.example_of(callee)
        assert isinstance(callee, Known | Object)
        if type(function) is comprehensions.Intrinsic:
            return function.handler(self, *args)
        if is_a(function, Transparent):
            return self._apply(names.member(self, callee, "__wrapped__"), args, kwargs)
        if isinstance(callee, Known):
            return library.call(self, function, args, kwargs)
        if numbas.is_plain_dispatcher(function):
            source = names.member(self, callee, "py_func")
            assert isinstance(source, Object)
            return self._inline(source, args, kwargs, is_numbas=True)
        if self.numbas:
            raise Unsupported("calls a function of numba's, which calls one that is not")
        if callee.kind is types.FunctionType and not is_opaque(function):
            return self._inline(callee, args, kwargs)
        if callee.kind not in (types.MethodType, types.BuiltinFunctionType):
            raise Unsupported(f"calls {getattr(function, '__name__', callee.kind.__name__)}")
        inner, owner = names.bound_parts(self, callee)
        if hosted.is_generator(function.__self__):
            if isinstance(inner, Object):
                self.entry.guard(ex.equal(inner.pointer, ex.address_of(function.__func__)))
            drawn = None if kwargs else draws.draw(self, owner, function.__name__, args)
            return drawn or hosted.draw(self, callee, args, kwargs)
        if callee.kind is types.MethodType:
            return self._apply(inner, [owner, *args], kwargs)
        if not isinstance(owner, Object) or owner.kind not in names.CONTAINERS:
            raise Unsupported(f"calls {function.__name__}")
        return library.call_method(self, owner, function.__name__, args, kwargs)

    def _inline(
        self, callee: Object, args: list[Value], kwargs: dict[str, Value], is_numbas: bool = False
    ) -> Value:
        function = names.example_of(callee)
        script = script_of(function, self.unit.script.parts)
        if len(self.frames) > _MAX_FRAMES or any(
            x.script.emitter.code is function.__code__ for x in self.frames
        ):
            raise Unsupported(f"calls {function.__qualname__}, which is recursive")
        for name in ("__code__", "__globals__"):
            self.entry.identify(callee, name)
        frame = Frame(
            script, function.__globals__, script.statements[0], function=callee, is_numbas=is_numbas
        )
        frame.variables = self._parameters(callee, script, args, kwargs)
        result = self.run_frame(frame)
        return numbas.as_in_numba(self, result) if is_numbas else result

    def _parameters(
        self, callee: Object, script: Script, args: list[Value], kwargs: dict[str, Value]
    ) -> dict[str, Value]:
        given = script.emitter.node.args
        positional = [x.arg for x in (*given.posonlyargs, *given.args)]
        named = [x.arg for x in (*given.args, *given.kwonlyargs)]
        found = dict(zip(positional, args, strict=False))
        if given.vararg:
            found[given.vararg.arg] = Compound(tuple(args[len(positional) :]))
        if (len(args) > len(positional) and not given.vararg) or any(
            x in found or x not in named for x in kwargs
        ):
            raise Unsupported("calls a function with arguments that it does not take")
        found |= kwargs
        for at, name in enumerate(positional, -len(positional)):
            if name not in found:
                defaults = names.member(self, callee, "__defaults__")
                if not isinstance(defaults, Compound) or -at > len(defaults.items):
                    raise Unsupported(f"calls a function without its argument {name}")
                found[name] = defaults.items[at]
        for name in (x.arg for x in given.kwonlyargs if x.arg not in found):
            found[name] = names.item(
                self, names.member(self, callee, "__kwdefaults__"), Known(name)
            )
        return found

    def _fold(self, function: Any, node: ast.Call, args: list[Value]) -> Value:
        """`sum`, `min`, `max`, `any` or `all`."""
        if not args:
            raise Unsupported(f"calls {function.__name__} with no arguments")
        items = args[0].items if len(args) == 1 and isinstance(args[0], Compound) else args
        if function in (min, max) and items and (len(args) > 1 or operators.is_tuple(args[0])):
            wins = operator.lt if function is min else operator.gt
            return scalar_functions.extreme(
                self, wins, *(operators.present(self, x) for x in items)
            )
        return self._run_comprehension(function, node, args)

    def _comprehend(
        self, function: Any, node: ast.ListComp | ast.GeneratorExp, others: list[ast.expr]
    ) -> Value:
        args = [self.evaluate(node.generators[0].iter), *self._items(others)]
        self.top.call = node
        return self._run_comprehension(function, node, args)

    def _run_comprehension(self, function: Any, node: Any, args: list[Value]) -> Value:
        if len(args) > (2 if function is sum else 1):
            raise Unsupported(
                f"calls {function.__name__} with arguments that a loop has no code for"
            )
        self.settle()
        script = comprehensions.script_for(function, node, self.top.script)
        frame = Frame(script, self.top.globals, script.statements[0], is_comprehension=True)
        frame.variables = {"$source": args[0], "$start": args[1] if len(args) > 1 else value_of(0)}
        return self.run_frame(frame)
