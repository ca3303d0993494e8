"""Finds the steps that only repeat earlier ones, as the layers of a model do."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from fusewright.report import wording
from fusewright.report.outline import Step

_MAX_UNFOLDED = 24
_MIN_FOLDED = 6
_MAX_PERIODS_TRIED = 16


@dataclass(frozen=True, eq=False, slots=True)
class Fold:
    """`steps` are the `model`, which comes just before them, several times over."""

    model: Sequence[Step]
    steps: Sequence[Step]

    @property
    def label(self) -> str:
        return _range(self.steps)

    @property
    def title(self) -> str:
        times = wording.count(len(self.steps) // len(self.model), "more time")
        noun = "steps" if len(self.model) > 1 else "step"
        return f"{noun} {_range(self.model)}, {times}"

    @property
    def bytes_moved(self) -> int:
        return sum(step.bytes_moved for step in self.steps)


def folded(steps: Sequence[Step]) -> list[Step | Fold]:
    """A short list is left as it is."""
    if len(steps) <= _MAX_UNFOLDED:
        return list(steps)
    numbers: dict[Hashable, int] = {}
    keys = [numbers.setdefault(_key(step), len(numbers)) for step in steps]
    items: list[Step | Fold] = []
    at = 0
    while at < len(steps):
        period, repeated = _longest_repeat(keys, at)
        if repeated < _MIN_FOLDED:
            period, repeated = 1, 0
        items += (model := steps[at : at + period])
        items += [Fold(model, steps[at + period :][:repeated])] if repeated else []
        at += period + repeated
    return items


def _key(step: Step) -> Hashable:
    return step.kernel, step.title, *step.places, step.bytes_moved


def _longest_repeat(keys: list[int], start: int) -> tuple[int, int]:
    """A period, and how many of the keys after the first one repeat it."""
    periods = (at - start for at in range(start + 1, len(keys)) if keys[at] == keys[start])
    best = 1, 0
    for period in itertools.islice(periods, _MAX_PERIODS_TRIED):
        end = start + period
        while keys[end : end + period] == keys[start : start + period]:
            end += period
        best = max(best, (period, end - start - period), key=lambda pair: pair[1])
    return best


def _range(steps: Sequence[Step]) -> str:
    return f"{steps[0].label} to {steps[-1].label}" if len(steps) > 1 else steps[0].label
