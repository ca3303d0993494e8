"""Counts the trips of the user's loops, and ends the trace at one that is not worth unrolling.

over layers, arrays or other objects    unrolled, up to 256 of them
fewer than 5 trips                      unrolled, unless a nest of those has hundreds
5 to 32 trips                           as `bodies` says, after the first four
more than 32 trips                      long, at once if the length is known
"""

from __future__ import annotations

import operator
import sys
import traceback
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import LIBRARY_MARK, LongLoop, clones_among
from fusewright.frontends.numpy.arrays import choices, proxies
from fusewright.frontends.numpy.python import bodies, cpython
from fusewright.frontends.numpy.python.cpython import Loop
from fusewright.frontends.numpy.record.sizes import Size, example
from fusewright.frontends.numpy.record.symbols import Symbol

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

FEW_TRIPS, MAX_TRIPS, MAX_LAYERS = 4, 32, 256
MAX_NESTED_TRIPS = 200

_MAX_DEPTH = 4  # Of the tuples in an item, and of the iterators in an iterator.
_SAMPLED_PARTS = 8

_TEXTS = {type(iter(x)) for x in ("a", "\xe9")}
_LISTS = {type(iter([0])), type(reversed([0]))}
_SIZED = {
    *(_TEXTS | _LISTS | {reversed}),
    *(type(iter(x)) for x in (b"", (), set[int](), range(0), range(1 << 64))),
    *(type(iter(x)) for x in ({0: 0}, {0: 0}.values(), {0: 0}.items())),
}


@dataclass(slots=True, eq=False)
class _Run:
    """One execution of a loop."""

    trips_before: int  # Those of all loops.
    starts: list[int] = field(default_factory=list)  # The tape's length before each trip.
    is_exempt: bool = False  # Whether it is unrolled however long it is.
    has_layers: bool = False  # Whether each trip is worth code of its own, and so its inner loops.
    is_variable: bool = False  # Whether another call is likely to have another count.


