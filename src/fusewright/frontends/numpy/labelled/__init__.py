"""Objects of pandas and xarray: arrays that kernels compute, and labels that they never see.

A label, such as an index or a name, is an expression of the cache entry. So a trace holds for any
labels that agree as they did, and a call makes only the objects that leave it. For `a * b + 1`:

    x, y = a._values, b._values
    if not agree(a.index, b.index): return MISS
    if not are_one_name(a.name, b.name) is False: return MISS
    return new_series(kernels(x, y)[0], a.index, None, None)

labels       evaluates those expressions, and guards what the trace asks of them
objects      hands operators and NumPy's calls to the proxy of a labelled object
arithmetic   is pandas' own, where that differs from NumPy's
tables       is what a `Series` and a `DataFrame` have in common
series       `Series`
frames       `DataFrame`
data_arrays  `DataArray` and `Dataset`

The last four import their library, and are imported when a trace first meets one of its objects.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.labelled.labels import Labels
from fusewright.frontends.numpy.labelled.objects import Labelled

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

__all__ = ["Labelled", "check_stores", "enter", "function_for"]

_OLDEST_XARRAY = 2025, 11


def enter(sandbox: Sandbox, value: Any, name: str) -> Labelled | None:
    """The proxy for `value`, if it gets one. Nothing but its type is read until it is used."""
    if not (proxy := _proxy_class(type(value))):
        return None
    sandbox.guards.require_type(name, type(value))
    labels = sandbox.trace.memo.setdefault(Labels, Labels(sandbox))
    labels.add(name, value)
    return proxy._of(sandbox.trace, name)


def function_for(value: Any) -> Callable[..., Any] | None:
    """What to call, with the trace and the arguments, in place of a function of xarray's."""
    if _is_one_of(value, "xarray", "where") and _version("xarray") >= _OLDEST_XARRAY:
        from fusewright.frontends.numpy.labelled.data_arrays import where

        return where
    return None


def check_stores(sandbox: Sandbox) -> None:
    if labels := sandbox.trace.memo.get(Labels):
        labels.check_stores()


def _proxy_class(kind: type) -> type[Labelled] | None:
    """Older versions have other rules: pandas 2 for writes, and xarray for `attrs`."""
    if _is_one_of(kind, "pandas", "Series", "DataFrame") and _version("pandas")[0] == 3:
        from fusewright.frontends.numpy.labelled import frames, series

        return series.SeriesProxy if kind.__name__ == "Series" else frames.FrameProxy
    if _is_one_of(kind, "xarray", "DataArray", "Dataset") and _version("xarray") >= _OLDEST_XARRAY:
        from fusewright.frontends.numpy.labelled.data_arrays import DataArrayProxy, DatasetProxy

        return DataArrayProxy if kind.__name__ == "DataArray" else DatasetProxy
    return None


def _is_one_of(value: Any, library: str, *names: str) -> bool:
    declared = getattr(sys.modules.get(library), "__dict__", {})
    return any(name in declared and declared[name] is value for name in names)


def _version(library: str) -> tuple[int, ...]:
    return tuple(int(x) for x in sys.modules[library].__version__.split(".")[:2] if x.isdigit())
