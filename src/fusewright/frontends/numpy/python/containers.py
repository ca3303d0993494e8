"""The caller's lists and dicts. The clone holds a copy of each, or a stand-in that is `lazy`.

A copy serves every use, but its guards fix its length and read all of its items. So a container
that is long, or whose length changes, is lazy. Which form a function needs is found by trying:

    a use that a lazy one lacks     traces again with a copy, if a copy would do
    a copy has grown                traces again with a lazy one

At the end, the items in which a copy differs from its start become stores.
"""

from __future__ import annotations

import functools
import gc
import operator
import sys
import traceback
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.python import finalizers, methods
from fusewright.frontends.numpy.python.cpython import RESHAPERS
from fusewright.frontends.numpy.python.inspection import ABSENT, is_plain, is_scalar
from fusewright.frontends.numpy.python.lazy import (
    SHORT,
    LazyDict,
    LazyList,
    current_item,
    is_simple,
)
from fusewright.frontends.numpy.python.overlays import Overlay
from fusewright.frontends.numpy.python.standins import Source, StandIn, real
from fusewright.frontends.numpy.python.stores import Store
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_MAX_COPIED_IN_REGION = 256
_MAX_GUESSES = 4  # After so many traces of one call, whatever may be copied is.
_MAX_REVISIONS = 12
_READS_ALL = "__class__", "__iter__", "__contains__", "items", "keys", "values", "copy"


class Form(Enum):
    LAZY = auto()
    ONLY_LAZY = auto()  # Each call would find a copy's guards false.
    COPY = auto()
    COPY_OF_VARIABLES = auto()  # However long it is, its numbers are not constants.


@dataclass(slots=True)
class Forms:
    """What the earlier traces of one call have shown."""

    by_id: dict[int, Form] = field(default_factory=dict)
    revisions: int = 0
    hosted: set[int] = field(default_factory=set)  # The functions of failed `attempts`, by `id`.


@dataclass(slots=True, eq=False)
class _Copy:
    source: Source
    overlay: Overlay
    start: list[Any] = field(default_factory=list)  # As `_contents` gives them.
    has_constants: bool = False
    reshaping: Abandon | None = None  # Located at the first `pop`, `sort` or the like.

    @property
    def is_changed(self) -> bool:
        now = _contents(self.source.wrapper)
        return len(now) != len(self.start) or any(map(operator.is_not, now, self.start))

    @property
    def is_stale(self) -> bool:
        """Whether it is also an object's attributes or a module's globals, and the two differ."""
        return bool(self.overlay.keys) and (self.overlay.is_changed or self.is_changed)


