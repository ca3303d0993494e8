"""Each stage's loops, as they will run.

A stage's loops can be moved, as long as those of a scan or an indexed store stay in order. All the
`BLOCK` axes go outermost, and together number the tasks. The `VECTOR` axis goes innermost, and a
GPU's `THREAD` axes go around it.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Poly, Variable, variables_of
from fusewright.analysis.stages import Stage, Stages, aligned_loops, edges_of
from fusewright.errors import ScheduleError
from fusewright.ir import IterDomain, Parallel, Scan, TensorView, vector_width
from fusewright.ir.core.exprs import Compress

MAX_TILE = 2**40
"""The most that a tensor's constant loop extents may multiply to. No index then overflows."""


class Level(NamedTuple):
    """One loop. The outermost is that of the tasks, and has any number of variables."""

    variables: tuple[Variable, ...]
    is_unrolled: bool = False


@dataclass(eq=False, slots=True)
class Statement:
    stage: Stage
    levels: tuple[Level, ...]
    lane: Variable | None
    guards: list[Poly]
    is_init: bool = False
    """Whether this sets a reduction, or a carry, to its identity."""
    readers: dict[Statement, frozenset[Variable]] = field(default_factory=dict)
    """For each consumer, the loops in which it reads only what the same iteration has made."""
    threads: dict[Parallel, Variable] = field(default_factory=dict)
    holes: list[Poly] = field(default_factory=list)
    """Where one of these is negative, it stores a zero."""

    @property
    def tensor(self) -> TensorView:
        return self.stage.tensor

    @property
    def has_carry(self) -> bool:
        """Whether each iteration hands the next a running total, which is not its result."""
        return isinstance(self.tensor.op, Scan | Compress)

    @property
    def init_depth(self) -> int | None:
        """If it needs an `init`, the position of the outermost loop that goes on from that."""
        if not (self.has_carry or (self.stage.is_reduction and not self.tensor.delegated)):
            return None
        carried = self.stage.carried
        depths = (at for at, level in enumerate(self.levels) if carried & set(level.variables))
        return next(depths, len(self.levels))

    def init(self) -> Statement:
        kept = self.stage.kept - self.stage.carried
        levels = tuple(level for level in self.levels if kept.issuperset(level.variables))
        # A partial result is set even where it has nothing to add, since its reader will not know.
        whole = kept - variables_of(self.stage.recipes[self.stage.own].conditions)
        own, known = (
            (self.stage.guards, kept) if self.tensor.packing is None else (self.guards, whole)
        )
        guards = [guard for guard in own if guard.variables <= known]
        lane = self.lane if self.lane in kept else None
        threads = {x: variable for x, variable in self.threads.items() if variable in kept}
        readers = {self: kept} if self.has_carry else {}
        return Statement(self.stage, levels, lane, guards, True, readers, threads)


def make_statements(indexer: Indexer, stages: Stages, has_threads: bool = False) -> list[Statement]:
    """One statement for each stage, producers first."""
    edges = edges_of(stages)
    for producer, consumer in reversed(edges):
        _adopt_parallel(producer, consumer, producer.tensor.inline_position)
    for producer, consumer in edges:
        _adopt_parallel(consumer, producer, producer.tensor.inline_position or 0)

    statements = {stage: _statement(stage, has_threads) for stage in stages.values()}
    for producer, consumer in edges:
        aligned = aligned_loops(indexer, producer, consumer)
        statements[producer].readers[statements[consumer]] = aligned
    return list(statements.values())


def _adopt_parallel(stage: Stage, model: Stage, count: int | None) -> None:
    """A shared loop runs one way, so it is enough to have parallelized it on either side."""
    for loop, other in itertools.islice(zip(stage.loops, model.loops, strict=False), count):
        if stage.loops[loop] != model.loops[other] or stage.loops[loop] in stage.carried:
            return
        is_second_vector = other.parallel is Parallel.VECTOR and vector_width(stage.tensor) > 1
        is_taken = other.parallel.is_thread and other.parallel in [x.parallel for x in stage.loops]
        if loop.parallel is Parallel.SERIAL and not is_second_vector and not is_taken:
            loop.parallel = other.parallel


def _statement(stage: Stage, has_threads: bool) -> Statement:
    tasks, levels, lane = [], [], None
    threads: dict[Parallel, Variable] = {}
    for loop, variable in stage.loops.items():
        if loop in stage.tensor.delegated:
            continue
        if variable in stage.ordered and (loop.parallel.is_thread or loop.parallel.is_block):
            raise refusal(stage, loop, "each of its iterations needs the one before")
        if loop.parallel.is_thread:
            if not has_threads:
                raise refusal(stage, loop, "a CPU has no thread axes. Use a BLOCK or VECTOR axis")
            if variable.extent.constant is None:
                raise refusal(stage, loop, "its extent is not constant. Split it by a number")
            if threads.setdefault(loop.parallel, variable) != variable:
                raise refusal(stage, loop, f"the tensor has a {loop.parallel.name} axis already")
        elif loop.parallel.is_block:
            if loop.is_reduction:
                raise refusal(stage, loop, "tasks cannot share a reduction. Use rfactor first")
            tasks.append(variable)
        elif loop.parallel is not Parallel.VECTOR:
            levels.append(Level((variable,), loop.parallel is Parallel.UNROLL))
        elif variable in stage.scattered:
            raise refusal(stage, loop, "its lanes could store into one place")
        elif lane is None:
            lane = variable
        else:
            raise refusal(stage, loop, "the tensor has a VECTOR axis already")
    if math.prod(variable.extent.constant or 1 for variable in stage.loops.values()) > MAX_TILE:
        raise ScheduleError(f"the factors of {stage.tensor} multiply to more than {MAX_TILE}")
    running = [*(level.variables[0] for level in levels), lane]
    if tuple(x for x in running if x in stage.ordered) != stage.ordered:
        raise ScheduleError(f"the loops of {stage.tensor} would not meet its elements in order")
    has_terms = stage.is_reduction or stage.is_sequential
    guards = stage.guards + (stage.recipes[stage.own].conditions if has_terms else [])
    return Statement(stage, (Level(tuple(tasks)), *levels), lane, guards, threads=threads)


def refusal(stage: Stage, loop: IterDomain, reason: str) -> ScheduleError:
    position = stage.tensor.loop_domain.index(loop)
    return ScheduleError(f"cannot honour axis {position} ({loop}) of {stage.tensor.name}: {reason}")
