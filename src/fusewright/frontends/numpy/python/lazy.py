"""Lists and dicts of which only the items that the clone asks for are read, and guarded.

An index, a key and the length may all be symbolic, so one trace serves a container as it grows.
`containers` says which are lazy, and what comes of any other use.
"""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from fusewright.frontends.numpy.abandon import Place, place_of
from fusewright.frontends.numpy.arrays import proxies
from fusewright.frontends.numpy.guards.entries import same
from fusewright.frontends.numpy.python import methods
from fusewright.frontends.numpy.python.caught import fail_as_python
from fusewright.frontends.numpy.python.inspection import ABSENT, class_attribute, is_scalar
from fusewright.frontends.numpy.python.overlays import Overlay
from fusewright.frontends.numpy.python.standins import Source
from fusewright.frontends.numpy.python.stores import Reading, Store
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

SHORT = 16
"""The most items of a container that is copied at once, or that are read one by one."""

_ITERATIONS = "__iter__", "__reversed__", "items", "keys", "values"


class Lazy:
    METHODS: ClassVar[tuple[str, ...]]

    def __init__(self, sandbox: Sandbox, source: Source, overlay: Overlay, role: Symbolic) -> None:
        self._sandbox, self._source, self._overlay, self._role = sandbox, source, overlay, role
        self._items: dict[Hashable, Any] = {}  # Those that have been read, by `_traced` keys.
        self._defaults: dict[Hashable, tuple[Any, str]] = {}  # For missing keys, with their reads.
        self._first_length: Any = None

    def attribute(self, name: str) -> Any:
        if not callable(class_attribute(type(self._source.value), name)) or name == "__class__":
            self._refuse(name)
        return methods.bound(self._source.wrapper, name, self.call, name)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._sandbox.trace.count_call()
        if method not in self.METHODS or (kwargs and method != "update"):
            self._refuse(method)
        return getattr(self, method.strip("_"))(*args, **kwargs)

    def appends(self) -> list[Store]:
        return []

    def len(self) -> Any:
        return proxies.to_proxy(self._sandbox.trace, self._length())

    def bool(self) -> Any:
        return self._length() > 0

    def _length(self) -> Any:
        """A `Size` or an `int`, before any store."""
        if self._first_length is None:
            source = self._source
            found = self._sandbox.read(
                len(source.value), f"len({source.name})", f"len({source.label})"
            )
            self._first_length = proxies.integer(found)
        return sizes.current(self._first_length)

    def _item(self, key: Any, shown: Any) -> Any:
        """The one that the call finds under `key`. It is `shown` so in messages."""
        sandbox, source = self._sandbox, self._source
        if (traced := _traced(key)) not in self._items:
            if len(self._items) == SHORT:
                sandbox.containers.prefer_copy(source)
            name = sandbox.guards.read(f"{source.name}[{sandbox.trace.numbers.spell(traced)}]")
            value, label = source.value[_example(key)], f"{source.label}[{_example(shown)!r}]"
            self._items[traced] = sandbox.wrap(value, name, label, self._role)
        return self._items[traced]

    def _stored(self, key: Any) -> Any:
        if (stored := self._overlay.get(key)) is not ABSENT:
            self._sandbox.loops.note_own_value()
        return stored

    def _put(self, key: Any, value: Any) -> None:
        reading, target = None, (self._source.name,)
        if self._overlay.get(key) is ABSENT:
            self._check_replaced(key)
            reading = self._reading(_traced(key))
        store = Store(operator.setitem, target, (key, value), place_of(), reading=reading)
        self._overlay.put(store, self._items.get(_traced(key), ABSENT))

    def _reading(self, traced: Hashable) -> Reading | None:
        sandbox, source = self._sandbox, self._source
        if traced in self._defaults:
            return sandbox.updates.reading(*self._defaults[traced], had=False)
        if traced not in self._items:
            return None
        current = current_item(source, sandbox.trace.numbers.spell(traced))
        return sandbox.updates.reading(self._items[traced], current)

    def _check_replaced(self, key: Any) -> None:
        sandbox, source = self._sandbox, self._source
        read: Any = dict.get if isinstance(source.value, dict) else operator.getitem
        expression = None
        if (traced := _traced(key)) not in self._items:
            expression = sandbox.guards.call(read, source.name, sandbox.trace.numbers.spell(traced))
        sandbox.finalizers.check(read(source.value, _example(key)), expression)

    def _refuse(self, use: str) -> NoReturn:
        if use in _ITERATIONS:
            self._sandbox.trips.foresee(self._source.value)
        raise self._sandbox.containers.refuse(self._source, use)


