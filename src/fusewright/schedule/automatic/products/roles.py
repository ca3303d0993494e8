"""What each axis is to a product, which follows from the operands that have it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, cast

from fusewright.analysis.costs import cost_of, cost_of_stage
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, variables_of
from fusewright.analysis.stages import Element, Stage, Stages
from fusewright.analysis.storage import scheduled_stages
from fusewright.ir import Fusion, IterDomain, Scalar, TensorOp, TensorView, ops
from fusewright.ir.core.exprs import Restride
from fusewright.ir.rewrite.rebuilding import replace_operands
from fusewright.schedule.automatic.dimensions import (
    Groups,
    find_dimensions,
    memory_order,
    walk_order,
)
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.inlining import inline, store
from fusewright.targets import CpuTarget


class Role(Enum):
    """In `c[b, m, n] = sum(x[b, m, k] * y[b, k, n])`."""

    BATCH = "b"
    ROWS = "m"
    COLUMNS = "n"
    DEPTH = "k"


_ACROSS = {Role.ROWS: Role.COLUMNS, Role.COLUMNS: Role.ROWS}


class Packing(NamedTuple):
    copies: list[TensorView]
    """There are two if the operand has to be turned between them."""
    along: Role | None


@dataclass(frozen=True, eq=False, slots=True)
class Product:
    """A sum of `dot_multiply`. Lanes go along its columns, so either operand may have the rows."""

    total: TensorView
    roles: list[Role | None]
    """For each axis of the terms. A broadcast has none."""
    sides: tuple[Role, Role] = Role.ROWS, Role.COLUMNS
    """The role that each operand alone has."""

    @staticmethod
    def of(total: TensorView) -> Product:
        left, right = (x.axes for _, x in _multiplication(total).operands)
        return Product(total, list(map(_role, total.root_domain, left, right)))

    @property
    def transposed(self) -> Product:
        roles = [role and _ACROSS.get(role, role) for role in self.roles]
        return replace(self, roles=roles, sides=self.sides[::-1])

    @property
    def terms(self) -> TensorView:
        return _multiplication(self.total).output

    def size(self, role: Role) -> Scalar:
        pairs = zip(self.terms.shape, self.roles, strict=True)
        return math.prod((n for n, each in pairs if each is role), start=self.total.fusion.size(1))

    def variables(self, stage: Stage) -> dict[Variable, Role]:
        """The loops of the product's stage, outermost first, and the role of each."""
        terms = cast(Element, stage.recipes[stage.own].operands[0])
        pairs = zip(terms.position, self.roles, strict=True)
        roles = {x: role for index, role in pairs if role for x in index.variables}
        return {variable: roles[variable] for variable in stage.loops.values()}

    def groups(self, stages: Stages) -> dict[Variable, Role]:
        """The same, as they are to be merged: the depth last, and each role's in memory order.

        The roles keep their places, since a result whose layout is open is laid out in this order.
        """
        roles, in_memory = self.variables(stages[self.total]), memory_order(stages)
        own = {role: iter([x for x in in_memory if roles.get(x) is role]) for role in Role}
        places = sorted(roles.values(), key=lambda role: role is Role.DEPTH)
        return {next(own[role]): role for role in places}

    def along(self, stage: Stage, side: Role) -> Role | None:
        """The role of the axis that one operand is contiguous along, if it reads an array."""
        walk = self.walk(stage, side)
        return self.variables(stage)[walk[-1]] if walk else None

    def walk(self, stage: Stage, side: Role) -> list[Variable]:
        """The loops that move through the largest array of one operand, outermost first."""
        reads = [x for x in self._elements(stage, side) if x not in stage.recipes]
        return max(map(walk_order, reads), key=len, default=[])

    def has_windows(self, stage: Stage, side: Role) -> bool:
        """Whether one operand is made of windows of an array, if only of one element each."""
        elements = (x for x in self._elements(stage, side) if x in stage.recipes)
        return any(isinstance(x.tensor.op, Restride) for x in elements)

    def sliding(self, stage: Stage, side: Role) -> set[Variable]:
        """The loops that move those windows over the array, in step with the depth."""
        elements = self._elements(stage, side) if self.has_windows(stage, side) else []
        indices = (index for x in elements if x not in stage.recipes for index in x.position)
        return variables_of(x for x in indices if x.variables & stage.reduced) - stage.reduced

    def cost(self, stages: Stages, side: Role) -> int:
        """Of one element of an operand, with its prologues."""
        stage = stages[self.total]
        computed = [x.tensor.op for x in self._elements(stage, side) if x in stage.recipes]
        prologues = map(cost_of_stage, self._prologues(stages, side))
        return sum(cost_of(op) for op in computed if op) + sum(prologues)

    def cached(self) -> Product:
        """The same, with a total that is not a result, and so may be laid out by its tiles."""
        is_result = self.total in self.total.fusion.results
        return replace(self, total=store(self.total.cache_before())) if is_result else self

    def pack(self, side: Role) -> Packing:
        """Read one operand through a copy, in which its prologue is computed.

        The copy has all the axes of the terms, so that it can run in any of the product's loops.
        It will drop those that it does not need.
        """
        _, stages = scheduled_stages(self.total.fusion)
        if prologues := self._prologues(stages, side):
            for prologue in prologues:
                inline(prologue.tensor)
            _, stages = scheduled_stages(self.total.fusion)
        along, op = self.along(stages[self.total], side), _multiplication(self.total)
        _, operand = op.operands[self.sides.index(side)]
        whole = ops.expand(operand, op.output.shape)
        inline(whole)
        copies = [store(ops.copy(whole))]
        if (side, along) == (Role.COLUMNS, Role.DEPTH):
            copies.append(store(ops.copy(copies[0])))
        replace_operands(op, {operand: copies[-1]})
        return Packing(copies, along)

    def _elements(self, stage: Stage, side: Role) -> list[Element]:
        """What the product's stage computes and loads for one operand."""
        terms = cast(Element, stage.recipes[stage.own].operands[0])
        found = [cast(Element, stage.recipes[terms].operands[self.sides.index(side)])]
        for element in found:
            operands = stage.recipes[element].operands if element in stage.recipes else ()
            found += {x: None for x in operands if isinstance(x, Element) and x not in found}
        return found

    def _prologues(self, stages: Stages, side: Role) -> list[Stage]:
        """The elementwise stages that make one whole operand, and serve nothing else."""
        stage = stages[self.total]
        elements = self._elements(stage, side)
        whole = variables_of(elements[0].position)
        readers = Counter(read.tensor for each in stages.values() for read in each.reads)
        return [
            stages[tensor]
            for tensor, position in elements
            if tensor in stages and readers[tensor] == 1 and variables_of(position) == whole
            if not stages[tensor].is_reduction and tensor not in tensor.fusion.roots
        ]


def problem_of(
    fusion: Fusion,
    target: CpuTarget,
    indexer: Indexer,
    stages: Stages,
    groups: Groups,
    lanes: int,
    is_positive: Callable[[Scalar], bool],
    forced: Collection[Variable] = (),
) -> Problem:
    """The loops in `groups` keep that order, whichever way the operands lie."""
    found = find_dimensions(fusion, indexer, stages, groups, forced)
    loops = [Loops(stage, axes, {}) for stage, axes in found.items()]
    return Problem(fusion, target, loops, 2 * lanes, lanes, 0, is_positive)


def _multiplication(total: TensorView) -> TensorOp:
    assert total.op is not None and total.op.source.op is not None
    return total.op.source.op


def _role(axis: IterDomain, left: IterDomain, right: IterDomain) -> Role | None:
    if axis.is_broadcast:
        return None
    if axis.is_reduction:
        return Role.DEPTH
    return Role.COLUMNS if left.is_broadcast else Role.ROWS if right.is_broadcast else Role.BATCH
