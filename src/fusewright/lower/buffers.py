"""Where each stage is stored, and at what address.

A tensor lives inside the loops that it shares with all its consumers, and has room only for what
its other loops make. Where its consumers have those same loops, it is laid out by them: addresses
are then plain counters, and a vector that hangs over the end has padding to land in.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import ONE, ZERO, Poly, Variable
from fusewright.analysis.stages import Element, Stage
from fusewright.ir import (
    DType,
    Fusion,
    IterDomain,
    Memory,
    Parallel,
    Scalar,
    Scan,
    Scatter,
    TensorView,
)
from fusewright.lower.accumulators import Accumulator, accumulators_for
from fusewright.lower.kernel_ir import Buffer, Home
from fusewright.lower.nest import Nest
from fusewright.lower.statements import Statement

_ALIGNMENT = 64
_MAX_STACK_BUFFER_BYTES = 4096
_MAX_STACK_BYTES = 65536


@dataclass(eq=False, slots=True)
class Storage:
    buffers: list[Buffer]
    """One, or one for each state of its accumulator."""
    axes: list[IterDomain] | None = None
    """The layout, outermost first. None for an array, which has the tensor's own."""
    is_by_loops: bool = False
    accumulator: Accumulator | None = None
    donor: TensorView | None = None
    """A result whose array this lives in, until each element is replaced by the result's. Or the
    base of a scatter."""
    transposed_side: int = 0
    """If not 0, this is a square tile that is transposed between being written and being read."""
    padding: tuple[int, int] = 0, 0
    """The axes from this position on make a row, and so many elements are left free after each."""


class Carry(NamedTuple):
    """The running totals of one stage, which has one for each index of its other loops."""

    buffers: list[Buffer]
    address: Poly


