"""What a scheduler is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from fusewright.ir import Fusion, IterDomain, Scalar, TensorView
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.options import Residence
from fusewright.targets import CpuTarget

TASK_ELEMENTS = 4096
"""About what a task should cover: enough to hide its start, and little enough to balance."""

MANY_ELEMENTS = 2**15
"""Up to this, a kernel for one kind of shape would not repay the time to compile it."""

MAX_SIDE = 16
"""The largest square that is transposed in registers."""


@dataclass(eq=False, slots=True)
class Problem:
    fusion: Fusion
    target: CpuTarget
    stages: list[Loops]
    """Producers first."""
    lanes: int
    few_lanes: int
    """For a short loop, which would not fill more than one register."""
    cost: int
    """Roughly, the instructions for one vector of elements."""
    is_positive: Callable[[Scalar], bool]
    """Asks about the sizes of this call. The kernel then serves the calls with the same answer."""
    is_staggered: bool = False
    """Whether some stage is."""
    residences: dict[TensorView, Residence] = field(default_factory=dict)
    """What the scheduler has stated so far."""

    def keep(self, stages: Collection[Loops], residence: Residence = Residence.TASK) -> None:
        """State that these arranged stages share their tasks, and where that leaves their tensors.

        It says nothing of a result, of a total of several tasks, or of what another stage reads.
        """
        others = [each for each in self.stages if each not in stages]
        leaving = {read.tensor for each in others for read in each.stage.reads}
        leaving.update(self.fusion.roots, (each.tensor for each in stages if each.spans_tasks))
        for each in stages:
            kept = (x for x in (*each.partials, each.tensor) if x not in leaving)
            self.residences.update(dict.fromkeys(kept, residence))

    def keep_in_registers(self, tensor: TensorView) -> None:
        self.residences[tensor] = Residence.REGISTERS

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

    def grouped(
        self, loops: Loops, dimensions: Sequence[Dimension], each: Scalar
    ) -> tuple[list[IterDomain], list[IterDomain]]:
        """Cut outer loops into tasks and serial loops, if one iteration has only `each` elements.

        So a task covers about as many elements, however they are divided among the axes.
        """
        tasks: list[IterDomain] = []
        serial: list[IterDomain] = []
        for dimension in reversed(dimensions):
            task, inside = loops.cut(loops.axes[dimension], self.enough(TASK_ELEMENTS, each))
            tasks, serial, each = [task, *tasks], [inside, *serial], each * dimension.extent
        return tasks, serial

    def is_narrow(self, rows: Sequence[Dimension], length: Scalar, limit: int) -> bool:
        """Whether the rows have at most `limit` elements, and there is much work in them."""
        excess = self.count(rows) * length - MANY_ELEMENTS
        return self.is_positive(excess.at_most(self.fusion.size(limit + 1) - length))

    @property
    def chunk(self) -> int:
        """How many vectors a reduction takes at a time. A long body hides its own latency."""
        if self.is_staggered:
            return 16
        registers = 8 if self.cost <= 16 else 4 if self.cost <= 48 else 2
        return max(registers * self.few_lanes // self.lanes, 2)
