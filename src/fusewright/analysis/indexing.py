"""The indexer: from the indices of some axes of a tensor to those of others.

An index is a path. `exprs_between` finds the transforms that lie between the two sets of axes in
the exact ID graph, and each is replayed in the direction that it was crossed. Tiling, reshapes,
slices and padding are all this one mechanism, and so are the guards that they need.

Take `y = x[2:]`, whose axis of extent `n` is split by 16 into the loops `o` and `i`. Crossing that
split backward gives `y` the index `16 * o + i`, and the condition `16 * o + i < n`. Crossing the
slice's resize backward then gives `x` the index `16 * o + i + 2`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from fusewright import budget
from fusewright.analysis.id_graph import IdGraph, Subgraph, TransformGroup
from fusewright.analysis.poly import ONE, ZERO, Poly, Quotient, Size, Variable
from fusewright.graph import Direction, Step, exprs_between
from fusewright.ir import IterDomain, Merge, Resize, Split, TensorView
from fusewright.ir.core.axis import Domain, Transform
from fusewright.ir.queries.domains import dropped_loops

Cuts = dict[tuple[Poly, Poly], tuple[Poly, Poly]]
"""Known results of `divmod`: (whole, inner extent) gives (outer, inner)."""


@dataclass(slots=True)
class Indices:
    """The index of each axis on a path."""

    of: dict[IterDomain, Poly]
    conditions: list[Poly] = field(default_factory=list)
    """The indices are in range if none of these is negative."""
    cuts: Cuts = field(default_factory=dict)
    """How each whole on the path is made up. It holds only where the conditions do."""


class Indexer:
    def __init__(
        self, tensors: Sequence[TensorView], loops: Mapping[TensorView, Domain] | None = None
    ) -> None:
        """With `loops`, it works as if those tensors had been given them."""
        self.tensors = tensors
        self.graph = IdGraph(tensors, loops=loops)
        self._paths: dict[Hashable, Sequence[Step[TransformGroup]]] = {}

    def variable(self, loop: IterDomain) -> Variable:
        """The loop's counter. Loops of one exact group have the same, and so can be one loop."""
        return Variable.of(self.graph.group(loop).first.number, self.graph.extent(loop))

    def from_loops(self, tensor: TensorView) -> Indices:
        """The logical indices, in terms of the tensor's own loops.

        A packed tensor has dropped those that it does not vary along, and they stand at 0.
        """
        history = self.graph.histories[tensor].to_loops
        loops = {
            loop: ZERO if loop.is_broadcast else Poly.of(self.variable(loop))
            for loop in self.graph.loops[tensor]
        }
        loops = dict.fromkeys(dropped_loops(tensor), ZERO) | loops
        return self._follow(loops, tensor.logical_domain, history, {})

    def to_loops(
        self, tensor: TensorView, position: Sequence[Poly], cuts: Cuts
    ) -> dict[IterDomain, Poly]:
        """The iteration in which the tensor's element at `position` is computed."""
        known = dict(zip(tensor.axes, position, strict=True))
        loops = tuple(loop for loop in self.graph.loops[tensor] if not loop.is_reduction)
        found = self._follow(known, loops, self.graph.histories[tensor].to_loops, cuts).of
        return {loop: found[loop] for loop in loops if not loop.is_broadcast}

    def to_root(
        self, tensor: TensorView, logical: Mapping[IterDomain, Poly], cuts: Cuts
    ) -> Indices:
        history = self.graph.histories[tensor].to_logical
        budget.spend(budget.TRANSFORM * len(history))
        return self._follow(logical, tensor.root_domain, history, cuts)

    def address(self, tensor: TensorView, position: Sequence[Poly], layout: Domain = ()) -> Poly:
        """Where the element at `position` lies in the whole tensor, counted in elements.

        A `layout` stands in for the tensor's allocation domain.
        """
        index = dict(zip(tensor.axes, position, strict=True))
        address, stride = ZERO, ONE
        for axis in reversed(layout or tensor.allocation_domain):
            if axis in tensor.strides:
                stride = Poly.of(tensor.strides[axis])
            address += index[axis] * stride
            stride *= self.graph.extent(axis)
        return address

    def _follow(
        self,
        known: Mapping[IterDomain, Poly],
        targets: Domain,
        history: list[Transform],
        cuts: Cuts,
    ) -> Indices:
        indices = Indices(dict(known))
        if not history:
            return indices
        # Two slices can join the same groups at different offsets, so only this history is crossed.
        own = {self.graph.transform_group(transform): transform for transform in history}
        key = self.graph.groups(tuple(known)), self.graph.groups(targets), tuple(own)
        if key not in self._paths:
            self._paths[key] = exprs_between(Subgraph(own), key[0], key[1])
        for group, direction in self._paths[key]:
            transform, is_forward = own[group], direction is Direction.FORWARD
            if isinstance(transform, Resize):
                cross = self._to_whole if is_forward == transform.grows else self._to_window
                cross(transform, indices)
            else:
                assert isinstance(transform, Split | Merge)
                if is_forward == isinstance(transform, Merge):
                    self._compose(transform, indices)
                else:
                    self._divide(transform, indices, cuts)
        return indices

    def _compose(self, cut: Split | Merge, indices: Indices) -> None:
        whole, outer, inner = cut.parts
        index, width = indices.of, self.graph.extent(inner)
        index[whole] = index[outer] * width + index[inner]
        indices.cuts[index[whole], width] = index[outer], index[inner]
        # Each split is guarded, and not just the logical axes: a hole in an inner split would
        # land on a real element, which a sum would then count twice.
        if isinstance(cut, Split) and not self.graph.divides(cut):
            indices.conditions.append(self.graph.extent(whole) - 1 - index[whole])

    def _divide(self, cut: Split | Merge, indices: Indices, cuts: Cuts) -> None:
        whole, outer, inner = cut.parts
        index, width = indices.of, self.graph.extent(inner)
        if (index[whole], width) in cuts:
            index[outer], index[inner] = cuts[index[whole], width]
        else:
            index[outer] = ZERO if outer.is_broadcast else _quotient(index[whole], width)
            index[inner] = index[whole] - index[outer] * width

    def _to_whole(self, resize: Resize, indices: Indices) -> None:
        whole, window = resize.parts
        indices.of[whole] = Poly.of(resize.start) + Poly.of(resize.step) * indices.of[window]

    def _to_window(self, resize: Resize, indices: Indices) -> None:
        whole, window = resize.parts
        offset, step = indices.of[whole] - Poly.of(resize.start), Poly.of(resize.step)
        if (step.constant or 0) < 0:
            offset, step = -offset, -step
        index = indices.of[window] = offset // step
        conditions = index, self.graph.extent(window) - 1 - index, index * step - offset
        open_ones = (c for c in conditions if c.constant is None or c.constant < 0)
        indices.conditions += map(_without_division, open_ones)


def _without_division(condition: Poly) -> Poly:
    """`m // n >= k` is `m >= k * n`. So a pad's edge is a point on a merged loop too."""
    for product, sign in condition.terms:
        if len(product) == 1 and isinstance(quotient := product[0], Quotient) and abs(sign) == 1:
            rest, divisor = condition - Poly.of(quotient) * sign, quotient.divisor
            if quotient not in rest.atoms() and (divisor.constant or not rest.variables):
                slack = divisor - 1 if sign < 0 else ZERO
                return _without_division(quotient.numerator * sign + rest * divisor + slack)
    return condition


def _quotient(index: Poly, width: Poly) -> Poly:
    """`(i * n + j) // n` is `i`, if `j` is made of loops that together count to `n`."""
    quotient = index // width
    for atom in quotient.atoms():
        if isinstance(atom, Quotient) and atom.divisor == width:
            rest = atom.numerator
            is_plain = all(isinstance(x, Size | Variable) for x in rest.atoms())
            is_rising = all(n > 0 and rest.variables & set(product) for product, n in rest.terms)
            last = rest.substitute({x: x.extent - 1 for x in rest.variables})
            if is_plain and is_rising and last + 1 == width:
                return quotient.substitute({atom: ZERO})
    return quotient
