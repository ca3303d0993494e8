"""Which sizes are equal."""

from __future__ import annotations

from fusewright.analysis.poly import Atom, Poly, Size
from fusewright.ir import Scalar


class Extents:
    """Writes equal sizes as one polynomial, by solving each equation for a symbol.

    Every input has symbols of its own, so `x + y` does not show that their rows are equally long
    until the equation is added here. One that cannot be solved is dropped, which costs only speed.
    """

    def __init__(self) -> None:
        self._solved: dict[Atom, Poly] = {}

    def equate(self, left: Poly, right: Poly) -> None:
        # The later symbol gives way, so that chains of substitutions stay short.
        sides = sorted((self._resolve(left), self._resolve(right)), reverse=True)
        for symbol, value in (sides, sides[::-1]):
            if isinstance(symbol.atom, Size) and symbol.atom not in value.atoms():
                self._solved[symbol.atom] = value
                return

    def of(self, size: Scalar) -> Poly:
        return self._resolve(Poly.of(size))

    def _resolve(self, poly: Poly) -> Poly:
        symbol = poly.atom
        while any(atom in self._solved for atom in poly.atoms()):
            poly = poly.substitute(self._solved)
        if symbol in self._solved:
            self._solved[symbol] = poly
        return poly
