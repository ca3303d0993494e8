"""The traces that one function remembers, and the routine that finds the one for a call.

A *variant* is a trace, with the layouts, the kinds of size and the values that its guards fix. A
call tries those that served last. Once there are more, the specialized values that have differed
between them are hashed, and the hash names a few more to try. Only the guards decide, so a wrong
name costs no more than a search.
"""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.guards.entries import VERDICTS, CacheEntry, Guards, Verdict
from fusewright.runtime.arrays import translated

MAX_ENTRIES = 256
"""The most traces that one function remembers. The oldest is forgotten, but not its program."""

RECENT = 4

_MAX_WITH_ONE_HASH = 16

_ATTEMPT = """
  result = {entry}(args, kwargs)
  if not type(result) is Verdict: return result
  if result is LATE_MISS: return miss({tried}, args, kwargs)
{obey}"""

_RETURN = "  if not result is MISS: return result"

_OBEY = """  if result is UNCOMPILED and not plain is None: return plain(*args, **kwargs)
  if not result is MISS:
    form = result.function
    if form is None: form = choose(result)
    return form(*args, **kwargs)"""

_EITHER = """def either(args, kwargs):
  result = first(args, kwargs)
  if result is MISS: return second(args, kwargs)
  return result"""

_LOOK_UP = """
  hashed = by_hash(key(args, kwargs))
  if hashed is None: return miss(recent, args, kwargs)
  tried = plus(recent, (hashed,))"""

Entries = tuple[CacheEntry, ...]
Miss = Callable[[Entries, tuple[Any, ...], dict[str, Any]], Any]
"""Makes a call that none of some cache entries has served."""

Choose = Callable[[Verdict], Callable[..., Any]]
"""Gives the function that is to make a call in place of its cache entry."""


class Variants:
    """Reading needs no lock. The caller holds one for `add`."""

    def __init__(self) -> None:
        self.added = 0
        self.calls = itertools.count()
        """It counts them once there are more variants than the recent ones."""
        self._entries: dict[Hashable, Entries] = {}  # By `_outline`, newest first.
        self._guards: dict[Hashable, Guards] = {}  # Of the newest of those, the newest last.
        self._ages: deque[Hashable] = deque()
        self._recent: Entries = ()
        self._changing: set[tuple[str, str]] = set()  # As the keys of `Guards.specialized`.
        self._key: CacheEntry | None = None
        self._groups: dict[Any, Entries] = {}  # By their hash.
        self._by_hash: dict[Any, CacheEntry] = {}  # Each tries one of those groups.

    def __len__(self) -> int:
        return len(self._ages)

    @property
    def changed_values(self) -> frozenset[str]:
        """The labels of the specialized values that have differed between traces."""
        return frozenset(label for label, part in self._changing.copy() if not part)

    def candidates(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entries:
        return self._entries.get(_outline(args, kwargs), ())

    def nearest(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Guards | None:
        """The guards of the last entry for the same ranks, or else of the very last."""
        all_guards = self._guards.copy()
        return all_guards.get(_outline(args, kwargs)) or next(reversed(all_guards.values()), None)

    def add(
        self, guards: Guards, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        known = len(self._changing)
        if earlier := self.nearest(args, kwargs):
            self._changing.update(guards.changed_since(earlier))
        self.added += 1
        if self.added > RECENT and (
            not self._key or len(self._changing) > known or self._key(args, kwargs) is Verdict.MISS
        ):
            self._key = guards.compile_key(self._changing)

        outline = _outline(args, kwargs)
        self._entries[outline] = (entry, *self._entries.get(outline, ()))
        self._guards.pop(outline, None)
        self._guards[outline] = guards
        self._ages.append(outline)
        if len(self._ages) > MAX_ENTRIES:
            self._forget(self._ages.popleft())

    def _forget(self, outline: Hashable) -> None:
        *kept, oldest = self._entries.pop(outline)
        if kept:
            self._entries[outline] = tuple(kept)
        else:
            del self._guards[outline]
        for key, group in self._groups.copy().items():
            if oldest in group:
                self._groups.pop(key, None)
                self._by_hash.pop(key, None)

    def prefer(self, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Have the next calls try `entry` first, and later calls like this one find it."""
        self._recent = (entry, *[x for x in self._recent if x is not entry])[:RECENT]
        if self._key and (key := self._key(args, kwargs)) is not Verdict.MISS:
            if len(self._by_hash) > 4 * MAX_ENTRIES:  # A variant may serve any number of keys.
                self._by_hash.clear()
                self._groups.clear()
            others = [x for x in self._groups.get(key, ()) if x is not entry]
            self._groups[key] = group = (entry, *others)[:_MAX_WITH_ONE_HASH]
            self._by_hash[key] = functools.reduce(_either, group)

    def routine(
        self, miss: Miss, choose: Choose | None = None, plain: Any = None
    ) -> Callable[..., Any]:
        """What to call, until the next `prefer`. With nothing to `choose`, it returns verdicts.

        `plain` is what would be chosen for `Verdict.UNCOMPILED`, or None.
        """
        recent, key = self._recent, self._key
        names: dict[str, Any] = {**VERDICTS, "Verdict": Verdict, "recent": recent}
        names |= {"miss": miss, "choose": choose, "plain": plain}
        body, obey = "", _OBEY if choose else _RETURN
        for at, entry in enumerate(recent):
            names |= {f"entry{at}": entry, f"tried{at}": recent[: at + 1]}
            body += _ATTEMPT.format(entry=f"entry{at}", tried=f"tried{at}", obey=obey)
        if key:
            names |= {"key": key, "by_hash": self._by_hash.get, "plus": tuple.__add__}
            names["count"] = self.calls.__next__
            last = _ATTEMPT.format(entry="hashed", tried="tried", obey=obey)
            body = f"\n  count(){body}{_LOOK_UP}{last}"
        ending = f"return miss({'tried' if key else 'recent'}, args, kwargs)"
        return translated(f"def call(*args, **kwargs):{body}\n  {ending}").bind(names)


def _either(first: CacheEntry, second: CacheEntry) -> CacheEntry:
    return translated(_EITHER).bind({"first": first, "second": second, "MISS": Verdict.MISS})


def _outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """A cheap summary of a call, which narrows the search for a cache entry."""
    return tuple(
        x.ndim if type(x) is np.ndarray else len(x) if type(x) is list else None
        for x in (*args, *kwargs.values())
    )
