"""Writes a tape again, with a loop op in place of each run that can be one."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.record import journal, sizes
from fusewright.frontends.numpy.record.journal import LARGE, Gap, Value
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import VIEWS, WHOLE_VIEWS, Tape
from fusewright.frontends.numpy.rolling.drafts import Draft, Drafter, add_draft
from fusewright.frontends.numpy.rolling.flow import Irregular, Level, nests_of
from fusewright.frontends.numpy.rolling.repeats import Item, Run, find_runs, start_of, stop_of
from fusewright.frontends.numpy.rolling.steps import Steps, has_computed_position
from fusewright.frontends.numpy.rolling.waste import check_copies, check_unrolled
from fusewright.ir import DType, ops
from fusewright.runtime.locking import compiling

# A loop over an array such as `x[mask]` is traced again for each length, unless it is unrolled.
_MAX_RESIZABLE_OPS = 400


def roll(tape: Tape, guards: Guards, numbers: Numbers, strict: bool) -> Tape:
    """A tape with the same results."""
    rolled, copied, input_count = tape, 0, len(tape.inputs)
    is_due = len(tape.tokens) > journal.MAX_OPS
    is_due |= any(map(has_computed_position, tape.kinds))
    if is_due or max(Counter(tape.tokens).values(), default=0) >= 3:
        with compiling():
            steps = Steps(tape)
            writer = _Writer(steps, guards, numbers)
            writer.write(find_runs(steps, numbers.counts))
        rolled, copied = writer.tape, writer.copied
        if not strict:
            check_unrolled(tape, writer.unrolled, input_count)
    check_copies(tape, copied)
    return rolled


class _Row(NamedTuple):
    """One of the values that a loop has collected in an `array`. It may have kept that axis."""

    array: Value
    position: int
    has_axis: bool = False


class _Writer:
    def __init__(self, steps: Steps, guards: Guards, numbers: Numbers) -> None:
        self.tape = steps.tape.without_ops()
        self.copied = 0
        """The elements of the views that its loops copy."""
        self.unrolled: list[int] = []
        self._steps, self._guards, self._numbers = steps, guards, numbers
        self._drafts: dict[Hashable, Draft] = {}
        self._refs: dict[int, int] = {}
        self._rows: dict[int, _Row] = {}

    def write(self, items: list[Item]) -> None:
        for item in items:
            if not isinstance(item, Run):
                self.unrolled.append(item)
                self._single(item)
                continue
            done = 0
            if item.is_long:
                for head, root in nests_of(self._steps, item):
                    with contextlib.suppress(Irregular):
                        self._loop(head, root)
                        done = len(head.items)
                        break
            self.write(item.items[done:])

    def _single(self, at: int) -> None:
        """Only a loop can store at a computed position, so a large array gets one of one trip."""
        if has_computed_position(self._steps.kind(at)) and math.prod(self._steps.shape(at)) > LARGE:
            with contextlib.suppress(Irregular):
                return self._loop(*next(nests_of(self._steps, Run([at], 1))))
        self._op(at)

    def _ref(self, place: int) -> int:
        if place >= 0 and place not in self._refs:
            array, position, has_axis = self._rows[place]
            self._refs[place] = self._cut(array, position, position + 1, has_axis).ref
        return self._refs.get(place, place)

    def _cut(self, array: Value, start: int, stop: int, has_axis: bool = True) -> Value:
        ranges = (Span.of(start, stop), *[None] * (len(array.shape) - 1))
        return self.tape.slice(array, ranges, () if has_axis else (0,))

    def _op(self, at: int) -> None:
        old, tape = self._steps.tape, self.tape
        kind, operands, numbers = self._steps.op(at)
        function, *arguments = kind.pattern
        if not self._rows.keys().isdisjoint(operands):
            row = self._rows.get(operands[0])
            if function is ops.broadcast and arguments[1] == (0,) and row and not row.has_axis:
                self._rows[at] = row._replace(has_axis=True)
                return
            if function is ops.concatenate and arguments[1] == 0:
                self._refs[at] = tape.concatenate(self._pieces(operands), 0).ref
                return
        refs = list(map(self._ref, operands))
        given = old.numbers[numbers.start : numbers.stop]
        self._refs[at] = tape.repeat([old.tokens[at]], [old.shapes[at]], refs, given)

    def _pieces(self, places: list[int]) -> list[Value]:
        """`np.array(collected)` takes whole stretches of the array that the loop has filled."""

        def stretch_of(pair: tuple[int, int]) -> Any:
            row = self._rows.get(pair[1])
            return (row.array, row.position - pair[0]) if row and row.has_axis else None

        pieces: list[Value] = []
        for stretch, group in itertools.groupby(enumerate(places), stretch_of):
            pairs = list(group)
            if stretch:
                start = stretch[1] + pairs[0][0]
                pieces.append(self._cut(stretch[0], start, start + len(pairs)))
            else:
                pieces += [self.tape.value(self._ref(place)) for _, place in pairs]
        return pieces

    def _loop(self, run: Run, root: Level) -> None:
        steps, tape, start, stop = self._steps, self.tape, start_of(run), stop_of(run)
        sized = range(start, stop) if self._numbers.table.measured_count else ()
        free = [size for at in sized for size in steps.measured(at)]
        if free and stop - start <= _MAX_RESIZABLE_OPS:
            raise Irregular
        escaping = set((start + np.flatnonzero(steps.last_uses[start:stop] >= stop)).tolist())
        # A view that only later ops want is taken after the loop, and not in each iteration.
        views = [at for at in escaping if steps.function(at) in WHOLE_VIEWS]
        for at in views:
            escaping.remove(at)
            if (source := steps.op(at).operands[0]) >= start and source not in escaping:
                escaping.add(source)
                views += [source] if steps.function(source) in WHOLE_VIEWS else []
        if not escaping:  # It is given a result all the same, and then is one dead op and not many.
            computed = (x for x in reversed(range(start, stop)) if steps.function(x) not in VIEWS)
            escaping.update(itertools.islice(computed, 1))
        sizes.specialize(free)
        drafter = Drafter(steps, root, sorted(escaping), self._numbers)
        operands = [tape.value(self._ref(place)) for place in drafter.tensors]
        for given in drafter.given:
            operands.append(
                tape.input(given, self._guards.constant(given))
                if isinstance(given, np.ndarray)
                else tape.scalar(given[0], given[1].numpy)
            )
        results = []
        for first, *rest in drafter.results.values():
            shape = (1 + len(rest), *steps.shape(first)) if rest else steps.shape(first)
            results.append((shape, steps.kind(first).result.dtype))
        forms = tuple((DType.of(dtype), tuple(map(tape.extent, x))) for x, dtype in results)
        draft = self._drafts.setdefault((drafter.draft, steps.tape.places(start)), drafter.draft)
        tape.next_check_at -= drafter.op_count
        self.copied += drafter.copied
        outputs = tape.unpack((add_draft, Gap.FUSION, draft, tuple(operands), forms), results)
        for places, output in zip(drafter.results.values(), outputs, strict=True):
            if len(places) > 1:
                self._rows.update((place, _Row(output, at)) for at, place in enumerate(places))
            else:
                self._refs[places[0]] = output.ref
        for at in sorted(set(views)):
            self._op(at)
