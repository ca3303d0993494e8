"""Whether a region pays for its call, by the prices of `budget`. No clock is read."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any, NamedTuple

from fusewright import budget
from fusewright.frontends.numpy.effort import limit_sizes, sampled_ops
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import Fusion, ops

# In microseconds, of a warm call.
_CALL = 0.5  # More than it takes to decline, since the guards run in any case.
_GUARD = 0.015
_HOST_OP = 2.5  # More than NumPy's own call, with the kernel that it cuts off.
_KERNEL = 0.15
_SAVED_SHARE = 0.5  # Of the time that NumPy spends on elements.

# NumPy mostly does these within another call, or lazily.
_FREE = ops.full, ops.cast, ops.forbid, Fusion.add_output
_NO_GAIN = *_FREE, ops.host_call
_CUTS = ops.reduce, ops.matmul, ops.welford, ops.arg_reduce, ops.grouped_reduce
_MAX_GROWTH = 1 << 12


class Worth(IntEnum):
    NO_ARRAYS = 1  # It computes with none.
    TOO_LITTLE = 2  # NumPy is quicker at these sizes.
    PAYS = 3


class _Balance(NamedTuple):
    """Time that a call saves: whatever the sizes are, and in proportion to them."""

    fixed: float
    growing: float
    has_arrays: bool


def worth_of(trace: Trace) -> Worth:
    """The trace then assumes that its arrays stay about as large as the answer needs."""
    if trace.tape.is_bare():
        return Worth.TOO_LITTLE if trace.tape.has_effects else Worth.NO_ARRAYS
    if trace.is_on_gpu:
        return Worth.PAYS
    fixed, growing, has_arrays = _balance(trace)
    if not has_arrays:  # It would be retired, and then cost nothing.
        fixed -= _CALL + _GUARD * len(trace.guards.checks)
    if fixed + growing > 0:
        return Worth.PAYS
    if growing and has_arrays:
        limit_sizes(trace, min(math.ceil(-fixed / growing), _MAX_GROWTH))
    return Worth.TOO_LITTLE if has_arrays else Worth.NO_ARRAYS


def may_come_to_pay(trace: Trace, worth: Worth) -> bool:
    """Whether a region that does not pay might do so with other sizes."""
    if all(function in _NO_GAIN for function, _, _ in sampled_ops(trace.tape)):
        return False
    return worth is not Worth.NO_ARRAYS or any(map(_has_one_element, trace.memory.roots))


def _has_one_element(array: Any) -> bool:
    return bool(array.shape) and all(type(size) is int and size <= 1 for size in array.shape)


def _balance(trace: Trace) -> _Balance:
    fixed, growing, has_arrays = trace.spared - _CALL, 0.0, False
    for function, elements, count in sampled_ops(trace.tape):
        has_arrays |= elements > 1
        if function is ops.host_call:
            fixed -= count * _HOST_OP
        elif function not in _FREE:
            fixed += count * (budget.NUMPY_CALL if elements > 1 else budget.SCALAR_CALL)
            fixed -= count * _KERNEL * (function in _CUTS)
            growing += count * elements * budget.ELEMENT * _SAVED_SHARE
    return _Balance(fixed, growing, has_arrays)
