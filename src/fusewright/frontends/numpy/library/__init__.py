"""What each NumPy call does to a trace. Internal.

A *recorder* takes the trace and the call's arguments, with an `Array` for each array and a `Symbol`
for each scalar argument, and returns the call's result in the same terms. It raises some exception
wherever NumPy would (the user sees NumPy's own, from a second, uncompiled run), and `Abandon` for
what it does not model.
"""

from fusewright.frontends.numpy.library import (
    complexes,
    creation,
    diagonals,
    dots,
    elementwise,
    grids,
    host,
    host_functions,
    indexing,
    joins,
    products,
    reductions,
    repeats,
    shapes,
    shortcuts,
    special,
    statistics,
    ufuncs,
)
from fusewright.frontends.numpy.library.registry import (
    ATTRIBUTES,
    FUNCTIONS,
    METHODS,
    SUBSCRIPTS,
    Recorder,
)

__all__ = [
    "ATTRIBUTES",
    "FUNCTIONS",
    "METHODS",
    "SUBSCRIPTS",
    "Recorder",
    "complexes",
    "creation",
    "diagonals",
    "dots",
    "elementwise",
    "grids",
    "host",
    "host_functions",
    "indexing",
    "joins",
    "products",
    "recorder_of",
    "reductions",
    "repeats",
    "shapes",
    "statistics",
    "ufuncs",
]


def recorder_of(function: object) -> Recorder | None:
    """Found by identity, so that any style of import works."""
    fused = FUNCTIONS.get(id(function)) or special.recorder_of(function)
    if not fused and (of_ufunc := ufuncs.recorder_of(function)):
        return of_ufunc
    hosted = ufuncs.recorder_of(function) or host_functions.recorder_of(function)
    recorder = host.preferring(fused, hosted) if hosted else fused
    return recorder and shortcuts.remembering(recorder)
