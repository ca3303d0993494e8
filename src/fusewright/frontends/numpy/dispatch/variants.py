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

from fusewright.frontends.numpy.guards.script import Replay, Script, Verdict, same
from fusewright.runtime.arrays import translated

MAX_REPLAYS = 256
"""The most traces that one function remembers. The oldest is forgotten, but not its program."""

RECENT = 4

_MAX_WITH_ONE_HASH = 16

_ATTEMPT = """
  result = {replay}(args, kwargs)
  if not type(result) is Verdict: return result
  if result is UNCOMPILED: return uncompiled(*args, **kwargs)
  if result is LATE_MISS: return miss({tried}, args, kwargs)"""

_EITHER = """def either(args, kwargs):
  result = first(args, kwargs)
  if result is MISS: return second(args, kwargs)
  return result"""

_LOOK_UP = """
  hashed = by_hash(key(args, kwargs))
  if hashed is None: return miss(recent, args, kwargs)
  tried = plus(recent, (hashed,))"""

Replays = tuple[Replay, ...]
Miss = Callable[[Replays, tuple[Any, ...], dict[str, Any]], Any]
"""Makes a call that none of some replays has served."""


class Variants:
    """Reading needs no lock. The caller holds one for `add`."""

    def __init__(self) -> None:
        self.added = 0
        self.calls = itertools.count()
        """It counts them once there are more variants than the recent ones."""
        self._replays: dict[Hashable, Replays] = {}  # By `_outline`, newest first.
        self._scripts: dict[Hashable, Script] = {}  # Of the newest of those, the newest last.
        self._ages: deque[Hashable] = deque()
        self._recent: Replays = ()
        self._changing: set[tuple[str, str]] = set()  # As the keys of `Script.specialized`.
        self._key: Replay | None = None
        self._groups: dict[Any, Replays] = {}  # By their hash.
        self._by_hash: dict[Any, Replay] = {}  # Each tries one of those groups.

    def __len__(self) -> int:
        return len(self._ages)

    def candidates(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Replays:
        return self._replays.get(_outline(args, kwargs), ())

    def nearest(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Script | None:
        """The last script for the same ranks, or else the very last."""
        scripts = self._scripts.copy()
        return scripts.get(_outline(args, kwargs)) or next(reversed(scripts.values()), None)

    def add(
        self, script: Script, replay: Replay, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        known = len(self._changing)
        if earlier := self.nearest(args, kwargs):
            old = earlier.specialized()
            new = script.specialized().items()
            self._changing.update(x for x, value in new if not same(old.get(x, value), value))
        self.added += 1
        if self.added > RECENT and (
            not self._key or len(self._changing) > known or self._key(args, kwargs) is Verdict.MISS
        ):
            self._key = script.compile_key(self._changing)

        outline = _outline(args, kwargs)
        self._replays[outline] = (replay, *self._replays.get(outline, ()))
        self._scripts.pop(outline, None)
        self._scripts[outline] = script
        self._ages.append(outline)
        if len(self._ages) > MAX_REPLAYS:
            self._forget(self._ages.popleft())

    def _forget(self, outline: Hashable) -> None:
        *kept, oldest = self._replays.pop(outline)
        if kept:
            self._replays[outline] = tuple(kept)
        else:
            del self._scripts[outline]
        for key, group in self._groups.copy().items():
            if oldest in group:
                self._groups.pop(key, None)
                self._by_hash.pop(key, None)

    def prefer(self, replay: Replay, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Have the next calls try `replay` first, and later calls like this one find it."""
        self._recent = (replay, *[x for x in self._recent if x is not replay])[:RECENT]
        if self._key and (key := self._key(args, kwargs)) is not Verdict.MISS:
            if len(self._by_hash) > 4 * MAX_REPLAYS:  # A variant may serve any number of keys.
                self._by_hash.clear()
                self._groups.clear()
            others = [x for x in self._groups.get(key, ()) if x is not replay]
            self._groups[key] = group = (replay, *others)[:_MAX_WITH_ONE_HASH]
            self._by_hash[key] = functools.reduce(_either, group)

    def routine(self, miss: Miss, uncompiled: Callable[..., Any]) -> Callable[..., Any]:
        """The function's `__call__`, until the next `prefer`."""
        recent, key = self._recent, self._key
        names: dict[str, Any] = {**Verdict.__members__, "Verdict": Verdict, "recent": recent}
        names |= {"miss": miss, "uncompiled": uncompiled}
        body = ""
        for at, replay in enumerate(recent):
            names |= {f"replay{at}": replay, f"tried{at}": recent[: at + 1]}
            body += _ATTEMPT.format(replay=f"replay{at}", tried=f"tried{at}")
        if key:
            names |= {"key": key, "by_hash": self._by_hash.get, "plus": tuple.__add__}
            names["count"] = self.calls.__next__
            body = f"\n  count(){body}{_LOOK_UP}{_ATTEMPT.format(replay='hashed', tried='tried')}"
        ending = f"return miss({'tried' if key else 'recent'}, args, kwargs)"
        return translated(f"def call(*args, **kwargs):{body}\n  {ending}").bind(names)


def _either(first: Replay, second: Replay) -> Replay:
    return translated(_EITHER).bind({"first": first, "second": second, "MISS": Verdict.MISS})


def _outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """A cheap summary of a call, which narrows the search for a replay."""
    return tuple(
        x.ndim if type(x) is np.ndarray else len(x) if type(x) is list else None
        for x in (*args, *kwargs.values())
    )
