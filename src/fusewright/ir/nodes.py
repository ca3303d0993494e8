"""The two kinds of node. Scalars, axes and tensors are values; what makes them are exprs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusewright.ir.fusion import Fusion


class Val:
    """A value with at most one definition. Compared by identity, numbered within its class."""

    __slots__ = ("definition", "fusion", "number", "uses")

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.number = fusion.next_number(type(self))
        self.definition: Expr | None = None
        self.uses: list[Expr] = []

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def members(self) -> tuple[Val, ...]:
        """The values that this one is made of: a tensor's axes, an axis's extent."""
        return ()

    def __repr__(self) -> str:
        return self.name


class Expr:
    """An operation. It keeps its inputs' `uses` and its outputs' `definition` up to date."""

    __slots__ = ("attributes", "inputs", "outputs")

    def __init__(
        self, inputs: Iterable[Val], outputs: Iterable[Val], attributes: Iterable[Val] = ()
    ) -> None:
        self.attributes = tuple(attributes)
        self.inputs: tuple[Val, ...] = ()
        self.outputs: tuple[Val, ...] = ()
        self.set_inputs(inputs)
        self.set_outputs(outputs)

    def set_inputs(self, inputs: Iterable[Val]) -> None:
        for value in dict.fromkeys(self.inputs):
            value.uses.remove(self)
        self.inputs = tuple(inputs)
        for value in dict.fromkeys(self.inputs):
            value.uses.append(self)

    def set_outputs(self, outputs: Iterable[Val]) -> None:
        for value in self.outputs:
            value.definition = None
        self.outputs = tuple(outputs)
        for value in self.outputs:
            value.definition = self

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __repr__(self) -> str:
        outputs = ", ".join(value.name for value in self.outputs)
        operands = ", ".join(value.name for value in self.inputs + self.attributes)
        return f"{outputs} = {self.name}({operands})"
