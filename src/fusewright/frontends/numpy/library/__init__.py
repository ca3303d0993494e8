"""What each NumPy call does to a trace. Internal.

A *recorder* takes the trace and the call's arguments, with an `Array` for each array and a `Symbol`
for each scalar argument, and returns the call's result in the same terms. It raises some exception
wherever NumPy would (the user sees NumPy's own, from a second, uncompiled run), and `Abandon` for
what it does not model.

What recorders are made of:

    registry        the tables of recorders, and the decorator that fills them
    operands        turns whatever NumPy accepts as an array into values of the tape

The recorders:

    ufuncs          ufuncs and `where`, with `ufunc_loops` for the ops of each inner loop
    elementwise     functions that are made of several ufuncs
    complexes       the parts of complex numbers
    python_numbers  `float`, `int`, `math` and Python's arithmetic, on what comes from arrays
    special         `scipy.special.softmax`
    entropies       its ufuncs that are products with a logarithm
    log_sums        its `logsumexp`
    distances       `scipy.spatial.distance.cdist`
    reductions      sums, products, extremes and their positions
    scans           running totals
    statistics      means, variances and norms
    filters         `convolve`, and the linear filters of SciPy
    covariances     `cov` and `corrcoef`
    products        `matmul`, `einsum` and their cases, with `dots` for those that are ufuncs
    algebra         `cross`, `kron`, `vdot` and `vander`
    indexing        `x[index]` and `x[index] = value`
    scatters        stores through arrays of indices, with `histograms` for those that count
    segments        `reduceat`
    compaction      `x[mask]` and `nonzero`
    bisection       `searchsorted`, `digitize` and `interp`
    masks           `place`, `extract` and `putmask`
    shapes          rearranges arrays, or asks about them
    strided         `.strides`, `as_strided`, and a new shape in place
    joins           joins and splits them
    blocks          `r_`, `c_` and `block`
    repeats         repeats or shifts elements
    diagonals       diagonals and triangles
    creation        makes, copies or converts arrays
    grids           arrays whose elements are functions of their positions

`transparent` lists the functions of NumPy's that are traced into instead.
"""

from typing import Any

from fusewright.frontends.numpy.hosting import host, host_functions
from fusewright.frontends.numpy.library import (
    algebra,
    bisection,
    blocks,
    compaction,
    complexes,
    covariances,
    creation,
    diagonals,
    distances,
    dots,
    elementwise,
    filters,
    grids,
    histograms,
    indexing,
    joins,
    log_sums,
    masks,
    products,
    python_numbers,
    reductions,
    repeats,
    scans,
    scatters,
    shapes,
    special,
    statistics,
    strided,
    transparent,
    ufuncs,
)
from fusewright.frontends.numpy.library.registry import (
    ATTRIBUTES,
    FUNCTIONS,
    METHODS,
    SUBSCRIPTS,
    Recorder,
    folding,
    named,
)

__all__ = [
    "ATTRIBUTES",
    "FUNCTIONS",
    "METHODS",
    "SUBSCRIPTS",
    "Recorder",
    "algebra",
    "bisection",
    "blocks",
    "compaction",
    "complexes",
    "covariances",
    "creation",
    "diagonals",
    "distances",
    "dots",
    "elementwise",
    "filters",
    "grids",
    "histograms",
    "host",
    "host_functions",
    "indexing",
    "joins",
    "log_sums",
    "masks",
    "may_be_written_in_numpy",
    "named",
    "products",
    "python_numbers",
    "recorder_of",
    "reductions",
    "repeats",
    "scans",
    "scatters",
    "shapes",
    "special",
    "statistics",
    "strided",
    "ufuncs",
]


def may_be_written_in_numpy(function: object) -> bool:
    """Of a function that has a recorder: whether its own code may give better ops."""
    return transparent.is_listed(function) or host_functions.may_be_written_in_numpy(function)


def recorder_of(function: Any) -> Recorder | None:
    """Found by identity, so that any style of import works."""
    if entry := named(function):
        whole = host_functions.recorder_of(function) or host.recorder(
            function, f"{entry.module}.{entry.name}", entry.operand_count
        )
        return folding(function, host.preferring(entry.recorder, whole))
    fused = FUNCTIONS.get(id(function))
    if not fused and (of_ufunc := ufuncs.recorder_of(function)):
        return of_ufunc
    hosted = ufuncs.recorder_of(function) or host_functions.recorder_of(function)
    return host.preferring(fused, hosted) if hosted else fused