class Trips:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._trace = sandbox, sandbox.trace
        self._runs: dict[int, dict[Loop, _Run]] = {}  # By a frame's `id`, so as not to keep it.
        self._total = 0
        self.undecided: set[_Run] = set()
        """Those that have specialized a variable count, and may yet turn out to be long."""

    def _watches(self, frame: FrameType) -> bool:
        trace, environment = self._trace, frame.f_globals
        if trace.unrolls or trace.is_on_gpu or self._sandbox.attempt_depth:
            return False
        module = str(environment.scopes[0].get("__name__"))  # type: ignore[attr-defined]
        return LIBRARY_MARK not in environment and not module.startswith("fusewright.")

    def enter(self, frame: FrameType, loop: Loop) -> None:
        run = _Run(self._total, is_exempt=not self._watches(frame))
        self._runs.setdefault(id(frame), {})[loop] = run
        self._trace.rows = None

    def begin_trip(self, frame: FrameType, loop: Loop, iterator: Any, item: Any) -> None:
        """A `while` loop has no iterator."""
        rows, self._trace.rows = self._trace.rows, None
        run = self._runs.get(id(frame), {}).get(loop)
        if run is None or run.is_exempt or self._trace.is_on_gpu:
            return
        if iterator is not None and not run.starts:
            self._look_ahead(run, frame, loop, iterator, item, rows)
            if run.is_exempt:
                return
        run.starts.append(len(self._trace.tape.tokens))
        self._total += 1
        if len(run.starts) == FEW_TRIPS + 1:
            self._judge(run, frame, loop)
        if len(run.starts) > MAX_TRIPS or self._is_in_long_nest(frame):
            raise self._trace.abandon(LongLoop())

    def foresee(self, items: Any) -> None:
        """The clone asks to iterate over a container of the caller's, which is long to copy."""
        frame = clones_among(traceback.walk_stack(sys._getframe()))[0]
        is_data = bool(items) and not isinstance(items, dict) and _is_data(items[0], {})
        is_long = self._is_long(len(items), is_data)
        if is_long and self._watches(frame) and cpython.is_in_header(frame):
            raise self._trace.abandon(LongLoop())

    def _is_long(self, length: int, is_data: bool) -> bool:
        """A loop over objects may need Python, which `strict` would refuse."""
        return length > MAX_TRIPS if is_data else length > MAX_LAYERS and not self._trace.strict

    def _look_ahead(
        self, run: _Run, frame: FrameType, loop: Loop, iterator: Any, item: Any, rows: Any
    ) -> None:
        """`rows` is the length of the array that has given the item, if one has."""
        sources = _sources(iterator)
        has_text = any(type(x) in _TEXTS for x in sources)
        is_data = _is_data(item, {proxies.ArrayProxy: rows is not None, str: has_text})
        lengths = [_remaining(x) + 1 for x in sources if type(x) in _SIZED]
        lengths += [] if rows is None else [example(rows)]
        if len(lengths) == len(sources) and self._is_long(min(lengths), is_data):
            raise self._trace.abandon(LongLoop())
        if not is_data:
            run.is_exempt = True
            return
        last = item[-1] if type(item) is tuple and item else item
        is_given = type(last) is proxies.ScalarProxy and last._traced.is_argument
        is_list = any(type(x) in _LISTS for x in sources)
        run.is_variable = type(rows) is Size or (is_given and is_list)
        run.is_variable |= self._has_variable_count(frame, loop)
        if run.is_variable and min(lengths, default=MAX_TRIPS) > FEW_TRIPS:
            self.undecided.add(run)

    def _judge(self, run: _Run, frame: FrameType, loop: Loop) -> None:
        body = bodies.Body(self._trace, run.starts)
        run.has_layers = body.has_layers()
        is_variable = run.is_variable or self._has_variable_count(frame, loop)
        if not (run.has_layers or body.accumulates() or (body.is_small() and not is_variable)):
            raise self._trace.abandon(LongLoop())
        self.undecided.discard(run)

    def _has_variable_count(self, frame: FrameType, loop: Loop) -> bool:
        counts, filename = self._trace.counts, frame.f_code.co_filename
        symbols = (x for line in loop.header for x in counts.get((filename, line), ()))
        return any(map(self._is_variable, symbols))

    def _is_variable(self, symbol: Symbol) -> bool:
        """A captured number is taken for a constant, until it has caused a new trace."""
        trace = self._trace
        if symbol.size is None:
            return symbol.is_argument or symbol.is_volatile
        constants = {
            x.name
            for x in trace.numbers.entered
            if not x.is_argument and trace.guards.labels[x.name] not in trace.changed
        }
        roots = trace.numbers.table.roots(symbol.size.quantity.terms)
        return not all(atom.source and atom.source.name in constants for atom in roots)

    def _is_in_long_nest(self, innermost: FrameType) -> bool:
        if self._total < MAX_NESTED_TRIPS or self._total % MAX_TRIPS:
            return False
        running = [
            run
            for frame, line in traceback.walk_stack(innermost)
            for loop, run in self._runs.get(id(frame), {}).items()
            if line in loop.lines and loop.name == frame.f_code.co_qualname and run.starts
        ]
        nests = (x for x in running if self._total - x.trips_before >= MAX_NESTED_TRIPS)
        starts = ([x.starts[0], len(self._trace.tape.tokens)] for x in nests if not x.has_layers)
        return any(not bodies.Body(self._trace, x).has_large_arrays() for x in starts)


def _sources(iterator: Any, depth: int = 0) -> list[Any]:
    """The iterators that it takes in step. It ends when the first of them does."""
    if type(iterator) not in (enumerate, zip) or depth == _MAX_DEPTH:
        return [iterator]
    parts = iterator.__reduce__()[1]
    inner = parts[:1] if type(iterator) is enumerate else parts
    return [source for each in inner for source in _sources(each, depth + 1)]


def _remaining(iterator: Any) -> int:
    try:
        return operator.length_hint(iterator)
    except OverflowError:
        return MAX_TRIPS


def _is_data(item: Any, others: dict[type, bool], depth: int = 0) -> bool:
    """Whether it consists of numbers and None, and of those `others` that are marked."""
    if type(item) in (tuple, list) and depth < _MAX_DEPTH:
        return all(_is_data(x, others, depth + 1) for x in item[:_SAMPLED_PARTS])
    return item is None or choices.is_number(item) or others.get(type(item), False)
