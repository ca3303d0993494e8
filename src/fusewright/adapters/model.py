"""What the adapters share: the graph that they return, and the errors of a bad model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from fusewright.errors import FusewrightError
from fusewright.graph import CycleError, ExplicitGraph
from fusewright.graph.order import producers_first
from fusewright.graph.protocol import E, V

Shape = tuple[int | str | None, ...]


class ModelError(FusewrightError, ValueError):
    """A model cannot be read. The message names the file and, for HLO, the line."""


class CyclicModelError(CycleError, ModelError):
    """A `CycleError` that also tells the `place`, in a model's file, where the cycle is."""

    place = ""

    def __str__(self) -> str:
        return f"{self.place}: {super().__str__()}"


class ModelGraph(ExplicitGraph[V, E], ABC):
    """A model's dataflow, as it was when the adapter read it.

    A weight is a value that has no definition and is not among the parameters.
    """

    __slots__ = ("_names", "_opened", "exprs", "parameters", "results")

    def __init__(
        self,
        mapping: Mapping[E, tuple[Iterable[V], Iterable[V]]],
        parameters: Iterable[V],
        results: Iterable[V],
        names: Mapping[str, V | tuple[V, ...]],
        *,
        attributes: Mapping[E, Iterable[V]] | None = None,
    ) -> None:
        """`mapping` has its producers first. The name of a tuple gives all of its values."""
        super().__init__(mapping, attributes=attributes)
        self.exprs = tuple(mapping)
        """Every expr, producers first, whether or not a result needs it."""
        self.parameters = tuple(parameters)
        """The model's input values, in its own order."""
        self.results = tuple(results)
        """The model's output values, in its own order."""
        self._names = names
        self._opened: dict[E, tuple[ModelGraph[V, E], ...]] = {}

    def value(self, name: str) -> V:
        """The value with this name, or a `KeyError`. Each subgraph has names of its own."""
        if name not in self._names:
            raise KeyError(f"the graph has no value named {name!r}")
        named = self._names[name]
        if isinstance(named, tuple):
            example = f": name one, such as {str(named[0])!r}" if named else ""
            raise KeyError(f"{name!r} is a tuple of {len(named)} values{example}")
        return named

    @abstractmethod
    def shape(self, value: V) -> Shape | None:
        """The extents of `value`, or `None`. A symbolic extent is text, an unknown one `None`."""

    @abstractmethod
    def op_name(self, expr: E) -> str:
        """What the framework calls the operation of `expr`."""

    def subgraphs(self, expr: E) -> "tuple[ModelGraph[V, E], ...]":
        """The graphs that `expr` runs, such as the body of a loop or the branches of an `if`."""
        if expr not in self._opened:
            self._opened[expr] = tuple(self._open(expr))
        return self._opened[expr]

    @abstractmethod
    def _open(self, expr: E) -> "Iterable[ModelGraph[V, E]]": ...

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {len(self.parameters)} parameter(s), "
            f"{len(self.exprs)} expr(s), {len(self.results)} result(s)>"
        )


def sorted_exprs(mapping: Mapping[E, tuple[Sequence[V], Sequence[V]]]) -> list[E]:
    """The exprs in the order given, except that each comes after those that define its inputs."""
    return producers_first(ExplicitGraph(mapping), mapping)


def cycle_at(place: str, cycle: Iterable[object]) -> CyclicModelError:
    error = CyclicModelError(cycle)
    error.place = place
    return error
