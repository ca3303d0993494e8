"""Objects that hold arrays and are none themselves: `x.flat`, a `memmap`, a `Series`.

The proxy of one has proxies for its arrays, and says what each use of it does to them. Any use
that it does not define abandons the trace. It takes part in NumPy's calls through `_call`, much as
the real object would through `__array_function__`, and leaves the trace through `_spell`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fusewright.frontends.numpy.abandon import MAX_NESTING, Abandon
from fusewright.frontends.numpy.arrays import selected
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.operators import SPECIAL_METHODS, TEXT_METHODS
from fusewright.frontends.numpy.arrays.proxies import HolderProxy, invoke, invoke_lazily
from fusewright.frontends.numpy.library import Recorder
from fusewright.frontends.numpy.python.onlookers import is_onlooking
from fusewright.frontends.numpy.record.trace import Trace


class Speller(Protocol):
    """Writes the cache entry's expressions for what a trace returns."""

    def expression(self, node: Any) -> str: ...

    def view(self, array: Array, base: str) -> str: ...


class Holder(HolderProxy):
    """A subclass has a `__class__`, and attributes of its own whose names start with `_`."""

    def __init__(self, trace: Trace, **attributes: Any) -> None:
        object.__setattr__(self, "_trace", trace)
        vars(self).update(attributes)
        trace.has_holders = True

    @property
    def _title(self) -> str:
        return f"a {self.__class__.__name__}"

    def _refusal(self, use: str) -> Abandon:
        return self._trace.abandon(f"uses {self._title} with {use}")

    @property
    def _traced(self) -> Array:
        """The array that NumPy takes it for."""
        raise self._trace.abandon(f"uses {self._title} as an array")

    def __getattr__(self, name: str) -> Any:
        raise self._refusal(f".{name}")

    def __setattr__(self, name: str, value: object) -> None:
        raise self._refusal(f"an assignment to .{name}")

    def _call(self, function: Any, recorder: Recorder, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a call of a library's `function`, among whose arguments this is."""
        return invoke(self._trace, recorder, *args, **kwargs)

    def _parts(self) -> Sequence[Any]:
        """The proxies that leave the trace with it."""
        raise self._trace.abandon(f"returns {self._title}")

    def _spell(self, speller: Speller) -> str:
        """The cache entry's expression for the real object."""
        raise NotImplementedError

    _priority = 0
    """Of the holders among a call's arguments, the first with the highest makes it."""


def call(trace: Trace, function: Any, recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
    """Call the `recorder` of a library's `function`."""
    if trace.has_holders and (found := holders_in([*args, *kwargs.values()])):
        return max(found, key=lambda x: x._priority)._call(function, recorder, args, kwargs)
    if trace.selections and (name := selected.FUNCTIONS.get(id(function))):
        return invoke_lazily(trace, name, recorder, *args, **kwargs)
    return invoke(trace, recorder, *args, **kwargs)


def holders_in(tree: Any, depth: int = 0) -> list[Any]:
    if type(tree) in (list, tuple, dict) and depth < MAX_NESTING:
        items = tree.values() if type(tree) is dict else tree
        return [holder for item in items for holder in holders_in(item, depth + 1)]
    return [tree] if issubclass(type(tree), Holder) else []


def _refusing(method: str) -> Callable[..., Any]:
    def refuse(self: Holder, *args: Any) -> Any:
        if method in TEXT_METHODS and is_onlooking():
            return "<traced object>"
        raise self._refusal(method)

    return refuse


for _name in (*SPECIAL_METHODS, "__delattr__"):
    setattr(Holder, _name, _refusing(_name))
