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

from fusewright.frontends.common.formulas import on_tensors
from fusewright.frontends.numpy.arrays.arrays import Array, Storage
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.record.cuts import cut, put
from fusewright.frontends.numpy.record.journal import Form, Shape, Value
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape, is_barrier
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import ops

NUMBERS = frozenset({int, float, np.float64})
"""The types of those that may change from one use of a model to the next."""

# The numbers of these are all given, and recording one again changes nothing but the ops.
_REPEATABLE = {ops.elementwise, ops.cast, ops.broadcast, ops.full, ops.forbid, on_tensors, cut, put}

_SPELLED = {int, float, bool, str, type(None), np.int64, np.float64}

Mark = tuple[int, int, int]


class Model(NamedTuple):
    tokens: list[int]
    shapes: list[Shape]
    operands: Callable[[Sequence[int], int], Sequence[int]] | None
    """From those of the call, and the position of the first op. None if they are the same."""
    number: Callable[[Any], Any]
    """Makes the call's number what the tape keeps, or gives None if the model does not hold."""
    form: Form
    numbers: list[Any]
    """Those that it was learnt with."""


def mark(tape: Tape) -> Mark:
    return len(tape.tokens), len(tape.operands), len(tape.numbers)


def learn(
    tape: Tape,
    start: Mark,
    result: Value | None,
    refs: Sequence[int],
    numbers: Sequence[Any] | None,
) -> Model | None:
    """The ops since `start`, if they made `result` of just these operands and numbers, in order.

    With no `numbers`, all uses have the same. Any input that the ops read besides must be one that
    every use of the model reads too.
    """
    first = start[0]
    tokens, operands = tape.tokens[first:], tape.operands[start[1] :]
    kinds = [tape.kinds[token] for token in tokens]
    if not kinds or not result or result.is_lifted or result.ref != len(tape.tokens) - 1:
        return None
    if not set(refs) <= set(operands) or any(0 <= x < first and x not in refs for x in operands):
        return None
    lifted = [x for kind in kinds for x in kind.pattern if type(x) is Form and x.units is None]
    number = _converter(lifted[0].dtype if lifted else np.dtype(np.int64))
    if numbers is not None:
        if any(kind.pattern[0] not in _REPEATABLE for kind in kinds):
            return None
        given = [number(x) if type(x) in NUMBERS else x for x in numbers[:1]] + [*numbers[1:]]
        if given and not _are_same(given, tape.numbers[start[2] :]):
            return None
    arrange = None
    if len(kinds) > 1 or operands != list(refs):
        if len(set(refs)) < len(refs):
            return None
        fixed = [x for x in operands if x < 0]
        places = [*refs, *range(first, len(tape.tokens)), *fixed]
        picks = {x: at for at, x in reversed(list(enumerate(places)))}
        arrange = functools.partial(_arranged, [picks[x] for x in operands], len(kinds), fixed)
    return Model(
        tokens, tape.shapes[first:], arrange, number, result.form, tape.numbers[start[2] :]
    )


def _are_same(ones: list[Any], others: list[Any]) -> bool:
    """With nothing assumed of a `Size`."""
    return len(ones) == len(others) and all(
        one is other if Size in (type(one), type(other)) else one == other
        for one, other in zip(ones, others, strict=True)
    )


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


class _Call(NamedTuple):
    """The model of a call that makes a new array, and what else there is to know of that."""

    model: Model
    strides: tuple[int, ...]
    is_layout_known: bool
    is_scalar: bool

    def record(self, tape: Tape, refs: Sequence[int], numbers: Sequence[Any]) -> Array:
        (tokens, shapes, arrange, _, form, _), strides, is_layout_known, is_scalar = self
        operands = arrange(refs, len(tape.tokens)) if arrange else refs
        value = Value(tape.repeat(tokens, shapes, operands, numbers), shapes[-1], form)
        storage = Storage(is_layout_known)
        tape.extra_cost += 2
        return Array(storage, value.shape, form.dtype, strides, is_scalar, _value=value)


def _call_of(model: Model | None, x: Array) -> _Call | None:
    return model and _Call(model, x.strides, x.storage.is_layout_known, x.is_scalar)


