"""Interprets statements. One that is not supported takes the exit, and Python runs it."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fusewright.frontends.numpy.loops import iteration, names, operators
from fusewright.frontends.numpy.loops.checkpoints import Checkpoint, Frame
from fusewright.frontends.numpy.loops.expressions import OPERATORS, Evaluator
from fusewright.frontends.numpy.loops.flow import Carried, Target
from fusewright.frontends.numpy.loops.objects import containers
from fusewright.frontends.numpy.loops.resuming import Phase, Unit
from fusewright.frontends.numpy.loops.scalars import arithmetic
from fusewright.frontends.numpy.loops.scalars.numbers import number, value_of
from fusewright.frontends.numpy.loops.script import is_simple
from fusewright.frontends.numpy.loops.values import NONE, Compound, Value
from fusewright.frontends.numpy.loops.writer import Unreachable, Unsupported
from fusewright.frontends.numpy.python.fragments import BREAK, CONTINUE
from fusewright.frontends.numpy.regions import scopes
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st

_MAX_STATEMENTS = 1500  # With all calls inlined. More would take LLVM many seconds.


class TooLarge(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Gap:
    """A statement that is left to Python."""

    cause: str
    filename: str
    statement: ast.stmt
    is_certain: bool  # Whether every iteration would come to it.

    @classmethod
    def of_loop(cls, unit: Unit, cause: str) -> Gap:
        return cls(cause, unit.script.emitter.code.co_filename, unit.statement, True)


@dataclass(frozen=True, slots=True)
class _Jumps:
    at_break: Target | None = None
    at_continue: Target | None = None
    at_return: Target | None = None


class _Loop(NamedTuple):
    node: ast.For | ast.While
    carried: Carried
    after: Target
    outer: _Jumps


class Interpreter(Evaluator):
    def run(self) -> None:
        self.gaps: list[Gap] = []
        self.reached: list[tuple[str, ast.stmt]] = []
        self._jumps, self._count = _Jumps(), 0
        script, statement = self.unit.script, self.unit.statement
        with contextlib.suppress(Unreachable):
            self.block([statement])
            self.finish(script.after(statement), NONE)

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._count += 1
            if self._count > _MAX_STATEMENTS:
                raise TooLarge
            self._go_to(statement, Phase.BEFORE)
            self.place = self.place_of(statement)
            own = self.statements
            length = len(self.statements)
            depth = len(self.frames)
            checkpoint = self.checkpoint
            try:
                self._statement(statement)
            except Unsupported as error:
                if any(frame.is_numbas for frame in self.frames[:depth]):
                    raise
                del own[length:], self.frames[depth:]
                filename = self.top.script.emitter.code.co_filename
                self.gaps.append(Gap(str(error), filename, statement, not self.conditions))
                self.restore(self.top, checkpoint)
                self.leave()
            self._go_to(statement, Phase.AFTER)

    def _go_to(self, statement: ast.stmt, phase: Phase) -> None:
        frame = self.top
        frame.statement, frame.phase, frame.call, self.is_finishing = statement, phase, None, False
        frame.evaluated = {}
        if phase is Phase.BEFORE:
            self.reached.append((frame.script.emitter.code.co_filename, statement))
        self.refresh()

    def _statement(self, statement: ast.stmt) -> None:
        script = self.top.script
        match statement:
            case ast.Assign([ast.Name(name)], value):
                names.assign(self, name, self.evaluate(value))
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                result = containers.escaped(self, result) if len(targets) > 1 else result
                for target in targets:
                    self._assign(target, result)
            case ast.AugAssign(ast.Name(name), op, value):
                old, operand = names.read(self, name), self.evaluate(value)
                self._finish_statement()
                new = operators.update(self, OPERATORS[type(op)], self.in_dialect(old), operand)
                if new is not old or name not in script.scope.globals:
                    names.assign(self, name, self.in_dialect(new))
            case ast.Expr(value):
                self.evaluate(value)
            case ast.If(test, body, otherwise):
                condition = self.test(test)
                self.top.evaluated = {}
                self.branch(
                    condition,
                    [lambda x=x: self.block(x) for x in (body, otherwise)],
                    script.after(statement),
                )
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Break() | ast.Continue():
                is_break, live = type(statement) is ast.Break, script.live[statement]
                if goal := self._jumps.at_break if is_break else self._jumps.at_continue:
                    self.jump(goal)
                self.finish(
                    (live.at_break if is_break else live.at_continue) | live.always,
                    value_of(BREAK if is_break else CONTINUE),
                )
            case ast.Return(value):
                result = containers.escaped(self, self.evaluate(value)) if value else NONE
                self.top.evaluated = {}
                if self._jumps.at_return:
                    self.jump(self._jumps.at_return, result)
                self.finish(script.live[statement].always, Compound((result,)))
            case ast.Assert(test):
                self.check(self.test(test) if __debug__ else ex.TRUE)
            case ast.Raise():
                self.leave()
            case ast.Try(body, _, otherwise, []):  # Only Python raises, and it has the handlers.
                self.block([*body, *otherwise])
            case ast.Pass():
                pass
            case _:
                raise Unsupported(f"has a {type(statement).__name__} statement")

    def _finish_statement(self) -> None:
        """What only its store needs is not kept, and so need not be stored itself."""
        self.top.evaluated, self.is_finishing = {}, True

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                names.bind(self, name, value)
            case ast.Tuple(items) | ast.List(items) if is_simple(target):
                for pair in zip(items, operators.unpack(self, value, len(items)), strict=True):
                    self._assign(*pair)
            case ast.Subscript(container, index):
                operands = self.evaluate(container), self.evaluate(index)
                self._finish_statement()
                operators.write_item(self, *operands, value)
            case ast.Attribute(owner, name):
                instance = self.evaluate(owner)
                self._finish_statement()
                names.set_attribute(self, instance, self.top.script.scope.mangled(name), value)
            case _:
                raise Unsupported("unpacks into a starred name")

    def run_frame(self, frame: Frame) -> Value:
        """One that only returns at its end needs no jump, and its result can stay lazy."""
        *body, last = statements = frame.script.statements
        returns = (x for each in statements for x in scopes.walk(each) if type(x) is ast.Return)
        has_jumps = any(x is not last for x in returns)
        outer, given, depth = (self._jumps, self.place), frame.variables, len(self.frames)
        if has_jumps:
            self.settle()
        checkpoint, frame.variables = self.checkpoint, {}
        self.frames.append(frame)
        try:
            if frame.is_comprehension:
                frame.variables = given
            else:
                for name, value in given.items():
                    names.bind(self, name, value)
            if has_jumps:
                return self._run_with_jumps(statements, checkpoint)
            self._jumps = _Jumps()
            returned = last.value if isinstance(last, ast.Return) else None
            self.block(body if isinstance(last, ast.Return) else statements)
            if not returned:
                return NONE
            self._go_to(last, Phase.BEFORE)
            return containers.escaped(self, self.evaluate(returned))
        finally:
            del self.frames[depth:]
            self._jumps, self.place = outer

    def _run_with_jumps(self, statements: list[ast.stmt], checkpoint: Checkpoint) -> Value:
        self.settle()
        start, target = self.top.copy(), Target(frozenset())
        self._jumps = _Jumps(at_return=target)
        self.emit(block := st.Block(target.label, []))
        with self.inside(block.body), contextlib.suppress(Unreachable):
            self.block(statements)
            self.jump(target, NONE)
        result = self.arrive(target, block, start, checkpoint)
        assert result
        return result

    # Loops.

    def _loop(self, node: ast.For | ast.While) -> None:
        script = self.top.script
        source = self._source(node) if isinstance(node, ast.For) else None
        self.top.phase, self.top.evaluated = Phase.TOP, {}
        self.settle()
        start, checkpoint = self.top.copy(), self.checkpoint
        after = Target(script.after(node))
        header = node.target if isinstance(node, ast.For) else node.test
        self.emit(block := st.Block(after.label, []))
        with self.inside(block.body), contextlib.suppress(Unreachable):
            changed = scopes.assigned_in([*node.body, header]) & script.at_top(node)
            if not self.top.is_comprehension:
                changed -= script.scope.globals
            loop = _Loop(
                node, Carried(self, (self.place, node), sorted(changed)), after, self._jumps
            )
            if isinstance(node, ast.While):
                self.emit(forever := st.Forever([]))
                with self.inside(forever.body):
                    self._iteration(loop, lambda: self._go_on_if(loop, self.test(node.test)))
            elif source:
                self._count_through(loop, node, *source)
                self.restore(start, checkpoint)
                loop.carried.read()
                self.top.phase, self.is_stale = Phase.AFTER, not self.is_atomic
                self._end(loop)
        self.arrive(after, block, start, checkpoint)
        self.is_stale = not self.is_atomic

    def _count_through(
        self, loop: _Loop, node: ast.For, source: iteration.Source, position: ex.Expr
    ) -> None:
        with self.counting(source.stop, source.first + position) as counted:
            counted.is_from_source = True
            counted.carried = loop.carried.slots
            counter = counted.counter
            self.top.variables[self.top.script.iterators[node][1]] = number(
                counter - source.first, int
            )

            def take_item() -> None:
                if source.has_item:
                    self._go_on_if(loop, source.has_item(counter))
                self._assign(node.target, source.item(counter))

            self._iteration(loop, take_item)

    def _go_on_if(self, loop: _Loop, condition: ex.Expr) -> None:
        self.top.evaluated = {}
        self.branch(condition, [lambda: None, lambda: self._end(loop)], self.top.needed)

    def _end(self, loop: _Loop) -> None:
        """Other than by `break`."""
        inner, self._jumps = self._jumps, loop.outer
        try:
            self.block(loop.node.orelse)
            self.refresh()
            self.jump(loop.after)
        finally:
            self._jumps = inner

    def _source(self, node: ast.For) -> tuple[iteration.Source, ex.Expr]:
        name, count = self.top.script.iterators[node]
        if not is_simple(node.target):
            raise Unsupported("has a `for` whose target is no variable")
        if self.unit.is_resumed and node is self.unit.statement and len(self.frames) == 1:
            description = names.read(self, name)
            position = arithmetic.as_index(self, names.read(self, count))
        else:
            description = iteration.described(
                self, operators.present(self, self.evaluate(node.iter))
            )
            position = ex.ZERO
        self.top.variables[name] = description
        return iteration.source_of(self, description), position

    def _iteration(self, loop: _Loop, begin: Callable[[], None]) -> None:
        node, carried, after, _ = loop
        carried.read()
        self.refresh(is_forced=True)
        add_collection, body = self.poll(), self.statements
        again, jumps = Target(self.top.script.at_top(node)), self._jumps
        self.emit(block := st.Block(again.label, []))
        self._jumps, self.depth = replace(jumps, at_break=after, at_continue=again), self.depth + 1
        try:
            with self.inside(block.body), contextlib.suppress(Unreachable):
                begin()
                self.block(node.body)
                self.jump(again)
        finally:
            self._jumps, self.depth = jumps, self.depth - 1
        for edge in again.edges:
            carried.write(edge)
            edge.statements.append(st.Jump(again.label))
        add_collection(body)