class Buffers:
    def __init__(self, fusion: Fusion, indexer: Indexer, phases: Sequence[Nest]) -> None:
        self._indexer = indexer
        self._zero = fusion.size(0)
        self._stack_bytes = 0
        constant = set(fusion.inputs).difference(fusion.overlapping)
        self.arrays = [
            Buffer(x.name, x.dtype, Home.ARRAY, ZERO, None, x in constant, x.is_streamed)
            for x in (*fusion.inputs, *fusion.results)
        ]
        self.of: dict[TensorView, Storage] = {
            tensor: Storage([array])
            for tensor, array in zip((*fusion.inputs, *fusion.results), self.arrays, strict=True)
        }
        self.carries: dict[Stage, Carry] = {}
        self.residents: dict[Nest, list[Statement]] = {}
        """The statements whose tensors live in the body of each loop."""
        self.bytes_used: dict[Nest | None, Scalar] = dict.fromkeys([None, *phases], self._zero)
        """The scratch of each phase, and under None the workspace."""

        lent: set[TensorView] = set()
        paths = _paths(phases)
        times = {x: at for at, x in enumerate(x for phase in phases for x in phase.statements)}
        for statement in times:
            around = _common_prefix([paths[user] for user in (statement, *statement.readers)])
            if statement.is_init and statement.has_carry:
                self._place_carry(statement, around)
            if statement.is_init or statement.tensor in self.of:
                continue
            if isinstance(op := statement.tensor.op, Scatter):
                self.of[op.output] = Storage(self.of[op.source].buffers, donor=op.source)
                continue
            donor = None if around else _donor(statement, times, paths)
            if donor and donor not in lent:
                lent.add(donor)
                self.of[donor].buffers[0].is_streamed = False
                self.of[statement.tensor] = Storage(self.of[donor].buffers, donor=donor)
            else:
                is_global = statement.tensor.memory.is_shared_across(Parallel.BLOCK_X)
                self._place(statement, [] if is_global else around)

    def storages(self, statement: Statement) -> list[Storage]:
        """Where its results go: one storage, or one for each reducer or output."""
        if statement.is_init and statement.has_carry:
            return [Storage(self.carries[statement.stage].buffers)]
        return list(dict.fromkeys(self.of[tensor] for tensor in statement.tensor.family))

    def address(self, element: Element, stage: Stage) -> tuple[Poly, bool]:
        """Its address for a stage, and whether that is inside the buffer even in a hole."""
        tensor, position = element
        storage = self.of[tensor]
        if storage.axes is None:
            return self._indexer.address(storage.donor or tensor, position), False
        if storage.is_by_loops:
            index = self._indexer.to_loops(tensor, position, stage.cuts)
        else:
            index = dict(zip(tensor.axes, position, strict=True))
        address, is_padded = ZERO, True
        is_turned = storage.transposed_side and tensor not in stage.tensor.family
        gaps = ZERO
        for at, axis in enumerate(storage.axes[:: -1 if is_turned else 1]):
            if at and at == storage.padding[0]:
                gaps = address * storage.padding[1]
            address = address * self._indexer.graph.extent(axis) + index[axis]
            is_padded &= index[axis].atom == self._indexer.variable(axis)
        return address + gaps, is_padded

    def _place(self, statement: Statement, around: list[Nest]) -> None:
        """`around` has the loops that it lives in. With none, it is in the workspace."""
        layout = self._layout(statement, around)
        layout.transposed_side = _transposed_side(statement, layout) if around else 0
        self._allot(statement, layout, statement.tensor.memory, around)

    def _place_carry(self, init: Statement, around: list[Nest]) -> None:
        inside = [x for level in init.levels for x in level.variables]
        inside = [x for x in inside if all(x not in nest.level.variables for nest in around)]
        address, size = ZERO, ONE
        for variable in (*inside, *([init.lane] if init.lane else [])):
            address, size = address * variable.extent + Poly.of(variable), size * variable.extent
        is_scan = isinstance(init.tensor.op, Scan)
        buffers = [
            self._buffer(
                f"{x.name}.carry", x.dtype if is_scan else DType.INT64, size, Memory.LOCAL, around
            )
            for x in init.tensor.family
        ]
        self.carries[init.stage] = Carry(buffers, address)
        self.residents.setdefault(around[-1], []).append(init)

    def _size(self, layout: Storage) -> Poly:
        assert layout.axes is not None
        extents, (row, gap) = list(map(self._indexer.graph.extent, layout.axes)), layout.padding
        return math.prod(extents[:row], start=math.prod(extents[row:], start=ONE) + gap)

    def _allot(
        self, statement: Statement, layout: Storage, memory: Memory, around: list[Nest]
    ) -> None:
        size = self._size(layout)
        for each in accumulators_for(statement) or statement.tensor.family:
            accumulator = each if isinstance(each, Accumulator) else None
            tensors = each.outputs if isinstance(each, Accumulator) else [each]
            dtypes = accumulator.dtypes if accumulator else [tensors[0].dtype]
            storage = replace(layout, buffers=[], accumulator=accumulator)
            for part, dtype in enumerate(dtypes):
                name = tensors[part].name if part < len(tensors) else f"{tensors[0].name}.{part}"
                storage.buffers.append(self._buffer(name, dtype, size, memory, around))
            self.of.update(dict.fromkeys(tensors, storage))
        if around:
            self.residents.setdefault(around[-1], []).append(statement)

    def _buffer(
        self, name: str, dtype: DType, size: Poly, memory: Memory, around: list[Nest]
    ) -> Buffer:
        is_private = memory.is_partitioned_across(Parallel.THREAD_X)
        if around and is_private and self._claim_stack(size * dtype.itemsize):
            return Buffer(name, dtype, Home.STACK, size)
        owner = around[0] if around else None
        offset = self.bytes_used[owner]
        lines = (size * dtype.itemsize).as_scalar(self._zero).ceil_div(_ALIGNMENT)
        self.bytes_used[owner] += lines * _ALIGNMENT
        return Buffer(name, dtype, Home.SCRATCH if around else Home.WORKSPACE, size, offset)

    def _claim_stack(self, size: Poly) -> bool:
        room = min(_MAX_STACK_BUFFER_BYTES, _MAX_STACK_BYTES - self._stack_bytes)
        if size.constant is None or size.constant > room:
            return False
        self._stack_bytes += size.constant
        return True

    def _layout(
        self, statement: Statement, nests: list[Nest], private: Iterable[Variable] = ()
    ) -> Storage:
        """It has a copy for each iteration of the `nests`, and of the `private` loops."""
        stage, tensor = statement.stage, statement.tensor
        shared = {variable for nest in nests for variable in nest.level.variables}
        shared.update(private)
        threads = sorted(statement.threads.items(), key=lambda pair: pair[0].value, reverse=True)
        order: list[Variable | None] = [x for level in statement.levels for x in level.variables]
        order += [*(variable for _, variable in threads), statement.lane]
        if tensor.packing is not None:
            return Storage([], [x for x in tensor.packing if stage.loops[x] not in shared], True)
        uses = {
            axis: index.variables
            for axis, index in zip(tensor.axes, stage.own.position, strict=True)
        }
        is_cut = any(used & shared and used - shared for used in uses.values())
        is_aligned = all(aligned == stage.kept for aligned in statement.readers.values())
        # Loops may cover many times what the tensor holds, so a whole tensor is never padded.
        if tensor.allocation is None and (is_cut or (is_aligned and nests)):
            loops = [x for x in stage.loops if not x.is_reduction and stage.loops[x] not in shared]
            return Storage([], sorted(loops, key=lambda x: order.index(stage.loops[x])), True)
        axes = [axis for axis in tensor.allocation_domain if uses[axis] - shared]
        if tensor.allocation is None:
            axes.sort(key=lambda axis: max(map(order.index, uses[axis])))
        return Storage([], axes)


