"""Checks the promise that `planning.staging` makes, from what the steps declare."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.compile.program import steps as ir
from fusewright.compile.program.views import Buffer
from fusewright.ir.core.nodes import Effect


def first_store(steps: Sequence[ir.Step], inputs: Iterable[Buffer]) -> int:
    """The position of the first step that stores into an input, or else their number."""
    given = set(inputs)
    stores = (at for at, step in enumerate(steps) if not given.isdisjoint(step.stores))
    return next(stores, len(steps))


def verify_stores(steps: Sequence[ir.Step], inputs: Iterable[Buffer]) -> None:
    """Once an input has been stored into, nothing fails and nothing is compiled."""
    first = first_store(steps, inputs)
    prepared = {step.launch for step in steps[:first] if isinstance(step, ir.Prepare)}
    for step in steps[first + 1 :]:
        if isinstance(step, ir.Launch):
            assert step in prepared, "a kernel may be compiled after a store"
        assert step.effect is Effect.PURE, f"a {type(step).__name__} may fail after a store"