class LazyList(Lazy):
    """Or a deque. Positions count from the start of the real one, and go on into `_appended`."""

    METHODS = (
        *("append", "extend", "__iadd__"),
        *("__len__", "__bool__", "__iter__", "__getitem__", "__setitem__"),
    )

    def __init__(self, sandbox: Sandbox, source: Source, overlay: Overlay, role: Symbolic) -> None:
        super().__init__(sandbox, source, overlay, role)
        self._appended: list[Any] = []
        self._places: list[Place | None] = []
        self._maxlen: Any = ABSENT

    def appends(self) -> list[Store]:
        append, target = type(self._source.value).append, (self._source.name,)
        pairs = zip(self._appended, self._places, strict=True)
        return [Store(append, target, (item,), place) for item, place in pairs]

    def append(self, item: Any) -> None:
        self.extend([item])

    def extend(self, items: Any) -> None:
        if items is self._source.wrapper:
            self._refuse("extend")
        for item in items:
            self._appended.append(item)
            self._places.append(place_of())
            self._overlay.is_changed = True

    def iadd(self, items: Any) -> Any:
        if type(items) not in (list, tuple):  # An array would take the operator for itself.
            self._refuse("+=")
        self.extend(items)
        return self._source.wrapper

    def iter(self) -> Iterator[Any]:
        """Only a short deque that is bounded, whose length soon stays the same."""
        if (limit := self._limit()) is None or limit > SHORT:
            self._refuse("__iter__")
        return self._each(int(self._length()), len(self._appended))

    def _each(self, length: int, appended: int) -> Iterator[Any]:
        for at in range(length + 1):
            if len(self._appended) != appended:
                fail_as_python(RuntimeError("deque mutated during iteration"))
            if at < length:
                yield self.getitem(at)

    def getitem(self, index: Any) -> Any:
        if type(index) is slice:
            return self._tail(index)
        if (position := self._position(index)) >= (count := super()._length()):
            self._sandbox.loops.note_own_value()
            return self._appended[position - count]
        key = proxies.to_proxy(self._sandbox.trace, position)
        stored = self._stored(key)
        return self._item(key, index) if stored is ABSENT else stored

    def setitem(self, index: Any, value: Any) -> None:
        if type(index) is slice:
            self._refuse("a slice")
        if (position := self._position(index, " assignment")) >= (count := super()._length()):
            self._appended[position - count] = value
        else:
            self._put(proxies.to_proxy(self._sandbox.trace, position), value)

    def _length(self) -> Any:
        length = super()._length() + len(self._appended)
        limit = self._limit() if self._appended else None
        return length if limit is None else sizes.least(length, limit)

    def _limit(self) -> Any:
        """The `maxlen` of a deque, as a `Size` or an `int`, or None."""
        if self._maxlen is ABSENT and type((source := self._source).value) is deque:
            expression, label = (f"{x}.maxlen" for x in (source.name, source.label))
            self._maxlen = self._sandbox.read(source.value.maxlen, expression, label)
        is_bounded = self._maxlen is not ABSENT and self._maxlen is not None
        return sizes.current(proxies.integer(self._maxlen)) if is_bounded else None

    def _position(self, index: Any, use: str = "") -> Any:
        if (position := proxies.integer(index)) is None:
            position = operator.index(index)
        length, kind = self._length(), type(self._source.value)
        if not -length <= position < length:
            noun = f"list{use}" if kind is list else "deque"
            fail_as_python(IndexError(f"{noun} index out of range"))
        end = super()._length() + len(self._appended)
        return sizes.current(position + (end if position < 0 else end - length))

    def _tail(self, index: slice) -> list[Any]:
        """`history[-5:]`."""
        start, is_list = proxies.specialized(index.start), type(self._source.value) is list
        is_open = index.stop is None and index.step is None
        if not (is_list and is_open and type(start) is int and -SHORT <= start < 0):
            self._refuse("a slice")
        count = -start if self._length() >= -start else int(self._length())
        return [self.getitem(at) for at in range(-count, 0)]


