"""What a graph is, a graph made from a dict, and the errors of a traversal."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

V = TypeVar("V", bound=Hashable)
E = TypeVar("E", bound=Hashable)


class Graph(Protocol[V, E]):
    """Values joined by exprs: tensors and operations, or axes and their splits and merges.

    Nodes are hashable, and no value equals an expr. `uses` mirrors `inputs` and `definitions`
    mirrors `outputs`; any of them may repeat an entry. A graph may also offer these methods:

    - `members(value)`: the values that it is made of, such as a tensor's axes.
    - `attributes(expr)`: values that configure it without being inputs, such as a split factor.
    - `body(expr)`: a `Body` if the expr is already fused, otherwise `None`.
    """

    def definitions(self, value: V, /) -> Sequence[E]:
        """The exprs that have `value` as an output."""

    def uses(self, value: V, /) -> Sequence[E]:
        """The exprs that have `value` as an input."""

    def inputs(self, expr: E, /) -> Sequence[V]:
        """The values that `expr` reads."""

    def outputs(self, expr: E, /) -> Sequence[V]:
        """The values that `expr` defines."""


class Body(NamedTuple, Generic[V, E]):
    """The inside of a fused expr `f`.

    `parameters[i]` stands for `inputs(f)[i]`, and `outputs(f)[j]` stands for `results[j]`.
    """

    graph: Graph[V, E]
    parameters: Sequence[V]
    results: Sequence[V]


class Direction(Enum):
    """Which way to cross an expr: `FORWARD` goes from its inputs to its outputs."""

    FORWARD = "forward"
    BACKWARD = "backward"
    BOTH = "both"


# Looking up an enum member costs several times as much as reading a global.
FORWARD, BACKWARD, BOTH = Direction


def allowed_ways(direction: Direction) -> tuple[bool, bool]:
    """Whether `direction` allows going forward, and whether it allows going backward."""
    if not isinstance(direction, Direction):
        raise ValueError(f"direction must be a member of Direction, not {direction!r}")
    return direction is not BACKWARD, direction is not FORWARD


class ExplicitGraph(Generic[V, E]):
    """A `Graph` copied from `{expr: (inputs, outputs)}`.

    `uses` and `definitions` list each expr once, in mapping order. An unknown value has neither;
    asking for the inputs or outputs of an unknown expr is a `KeyError`.
    """

    __slots__ = (
        "_attributes",
        "_bodies",
        "_definitions",
        "_inputs",
        "_members",
        "_outputs",
        "_uses",
    )

    def __init__(
        self,
        mapping: Mapping[E, tuple[Iterable[V], Iterable[V]]],
        *,
        members: Mapping[V, Iterable[V]] | None = None,
        attributes: Mapping[E, Iterable[V]] | None = None,
        bodies: Mapping[E, Body[V, E]] | None = None,
    ) -> None:
        self._inputs = {expr: tuple(inputs) for expr, (inputs, _) in mapping.items()}
        self._outputs = {expr: tuple(outputs) for expr, (_, outputs) in mapping.items()}
        singletons = [(expr,) for expr in mapping]
        self._uses = _exprs_by_value(singletons, self._inputs.values())
        self._definitions = _exprs_by_value(singletons, self._outputs.values())
        self._members = {value: tuple(parts) for value, parts in (members or {}).items()}
        self._attributes = {expr: tuple(values) for expr, values in (attributes or {}).items()}
        self._bodies = dict(bodies or {})

    def definitions(self, value: V) -> tuple[E, ...]:
        return self._definitions.get(value, ())

    def uses(self, value: V) -> tuple[E, ...]:
        return self._uses.get(value, ())

    def inputs(self, expr: E) -> tuple[V, ...]:
        return self._inputs[expr]

    def outputs(self, expr: E) -> tuple[V, ...]:
        return self._outputs[expr]

    def members(self, value: V) -> tuple[V, ...]:
        return self._members.get(value, ())

    def attributes(self, expr: E) -> tuple[V, ...]:
        return self._attributes.get(expr, ())

    def body(self, expr: E) -> Body[V, E] | None:
        return self._bodies.get(expr)


def _exprs_by_value(
    singletons: Iterable[tuple[E]], sides: Iterable[Sequence[V]]
) -> dict[V, tuple[E, ...]]:
    # A container for each value would have the garbage collector take most of the time. So a value
    # with one expr shares its tuple, and only one with many gets a list, to keep this linear.
    exprs: dict[V, Any] = {}
    crowded = []
    for alone, values in zip(singletons, sides, strict=True):
        for value in values:
            found = exprs.setdefault(value, alone)
            if found[-1] is not alone[0]:
                if len(found) == 16:
                    exprs[value] = list(found)
                    crowded.append(value)
                exprs[value] += alone
    exprs.update((value, tuple(exprs[value])) for value in crowded)
    return exprs


class UnreachableError(ValueError):
    """A traversal did not reach all the values that it had to."""

    def __init__(self, missing: Iterable[Any]) -> None:
        self.missing = list(missing)
        """The values that were not reached."""
        super().__init__(self.missing)

    def __str__(self) -> str:
        return f"cannot reach {_first_few(self.missing, ', ')}"


class CycleError(ValueError):
    """A traversal that needs an order met a cycle."""

    def __init__(self, cycle: Iterable[Any]) -> None:
        self.cycle = list(cycle)
        """Each node is a prerequisite of the next, and the last one of the first."""
        super().__init__(self.cycle)

    def __str__(self) -> str:
        return f"the graph has a cycle: {_first_few(self.cycle + self.cycle[:1], ' -> ')}"


def _first_few(nodes: Sequence[object], separator: str, limit: int = 12) -> str:
    shown = separator.join(map(repr, nodes[:limit]))
    return shown if len(nodes) <= limit else f"{shown} and {len(nodes) - limit} more"
