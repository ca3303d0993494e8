"""CuPy arrays among a call's. They are traced as their shadows, and choose the CUDA back end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fusewright.errors import FusewrightError
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import IsArray
from fusewright.runtime.shadows import Shadow, shadow_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.arrays.arrays import Array, Input


def enter(guards: Guards, array: Any, name: str) -> Shadow:
    """Guard on the form and the device of a CuPy array, and return its shadow."""
    parts = {".dtype": array.dtype, ".shape": array.shape, ".strides": array.strides}
    facts = {**parts, ".data.device_id": array.data.device_id}.items()
    tests = [f"type({name}) is {guards.constant(type(array))}"]
    tests += [f"{name}{part} == {guards.constant(value)}" for part, value in facts]
    guards.add(IsArray(name, " and ".join(tests), type(array), parts))
    return shadow_of(array)


def as_ndarray(guards: Guards, source: Input) -> str:
    """An expression for the array, or for its shadow, to tell where it lies in memory."""
    return guards.call(shadow_of, source.name) if isinstance(source.array, Shadow) else source.name


def with_elements(value: Any) -> Any:
    """For a shadow, a copy of its array. That waits for the GPU."""
    return value.original.get() if isinstance(value, Shadow) else value


def device_of(roots: Iterable[Array]) -> int | None:
    """The number of the GPU that has the arrays which the trace reads, or None for the CPU.

    If it reads none, as `zeros_like` does not, the others say where its results belong.
    """
    inputs = [root.storage.input for root in roots if root.storage.input]
    arrays: list[Any] = [x.array for x in inputs if x.value is not None]
    arrays = arrays or [x.array for x in inputs if isinstance(x.array, Shadow)][:1]
    devices = (x.original.data.device_id if isinstance(x, Shadow) else None for x in arrays)
    first, *others = dict.fromkeys(devices) or [None]
    if others:
        names = ["the CPU" if device is None else f"GPU {device}" for device in (first, *others)]
        raise FusewrightError(
            f"the arrays of one call are on different devices: {' and '.join(names)}. "
            f"Move them to one, with `cupy.asarray`"
        )
    return first
