"""Some statements of a function, traced as a closure on the cells of its variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Abandon, Place
from fusewright.frontends.numpy.python.cells import Variable, contents
from fusewright.frontends.numpy.python.inspection import ABSENT, is_plain
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

BREAK, CONTINUE = 1, 2
"""What a fragment returns to leave the loop around it. `return x` gives `(x,)`, its end None."""


class _NotComputed:
    __slots__ = ()

    def __repr__(self) -> str:
        return "<not computed, since no later line reads it>"


NOT_COMPUTED = _NotComputed()


@dataclass(frozen=True, slots=True)
class Fragment:
    """Names are those of the `function`'s free variables. A call has a cell for each of them."""

    function: FunctionType
    reads: Mapping[str, Place]  # Those that it may read before it assigns them.
    writes: Mapping[str, Place]
    returns: Place | None
    labels: Mapping[str, str]  # What the user would call each temporary.
    needed: Mapping[int | None, frozenset[str]]  # After each way out but `return`.
    always_needed: frozenset[str]
    shared: frozenset[str]  # With other functions.
    private: frozenset[str]  # No other statement assigns these.
    is_handled: bool  # Whether a handler of the function's would see an interrupt.

    def run(self, sandbox: Sandbox, cells: Sequence[CellType]) -> Any:
        names = self.function.__code__.co_freevars
        given = zip(cells, sandbox.guards.unpack("args", len(cells)), names, strict=True)
        variables = [self._enter(sandbox, *each) for each in given]
        sandbox.has_handlers = self.is_handled
        result = sandbox.clone_with(self.function, [x.copy for x in variables])()
        needed = self.always_needed | (self.needed[result] if type(result) is not tuple else set())
        for variable in variables:
            value = contents(variable.copy)
            if variable.is_assigned and variable.name not in needed and _is_spare(sandbox, value):
                self._drop(sandbox, variable)
        return result

    def _enter(self, sandbox: Sandbox, cell: CellType, expression: str, name: str) -> Variable:
        role = Symbolic.ARGUMENTS if name in self.reads else None
        try:
            variable = sandbox.cells.enter(cell, expression, self.labels.get(name, name), role)
        except Abandon as signal:
            signal.place = self.reads[name]
            raise
        variable.name = name
        variable.place, variable.is_shared = self.writes.get(name), name in self.shared
        return variable

    def _drop(self, sandbox: Sandbox, variable: Variable) -> None:
        """Its old value must die all the same, and a later `del` must find it assigned."""
        if variable.name in self.private and variable.first is ABSENT:
            del variable.copy.cell_contents
        else:
            variable.copy.cell_contents = sandbox.wrap_constant(NOT_COMPUTED)


def _is_spare(sandbox: Sandbox, value: Any) -> bool:
    """Whether it takes work to store, and nothing depends on how long it lives."""
    if value is ABSENT or is_plain(value):
        return False
    if type(value) is GeneratorType and value.gi_frame:
        return not sandbox.has_handlers
    source = sandbox.source_of(value)
    return source is None or sandbox.is_made(source)
