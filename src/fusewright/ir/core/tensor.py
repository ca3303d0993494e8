"""Tensors, and the schedule primitives that touch one tensor."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, cast

from fusewright.errors import ScheduleError
from fusewright.graph import ExplicitGraph, Graph
from fusewright.ir.core import axis as axis_ops
from fusewright.ir.core.axis import Domain, IterDomain, Parallel, transforms_between
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import Copy, HostOp, Reduction, TensorOp
from fusewright.ir.core.layout import Layout
from fusewright.ir.core.nodes import Expr, Val, expect
from fusewright.ir.core.permutations import permutation_from_moves, permute
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.rewrite.cloning import clone_axes
from fusewright.ir.rewrite.rebuilding import replace_operand, replace_outputs

if TYPE_CHECKING:
    from fusewright.ir.core.fusion import Fusion

MAX_FACTOR = 2**31
MAX_LANES = 64
MAX_UNROLL = 256


class Memory(Enum):
    """Where a tensor that is not an input or an output is kept."""

    LOCAL = "local"
    SHARED = "shared"
    GLOBAL = "global"

    def is_partitioned_across(self, parallel: Parallel) -> bool:
        """Whether each index of such a loop has a copy of its own."""
        if expect(parallel, Parallel).is_thread:
            return self is Memory.LOCAL
        return parallel.is_block and self is not Memory.GLOBAL

    def is_shared_across(self, parallel: Parallel) -> bool:
        """Whether all the indices of such a loop see one copy. Of a serial loop, neither holds."""
        is_parallel = expect(parallel, Parallel).is_thread or parallel.is_block
        return is_parallel and not self.is_partitioned_across(parallel)


class TensorView(Val):
    """A tensor: what it holds, and the loops and memory that compute it.

    Transforms link its domains. The *root* domain lines up with the operands, the *logical* one
    is the shape (with this op's reduction axes), the *loop* domain is the nest, outermost
    first, and the *allocation* domain is the order in memory.

    The outputs of one reduction have the same axes, and a primitive on one applies to them all.
    """

    __slots__ = (
        "allocation",
        "delegated",
        "dtype",
        "inline_position",
        "is_inlined",
        "is_staggered",
        "is_streamed",
        "logical_domain",
        "loop_domain",
        "memory",
        "packing",
        "places",
        "root_domain",
        "strides",
        "triangle",
    )

    def __init__(
        self,
        fusion: Fusion,
        dtype: DType,
        root: Iterable[IterDomain],
        logical: Iterable[IterDomain] | None = None,
    ) -> None:
        super().__init__(fusion)
        self.dtype = dtype
        """The type of its elements."""
        self.places = fusion.places
        self.root_domain: Domain = tuple(root)
        """The axes that line up with the operands'."""
        self.logical_domain: Domain = self.root_domain if logical is None else tuple(logical)
        """Those after a permute, a reshape, a slice or a pad."""
        self.loop_domain: Domain = self.logical_domain
        """Its loops, outermost first."""
        self.allocation: Domain | None = None  # None leaves the choice to the compiler
        self.strides: dict[IterDomain, Scalar] = {}  # of the axes that are not contiguous
        # The rest, like the loop domain, is its schedule, which only the primitives change.
        self.memory = Memory.LOCAL
        self.inline_position: int | None = 0  # loops shared with consumers; None: all it can
        self.is_inlined = False  # fully: it is never stored, but computed where it is read
        self.is_streamed = False  # a result whose stores go past the caches
        self.is_staggered = False  # it keeps its innermost loop to itself
        self.packing: Domain | None = None  # loops in the order of storage, with holes filled
        self.delegated: Domain = ()  # a product's rows, depth and columns, which BLAS runs
        self.triangle: Domain = ()  # two root axes: it is needed only up to their diagonal

    @property
    def name(self) -> str:
        return f"T{self.number}"

    @property
    def op(self) -> TensorOp | None:
        """The op that makes it, or None for an input."""
        return cast(TensorOp | None, self.definition)

    @property
    def family(self) -> tuple[TensorView, ...]:
        """The tensors that have these same axes, this among them. The first speaks for all."""
        op = self.op
        return cast(tuple[TensorView, ...], op.outputs) if op and op.has_siblings else (self,)

    @property
    def history(self) -> Graph[Val, Expr]:
        """The graph of its own axes, from the root domain to the loops."""
        steps = transforms_between(self.root_domain, self.logical_domain + self.loop_domain)
        axes = {*self.root_domain, *(axis for step in steps for axis in step.axes)}
        return ExplicitGraph(
            {step: (step.inputs, step.outputs) for step in steps},
            members={axis: axis.members for axis in axes},
            attributes={step: step.attributes for step in steps},
        )

    @property
    def axes(self) -> Domain:
        """The axes that consumers see: the logical ones that are not reduced."""
        return tuple([axis for axis in self.logical_domain if not axis.is_reduction])

    @property
    def ndim(self) -> int:
        """The number of its `axes`."""
        return len(self.axes)

    @property
    def shape(self) -> tuple[Scalar, ...]:
        """The extents of its `axes`."""
        return tuple(axis.extent for axis in self.axes)

    @property
    def allocation_domain(self) -> Domain:
        """Its `axes` in their order in memory, outermost first."""
        return self.axes if self.allocation is None else self.allocation

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The positions of `axes`, from the outermost in memory."""
        return tuple(map(self.axes.index, self.allocation_domain))

    @property
    def has_default_layout(self) -> bool:
        stored = [axis for axis in self.allocation_domain if not axis.is_broadcast]
        return stored == [axis for axis in self.axes if not axis.is_broadcast]

    @property
    def is_layout_open(self) -> bool:
        """Whether a kernel makes it, and may still be told in what order to store it alone."""
        return self.allocation is None and len(self.family) <= 1 and not isinstance(self.op, HostOp)

    @property
    def layout(self) -> Layout:
        order = tuple(at for at in self.memory_order if not self.axes[at].is_broadcast)
        unit = tuple(axis.is_broadcast for axis in self.axes)
        return Layout(unit, order, tuple(self.axes[at] not in self.strides for at in order))

    @property
    def members(self) -> tuple[Val, ...]:
        domains = self.root_domain + self.logical_domain + self.loop_domain
        return (*dict.fromkeys(domains + self.allocation_domain), *self.strides.values())

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.loop_domain))}]"

    def split(self, axis: int, factor: int | Scalar, count: int | None = None) -> TensorView:
        """Replace a loop by two, the inner one of extent `factor`, which need not divide.

        A factor that is known only at run time must be positive. With a `count`, that is the
        outer extent, so the loop can be unrolled. A call whose axis is then not covered is refused.
        """
        at = self._position(axis)
        if count is not None and not 0 < operator.index(count) <= MAX_FACTOR:
            raise ScheduleError(
                f"cannot split axis {axis} of {self.name} into {count} pieces: "
                f"a count is between 1 and {MAX_FACTOR}"
            )
        if not isinstance(factor, Scalar):
            factor = operator.index(factor)
            if not 0 < factor <= MAX_FACTOR:
                raise ScheduleError(
                    f"cannot split axis {axis} of {self.name} by {factor}: "
                    f"a factor is between 1 and {MAX_FACTOR}"
                )
        loops = self._serial_loops("split", at)
        pieces = None if count is None else self.fusion.size(operator.index(count))
        loops[at : at + 1] = axis_ops.split(loops[at], self.fusion.size(factor), pieces)
        return self._set(loop_domain=tuple(loops))

    def merge(self, axis: int, inner: int | None = None) -> TensorView:
        """Replace a loop and the next one, or the one at `inner`, by a single loop."""
        first = self._position(axis)
        second = self._position(first + 1 if inner is None else inner)
        loops = self._serial_loops("merge", first, second)
        if first == second or loops[first].is_reduction != loops[second].is_reduction:
            raise ScheduleError(
                f"cannot merge axes {first} and {second} of {self}: a merge takes two "
                f"different axes, of which both or neither are reductions"
            )
        loops[min(first, second)] = axis_ops.merge(loops[first], loops[second])
        del loops[max(first, second)]
        return self._set(loop_domain=tuple(loops))

    def reorder(self, moves: Mapping[int, int]) -> TensorView:
        """Move loops, as `{old: new}`. The others fill the free places in their old order."""
        try:
            order = permutation_from_moves(moves, len(self.loop_domain))
        except ValueError as error:
            raise ScheduleError(f"cannot reorder {self}: {error}") from None
        return self._set(loop_domain=tuple(permute(self.loop_domain, order)))

    def reset_loops(self) -> TensorView:
        """Discard its splits, merges, order, parallel types and packing."""
        for axis in self.logical_domain:
            axis.parallel = Parallel.SERIAL
        return self._set(loop_domain=self.logical_domain, packing=None)

    def parallelize(self, axis: int, parallel: Parallel) -> TensorView:
        """Say how one loop runs. Unrolled and vector loops need a constant extent."""
        loop = self.loop_domain[self._position(axis)]
        parallel = Parallel(parallel)
        limit = {Parallel.VECTOR: MAX_LANES, Parallel.UNROLL: MAX_UNROLL}.get(parallel)
        if limit and (loop.extent.value is None or loop.extent.value > limit):
            raise ScheduleError(
                f"cannot make axis {axis} ({loop}) of {self.name} {parallel.name}: its extent "
                f"must be a constant of at most {limit}. Split it, and use the inner axis."
            )
        loop.parallel = parallel
        return self

    def set_memory(self, memory: Memory) -> TensorView:
        """Say where it is kept, if it is neither an input nor an output."""
        return self._set(memory=Memory(memory))

    def set_allocation_domain(self, axes: Iterable[IterDomain | int]) -> TensorView:
        """Store the tensor in this order, outermost first: its logical axes, or their positions."""
        domain = [
            axis if isinstance(axis, IterDomain) else self._logical_axis(axis) for axis in axes
        ]
        stored = tuple(axis for axis in domain if not axis.is_reduction)
        if self.definition is None:
            raise ScheduleError(f"cannot lay out {self.name}: an input's layout is the caller's")
        if len(stored) != self.ndim or set(stored) != set(self.axes):
            raise ScheduleError(
                f"cannot store {self.name} as {domain}: list each of its logical axes "
                f"{list(self.axes)} once"
            )
        return self._set(allocation=stored)

    def cache_after(self) -> TensorView:
        """Make every consumer read a new copy of this tensor, and return the copy."""
        if not self.uses:
            raise ScheduleError(f"cannot cache after {self.name}: nothing reads it")
        cache = TensorView(self.fusion, self.dtype, map(IterDomain, self.shape))
        for use in list(self.uses):
            replace_operand(use, self, cache)
        Copy([self], [cache])
        return cache

    def cache_before(self) -> TensorView:
        """Compute into a new tensor with the same loops, of which this becomes a copy."""
        op = self.definition
        if op is None:
            raise ScheduleError(f"cannot cache before {self.name}: it is an input")
        self._refuse_if_packed("cache before")
        clones = self._clone_axes()
        cache = self._with_axes(clones)
        for sibling in self.family:
            if sibling is not self:
                sibling._replace_members(clones)
                cache.allocation, cache.memory = sibling.allocation, sibling.memory
                cache.inline_position = sibling.inline_position
        replace_outputs(op, [cache if value is self else value for value in op.outputs])
        self.root_domain = self.logical_domain = self.axes
        self.loop_domain = tuple(axis for axis in self.loop_domain if not axis.is_reduction)
        Copy([cache], [self])
        effects = self.fusion.effects
        effects[:] = [cache if effect is self else effect for effect in effects]
        return cache

    def rfactor(self, axes: Iterable[int]) -> TensorView:
        """Reduce these loops first, in a new producer, which is returned; then the others.

        From `[i, r1, r2]`, `rfactor([1])` makes `[i, r1, i2]` and leaves `[i, r2]`.
        """
        self._refuse_if_packed("rfactor")
        op, family = self.op, self.family
        first = {self.loop_domain[self._position(axis)] for axis in axes}
        reduced = [axis for axis in self.loop_domain if axis.is_reduction]
        if not isinstance(op, Reduction) or not first or not first < set(reduced):
            raise ScheduleError(
                f"cannot rfactor axes {sorted(map(self.loop_domain.index, first))} of {self}: "
                f"choose some of its reduction axes, but not all"
            )
        clones = self._clone_axes()
        partials = [member._with_axes(clones) for member in family]
        for partial in partials:
            partial.logical_domain = tuple(clones[axis] for axis in (*self.axes, *reduced))
        later = {axis: IterDomain(axis.extent, True) for axis in reduced if axis not in first}
        logical = (*self.axes, *later.values())
        for axis, fresh in later.items():
            clones[axis].is_reduction = False
            fresh.parallel = axis.parallel
        loops = tuple(later.get(axis, axis) for axis in self.loop_domain if axis not in first)
        self._set(root_domain=logical, logical_domain=logical, loop_domain=loops, triangle=())
        replace_outputs(op, partials)
        type(op)(partials, family, op.parameter)
        return partials[family.index(self)]

    def twins(self) -> list[TensorView]:
        """Tensors like those of its `family`, with the same loops and no definition yet."""
        self._refuse_if_packed("copy")
        clones = self._clone_axes()
        return [member._with_axes(clones) for member in self.family]

    def _clone_axes(self) -> dict[IterDomain, IterDomain]:
        history = transforms_between(self.root_domain, self.loop_domain)
        return clone_axes(self.root_domain, history, lambda scalar: scalar)

    def _with_axes(self, clones: Mapping[IterDomain, IterDomain]) -> TensorView:
        twin = TensorView(self.fusion, self.dtype, self.root_domain, self.logical_domain)
        twin.loop_domain, twin.triangle = self.loop_domain, self.triangle
        twin._replace_members(clones)
        return twin

    def _replace_members(self, mapping: Mapping[Any, Any]) -> None:
        def now(domain: Domain) -> Domain:
            return tuple([mapping.get(axis, axis) for axis in domain])

        self.root_domain, self.logical_domain = now(self.root_domain), now(self.logical_domain)
        self.loop_domain, self.triangle = now(self.loop_domain), now(self.triangle)
        self.allocation = self.allocation and now(self.allocation)
        self.packing = self.packing and now(self.packing)
        self.strides = {mapping.get(x, x): mapping.get(s, s) for x, s in self.strides.items()}

    def _set(self, **fields: object) -> TensorView:
        for member in self.family:
            for field, value in fields.items():
                setattr(member, field, value)
        return self

    def _position(self, axis: int) -> int:
        if not -len(self.loop_domain) <= operator.index(axis) < len(self.loop_domain):
            raise ScheduleError(f"{self} has no axis {axis}")
        return axis % len(self.loop_domain)

    def _logical_axis(self, axis: int) -> IterDomain:
        if not -len(self.logical_domain) <= operator.index(axis) < len(self.logical_domain):
            raise ScheduleError(f"{self.name} has no logical axis {axis}")
        return self.logical_domain[axis]

    def _refuse_if_packed(self, verb: str) -> None:
        if self.packing is not None:
            raise ScheduleError(f"cannot {verb} {self.name}: it is packed by its present loops")

    def _serial_loops(self, verb: str, *positions: int) -> list[IterDomain]:
        self._refuse_if_packed(verb)
        for at in positions:
            if self.loop_domain[at].parallel is not Parallel.SERIAL:
                raise ScheduleError(
                    f"cannot {verb} axis {at} ({self.loop_domain[at]}) of {self.name}: "
                    f"it is already parallelized"
                )
        return list(self.loop_domain)
