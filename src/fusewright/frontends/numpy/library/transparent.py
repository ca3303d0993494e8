"""NumPy's functions that are short formulas in Python. They have no recorder of their own.

NumPy's code is traced into, so types, layouts and errors are those of the installed release. If
that fails, the call is a host op: see `python.attempts`.
"""

from __future__ import annotations

NAMES = {
    "numpy": ("fix", "gradient", "isneginf", "isposinf", "polyval", "sinc", "trapezoid"),
    "numpy.polynomial.chebyshev": ("chebval",),
    "numpy.polynomial.hermite": ("hermval",),
    "numpy.polynomial.legendre": ("legval",),
    "numpy.polynomial.polynomial": ("polyval",),
}


def is_listed(function: object) -> bool:
    """Of a function that has a recorder, and so is truly NumPy's or SciPy's."""
    names = NAMES.get(str(getattr(function, "__module__", "")), ())
    return getattr(function, "__name__", "") in names
