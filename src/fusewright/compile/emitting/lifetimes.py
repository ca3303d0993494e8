"""The buffer pass: each buffer is released after its last use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.compile.program.steps import Exit, Release, Step
from fusewright.compile.program.views import Buffer


def with_lifetimes(steps: Sequence[Step], held: Iterable[Buffer]) -> list[Step]:
    """The steps start with the buffers that are `held`."""
    last = {buffer: at for at, step in enumerate(steps) for buffer in step.reads}
    alive = dict.fromkeys(held)
    result: list[Step] = []

    def release(buffers: Iterable[Buffer], at: int) -> None:
        for buffer in buffers:
            if buffer in alive and last.get(buffer, -1) <= at:
                del alive[buffer]
                result.append(Release(buffer))

    release(list(alive), -1)
    for at, step in enumerate(steps):
        result.append(step)
        alive.update(dict.fromkeys(step.makes))
        if not any(isinstance(x, Exit) for x in steps[at : at + 2]):  # That releases them all.
            release([*step.reads, *step.makes], at)
    return result
