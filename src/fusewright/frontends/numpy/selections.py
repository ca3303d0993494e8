"""`x[mask]`, put off for as long as possible.

An elementwise op commutes with a selection. So in `z[m] = z[m] ** 2 + c[m]` each op is recorded on
the whole arrays, and the assignment is a `where`. Only a selection that is used in some other way
is really made, by a host op.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.library import host
from fusewright.frontends.numpy.library.operands import is_number
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.tape import Value
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.dtypes import kind_of


class Selection(Array):
    """It has none of an `Array`'s fields, and becomes a plain one when any is asked for."""

    __slots__ = ()

    def __init__(self, trace: Trace, whole: Array, mask: Value) -> None:
        self.proxy = None
        trace.selections[self] = whole, mask
        self.origin = trace  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        trace: Any = self.origin
        whole, mask = trace.selections.pop(self)
        try:
            made = host.probe(trace, operator.getitem, "getitem", [whole, Array.of(mask)], {})
        except Abandon as signal:
            raise trace.abandon(signal) from None
        made.proxy = self.proxy
        self.__class__ = Array  # type: ignore[assignment]
        for field in dataclasses.fields(Array):
            setattr(self, field.name, getattr(made, field.name))
        return getattr(self, name)


def select(trace: Trace, x: Any, mask: Any) -> Selection | None:
    if not _is_mask_of(mask, x):
        return None
    return Selection(trace, Array.of(x.read(trace.tape)), mask.read(trace.tape))


def assign(trace: Trace, x: Any, mask: Any, source: Any) -> bool:
    """Record `x[mask] = source`, if that is a selection by the same mask."""
    if type(source) is not Selection or not _is_mask_of(mask, x):
        return False
    tape, (whole, chosen) = trace.tape, trace.selections[source]
    if not tape.are_equal(chosen, mask.read(tape)) or not np.can_cast(
        whole.dtype, x.dtype, "same_kind"
    ):
        return False
    x.write(tape, tape.where(chosen, tape.cast(whole.read(tape), x.dtype), x.read(tape)))
    return True


def apply(trace: Trace, recorder: Recorder, operands: Sequence[Any]) -> Array | None:
    """Record an elementwise op if its operands are numbers and selections by one mask."""
    pending = [trace.selections[x] for x in operands if type(x) is Selection]
    others = [x for x in operands if type(x) is not Selection]
    are_single = all(is_number(x) or (type(x) is Array and x.is_scalar) for x in others)
    if not pending or not are_single:
        return None
    mask = pending[0][1]
    if not all(trace.tape.are_equal(mask, other) for _, other in pending):
        return None
    wholes = [trace.selections[x][0] if type(x) is Selection else x for x in operands]
    result = recorder(trace, *wholes)
    # An operator in place gives its first operand.
    return operands[0] if result is wholes[0] else Selection(trace, result, mask)


def _is_mask_of(mask: Any, x: Any) -> bool:
    are_arrays = type(mask) is Array and type(x) is Array and kind_of(x.dtype) in "biufc"
    return are_arrays and mask.dtype == bool and mask.ndim > 0 and mask.shape == x.shape
