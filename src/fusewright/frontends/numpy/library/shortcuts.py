"""Quicker ways to record the calls that the body of a loop makes thousands of times.

Each records what the general recorder would, and leaves it every case but the plain one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays import Array, Storage
from fusewright.frontends.numpy.library.operands import load
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.tape import Value
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir import ops

_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide


def remembering(ufunc: np.ufunc, general: Recorder) -> Recorder:
    """For an operator. If operands of some forms made one op before, others like them will too."""
    name = ufunc.__name__

    def record(trace: Trace, left: Any, right: Any) -> Any:
        tape = trace.tape
        if tape.extents:  # To hash one would pin it.
            return general(trace, left, right)
        key = name, _form(left), _form(right)
        if model := trace.models.get(key):
            shape, dtype = model.shape, model.dtype
            refs = load(trace, left, dtype).ref, load(trace, right, dtype).ref
            value = tape.record(shape, dtype, ops.elementwise, name, *refs)
            storage = Storage(is_layout_known=model.storage.is_layout_known)
            return Array(storage, shape, dtype, model.strides, model.is_scalar, _value=value)
        result = general(trace, left, right)
        if None not in key and all(_is_plain_operand(x, result) for x in (left, right)):
            storage = Storage(is_layout_known=result.storage.is_layout_known)
            trace.models[key] = Array(
                storage, result.shape, result.dtype, result.strides, result.is_scalar
            )
        return result

    return record if ufunc in _ARITHMETIC else general


def _form(x: Any) -> Any:
    if type(x) is Array:
        return x.dtype, x.shape, x.strides, x.is_scalar, x.storage.is_layout_known
    return type(x) if type(x) is float or type(x) is int else None


def _is_plain_operand(x: Any, result: Array) -> bool:
    """Whether it went into the op as it is, with no cast and no new axis."""
    is_fused = result.dtype.kind in "iufc"
    return is_fused and (type(x) is not Array or (x.dtype, x.ndim) == (result.dtype, result.ndim))


def element(trace: Trace, x: Array, index: Any) -> Array | None:
    """`x[i, j]`, of a whole array whose contents are not known."""
    positions = index if type(index) is tuple else (index,)
    if x.origin or len(positions) != len(x.shape) or x.storage.known_input:
        return None
    for position, extent in zip(positions, x.shape, strict=True):
        if not (type(position) is type(extent) is int and -extent <= position < extent > 1):
            return None
    tape = trace.tape
    value: Value = x.read(tape)
    for axis in reversed(range(len(positions))):
        ref = tape.lift(positions[axis] % x.shape[axis])
        value = tape.record(x.shape[:axis], x.dtype, ops.select, value.ref, axis, ref)
    return Array(Storage(), (), x.dtype, (), is_scalar=True, _value=value)
