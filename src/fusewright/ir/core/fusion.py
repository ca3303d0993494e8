"""A whole program: its inputs, its outputs, and the graph between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from fusewright.graph import topo_exprs, topo_order
from fusewright.ir.core.axis import IterDomain
from fusewright.ir.core.dtypes import Constant, DType
from fusewright.ir.core.exprs import Copy, TensorOp
from fusewright.ir.core.layout import Layout
from fusewright.ir.core.nodes import Effect, Expr, Val
from fusewright.ir.core.permutations import allocation_order, normalize_permutation
from fusewright.ir.core.places import Place
from fusewright.ir.core.printing import format_argument, format_op
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.shapes import ShapeEnv
from fusewright.ir.core.tensor import TensorView

V = TypeVar("V", bound=Val)


class Ports(list[V], Generic[V]):
    """A fusion's inputs or outputs. Called with an expr, it gives the expr's, as a `Graph` must."""

    def __init__(self, of_expr: Callable[[Expr], Sequence[Val]]) -> None:
        super().__init__()
        self._of_expr = of_expr

    def __call__(self, expr: Expr) -> Sequence[Val]:
        return self._of_expr(expr)


class Reach(Enum):
    """Which elements a write may store. The value of the others is what they already hold."""

    ALL = "..."
    UPDATES = "updated"
    """Those that the ops which make the value store when they run in place, or else `CHANGES`."""
    CHANGES = "changed"
    """Those whose bits differ from what the fusion has read."""


class Write(NamedTuple):
    """A store into an input, or into a view of one."""

    destination: TensorView
    value: TensorView
    reach: Reach = Reach.ALL
    """Any other is only for a destination that no other write overlaps."""


class Fusion:
    """A pure function of tensors and scalars, and a `Graph` of its tensors, axes and scalars.

    Every read sees the inputs as they were on entry. The `writes` happen last, in order.
    An input that is written shares no memory with another input.
    """

    def __init__(self) -> None:
        self.arguments: list[TensorView | Scalar] = []
        """The inputs and the run-time scalars, in the order of a call."""
        self.inputs: Ports[TensorView] = Ports(lambda expr: expr.inputs)
        """The tensors among the arguments."""
        self.outputs: Ports[TensorView] = Ports(lambda expr: expr.outputs)
        """The tensors that it returns."""
        self.writes: list[Write] = []
        self.effects: list[TensorView] = []
        """The tensors whose ops can fail, and so run even if nothing reads them."""
        self.shapes = ShapeEnv()
        self.runs_numpy = True  # whether, on a CPU, a pass may add a host op of NumPy's
        self.aliases: set[TensorView] = set()  # results that are views of a stored tensor
        self.overlapping: list[TensorView] = []  # ports whose array has other contents too
        self.bounds: dict[Scalar, int] = {}  # the most that some extents are; set by `bound`
        self.byte_strides: dict[tuple[int, int], Scalar] = {}  # by argument and axis, if unaligned
        self.places: tuple[Place, ...] = ()  # the user's lines, for the tensors that are made next
        self.labels: dict[TensorView, str] = {}  # what the user calls some of the inputs
        self.interned: dict[Hashable, Scalar] = {}
        self._counts: Counter[type] = Counter()

    def definitions(self, value: Val) -> Sequence[Expr]:
        return () if value.definition is None else (value.definition,)

    def uses(self, value: Val) -> Sequence[Expr]:
        return tuple(value.uses)

    def members(self, value: Val) -> Sequence[Val]:
        return value.members

    def attributes(self, expr: Expr) -> Sequence[Val]:
        return expr.attributes

    @property
    def symbols(self) -> list[Scalar]:
        """The scalars that a call gives values to, directly or by its arrays."""
        symbols = []
        for argument in self.arguments:
            if isinstance(argument, Scalar):
                symbols.append(argument)
            else:
                symbols += [extent for extent in argument.shape if extent.value is None]
                symbols += argument.strides.values()
        return symbols

    @property
    def results(self) -> list[TensorView]:
        """The tensors that the caller gets, as an output or by a write."""
        return list(dict.fromkeys([*self.outputs, *(write.value for write in self.writes)]))

    @property
    def roots(self) -> list[TensorView]:
        """The results and the effects. What they depend on is *live*."""
        return list(dict.fromkeys(self.results + self.effects))

    @property
    def exprs(self) -> list[Expr]:
        """The live ops and the arithmetic on their operands, producers first."""
        return topo_exprs(self, self.roots)

    @property
    def ops(self) -> list[TensorOp]:
        """The live ops, producers first."""
        return [expr for expr in self.exprs if isinstance(expr, TensorOp)]

    @property
    def tensors(self) -> list[TensorView]:
        """The live tensors, producers first, and each beside its siblings."""
        tensors: dict[Val, None] = {}
        for node in topo_order(self, self.roots):
            if isinstance(node, TensorOp):
                tensors.update(dict.fromkeys(node.outputs))
            elif isinstance(node, TensorView):
                tensors[node] = None
        return cast(list[TensorView], list(tensors))

    @property
    def nodes(self) -> list[Val | Expr]:
        """All that the arguments, the roots and the writes are made of, down to axes and sizes."""
        targets = [*self.arguments, *self.roots, *(write.destination for write in self.writes)]
        return topo_order(self, targets, members=True, attributes=True, siblings=True)

    def next_number(self, kind: type) -> int:
        self._counts[kind] += 1
        return self._counts[kind] - 1

    def constant(self, value: Constant, dtype: DType) -> Scalar:
        """The one scalar of this fusion that has this value and dtype."""
        number = np.array(value, dtype.numpy)
        key = (dtype, number.tobytes())  # by bits, since 0.0 == -0.0
        if key not in self.interned:
            self.interned[key] = Scalar(self, dtype, number.item())
        return self.interned[key]

    def size(self, value: Scalar | int) -> Scalar:
        """An int64 scalar of this fusion, from one or from an `int`."""
        if not isinstance(value, Scalar):
            return self.constant(value, DType.INT64)
        if value.fusion is not self or value.dtype is not DType.INT64:
            raise ValueError(f"{value.name} is not an int64 scalar of this fusion")
        return value

    def add_scalar_input(self, dtype: DType) -> Scalar:
        """An argument that is one number."""
        self.arguments.append(scalar := Scalar(self, dtype))
        return scalar

    def add_tensor_input(
        self, dtype: DType, layout: Layout, shape: Sequence[Scalar | int] | None = None
    ) -> TensorView:
        """An input. Its strides that are not contiguous, and by default its sizes, are symbols."""
        sizes = shape or [1 if one else Scalar(self, DType.INT64) for one in layout.unit]
        axes = [IterDomain(self.size(size)) for size in sizes]
        tensor = TensorView(self, dtype, axes)
        tensor.allocation = tuple(allocation_order(axes, layout.stride_order))
        for axis, one in zip(axes, layout.unit, strict=True):
            axis.extent.may_broadcast = one is None
        for at, contiguous in zip(layout.order, layout.contiguous, strict=True):
            if not contiguous:
                tensor.strides[axes[at]] = Scalar(self, DType.INT64)
        self.arguments.append(tensor)
        self.inputs.append(tensor)
        return tensor

    def add_output(self, tensor: TensorView, order: Sequence[int] | None = None) -> None:
        """Return `tensor` in a new array, with its axes in `order` from the outermost, if given."""
        order = None if order is None else normalize_permutation(order, tensor.ndim)
        is_taken = tensor.definition is None or len(tensor.family) > 1 or tensor in self.outputs
        is_reordered = order is not None and tuple(order) != tensor.memory_order
        if is_taken or (is_reordered and _host_fixes_layout(tensor)):
            tensor = self._copy(tensor)
        if order is not None:
            tensor.set_allocation_domain(tensor.axes[at] for at in order)
        self.outputs.append(tensor)

    def add_write(
        self, destination: TensorView, value: TensorView, reach: Reach = Reach.ALL
    ) -> None:
        """Store `value`, whose broadcast axes are repeated, into an input or a view of one."""
        if value.dtype is not destination.dtype or value.ndim != destination.ndim:
            raise ValueError(f"cannot write {value} into {destination}")
        if value.definition is None:  # an earlier write may change that input
            value = self._copy(value)
        self.writes.append(Write(destination, value, reach))

    def keep_for_effect(self, op: TensorOp) -> None:
        """Have a new op run even if nothing reads it, if it has an effect."""
        if op.effect is not Effect.PURE:
            self.effects.append(op.output)

    def _copy(self, tensor: TensorView) -> TensorView:
        copy = TensorView(self, tensor.dtype, map(IterDomain, tensor.shape))
        Copy([tensor], [copy])
        return copy

    def __str__(self) -> str:
        arguments = [f"    {format_argument(value)}" for value in self.arguments]
        body = [f"assume {extent} <= {most}" for extent, most in self.bounds.items()]
        body += [line for op in self.ops for line in format_op(op)]
        body += [f"{to.name}[{reach.value}] = {value.name}" for to, value, reach in self.writes]
        body.append(f"return {', '.join(tensor.name for tensor in self.outputs)}".rstrip())
        return "\n".join(["fusion(", *arguments, "):", *(f"    {line}" for line in body)])


Schedule = Callable[[Fusion], object]
"""A user's function, which takes the place of the automatic schedulers."""


def _host_fixes_layout(tensor: TensorView) -> bool:
    """A host op chooses the layout of its result, and relies on one that is set for its operand."""
    readers = tensor.uses if tensor.allocation else ()
    return any(isinstance(op, TensorOp) and not op.is_fusible for op in (tensor.op, *readers))
