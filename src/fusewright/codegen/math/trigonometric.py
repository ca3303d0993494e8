"""sin and cos.

Both write |x| = n pi/2 + r with |r| <= pi/4. As n mod 4 is 0, 1, 2 or 3, the sine is sin(r),
cos(r), -sin(r) or -cos(r); the cosine is the sine one quadrant further on.
"""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.payne_hanek import reduce_exactly
from fusewright.codegen.math.vector import Vector, multiply_add, polynomial, round_product, select
from fusewright.ir.dtypes import DType

# By float width, how far the pieces of pi/2 give an accurate r.
_HUGE = {32: 2.0**18, 64: 2.0**20}


def sin(x: Vector) -> Vector:
    sign = x.as_bits() & (1 << (x.width - 1))
    return (_sine(abs(x), quadrants=0).as_bits() ^ sign).as_float()


def cos(x: Vector) -> Vector:
    return _sine(abs(x), quadrants=1)


def _sine(a: Vector, quadrants: int) -> Vector:
    """sin(a + quadrants * pi/2), for a >= 0."""
    if a.width == 32 and not a.has_fma:  # Then the products n * piece would not be exact.
        return _sine(a.cast(DType.FLOAT64), quadrants).cast(DType.FLOAT32)
    n, quadrant = round_product(a, 2 / math.pi)
    r = a
    for piece in coefficients.HALF_PI[a.width]:
        r = multiply_add(n, -piece, r)
    r, quadrant = _redo_huge_lanes(a, r, quadrant)
    quadrant += quadrants

    z = r * r
    sine = multiply_add(r * z, polynomial(z, coefficients.SIN[a.width]), r)
    cosine = polynomial(z, (1, *coefficients.COS[a.width]))
    result = select((quadrant & 1).cast(DType.BOOL), cosine, sine)
    return (result.as_bits() ^ ((quadrant & 2) << (a.width - 2))).as_float()


def _redo_huge_lanes(a: Vector, r: Vector, quadrant: Vector) -> tuple[Vector, Vector]:
    """Correct r and the quadrant where `a` is huge, in a block that hardly ever runs."""
    builder = a.builder
    is_huge = a > _HUGE[a.width]
    # The frozen mask is safe to branch on even if a masked load left a lane undefined.
    needed = builder.any(is_huge.instruction("freeze").value)
    rarely = builder.call("llvm.expect.i1", DType.BOOL, 1, needed, builder.like(needed, False))
    usual, huge, done = builder.block, builder.new_label("huge"), builder.new_label("reduced")
    builder.line(f"br {rarely.typed}, label %{huge}, label %{done}")

    builder.start_block(huge)
    exact_r, exact_quadrant = reduce_exactly(a)
    redone = select(is_huge, exact_r, r), select(is_huge, exact_quadrant, quadrant)
    builder.line(f"br label %{done}")

    builder.start_block(done)

    def merge(old: Vector, new: Vector) -> Vector:
        phi = f"phi {old.value.type} [{old.value.ref}, %{usual}], [{new.value.ref}, %{huge}]"
        return old.wrap(builder.value(old.value.dtype, old.value.lanes, phi))

    return merge(r, redone[0]), merge(quadrant, redone[1])
