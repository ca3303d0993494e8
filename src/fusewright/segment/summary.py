"""What is known of a group of stages, and whether two groups may be one.

The lowering can run any stages as one kernel, so these rules are about speed alone: one tiling has
to suit the whole group. Two summaries are joined without a look at the ops that they stand for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from enum import Flag
from typing import NamedTuple, cast

from fusewright.analysis.costs import MAX_HOST_CALLS
from fusewright.analysis.poly import Variable, variables_of
from fusewright.analysis.stages import Element, Stage
from fusewright.ir import Scatter, TensorView
from fusewright.ir.core.exprs import HostCall
from fusewright.ir.products import is_attention, is_product

LoopSet = frozenset[Variable]

_MANY_PLACES = 4


class Role(Flag):
    NONE = 0
    CHECKS = 1  # It has an assertion or an index check that can run before any store into an input.
    STORES = 2  # It makes what is stored after such a check.
    BOTH = 3


class Signature(NamedTuple):
    kept: LoopSet
    reduced: LoopSet


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    reductions: frozenset[Signature]
    loops: LoopSet
    """Those of any stage."""
    shared: LoopSet
    """The loops that all the stages can run in together."""
    tiles: tuple[LoopSet, ...] = ()
    """If it has a product, the loops of its result. Attention has those of its scores too."""
    lacks_scores: bool = False
    host_calls: frozenset[HostCall] = frozenset()
    """Those that it reads or feeds."""
    roles: Role = Role.NONE
    is_stencil: bool = False
    """Whether some stage reads one tensor at many places."""
    is_sequential: bool = False
    """Whether it has a scan or an indexed store, each of which also counts as a reduction."""
    updated: frozenset[TensorView] = frozenset()
    """The bases of its scatters."""
    before_updates: frozenset[TensorView] = frozenset()
    """The bases of scatters that it reads in some other way."""

    @staticmethod
    def of(stage: Stage, bases: Container[object]) -> Summary:
        """`bases` has those of all the fusion's scatters."""
        loops, op = stage.kept | stage.reduced, stage.tensor.op
        has_totals = stage.reduced or stage.is_sequential
        reductions = [Signature(loops - stage.carried, stage.carried)] if has_totals else []
        updated = frozenset([op.source] if isinstance(op, Scatter) else ())
        reads = max(Counter(read.tensor for read in stage.reads).values(), default=0)
        summary = Summary(
            frozenset(reductions),
            loops,
            loops,
            is_stencil=reads >= _MANY_PLACES,
            is_sequential=stage.is_sequential,
            updated=updated,
            before_updates=frozenset(x for x, _ in stage.reads if x in bases) - updated,
        )
        if is_attention(stage.tensor.op):
            scores = variables_of(cast(Element, stage.recipes[stage.own].operands[0]).position)
            return replace(summary, tiles=(stage.kept, frozenset(scores)), lacks_scores=True)
        is_tiled = stage.reduced and is_product(stage.tensor.op)
        return replace(summary, tiles=(stage.kept,)) if is_tiled else summary

    def join(self, other: Summary, edges: Sequence[LoopSet]) -> Summary | str:
        """The summary of both groups, or the reason to keep them apart.

        `edges` has the aligned loops of each edge between them.
        """
        whole = Summary(
            self.reductions | other.reductions,
            self.loops | other.loops,
            self.shared.intersection(other.shared, *edges),
            host_calls=self.host_calls | other.host_calls,
            roles=self.roles | other.roles,
            is_stencil=self.is_stencil or other.is_stencil,
            is_sequential=self.is_sequential or other.is_sequential,
            updated=self.updated | other.updated,
            before_updates=self.before_updates | other.before_updates,
        )
        rows = {signature.kept for signature in whole.reductions}
        if whole.roles is Role.BOTH:
            return "a check has to pass before an argument is updated in place"
        if not whole.updated.isdisjoint(whole.before_updates):
            return "an array has to be read before it is scattered into"
        if len(whole.host_calls) > max(MAX_HOST_CALLS, len(self.host_calls), len(other.host_calls)):
            return "it would keep the arrays of too many host ops alive"
        if self.tiles or other.tiles:
            host, guest = sorted((self, other), key=lambda each: -len(each.tiles))
            return host._take_in(guest, edges, whole)
        if not rows:
            is_one_nest = whole.shared == whole.loops
            return whole if is_one_nest else "they do not go through the same elements in step"
        if len(rows) == 1:
            return whole if rows.pop() <= whole.shared else "a row of one needs other rows"
        is_crossed = len(rows) == 2 and {x.reduced for x in whole.reductions} == rows
        if whole.is_sequential or not is_crossed:
            return "they reduce along different axes"
        is_aligned = all(any(kept <= aligned for kept in rows) for aligned in edges)
        return whole if is_aligned else "a row of one needs other rows"

    def after(self, prologue: Summary) -> Summary | None:
        """This group after a small elementwise one, as a phase that has no say in the tiling."""
        is_small = not prologue.reductions and len(prologue.loops) < len(self.loops)
        roles = self.roles | prologue.roles
        read = self.before_updates | prologue.before_updates
        if not is_small or roles is Role.BOTH or not self.updated.isdisjoint(read):
            return None
        if self.tiles and prologue.is_stencil:  # It would be computed for each block of columns.
            return None
        calls = self.host_calls | prologue.host_calls
        return replace(self, host_calls=calls, roles=roles, before_updates=read)

    def _take_in(self, guest: Summary, edges: Sequence[LoopSet], whole: Summary) -> Summary | str:
        """A product takes elementwise work on its result. Attention also takes its scores."""
        is_scores = self.lacks_scores and guest.tiles == self.tiles[1:]
        if guest.reductions and not is_scores:
            return "a matmul's tiles suit no other reduction"
        loops = guest.tiles[0] if is_scores else guest.loops
        if set(edges) != {loops} or loops not in self.tiles or not loops <= guest.shared:
            return "one needs more of the other than a tile of the matmul"
        return replace(whole, tiles=self.tiles, lacks_scores=self.lacks_scores and not is_scores)
