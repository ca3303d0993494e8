"""Runs a fusion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fusewright.ir import Fusion, Scalar
from fusewright.ir.dtypes import Array
from fusewright.ir.evaluate import evaluate


class RunFailure(Exception):
    """An index was out of range or a host op raised. No argument has been written."""


class Program:
    def __init__(self, fusion: Fusion, schedule: Callable[[Fusion], object] | None = None) -> None:
        self.fusion = fusion

    def bind(self, values: Sequence[Any]) -> Callable[..., list[Array]]:
        numbers = [v if isinstance(i, Scalar) else None for i, v in zip(self.fusion.inputs, values)]

        def call(*arrays: Array) -> list[Array]:
            given = iter(arrays)
            try:
                return evaluate(self.fusion, [next(given) if n is None else n for n in numbers])
            except IndexError as error:
                raise RunFailure from error

        return call
