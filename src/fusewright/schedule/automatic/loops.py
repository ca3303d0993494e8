"""How a scheduler writes down the tiling of one stage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from fusewright.analysis.stages import Stage
from fusewright.graph import inputs_of
from fusewright.ir import IterDomain, Parallel, Scalar, TensorView
from fusewright.schedule.automatic import by_axis
from fusewright.schedule.automatic.dimensions import Dimension


@dataclass(eq=False, slots=True)
class Loops:
    """One stage, and the axis that it has for each dimension, outermost first."""

    stage: Stage
    axes: dict[Dimension, IterDomain]
    short: dict[IterDomain, Parallel]
    """Its other axes, and how they run. They are short, and go just outside the lanes."""
    unroll: Parallel = Parallel.UNROLL
    """How the loops run that `arrange` is asked to unroll."""
    partials: list[TensorView] = field(default_factory=list)
    """Once arranged, the totals of one task, earliest first."""
    spans_tasks: bool = False
    """Once arranged, whether it combines the totals of several tasks."""

    @property
    def tensor(self) -> TensorView:
        return self.stage.tensor

    @property
    def is_in_order(self) -> bool:
        """Once arranged, whether the loop around the lanes goes on along their dimension."""
        last = list(self.axes.values())[-1:]
        inner = [axis for axis in self.tensor.loop_domain if not axis.is_broadcast][-2:]
        return bool(last) and inputs_of(self.tensor.fusion, inner, stop_at=last) == last

    @property
    def kept(self) -> list[Dimension]:
        return [each for each, axis in self.axes.items() if not axis.is_reduction]

    @property
    def reduced(self) -> list[Dimension]:
        return [each for each, axis in self.axes.items() if axis.is_reduction]

    @property
    def carried(self) -> list[Dimension]:
        """Those along which one iteration depends on another."""
        return [each for each in self.axes if each.variables[0] in self.stage.carried]

    def has(self, dimensions: Iterable[Dimension]) -> bool:
        return set(dimensions) <= set(self.kept)

    def besides(self, dimensions: Collection[Dimension]) -> list[Dimension]:
        return [each for each in self.axes if each not in dimensions]

    def of(self, dimensions: Iterable[Dimension]) -> list[IterDomain]:
        return [self.axes[each] for each in dimensions]

    def cut(self, axis: IterDomain, *factors: Scalar | int) -> list[IterDomain]:
        """Split an axis into a piece for each factor, after an outermost piece for the rest."""
        pieces = [axis]
        for factor in reversed(factors):
            pieces[:1] = by_axis.split(self.tensor, pieces[0], factor)
        return pieces

    def take_group(self, dimension: Dimension, size: int) -> IterDomain:
        """An axis over `size` neighbours along a dimension, whose own axis then counts groups."""
        self.axes[dimension], group = self.cut(self.axes[dimension], size)
        return group

    def arrange(
        self,
        tasks: Sequence[IterDomain],
        serial: Sequence[IterDomain] = (),
        unrolled: Sequence[IterDomain] = (),
        lanes: IterDomain | None = None,
        *chunks: IterDomain | None,
        is_search: bool = False,
    ) -> list[TensorView]:
        """Put the loops in this order, to run in these ways. Returns the partial results.

        A reduction then goes in steps: along the short loops `chunks`, along its other loops,
        across the lanes, and last across the tasks. Chunks do not wait for each other, and only
        their totals need the wide accumulator of a long sum. A search has one step in a task.
        """
        tensor = self.tensor
        ways = {
            **dict.fromkeys(tasks, Parallel.BLOCK_X),
            **dict.fromkeys(serial, Parallel.SERIAL),
            **dict.fromkeys(unrolled, self.unroll),
            **self.short,
            **dict.fromkeys([lanes] if lanes else [], self._way_of_lanes(lanes)),
        }
        by_axis.reorder(tensor, ways)
        for at, parallel in enumerate(ways.values()):
            tensor.parallelize(at, parallel)

        if self.stage.is_sequential:
            return []

        def step_of(axis: IterDomain) -> int | None:
            if not axis.is_reduction:
                return None
            is_first = is_search or axis in chunks or axis in self.short
            return 3 if axis in tasks else 0 if is_first else 2 if axis is lanes else 1

        partials = by_axis.reduce_in_steps(tensor, list(map(step_of, ways)))
        self.spans_tasks = any(axis.is_reduction for axis in tasks)
        self.partials = partials[:-1] if self.spans_tasks else partials
        for at, axis in enumerate(tensor.loop_domain):
            if axis.is_reduction and axis.parallel.is_block:
                tensor.parallelize(at, Parallel.SERIAL)
        return partials

    def _way_of_lanes(self, lanes: IterDomain | None) -> Parallel:
        """A scatter takes them one by one, unless they share their index."""
        scattered = [axis for axis, x in self.stage.loops.items() if x in self.stage.scattered]
        if lanes and scattered:
            sources = inputs_of(self.tensor.fusion, [lanes], stop_at=self.stage.loops)
            return Parallel.VECTOR if set(sources).isdisjoint(scattered) else Parallel.UNROLL
        return Parallel.VECTOR
