"""The lines of a cache entry that make its stores, and lose none that another thread makes.

Python lets no other thread run within `self.n += 1`. But a cache entry reads `self.n` before its
kernels, which release the GIL, and stores it after them. So it reads the number of such an *update*
again. A *conflict* is to find another one there, and each update meets that in one of three ways:

    redo    the update is made of the number that is there now
    retry   the call has written no array, so it can be dropped and run uncompiled
    claim   the store is made before the kernels, and undone if they fail

To redo is exact if nothing else has used the old number, as `out[i] = ...` uses a ticket. A routine
holds the GIL, so no thread runs between that second read and the store.
"""

from __future__ import annotations

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusewright.frontends.numpy.guards.guards import Evaluate, Guard, IsNumber, Read

_VARIABLE = re.compile(r"\bv\d+\b|\boutputs\[\d+\]")


@dataclass(frozen=True, slots=True)
class Update:
    """A store that replaces a number which the call has read. Its strings are the entry's."""

    call: str  # The store, up to its last argument.
    current: str  # Reads the number again.
    old: str  # The variable that has the first reading.
    new: str
    merge: Callable[[Any, Any], Any] | None = None
    """What has made the new number of the old, if that is known: `operator.add`, or an extreme."""
    is_used: bool = False  # Whether the kernels, or an assumption, make another use of the old one.
    may_be_early: bool = False  # Whether it may be stored before the kernels.

    def assign(self, value: str) -> str:
        return f"{self.call}{value})"

    @property
    def has_conflict(self) -> str:
        is_equal = f"type(now) is type({self.old}) and now == {self.old}"
        return f"not (now is {self.old} or {is_equal})"


class Commit:
    def __init__(
        self,
        stores: Sequence[str | Update],
        checks: Sequence[Guard],
        arrays: Sequence[str],
        later: Sequence[str],
        call: Callable[..., str],
        writes_arrays: bool,
    ) -> None:
        """The kernels are given the `arrays`, and the `later` lines come after them."""
        self._call = call
        self._reads = {x.subject: x for x in checks if type(x) is Read}
        self._order = {name: at for at, name in enumerate(self._reads)}
        self._users: dict[str, list[Guard | Update | None]] = defaultdict(list)
        if any(type(store) is Update for store in stores):
            self._find_users(stores, checks, [*arrays, *later])
        made_later = {line.partition(" = ")[0] for line in later}
        self._claims: list[Update] = []
        self._retries: list[Update] = []
        self._redos: list[str] = []
        self._stores: list[str] = []
        for store in stores:
            if isinstance(store, str):
                self._stores.append(store)
                continue
            derived = self._derived(store.old)
            is_used = self._is_used(store, derived)
            is_ready = made_later.isdisjoint(_VARIABLE.findall(store.call))
            if is_used and writes_arrays and store.may_be_early and is_ready:
                self._claims.append(store)
                continue
            if is_used and not writes_arrays:
                self._retries.append(store)
            elif store.merge or store.new in derived:
                if store.new not in derived and store.new not in made_later:
                    self._redos.append(f"{store.old}_new = {store.new}")
                    store = replace(store, new=f"{store.old}_new")
                self._redos += f"now = {store.current}", f"if {store.has_conflict}:"
                self._redos += indented(self._redo(store, derived))
            self._stores.append(store.assign(store.new))

    def claims(self) -> list[str]:
        """A guard may have run Python, and with that another thread."""
        tests = _leaving_at_conflict(self._claims, "UNCOMPILED")
        return [*tests, *(update.assign(update.new) for update in self._claims)]

    def undoing(self) -> list[str]:
        """What another thread has added to a claim since is kept."""
        lines: list[str] = []
        for update in self._claims:
            lines += f"now = {update.current}", f"back = {update.old}"
            moved = self._moved(update.new, update.old)
            lines += f"if not now is {update.new}: back = {moved}", update.assign("back")
        return lines

    def stores(self, verdict: str) -> list[str]:
        """All but the claims. A retry returns the `verdict`."""
        return [*_leaving_at_conflict(self._retries, verdict), *self._redos, *self._stores]

    def _redo(self, update: Update, derived: set[str]) -> list[str]:
        new = update.new
        if update.merge is operator.add:
            return [f"{new} = {self._moved(update.old, new)}"]
        if update.merge:
            return [f"{new} = {self._call(update.merge, 'now', new)}"]
        needed = dict.fromkeys(pending := [new])
        for name in pending:
            sources = _VARIABLE.findall(self._reads[name].source) if name != update.old else []
            pending += (found := [x for x in sources if x in derived and x not in needed])
            needed |= dict.fromkeys(found)
        names = sorted(needed.keys() - {update.old}, key=self._order.__getitem__)
        return [f"{update.old} = now", *(self._reads[name].emit() for name in names)]

    def _moved(self, start: str, end: str) -> str:
        return self._call(operator.add, "now", self._call(operator.sub, end, start))

    def _find_users(
        self, stores: Sequence[str | Update], checks: Sequence[Guard], later: Sequence[str]
    ) -> None:
        """The calculation of the kernels' numbers is none: `Update.is_used` covers it."""
        texts: list[tuple[str, Guard | Update | None]] = [(x.split(" = ")[-1], None) for x in later]
        for x in stores:
            texts += [(x, None)] if isinstance(x, str) else [(x.new, x), (x.call, None)]
        for guard in checks:
            if type(guard) not in (IsNumber, Evaluate):
                texts.append((guard.source if isinstance(guard, Read) else guard.condition, guard))
        for text, user in texts:
            for name in _VARIABLE.findall(text):
                self._users[name].append(user)

    def _derived(self, old: str) -> set[str]:
        """That variable, and those which the guards compute of it."""
        found = set(pending := [old])
        for name in pending:
            for user in self._users[name]:
                if type(user) is Read and user.subject not in found:
                    found.add(user.subject)
                    pending.append(user.subject)
        return found

    def _is_used(self, update: Update, derived: set[str]) -> bool:
        names = *derived, *(_VARIABLE.findall(update.new) if update.merge else ())
        users = (user for name in names for user in self._users[name])
        return update.is_used or any(
            type(user) is not Read and user is not update for user in users
        )


def _leaving_at_conflict(updates: Iterable[Update], verdict: str) -> list[str]:
    lines = ((f"now = {x.current}", f"if {x.has_conflict}: return {verdict}") for x in updates)
    return [line for pair in lines for line in pair]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
