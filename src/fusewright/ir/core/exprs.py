"""The operations on tensors. `fusewright.ir.ops` builds them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from fusewright.ir.core.axis import IterDomain
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.nodes import Effect, Expr, Val
from fusewright.ir.core.reducers import Reducer
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.op_table import ElementwiseOp

if TYPE_CHECKING:
    from fusewright.ir.core.tensor import TensorView


class TensorOp(Expr):
    """An op that makes tensors.

    All that it knows besides its operands is in `parameter`. Its class declares what a pass or a
    planner may do with it: `is_fusible`, `effect`, `runs_python` and `reuses`.
    """

    __slots__ = ("parameter",)

    is_fusible: ClassVar[bool] = True
    """Whether it can be part of a kernel."""

    has_siblings: ClassVar[bool] = False
    """Whether all its outputs have the very same axes."""

    def __init__(
        self, inputs: Iterable[Val], outputs: Iterable[TensorView], parameter: Hashable = None
    ) -> None:
        super().__init__(inputs, outputs)
        self.parameter = parameter

    @property
    def output(self) -> TensorView:
        """Its first output, and usually its only one."""
        return cast("TensorView", self.outputs[0])

    @property
    def operands(self) -> list[tuple[int, TensorView]]:
        """The inputs that are tensors, with their positions."""
        return [
            (position, cast("TensorView", value))
            for position, value in enumerate(self.inputs)
            if not isinstance(value, Scalar)
        ]

    @property
    def source(self) -> TensorView:
        """The first input, of an op that takes a tensor there."""
        return cast("TensorView", self.inputs[0])

    @property
    def runs_python(self) -> bool:
        """If so, a signal's handler or a lack of memory can end the call here, pure op or not."""
        return False

    @property
    def reuses(self) -> Mapping[int, int]:
        """For each output that may take over the buffer of an input, that input. By position."""
        return {}

    @property
    def options(self) -> list[str]:
        """The parameter as text, where the name does not show it."""
        is_shown = isinstance(self, Broadcast | Squeeze | Select | Restride | Lookup | Bisect)
        return [str(self.parameter)] if is_shown else []

    @property
    def ordered(self) -> Sequence[IterDomain]:
        """The root axes that have to be gone through in order, as if they were flattened."""
        return ()

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        """For each axis of one operand, the axis of the output that has the same index, if any.

        This is all that axis mapping and indexing know of an op.
        """
        return self.output.root_domain


class Elementwise(TensorOp):
    """A row of the op table, applied to each element."""

    __slots__ = ()

    @property
    def op(self) -> ElementwiseOp:
        return cast(ElementwiseOp, self.parameter)

    @property
    def name(self) -> str:
        return self.op.name


class Cast(TensorOp):
    """Each element, converted to the output's dtype."""

    __slots__ = ()


class Reduction(TensorOp):
    """Combines the elements along the outputs' reduction axes.

    It has an input and an output for each state of each of its reducers, which are the parameter.
    The outputs are *siblings*: they have the same axes, and so the same schedule.
    """

    __slots__ = ()
    has_siblings = True

    @property
    def reducers(self) -> tuple[Reducer, ...]:
        return cast(tuple[Reducer, ...], self.parameter)

    @property
    def parts(self) -> list[tuple[Reducer, slice]]:
        """Each reducer, and where its states are among the inputs and the outputs."""
        ends = itertools.accumulate(len(reducer.identity) for reducer in self.reducers)
        pairs = zip(self.reducers, ends, strict=True)
        return [(reducer, slice(end - len(reducer.identity), end)) for reducer, end in pairs]

    @property
    def name(self) -> str:
        return "_".join(reducer.name for reducer in self.reducers)


class GroupedReduction(Reduction):
    """Several plain reductions along the same axes."""

    __slots__ = ()


class Welford(Reduction):
    """The mean, the sum of squared deviations from it, and the count, in one pass."""

    __slots__ = ()


class Scan(TensorOp):
    """Each element combined with all before it along some axes, which stay.

    It has an input and an output for each state of its reducer.
    """

    __slots__ = ()
    has_siblings = True

    @property
    def reducer(self) -> Reducer:
        return cast(tuple[Reducer, object], self.parameter)[0]

    @property
    def positions(self) -> tuple[int, ...]:
        return cast(tuple[object, tuple[int, ...]], self.parameter)[1]

    @property
    def name(self) -> str:
        return f"scan_{self.reducer.name}"

    @property
    def rounds_in_order(self) -> bool:
        """Whether it adds or multiplies floats, and so has to take them strictly one by one."""
        return self.output.dtype.is_inexact and self.reducer.op in ("add", "multiply")

    @property
    def options(self) -> list[str]:
        return [str(self.positions)]

    @property
    def ordered(self) -> Sequence[IterDomain]:
        return [self.output.root_domain[at] for at in self.positions]


class SegmentBoundary(TensorOp):
    """A copy whose consumers are never in the kernel that makes it."""

    __slots__ = ()
    name = "segment_boundary"


class View(TensorOp):
    """An op that only renumbers its source's elements, and so costs nothing inside a kernel."""

    __slots__ = ()


