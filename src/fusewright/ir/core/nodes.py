"""The two kinds of node. Scalars, axes and tensors are values; what makes them are exprs."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Self, TypeVar

from fusewright.graph import topo_order

if TYPE_CHECKING:
    from fusewright.ir.core.fusion import Fusion

N = TypeVar("N")

# Written out at each use, the text of stacked diamonds would double with every one.
_MAX_REPEATED_NODES = 32


class Effect(IntEnum):
    """What running an expr does besides making its outputs. Of several, the greatest counts."""

    PURE = 0
    """Nothing. It can be dropped, repeated, or merged with an equal one."""
    MAY_FAIL = 1
    """It can fail the call, so it runs even if nothing reads it. Equal ones can still be merged."""
    ORDERED = 2
    """It also reads or changes something outside the graph, so it runs exactly once."""


class Val:
    """A value with at most one definition. Compared by identity, numbered within its class.

    `format(value, "inline")` writes its definitions out in place.
    """

    __slots__ = ("definition", "fusion", "number", "uses")

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        """The one fusion that it belongs to."""
        self.number = fusion.next_number(type(self))
        self.definition: Expr | None = None
        """The expr that makes it, or None."""
        self.uses: dict[Expr, None] = {}
        """The exprs that read it, as the keys of a dict. Some may be dead code."""

    @property
    def name(self) -> str:
        """As it is printed: `T3` for a tensor, `x3` for an axis, `i3` for an integer."""
        raise NotImplementedError

    @property
    def members(self) -> tuple[Val, ...]:
        """The values that this one is made of: a tensor's axes, an axis's extent."""
        return ()

    def __repr__(self) -> str:
        return self.name

    def __format__(self, style: str) -> str:
        return _inline(self.fusion, [self]) if style == "inline" else format(str(self), style)


class Expr:
    """An operation. It keeps its inputs' `uses` and its outputs' `definition` up to date."""

    __slots__ = ("attributes", "inputs", "outputs")

    def __init__(
        self, inputs: Iterable[Val], outputs: Iterable[Val], attributes: Iterable[Val] = ()
    ) -> None:
        self._attach(inputs, outputs, attributes)

    def _attach(
        self, inputs: Iterable[Val], outputs: Iterable[Val], attributes: Iterable[Val]
    ) -> None:
        self.inputs = tuple(inputs)
        """The values that it reads."""
        self.outputs = tuple(outputs)
        """The values that it defines."""
        self.attributes = tuple(attributes)
        """The scalars that configure it, such as a split's factor."""
        for value in self.inputs:
            value.uses[self] = None
        for value in self.outputs:
            value.definition = self

    def _detach(self) -> None:
        """Leave the graph. What this expr read and made can still be looked up in it."""
        for value in self.inputs:
            value.uses.pop(self, None)
        for value in self.outputs:
            value.definition = None

    def _rebuilt(
        self, inputs: Iterable[Val], outputs: Iterable[Val], attributes: Iterable[Val]
    ) -> Self:
        """An expr of the same kind, which takes this one's place in the graph."""
        if self.outputs[0].definition is not self:
            raise ValueError(f"`{self}` has been replaced or removed")
        successor = copy.copy(self)
        self._detach()
        successor._attach(inputs, outputs, attributes)
        return successor

    @property
    def fusion(self) -> Fusion:
        return self.outputs[0].fusion

    @property
    def name(self) -> str:
        """As it is printed, such as `exp`, `sum` or `split`."""
        return type(self).__name__.lower()

    @property
    def effect(self) -> Effect:
        return Effect.PURE

    @property
    def is_pure(self) -> bool:
        """Whether equal inputs always give equal outputs, and it changes nothing. It may fail."""
        return self.effect is not Effect.ORDERED

    def _words(self) -> list[str | Val]:
        """Its text as a call, with the values not yet written."""
        operands = [word for value in self.inputs + self.attributes for word in (", ", value)]
        return [f"{self.name}(", *operands[1:], ")"]

    def __repr__(self) -> str:
        outputs = ", ".join(value.name for value in self.outputs)
        operands = ", ".join(value.name for value in self.inputs + self.attributes)
        return f"{outputs} = {self.name}({operands})"

    def __format__(self, style: str) -> str:
        if style == "inline":
            return _inline(self.fusion, self._words())
        return format(str(self), style)


def expect(node: object, kind: type[N]) -> N:
    """The check of a query's argument."""
    if not isinstance(node, kind):
        raise ValueError(f"expected a {kind.__name__}, but got the {type(node).__name__} {node!r}")
    return node


def as_list(items: Iterable[N]) -> list[N]:
    """The check of an argument that holds several things."""
    if not isinstance(items, Iterable):
        raise ValueError(f"expected several items, but got the {type(items).__name__} {items!r}")
    return list(items)


def as_dict(pairs: Mapping[N, N]) -> dict[N, N]:
    if not isinstance(pairs, Mapping):
        raise ValueError(f"expected a mapping, but got the {type(pairs).__name__} {pairs!r}")
    return dict(pairs)


def as_values(xs: Val | Iterable[Val], fusion: Fusion | None = None) -> list[Val]:
    """One value or several, as a list. All must belong to one fusion, which may be given."""
    values = [expect(x, Val) for x in (xs if isinstance(xs, Iterable) else [xs])]
    for value in values:
        if value.fusion is not (fusion or values[0].fusion):
            raise ValueError(f"{value.name} belongs to another fusion")
    return values


def _inline(fusion: Fusion, words: list[str | Val]) -> str:
    """A large value that is used again is named where it first appears: `(T3 := ...)`."""
    targets = [word for word in words if isinstance(word, Val)]
    sizes: dict[Val, int] = {}
    counts = Counter(targets)
    for node in topo_order(fusion, targets, attributes=True):
        if isinstance(node, Val):
            op = node.definition
            operands = op.inputs + op.attributes if op else ()
            sizes[node] = min(sum(map(sizes.__getitem__, operands)), _MAX_REPEATED_NODES) + 1
            counts.update(operands)

    text: list[str] = []
    named: set[Val] = set()
    pending = words[::-1]
    while pending:
        word = pending.pop()
        if isinstance(word, str):
            text.append(word)
        elif (op := word.definition) is None or word in named:
            text.append(word.name)
        else:
            call = op._words() + ([f"[{op.outputs.index(word)}]"] if len(op.outputs) > 1 else [])
            if counts[word] > 1 and sizes[word] > _MAX_REPEATED_NODES:
                named.add(word)
                call = [f"({word.name} := ", *call, ")"]
            pending += reversed(call)
    return "".join(text)
