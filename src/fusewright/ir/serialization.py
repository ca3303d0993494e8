"""A fusion as text. Fusions with the same text compile to the same code, in any process.

The text leaves out what only reports read, and the example's numbers. Of a host call's function it
has all that the compiler looks at: what it declares, and which others it equals.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fusewright.codec import Codec
from fusewright.ir import products
from fusewright.ir.core import reducers
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.op_table import OPS

_CODEC = Codec(
    lambda kind: kind.__module__.startswith("fusewright.ir.core") and kind is not reducers.Reducer,
    {"places": tuple, "labels": dict, "examples": dict},
)

_ROWS: dict[str, object] = {
    **OPS,
    **{
        f"{title} {reducer.name}": reducer
        for title, table in {
            "reduce": reducers.REDUCERS.values(),
            "locate": reducers.ARG_REDUCERS.values(),
            "scan": reducers.RUNNING.values(),
            "search": reducers.SEARCHES.values(),
            "": (reducers.RECURRENCE, reducers.WELFORD, products.DOT, products.ONLINE_SOFTMAX),
        }.items()
        for reducer in table
    },
}
_NAMES = {id(row): name for name, row in _ROWS.items()}


class Serialized(NamedTuple):
    text: str
    foreign: list[Any]
    """What the text only points to: rows of the op table, reducers and functions."""
    is_complete: bool
    """Whether the text names or describes all of those."""

    @classmethod
    def parse(cls, text: str) -> Serialized:
        """For a complete text that has no host call."""
        return cls(text, [_ROWS[name] for name in json.loads(text.partition("\n")[0])], True)

    def build(self) -> Fusion:
        """A new fusion at each call."""
        fusion: Fusion = _CODEC.decode(json.loads(self.text.partition("\n")[2]), self.foreign)
        return fusion


def serialize(fusion: Fusion) -> tuple[Serialized, list[Any]]:
    """Also gives the fusion's nodes, in an order that the text determines."""
    data, nodes, foreign = _CODEC.encode(fusion)
    firsts: dict[Hashable, int] = {}

    def describe(at: int, function: Callable[..., Any]) -> list[int]:
        callee = Callee.of(function)
        first = firsts.setdefault(function, at) if callee.is_pure else at
        declared = callee.is_pure, callee.in_place, callee.ends_with_token, callee.has_dynamic_shape
        return [first, *map(bool, declared)]

    names = [
        _NAMES.get(id(x)) or (describe(at, x) if callable(x) else None)
        for at, x in enumerate(foreign)
    ]
    text = "\n".join(json.dumps(x, separators=(",", ":")) for x in (names, data))
    return Serialized(text, foreign, None not in names), nodes
