"""The instructions of a scan or an indexed store, whose iterations follow each other.

A scan keeps its running total in a *carry*. If the lanes go along the scan, they first get the
totals within their vector. Floats are added and multiplied strictly in order, as NumPy does: with
any other order, the running sum of weights that are not negative could fall.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from fusewright.analysis.stages import Element, own_index
from fusewright.ir import DType
from fusewright.ir.core import exprs
from fusewright.lower import kernel_ir as ir
from fusewright.lower.body import Body
from fusewright.lower.statements import Statement


class SequentialBody(Body):
    def _write(self, statement: Statement) -> None:
        stage = self._stage
        operands = cast(list[Element], stage.recipes[stage.own].operands)
        match stage.tensor.op:
            case exprs.Scan() as op if statement.is_init:
                self._set_carry(self._identity(op))
            case exprs.Scan() as op:
                self._scan(op, list(map(self._value, operands)))
            case exprs.Compress() if statement.is_init:
                self._set_carry([self.constant(0, DType.INT64)])
            case exprs.Compress() as op:
                self._compress(op, *operands)
            case exprs.Scatter() as op:
                self._scatter(op, operands[1:-1], operands[-1])

    def _carry(self) -> list[ir.Operand]:
        buffers, address = self._buffers.carries[self._stage]
        return [self._emit(ir.Load(self._new(x.dtype), x, address, True)) for x in buffers]

    def _set_carry(self, values: Sequence[ir.Operand]) -> None:
        buffers, address = self._buffers.carries[self._stage]
        pairs = zip(buffers, values, strict=True)
        self.instructions += [ir.Store(buffer, address, True, value) for buffer, value in pairs]

    def _identity(self, op: exprs.Scan) -> list[ir.Operand]:
        pairs = zip(op.reducer.identity, op.output.family, strict=True)
        return [self.constant(identity(x.dtype), x.dtype) for identity, x in pairs]

    def _scan(self, op: exprs.Scan, values: list[ir.Operand]) -> None:
        reducer, carry = op.reducer, self._carry()
        if self._lane not in self._stage.ordered:
            totals = following = reducer.combine(self, carry, values)
        elif op.rounds_in_order:
            totals = self._prefix(op, values, carry)
            following = self._last_lanes(totals)
        else:  # The next vector waits for one step, and not for all of this one's.
            own = self._prefix(op, values, self._identity(op))
            totals = reducer.combine(self, carry, own)
            following = reducer.combine(self, carry, self._last_lanes(own))
        self._set_carry(following)
        for tensor, total in zip(op.output.family, totals, strict=True):
            self._store(Element(tensor, self._stage.own.position), [total])

    def _prefix(
        self, op: exprs.Scan, values: list[ir.Operand], starts: list[ir.Operand]
    ) -> list[ir.Operand]:
        pairs = zip(values, self._identity(op), strict=True)
        masked = [self._emit(ir.Mask(self._new(x.dtype), x, identity)) for x, identity in pairs]
        results, step = [self._new(x.dtype) for x in values], self._step(op.reducer, values)
        self.instructions.append(ir.Prefix(results, masked, starts, step, op.rounds_in_order))
        return list(results)

    def _last_lanes(self, values: list[ir.Operand]) -> list[ir.Operand]:
        return [self._emit(ir.LastLane(self._new(x.dtype), x)) for x in values]

    def _scatter(self, op: exprs.Scatter, indices: list[Element], source: Element) -> None:
        own, is_inside = self._stage.own, self.constant(True, DType.BOOL)
        for element, target in zip(indices, op.targets, strict=True):
            self.instructions.append(ir.Bind(element.as_index, index := self._value(element)))
            unsigned = (self.convert(x, DType.UINT64) for x in (index, target.extent))
            is_inside = self.apply("logical_and", is_inside, self.apply("less", *unsigned))
        with self._when(is_inside):
            new = [self._value(source)]
            self._store(own, op.reducer.combine(self, self._load(own), new) if op.reducer else new)

    def _compress(self, op: exprs.Compress, mask: Element, source: Element) -> None:
        """The room was counted in an earlier pass, and another thread may have changed the mask."""
        (buffer,), address, _ = self._locate(self._stage.own)
        with self._when(is_chosen := self._value(mask)):
            (start,), count = self._carry(), self._emit(ir.Count(self._new(DType.INT64), is_chosen))
            self._set_carry([self.apply("add", start, count)])
            room = self.apply("subtract", op.output.shape[0], start)
            with self._when(self.apply("less_equal", count, room)):
                self.instructions.append(ir.Bind(own_index(op.output), start))
                value = self._value(source)
                self.instructions.append(ir.Compress(buffer, address, value, is_chosen, room))
