"""Tensors, and the schedule primitives that touch one tensor."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, cast

from fusewright.errors import ScheduleError
from fusewright.ir import axis as axis_ops
from fusewright.ir.axis import Domain, IterDomain, Parallel, transforms_between
from fusewright.ir.cloning import clone_axes
from fusewright.ir.dtypes import DType
from fusewright.ir.exprs import Copy, Reduction, TensorOp
from fusewright.ir.nodes import Val
from fusewright.ir.scalar import Scalar

if TYPE_CHECKING:
    from fusewright.ir.fusion import Fusion

MAX_FACTOR = 2**31
MAX_LANES = 64
MAX_UNROLL = 256


class Memory(Enum):
    """Where a tensor that is not an input or an output is kept."""

    LOCAL = "local"
    SHARED = "shared"
    GLOBAL = "global"


class TensorView(Val):
    """A tensor: what it holds, and the loops and memory that compute it.

    Transforms link its domains. The *root* domain lines up with the operands, the *logical* one
    is the shape (with this op's reduction axes), the *loop* domain is the nest, outermost
    first, and the *allocation* domain is the order in memory.
    """

    __slots__ = (
        "allocation",
        "dtype",
        "inline_position",
        "is_inlined",
        "logical_domain",
        "loop_domain",
        "memory",
        "root_domain",
        "strides",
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
        self.root_domain: Domain = tuple(root)
        self.logical_domain: Domain = self.root_domain if logical is None else tuple(logical)
        self.loop_domain: Domain = self.logical_domain
        self.allocation: Domain | None = None  # None leaves the choice to the compiler
        self.strides: dict[IterDomain, Scalar] = {}  # of an input's axes that are not contiguous
        self.memory = Memory.LOCAL
        self.inline_position: int | None = 0  # loops shared with consumers; None: all it can
        self.is_inlined = False  # fully: it is never stored, but computed where it is read

    @property
    def name(self) -> str:
        return f"T{self.number}"

    @property
    def op(self) -> TensorOp | None:
        return cast(TensorOp | None, self.definition)

    @property
    def axes(self) -> Domain:
        """The axes that consumers see: the logical ones that are not reduced."""
        return tuple([axis for axis in self.logical_domain if not axis.is_reduction])

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Scalar, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def allocation_domain(self) -> Domain:
        return self.axes if self.allocation is None else self.allocation

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The positions of `axes`, from the outermost in memory."""
        return tuple(map(self.axes.index, self.allocation_domain))

    @property
    def members(self) -> tuple[Val, ...]:
        domains = self.root_domain + self.logical_domain + self.loop_domain
        return (*dict.fromkeys(domains + self.allocation_domain), *self.strides.values())

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.loop_domain))}]"

    def split(self, axis: int, factor: int | Scalar) -> TensorView:
        """Replace a loop by two, the inner one of extent `factor`, which need not divide.

        A factor that is known only at run time must be positive.
        """
        at = self._position(axis)
        if not isinstance(factor, Scalar):
            factor = operator.index(factor)
            if not 0 < factor <= MAX_FACTOR:
                raise ScheduleError(
                    f"cannot split axis {axis} of {self.name} by {factor}: "
                    f"a factor is between 1 and {MAX_FACTOR}"
                )
        loops = self._serial_loops("split", at)
        loops[at : at + 1] = axis_ops.split(loops[at], self.fusion.size(factor))
        self.loop_domain = tuple(loops)
        return self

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
        self.loop_domain = tuple(loops)
        return self

    def reorder(self, moves: Mapping[int, int]) -> TensorView:
        """Move loops, as `{old: new}`. The others fill the free places in their old order."""
        source = {self._position(new): self._position(old) for old, new in moves.items()}
        if len(set(source.values())) != len(moves):
            raise ScheduleError(
                f"cannot reorder {self.name} by {dict(moves)}: an axis or a place occurs twice"
            )
        loops = self.loop_domain
        rest = (axis for at, axis in enumerate(loops) if at not in source.values())
        self.loop_domain = tuple(
            loops[source[at]] if at in source else next(rest) for at in range(len(loops))
        )
        return self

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
        self.memory = Memory(memory)
        return self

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
        self.allocation = stored
        return self

    def cache_after(self) -> TensorView:
        """Make every consumer read a new copy of this tensor, and return the copy."""
        if not self.uses:
            raise ScheduleError(f"cannot cache after {self.name}: nothing reads it")
        cache = TensorView(self.fusion, self.dtype, map(IterDomain, self.shape))
        for use in list(self.uses):
            use.set_inputs(cache if value is self else value for value in use.inputs)
        Copy([self], [cache])
        return cache

    def cache_before(self) -> TensorView:
        """Compute into a new tensor with the same loops, of which this becomes a copy."""
        if self.definition is None:
            raise ScheduleError(f"cannot cache before {self.name}: it is an input")
        cache = self.twin()
        self.definition.set_outputs(
            [cache if value is self else value for value in self.definition.outputs]
        )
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
        first = {self.loop_domain[self._position(axis)] for axis in axes}
        reduced = [axis for axis in self.loop_domain if axis.is_reduction]
        if not isinstance(self.op, Reduction) or not first or not first < set(reduced):
            raise ScheduleError(
                f"cannot rfactor axes {sorted(map(self.loop_domain.index, first))} of {self}: "
                f"choose some of its reduction axes, but not all"
            )
        twin = self._clone_axes()
        partial = TensorView(
            self.fusion,
            self.dtype,
            map(twin.__getitem__, self.root_domain),
            map(twin.__getitem__, (*self.axes, *reduced)),
        )
        partial.loop_domain = tuple(twin[axis] for axis in self.loop_domain)
        later = {axis: IterDomain(axis.extent, True) for axis in reduced if axis not in first}
        for axis, fresh in later.items():
            twin[axis].is_reduction = False
            fresh.parallel = axis.parallel
        self.root_domain = self.logical_domain = (*self.axes, *later.values())
        self.loop_domain = tuple(later.get(a, a) for a in self.loop_domain if a not in first)
        reducer = self.op.reducer
        self.op.set_outputs([partial])
        Reduction([partial], [self], reducer)
        return partial

    def twin(self) -> TensorView:
        """A tensor like this one, with the same loops and no definition yet."""
        axes = self._clone_axes()
        root, logical = (map(axes.__getitem__, d) for d in (self.root_domain, self.logical_domain))
        twin = TensorView(self.fusion, self.dtype, root, logical)
        twin.loop_domain = tuple(axes[axis] for axis in self.loop_domain)
        return twin

    def _clone_axes(self) -> dict[IterDomain, IterDomain]:
        history = transforms_between(self.root_domain, self.loop_domain)
        return clone_axes(self.root_domain, history, lambda scalar: scalar)

    def _position(self, axis: int) -> int:
        return _wrap(axis, self.loop_domain, f"{self} has no axis {axis}")

    def _logical_axis(self, axis: int) -> IterDomain:
        domain = self.logical_domain
        return domain[_wrap(axis, domain, f"{self.name} has no logical axis {axis}")]

    def _serial_loops(self, verb: str, *positions: int) -> list[IterDomain]:
        for at in positions:
            if self.loop_domain[at].parallel is not Parallel.SERIAL:
                raise ScheduleError(
                    f"cannot {verb} axis {at} ({self.loop_domain[at]}) of {self.name}: "
                    f"it is already parallelized"
                )
        return list(self.loop_domain)


def _wrap(position: int, domain: Sequence[IterDomain], complaint: str) -> int:
    if not -len(domain) <= operator.index(position) < len(domain):
        raise ScheduleError(complaint)
    return position % len(domain)