class Copy(View):
    """The same elements. It permutes them if the output's root and logical orders differ."""

    __slots__ = ()

    @property
    def order(self) -> list[int]:
        """For each axis of the output, the position of the source's."""
        return list(map(self.output.root_domain.index, self.output.logical_domain))


class Factor(View):
    """The same elements, as an operand of a product.

    Its axes are not *the same* as its source's. In `x @ x.T`, one of them is both rows and columns.
    """

    __slots__ = ()


class Reshape(View):
    """Exact splits and merges lead from the output's root domain to its logical one."""

    __slots__ = ()


class Slice(View):
    """Resizes lead from the output's root domain to its logical one."""

    __slots__ = ()


class Select(View):
    """One position of an axis, which is dropped.

    The position is the second input, and the parameter names the axis.
    """

    __slots__ = ()

    @property
    def axis(self) -> int:
        return cast(int, self.parameter)

    @property
    def index(self) -> Scalar:
        return cast(Scalar, self.inputs[1])

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root = self.output.root_domain
        return (*root[: self.axis], None, *root[self.axis :])


class Expand(View):
    """Repeats the source along some of its broadcast axes."""

    __slots__ = ()


class Restride(View):
    """Each index of the source is a sum of the output's indices, whose axes the parameter lists.

    `((0, 1),)` makes the sliding windows of a vector, and `((0,), (0,))` a matrix's diagonal.
    """

    __slots__ = ()

    @property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return cast(tuple[tuple[int, ...], ...], self.parameter)

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root, terms = self.output.root_domain, self.terms
        return [root[at[0]] if len(at) == terms.count(at) == 1 else None for at in terms]


class Broadcast(View):
    """Inserts broadcast axes.

    The parameter holds their positions in the output.
    """

    __slots__ = ()

    @property
    def positions(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.parameter)

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        return [axis for at, axis in enumerate(self.output.root_domain) if at not in self.positions]


class Squeeze(View):
    """Removes broadcast axes.

    The parameter holds their positions in the source.
    """

    __slots__ = ()

    @property
    def positions(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.parameter)

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        kept = iter(self.output.root_domain)
        return [None if at in self.positions else next(kept) for at in range(self.source.ndim)]


class Pad(TensorOp):
    """The source inside a window of the output, and the second input everywhere else.

    That input is a scalar, or a tensor of the output's shape. So this one op also updates a
    slice, and a chain of them concatenates. The parameter is true of a *piece*: one of some windows
    that cover the tensor between them, and do not overlap.
    """

    __slots__ = ()

    @property
    def is_piece(self) -> bool:
        return bool(self.parameter)

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        return self.output.logical_domain if position else self.output.root_domain


class Check(TensorOp):
    """Fails the call unless every element passes. It is the only fusible op that has an effect."""

    __slots__ = ()
    effect = Effect.MAY_FAIL

    @property
    def always_passes(self) -> bool:
        return False


class Forbid(Check):
    """Fails if any element of its source is true. The output is that source."""

    __slots__ = ()


class Assertion(Forbid):
    """One that the user wrote, to protect what follows: no later host call runs if it fails."""

    __slots__ = ()


class CheckIndex(Check):
    """Wraps negative indices by the second input, an extent, and fails if one is out of range."""

    __slots__ = ()
    name = "check_index"

    @property
    def always_passes(self) -> bool:
        """Whether the indices are remainders by the extent, and so in range unless that is 0."""
        indices, extent = self.inputs
        op = indices.definition
        return isinstance(op, Elementwise) and op.name == "remainder" and op.inputs[1] is extent


class Lookup(TensorOp):
    """Looks up one axis of the source, the parameter, at the second input's checked indices."""

    __slots__ = ()

    @property
    def axis(self) -> int:
        return cast(int, self.parameter)

    @property
    def indices(self) -> TensorView:
        return cast("TensorView", self.inputs[1])


class IndexSelect(Lookup):
    """`np.take`: the axes of the indices take the place of the one that is looked up."""

    __slots__ = ()
    name = "index_select"

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root, end = self.output.root_domain, self.axis + self.indices.ndim
        return root[self.axis : end] if position else (*root[: self.axis], None, *root[end:])


class Gather(Lookup):
    """`np.take_along_axis`: the indices have the source's rank, and the other axes line up."""

    __slots__ = ()

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root = self.output.root_domain
        return root if position else (*root[: self.axis], None, *root[self.axis + 1 :])


class Bisect(TensorOp):
    """For each key, its second input, a place among the sorted elements of the source's last axis.

    The parameter says on which side of equal ones: "left" or "right". A NaN goes last.
    """

    __slots__ = ()

    @property
    def is_past(self) -> str:
        """The op that says whether an element is past the place of a key."""
        return "greater_equal" if self.parameter == "left" else "greater"

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root = self.output.root_domain
        return root if position else (*root[:-1], None)


