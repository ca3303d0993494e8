"""What the complex functions need of the parts of a number."""

from __future__ import annotations

import math

from fusewright.codegen.math.vector import Operand, Vector, select

Parts = tuple[Vector, Vector]


def real(name: str, *operands: Vector) -> Vector:
    """A function of the real math library."""
    first = operands[0]
    return first.wrap(first.builder.math(name, *(x.value for x in operands)))


def is_zero(x: Vector) -> Vector:
    return x.equals(0)


def is_infinite(x: Vector) -> Vector:
    return abs(x).equals(math.inf)


def is_finite(x: Vector) -> Vector:
    return abs(x) < math.inf


def larger_size(x: Vector, y: Vector) -> Vector:
    return select(abs(y) > abs(x), abs(y), abs(x))


def choose(condition: Vector, if_true: tuple[Operand, Operand], if_false: Parts) -> Parts:
    return select(condition, if_true[0], if_false[0]), select(condition, if_true[1], if_false[1])
