"""The instructions of one statement, for all the threads of a block.

A reduction along thread axes goes in steps that every thread takes, masked or not. Within a warp,
threads swap their totals in pairs until all have the same. Then one thread of each warp leaves it
in shared memory, and each warp combines those in the same way. The order is fixed, so every thread
ends with the same bits, in every run.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from fusewright.analysis.poly import ONE, ZERO, Poly
from fusewright.analysis.stages import Element
from fusewright.ir import DType
from fusewright.lower import kernel_ir as ir
from fusewright.lower.accumulators import Accumulator
from fusewright.lower.body import Body
from fusewright.lower.nest import Nest
from fusewright.lower.statements import Statement
from fusewright.lower.threads.blocks import ThreadBlock
from fusewright.lower.threads.placement import ThreadBuffers, is_private
from fusewright.targets.cuda import WARP

Totals = dict[Accumulator, list[ir.Operand]]


class ThreadBody(Body):
    """Its `instructions` have their guards and their lanes."""

    _buffers: ThreadBuffers

    def __init__(
        self,
        statement: Statement,
        buffers: ThreadBuffers,
        numbers: Iterator[int],
        phase: Nest,
        block: ThreadBlock,
    ) -> None:
        self._phase, self._block = phase, block
        self._parts: ir.Block = []
        super().__init__(statement, buffers, numbers)
        bindings = {variable: block.along(x) for x, variable in statement.threads.items()}
        parts: ir.Block = [ir.Lanes(statement.lane, self._parts)] if statement.lane else self._parts
        self.instructions = [ir.Threads(bindings), *parts] if bindings else parts

    def _write(self, statement: Statement) -> None:
        stage, block, storages = self._stage, self._block, self._buffers.storages(statement)
        in_range = block.guards(statement)
        places: dict[object, object] = {x: statement.threads.get(x) for x in block.bits}
        # Where threads share the result, the first of those that would make an element does.
        first = [x for x in block.bits if statement.threads.get(x) not in stage.kept]
        first = [] if is_private(storages[0].buffers[0]) else first
        is_first = [-block.field(bit for x in first for bit in block.bits[x])] if first else []
        owner = ir.Owner(stage.tensor, tuple((places | dict.fromkeys(first, 0)).values()))

        if statement.is_init or not stage.is_reduction:
            super()._write(statement)
            self._copy_asynchronously()
            return self._close([*statement.guards, *in_range.values(), *is_first], owner)
        accumulators = [each.accumulator for each in storages if each.accumulator]
        totals = {each: self._element_to_reduce(each) for each in accumulators}
        reader = ir.Owner(stage.tensor, tuple(places.values()))
        self._close([*statement.guards, *in_range.values()], reader)
        reduced = [x for x in block.bits if statement.threads.get(x) in stage.reduced]
        totals = self._across(statement, totals, [bit for x in reduced for bit in block.bits[x]])
        self._close([], reader)
        for accumulator, total in totals.items():
            own = Element(accumulator.outputs[0], stage.own.position)
            self._store(own, accumulator.add(self, self._load(own), total))
        in_range = {x: guard for x, guard in in_range.items() if x in stage.kept}
        self._close([*statement.init().guards, *in_range.values(), *is_first], owner)

    def _worth_skipping(self) -> Container[Element]:
        """Every thread takes each branch alike."""
        return ()

    def _is_masked(self) -> bool:
        return True

    def _close(self, conditions: list[Poly], owner: ir.Owner) -> None:
        """Put the instructions so far under a mask."""
        if self.instructions:
            self._parts.append(ir.Masked(conditions, self.instructions, owner))
        self.instructions = []

    def _copy_asynchronously(self) -> None:
        """The rows of a padded tile are not aligned, and are better loaded as vectors."""
        if self._buffers.of[self._stage.tensor].padding[1]:
            return
        match self.instructions:
            case [ir.Load() as load, ir.Store(buffer, address, _, value)] if (
                value is load.result and load.buffer.is_constant and buffer.home is ir.Home.SCRATCH
            ):
                self.instructions = [ir.AsyncCopy(buffer, address, load.buffer, load.address)]

    def _across(self, statement: Statement, totals: Totals, bits: list[int]) -> Totals:
        """Combine the totals of the threads whose numbers differ only in these bits."""
        block = self._block
        low, high = [x for x in bits if 2**x < WARP], [x for x in bits if 2**x >= WARP]
        totals = self._in_warp(totals, low)
        if not high:
            return totals
        others = [bit for bit in range(block.width) if bit not in bits]
        lane = Poly.of(self._lane) if self._lane in self._stage.kept and self._lane else None
        lanes = self._lane.extent if self._lane and lane else ONE

        def address(warp: Poly) -> Poly:
            return (warp * (1 << len(others)) + block.field(others)) * lanes + (lane or ZERO)

        # Neighbouring reductions take different mailboxes, which spares a barrier between them.
        users = [x for x in self._phase.statements if x.stage.reduced & set(x.threads.values())]
        size, turn = (lanes.constant or 1) << len(high + others), users.index(statement) % 2
        mailboxes = {
            value: self._buffers.mailbox(self._phase, value.dtype, size, (turn, at))
            for at, value in enumerate(value for total in totals.values() for value in total)
        }
        for value, mailbox in mailboxes.items():
            self.instructions.append(ir.Store(mailbox, address(block.field(high)), False, value))
        self._close([-block.field(low)] if low else [], ir.Owner((statement, "sender"), None))

        spread = low[: len(high)]  # As far as they go, the threads of a warp each fetch one.

        def fetch(accumulator: Accumulator, steps: range) -> list[ir.Operand]:
            """Pairwise, and depth first, which needs the fewest registers."""
            if half := len(steps) // 2:
                halves = fetch(accumulator, steps[:half]), fetch(accumulator, steps[half:])
                return accumulator.reducer.combine(self, *halves)
            place = address(block.field(spread) + (steps[0] << len(spread)))
            boxes = [mailboxes[value] for value in totals[accumulator]]
            return [self._emit(ir.Load(self._new(x.dtype), x, place, False)) for x in boxes]

        totals = {x: fetch(x, range(1 << len(high) - len(spread))) for x in totals}
        self._close([], ir.Owner((statement, "receiver"), None))
        return self._in_warp(totals, spread)

    def _in_warp(self, totals: Totals, bits: Sequence[int]) -> Totals:
        totals = dict(totals)
        for bit in bits:
            for accumulator, own in totals.items():
                other = [self._emit(ir.Shuffle(self._new(x.dtype), x, 2**bit)) for x in own]
                if accumulator.reducer.name != "sum":  # Swapped, it might give other bits.
                    place = self._emit(ir.Index(self._new(DType.INT32), self._block.field([bit])))
                    is_second = self.convert(place, DType.BOOL)
                    own, other = (
                        [self.apply("where", is_second, *x) for x in zip(*sides, strict=True)]
                        for sides in ((other, own), (own, other))
                    )
                totals[accumulator] = accumulator.reducer.combine(self, own, other)
        return totals
