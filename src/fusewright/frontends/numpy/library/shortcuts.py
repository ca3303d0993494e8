"""Records a call again without its recorder, as the body of a loop needs thousands of times.

The first time that a place in the user's code makes a call on operands of some forms, the recorder
runs, and the ops that it leaves on the tape become a `Model`. The next such call only copies them,
with its own operands and numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.arrays import Array, Storage
from fusewright.frontends.numpy.cuts import cut, put
from fusewright.frontends.numpy.journal import Form, Shape, Value
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.script import Symbol
from fusewright.frontends.numpy.tape import Tape
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir import ops

NUMBERS = frozenset({int, float, np.float64})
"""The types of those that may change from one use of a model to the next."""

# These have no effects, and their numbers are all given.
_REPEATABLE = {ops.elementwise, ops.cast, ops.broadcast, ops.full, cut, put}

Mark = tuple[int, int, int]


class Model(NamedTuple):
    tokens: list[int]
    shapes: list[Shape]
    operands: Callable[[Sequence[int], int], Sequence[int]] | None
    """From those of the call, and the position of the first op. None if they are the same."""
    number: Callable[[Any], Any]
    """Makes the call's number what the tape keeps, or gives None if the model does not hold."""
    form: Form

    def record(self, tape: Tape, refs: Sequence[int], numbers: Sequence[Any]) -> int:
        if self.operands:
            refs = self.operands(refs, len(tape.tokens))
        return tape.repeat(self.tokens, self.shapes, refs, numbers)


def mark(tape: Tape) -> Mark:
    return len(tape.tokens), len(tape.operands), len(tape.numbers)


def learn(
    tape: Tape, start: Mark, result: Value | None, refs: Sequence[int], numbers: Sequence[Any]
) -> Model | None:
    """The ops since `start`, if they made `result` of just these operands and numbers, in order.

    Any input that they read besides must be one that every use of the model reads too.
    """
    first = start[0]
    tokens, operands = tape.tokens[first:], tape.operands[start[1] :]
    kinds = [tape.kinds[token] for token in tokens]
    if not kinds or not result or result.is_lifted or result.ref != len(tape.tokens) - 1:
        return None
    if len(tape.numbers) - start[2] != len(numbers) or not set(refs) <= set(operands):
        return None
    if any(kind.pattern[0] not in _REPEATABLE for kind in kinds):
        return None
    if any(0 <= x < first and x not in refs for x in operands):
        return None
    lifted = [x for kind in kinds for x in kind.pattern if type(x) is Form and x.units is None]
    number = _converter(lifted[0].dtype if lifted else np.dtype(np.int64))
    if numbers and [number(numbers[0]), *numbers[1:]] != tape.numbers[start[2] :]:
        return None
    arrange = None
    if kinds[1:] or operands != list(refs):
        if len(set(refs)) < len(refs):
            return None
        fixed = [x for x in operands if x < 0]
        places = [*refs, *range(first, len(tape.tokens)), *fixed]
        arrange = functools.partial(_arranged, list(map(places.index, operands)), len(kinds), fixed)
    return Model(tokens, tape.shapes[first:], arrange, number, result.form)


def _arranged(
    picks: list[int], count: int, fixed: list[int], refs: Sequence[int], first: int
) -> list[int]:
    places = [*refs, *range(first, first + count), *fixed]
    return [places[at] for at in picks]


@functools.cache
def _converter(dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """For numbers that fit, and so take no other path through a recorder."""
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return lambda x: x if type(x) is int and low <= x <= high else None
    if dtype == np.float64:
        return lambda x: float(x) if -(2.0**53) < x < 2.0**53 else None
    if dtype.kind in "fc":
        return lambda x: dtype.type(x).item() if -6e4 < x < 6e4 else None
    return lambda x: None


def remembering(ufunc: np.ufunc, general: Recorder) -> Recorder:
    """For a call that makes a new array, element by element."""
    is_power = ufunc is np.power  # Its ops depend on the exponent.

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        tape = trace.tape
        if kwargs or len(args) != ufunc.nin or not tape.site or tape.extents:  # A hash pins those.
            return general(trace, *args, **kwargs)
        forms: list[Any] = [general, id(tape.site[0]), tape.site[1]]
        arrays, numbers = [], []
        for x in args:
            if type(x) is Array:
                arrays.append(x)
                forms += x.dtype, x.shape, x.strides, x.storage.is_layout_known, x.is_scalar
            elif type(x) in NUMBERS:
                forms += type(x), is_power and x
                numbers += [] if is_power and x in (2, 3, 4) and x is args[1] else [x]
            elif type(x) is Symbol and not x.computed and not is_power:
                forms += x, x.is_pinned
                numbers += [x.value] if x.is_pinned else []
            else:
                return general(trace, *args)
        if not arrays or numbers[1:]:
            return general(trace, *args)
        refs = [x.read(tape).ref for x in arrays]
        if known := trace.models.get(key := tuple(forms)):
            model, strides, is_layout_known = known
            kept = [model.number(numbers[0])] if numbers else numbers
            if None not in kept:
                shape, form = model.shapes[-1], model.form
                value = Value(model.record(tape, refs, kept), shape, form)
                storage = Storage(is_layout_known=is_layout_known)
                return Array(storage, shape, form.dtype, strides, not shape, _value=value)
        start = mark(tape)
        result = general(trace, *args)
        # Most calls are made once, so only the second is learnt from.
        trace.models.setdefault(key, False)
        if known is False and (model := learn(tape, start, result.plain_value(), refs, numbers)):
            trace.models[key] = model, result.strides, result.storage.is_layout_known
        return result

    return record
