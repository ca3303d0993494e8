"""The stores that a clone has made to the caller's objects, and the guards that these call for.

An *overlay* covers one real object that keeps values under keys: a list, a dict, the `__dict__` of
an instance, the globals of a module, a class, or an object with slots. A store goes into it, where
later reads find it, and the cache entry makes it after the kernels. Each key keeps its last store.

The cache entry makes all of its reads before any store. That is right unless two of those objects
are one in a later call, so a guard keeps apart those for which it would matter.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import Aliases, tuple_of
from fusewright.frontends.numpy.hosting.reach import may_read
from fusewright.frontends.numpy.python.inspection import ABSENT, is_plain
from fusewright.frontends.numpy.python.stores import Store

_MAX_PAIRWISE = 8  # For more objects, one set of their addresses is quicker.


@dataclass(slots=True, eq=False)
class Overlay:
    value: Any
    names: dict[str, None] = field(default_factory=dict)  # The cache entry's expressions for it.
    keys: set[str] = field(default_factory=set)  # The attributes or globals read or stored.
    is_container: bool = False  # Whether the clone holds it as one, and so may use any key.
    is_copied: bool = False  # Whether that is a copy, whose changes are known only at the end.
    is_changed: bool = False
    mirror: dict[str, Any] | None = None  # The clones' globals, if it is the real ones.
    stores: dict[Hashable, Store] = field(default_factory=dict)
    """The `values` of each are a key and a value. A key that may change has a token of its own."""
    _originals: dict[Hashable, Any] = field(default_factory=dict)
    _has_symbolic_keys: bool = False

    @property
    def name(self) -> str:
        return next(iter(self.names))

    def get(self, key: Any) -> Any:
        """What has been stored under `key`, or `ABSENT`."""
        store = self.stores.get(self._token(key)) if self.stores else None
        return store.values[1] if store else ABSENT

    def put(self, store: Store, original: Any = ABSENT) -> None:
        """`original` is what the clone has read under that key. To put it back needs no store."""
        key, value = store.values
        if earlier := self.stores.get(token := self._token(key)):
            key_and_value = earlier.values[0], value  # A dict keeps its first key.
            store = replace(store, values=key_and_value, reading=earlier.reading)
        self.stores[token], self.is_changed = store, True
        self._originals.setdefault(token, original)
        self._has_symbolic_keys |= token is not key and not is_plain(key)
        if self.mirror is not None and type(key) is str:
            self.mirror[key] = value

    def needed_stores(self) -> Iterator[Store]:
        return (x for token, x in self.stores.items() if x.values[1] is not self._originals[token])

    def _token(self, key: Any) -> Any:
        """To compare a number that may change is to guard on the answer."""
        if type(key) is str or (not self._has_symbolic_keys and is_plain(key)):
            return key
        for token, store in self.stores.items():
            if _are_equal(store.values[0], key):
                return token
        return key if is_plain(key) else object()


def _are_equal(one: Any, other: Any) -> bool:
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_are_equal, one, other))
    return tuple not in (type(one), type(other)) and bool(one == other)


class Overlays:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._by_value: dict[int, Overlay] = {}
        self._classes: dict[int, Overlay] = {}
        self._unread: dict[Hashable, bool] = {}

    def __iter__(self) -> Iterator[Overlay]:
        return iter(self._by_value.values())

    def of(self, value: Any, name: str, label: str) -> Overlay:
        """That of a real object, which the cache entry gets by the expression `name`."""
        if (overlay := self._by_value.get(id(value))) is None:
            overlay = self._by_value[id(value)] = Overlay(value)
        if name not in overlay.names:
            overlay.names[name] = None
            self._guards.labels.setdefault(name, label)
        return overlay

    def of_class(self, kind: type) -> Overlay:
        if id(kind) not in self._classes:
            name = self._guards.constant(kind)
            self._classes[id(kind)] = self.of(kind, name, kind.__qualname__)
        return self._classes[id(kind)]

    def classes_with(self, name: str) -> dict[int, Overlay]:
        """Those of the classes in which this attribute has been assigned, by their `id`."""
        return {key: overlay for key, overlay in self._classes.items() if name in overlay.stores}

    def keep_from(self, starts: tuple[Any, ...], copies: list[Overlay]) -> bool:
        """Whether a host function cannot read what has been stored so far, or changed in these
        `copies`. It would find the old values. `starts` has the function, and what it is given."""
        changed = [overlay for overlay in self if overlay.is_changed or overlay in copies]
        names = frozenset(key for x in changed if _is_module(x) for key in x.stores or x.value)
        key = tuple(map(id, starts)), tuple(changed), names
        if changed and key not in self._unread:
            guards, answer = self._guards, may_read(starts, [x.value for x in changed], names)
            objects = tuple_of(overlay.name for overlay in changed)
            test = guards.call(may_read, guards.constant(starts), objects, guards.constant(names))
            guards.require_identical(test, answer, "whether a host function may read a store")
            self._unread[key] = not answer
        return self._unread.get(key, True)

    def finish(self) -> list[Store]:
        """Guard which of them are one. Returns the stores that the cache entry has to make."""
        by_type: dict[type, list[Overlay]] = defaultdict(list)
        for overlay in self:
            by_type[type(overlay.value)].append(overlay)
            if overlay.is_changed:
                for other in list(overlay.names)[1:]:
                    self._guards.add(Aliases(other, overlay.name))
        for alike in by_type.values():
            self._keep_apart([overlay.name for overlay in _at_risk(alike)])
        return [store for overlay in self for store in overlay.needed_stores()]

    def close(self) -> None:
        for overlay in self:
            overlay.value = overlay.mirror = None
        self._by_value.clear()
        self._classes.clear()
        self._unread.clear()

    def _keep_apart(self, names: list[str]) -> None:
        guards = self._guards
        if len(names) > _MAX_PAIRWISE:
            test = f"len(set(map(id, {tuple_of(names)}))) == {len(names)}"
            guards.require(test, "args", "has one object where it had two")
            return
        for one, other in itertools.combinations(names, 2):
            if not (guards.is_constant(one) and guards.is_constant(other)):
                guards.add(Aliases(one, other, are_one=False))


def _is_module(overlay: Overlay) -> bool:
    return isinstance(overlay.value, dict) and not {"__builtins__", "__spec__"}.isdisjoint(
        overlay.value
    )


def _at_risk(overlays: list[Overlay]) -> list[Overlay]:
    """Those that a store to another would change, if the two were one, and those others.

    A copy may have been changed and changed back, so every copy counts as changed for the rest.
    """
    containers = [x for x in overlays if x.is_container]
    users: dict[Hashable, list[Overlay]] = defaultdict(list)
    for overlay in overlays:
        for key in overlay.keys:
            users[key].append(overlay)
    found: set[Overlay] = set()
    if any(x.is_changed or x.is_copied for x in containers):
        found.update(containers)
    for overlay in (x for x in overlays if x.is_changed):
        if containers:
            found.update(containers, [overlay])
        for token in overlay.stores:
            if any(user is not overlay for user in users.get(token, ())):
                found.update(users[token], [overlay])
                del users[token][2:]  # They are all found, and two are enough to find the next.
    return [overlay for overlay in overlays if overlay in found]