def _paths(phases: Sequence[Nest]) -> dict[Statement, tuple[Nest, ...]]:
    """The loops around each statement, from its phase inward."""
    paths = {}
    pending: list[tuple[Nest, ...]] = [(phase,) for phase in phases]
    for path in pending:
        for child in path[-1].children:
            if isinstance(child, Nest):
                pending.append((*path, child))
            else:
                paths[child] = path
    return paths


def _common_prefix(paths: Sequence[Sequence[Nest]]) -> list[Nest]:
    return [column[0] for column in zip(*paths, strict=False) if len(set(column)) == 1]


def _donor(
    statement: Statement, times: Mapping[Statement, int], paths: Mapping[Statement, Sequence[Nest]]
) -> TensorView | None:
    """A result that is made from the tensor element by element, when all else is done with it."""
    tensor, fusion = statement.tensor, statement.tensor.fusion
    is_laid_out = tensor.allocation is not None or tensor.packing is not None
    if (
        not statement.readers
        or statement.stage.is_reduction
        or is_laid_out
        or len(tensor.family) > 1
    ):
        return None
    last = max(statement.readers, key=times.__getitem__)
    result, position = last.stage.own
    is_alike = (result.dtype, position) == (tensor.dtype, statement.stage.own.position)
    is_in_place = all(x.position == position for x in last.stage.reads if x.tensor is tensor)
    is_alone = all(paths[x][0] is not paths[last][0] for x in statement.readers if x is not last)
    is_free = result in fusion.results and result not in fusion.overlapping
    return result if is_alike and is_in_place and is_alone and is_free else None


def _transposed_side(statement: Statement, storage: Storage) -> int:
    """A tile that is written by rows and read by columns is best transposed in registers."""
    stage = statement.stage
    if not storage.is_by_loops or len(storage.axes or ()) != 2:
        return 0
    rows, columns = (stage.loops[axis] for axis in storage.axes or ())
    side = rows.extent.constant or 0
    is_square = columns.extent == rows.extent and side.bit_count() == 1
    is_read_by_columns = all(
        reader.lane == rows and aligned == stage.kept
        for reader, aligned in statement.readers.items()
    )
    return side if is_square and columns == statement.lane and is_read_by_columns else 0
