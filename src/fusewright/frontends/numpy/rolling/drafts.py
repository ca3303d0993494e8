"""Makes a loop op of one run, with its numbers lifted out as those of a tape are."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard, cast

import numpy as np

from fusewright.frontends.numpy.record.cuts import put
from fusewright.frontends.numpy.record.journal import RESULTS, Form, Gap, fill
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.tape import VIEWS
from fusewright.frontends.numpy.rolling.columns import Column, column_of
from fusewright.frontends.numpy.rolling.flow import (
    Carried,
    Irregular,
    Level,
    Made,
    Outer,
    Source,
    Stretch,
    sources_of,
)
from fusewright.frontends.numpy.rolling.steps import Steps, has_computed_position
from fusewright.ir import DType, Fusion, Layout, TensorView, ops
from fusewright.ir.core.dtypes import Array
from fusewright.ir.core.places import MoveTo
from fusewright.ir.core.scalar import words_of
from fusewright.ir.products import has_kernel, product
from fusewright.ir.program.loops import Block, Carry, Export, Nest, Number, Repeat, add_loop


class _Ref(str):
    """Names the result of one of a block's entries. As a string it equals no size or axis."""

    __slots__ = ()


def _build(entries: Sequence[tuple[Any, ...]]) -> Fusion:
    """An entry is a function that adds to a fusion, and its arguments."""
    built: dict[Any, Any] = {Gap.FUSION: Fusion()}

    def resolve(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple.__new__(type(part), map(resolve, part))
        return built[part] if type(part) in (_Ref, Gap) else part

    for at, (function, *arguments) in enumerate(entries):
        built[_Ref(at)] = function(*map(resolve, arguments))
    return cast(Fusion, built[Gap.FUSION])


@dataclass(frozen=True)
class Draft:
    """A `Nest` that compares by value: each block has a list of entries for its fusion."""

    root: Repeat
    outer_count: int
    scalar_bytes: tuple[int, ...]
    donations: tuple[tuple[int, int], ...]

    @functools.cached_property
    def nest(self) -> Nest:
        def built(part: Block | Repeat) -> Any:
            if isinstance(part, Block):
                return part._replace(fusion=_build(cast(Any, part.fusion)))
            return part._replace(body=tuple(map(built, part.body)))

        return Nest(built(self.root), self.outer_count, self.scalar_bytes, dict(self.donations))


def add_draft(fusion: Fusion, draft: Draft, operands: Any, results: Any) -> list[TensorView]:
    return add_loop(fusion, draft.nest, operands, results)


class Drafter:
    """Raises `Irregular`, or makes the `draft`, its inputs in order, and its `results`."""

    def __init__(
        self, steps: Steps, root: Level, escaping: Sequence[int], numbers: Numbers
    ) -> None:
        self._steps, self._numbers = steps, numbers
        self._stretches, self._sources = list(root.stretches()), sources_of(steps, root)
        self._small_updates = set(filter(self._is_small_update, self._sources))
        if root.trips.tolist() == [1]:  # An update is in place only if its base is carried.
            for op in self._small_updates:
                if isinstance(base := self._sources[op][0], Outer):
                    self._sources[op][0] = Carried(root, base, op)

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
        self.op_count = len(self._sources)
        self.copied = self._count_copies()

        forms = map(self._form, self._variables)
        sizes = tuple(form.dtype.itemsize * all(form.units or ()) for form in forms)
        for source in filter(_is_started, parts):
            if self._form(cast(Source, source.initial)) is not self._form(source):
                raise Irregular
        donations = tuple(self._donations().items())
        self.draft = Draft(self._repeat(root), len(self.tensors), sizes, donations)

    def _merged(self, source: Source) -> Source:
        """What leaves a loop is most often what it carries in any case."""
        if isinstance(source, Carried) and source.initial is None:
            return self._started.get((source.level, source.following), source)
        return source

    def _variable(self, source: Source) -> int:
        return self._variables[self._merged(source)]

    def _form(self, source: Source) -> Form:
        while isinstance(source, Carried):
            source = source.following
        form = self._steps.tape.value(
            source.place if isinstance(source, Outer) else source.first
        ).form
        if form is RESULTS:
            raise Irregular
        return form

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
        steps, entries = self._steps, list[tuple[Any, ...]]()
        made = [Made(stretch, offset) for offset in range(stretch.length)]
        refs: dict[Source, _Ref] = {}
        inputs: dict[int, _Ref] = {}
        symbols: list[Column] = []  # In the order of the fusion's.
        lifted: dict[tuple[DType, bytes], _Ref] = {}

        def append(*entry: Any) -> _Ref:
            entries.append(entry)
            return _Ref(len(entries) - 1)

        def operand(op: Made, slot: int, source: Source) -> _Ref:
            if _is_local(source, op):
                return refs[source]
            if op is made[0] and positions and slot >= 2:
                return _Ref(slot - 2)
            if (variable := self._variable(source)) not in inputs:
                places = steps.operands(op.places, slot)
                if (form := steps.tape.value(int(places[0])).form) is not self._form(source):
                    raise Irregular
                layout = Layout.dense(form.units or ())
                entry = Fusion.add_tensor_input, Gap.FUSION, DType.of(form.dtype), layout
                inputs[variable] = append(*entry)
                if layout.order:
                    shapes = steps.shapes(places)
                    for axis in layout.order:
                        extents = [shape[axis] for shape in shapes]
                        symbols.append(column_of(extents, DType.INT64, self._numbers))
            return inputs[variable]

        def lift(op: Made, slots: Iterator[int], dtype: DType) -> _Ref:
            column = column_of(steps.numbers(op.places, next(slots)), dtype, self._numbers)
            key = column.key
            if key not in lifted or column.values is None:  # Constants may be equal by chance.
                lifted[key] = append(Fusion.add_scalar_input, Gap.FUSION, dtype)
                symbols.append(column)
            return lifted[key]

        is_computed = has_computed_position(steps.kind(made[0].first))
        positions = tuple(map(self._variable, self._sources[made[0]][2:] if is_computed else ()))
        for _ in positions:
            append(Fusion.add_scalar_input, Gap.FUSION, DType.INT64)
        for op in made:
            operands = [operand(op, slot, x) for slot, x in enumerate(self._sources[op])]
            function, *rest = fill(
                steps.kind(op.first).pattern,
                iter(operands),
                functools.partial(lift, op, itertools.count()),
                {Gap.FUSION: Gap.FUSION, Gap.HINT: op in self._small_updates},
            )
            if function is ops.matmul and not steps.is_hosted(op.first):
                is_large = any(map(steps.is_large_product, _sample(op).tolist()))
                is_tiled = is_large and has_kernel(DType.of(self._form(op).dtype))
                function = product if is_tiled else ops.multiply_out
            append(MoveTo(steps.tape.places(op.first)), Gap.FUSION)
            refs[op] = append(function, *rest)
        outputs = [op for op in made if op in self._variables]
        for op in outputs:
            order = tuple(range(len(self._form(op).units or ())))
            append(Fusion.add_output, Gap.FUSION, refs[op], order)
        exports = tuple(
            Export(self._variables[op], at, self._give(_runs(op, places)))
            for at, (op, places) in enumerate(self.results.items())
            if op.stretch is stretch
        )
        numbers, width = self._tabulate(symbols)
        variables = tuple(inputs), tuple(map(self._variables.__getitem__, outputs))
        return Block(cast(Any, tuple(entries)), *variables, positions, numbers, width, exports)

    def _tabulate(self, symbols: list[Column]) -> tuple[tuple[Number, ...], int]:
        offsets: dict[tuple[DType, bytes], int] = {}
        table: list[Array] = []
        for column in symbols:
            if column.values is not None and column.key not in offsets:
                offsets[column.key] = sum(words.shape[1] for words in table)
                table.append(np.zeros((len(column.values), words_of(column.dtype)), np.int64))
                table[-1].view(column.dtype.numpy)[:, 0] = column.values
        position = self._give(np.hstack(table)) if table else 0
        numbers = tuple(
            Number(self._give((column.steady, column.dtype)))
            if column.values is None
            else Number(position, offsets[column.key])
            for column in symbols
        )
        return numbers, sum(words.shape[1] for words in table)

    def _is_small_update(self, op: Made) -> bool:
        """Whether it changes at most half of its tensor, and so is best done in place."""
        steps = self._steps
        if steps.function(op.first) is not put:
            return False
        operands = [steps.operands(_sample(op), slot) for slot in (0, 1)]
        base, window = (math.prod(steps.shape(int(places[0]))) for places in operands)
        bool(2 * window <= base)  # The answer holds only while the first is on the same side.
        base_size, window_size = map(self._mean_size, operands)
        return 2 * window_size <= base_size

    def _mean_size(self, places: Array) -> float:
        return sum(map(self._steps.tape.size_of, places.tolist())) / len(places)

    def _count_copies(self) -> int:
        """A view is copied if it leaves its block, or is updated."""
        copied = {*self._variables, *(self._sources[op][0] for op in self._small_updates)}
        return sum(
            int(len(op.stretch.starts) * self._mean_size(_sample(op)))
            for op in self._sources
            if op in copied and self._steps.function(op.first) in VIEWS
        )

    def _donations(self) -> dict[int, int]:
        found: dict[int, int] = {}
        for output, (op, places) in enumerate(self.results.items()):
            lineage: list[Source] = [op]
            for source in lineage:
                earlier: Sequence[Source | None] = []
                if isinstance(source, Carried):
                    earlier = source.initial, source.following
                elif isinstance(source, Made) and source in self._small_updates:
                    earlier = self._sources[source][:1]
                elif isinstance(source, Made):
                    break
                lineage += {self._merged(x) for x in earlier if x}.difference(lineage)
            else:
                roots = [self._variables[x] for x in lineage if isinstance(x, Outer)]
                if len(roots) == len(places) == 1 and roots[0] not in found.values():
                    found[output] = roots[0]
        return found


def _parts(source: Source | None) -> Iterator[Source]:
    if source:
        yield source
    if isinstance(source, Carried):
        yield from (*_parts(source.initial), *_parts(source.following))


def _is_started(source: Source) -> TypeGuard[Carried]:
    return isinstance(source, Carried) and source.initial is not None


def _is_local(source: Source, reader: Made) -> bool:
    return isinstance(source, Made) and source.stretch is reader.stretch


def _sample(op: Made) -> Array:
    starts = op.stretch.starts
    return starts[:: len(starts) // 64 + 1] + op.offset


def _runs(op: Made, places: list[int]) -> Array:
    return np.asarray(np.searchsorted(op.stretch.starts, np.array(places) - op.offset))