class Containers:
    def __init__(self, sandbox: Sandbox, forms: Forms) -> None:
        self._sandbox, self._guards, self._forms = sandbox, sandbox.guards, forms
        self._copies: dict[int, _Copy] = {}  # By the `id` of the wrapper.
        self._lazy: list[Source] = []
        self.is_revised = False  # Whether the call is to be traced again, with other forms.

    def wrap(self, source: Source, role: Symbolic) -> Any:
        """The wrapper, or None if the object is no container that can have one."""
        sandbox, value, kind = self._sandbox, source.value, type(source.value)
        if kind is MappingProxyType:
            return self._view(source, role)
        if kind not in (list, deque, dict, OrderedDict, defaultdict):
            return None
        if isinstance(value, dict) and not is_plain(tuple(value)):
            return None
        overlay = Overlay(value)  # Keyword arguments are in a dict that nothing else can reach.
        if source.name != "kwargs":
            overlay = sandbox.overlays.of(value, source.name, source.label)
            # Once two traces have found two lengths, its label is among those that have `changed`.
            self._guards.note_specialized(source.name, "", len(value))
        overlay.is_container = True
        if self._is_lazy(source):
            self._guards.require_type(source.name, kind)
            lazy = LazyDict if isinstance(value, dict) else LazyList
            source.lazy = lazy(sandbox, source, overlay, role or Symbolic.ALL)
            self._lazy.append(source)
            return sandbox.enter(source, StandIn(sandbox, source))
        return None if kind in (deque, defaultdict) else self._copy(source, overlay, role)

    def _view(self, source: Source, role: Symbolic) -> Any:
        sandbox, mapping = self._sandbox, _viewed(source.value)
        if type(mapping) not in (dict, OrderedDict) or "__module__" in mapping:  # Of a class.
            return None
        self._guards.require_type(source.name, MappingProxyType)
        if len(mapping) <= _MAX_COPIED_IN_REGION:
            self._forms.by_id.setdefault(id(mapping), Form.COPY)
        name = self._guards.read(self._guards.call(_viewed, source.name))
        return sandbox.enter(
            source, MappingProxyType(sandbox.wrap(mapping, name, source.label, role))
        )

    def want_copy(self, value: Any) -> None:
        """For a dict that only the real thing can stand for, as a function's defaults."""
        self._forms.by_id[id(value)] = Form.COPY

    def _is_lazy(self, source: Source) -> bool:
        trace, form = self._sandbox.trace, self._forms.by_id.get(id(source.value))
        if source.name == "kwargs" or form in (Form.COPY, Form.COPY_OF_VARIABLES):
            return False
        if not self._may_copy(source):
            return True
        is_likely = form is Form.LAZY or trace.is_region or source.label in trace.changed
        is_likely |= len(source.value) > SHORT or type(source.value) in (deque, defaultdict)
        return is_likely and self._forms.revisions < _MAX_GUESSES

    def _may_copy(self, source: Source) -> bool:
        trace, form = self._sandbox.trace, self._forms.by_id.get(id(source.value))
        length, has_changed = len(source.value), source.label in trace.changed
        if trace.is_region:
            is_costly = has_changed or length > _MAX_COPIED_IN_REGION
        else:  # Its first break costs more, and a short container has few lengths.
            is_costly = has_changed and length > SHORT and not trace.strict
        return form is not Form.ONLY_LAZY and not is_costly

    def _copy(self, source: Source, overlay: Overlay, role: Symbolic) -> Any:
        sandbox, value = self._sandbox, source.value.copy()  # Another thread may be changing it.
        wrapper = sandbox.enter(source, type(value)())  # While empty, since it may hold itself.
        copy, overlay.is_copied = _Copy(source, overlay), True
        is_variable = self._forms.by_id.get(id(source.value)) is Form.COPY_OF_VARIABLES
        if type(value) is list and len(value) > SHORT and role is Symbolic.ALL and not is_variable:
            role = Symbolic.NONE  # It is a table.
        copy.has_constants = role is Symbolic.NONE and not is_variable
        role = role or (Symbolic.ALL if is_variable else role)
        items = sandbox.wrap_items(value, source.name, source.label, role)
        if type(wrapper) is OrderedDict:
            # `==` goes by the order of insertion, which `move_to_end` does not change.
            inserted = self._guards.call(_inserted_keys, source.name)
            keys = sandbox.read(_inserted_keys(source.value), inserted, source.label)
            wrapper |= dict.fromkeys(keys)
            for key in value:
                wrapper.move_to_end(key)
        if isinstance(wrapper, dict):
            wrapper.update(zip(value, items, strict=True))
        else:
            wrapper.extend(items)
        copy.start, self._copies[id(wrapper)] = _contents(wrapper), copy
        return wrapper

    # Changes of form.

    def refuse(self, source: Source, use: str) -> Abandon:
        """A lazy container lacks this use. Returns the signal to raise."""
        trace, kind = self._sandbox.trace, type(source.value).__name__
        is_first = trace.abandoned is None
        verb = "reads all of" if use in _READS_ALL else f"applies {use} to"
        cause = f"{verb} {source.label}, a {kind} that is long or changes its length"
        signal = trace.abandon(cause)
        is_queue = use in (*RESHAPERS, "__delitem__") and source.label in trace.changed
        if is_first and self._may_copy(source) and not is_queue:
            self._revise(source, Form.COPY)
        return signal

    def prefer_copy(self, source: Source) -> None:
        if self._may_copy(source) and self._forms.revisions < _MAX_REVISIONS:
            raise self.refuse(source, "many an index")

    def reconsider(self, may_be_refused: bool) -> None:
        """The clone has failed. It may have read a stale value, or given a builtin a stand-in.

        If not, it must not be traced to the same end again for each length of a copy.
        """
        trace = self._sandbox.trace
        is_final = trace.abandoned and not (trace.strict or may_be_refused or self.is_revised)
        for copy in self._copies.values():
            source = copy.source
            is_growing = source.label in trace.changed or len(source.wrapper) > len(source.value)
            if copy.is_stale or (is_final and is_growing):
                self._revise(source, Form.ONLY_LAZY)
        for source in self._lazy:
            if may_be_refused and self._may_copy(source):
                self._revise(source, Form.COPY)

    def _revise(self, source: Source, form: Form) -> None:
        if self.is_revised or self._forms.revisions < _MAX_REVISIONS:
            self._forms.by_id[id(source.value)] = form
            self._forms.revisions += not self.is_revised
            self.is_revised = True

    # Changes to copies.

    def watched(self, wrapper: Any) -> Any:
        """What to read a method from, or delete an item of, so that the place is noted."""
        return _Watched(self._copies[id(wrapper)]) if id(wrapper) in self._copies else wrapper

    def method(self, wrapper: Any, name: str) -> Callable[..., Any]:
        owner = self.watched(wrapper) if name in RESHAPERS else wrapper
        return getattr(owner, name)  # type: ignore[no-any-return]

    def changed_copies(self) -> list[Overlay]:
        return [copy.overlay for copy in self._copies.values() if copy.is_changed]

    def replaced_items(self) -> Iterator[Any]:
        """Those that the copies had at first, and have no longer."""
        for copy in self._copies.values():
            pairs = zip(copy.start, _contents(copy.source.wrapper), strict=False)
            yield from (old for old, new in pairs if old is not new)

    def finish(self) -> list[Store]:
        """Put the changes to copies in their overlays. Returns the stores that append."""
        refusals = [refusal for copy in self._copies.values() if (refusal := self._settle(copy))]
        if refusals:
            raise refusals[0]
        return [store for source in self._lazy for store in source.lazy.appends()]

    def close(self) -> None:
        self._copies.clear()
        self._lazy.clear()

    def _settle(self, copy: _Copy) -> Abandon | None:
        """Returns why its changes cannot be stored, if so. Another form may be tried for that."""
        source, overlay = copy.source, copy.overlay
        if copy.is_stale:
            self._revise(source, Form.ONLY_LAZY)
            return Abandon(f"uses {source.label} both as a dict and for attributes or globals")
        if not copy.is_changed:
            return None
        if copy.reshaping:
            return copy.reshaping
        wrapper, form = source.wrapper, self._forms.by_id.get(id(source.value))
        refusal = _reshaping(source)
        if isinstance(wrapper, dict):
            count, keys = len(copy.start) // 2, list(wrapper)
            if len(keys) < count or any(map(operator.is_not, keys, copy.start[:count])):
                return refusal
            if not all(is_plain(key) or is_simple(key) for key in keys[count:]):
                return Abandon(f"adds a key to {source.label} that is no string or number")
            if len(keys) > count and (form is None or count > SHORT):
                self._revise(source, Form.LAZY if form is None else Form.ONLY_LAZY)
                return refusal
            olds, news = [*copy.start[count:], *[ABSENT] * (len(keys) - count)], wrapper.values()
        elif len(wrapper) != len(copy.start):
            if len(wrapper) > len(copy.start):
                self._revise(source, Form.ONLY_LAZY)
            return refusal
        else:
            keys, olds, news = list(range(len(wrapper))), copy.start, wrapper
        changes = [x for x in zip(keys, olds, news, strict=True) if x[1] is not x[2]]
        if copy.has_constants and any(is_scalar(old) for _, old, _ in changes):
            self._revise(source, Form.COPY_OF_VARIABLES)
            return refusal
        for key, old, new in changes:
            if signal := finalizers.refusal(real(old)):
                return signal
            reading = None
            if old is not ABSENT:
                current = current_item(source, self._guards.constant(key))
                reading = self._sandbox.updates.reading(old, current, is_now=False)
            overlay.put(Store(operator.setitem, (source.name,), (key, new), reading=reading))
        return None


class _Watched:
    __slots__ = ("_copy",)

    def __init__(self, copy: _Copy) -> None:
        self._copy = copy

    def __getattr__(self, name: str) -> Any:
        owner = self._copy.source.wrapper
        return methods.bound(owner, name, _reshape, self._copy, getattr(owner, name))

    def __delitem__(self, key: Any) -> None:
        _reshape(self._copy, functools.partial(operator.delitem, self._copy.source.wrapper), key)


def _reshape(copy: _Copy, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if copy.reshaping is None:
        copy.reshaping = _reshaping(copy.source).locate(traceback.walk_stack(sys._getframe()))
    return method(*args, **kwargs)


def _reshaping(source: Source) -> Abandon:
    kind = type(source.value).__name__
    return Abandon(
        f"removes or moves the items of a {kind} that it did not create ({source.label})"
    )


def _viewed(view: Any) -> Any:
    return gc.get_referents(view)[0]


def _inserted_keys(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(dict.keys(mapping))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)
