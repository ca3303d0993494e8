"""A program as a function of its numbers and its arrays. Each set of sizes is still planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.ir import Scalar
from fusewright.ir.core.dtypes import Array
from fusewright.ir.core.scalar import words_of
from fusewright.runtime.program import Program
from fusewright.runtime.resizing import bind_resizable


def bind(program: Program, values: Sequence[Any]) -> Callable[..., list[Array] | None]:
    """Returns `run(numbers, *arrays)`, which gives None if the program does not serve the call.

    `numbers` is a `bytes` with the `words` of each scalar argument.
    """
    arguments, measured = program.fusion.arguments, program.fusion.shapes.measured
    examples = {x: value for x, value in zip(arguments, values, strict=True) if x in measured}
    groups = [[at] for at, x in enumerate(arguments) if x in measured]
    bound: dict[Any, Callable[..., list[Array]]] = {}

    def plan(numbers: bytes, arrays: Sequence[Array]) -> Callable[..., list[Array]] | None:
        given, rest, start = [], iter(arrays), 0
        for x in arguments:
            if not isinstance(x, Scalar):
                given.append(next(rest))
                continue
            given.append(examples.get(x, np.frombuffer(numbers, x.dtype.numpy, 1, start).item()))
            start += 8 * words_of(x.dtype)
        if not program.serves(given):
            return None
        return bind_resizable(program, given, groups, 2, None) if groups else program.bind(given)

    def run(numbers: bytes, *arrays: Array) -> list[Array] | None:
        key = numbers, *((x.shape, x.strides) for x in arrays)
        if key not in bound:
            if not (made := plan(numbers, arrays)):
                return None
            bound[key] = made
        return bound[key](*arrays)

    return run
