"""Which functions are pure, and so may be host ops: NumPy's, SciPy's, and those given to `host`."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fusewright.frontends.numpy.hosting.host import preferring, recorder
from fusewright.frontends.numpy.library.registry import METHODS, SUBSCRIPTS, Recorder, folding
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.trace import Trace

# The key is how many leading operands affect the form of the result by their shapes and dtypes
# alone. Any function is right under 0, but then costs more to trace, and no loop can hold it.
_NUMPY = {
    0: """
        arange argwhere array array_split asanyarray asarray asarray_chkfinite ascontiguousarray
        asfortranarray astype atleast_1d atleast_2d atleast_3d bartlett bincount blackman block
        broadcast_arrays broadcast_to choose clip column_stack compress concat concatenate copy
        count_nonzero delete diag diag_indices diag_indices_from diagflat diagonal dot dsplit dstack
        ediff1d empty_like expand_dims extract fix flatnonzero flip fliplr flipud full full_like
        geomspace hamming hanning histogram histogram2d histogram_bin_edges histogramdd hsplit
        hstack i0 imag indices insert intersect1d iscomplex isneginf isposinf isreal ix_ kaiser
        linspace logspace matmul matrix_transpose matvec meshgrid moveaxis nanargmax nanargmin
        nonzero ones ones_like packbits permute_dims piecewise poly polyadd polyder polydiv polyfit
        polyint polymul polysub ravel ravel_multi_index real real_if_close reshape resize rollaxis
        roots rot90 select setdiff1d setxor1d sort_complex split squeeze stack swapaxes take
        take_along_axis transpose tril tril_indices tril_indices_from trim_zeros triu triu_indices
        triu_indices_from union1d unique unique_all unique_counts unique_inverse unique_values
        unpackbits unravel_index unstack vecmat vsplit vstack where zeros zeros_like
    """,
    1: """
        all amax amin angle any argmax argmin argpartition argsort around average corrcoef cov
        cumprod cumsum cumulative_prod cumulative_sum diff gradient lexsort max mean median min
        nan_to_num nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod
        nanquantile nanstd nansum nanvar pad partition percentile prod ptp quantile repeat roll
        round sinc sort std sum tile trace unwrap vander var
    """,
    2: """
        append convolve correlate cross digitize inner isclose isin kron outer polyval searchsorted
        tensordot trapezoid vdot vecdot
    """,
    3: "interp",
    64: "einsum",
}
_NUMPY_IN_PLACE = "copyto fill_diagonal place put put_along_axis putmask"
_NUMPY_TESTS = "allclose array_equal array_equiv"  # These give Python's `bool`.

_METHODS = """
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot flatten max mean min nonzero prod ravel repeat reshape round
    searchsorted squeeze std sum swapaxes take trace transpose var view
"""
_METHODS_IN_PLACE = "fill partition put sort"

MODULES = (
    "numpy.fft",
    "numpy.linalg",
    "numpy.lib.scimath",
    "numpy.polynomial.chebyshev",
    "numpy.polynomial.hermite",
    "numpy.polynomial.legendre",
    "numpy.polynomial.polynomial",
    "scipy.fft",
    "scipy.linalg",
    "scipy.ndimage",
    "scipy.signal",
    "scipy.signal.windows",
    "scipy.special",
)
"""Every public function of these is pure, but for those in `_IMPURE`."""

# As `_NUMPY`, for some functions of those modules.
_STATIC = {
    1: """
        cho_factor cholesky det expm gaussian_filter gaussian_filter1d inv laplace
        lu_factor matrix_power maximum_filter median_filter minimum_filter norm pinv qr slogdet
        sobel svd svdvals uniform_filter
    """,
    2: """
        cho_solve convolve convolve1d convolve2d correlate correlate1d correlate2d fftconvolve
        lu_solve map_coordinates solve solve_triangular solveh_banded sosfilt
    """,
    3: "lfilter solve_banded",
}

_IMPURE = """
    clarkson_woodruff_transform get_workers geterr register_backend set_backend set_global_backend
    set_workers seterr skip_backend test
