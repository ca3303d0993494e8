"""Writes a program as `i64 program(ptr frame, ptr words)`, which returns an `Ending`.

Sizes and tests are LLVM IR. All that needs Python or the thread pool is a call of the runtime: see
`frame`. Calls wait in a batch until some code depends on them. Arithmetic does not, unless it reads
a word that one of them is to fill.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusewright.codegen.builder import Module, Value
from fusewright.codegen.scopes import Scopes
from fusewright.codegen.sizes import SizeCode, Words, load_word, places_of, store_word
from fusewright.compile.emitting.assumptions import with_checks
from fusewright.compile.emitting.frame import Frame
from fusewright.compile.emitting.lifetimes import with_lifetimes
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program
from fusewright.compile.program.views import Buffer, View
from fusewright.ir import DType, Scalar
from fusewright.ir.core.scalar import words
from fusewright.targets import CpuTarget

_PREDICATES = dict(zip(ir.Relation, ("ne", "sgt", "sle"), strict=True))


class NativeCode(NamedTuple):
    text: str
    frame: Frame
    clock_count: int
    """A profile has a clock for each step that is `Program.timed`."""
    places: dict[Scalar, Sequence[int]]
    """The words that hold each symbol."""


def emit(program: Program, target: CpuTarget) -> NativeCode:
    """The steps must be for ndarrays, but for what host calls do."""
    return _Emitter(program, target).write(completed(program).steps)


def completed(program: Program) -> Program:
    """With its checks and its lifetimes. That waits until an array library has added its steps."""
    steps = with_lifetimes(with_checks(program.steps, program.fusion), program.inputs)
    return dataclasses.replace(program, steps=steps)


class _Emitter:
    def __init__(self, program: Program, target: CpuTarget) -> None:
        self._module = Module(target)
        self._module.declare("declare i64 @run_batch(ptr, i64)")
        self._builder = builder = self._module.function("i64 @program(ptr %frame, ptr %words)")
        self._scopes = Scopes(builder)
        self._sizes = SizeCode(builder, self._scopes)

        numbers = places_of(x for x in program.fusion.arguments if isinstance(x, Scalar))
        self._frame = frame = Frame(sum(map(len, numbers.values())), len(program.inputs))
        self._unmeasured = set(program.fusion.shapes.measured)
        self._places: dict[Scalar, Sequence[int]] = {
            symbol: place for symbol, place in numbers.items() if symbol not in self._unmeasured
        }
        self._places |= {x: [frame.constant(x)] for x in program.fusion.byte_strides.values()}
        self._stored: dict[Scalar, list[int]] = {}  # The words for values that the code computes.
        self._evaluate = self._sizes.evaluator(self._given)
        self._objects = {buffer: -1 - at for at, buffer in enumerate(program.inputs)}
        self._addresses: dict[Buffer, int] = {}
        self._tuples: dict[ir.Sizes, int] = {}
        self._unfilled: set[int] = set()  # The words that the waiting calls are to fill.
        escapes = (x for x in program.steps if isinstance(x, ir.HostCall | ir.Exit))
        self._escaping = {buffer for step in escapes for buffer in step.reads}
        self._clock_count = 0

    def write(self, steps: Iterable[ir.Step]) -> NativeCode:
        for step in steps:
            getattr(self, f"_{type(step).__name__.lower()}_step")(step)
        return NativeCode(self._module.text(), self._frame, self._clock_count, self._places)

    def _flush(self) -> None:
        """Run the calls that wait."""
        if (batch := self._frame.end_batch()) is not None:
            call = f"call i64 @run_batch(ptr %frame, i64 {batch})"
            status = self._builder.value(DType.INT64, 1, call)
            self._end_if(self._builder.compare("ne", status, 0), status)
        self._unfilled.clear()

    def _end_if(self, test: Value, status: Value | ir.Ending) -> None:
        builder = self._builder
        ends, goes_on = map(builder.new_label, ("end", "on"))
        builder.branch(test, ends, goes_on, usually=False)
        builder.start_block(ends)
        builder.line(f"ret i64 {status.ref if isinstance(status, Value) else status.value}")
        builder.start_block(goes_on)

    # Scalars, as values and as words of the frame.

    def _given(self, scalar: Scalar) -> Words:
        return list(map(self._read, self._places.get(scalar, ())))

    def _read(self, position: int) -> Value:
        if position in self._unfilled:
            self._flush()
        load = functools.partial(load_word, self._builder, "%words", position)
        return self._scopes.once(position, [], load)

    def _filled(self, count: int = 1) -> range:
        """New words, which the next call fills."""
        place = range(first := self._frame.reserve(count), first + count)
        self._unfilled.update(place)
        return place

    def _words(self, scalars: Iterable[Scalar]) -> list[int]:
        """Where a call finds their values."""
        return [position for scalar in scalars for position in self._place(scalar)]

    def _place(self, scalar: Scalar) -> Sequence[int]:
        if scalar.value is not None:
            return list(map(self._frame.constant, words(scalar.value, scalar.dtype)))
        if scalar in self._places:
            return self._places[scalar]
        values = self._evaluate(scalar)
        if scalar not in self._stored:
            self._stored[scalar] = [self._frame.reserve() for _ in values]
        for position, value in zip(self._stored[scalar], values, strict=True):
            store = functools.partial(self._store_word, position, value)
            self._scopes.once(("store", position), [value], store)
        return self._stored[scalar]

    def _store_word(self, position: int, value: Value) -> Value:
        store_word(self._builder, "%words", position, value.typed)
        return value

    # Buffers, as words of the frame.

    def _address(self, view: View) -> list[int]:
        """The words that hold the address of the buffer, and the view's offset in bytes."""
        return [self._addresses[view.buffer], *self._place(view.offset * view.unit)]

    def _object(self, buffer: Buffer) -> int:
        if buffer not in self._objects:
            self._objects[buffer] = self._frame.new_object()
        return self._objects[buffer]

    def _operands(self, operands: Iterable[ir.Operand], made: list[int]) -> list[int]:
        """Their objects. Those that are made for this one use join `made`."""
        return [self._operand(operand, made) for operand in operands]

    def _operand(self, operand: ir.Operand, made: list[int]) -> int:
        frame = self._frame
        if isinstance(operand, Buffer):
            return self._objects[operand]
        if isinstance(operand, ir.Sizes):
            return self._tuple(operand)
        if isinstance(operand, Scalar):
            made.append(result := frame.new_object())
            frame.add("scalar", result, frame.python(operand.dtype.numpy), *self._place(operand))
            return result
        if operand.is_whole:
            return self._objects[operand.buffer]
        made.append(result := frame.new_object())
        owner = self._objects[operand.buffer]
        kind = frame.python(operand.dtype.numpy), operand.unit, operand.is_writable
        form = self._words([*operand.shape, *operand.strides])
        frame.add("view", result, owner, *self._address(operand), *kind, *form)
        return result

    def _tuple(self, sizes: ir.Sizes) -> int:
        if all(size.value is not None for size in sizes.items):
            return self._frame.python(tuple(size.value for size in sizes.items))
        if sizes not in self._tuples:
            self._tuples[sizes] = self._frame.new_object()
            self._frame.add("box", self._tuples[sizes], *self._words(sizes.items))
        return self._tuples[sizes]

    def _timed(self, call: str, *operands: int) -> None:
        self._frame.add("tick", self._clock_count, -1)
        self._frame.add(call, *operands)
        self._frame.add("tick", self._clock_count, 1)
        self._clock_count += 1

    # Work.

    def _launch_step(self, step: ir.Launch) -> None:
        views = *step.inputs, *step.outputs
        arrays = [position for view in views for position in self._address(view)]
        self._timed("launch", *self._choice(step, is_dry=False), *arrays)

    def _prepare_step(self, step: ir.Prepare) -> None:
        self._frame.add("launch", *self._choice(step.launch, is_dry=True))

    def _choice(self, step: ir.Launch, is_dry: bool) -> list[int]:
        family = self._frame.constant(step.family)
        return [family, is_dry, len(symbols := self._words(step.symbols)), *symbols]

    def _hostcall_step(self, step: ir.HostCall) -> None:
        made: list[int] = []
        operands = self._operands(step.operands, made)
        function, results = self._frame.python(step.function), map(self._object, step.results)
        add = self._timed if step.name else self._frame.add
        add("call", step.gives_one, len(operands), function, *operands, *results)
        if made:
            self._frame.add("release", *made)

    def _move_step(self, step: ir.Move) -> None:
        ends = *self._address(step.to), *self._address(step.source)
        self._frame.add("move", *ends, *self._place(step.to.nbytes))

    # Scalars that come from memory.

    def _measure_step(self, step: ir.Measure) -> None:
        view, frame, rank = step.view, self._frame, len(step.view.shape)
        address, *form = self._filled(1 + 2 * rank)
        self._addresses[view.buffer], array = address, self._objects[view.buffer]
        if step.function:
            frame.add("ask", array, address, frame.python(step.function), len(form))
        else:
            dtype = frame.python(view.dtype.numpy) if step.strides is None else frame.constant(0)
            frame.add("measure", array, address, dtype, rank, view.unit.bit_length() - 1)
        if step.strides is not None:
            pairs = zip((*view.shape, *step.strides), form, strict=True)
            self._places |= {size: [at] for size, at in pairs if size and size.value is None}
            return
        for size, at in zip(view.shape, form, strict=False):
            if size in self._unmeasured:
                self._unmeasured.remove(size)
                self._places[size] = [at]
            else:
                frame.add("expect", at, *self._place(size))

    # Memory.

    def _allocate_step(self, step: ir.Allocate) -> None:
        view, buffer = step.view, step.view.buffer
        shape, dtype = self._words(view.shape), self._frame.python(view.dtype.numpy)
        (self._addresses[buffer],) = self._filled()
        made = self._object(buffer), self._addresses[buffer]
        is_temporary = buffer not in self._escaping
        self._frame.add(
            "allocate", *made, dtype, view.unit, is_temporary, *shape, *step.order[::-1]
        )

    def _release_step(self, step: ir.Release) -> None:
        self._frame.add("release", self._objects[step.buffer])

    # Control.

    def _check_step(self, step: ir.Check) -> None:
        builder, holds = self._builder, Value("false", DType.BOOL)
        self._flush()
        for left, relation, right in step.tests:
            pairs = zip(self._evaluate(left), self._evaluate(right), strict=True)
            for pair in pairs:
                holds = builder.instruction(
                    "or", holds, builder.compare(_PREDICATES[relation], *pair)
                )
        self._end_if(holds, step.ending)

    def _poll_step(self, step: ir.Poll) -> None:
        self._frame.add("poll")

    def _exit_step(self, step: ir.Exit) -> None:
        self._frame.add("finish", *self._operands(step.results, []))
        self._flush()
        self._builder.line(f"ret i64 {ir.Ending.DONE.value}")