class IndexedStore(TensorOp):
    """Goes over the elements of its last input, and stores each at a place that the run decides.

    The root domain is the output's axes, and then a reduction axis for each of the input's that
    none of those follows. The output has no loops along its `targets`.
    """

    __slots__ = ()

    @property
    def values(self) -> TensorView:
        return cast("TensorView", self.inputs[-1])

    @property
    def follows(self) -> tuple[int | None, ...]:
        """For each axis of the output, the axis of the values that has the same index, if any."""
        raise NotImplementedError

    @property
    def targets(self) -> list[IterDomain]:
        pairs = zip(self.output.root_domain, self.follows, strict=False)
        return [axis for axis, at in pairs if at is None]

    @property
    def ordered(self) -> Sequence[IterDomain]:
        return self.output.root_domain[len(self.follows) :]

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        root, follows = self.output.root_domain, self.follows
        others = iter(root[len(follows) :])
        rank = self.values.ndim
        return [root[follows.index(at)] if at in follows else next(others) for at in range(rank)]


class Scatter(IndexedStore):
    """The source, with values stored or combined into it at indices, in order.

    Between those two inputs come the indices along each target, which broadcast with the values.
    A value is dropped if one of its indices is out of range. The parameter is (reducer, follows).
    """

    __slots__ = ()

    @property
    def reducer(self) -> Reducer | None:
        """With none, the last value for a place replaces what is there."""
        return cast(tuple[Reducer | None, object], self.parameter)[0]

    @property
    def follows(self) -> tuple[int | None, ...]:
        return cast(tuple[object, tuple[int | None, ...]], self.parameter)[1]

    @property
    def may_regroup(self) -> bool:
        """Whether runs of the values may be combined apart. A product's run might overflow."""
        dtype = self.output.dtype
        if self.reducer is None or dtype.is_half:
            return False
        return not (dtype.is_inexact and self.reducer.name == "prod")

    @property
    def axis(self) -> int:
        """The position of its first target."""
        return self.follows.index(None)

    @property
    def name(self) -> str:
        return f"scatter_{self.reducer.name}" if self.reducer else "scatter"

    @property
    def options(self) -> list[str]:
        return [str(self.follows)]

    @property
    def reuses(self) -> Mapping[int, int]:
        return {0: 0}

    @property
    def ordered(self) -> Sequence[IterDomain]:
        return () if self.reducer else super().ordered

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        return super().lined_up(position) if position else self.output.axes


class Compress(IndexedStore):
    """The values at which the source, a mask, holds. The output has room for just so many."""

    __slots__ = ()
    follows = (None,)


class Iota(TensorOp):
    """0, 1, 2 and so on, along the output's one axis."""

    __slots__ = ()


class Full(TensorOp):
    """Its input, a scalar, at every index."""

    __slots__ = ()


class MaskedCopy(TensorOp):
    """A copy of its source. Stored over an input, it touches only where its mask holds."""

    __slots__ = ()
    name = "masked_copy"


class HostOp(TensorOp):
    """An op that has no kernel. It is a step of its own between kernels, on whole arrays."""

    __slots__ = ()
    is_fusible = False

    def run(self, *operands: Any) -> Any:
        """The result, or a sequence of several, given an array or a NumPy scalar for each input."""
        raise NotImplementedError

    def lined_up(self, position: int) -> Sequence[IterDomain | None]:
        return [None] * cast("TensorView", self.inputs[position]).ndim


class LibraryOp(HostOp):
    """Runs in the arrays' library, from Python. It takes views as they are, with no copy."""

    __slots__ = ()
    runs_python = True


class HostCall(LibraryOp):
    """A Python function. The parameter is (name, function)."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return cast(tuple[str, object], self.parameter)[0]

    @property
    def run(self) -> Callable[..., Any]:
        return cast(tuple[str, Callable[..., Any]], self.parameter)[1]

    @property
    def callee(self) -> Callee:
        return Callee.of(self.run)

    @property
    def effect(self) -> Effect:
        return Effect.MAY_FAIL if self.callee.is_pure else Effect.ORDERED

    @property
    def in_place(self) -> Callable[..., Any] | None:
        return self.callee.in_place

    @property
    def reuses(self) -> Mapping[int, int]:
        return {0: 0} if self.in_place else {}

    @property
    def token(self) -> TensorView | None:
        """The output that holds nothing, and only keeps a later call after this one."""
        return cast("TensorView", self.outputs[-1]) if self.callee.ends_with_token else None


class Assign(HostOp):
    """A `Pad` that is done by storing into the window of an array, in place if that is possible."""

    __slots__ = ()

    @property
    def is_piece(self) -> bool:
        return bool(self.parameter)

    @property
    def reuses(self) -> Mapping[int, int]:
        return {} if isinstance(self.inputs[1], Scalar) else {0: 1}


class Matmul(LibraryOp):
    """`np.matmul`. The last logical axis of the output is the one that is summed over."""

    __slots__ = ()

    @property
    def may_use_numpy(self) -> bool:
        """Otherwise it has to become a kernel, as its operands are not NumPy's arrays."""
        return self.parameter is None

    @staticmethod
    @np.errstate(all="ignore")  # As in kernels.
    def run(*operands: Any) -> Any:
        return np.asarray(np.matmul(*operands))
