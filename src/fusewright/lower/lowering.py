"""Walks the nest, and writes out its loops with each guard as far out as it will go.

A guard that all of a loop's statements have becomes that loop's limit. What is left concerns
*tiles*, the innermost loops of small constant extent. A tile is written twice: a whole one runs
with no guard, and the last, partial one runs with its lanes masked. So does one that straddles the
edge of a padded tensor, and the loop around it then goes in runs from one such edge to the next.

With 100 elements split by 16 into `o` and `i`, every statement has the guard `16 * o + i < 100`:

    for o < 7:                          the guard at i = 0, as a limit
        if 16 * o + 15 < 100:           the guard at i = 15
            lanes i < 16: ...
        else:
            lanes i < 16: if 16 * o + i < 100: ...

A GPU masks its threads at no cost, so there a tile is written once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

from fusewright.analysis.costs import cost_of_stage
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import ONE, ZERO, Poly, Variable, iterations, variables_of
from fusewright.analysis.stages import Stage
from fusewright.analysis.storage import scheduled_stages
from fusewright.errors import ScheduleError
from fusewright.ir import Fusion, Parallel, Reduction, is_reduction
from fusewright.ir.core.exprs import IndexedStore
from fusewright.ir.core.tensor import MAX_UNROLL
from fusewright.ir.legality import schedule_problems
from fusewright.ir.products import is_product
from fusewright.lower import kernel_ir as ir
from fusewright.lower.body import Body
from fusewright.lower.buffers import Buffers
from fusewright.lower.guards import extremes, loop_limit, turning_points, whole_tile
from fusewright.lower.nest import Nest, build_nest, statements_in
from fusewright.lower.packing import fill_tiles
from fusewright.lower.prefetching import add_next_panel, add_next_tile, add_prefetches, next_panels
from fusewright.lower.residences import residents_of
from fusewright.lower.sequential import SequentialBody
from fusewright.lower.statements import Statement, make_statements
from fusewright.lower.threads.barriers import add_barriers
from fusewright.lower.threads.blocks import ThreadBlock
from fusewright.lower.threads.body import ThreadBody
from fusewright.lower.threads.placement import ThreadBuffers
from fusewright.lower.weaving import weave_stores
from fusewright.schedule.inlining import store
from fusewright.schedule.options import KernelOptions, Streamed

_MAX_TILE_EXTENT = 64

# For the estimate of a phase's time, which decides how many threads it gets.
_TICKS_PER_INSTRUCTION, _TICKS_PER_NS = 64, 256
_ARRAY_ACCESS_COST = 4

Node = Nest | Statement


def lower(fusion: Fusion, options: KernelOptions, has_threads: bool = False) -> ir.Kernel:
    """Lower a scheduled fusion that has no host op. Raises `ScheduleError` if it cannot be."""
    for result in fusion.results:
        # Its accumulator may be wider than the array.
        if is_reduction(result.op) and not result.delegated:
            store(result.cache_before())
    for problem in schedule_problems(fusion):
        raise ScheduleError(f"cannot lower a schedule in which {problem}")
    indexer, stages = scheduled_stages(fusion)
    statements = make_statements(indexer, stages, has_threads)
    fill_tiles(indexer, statements, has_threads)
    nests = [node for node in build_nest(statements) if isinstance(node, Nest)]
    blocks = {nest: ThreadBlock(nest.statements) for nest in nests if has_threads}
    buffers = (ThreadBuffers if has_threads else Buffers)(fusion, indexer, nests)
    writer = _Writer(buffers, nests, options, blocks)
    zero = fusion.size(0)
    phases = [
        ir.Phase(
            nest.level.variables,
            writer.inside(nest, _Context(frozenset(nest.level.variables), is_in_tile=has_threads)),
            tasks=iterations(nest.level.variables).as_scalar(zero),
            scratch_bytes=buffers.bytes_used[nest],
            work_ns=_work(nest, indexer, buffers).as_scalar(zero) // _TICKS_PER_NS,
            thread=blocks[nest].thread if has_threads else None,
        )
        for nest in nests
    ]
    if has_threads:
        for phase in phases:
            add_barriers(phase)
    residents = residents_of(options.residences, buffers)
    return ir.Kernel(buffers.arrays, phases, buffers.bytes_used[None], residents)


def _work(nest: Nest, indexer: Indexer, buffers: Buffers) -> Poly:
    """In ticks. It goes by the elements, as the loops may cover far more than there are."""
    total = ZERO
    for statement in nest.statements:
        stage = statement.stage
        if not statement.is_init:
            cost = cost_of_stage(stage)
            for tensor, _ in (stage.own, *stage.reads):
                cost += _ARRAY_ACCESS_COST if buffers.of[tensor].axes is None else 1
            lanes = statement.lane.extent.constant or 1 if statement.lane else 1
            op, axes = stage.tensor.op, stage.tensor.logical_domain
            skipped = op.targets if isinstance(op, IndexedStore) else ()
            extents = map(indexer.graph.extent, [x for x in axes if x not in skipped])
            ticks = cost * _TICKS_PER_INSTRUCTION
            if stage.tensor.packing is not None:  # It may have dropped some loops.
                extents = map(indexer.graph.extent, stage.loops)
                ticks = _ticks_of_term(stage, buffers) if is_product(stage.tensor.op) else ticks
            total += math.prod(extents, start=ONE) * (ticks // lanes)
    return total


def _ticks_of_term(stage: Stage, buffers: Buffers) -> int:
    """A tile shares its loads, unless each term has an element of some array to itself."""
    loops = set(stage.loops.values())
    arrays = (read for read in stage.reads if buffers.of[read.tensor].axes is None)
    is_thin = any(variables_of(read.position) >= loops for read in arrays)
    return _TICKS_PER_INSTRUCTION * (_ARRAY_ACCESS_COST if is_thin else 1)


@dataclass(frozen=True, slots=True)
class _Context:
    """What is known at one place in the nest."""

    bound: frozenset[Variable]
    holding: frozenset[Poly] = frozenset()
    is_in_tile: bool = False
    unroll_budget: int = MAX_UNROLL


class _Writer:
    def __init__(
        self,
        buffers: Buffers,
        phases: Sequence[Nest],
        options: KernelOptions,
        blocks: dict[Nest, ThreadBlock],
    ) -> None:
        self.buffers, self.has_threads = buffers, bool(blocks)
        numbers = itertools.count()
        self.bodies = {
            statement: ThreadBody(statement, buffers, numbers, phase, blocks[phase])
            if isinstance(buffers, ThreadBuffers)
            else (SequentialBody if statement.stage.is_sequential else Body)(
                statement, buffers, numbers
            )
            for phase in phases
            for statement in phase.statements
        }
        if options.prefetches:
            for phase in phases:
                add_prefetches(phase, self.bodies)
        for statement, body in self.bodies.items():
            if options.streamed is Streamed.ROWS and _sums_in_registers(statement):
                add_next_tile(statement, body)
            if options.streamed is Streamed.PANELS and _sums_in_registers(statement):
                add_next_panel(statement, body)
        self.ahead = dict(pair for phase in phases for pair in next_panels([phase], self.bodies))

    def inside(self, nest: Nest, context: _Context) -> ir.Block:
        """The body of a loop whose variables are bound."""
        # On a GPU, a branch in each copy would keep their loads apart.
        is_straight = self.has_threads and nest.level.is_unrolled
        guards = [] if is_straight else _testable_guards(nest, context)
        context = replace(context, holding=context.holding.union(guards))
        residents = self.buffers.residents.get(nest, [])
        outliving: dict[Statement, None] = dict.fromkeys(residents)
        body: ir.Block = []
        for is_tile, group in itertools.groupby(nest.children, _is_tile):
            run = list(group)
            members = {statement for node in run for statement in statements_in(node)}
            # Each version of a tile gets its own buffers. The whole one then has only constant
            # addresses in them, which is what lets them be registers.
            local = [x for x in residents if is_tile and members.issuperset([x, *x.readers])]
            for statement in local:
                del outliving[statement]
            if is_tile and not context.is_in_tile:
                body += self._tile(run, local, residents, replace(context, is_in_tile=True))
            else:
                body += self._sequence(run, local, residents, context)
        body = self._allocate(list(outliving)) + self.ahead.get(nest, []) + body
        return [ir.Guard(guards, body)] if guards else body

    def _tile(
        self, run: list[Node], local: list[Statement], residents: list[Statement], context: _Context
    ) -> ir.Block:
        statements = [statement for node in run for statement in statements_in(node)]
        serial = {x for node in run if _is_depth(node) for x in node.level.variables}
        conditions = {
            guard: condition
            for statement in statements
            for guard in statement.guards + statement.holes
            if statement.tensor.packing is None or not guard.variables <= context.bound
            if not guard.variables & serial
            if guard not in context.holding and (condition := whole_tile(guard, context.bound))
        }
        branches = {
            branch: span
            for statement in statements
            for branch in self.bodies[statement].branches
            if statement.lane in branch.variables and (span := extremes(branch, context.bound))
        }
        known = replace(context, holding=context.holding.union(conditions))
        whole = self._sequence(run, local, residents, known)
        if not conditions and not branches:
            return whole
        # One address that is not constant, even in a reader, would keep a tile out of registers.
        sources = [x for x in residents if not x.readers.keys().isdisjoint(statements)]
        budget = MAX_UNROLL if any(map(_sums_in_registers, statements + sources)) else 1
        partial = self._sequence(run, local, residents, replace(context, unroll_budget=budget))
        return [ir.Unswitch(list(dict.fromkeys(conditions.values())), branches, whole, partial)]

    def _sequence(
        self, run: list[Node], local: list[Statement], residents: list[Statement], context: _Context
    ) -> ir.Block:
        block = self._allocate(local)
        for node in run:
            if isinstance(node, Nest):
                block += self._loop(node, context)
            else:
                block += self._leaf(node, context)
            for statement in residents:
                for storage in self.buffers.storages(statement):
                    if storage.transposed_side and statement in statements_in(node):
                        block += [ir.Transpose(x, storage.transposed_side) for x in storage.buffers]
        return block

    def _allocate(self, statements: list[Statement]) -> ir.Block:
        storages = [storage for each in statements for storage in self.buffers.storages(each)]
        return [ir.Allocate(buffer) for storage in storages for buffer in storage.buffers]

    def _loop(self, nest: Nest, context: _Context) -> ir.Block:
        guards = _testable_guards(nest, context)
        if guards and not self.has_threads:  # Once, not in each iteration.
            known = replace(context, holding=context.holding.union(guards))
            return [ir.Guard(guards, self._loop(nest, known))]
        (variable,) = nest.level.variables
        loop = ir.range_loop(variable.extent, variable.number)
        bound, holding = context.bound | {variable}, set(context.holding)
        copies = variable.extent.constant or 1
        loop.is_unrolled = nest.level.is_unrolled and copies <= context.unroll_budget
        if not loop.is_unrolled:
            for guard in _common_guards(nest, context):
                if limit := loop_limit(guard, variable, context.bound):
                    loop.limits.append(limit)
                    if guard.variables <= bound:
                        holding.add(guard)
        budget = context.unroll_budget // (copies if loop.is_unrolled else 1)
        context = replace(context, bound=bound, holding=frozenset(holding), unroll_budget=budget)
        loop.body, loop.search = self.inside(nest, context), _search_of(nest)
        weave_stores(loop)
        match loop.body:
            case [ir.Unswitch(conditions, branches)]:
                tests = itertools.chain(conditions, *branches.values())
                loop.breaks = turning_points(tests, variable)
        return [loop]

    def _leaf(self, statement: Statement, context: _Context) -> ir.Block:
        block = self.bodies[statement].instructions
        if self.has_threads:
            return block
        if holes := [guard for guard in statement.holes if guard not in context.holding]:
            block = self.bodies[statement].with_holes(holes)
        if guards := [guard for guard in statement.guards if guard not in context.holding]:
            block = [ir.Guard(guards, block)]
        return [ir.Lanes(statement.lane, block)] if statement.lane else block


def _search_of(nest: Nest) -> Stage | None:
    """The search that the loop runs along, if nothing else needs what is computed in it."""
    *earlier, last = nest.statements
    op, roots = last.tensor.op, last.tensor.fusion.roots
    if not isinstance(op, Reduction) or not op.reducers[0].search or last.is_init:
        return None
    inside = set(nest.statements)
    is_alone = all(x.tensor not in roots and inside.issuperset(x.readers) for x in earlier)
    further_in = last.levels[last.levels.index(nest.level) :]
    is_along = all(last.stage.reduced.issuperset(level.variables) for level in further_in)
    return last.stage if is_alone and is_along and last.lane not in last.stage.kept else None


def _common_guards(nest: Nest, context: _Context) -> list[Poly]:
    return [
        guard
        for guard in nest.statements[0].guards
        if guard not in context.holding and all(guard in each.guards for each in nest.statements)
    ]


def _testable_guards(nest: Nest, context: _Context) -> list[Poly]:
    """The common ones that depend on no loop further in."""
    return [guard for guard in _common_guards(nest, context) if guard.variables <= context.bound]


def _sums_in_registers(statement: Statement) -> bool:
    """A tile of a product does so around its loop over the depth, as long as it is unrolled."""
    is_serial = any(x.is_reduction and x.parallel is Parallel.SERIAL for x in statement.stage.loops)
    return is_serial and statement.tensor.packing is not None and is_product(statement.tensor.op)


def _is_depth(node: Node) -> TypeGuard[Nest]:
    """Whether it is the last serial loop of a product's tile, and its guards are only limits."""
    if isinstance(node, Statement) or node.level.is_unrolled or len(node.statements) > 1:
        return False
    (variable,), (statement,) = node.level.variables, node.statements
    further_in = statement.levels[statement.levels.index(node.level) + 1 :]
    inner = {statement.lane, *(x for level in further_in for x in level.variables)}
    return (
        _sums_in_registers(statement)
        and variable in statement.stage.reduced
        and all(level.is_unrolled for level in further_in)
        and all(inner.isdisjoint(x.variables) for x in statement.guards if variable in x.variables)
    )


def _is_tile(node: Node) -> bool:
    if isinstance(node, Statement):
        return True
    if _is_depth(node):
        return True
    (variable,) = node.level.variables
    guards = (guard for statement in node.statements for guard in statement.guards)
    # A serial loop needs no mask to stop early.
    if not node.level.is_unrolled and variable in variables_of(guards):
        return False
    if not node.level.is_unrolled and any(x.tensor.packing is not None for x in node.statements):
        return all(_sums_in_registers(x) and variable in x.stage.reduced for x in node.statements)
    extent = variable.extent.constant
    return extent is not None and extent <= _MAX_TILE_EXTENT and all(map(_is_tile, node.children))
