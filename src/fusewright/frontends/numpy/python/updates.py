"""Finds out how a clone has made a stored number of the one that it read in that place.

`guards.commits` needs that to keep the updates of other threads.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.arrays import choices
from fusewright.frontends.numpy.arrays.proxies import ElementProxy, ScalarProxy
from fusewright.frontends.numpy.guards.commits import Update
from fusewright.frontends.numpy.guards.entries import same
from fusewright.frontends.numpy.python.inspection import is_scalar
from fusewright.frontends.numpy.python.stores import Reading, Store
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.uses import Use, Uses, is_sum

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


class Updates:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._trace = sandbox, sandbox.trace
        self.host_calls: list[tuple[Any, ...]] = []  # Of the user's functions, with their objects.
        self._early: set[int] = set()  # The `id` of each number replaced before any array is.
        self._extremes: dict[int, tuple[Any, Any, dict[int, Any]]] = {}
        """By its `id`: a result of `max` or `min`, that function, and the numbers read for it."""
        self._trace.memory.before_writes = self._note_early_stores

    def reading(
        self, number: Any, current: str, *, had: bool = True, is_now: bool = True
    ) -> Reading | None:
        """For a store that `is_now` being made, or else was made at a time that nothing saw."""
        if type(number) is not ScalarProxy and not is_scalar(number):
            return None
        return Reading(number, current, len(self._trace.tape.numbers) if is_now else None, had)

    def note_extreme(self, function: Any, operands: Iterable[Any], result: Any) -> None:
        read: dict[int, Any] = {}
        for x in operands:
            if type(x) is ScalarProxy and x._traced.name and not x._traced.operands:
                read[id(x)] = x
            elif (known := self._extremes.get(id(x))) and known[1] is function:
                read |= known[2]
        if read:
            self._extremes[id(result)] = result, function, read

    def describe(self, store: Store, call: str, new: str) -> Update:
        """`new` is the cache entry's expression for the value, and `call` what comes before it."""
        guards, reading, value = self._trace.guards, store.reading, store.values[-1]
        assert reading is not None
        if type(reading.number) is not ScalarProxy:
            old, constant = guards.read(reading.current), guards.constant(reading.number)
            test = f"{old} is {constant} or {guards.call(same, old, constant)}"
            guards.require(test, old, "has changed")
            is_early = self._may_be_early(store, [], is_used=True)
            return Update(call, reading.current, old, new, may_be_early=is_early)
        symbol = reading.number._traced
        uses = self._uses.of(symbol)
        merge, is_used = None, bool(uses)
        if uses and (ref := self._ref(value)) is not None:
            merge, is_used = self._uses.follow(symbol, ref)
        _, function, read = self._extremes.get(id(value), (None, None, {}))
        if id(reading.number) in read:
            merge = function
        elif _adds_to(value, symbol):
            merge = operator.add
        is_used |= symbol.name in self._uses.tested
        is_early = self._may_be_early(store, uses, is_used=is_used)
        return Update(call, reading.current, symbol.name, new, merge, is_used, is_early)

    def close(self) -> None:
        self.host_calls.clear()
        self._extremes.clear()

    def _note_early_stores(self) -> None:
        sandbox = self._sandbox
        readings = (x.reading for overlay in sandbox.overlays for x in overlay.stores.values())
        self._early = {id(reading.number) for reading in readings if reading}
        self._early |= {id(x.first) for x in sandbox.cells.variables.values() if x.is_assigned}
        self._early.update(map(id, sandbox.containers.replaced_items()))

    def _may_be_early(self, store: Store, uses: list[Use], *, is_used: bool) -> bool:
        """A count that follows the work may tell another thread that it is done, and must wait.

        So the store must precede every use of the old number. Unless some array op has such a
        use, as it has of a ticket, the store must precede every write too.
        """
        reading, value = store.reading, store.values[-1]
        assert reading is not None
        if not (self._trace.memory.written and reading.had and _is_given(value)):
            return False
        if reading.position is not None and any(x.position < reading.position for x in uses):
            return False
        if id(reading.number) not in self._early and (not uses or reading.position is None):
            return False
        if self._is_in_a_class_too(store.values[0]):
            return False
        return not self.host_calls or (is_used and self._are_unseen)

    def _is_in_a_class_too(self, key: Any) -> bool:
        """An instance that is read again would show its class's early store."""
        overlays = self._sandbox.overlays
        if type(key) is not str or not overlays.classes_with(key):
            return False
        return sum(key in overlay.stores for overlay in overlays) > 1

    @functools.cached_property
    def _are_unseen(self) -> bool:
        """Whether no host function can read any of the stores."""
        sandbox = self._sandbox
        if any(x.is_shared and x.is_assigned for x in sandbox.cells.variables.values()):
            return False
        return all(sandbox.overlays.keep_from(given, []) for given in self.host_calls)

    @functools.cached_property
    def _uses(self) -> Uses:
        return Uses(self._trace.tape, self._trace.numbers)

    def _ref(self, value: Any) -> int | None:
        """The op that computes it, if one does."""
        if type(value) is ElementProxy:
            found = value._traced.read(self._trace.tape)
        else:
            found = value._traced.computed if type(value) is ScalarProxy else None
        return found.ref if found and not found.is_lifted else None


def _is_given(value: Any) -> bool:
    """Whether it is a number that the cache entry has before any kernel runs."""
    size = value._traced.size if type(value) is ScalarProxy else None
    is_measured = size is not None and size.is_measured
    return choices.is_number(value) and not (choices.depends_on_arrays(value) or is_measured)


def _adds_to(value: Any, old: Symbol) -> bool:
    """It may be a plain number, if a guard has fixed the `old` one."""
    if type(value) is ScalarProxy:
        return value._traced is not old and is_sum(value._traced.size, old)
    return value is not None and value is old.last_sum
