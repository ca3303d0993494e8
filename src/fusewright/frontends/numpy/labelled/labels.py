"""Labels as expressions of the cache entry, and the guards on what a trace asks of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.python.inspection import is_a
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


class Name(NamedTuple):
    """That of a `Series` or a `DataArray`."""

    expression: str
    key: tuple[Hashable, ...] = ()  # What it equals in every call, if that is known.


NO_NAME = Name("None", (None,))


class Labels:
    """Those of one trace. An expression costs a call nothing until it is read, asked or returned.

    Only this holds the real objects, so they are let go with the trace.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._guards = sandbox, sandbox.guards
        self._values: dict[str, Any] = {}  # By their names in the cache entry.
        self._constants: dict[int, str] = {}
        self._variables: dict[str, str] = {}  # By the expressions that have been read.
        self._answers: dict[str, Any] = {}
        self._wrappers: dict[str, Any] = {}
        self.owners: dict[str, Callable[[Any], Iterable[Any]]] = {}
        """For each object whose labels are used, what gives the dicts among them."""

    def add(self, name: str, value: Any) -> None:
        self._values[name] = value

    def value(self, expression: str) -> Any:
        """What it gives in this call."""
        return eval(expression, self._values)

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (str, int):
            return repr(value)
        if id(value) not in self._constants:
            self.add(self._constants.setdefault(id(value), self._guards.constant(value)), value)
        return self._constants[id(value)]

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def read(self, expression: str, label: str | None = None) -> str:
        """A variable that gets its value once, among the guards."""
        if expression not in self._variables:
            value = self.value(expression)
            self.add(self._variables.setdefault(expression, self._guards.read(expression)), value)
            if label:
                self._guards.labels[self._variables[expression]] = label
        return self._variables[expression]

    def ask(self, expression: str, subject: str, change: str) -> Any:
        """Its plain value, which is guarded. `change` is what has otherwise become of `subject`."""
        if expression not in self._answers:
            answer = self._answers[expression] = self.value(expression)
            test = "is" if answer is None or type(answer) is bool else "=="
            self._guards.require(f"{expression} {test} {self.constant(answer)}", subject, change)
        return self._answers[expression]

    def title(self, name: str) -> str:
        """What the user's code calls the value of a variable."""
        return self._guards.labels.get(name, "a value")

    def wrap(self, expression: str, label: str) -> Any:
        """What the clone would hold for it, were it an argument."""
        if expression not in self._wrappers:
            name = self.read(expression)
            wrapper = self._sandbox.wrap(self._values[name], name, label, Symbolic.ARGUMENTS)
            self._wrappers[expression] = wrapper
        return self._wrappers[expression]

    def array(self, expression: str, label: str) -> ArrayProxy:
        name = self.read(expression, label)
        if not _is_numeric(self._values[name]):
            self.ask(self.call(_is_numeric, name), name, "is now an array of numbers")
            raise self._sandbox.trace.abandon(f"uses {label}, which is no NumPy array of numbers")
        return self.wrap(expression, label)  # type: ignore[no-any-return]

    def common_name(self, left: Name, right: Name, subject: str) -> Name:
        """Both libraries keep the name that two operands share."""
        if left == right or NO_NAME in (left, right):
            return left if left == right else NO_NAME
        if left.key and right.key:
            return left if left.key == right.key else NO_NAME
        test = self.call(_are_one_name, left.expression, right.expression)
        if (answer := self.ask(test, subject, "has another name")) is None:
            raise self._sandbox.trace.abandon("combines objects whose names are missing values")
        return left if answer else NO_NAME

    def check_stores(self) -> None:
        """Labels are read before any deferred store is made, so none may go into their `attrs`."""
        places = {store.target[0]: store.place for store in self._sandbox.stores}
        for source in self._sandbox.sources():
            if source.name not in places or not is_a(source.value, dict | list):
                continue
            self.add(source.name, source.value)
            for owner, dicts_of in self.owners.items():
                test = self.call(_holds, self.call(dicts_of, owner), source.name)
                if self.ask(test, source.name, "is now among the `attrs` of an operand"):
                    signal = Abandon("changes the attrs of an object that it computes with")
                    signal.place = places[source.name]
                    raise signal


def _is_numeric(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "biufc"


def _are_one_name(left: Any, right: Any) -> bool | None:
    """None where that depends on who is asked, as it does for NaN."""
    try:
        if left is right or left == right:
            return True
        return False if left == left and right == right else None
    except (TypeError, ValueError):
        return None


def _holds(containers: Iterable[Any], target: Any) -> bool:
    pending, seen = [*containers], set()
    while pending:
        if (item := pending.pop()) is target:
            return True
        if isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return False
