"""What a scheduler is given, and how it writes down a tiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from fusewright.analysis.stages import Stage
from fusewright.graph import inputs_of
from fusewright.ir import Fusion, IterDomain, Parallel, Scalar, TensorView
from fusewright.schedule.automatic.dimensions import Dimension

TASK_ELEMENTS = 4096
"""About what a task should cover: enough to hide its start, and little enough to balance."""

MANY_ELEMENTS = 2**15
"""Up to this, a kernel for one kind of shape would not repay the time to compile it."""

MAX_SIDE = 16
"""The largest square that is transposed in registers."""


@dataclass(eq=False, slots=True)
class Loops:
    """One stage, and the axis that it has for each dimension, outermost first."""

    stage: Stage
    axes: dict[Dimension, IterDomain]
    short: dict[IterDomain, Parallel]
    """Its other axes, and how they run. They are short, and go just outside the lanes."""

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

    def has(self, dimensions: Iterable[Dimension]) -> bool:
        return set(dimensions) <= set(self.kept)

    def besides(self, dimensions: Collection[Dimension]) -> list[Dimension]:
        return [each for each in self.axes if each not in dimensions]

    def of(self, dimensions: Iterable[Dimension]) -> list[IterDomain]:
        return [self.axes[each] for each in dimensions]

    def cut(self, axis: IterDomain, *factors: Scalar | int) -> list[IterDomain]:
        """Split an axis into a piece for each factor, after an outermost piece for the rest."""
        at = self.tensor.loop_domain.index(axis)
        for factor in reversed(factors):
            self.tensor.split(at, factor)
        return list(self.tensor.loop_domain[at : at + len(factors) + 1])

    def arrange(
        self,
        tasks: Sequence[IterDomain],
        serial: Sequence[IterDomain] = (),
        unrolled: Sequence[IterDomain] = (),
        lanes: IterDomain | None = None,
        chunk: IterDomain | None = None,
    ) -> list[TensorView]:
        """Put the loops in this order, to run in these ways. Returns the partial results.

        A reduction then goes in steps: along the short loop `chunk`, along its other loops,
        across the lanes, and last across the tasks. Chunks do not wait for each other, and only
        their totals need the wide accumulator of a long sum.
        """
        tensor = self.tensor
        ways = {
            **dict.fromkeys(tasks, Parallel.BLOCK_X),
            **dict.fromkeys(serial, Parallel.SERIAL),
            # Unrolled, staggered loops would be one block of code, and LLVM would undo them.
            **dict.fromkeys(
                unrolled, Parallel.SERIAL if tensor.fusion.staggered else Parallel.UNROLL
            ),
            **self.short,
            **dict.fromkeys([lanes] if lanes else [], Parallel.VECTOR),
        }
        tensor.reorder({tensor.loop_domain.index(axis): at for at, axis in enumerate(ways)})
        for at, parallel in enumerate(ways.values()):
            tensor.parallelize(at, parallel)

        def step_of(axis: IterDomain) -> int | None:
            if not axis.is_reduction:
                return None
            is_first = axis is chunk or axis in self.short
            return 3 if axis in tasks else 2 if axis is lanes else 0 if is_first else 1

        steps, partials = [step_of(axis) for axis in ways], []
        for step in sorted({step for step in steps if step is not None})[:-1]:
            partial = tensor.rfactor([at for at, each in enumerate(steps) if each == step])
            partial.inline_position = None
            partials.append(partial)
            steps = [each for each in steps if each != step]
        for at, axis in enumerate(tensor.loop_domain):
            if axis.is_reduction and axis.parallel.is_block:
                tensor.parallelize(at, Parallel.SERIAL)
        return partials


@dataclass(eq=False, slots=True)
class Problem:
    fusion: Fusion
    stages: list[Loops]
    """Producers first."""
    lanes: int
    few_lanes: int
    """For a short loop, which would not fill more than one register."""
    cost: int
    """Roughly, the instructions for one vector of elements."""
    is_positive: Callable[[Scalar], bool]
    """Asks about the sizes of this call. The kernel then serves the calls with the same answer."""

    def count(self, dimensions: Iterable[Dimension]) -> Scalar:
        return math.prod((each.extent for each in dimensions), start=self.fusion.size(1))

    def largest(self, groups: Iterable[Sequence[Dimension]]) -> Scalar:
        """The most elements in any of these groups of dimensions, and at least 1."""
        size = self.fusion.size(1)
        for group in dict.fromkeys(map(tuple, groups)):
            size = size.at_least(self.count(group))
        return size

    def enough(self, elements: int, each: Scalar) -> Scalar:
        """How many iterations of `each` elements it takes to cover so many."""
        return self.fusion.size(elements).ceil_div(each)

    def is_narrow(self, rows: Sequence[Dimension], length: Scalar, limit: int) -> bool:
        """Whether the rows have at most `limit` elements, and there is much work in them."""
        excess = self.count(rows) * length - MANY_ELEMENTS
        return self.is_positive(excess.at_most(self.fusion.size(limit + 1) - length))

    @property
    def chunk(self) -> int:
        """How many vectors a reduction takes at a time. A long body hides its own latency."""
        if self.fusion.staggered:
            return 16
        registers = 8 if self.cost <= 16 else 4 if self.cost <= 48 else 2
        return max(registers * self.few_lanes // self.lanes, 2)
