"""All that a call does, for one set of sizes. Each array has a numbered *slot*."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusewright.compile.kernels import CompiledKernel
from fusewright.ir.dtypes import Array


class Source(NamedTuple):
    """The array in a slot, seen through some views."""

    slot: int
    views: list[Callable[[Array], Array]]


class NewArray(NamedTuple):
    slot: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


class PhaseSize(NamedTuple):
    tasks: int
    work_ns: int
    scratch_bytes: int


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: CompiledKernel
    inputs: list[int]
    outputs: list[NewArray]
    scalar_slots: bytes
    phases: list[PhaseSize]
    workspace_bytes: int
    refusals: dict[int, str]
    """Why it was not fused with an earlier step, by that step's position."""


@dataclass(frozen=True, slots=True)
class HostStep:
    name: str
    function: Callable[..., Any]
    operands: list[Source | np.generic]
    outputs: list[NewArray]
    size_arguments: list[list[int]]
    """For each axis of each output, the position of the argument that is its size, or -1."""


@dataclass(frozen=True, slots=True)
class Plan:
    slot_count: int
    """The inputs are in the first slots."""
    steps: list[Launch | HostStep]
    dead: list[list[int]]
    """For each step, the slots that nothing needs after it."""
    writes: list[tuple[Source, Source]]
    """Where in the inputs to copy what, once every step has succeeded."""
    outputs: list[Source]
