"""The functions that read or write through a mask, as `x[mask]` does: see `arrays.selections`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import selections
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import (
    ABSENT,
    DType,
    Operand,
    fits,
    is_number,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.reductions import reduce
from fusewright.frontends.numpy.library.registry import records
from fusewright.frontends.numpy.record import checks, guesses
from fusewright.frontends.numpy.record.tape import Value
from fusewright.frontends.numpy.record.trace import Trace

_BOOL = np.dtype(bool)


def _as_mask(trace: Trace, mask: Operand, x: Operand) -> Value:
    """These take any array of the same size, and ask whether its elements are zero."""
    are_arrays = all(isinstance(each, Array) and each.shape for each in (mask, x))
    if not are_arrays or mask.shape != x.shape or mask.dtype.kind not in "biu" or trace.is_on_gpu:
        raise Abandon("uses a mask of another shape or type")
    return load(trace, mask, _BOOL)


def _converts_safely(source: Operand, dtype: DType) -> bool:
    if isinstance(source, Array):
        return bool(np.can_cast(source.dtype, dtype))
    if not is_number(source):
        return False
    return fits(source, dtype) and np.result_type(traced_value(source), dtype) == dtype


@records(np.extract, folds=True)
def _extract(trace: Trace, condition: Operand, arr: Operand) -> Any:
    return selections.select(trace, arr, Array.of(_as_mask(trace, condition, arr)))


@records(np.putmask)
def _putmask(trace: Trace, a: Operand, mask: Operand, values: Operand) -> None:
    chosen = _as_mask(trace, mask, a)
    is_aligned = not isinstance(values, Array) or values.shape in ((), a.shape)
    if not (is_aligned and _converts_safely(values, a.dtype) and _is_apart(a, mask, values)):
        raise Abandon("passes numpy.putmask values that repeat or are converted")
    a.write_where(trace.tape, chosen, load(trace, values, a.dtype))


def place_selection(trace: Trace, args: list[Any]) -> Any:
    """`np.place` of what the same mask has selected. `ABSENT` if it is not that."""
    if [type(x) for x in args] != [Array, Array, selections.Selection]:
        return ABSENT
    arr, mask, vals = args
    is_safe = np.can_cast(trace.selections[vals].whole.dtype, arr.dtype) and _is_apart(arr, mask)
    if is_safe and mask.shape == arr.shape and mask.dtype.kind in "biu":
        chosen = Array.of(load(trace, mask, _BOOL))
        return None if selections.assign(trace, arr, chosen, vals) else ABSENT
    return ABSENT


@records(np.place)
def _place(trace: Trace, arr: Operand, mask: Operand, vals: Operand) -> None:
    tape, chosen = trace.tape, _as_mask(trace, mask, arr)
    if not (_converts_safely(vals, arr.dtype) and _is_apart(arr, mask, vals)):
        raise Abandon("passes numpy.place values that are converted")
    if not isinstance(vals, Array) or not vals.shape:
        arr.write_where(tape, chosen, load(trace, vals, arr.dtype))
        return
    # A library that has found every element valid passes one value for each.
    if not trace.guards.has_guesses or vals.size != arr.size:
        raise Abandon("passes numpy.place values that may repeat")
    is_full = reduce(trace, np.logical_and, Array.of(chosen), None).read(tape)
    if not guesses.guess(trace, is_full):
        raise Abandon("passes numpy.place values that are left over")
    checks.require(tape, is_full, True)
    arr.write(tape, tape.reshape(load(trace, vals, arr.dtype), arr.shape))


def _is_apart(target: Array, *sources: Operand) -> bool:
    """NumPy may read what it has just stored. Arguments are found to overlap only when written."""
    own = target.storage
    others = (x.storage for x in sources if isinstance(x, Array))
    return not target.is_broadcast and not any(
        x is own or (x.is_entangled and own.is_entangled) or (x.is_external and own.is_external)
        for x in others
    )
