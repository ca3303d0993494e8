"""Loops over the elements of a shape. Short axes are unrolled, and the last long one has lanes."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusewright.frontends.numpy.loops.values import Shape
from fusewright.frontends.numpy.loops.writer import Writer
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import Expr
from fusewright.loops.work import LEAST_WORK, work_of

SHORT = 4
"""The longest axis that is unrolled."""

_MAX_UNROLLED = 16
_TASK = 1024  # Elements, where a single loop is cut into tasks.
_LONG = 2**14

Visit = Callable[[Sequence[Expr]], None]


def long_axes(shape: Shape, is_fortran: bool = False) -> list[int]:
    """Those that get a loop, from the outermost."""
    found, unrolled = [], 1
    for at in range(len(shape)) if is_fortran else reversed(range(len(shape))):
        if (
            shape[at].is_constant
            and shape[at].low <= SHORT
            and unrolled * shape[at].low <= _MAX_UNROLLED
        ):
            unrolled *= shape[at].low
        else:
            found.append(at)
    return found[::-1]


def unroll(shape: Shape, counters: dict[int, Expr], visit: Visit) -> None:
    options = (
        [counters[at]] if at in counters else map(ex.constant, range(size.low))
        for at, size in enumerate(shape)
    )
    for indices in itertools.product(*options):
        visit(indices)


@contextlib.contextmanager
def nest(w: Writer, shape: Shape, axes: Sequence[int]) -> Iterator[dict[int, st.For]]:
    with contextlib.ExitStack() as stack:
        yield {at: stack.enter_context(w.counting(shape[at])) for at in axes}


def in_order(w: Writer, shape: Shape, visit: Visit) -> None:
    """One element at a time, in C order."""
    with nest(w, shape, range(len(shape))) as loops:
        visit([loop.counter for loop in loops.values()])


def sweep(
    w: Writer, shape: Shape, visit: Visit, is_fortran: bool = False, may_spread: bool = True
) -> None:
    """The visits must be independent, and have no checks or branches."""
    with nest(w, shape, long_axes(shape, is_fortran)) as loops:
        unroll(shape, {at: loop.counter for at, loop in loops.items()}, visit)
    if loops:
        outer, inner = next(iter(loops.values())), next(reversed(loops.values()))
        inner.lanes = lanes_for(w, inner)
        if may_spread:
            spread(w, outer)


def lanes_for(w: Writer, loop: st.For, vectors: int = 1) -> int:
    accesses = (x for x in loop.body if isinstance(x, st.Load | st.Store))
    widest = max((x.memory.dtype.part.working.itemsize for x in accesses), default=8)
    lanes = w.target.vector_bytes * vectors // widest
    most = max(loop.stop.high - loop.start.low, 1)
    return min(lanes, 1 << (most - 1).bit_length())


def spread(w: Writer, loop: st.For) -> None:
    """Has threads share `loop`, which is the last statement, if it can be long.

    A single loop deep in a nest is mostly short, and then a call would cost as much as it does.
    """
    assert w.statements[-1] is loop
    work, is_single = work_of(loop), not any(type(x) is st.For for x in st.walk(loop.body))
    if work.high < LEAST_WORK or (
        is_single and w.depth > 1 and (ex.example_of(loop.stop) or 0) < _LONG
    ):
        return
    stores = (x for x in loop.body if type(x) is st.Store)
    steps = (
        x.memory.step(x.indices, loop.counter, lambda y: loop.counter.serial in y.symbols)
        for x in stores
    )
    grain = 1 if not is_single else _TASK if all(x is ex.ONE for x in steps) else loop.lanes
    begin, end = ex.symbol(), ex.symbol()
    tasks = ex.ceil_divide(loop.stop, grain)
    part = replace(loop, start=begin * grain, stop=ex.minimum(end * grain, loop.stop))
    w.statements[-1] = st.Spread(ex.symbol(), begin, end, tasks, work, [part], grain=grain)
