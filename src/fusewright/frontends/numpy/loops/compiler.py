"""Interprets a loop until all that it assumes is confirmed, and has the back end finish it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CellType
from typing import Any

from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.loops import worth
from fusewright.frontends.numpy.loops.objects.boxing import box
from fusewright.frontends.numpy.loops.resuming import Stop, Unit
from fusewright.frontends.numpy.loops.scalars.integers import NARROWS
from fusewright.frontends.numpy.loops.statements import Gap, Interpreter, TooLarge
from fusewright.frontends.numpy.loops.values import MAX_SIZE, Known
from fusewright.frontends.numpy.loops.writer import Assumptions, Facts
from fusewright.loops import emitter, tiling
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.polling import Fuel
from fusewright.loops.versioning import Versioner
from fusewright.runtime import structs
from fusewright.runtime.loops import FIRST_FUEL, load_loop
from fusewright.targets import host_target

_MAX_PASSES = 40
_MAX_LOOPS = 400  # With those of array ops. LLVM takes about 10 ms over each.
_MAX_BLOCKS_OF_A_USER = 8


@dataclass(frozen=True, slots=True)
class Compiled:
    code: emitter.Emitted
    stops: list[list[Stop] | None]  # By the number of an exit. None is the start.
    lessons: list[Any]
    gaps: list[Gap]
    narrows: bool  # Whether a wider integer would be of any use.
    is_parallel: bool
    reached: list[tuple[str, ast.stmt]]  # The statements that it has code or a gap for, by file.
    trips: int | None  # Of its outermost loop, in the call for which it was compiled.
    gain: float  # Over Python, in nanoseconds for each unit of fuel.

    def load(self) -> Callable[..., Any]:
        return load_loop(self.code)


def compile_unit(
    unit: Unit, cells: Mapping[str, CellType], facts: Facts, spent: object, strict: bool
) -> Compiled | Gap:
    """For the values that are in the `cells`. A gap that is returned makes it not worth compiling.

    The code adds its work to the first element of `spent`, which is an array of int64.
    """
    assumptions = Assumptions()
    too_large = Gap.of_loop(unit, "has a loop that is too large to compile")
    try:
        for _ in range(_MAX_PASSES):
            assumptions.is_revised, assumptions.denied = False, set()
            (w := Interpreter(unit, cells, facts, assumptions, host_target())).run()
            if not assumptions.is_revised:
                break
        else:
            return too_large
        if gap := next((x for x in w.gaps if x.is_certain or strict), None):
            return gap
        body, could_be_tiled = tiling.tiled(w.statements, w.frame)
        if could_be_tiled:
            w.entry.guard_size(tiling.LARGE)
        if (gain := worth.gain_by_fuel(w.statements, w.saved)) < 0 and not strict:
            return Gap.of_loop(unit, "mostly handles objects, which Python does faster")
        body = Versioner(w.target, Fuel(w.fuel)).body(body)
        if sum(isinstance(x, st.For | st.Forever) for x in st.walk(body)) > _MAX_LOOPS:
            return too_large
        code = emitter.emit(_function(w, body, spent), w.target)
    except (TooLarge, RecursionError):
        return too_large
    finally:
        facts.instances.clear()
    is_parallel = any(type(x) is st.Spread and x.can_stop for x in st.walk(body))
    narrows, trips = NARROWS in assumptions.notes, _trips(w.statements)
    return Compiled(code, w.stops, w.lessons, w.gaps, narrows, is_parallel, w.reached, trips, gain)


def _trips(statements: list[st.Statement]) -> int | None:
    def outermost(block: list[st.Statement]) -> Iterator[st.For]:
        for x in block:
            if type(x) is st.For and x.is_from_source:
                yield x
            elif type(x) is not st.Forever:
                yield from (loop for body in st.bodies_of(x) for loop in outermost(body))

    loops = list(outermost(statements))
    count = ex.example_of(loops[0].stop - loops[0].start) if len(loops) == 1 else None
    # A loop over a list that may grow counts further than any size.
    return None if count is None or count > MAX_SIZE else max(count, 0)


def _function(w: Interpreter, body: list[st.Statement], spent: object) -> emitter.Function:
    entry, start = w.entry, list[st.Statement]()
    entry.guard_aliases()
    blocks = w.allocations * min(w.most_roots + 1, _MAX_BLOCKS_OF_A_USER) + w.most_roots
    with w.inside(entry.miss.body):
        w.close(box(w, Known(Verdict.MISS)), has_run=False)
    with w.inside(start):
        w.emit(st.Alias(w.spent, w.field(ex.address_of(spent) + structs.ARRAY_DATA)))
        w.call("open_loop", w.frame, not w.needs_gil, blocks)
        for slot, value in ((w.fuel, FIRST_FUEL), (w.lesson, 0), (w.culprit, 0), (w.generator, 0)):
            w.write(slot, ex.constant(value))
        w.emit(st.Checkpoint(entry.miss))
    words = emitter.FRAME_WORDS + 3 * (blocks + entry.pins)
    return emitter.Function(entry.arguments, w.frame, words, [*start, *entry.statements, *body])
