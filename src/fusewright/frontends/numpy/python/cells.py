"""The captured variables of clones. What a clone assigns to one is a deferred store."""

from __future__ import annotations

from dataclasses import dataclass
from types import CellType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Place
from fusewright.frontends.numpy.guards.guards import Aliases
from fusewright.frontends.numpy.python import finalizers
from fusewright.frontends.numpy.python.inspection import ABSENT
from fusewright.frontends.numpy.python.standins import real
from fusewright.frontends.numpy.python.stores import Store
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_EMPTY = CellType()  # It equals every empty cell, and asks nothing of a full one's contents.


@dataclass(slots=True)
class Variable:
    """A real cell, and the clones' copy of it."""

    real: CellType
    expression: str  # For the real one, in the cache entry.
    name: str
    copy: CellType
    first: Any  # What the copy started with, or `ABSENT`.
    is_shared: bool = True  # Whether any function but the outermost can reach it.
    place: Place | None = None  # Of the assignment to it, if that is known.

    @property
    def is_assigned(self) -> bool:
        return contents(self.copy) is not self.first


class Cells:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._guards = sandbox, sandbox.guards
        self.variables: dict[int, Variable] = {}  # By the `id` of the real cell.

    def enter(
        self,
        cell: CellType,
        expression: str,
        name: str,
        role: Symbolic | None = Symbolic.ALL,
        label: str | None = None,
    ) -> Variable:
        """With no `role`, the clones are known to assign the variable before they read it."""
        guards = self._guards
        guards.labels[expression] = label = label or name
        if known := self.variables.get(id(cell)):
            guards.add(Aliases(expression, known.expression))
            return known
        first = ABSENT if role is None else contents(cell)
        if role is not None and first is ABSENT:
            guards.require(f"{expression} == {guards.constant(_EMPTY)}", expression, "is assigned")
        elif role is not None:
            first = self._sandbox.wrap(
                first, guards.read(f"{expression}.cell_contents"), label, role
            )
        copy = CellType() if first is ABSENT else CellType(first)
        self.variables[id(cell)] = variable = Variable(cell, expression, name, copy, first)
        return variable

    def finish(self) -> None:
        variables, attribute = self.variables.values(), repr("cell_contents")
        for variable in (x for x in variables if x.is_assigned):
            if variable.is_shared and (signal := finalizers.refusal(real(variable.first))):
                signal.place = variable.place
                raise signal
            # Functions share a cell only under one name.
            for other in (x for x in variables if x.name == variable.name and x is not variable):
                self._guards.add(Aliases(variable.expression, other.expression, are_one=False))
            value, target = contents(variable.copy), (variable.expression, attribute)
            function, values = (delattr, ()) if value is ABSENT else (setattr, (value,))
            read = variable.first if variable.is_shared and values else None
            current = f"{variable.expression}.cell_contents"
            reading = self._sandbox.updates.reading(read, current, is_now=False)
            store = Store(function, target, values, variable.place, variable.is_shared, reading)
            self._sandbox.stores.append(store)

    def close(self) -> None:
        self.variables.clear()


def contents(cell: CellType) -> Any:
    return ABSENT if cell == _EMPTY else cell.cell_contents
