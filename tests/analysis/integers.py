"""Index expressions as Python's integers."""

import itertools
import math

from fusewright.analysis.poly import Quotient, Size


def value_of(poly, values):
    """`values` has a number for each loop's variable, and for each symbol of the fusion."""

    def of_atom(atom):
        if isinstance(atom, Quotient):
            return value_of(atom.numerator, values) // value_of(atom.divisor, values)
        return atom.scalar.evaluate(values) if isinstance(atom, Size) else values[atom]

    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in poly.terms)


def iterations(variables, values):
    """`values` with the variables added, for each iteration of their loops."""
    for point in itertools.product(*(range(value_of(x.extent, values)) for x in variables)):
        yield values | dict(zip(variables, point, strict=True))


def holds(conditions, values):
    return all(value_of(condition, values) >= 0 for condition in conditions)
