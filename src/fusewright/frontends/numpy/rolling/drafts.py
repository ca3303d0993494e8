"""Makes a loop op of one run, with its numbers lifted out as those of a tape are."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard, cast

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.extents import examples
from fusewright.frontends.numpy.rolling.flow import (
    Carried,
    Irregular,
    Level,
    Made,
    Outer,
    Source,
    Stretch,
    source_of,
)
from fusewright.frontends.numpy.rolling.repeats import Run
from fusewright.frontends.numpy.rolling.steps import VIEWS, Steps, fill
from fusewright.frontends.numpy.rolling.waste import CALL_ELEMENTS, FEW_ELEMENTS
from fusewright.frontends.numpy.tape import FUSION, Ref, Tape, Value, build_fusion
from fusewright.ir import DType, Fusion, Layout, TensorView, ops
from fusewright.ir.dtypes import Array
from fusewright.ir.loops import Block, Carry, Export, Nest, Number, Repeat, add_loop, words_of


@dataclass(frozen=True)
class Draft:
    """A `Nest` that compares by value: each block has the entries of a tape for its fusion."""

    root: Repeat
    outer_count: int
    scalar_bytes: tuple[int, ...]
    takeovers: tuple[tuple[int, int], ...]

    @functools.cached_property
    def nest(self) -> Nest:
        def built(part: Block | Repeat) -> Any:
            if isinstance(part, Block):
                return part._replace(fusion=build_fusion(cast(Any, part.fusion)))
            return part._replace(body=tuple(map(built, part.body)))

        return Nest(built(self.root), self.outer_count, self.scalar_bytes, dict(self.takeovers))


def add_draft(fusion: Fusion, draft: Draft, operands: Any, results: Any) -> list[TensorView]:
    return add_loop(fusion, draft.nest, operands, results)


class Drafter:
    """Raises `Irregular`, or makes the `draft`, its inputs in order, and its `results`."""

    def __init__(self, steps: Steps, run: Run, escaping: Sequence[int]) -> None:
        self._steps, root = steps, Level([run])
        self._stretches = dict(_stretches(root))
        self._sources: dict[Made, list[Source]] = {}
        for stretch, level in self._stretches.items():
            iterations = np.arange(len(stretch.starts))
            for offset in range(stretch.length):
                rows = np.array(self._each(Made(stretch, offset), steps.operands), np.int64)
                self._sources[Made(stretch, offset)] = [
                    source_of(level, iterations, producers) for producers in rows.T
                ]

        # What crosses from one stretch to another is a variable. The outer ones come first.
        crossing = [x for at, xs in self._sources.items() for x in xs if not _is_local(x, at)]
        parts = dict.fromkeys(part for source in crossing for part in _parts(source))
        self._started = {(x.level, x.following): x for x in parts if _is_started(x)}
        self.results = self._group(escaping)
        """For each output, the ops whose results it holds."""
        named = [*sorted(parts, key=lambda x: not isinstance(x, Outer)), *self.results]
        self._variables = {x: at for at, x in enumerate(dict.fromkeys(map(self._merged, named)))}
        self.tensors = [x.place for x in self._variables if isinstance(x, Outer)]
        self.given: list[Array | tuple[Any, DType]] = []
        """The inputs after the `tensors`: tables, and scalars with their types."""
        self.op_count = sum(stretch.length for stretch in self._stretches)

        self._check_copies()
        values = map(self._value, self._variables)
        sizes = tuple(value.dtype.itemsize * all(_units(value)) for value in values)
        for source in filter(_is_started, parts):
            if _kind(self._value(cast(Source, source.initial))) != _kind(self._value(source)):
                raise Irregular
        takeovers = tuple(self._takeovers().items())
        self.draft = Draft(self._repeat(root), len(self.tensors), sizes, takeovers)

    def _each(self, op: Made, items: Sequence[Any]) -> list[Any]:
        return [items[at] for at in (op.stretch.starts + op.offset).tolist()]

    def _merged(self, source: Source) -> Source:
        """What leaves a loop is most often what it carries in any case."""
        if isinstance(source, Carried) and source.initial is None:
            return self._started.get((source.level, source.following), source)
        return source

    def _variable(self, source: Source) -> int:
        return self._variables[self._merged(source)]

    def _value(self, source: Source) -> Value:
        while isinstance(source, Carried):
            source = source.following
        place = source.place if isinstance(source, Outer) else _first(source)
        if (value := self._steps.value(place)) is None:
            raise Irregular
        return value

    def _group(self, escaping: Sequence[int]) -> dict[Made, list[int]]:
        groups: dict[Made, list[int]] = {}
        places = np.array(escaping, np.int64)
        for stretch in self._stretches:
            starts = stretch.starts[
                np.maximum(np.searchsorted(stretch.starts, places, "right"), 1) - 1
            ]
            for place, offset in zip(escaping, (places - starts).tolist(), strict=True):
                if 0 <= offset < stretch.length:
                    groups.setdefault(Made(stretch, offset), []).append(place)
        if not groups or any(len(set(map(self._steps.shape, x))) > 1 for x in groups.values()):
            raise Irregular
        return groups

    def _give(self, given: Array | tuple[Any, DType]) -> int:
        if isinstance(given, np.ndarray):  # Two more words, since an axis of one has a kind.
            given = np.concatenate([given.ravel(), [-1, -1]])
        self.given.append(given)
        return len(self.tensors) + len(self.given) - 1

    def _repeat(self, level: Level) -> Repeat:
        if (level.trips == level.trips[0]).all():
            trips = Number(self._give((int(level.trips[0]), DType.INT64)))
        else:
            trips = Number(self._give(level.trips), 0)
        carries = tuple(
            Carry(at, x.initial and self._variable(x.initial), self._variable(x.following))
            for x, at in self._variables.items()
            if isinstance(x, Carried) and x.level is level
        )
        body = (self._block(x) if isinstance(x, Stretch) else self._repeat(x) for x in level.parts)
        return Repeat(trips, carries, tuple(body))

    def _block(self, stretch: Stretch) -> Block:
        steps, tape = self._steps, Tape()
        made = [Made(stretch, offset) for offset in range(stretch.length)]
        refs: dict[Source, Ref] = {}
        inputs: dict[int, Ref] = {}
        symbols: list[tuple[Array, DType]] = []  # In the order of the fusion's.
        lifted: dict[tuple[DType, bytes], Ref] = {}

        def operand(op: Made, slot: int, source: Source) -> Ref:
            if _is_local(source, op):
                return refs[source]
            if (variable := self._variable(source)) not in inputs:
                places = [each[slot] for each in self._each(op, steps.operands)]
                value = cast(Value, steps.value(places[0]))
                layout = Layout.dense(_units(value))
                if (value.dtype, layout.unit) != _kind(self._value(source)):
                    raise Irregular
                entry = Fusion.add_tensor_input, FUSION, DType.of(value.dtype), layout
                inputs[variable] = tape.append(entry)
                shapes = np.array(list(map(steps.shape, places)), np.int64)
                symbols.extend((shapes[:, axis], DType.INT64) for axis in layout.order)
            return inputs[variable]

        def lift(columns: Iterator[Any], dtype: DType) -> Ref:
            column = np.array(next(columns), dtype.numpy)
            key = dtype, column.tobytes()
            if key not in lifted or _is_constant(column):  # Constants may be equal by chance.
                lifted[key] = tape.append((Fusion.add_scalar_input, FUSION, dtype))
                symbols.append((column, dtype))
            return lifted[key]

        for op in made:
            operands = [operand(op, slot, x) for slot, x in enumerate(self._sources[op])]
            columns = map(examples, zip(*self._each(op, steps.numbers), strict=True))
            pattern, is_small = steps.patterns[_first(op)], self._is_small_update(op)
            function, *rest = fill(
                pattern, iter(operands), functools.partial(lift, columns), is_small
            )
            refs[op] = tape.append(
                (ops.multiply_out if function is ops.matmul else function, *rest)
            )
        outputs = [op for op in made if op in self._variables]
        for op in outputs:
            order = tuple(range(len(self._value(op).shape)))
            tape.append((Fusion.add_output, FUSION, refs[op], order))
        exports = tuple(
            Export(self._variables[op], at, self._give(_runs(op, places)))
            for at, (op, places) in enumerate(self.results.items())
            if op.stretch is stretch
        )
        numbers, width = self._tabulate(symbols)
        variables = tuple(inputs), tuple(map(self._variables.__getitem__, outputs))
        return Block(cast(Any, tuple(tape.entries)), *variables, numbers, width, exports)

    def _tabulate(self, symbols: list[tuple[Array, DType]]) -> tuple[tuple[Number, ...], int]:
        offsets: dict[tuple[DType, bytes], int] = {}
        table: list[Array] = []
        for column, dtype in symbols:
            if not _is_constant(column) and (key := (dtype, column.tobytes())) not in offsets:
                offsets[key] = sum(words.shape[1] for words in table)
                table.append(np.zeros((len(column), words_of(dtype)), np.int64))
                table[-1].view(dtype.numpy)[:, 0] = column
        position = self._give(np.hstack(table)) if table else 0
        numbers = tuple(
            Number(self._give((column[0].item(), dtype)))
            if _is_constant(column)
            else Number(position, offsets[dtype, column.tobytes()])
            for column, dtype in symbols
        )
        return numbers, sum(words.shape[1] for words in table)

    def _is_small_update(self, op: Made) -> bool:
        """Whether it changes at most half of its tensor, and so is best done in place."""
        steps = self._steps
        if steps.patterns[_first(op)][0] is not ops.update_slice:
            return False
        operands = self._each(op, steps.operands)
        sample = operands[:: len(operands) // 64 + 1]
        base, window = (sum(math.prod(steps.shape(x[at])) for x in sample) for at in (0, 1))
        return 2 * window <= base

    def _check_copies(self) -> None:
        """A view is free in NumPy. Here one is copied if it leaves its block, or is updated."""
        steps, copied, numpys = self._steps, 0, 0
        bases = {xs[0] for op, xs in self._sources.items() if self._is_small_update(op)}
        for op in self._sources:
            runs, middle = len(op.stretch.starts), _middle(op)
            if steps.patterns[middle][0] in VIEWS:
                is_copied = op in self._variables or op in bases
                copied += runs * math.prod(steps.shape(middle)) * is_copied
            else:
                operands, is_update = (
                    steps.operands[middle],
                    steps.patterns[middle][0] is ops.update_slice,
                )
                touched = operands[1:] if is_update else (*operands, middle)
                numpys += runs * (CALL_ELEMENTS + max(math.prod(steps.shape(x)) for x in touched))
        if copied > max(numpys, FEW_ELEMENTS):
            raise Abandon("has a loop that would copy a large view in each iteration, unlike NumPy")

    def _takeovers(self) -> dict[int, int]:
        found: dict[int, int] = {}
        for output, (op, places) in enumerate(self.results.items()):
            lineage: list[Source] = [op]
            for source in lineage:
                earlier: Sequence[Source | None] = []
                if isinstance(source, Carried):
                    earlier = source.initial, source.following
                elif isinstance(source, Made) and self._is_small_update(source):
                    earlier = self._sources[source][:1]
                elif isinstance(source, Made):
                    break
                lineage += {self._merged(x) for x in earlier if x}.difference(lineage)
            else:
                roots = [self._variables[x] for x in lineage if isinstance(x, Outer)]
                if len(roots) == len(places) == 1 and roots[0] not in found.values():
                    found[output] = roots[0]
        return found


def _stretches(level: Level) -> Iterator[tuple[Stretch, Level]]:
    for part in level.parts:
        yield from [(part, level)] if isinstance(part, Stretch) else _stretches(part)


def _parts(source: Source | None) -> Iterator[Source]:
    if source:
        yield source
    if isinstance(source, Carried):
        yield from (*_parts(source.initial), *_parts(source.following))


def _is_started(source: Source) -> TypeGuard[Carried]:
    return isinstance(source, Carried) and source.initial is not None


def _is_local(source: Source, reader: Made) -> bool:
    return isinstance(source, Made) and source.stretch is reader.stretch


def _first(op: Made) -> int:
    return int(op.stretch.starts[0]) + op.offset


def _middle(op: Made) -> int:
    return int(op.stretch.starts[len(op.stretch.starts) // 2]) + op.offset


def _runs(op: Made, places: list[int]) -> Array:
    return np.asarray(np.searchsorted(op.stretch.starts, np.array(places) - op.offset))


def _units(value: Value) -> tuple[bool, ...]:
    return tuple(type(size) is int and size == 1 for size in value.shape)


def _kind(value: Value) -> tuple[np.dtype[Any], tuple[bool, ...]]:
    return value.dtype, _units(value)


def _is_constant(column: Array) -> bool:
    return column.tobytes() == column[:1].tobytes() * len(column)
