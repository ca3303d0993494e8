"""What a kernel may assume of its sizes. It then serves only the calls of which that is true."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from fusewright.analysis.poly import Atom, Monomial, Poly, Quotient, Size, Variable
from fusewright.ir import DType, Fusion, Scalar, TensorView
from fusewright.lower import kernel_ir as ir

_MAX_NARROW = 2**30
"""Half of what 32 bits hold, so that an address less its constant part fits too."""


class Sizes:
    def __init__(self, fusion: Fusion, is_positive: Callable[[Scalar], bool]) -> None:
        self._fusion, self._is_positive = fusion, is_positive
        self._zero = fusion.size(0)

    def is_multiple(self, index: Poly, factor: int) -> bool:
        """Whether it is so in every iteration: that is, whether each loop's step is."""
        steps: dict[Monomial, list[tuple[Monomial, int]]] = {}
        for product, coefficient in index.terms:
            if coefficient % factor:
                sizes = tuple(atom for atom in product if isinstance(atom, Size))
                steps.setdefault(product[len(sizes) :], []).append((sizes, coefficient))
        scalars = [Poly(terms).as_scalar(self._zero) for terms in steps.values()]
        if any(scalar.value is not None for scalar in scalars):
            return False
        return all(self._is_positive(x // factor * factor - x + 1) for x in scalars)

    def index_type(self, kernel: ir.Kernel) -> DType:
        """Sums and products may wrap, so only what is compared, divided or used has to fit."""
        indices = dict.fromkeys(x for phase in kernel.phases for x in _exact_indices(phase))
        if any(index.has_lookup for index in indices):
            return DType.INT64
        arrays = *self._fusion.inputs, *self._fusion.results
        bounds = dict.fromkeys([*map(self._bound, indices), *map(self._span, arrays)])
        largest = functools.reduce(Scalar.at_least, bounds, self._zero)
        return DType.INT32 if self._is_positive(self._zero + _MAX_NARROW - largest) else DType.INT64

    def _bound(self, index: Poly) -> Scalar:
        """No less than its magnitude."""
        total = self._zero
        for product, coefficient in index.terms:
            term = self._zero + abs(coefficient)
            for atom in product:
                term *= self._atom_bound(atom)
            total += term
        return total

    def _atom_bound(self, atom: Atom) -> Scalar:
        if isinstance(atom, Size):
            return atom.scalar.at_least(self._zero - atom.scalar)
        if isinstance(atom, Variable):
            return self._bound(atom.extent)
        assert isinstance(atom, Quotient)
        return self._bound(atom.numerator).ceil_div(atom.divisor.as_scalar(self._zero))

    def _span(self, array: TensorView) -> Scalar:
        total, stride = self._zero, self._zero + 1
        for axis in reversed(array.allocation_domain):
            if axis in array.strides:
                stride = self._bound(Poly.of(array.strides[axis]))
            stride *= axis.extent
            total += stride
        return total


def _exact_indices(phase: ir.Phase) -> Iterator[Poly]:
    """An address that is used is inside its buffer, so the buffer's size stands for it."""
    yield from (variable.extent for variable in phase.variables)
    for instruction in ir.walk(phase.body):
        exact, addresses = list[Poly](), list[Poly]()
        match instruction:
            case ir.Loop(limits=exact) | ir.Guard(exact) | ir.Masked(exact) | ir.Choose(_, exact):
                pass
            case ir.Index(_, index):
                exact = [index]
            case ir.Load(_, buffer, address) | ir.Store(buffer, address):
                exact, addresses = [buffer.size], [address]
            case ir.AsyncCopy(buffer, address, _, source):
                exact, addresses = [buffer.size], [address, source]
        yield from exact
        for atom in (atom for index in (*exact, *addresses) for atom in index.atoms()):
            if isinstance(atom, Quotient):
                yield from (atom.numerator, atom.divisor)
