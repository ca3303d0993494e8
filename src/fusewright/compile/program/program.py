"""A whole program, and its steps as a `Graph` whose values are buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusewright.compile.program.steps import HostCall, Launch, Step
from fusewright.compile.program.views import Buffer
from fusewright.ir import DType, Fusion, HostOp, Scalar
from fusewright.ir.arrays import bind_symbols
from fusewright.ir.core.layout import has_element_strides
from fusewright.ir.core.scalar import Symbols

if TYPE_CHECKING:
    from fusewright.segment import Segment


class StepGraph:
    """A buffer is defined by the steps that make it or store into it, and is used by the others
    that read it."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._definitions: dict[Buffer, list[Step]] = defaultdict(list)
        self._uses: dict[Buffer, list[Step]] = defaultdict(list)
        for step in steps:
            for buffer in self.inputs(step):
                self._uses[buffer].append(step)
            for buffer in self.outputs(step):
                self._definitions[buffer].append(step)

    def definitions(self, value: Buffer) -> Sequence[Step]:
        return self._definitions.get(value, ())

    def uses(self, value: Buffer) -> Sequence[Step]:
        return self._uses.get(value, ())

    def touching(self, value: Buffer) -> list[Step]:
        return [*self.definitions(value), *self.uses(value)]

    def inputs(self, expr: Step) -> Sequence[Buffer]:
        return [x for x in expr.reads if x not in expr.stores]

    def outputs(self, expr: Step) -> Sequence[Buffer]:
        return [*expr.makes, *expr.stores]


class Part(NamedTuple):
    """The steps that a segment or an op with no kernel has become. Only reports read this."""

    origin: Segment | HostOp
    steps: list[Step]


@dataclass(eq=False, slots=True)
class Program:
    """All that a call of a fusion does. It serves the calls that meet the fusion's assumptions."""

    fusion: Fusion
    inputs: list[Buffer]
    steps: list[Step]
    unaligned: set[int]
    """The positions of the inputs whose strides are not whole elements."""
    parts: list[Part]
    commits: list[Launch]
    """The last kernels, which store what has changed in the staged inputs."""

    @property
    def timed(self) -> list[object]:
        """What each clock of a profile is for: a launch, or the op of a host call."""
        steps = (x for x in self.steps if isinstance(x, Launch | HostCall))
        return [x.op if isinstance(x, HostCall) else x for x in steps]

    def serves(self, arguments: Sequence[Any]) -> bool:
        is_alike = unaligned_among(arguments) == self.unaligned
        return is_alike and self.fusion.shapes.holds(symbols_of(self.fusion, arguments))


def stride_symbol(fusion: Fusion, position: int, axis: int) -> Scalar:
    """For a stride in bytes of an unaligned argument. Every plan gets the same symbol."""
    key = position, axis
    if key not in fusion.byte_strides:
        fusion.byte_strides[key] = Scalar(fusion, DType.INT64)
    return fusion.byte_strides[key]


def symbols_of(fusion: Fusion, arguments: Sequence[Any]) -> Symbols:
    """Their values in a call."""
    strides = {x: arguments[at].strides[axis] for (at, axis), x in fusion.byte_strides.items()}
    return {**bind_symbols(fusion, arguments), **strides}


def unaligned_among(arguments: Sequence[Any]) -> set[int]:
    arrays = (x for x in arguments if isinstance(x, np.ndarray))
    return {at for at, array in enumerate(arrays) if not has_element_strides(array)}
