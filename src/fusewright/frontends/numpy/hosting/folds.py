"""Calls that need no host op, as their operands are a few integers made of shapes and constants.

The result of `np.delete(np.array(x.shape), axis)` can then be a shape, or decide a branch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import comes_from_arrays
from fusewright.frontends.numpy.python.inspection import ABSENT
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.known import MAX_ELEMENTS
from fusewright.frontends.numpy.record.trace import Trace

_Form = tuple[tuple[int, ...], np.dtype[Any]] | None


def fold(
    trace: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The result of a call that writes to nothing, or `ABSENT` if it has to be a host op."""
    others = [x for x in args if type(x) is not Array]
    arrays = [x for x in args if type(x) is Array]
    if comes_from_arrays([*others, *kwargs.values()]) or not (arrays and all(map(_is_few, arrays))):
        return ABSENT
    given, forms = [], list[_Form]()
    for x in args:
        if type(x) is Array:
            if (elements := trace.elements(x.read(trace.tape))) is None:
                return ABSENT
            forms.append((sizes.specialize(x.shape), x.dtype))
            given.append(tuple(elements))
        else:
            forms.append(None)
            given.append(x)
    call = functools.partial(_call, function, forms, trace.concrete(kwargs))
    try:
        return trace.evaluate(call, *given)
    except _GivesView:
        return ABSENT


def _is_few(x: Array) -> bool:
    is_small = math.prod(sizes.examples(x.shape)) <= MAX_ELEMENTS and not sizes.is_symbolic(x.shape)
    is_by_rows = is_small and x.storage.is_layout_known and x.is_contiguous
    return x.dtype.kind == "i" and is_by_rows and not x.is_scalar


class _GivesView(Exception):
    pass


def _call(
    function: Callable[..., Any], forms: list[_Form], kwargs: dict[str, Any], *given: Any
) -> Any:
    args = [
        np.array(x, form[1]).reshape(form[0]) if form else x
        for x, form in zip(given, forms, strict=True)
    ]
    result = function(*args, **kwargs)
    arrays = [x for x in args if type(x) is np.ndarray]
    for part in result if isinstance(result, tuple | list) else [result]:
        if type(part) is np.ndarray and any(np.may_share_memory(part, x) for x in arrays):
            raise _GivesView
    return result