"""


def _numpy_recorders() -> dict[int, Recorder]:
    recorders = {}
    for operand_count, names in _NUMPY.items():
        for name in names.split():
            if function := getattr(np, name, None):  # NumPy adds and removes a few.
                hosted = recorder(function, function.__name__, operand_count)
                recorders[id(function)] = folding(function, hosted)
    for name in _NUMPY_IN_PLACE.split():
        recorders[id(getattr(np, name))] = recorder(getattr(np, name), name, in_place=True)
    for name in _NUMPY_TESTS.split():
        recorders[id(getattr(np, name))] = folding(getattr(np, name), _test_recorder(name))
    return recorders


def _test_recorder(name: str) -> Recorder:
    """The answer may be returned, or meet arrays. A branch on it is a branch on their values."""
    hosted = recorder(lambda *args, **kwargs: np.bool_(getattr(np, name)(*args, **kwargs)), name, 2)

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Symbol:
        value = hosted(trace, *args, **kwargs).read(trace.tape)
        return Symbol("", False, computed=value)

    return record


_NUMPY_RECORDERS = _numpy_recorders()
SUBSCRIPTS[id(np.r_)] = recorder(functools.partial(operator.getitem, np.r_), "r_")
SUBSCRIPTS[id(np.c_)] = recorder(functools.partial(operator.getitem, np.c_), "c_")


@functools.cache
def _module_recorders(module: str, count: int) -> dict[int, Recorder]:
    """`count`, of its names, tells a module from one that is still being imported."""
    prefix, members = module.removeprefix("numpy."), vars(sys.modules[module])
    names = set(members["__all__"]).difference(_IMPURE.split())
    functions = {name: members.get(name) for name in names}
    return {
        id(function): folding(
            function, recorder(function, f"{prefix}.{name}", _count(module, name))
        )
        for name, function in sorted(functions.items())
        if callable(function) and not isinstance(function, type | np.ufunc)
    }


def _count(module: str, name: str) -> int:
    if module.endswith(".fft"):
        return 1
    return next((count for count, names in _STATIC.items() if name in names.split()), 0)


def recorder_of(function: object) -> Recorder | None:
    """A module that has not been imported cannot have given `function`, so none is imported."""
    if found := _NUMPY_RECORDERS.get(id(function)):
        return found
    if callable(function):
        for module in MODULES:
            count = len(getattr(sys.modules.get(module), "__all__", ()))
            if count and (found := _module_recorders(module, count).get(id(function))):
                return found
    return None


def may_be_written_in_numpy(function: object) -> bool:
    """The other modules, and the functions in `_STATIC`, leave their work to C."""
    if type(function) is not FunctionType:
        return False
    module = str(function.__module__)
    is_listed = module.startswith(("scipy.signal.", "scipy.special."))
    return is_listed and not _count(module, function.__name__)


@functools.cache
def method_recorder(name: str) -> Recorder | None:
    """The recorder of a method of arrays and of NumPy's scalars."""
    in_place = name in _METHODS_IN_PLACE.split()
    if not in_place and name not in _METHODS.split():
        return METHODS.get(name)

    @functools.wraps(getattr(np.ndarray, name))
    def call(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(a, name)(*args, **kwargs)

    hosted = recorder(call, name, int(name in _NUMPY[1].split()), in_place=in_place)
    return preferring(METHODS.get(name), hosted)


_MARK = "__fusewright_host__"

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def host(fn: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Declare that `fn` is pure: it changes nothing, and equal arguments give equal results.

    A jitted function then calls it as it is, on real arrays, between its kernels. It may do what
    cannot be traced, such as branch on values or call any library. It is also called, once more,
    whenever its caller is traced.
    """
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(host(fn.__func__))
    if not callable(fn):
        raise TypeError(f"host takes a function, not an object of type {type(fn).__name__}")

    @functools.wraps(fn)
    def declared(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        # `%autoreload` replaces a function's attributes, but not its closure.
        return declared.__wrapped__(*args, **kwargs)

    # It names its code, since `functools.wraps` copies attributes to functions that may be impure.
    vars(declared)[_MARK] = declared.__code__  # type: ignore[attr-defined]
    return declared


def is_declared(function: object) -> bool:
    return type(function) is FunctionType and vars(function).get(_MARK) is function.__code__
