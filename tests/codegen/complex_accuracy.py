"""Measures the complex functions against mpmath. Run as a module, it prints the largest errors."""

import functools

import mpmath
import numpy as np

from fusewright.codegen.complexes import FUNCTIONS
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import applying, run, runnable_targets

NAMES = [*FUNCTIONS, "absolute"]
EXACT = {
    "multiply": lambda z, w: z * w,
    "square": lambda z: z * z,
    "divide": lambda z, w: z / w,
    "reciprocal": lambda z: 1 / z,
    "absolute": abs,
    "exp2": lambda z: mpmath.exp(z * mpmath.ln2),
    "expm1": lambda z: mpmath.exp(z) - 1,
    "log2": lambda z: mpmath.log(z, 2),
    "log1p": lambda z: mpmath.log(1 + z),
    "power": lambda z, w: mpmath.exp(w * mpmath.log(z)),
}
# The binary exponents of the largest parts to try, where that is not the type's own.
GROWING = dict.fromkeys(["exp", "expm1", "sinh", "cosh", "tanh"], (9.5, None))
GROWING |= dict.fromkeys(["sin", "cos", "tan"], (None, 9.5)) | {"exp2": (10, 34)}


def sample(dtype, count, rng, limits=(None, None)):
    """Every exponent, ordinary sizes, and the neighbourhoods of zeros, poles and branch points."""
    info = np.finfo(dtype)
    least = info.minexp - info.nmant

    def spread(low, high):
        return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)

    def near(points):
        return points + spread(-info.nmant, 0) + 1j * spread(-info.nmant, 0)

    x, y = (spread(least, min(limit or np.inf, info.maxexp - 0.01)) for limit in limits)
    axes = np.array([1, -1, 1j, -1j])
    groups = [
        x + 1j * y,
        x + 1j * spread(-3, 3),
        spread(-3, 3) + 1j * y,
        spread(-3, 2) + 1j * spread(-3, 2),
        spread(-1, limits[0] or 9) + 1j * spread(-1, limits[1] or 9),
        np.exp(near(1j * spread(-1, 2))),
        near(rng.choice(axes, count)),
        near(rng.choice(axes, count) * rng.integers(9, size=count) * np.pi / 2),
        rng.choice(axes[:2], count) + 1j * spread(least, 0),
    ]
    if limits == (None, None):
        groups.append(x * spread(-2, 0) + 1j * x)
        groups.append(spread(-2, 0) * info.max + 1j * spread(-2, 0) * info.max)
        groups.append(spread(least, info.minexp + 2) + 1j * spread(least, info.minexp + 2))
    z = np.concatenate(groups).astype(dtype)
    return z[(z.real != 0) & (z.imag != 0)]  # mpmath has no -0.0 to choose the side of a cut.


def operands_for(name, dtype, count):
    rng = np.random.default_rng(0)
    z = sample(dtype, count, rng, GROWING.get(name, (None, None)))
    if name != "power":
        return [z, rng.permutation(z)][: OPS[name].arity]
    # Exponents w for which w log(z) has a real part in range, and any size up to 2^16.
    reach = np.log(np.finfo(dtype).max)
    sizes = rng.uniform(-1, 1, (2, len(z))) * 2 ** rng.uniform(
        [[-10], [-10]], [[0], [16]], (2, len(z))
    )
    with np.errstate(all="ignore"):
        w = ((sizes[0] * reach + 1j * sizes[1]) / np.log(z.astype(complex))).astype(dtype)
    kept = abs(w.astype(complex)) < 2.0**960
    return [z[kept], w[kept]]


@functools.cache
def cases(name, dtype, count):
    """The operands, and the exact results."""
    operands = operands_for(name, dtype, count)
    function = EXACT.get(name) or getattr(mpmath, name.replace("arc", "a"))
    results = []
    for numbers in zip(*(x.tolist() for x in operands), strict=True):
        exponents = np.frexp([part for z in numbers for part in (z.real, z.imag)])[1]
        with mpmath.workprec(140 + 2 * int(np.abs(exponents).max())):
            results.append(function(*map(mpmath.mpc, numbers)))
    return operands, results


def worst_error(name, dtype, target, count):
    """The largest distance from an exact result, in ulp of its magnitude, and where it is."""
    operands, results = cases(name, dtype, count)
    actual, info = run(applying(OPS[name]), *operands, target=target, lanes=8), np.finfo(dtype)
    errors = []
    with mpmath.workprec(100):
        for found, exact in zip(actual.tolist(), results, strict=True):
            size = abs(exact)
            if size > float(info.max):
                errors.append(0 if not abs(mpmath.mpc(found)) < 0.99 * float(info.max) else np.inf)
                continue
            exponent = max(mpmath.frexp(size)[1] - 1, info.minexp) if size else info.minexp
            errors.append(float(mpmath.ldexp(abs(found - exact), int(info.nmant - exponent))))
    at = np.argmax(errors)  # A NaN counts as the largest.
    return errors[at], [x[at] for x in operands]


if __name__ == "__main__":
    targets = [each.values[0] for each in runnable_targets()]
    print("| Function | complex64 | complex128 |\n|---|---|---|")
    for name in NAMES:
        worst = [
            np.max([worst_error(name, dtype, target, 500)[0] for target in targets])
            for dtype in (np.complex64, np.complex128)
        ]
        print(f"| `{name}` | {worst[0]:.2f} | {worst[1]:.2f} |", flush=True)