def remembering_ufunc(ufunc: np.ufunc, general: Recorder) -> Recorder:
    """For a call that goes element by element. One of its operands may be any number."""
    is_power, count = ufunc is np.power, ufunc.nin  # The ops of a power depend on the exponent.

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        tape = trace.tape
        if kwargs or len(args) != count or not tape.site:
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
                forms += x, x.is_specialized
                numbers += [x.value] if x.is_specialized else []
            else:
                return general(trace, *args)
        if not arrays or len(numbers) > 1:
            return general(trace, *args)
        refs = [value.ref for x in arrays if not (value := x.read(tape)).is_lifted]
        if len(refs) < len(arrays):
            return general(trace, *args)
        if known := trace.models.get(key := tuple(forms)):
            if not numbers:
                return known.record(tape, refs, known.model.numbers)
            kept = known.model.number(numbers[0])
            return general(trace, *args) if kept is None else known.record(tape, refs, [kept])
        start = mark(tape)
        result = general(trace, *args)
        # Most calls are made once, so only the second is learnt from.
        model = known is False and learn(tape, start, result.plain_value(), refs, numbers)
        trace.models[key] = _call_of(model or None, result) or False
        return result

    return record


def remembering(general: Recorder) -> Recorder:
    """For any call. A model serves those whose arguments are equal but for their elements."""

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        tape, arrays = trace.tape, list[Array]()
        if not tape.site:
            return general(trace, *args, **kwargs)
        forms: list[Any] = [general, id(tape.site[0]), tape.site[1], *kwargs]
        if not _describe((*args, *kwargs.values()), forms, arrays) or not arrays:
            return general(trace, *args, **kwargs)
        if known := trace.models.get(key := tuple(forms)):
            return known.record(tape, [x.read(tape).ref for x in arrays], known.model.numbers)
        if known is not False:  # This is the first such call, or the second was not learnt from.
            trace.models.setdefault(key, False)
            return general(trace, *args, **kwargs)
        start, versions = mark(tape), [x.storage.version for x in arrays]
        result = general(trace, *args, **kwargs)
        is_pure = versions == [x.storage.version for x in arrays]
        call = is_pure and _is_new(result) and _learn_call(tape, start, result, arrays)
        trace.models[key] = call or ()
        return result

    return record


def _describe(items: Sequence[Any], forms: list[Any], arrays: list[Array]) -> bool:
    """Add all that a recorder can know of some arguments. False if there is more to know."""
    for x in items:
        if (kind := type(x)) is Array:
            storage = x.storage
            if storage.is_entangled or (storage.input and storage.known_input):
                return False
            forms += x.dtype, x.shape, x.strides, storage.is_layout_known, x.is_scalar
            arrays.append(x)
        elif kind is tuple or kind is list:
            forms += kind, len(x)
            if not _describe(x, forms, arrays):
                return False
        elif kind is Symbol and not x.computed:
            forms += x, x.is_specialized
        elif kind in _SPELLED and x == x:
            forms += kind, repr(x)
        else:
            return False
    return True


def _is_new(x: Any) -> bool:
    if type(x) is not Array or x.origin or x.is_broadcast:
        return False
    return (
        not (x.storage.input or x.storage.maybe_aliases or x.storage.version)
        and x.storage.series is None
    )


def _learn_call(tape: Tape, start: Mark, result: Array, arrays: list[Array]) -> _Call | None:
    """A model holds the ops that follow those which read the arguments, in their order."""
    values = [x.current_value() for x in arrays]
    refs = [x.ref for x in values if x and not (x.is_lifted or x.counts)]
    reads = [ref for ref in refs if ref >= start[0]]
    if len(set(refs)) < len(arrays) or reads != list(range(start[0], start[0] + len(reads))):
        return None
    kinds = [tape.kinds[token] for token in tape.tokens[start[0] :]]
    for kind in kinds[: len(reads)]:
        start = start[0] + 1, start[1] + kind.operand_count, start[2] + kind.number_count
    # A slice of a slice is taken of its root, and so depends on where the argument lies in that.
    has_cuts = any(kind.pattern[0] is cut for kind in kinds[len(reads) :])
    if (has_cuts and any(x.origin for x in arrays)) or any(map(is_barrier, kinds)):
        return None
    value = result.plain_value()
    model = None if value and value.counts else learn(tape, start, value, refs, None)
    return _call_of(model, result)