class LazyDict(Lazy):
    METHODS = (
        *("get", "setdefault", "update"),
        *("__len__", "__bool__", "__contains__", "__getitem__", "__setitem__"),
    )

    def __init__(self, sandbox: Sandbox, source: Source, overlay: Overlay, role: Symbolic) -> None:
        super().__init__(sandbox, source, overlay, role)
        self._answers: dict[Hashable, bool] = {}

    def contains(self, key: Any) -> Any:
        return self._overlay.get(self._checked(key)) is not ABSENT or self._had(key)

    def get(self, key: Any, default: Any = None) -> Any:
        if (stored := self._stored(self._checked(key))) is not ABSENT:
            return stored
        return self._item(key, key) if self._had(key) else self._default(key, default)

    def getitem(self, key: Any) -> Any:
        if (found := self.get(key, ABSENT)) is not ABSENT:
            return found
        source, factory = self._source, None
        if type(source.value) is defaultdict:
            expression, label = (f"{x}.default_factory" for x in (source.name, source.label))
            factory = self._sandbox.read(source.value.default_factory, expression, label)
        if factory is None:
            fail_as_python(KeyError(key))
        self._put(key, made := self._default(key, factory()))
        return made

    def setitem(self, key: Any, value: Any) -> None:
        self._put(self._checked(key), value)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if (found := self.get(key, ABSENT)) is ABSENT:
            self._put(key, found := self._default(key, default))
        return found

    def update(self, other: Any = (), /, **more: Any) -> None:
        for key, value in dict(other, **more).items():
            self.setitem(key, value)

    def _length(self) -> Any:
        keys = [store.values[0] for store in self._overlay.stores.values()]
        return super()._length() + sum(not self._had(key) for key in keys)

    def _default(self, key: Any, default: Any) -> Any:
        """A number is read as if it were there, since another thread may add the key meanwhile."""
        sandbox, source = self._sandbox, self._source
        if not is_scalar(default):
            return default
        known = self._defaults.get(traced := _traced(key))
        if not known:
            spelled = sandbox.trace.numbers.spell(traced), sandbox.guards.constant(default)
            current = sandbox.guards.call(dict.get, source.name, *spelled)
            number = sandbox.read(default, current, f"{source.label}[{_example(key)!r}]")
            known = self._defaults[traced] = number, current
        return known[0] if same(_example(known[0]), default) else default

    def _had(self, key: Any) -> Any:
        """Whether the call finds it there."""
        guards, source = self._sandbox.guards, self._source
        if (traced := _traced(key)) not in self._answers:
            self._answers[traced] = answer = _example(key) in source.value
            spelled = self._sandbox.trace.numbers.spell(traced)
            test = guards.call(operator.contains, source.name, spelled)
            guards.require_identical(test, answer, f"{_example(key)!r} in {source.label}")
        return self._answers[traced]

    def _checked(self, key: Any) -> Any:
        if not is_simple(key):
            self._refuse("such a key")
        return key


def current_item(source: Source, key: str) -> str:
    """The cache entry's expression for a number. A key that another thread has removed counts 0."""
    is_dict = isinstance(source.value, dict)
    return f"{source.name}.get({key}, 0)" if is_dict else f"{source.name}[{key}]"


def is_simple(key: Any) -> bool:
    """Whether the cache entry can compute it, and `==` alone says which keys it is."""
    if type(key) is tuple:
        return all(map(is_simple, key))
    if type(key) is proxies.ScalarProxy:
        return not key._traced.computed and (key._traced.size is not None or bool(key == key))
    is_number = is_scalar(key) or type(key) in (bool, np.bool_)
    return type(key) in (str, bytes, type(None)) or (is_number and bool(key == key))


def _traced(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_traced, key))
    return key._traced if type(key) is proxies.ScalarProxy else key


def _example(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_example, key))
    return key._traced.value if type(key) is proxies.ScalarProxy else key
