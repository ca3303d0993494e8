"""The instructions of one statement, without its loops and guards."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from fusewright.analysis.poly import ZERO, Poly, variables_of
from fusewright.analysis.selections import skippable
from fusewright.analysis.stages import Element, own_index
from fusewright.ir import DType, Scalar, TensorView, reduction_init
from fusewright.ir.core import exprs
from fusewright.ir.core.dtypes import Constant
from fusewright.ir.core.reducers import Reducer, Search
from fusewright.ir.op_table import OPS
from fusewright.lower import kernel_ir as ir
from fusewright.lower.accumulators import Accumulator
from fusewright.lower.buffers import Buffers
from fusewright.lower.statements import Statement


class Body:
    """Writes `instructions` on construction."""

    def __init__(self, statement: Statement, buffers: Buffers, numbers: Iterator[int]) -> None:
        self.instructions: ir.Block = []
        self.branches: list[Poly] = []
        """The conditions of each `Choose`."""
        self._stage = statement.stage
        self._buffers = buffers
        self._numbers = numbers
        self._values: ChainMap[Element, ir.Operand] = ChainMap()
        self._counters: dict[ir.Operand, Poly] = {}
        self._lane = statement.lane
        self._skippable = self._worth_skipping()
        self._write(statement)

    def _write(self, statement: Statement) -> None:
        stage = self._stage
        if stage.tensor.delegated:
            return self._multiply()
        for storage in self._buffers.storages(statement):
            if (accumulator := storage.accumulator) is None:
                self._store(stage.own, [self._value(stage.own)], self._store_mask())
                continue
            own = Element(accumulator.outputs[0], stage.own.position)
            if statement.is_init:
                self._store(own, accumulator.start(self))
            elif accumulator.reducer.search:
                self._search(own, accumulator, accumulator.reducer.search)
            else:
                element = self._element_to_reduce(accumulator)
                self._store(own, accumulator.add(self, self._load(own), element))

    def _multiply(self) -> None:
        stage = self._stage
        rows, depth, columns = (stage.loops[axis] for axis in stage.tensor.delegated)
        left, right = sorted(stage.reads, key=lambda x: columns in variables_of(x.position))
        sides = {stage.own: (rows, columns), left: (rows, depth), right: (depth, columns)}
        matrices = []
        for element, loops in sides.items():
            (buffer,), address, _ = self._locate(element)
            matrices.append(ir.Matrix(buffer, address, loops))
        self.instructions.append(ir.Multiply(*matrices))

    def _search(self, own: Element, accumulator: Accumulator, search: Search) -> None:
        """Most vectors cost one comparison. Only one with a new best is looked into."""
        stage, state = self._stage, self._load(own)
        value, *labels = map(self._value, stage.recipes[stage.own].operands)
        dtype, best = value.dtype, self.constant(search.best(value.dtype), value.dtype)

        def is_final(x: ir.Operand) -> ir.Operand:
            return self.apply("isnan", x) if dtype.is_float else self.apply("equal", x, best)

        if dtype is DType.BOOL:  # Vectors of booleans are slow to compare.
            beats = value if search.best(dtype) else self.apply("logical_not", value)
        else:
            beats = self.apply("logical_not", self.apply(search.ties_or_loses, value, state[0]))
        with self._when(beats), self._when(self.apply("logical_not", is_final(state[0]))):
            if dtype is not DType.BOOL:
                (best_here,) = self._folded(search.extreme, [self._masked(value, own.tensor)])
                beats = self.apply("equal", value, best_here)
                beats = self.apply("logical_or", beats, is_final(value))
            else:
                best_here = best
            self._store(own, [best_here, *(self._first(x, beats) for x in labels)])
            with self._when(is_final(best_here)):
                self.instructions.append(ir.Finish(stage))

    def _first(self, label: ir.Operand, condition: ir.Operand) -> ir.Operand:
        """That of the first lane in which the condition is true. The lanes' labels count by one."""
        if self._lane not in self._stage.reduced:
            return label
        counter = self._counters[label].substitute({self._lane: ZERO})
        start = self._emit(ir.Index(self._new(label.dtype), counter))
        return self.apply("add", start, self._emit(ir.FirstLane(self._new(label.dtype), condition)))

    @contextlib.contextmanager
    def _when(self, condition: ir.Operand) -> Iterator[ir.When]:
        with self._aside() as body:
            yield (step := ir.When(condition, body))
        self.instructions.append(step)

    def with_holes(self, conditions: list[Poly]) -> ir.Block:
        """The instructions of a statement that stores a zero where a condition fails."""
        *steps, store = self.instructions
        assert isinstance(store, ir.Store)
        result, zero = self._new(store.value.dtype), self.constant(0, store.value.dtype)
        return [
            ir.Choose(result, conditions, steps, store.value, zero),
            replace(store, value=result),
        ]

    def apply(self, name: str, *operands: ir.Operand) -> ir.Operand:
        result = self._new(OPS[name].result_type(*(operand.dtype for operand in operands)))
        return self._emit(ir.Apply(result, OPS[name], list(operands)))

    def convert(self, value: ir.Operand, dtype: DType) -> ir.Operand:
        return value if value.dtype is dtype else self._emit(ir.Convert(self._new(dtype), value))

    def constant(self, number: Constant, dtype: DType) -> ir.Operand:
        return self._stage.tensor.fusion.constant(number, dtype)

    def _element_to_reduce(self, accumulator: Accumulator) -> list[ir.Operand]:
        """The states that this iteration adds, with the lanes combined if those are reduced."""
        operands = self._stage.recipes[self._stage.own].operands
        values = [
            self._masked(self._value(operands[tensor.family.index(tensor)]), tensor)
            for tensor in accumulator.outputs
        ]
        return self._folded(accumulator.reducer, values)

    def _masked(self, value: ir.Operand, total: TensorView) -> ir.Operand:
        if self._is_masked() and (identity := reduction_init(total)):
            return self._emit(ir.Mask(self._new(value.dtype), value, identity))
        return value

    def _folded(self, reducer: Reducer, values: list[ir.Operand]) -> list[ir.Operand]:
        if self._lane not in self._stage.reduced:
            return values
        results = [self._new(x.dtype) for x in values]
        self.instructions.append(ir.Fold(results, values, self._step(reducer, values)))
        return list(results)

    def _step(self, reducer: Reducer, like: Sequence[ir.Operand]) -> ir.Step:
        left, right = ([self._new(x.dtype) for x in like] for _ in range(2))
        with self._aside() as body:
            return ir.Step(reducer.name, left + right, body, reducer.combine(self, left, right))

    @contextlib.contextmanager
    def _aside(self) -> Iterator[ir.Block]:
        """Write into a block of its own. What is computed there is forgotten after it."""
        outside = self.instructions, self._values
        self.instructions, self._values = [], self._values.new_child()
        yield self.instructions
        self.instructions, self._values = outside

    def _worth_skipping(self) -> Container[Element]:
        """The selections whose chosen operand is computed only if some lane is selected."""
        return skippable(self._stage)

    def _is_masked(self) -> bool:
        """Whether it also runs where its guards fail."""
        return self._lane is not None

    def _new(self, dtype: DType) -> ir.Register:
        return ir.Register(f"v{next(self._numbers)}", dtype)

    def _emit(self, step: ir.Computation) -> ir.Operand:
        self.instructions.append(step)
        return step.result

    def _locate(self, element: Element) -> tuple[list[ir.Buffer], Poly, bool]:
        address, is_padded = self._buffers.address(element, self._stage)
        return self._buffers.of[element.tensor].buffers, address, is_padded

    def _load(self, element: Element) -> list[ir.Operand]:
        buffers, address, is_padded = self._locate(element)
        return [self._emit(ir.Load(self._new(x.dtype), x, address, is_padded)) for x in buffers]

    def _store_mask(self) -> ir.Operand | None:
        stage, tensor = self._stage, self._stage.tensor
        if isinstance(tensor.op, exprs.MaskedCopy) and tensor in tensor.fusion.overlapping:
            return self._value(stage.recipes[stage.own].operands[1])
        return None

    def _store(
        self, element: Element, values: Sequence[ir.Operand], mask: ir.Operand | None = None
    ) -> None:
        buffers, address, is_padded = self._locate(element)
        for buffer, value in zip(buffers, values, strict=True):
            self.instructions.append(ir.Store(buffer, address, is_padded, value, mask))

    def _value(self, wanted: Element | Scalar) -> ir.Operand:
        """Compute an element, after all that it needs and that has not been computed yet."""
        if isinstance(wanted, Scalar):
            return wanted
        pending = [wanted]
        while pending:
            element = pending.pop()
            if element in self._values:
                continue
            recipe = self._stage.recipes.get(element)
            # The source of a pad or a lookup is left to `_compute`, as it may be out of range.
            skip = isinstance(element.tensor.op, exprs.Pad | exprs.Lookup | exprs.Bisect)
            operands = recipe.operands[skip:] if recipe else []
            operands = operands[::2] if element in self._skippable else operands
            missing = [x for x in operands if isinstance(x, Element) and x not in self._values]
            if missing:
                pending += [element, *reversed(missing)]
            else:
                self._values[element] = self._compute(element) if recipe else self._read(element)
        return self._values[wanted]

    def _read(self, element: Element) -> ir.Operand:
        state, accumulator = self._load(element), self._buffers.of[element.tensor].accumulator
        return accumulator.result(self, state, element.tensor) if accumulator else state[0]

    def _compute(self, element: Element) -> ir.Operand:
        tensor = element.tensor
        operands, conditions = self._stage.recipes[element]
        match tensor.op:
            case exprs.Elementwise(name=name) if element in self._skippable:
                mask, otherwise = map(self._value, operands[::2])
                with self._when(mask) as step:
                    step.result, step.value = self._new(tensor.dtype), self._value(operands[1])
                return self.apply(name, mask, step.result, otherwise)
            case exprs.Elementwise(name=name):
                return self.apply(name, *map(self._value, operands))
            case exprs.Cast():
                source = self._value(operands[0])
                if (
                    source in self._counters
                    and source.dtype.bits == 64
                    and tensor.dtype.kind in "iu"
                ):
                    return self._counter(self._counters[source], tensor.dtype)
                return self.convert(source, tensor.dtype)
            case exprs.Iota():
                return self._counter(element.position[0], tensor.dtype)
            case exprs.CheckIndex():
                return self._emit(ir.Check(self._new(tensor.dtype), *map(self._value, operands)))
            case exprs.Forbid():
                self.instructions.append(ir.Forbid(condition := self._value(operands[0])))
                return condition
            case exprs.Pad():
                return self._choose(conditions, operands[0], self._value(operands[1]))
            case exprs.Lookup():
                assert isinstance(operands[1], Element)
                self.instructions.append(ir.Bind(operands[1].as_index, self._value(operands[1])))
                return self._choose(conditions, operands[0], self.constant(0, tensor.dtype))
            case exprs.Bisect(is_past=comparison, source=table):
                key, result, probe = self._value(operands[1]), *map(self._new, [DType.INT64] * 2)
                with self._aside() as body:
                    body.append(ir.Bind(own_index(tensor), probe))
                    is_past = self.apply(comparison, self._value(operands[0]), key)
                return self._emit(ir.Bisect(result, table.shape[-1], probe, body, is_past))
        assert isinstance(
            tensor.op, exprs.View | exprs.Full | exprs.SegmentBoundary | exprs.MaskedCopy
        )
        return self._value(operands[0])

    def _counter(self, index: Poly, dtype: DType) -> ir.Operand:
        counter = self._emit(ir.Index(self._new(dtype), index))
        self._counters[counter] = index
        return counter

    def _choose(
        self, conditions: list[Poly], source: Element | Scalar, otherwise: ir.Operand
    ) -> ir.Operand:
        if not conditions:
            return self._value(source)
        self.branches += conditions
        with self._aside() as body:
            value = self._value(source)
        return self._emit(ir.Choose(self._new(value.dtype), conditions, body, value, otherwise))
