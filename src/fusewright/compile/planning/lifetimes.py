"""The buffer pass: each buffer is released after its last use, inside loops and outside.

A buffer has one holder from the step that makes it. A step that *takes* it inherits that hold if
nothing needs the buffer afterwards, and is given one of its own otherwise. So an update finds that
it is the only holder, and works in place, just when no one could see the difference.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from fusewright.compile.program.steps import Compound, Exit, For, Hold, Release, Step
from fusewright.compile.program.views import Buffer, Home


def with_lifetimes(
    steps: Sequence[Step], held: Iterable[Buffer], passed_on: Sequence[Buffer] = ()
) -> list[Step]:
    """The steps start with a hold on each of `held`, and end with one on each of `passed_on`."""
    reads = [dict.fromkeys(step.reads) for step in steps]
    last = {buffer: at for at, buffers in enumerate(reads) for buffer in buffers}
    last.update(dict.fromkeys(passed_on, len(steps)))
    alive = dict.fromkeys(_counted(held))
    result: list[Step] = []

    def hand_over(buffers: Iterable[Buffer], at: int, still_read: Collection[Buffer]) -> None:
        for buffer in _counted(buffers):
            if buffer in alive and last[buffer] == at and buffer not in still_read:
                del alive[buffer]
            else:
                result.append(Hold(buffer))

    def release(buffers: Iterable[Buffer], at: int) -> None:
        for buffer in buffers:
            if buffer in alive and last.get(buffer, -1) <= at:
                del alive[buffer]
                result.append(Release(buffer))

    release(list(alive), -1)
    for at, step in enumerate(steps):
        hand_over(step.takes, at, set(step.inner_reads) if isinstance(step, For) else ())
        result.append(_inside(step))
        alive.update(dict.fromkeys(_counted(step.makes)))
        if not any(isinstance(x, Exit) for x in steps[at : at + 2]):  # That releases them all.
            release([*reads[at], *step.makes], at)
    hand_over(passed_on, len(steps), ())
    return result


def _inside(step: Step) -> Step:
    if isinstance(step, For):
        following = [carry.following for carry in step.carries]
        return dataclasses.replace(step, body=with_lifetimes(step.body, step.makes, following))
    if isinstance(step, Compound):
        return dataclasses.replace(step, body=with_lifetimes(step.body, ()))
    return step


def _counted(buffers: Iterable[Buffer]) -> list[Buffer]:
    return [buffer for buffer in buffers if buffer.home is not Home.STACK]
