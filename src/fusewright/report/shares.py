"""Divides the time of the jitted calls in a profile among the lines of their source."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fusewright.analysis.costs import cost_of
from fusewright.frontends.numpy.dispatch.jitted import Jitted
from fusewright.frontends.numpy.recording import name_of
from fusewright.frontends.numpy.regions import source
from fusewright.frontends.numpy.regions.functions import SplitFunction
from fusewright.frontends.numpy.regions.ticks import AfterExit, TimedLoop
from fusewright.ir import Reduction
from fusewright.ir.core.exprs import IndexedStore
from fusewright.ir.core.places import Place
from fusewright.report import marks
from fusewright.report.listing import Excerpt, Line, Listing
from fusewright.report.outline import Kind, Loop, Step
from fusewright.runtime.stopwatch import MEASURING, Activity

Runs = list[tuple[Step, float]]
"""Steps, each with its seconds as a `Row` has them."""


class Shares(NamedTuple):
    excerpts: list[Excerpt]
    others: dict[str, float]
    """The seconds that belong to no line."""
    total: float


def shares_of(
    seconds: Mapping[Activity, float], runs: Mapping[Activity, Runs], loops: Collection[TimedLoop]
) -> Shares:
    """The `runs` of an activity are a part of its `seconds`."""
    listing, others = Listing(), defaultdict[str, float](float)
    first_lines = _mark_jitted(listing, seconds, runs)
    compiled = {x.owner.regions[x.region] for x in runs if x.region is not None}
    numbers = marks.mark_split(listing, seconds, loops, compiled.__contains__, is_rehearsal=False)
    for (owner, _, region, _), own_runs in runs.items():
        if type(owner) is Jitted:
            marks.mark_steps(listing, [step for step, _ in own_runs], 0)
        elif region is not None and (number := numbers.get(owner.regions[region])):
            marks.mark_steps(listing, [step for step, _ in own_runs], number)
    for activity, rest in seconds.items():
        for place, part in _by_place(runs.get(activity, []), rest):
            listing.line(place.filename, place.line).seconds += part
            rest -= part
        if type(activity.owner) in (TimedLoop, AfterExit) and not activity.is_compiling:
            for place in (places := _places_of_loop(activity.owner)):
                listing.line(place.filename, place.line).seconds += rest / len(places)
        elif isinstance(home := _home_of(activity, listing, first_lines), Line):
            home.seconds += max(rest, 0)
        else:
            others[home] += max(rest, 0)
    excerpts = sorted(listing.excerpts(), key=lambda each: -sum(x.seconds for x in each.lines))
    return Shares(excerpts, others, sum(seconds.values()))


def _places_of_loop(owner: TimedLoop | AfterExit) -> set[Place]:
    """An exit does not say which gap it was taken for, so they share the time after it."""
    loop, gaps = (
        (owner.loop, owner.loop.compiled.gaps) if isinstance(owner, AfterExit) else (owner, [])
    )
    places = {Place(gap.filename, gap.statement.lineno) for gap in gaps}
    return places or {Loop(loop.site.unit, loop.compiled).place}


def _home_of(activity: Activity, listing: Listing, first_lines: dict[Jitted, Line]) -> Line | str:
    """Where its time outside steps is shown. That of a region's call is at its first line."""
    owner, number, region, is_compiling = activity
    if is_compiling or activity == MEASURING:
        return "tracing and compiling" if is_compiling else "the profile's own clocks"
    if type(owner) is Jitted:
        return first_lines.get(owner) or f"in {name_of(owner)}, at no line of its own"
    if region is not None:
        number = next(marks.statements_in(owner.regions[region].statements)).lineno
    return listing.line(owner.code.co_filename, number)


def _mark_jitted(
    listing: Listing, activities: Iterable[Activity], runs: Mapping[Activity, Runs]
) -> dict[Jitted, Line]:
    """Those that have run whole. Returns the `def` of each, which has the cost of its calls."""
    owners = dict.fromkeys(x.owner for x in activities)
    split = {id(x.code) for x in owners if type(x) is SplitFunction}
    steps, first_lines = defaultdict[object, list[Step]](list), {}
    for activity, own_runs in runs.items():
        steps[activity.owner] += (step for step, _ in own_runs)
    for jitted in (x for x in owners if type(x) is Jitted):
        function = None if marks.is_built_in(steps[jitted]) else marks.function_of(jitted)
        if function and (definition := source.definition_of(function)):
            code, node = function.__code__, definition.node
            first_lines[jitted] = listing.line(code.co_filename, node.lineno)
            if steps[jitted]:
                marks.mark_whole(listing, code, node, skipped=None)
            elif id(code) not in split:
                marks.mark_uncompiled(listing, code, node)
    return first_lines


def _by_place(runs: Runs, most: float) -> Iterable[tuple[Place, float]]:
    """If they exceed `most`, a host op has called a jitted function, whose lines have that time."""
    timed = [(step, seconds) for step, seconds in runs if seconds]
    hosted = sum(seconds for step, seconds in timed if step.kind is Kind.HOST)
    excess = max(sum(seconds for _, seconds in timed) - most, 0)
    for step, seconds in timed:
        if step.kind is Kind.HOST:
            seconds *= max(1 - excess / hosted, 0)
        weights = _weights(step)
        for place, weight in weights.items():
            yield place, seconds * weight / weights.total()


def _weights(step: Step) -> Counter[Place]:
    """No clock can part the lines of a fused kernel, so this goes by the prices of their ops."""
    weights = Counter[Place]()
    for op in (op for op in step.ops if op.output.places):
        shape = (op.source if isinstance(op, Reduction) else op.output).shape
        if isinstance(op, IndexedStore):
            shape = tuple(axis.extent for axis in op.lined_up(1) if axis)
        work = cost_of(op) * math.prod(map(step.sizes, shape))
        weights[op.output.places[0]] += max(work, 1)
    return weights
