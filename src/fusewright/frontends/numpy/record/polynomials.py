"""Polynomials with integer coefficients, in which equal ones have equal terms.

A monomial lists the numbers of its variables in order, so `2 * v0 * v3 - 1` is
`{(0, 3): 2, (): -1}`. No coefficient is 0.
"""

from __future__ import annotations

Monomial = tuple[int, ...]
Terms = dict[Monomial, int]


def add(left: Terms, right: Terms, factor: int = 1) -> Terms:
    """`left + factor * right`."""
    total = left.copy()
    for monomial, coefficient in right.items():
        if combined := total.pop(monomial, 0) + factor * coefficient:
            total[monomial] = combined
    return total


def multiply(left: Terms, right: Terms) -> Terms:
    product: Terms = {}
    for monomial, coefficient in left.items():
        row = {tuple(sorted(monomial + other)): factor for other, factor in right.items()}
        product = add(product, row, coefficient)
    return product


def divide(dividend: Terms, divisor: Terms) -> tuple[Terms, Terms]:
    """A quotient and a remainder, such that `dividend == quotient * divisor + remainder`."""
    lead = max(divisor, key=_rank)
    quotient: Terms = {}
    remainder: Terms = {}
    while dividend:
        monomial = max(dividend, key=_rank)
        term = {monomial: dividend[monomial]}
        rest = _without(monomial, lead)
        if rest is None or dividend[monomial] % divisor[lead]:
            remainder |= term
        else:
            quotient[rest] = dividend[monomial] // divisor[lead]
            term = multiply({rest: quotient[rest]}, divisor)
        dividend = add(dividend, term, -1)
    return quotient, remainder


def _rank(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)
