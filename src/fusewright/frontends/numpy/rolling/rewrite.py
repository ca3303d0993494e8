"""Writes a tape again, with a loop op in place of each run that can be one."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter

import numpy as np

from fusewright.frontends.numpy import tape as limits
from fusewright.frontends.numpy.extents import Extent
from fusewright.frontends.numpy.rolling.drafts import Draft, Drafter, add_draft
from fusewright.frontends.numpy.rolling.flow import Irregular
from fusewright.frontends.numpy.rolling.repeats import (
    MIN_TRIPS,
    Item,
    Run,
    find_runs,
    start_of,
    stop_of,
)
from fusewright.frontends.numpy.rolling.steps import VIEWS, WHOLE_VIEWS, Steps, fill
from fusewright.frontends.numpy.rolling.waste import check_assignments
from fusewright.frontends.numpy.script import Script
from fusewright.frontends.numpy.tape import FUSION, Ref, Tape
from fusewright.ir import DType, ops
from fusewright.ir.dtypes import Number
from fusewright.runtime.program import compiling

# A loop over an array such as `x[mask]` is traced again for each length, unless it is unrolled.
_MAX_RESIZABLE_OPS = 1000


def roll(tape: Tape, script: Script) -> Tape:
    """A tape with the same results: this one, if it has no loop."""
    check_assignments(tape)
    calls = {id(site): site for site, _ in tape.notes.values() if site}
    counts = Counter((id(code), offset) for code, offset in calls.values())
    if max(counts.values(), default=0) < 3 and tape.op_count <= limits.MAX_OPS:
        return tape
    with compiling():
        steps = Steps(tape)
        writer = _Writer(steps, script, bool(tape.extents))
        writer.write(find_runs(steps))
    if not writer.drafts:
        return tape
    for extent in tape.extents:
        extent.positions.clear()
    for position, extent in writer.followed.items():
        extent.positions.append(position)
        writer.tape.extents.append(extent)
    writer.tape.has_effects = tape.has_effects
    return writer.tape


def check_length(tape: Tape) -> None:
    """For a tape that has reached the limit on ops. It may go on only if most of it repeats."""
    with compiling():
        length = len(find_runs(Steps(tape)))
    if length > limits.MAX_OPS // 2:
        limits.refuse_length(tape)


class _Writer:
    def __init__(self, steps: Steps, script: Script, has_extents: bool) -> None:
        self.tape = Tape()
        self.drafts: dict[Draft, Draft] = {}
        self.followed: dict[int, Extent] = {}
        """By position among the new tape's inputs."""
        self._steps, self._script, self._has_extents = steps, script, has_extents
        self._refs: dict[int, Ref] = {
            ~at: self.tape.input(array, name).ref
            for at, (array, name, _) in enumerate(steps.inputs)
        }

    def write(self, items: list[Item]) -> None:
        for item in items:
            if not isinstance(item, Run):
                self._op(item)
                continue
            if item.trips >= MIN_TRIPS or (item.trips > 1 and Run in map(type, item.items)):
                with contextlib.suppress(Irregular):
                    self._loop(item)
                    continue
            self.write(item.items)

    def _op(self, at: int) -> None:
        steps, tape = self._steps, self.tape
        numbers, hint = iter(steps.numbers[at]), at in steps.hints and tape.hint(steps.hints[at])
        operands = map(self._refs.__getitem__, steps.operands[at])
        entry = fill(steps.patterns[at], operands, lambda x: self._lift(next(numbers), x), hint)
        self._refs[at] = tape.append(entry)

    def _lift(self, number: Number | Extent, dtype: DType) -> Ref:
        if isinstance(number, Extent):
            self.followed[len(self.tape.input_values)], number = number, number.example
        return self.tape.lift(number, dtype)

    def _loop(self, run: Run) -> None:
        steps, tape, start, stop = self._steps, self.tape, start_of(run), stop_of(run)
        sized = range(start, stop) if self._has_extents else ()
        free = [x for at in sized for x in steps.extents(at) if not x.is_pinned]
        if free and stop - start <= _MAX_RESIZABLE_OPS:
            raise Irregular
        escaping = set((start + np.flatnonzero(steps.last_uses[start:stop] >= stop)).tolist())
        # A view that only later ops want is taken after the loop, and not in each iteration.
        views = [at for at in escaping if steps.patterns[at][0] in WHOLE_VIEWS]
        for at in views:
            escaping.remove(at)
            if (source := steps.operands[at][0]) >= start and source not in escaping:
                escaping.add(source)
                views += [source] if steps.patterns[source][0] in WHOLE_VIEWS else []
        if not escaping:  # It is given a result all the same, and then is one dead op and not many.
            computed = (
                x for x in reversed(range(start, stop)) if steps.patterns[x][0] not in VIEWS
            )
            escaping.update(itertools.islice(computed, 1))
        drafter = Drafter(steps, run, sorted(escaping))
        for extent in free:  # A loop has the sizes of this call in its tables.
            extent.is_pinned = True
        operands = [self._refs[place] for place in drafter.tensors]
        for given in drafter.given:
            operands.append(
                tape.input(given, self._script.constant(given)).ref
                if isinstance(given, np.ndarray)
                else tape.lift(*given)
            )
        forms = []
        for places in drafter.results.values():
            value, shape = steps.value(places[0]), steps.shape(places[0])
            assert value is not None
            sizes = (len(places), *shape) if places[1:] else shape
            forms.append((DType.of(value.dtype), tuple(map(tape.extent, sizes))))
        draft = self.drafts.setdefault(drafter.draft, drafter.draft)
        loop = tape.append((add_draft, FUSION, draft, tuple(operands), tuple(forms)))
        tape.op_count += drafter.op_count
        if tape.op_count > limits.MAX_OPS:
            limits.refuse_length(tape)
        for output, places in enumerate(drafter.results.values()):
            self._refs[places[0]] = result = tape.append((list.__getitem__, loop, output))
            for row, place in enumerate(places if places[1:] else ()):
                self._refs[place] = tape.append((ops.select, result, 0, tape.lift(row)))
        for at in sorted(set(views)):
            self._op(at)
