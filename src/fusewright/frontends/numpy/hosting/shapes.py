"""The shapes that a host op's results are expected to have in later calls.

The program checks them, so a wrong guess costs a trace and never a result. An extent that cannot be
guessed is *measured*: each call takes it from the result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.tape import Shape, Value
from fusewright.frontends.numpy.record.trace import Trace


def integers_in(operands: Sequence[Value]) -> list[Any]:
    """The sizes of a call's arrays, and its integers."""
    lifted = [x.ref for x in operands if x.is_lifted and type(x.ref) is Size]
    return [*(size for x in operands for size in x.shape), *lifted]


def of_values(trace: Trace, examples: Sequence[Shape]) -> list[Shape]:
    """For a call whose results' shapes may depend on the elements of its operands."""
    if trace.is_on_gpu:
        return list(examples)
    table = trace.numbers.table
    return [tuple(sizes.measured(table, size) for size in shape) for shape in examples]


def of_shapes(trace: Trace, operands: Sequence[Value], examples: Sequence[Shape]) -> list[Shape]:
    """For a call whose results' shapes follow from those of its operands, and its integers."""
    given = integers_in(operands)
    if not sizes.is_symbolic(given):
        return list(examples)
    totals = [math.prod(x.shape) for x in operands if len(x.shape) > 1]
    guessed = [[_guess(size, given, totals) for size in shape] for shape in examples]
    if not any(size is None for shape in guessed for size in shape):
        return list(map(tuple, guessed))
    if trace.is_on_gpu or not trace.symbolic:
        sizes.specialize(given)
        return list(examples)
    table = trace.numbers.table
    return [
        tuple(sizes.measured(table, n) if x is None else x for x, n in zip(*pair, strict=True))
        for pair in zip(guessed, examples, strict=True)
    ]


def _guess(example: int, *candidates: Sequence[Any]) -> Any:
    """Several may fit the example. They are then assumed equal, so any of them will do."""
    if example < 2:
        return example
    for group in candidates:
        if fitting := [size for size in group if sizes.example(size) == example]:
            sizes.assume(all(size == fitting[0] for size in fitting))
            return sizes.extent(sizes.current(fitting[0]))
    return None
