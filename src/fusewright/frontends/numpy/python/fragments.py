"""Some statements of a function, traced as a closure on the cells of its variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Abandon, Place
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.python.cells import Variable, contents
from fusewright.frontends.numpy.python.inspection import ABSENT, is_a, is_plain
from fusewright.frontends.numpy.python.methods import BoundMethod
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

BREAK, CONTINUE = 1, 2
"""What a fragment returns to leave the loop around it. `return x` gives `(x,)`, its end None."""

_LASTING = FunctionType | ModuleType | type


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
    temporaries: frozenset[str]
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
        passing = (contents(x.copy) for x in variables if x.name in needed & self.temporaries)
        borrowed = {_memory_of(part) for value in passing for part in _parts(sandbox, value)}
        for variable in variables:
            is_dead = variable.is_assigned and variable.name not in needed
            if is_dead and _is_spare(sandbox, contents(variable.copy), borrowed - {None}):
                self._drop(sandbox, variable)
            elif variable.is_assigned:
                _check_layouts(sandbox, contents(variable.copy), variable.place)
        _check_layouts(sandbox, result, self.returns)
        return result

    def _enter(self, sandbox: Sandbox, cell: CellType, expression: str, name: str) -> Variable:
        role = Symbolic.ARGUMENTS if name in self.reads else None
        try:
            variable = sandbox.cells.enter(cell, expression, name, role, self.labels.get(name))
        except Abandon as signal:
            signal.place = self.reads[name]
            raise
        variable.place, variable.is_shared = self.writes.get(name), name in self.shared
        return variable

    def _drop(self, sandbox: Sandbox, variable: Variable) -> None:
        """Its old value must die all the same, and a later `del` must find it assigned."""
        if variable.name in self.private and variable.first is ABSENT:
            del variable.copy.cell_contents
        else:
            variable.copy.cell_contents = sandbox.wrap_constant(NOT_COMPUTED)


def _check_layouts(sandbox: Sandbox, value: Any, place: Place | None) -> None:
    """Later lines may write through a `reshape`, which is a view for one layout only."""
    if any(x and x.may_be_borrowed for x in map(_memory_of, _parts(sandbox, value))):
        signal = Abandon("makes an array whose layout NumPy may take from a temporary")
        signal.place = place
        raise signal


def _is_spare(sandbox: Sandbox, value: Any, borrowed: set[Any]) -> bool:
    """Whether it takes work to store, and nothing depends on how long it lives.

    A temporary dies soon. So the memory that one has `borrowed` needs its owner, in case a break
    takes its address.
    """
    if value is ABSENT or is_plain(value):
        return False
    if type(value) is GeneratorType and value.gi_frame:
        return not sandbox.has_handlers
    parts = list(_parts(sandbox, value))
    sources = filter(None, map(sandbox.source_of, parts))
    is_owner = any(not (sandbox.is_made(x) or is_a(x.value, _LASTING)) for x in sources)
    return not is_owner and borrowed.isdisjoint(map(_memory_of, parts))


def _parts(sandbox: Sandbox, value: Any) -> Iterator[Any]:
    """It, and all that it holds in the containers and the objects that the clone has made."""
    pending, seen = [value], set()
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            yield value
            if source := sandbox.source_of(value):
                pending += (source.fields or {}).values()
            elif is_a(value, list | tuple | dict):
                pending += value.values() if is_a(value, dict) else value
            elif is_a(value, BoundMethod):
                pending.append(value.owner)


def _memory_of(value: Any) -> Any:
    """Of an array that the trace has made."""
    traced = value._traced if is_a(value, ArrayProxy) else None
    return None if traced is None or traced.storage.is_external else traced.storage
