"""Fits the polynomials of the vector math library, and writes `codegen/math/coefficients.py`.

    python tools/fit_coefficients.py

Each polynomial is the best of its degree for the *final* result of the function that uses it: its
error is weighted by how much of that error reaches the result.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "src/fusewright/codegen/math/coefficients.py"
PRECISION = {32: 24, 64: 53}  # The significant bits of each float width.
WORKING_PRECISION = 200


@dataclass(frozen=True, slots=True)
class Fit:
    """A polynomial P(t) close to `function` on [low, high], with a degree for each float width."""

    name: str
    formula: str
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]  # The result's relative error, for each unit of error in P.
    low: float
    high: float | dict[int, float]
    degrees: dict[int, int]


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """The positions of the `count` largest errors that alternate in sign."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit, width: int) -> tuple[list[mpf], mpf]:
    """The minimax coefficients, constant term first, and their largest weighted error.

    The best polynomial of degree d is the one whose error peaks d + 2 times, equally high and with
    alternating signs. So solve for equal errors at d + 2 points, move the points to where the
    error really peaks, and repeat.
    """
    degree = fit.degrees[width]
    high = fit.high[width] if isinstance(fit.high, dict) else fit.high
    size = 40 * (degree + 2)
    # Dense near the ends, where the peaks crowd; never at 0, where most functions here are 0 / 0.
    grid = [fit.low + (high - fit.low) * mp.sinpi((i + 0.5) / (2 * size)) ** 2 for i in range(size)]
    values = [fit.function(t) for t in grid]
    weights = [abs(fit.weight(t)) for t in grid]
    points = [i * (size - 1) // (degree + 1) for i in range(degree + 2)]
    while True:
        rows = [
            [*(grid[i] ** power for power in range(degree + 1)), (-1) ** row / weights[i]]
            for row, i in enumerate(points)
        ]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([values[i] for i in points]))
        errors = [
            (mp.fsum(c * t**power for power, c in enumerate(coefficients)) - value) * weight
            for t, value, weight in zip(grid, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst < 1.001 * abs(level):
            return coefficients, worst
        points = alternating_peaks(errors, degree + 2)


def log_tail(z: mpf) -> mpf:
    """P in log((1 + s) / (1 - s)) = 2s + s z P(z), where z = s^2."""
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def stirling_tail(z: mpf) -> mpf:
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def gaussian_tail(
    name: str,
    formula: str,
    shape: Callable[[mpf], mpf],
    middle: int,
    ends: dict[int, float],
    degrees: dict[int, int],
) -> Fit:
    """P in shape(a) = 1 + t P(t - 1/2), where t = a / (a + middle), up to where the tail is 0."""

    def function(centered: mpf) -> mpf:
        t = centered + 0.5
        return (shape(middle * t / (1 - t)) - 1) / t

    highs = {width: end / (end + middle) - 0.5 for width, end in ends.items()}
    return Fit(name, formula, function, lambda centered: centered + 0.5, -0.5, highs, degrees)


# Each range has a margin for the rounding errors of the argument reduction.
HALF_LOG_2 = 0.3467
LOG_RANGE = 0.1716**2  # (sqrt(2) - 1) / (sqrt(2) + 1), squared
QUADRANT_RANGE = 0.8**2  # pi / 4, squared

FITS = (
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        -HALF_LOG_2,
        HALF_LOG_2,
        {32: 4, 64: 10},
    ),
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        -HALF_LOG_2,
        HALF_LOG_2,
        {32: 4, 64: 10},
    ),
    Fit(
        "COTH",
        "r coth(r) = 1 + z P(z), z = r^2",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        (HALF_LOG_2 / 2) ** 2,
        {32: 1, 64: 4},
    ),
    Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x))",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        0,
        {32: 4, 64: 6},
        {32: 7, 64: 23},
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2s + s z P(z), z = s^2",
        log_tail,
        lambda z: z / 2,
        0,
        LOG_RANGE,
        {32: 2, 64: 6},
    ),
    Fit(
        "PRECISE_LOG",
        "log((1 + s) / (1 - s)) = 2s + s z (2/3 + z P(z)), z = s^2",
        lambda z: (log_tail(z) - mpf(2) / 3) / z,
        lambda z: z**2 / 2,
        0,
        LOG_RANGE,
        {64: 7},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r z P(z), z = r^2",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.sinc(mp.sqrt(z)),
        0,
        QUADRANT_RANGE,
        {32: 2, 64: 5},
    ),
    Fit(
        "COS",
        "cos(r) = 1 + z P(z), z = r^2",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        QUADRANT_RANGE,
        {32: 3, 64: 6},
    ),
    Fit(
        "COT",
        "r cot(r) = 1 + z P(z), z = r^2",
        lambda z: (mp.sqrt(z) * mp.cot(mp.sqrt(z)) - 1) / z,
        lambda z: mp.sqrt(z) * mp.tan(mp.sqrt(z)),
        0,
        QUADRANT_RANGE,
        {32: 3, 64: 8},
    ),
    Fit(
        "EXP2",
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        -0.5,
        0.5,
        {32: 4, 64: 10},
    ),
    Fit(
        "PRECISE_EXPM1",
        "exp(r) - 1 = r + r^2 / 2 + r^3 / 6 + r^4 P(r)",
        lambda r: (mp.expm1(r) - r - r**2 / 2 - r**3 / 6) / r**4,
        lambda r: r**4 / mp.expm1(r),
        -HALF_LOG_2,
        HALF_LOG_2,
        {64: 9},
    ),
    Fit(
        "SINH",
        "sinh(r) = r + r z P(z), z = r^2",
        lambda z: (mp.sinh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        0,
        HALF_LOG_2**2,
        {32: 1, 64: 4},
    ),
    Fit(
        "COSH",
        "cosh(r) = 1 + z P(z), z = r^2",
        lambda z: (mp.cosh(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        HALF_LOG_2**2,
        {32: 2, 64: 4},
    ),
    Fit(
        "ARCTAN",
        "arctan(t) = t + t z P(z), z = t^2",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        0,
        0.25,
        {32: 4, 64: 11},
    ),
    Fit(
        "ARCSIN",
        "arcsin(s) = s + s z P(z), z = s^2",
        lambda z: (mp.asin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        0,
        0.25,
        {32: 4, 64: 11},
    ),
    Fit(
        "CBRT",
        "cbrt(1 + f) = P(f), as a first guess",
        lambda f: mp.cbrt(1 + f),
        lambda f: 1 / mp.cbrt(1 + f),
        -0.293,
        0.415,
        {32: 2, 64: 5},
    ),
    gaussian_tail(
        "ERFC",
        "erfc(a) = exp(-a^2) (1 + t P(t - 1/2)) / (1 + 2a), t = a / (a + 2)",
        lambda a: mp.erfc(a) * mp.exp(a**2) * (1 + 2 * a),
        2,
        {32: 10.2, 64: 27.4},
        {32: 8, 64: 25},
    ),
    gaussian_tail(
        "NDTR",
        "ndtr(-a) = exp(-a^2 / 2) (1 + t P(t - 1/2)) / (2 + 2a), t = a / (a + 3)",
        lambda a: mp.ncdf(-a) * mp.exp(a**2 / 2) * (2 + 2 * a),
        3,
        {32: 14.5, 64: 38.7},
        {32: 9, 64: 24},
    ),
    Fit(
        "INVERSE_GAMMA",
        "1 / Gamma(1 + t) = 1 + t (1 - t) (1/2 + P(t - 1/2))",
        lambda s: (mp.rgamma(s + 1.5) - 1) / (0.25 - s**2) - 0.5,
        lambda s: 2,
        -0.5,
        0.5,
        {32: 7, 64: 14},
    ),
    Fit(
        "STIRLING",
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling_tail,
        lambda z: mp.sqrt(z) / 8,
        0,
        1 / 64,
        {32: 1, 64: 4},
    ),
)


def rounded(value: mpf, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def pieces(value: mpf, *sizes: int) -> list[float]:
    """Floats with these numbers of significant bits, whose sum is as near `value` as can be."""
    parts: list[float] = []
    for bits in sizes:
        parts.append(rounded(value - mp.fsum(parts), bits))
    return parts


def table(name: str, comment: str, rows: dict[int, list[float]]) -> str:
    lines = [f"# {comment}", f"{name}: Table = {{"]
    for width, numbers in rows.items():
        lines += [f"    {width}: (", *(f"        {number!r}," for number in numbers), "    ),"]
    return "\n".join([*lines, "}"])


def polynomial_table(fit: Fit) -> str:
    rows, errors = {}, []
    for width in fit.degrees:
        coefficients, error = remez(fit, width)
        rows[width] = [rounded(coefficient, PRECISION[width]) for coefficient in coefficients]
        errors.append(f"2^{float(mp.log(error, 2)):.1f}")
    return table(fit.name, f"{fit.formula}. Error: {', '.join(errors)}.", rows)


def two_over_pi(bits: int = 1216) -> str:
    digits = f"{int(mp.floor(2 / mp.pi * 2**bits)):x}"
    lines = [f'    "{digits[start : start + 76]}"' for start in range(0, len(digits), 76)]
    return "\n".join(["# The fraction 2 / pi, in hexadecimal.", "TWO_OVER_PI = (", *lines, ")"])


def module_text() -> str:
    with mp.workprec(1300):
        constants = [
            table(
                "LOG_2",
                "log(2) as a sum. The first piece is short: its product with an exponent is exact.",
                {32: pieces(mp.ln2, 16, 24), 64: pieces(mp.ln2, 42, 53)},
            ),
            table(
                "LOG10_2",
                "log10(2) as a sum, likewise.",
                {32: pieces(mp.log10(2), 16, 24), 64: pieces(mp.log10(2), 42, 53)},
            ),
            table(
                "HALF_PI",
                "pi / 2 as a sum. The float64 pieces are short; the float32 pieces rely on FMA.",
                {32: pieces(mp.pi / 2, 24, 24, 24), 64: pieces(mp.pi / 2, 33, 33, 33, 53)},
            ),
            two_over_pi(),
        ]
    with mp.workprec(WORKING_PRECISION):
        polynomials = [polynomial_table(fit) for fit in FITS]
    header = [
        '"""Written by tools/fit_coefficients.py: change that, and run it, to change this."""',
        "# By float width. A polynomial P has its constant term first.\n"
        "Table = dict[int, tuple[float, ...]]",
    ]
    return "\n\n".join([*header, *polynomials, *constants]) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(module_text())
