"""Guards on what classes declare. A program may patch any class of its own between two calls."""

from __future__ import annotations

from typing import Any

from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.python.cpython import is_mutable
from fusewright.frontends.numpy.python.inspection import ABSENT, generated_constructor, is_plain


class Classes:
    """Each fact is guarded once in a trace, however many instances depend on it."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._bases: dict[int, tuple[type, ...]] = {}
        self._entries: dict[tuple[int, str], tuple[Any, str]] = {}
        self._loose: set[str] = set()  # The variables of which only the type is guarded.
        self._frozen: set[int] = set()
        self._answers: dict[tuple[Any, int, int], bool] = {}

    def bases(self, kind: type) -> tuple[type, ...]:
        """The order in which `kind` and its bases are searched."""
        if id(kind) not in self._bases:
            self._bases[id(kind)] = kind.__mro__
            if is_mutable(kind):
                order = self._guards.call(_order_of, self._guards.constant(kind))
                self._guards.require_identical(
                    order, kind.__mro__, f"the bases of {kind.__qualname__}"
                )
        return self._bases[id(kind)]

    def find(self, kind: type, name: str, after: type | None = None) -> tuple[Any, str]:
        """What `kind` declares or inherits, or `ABSENT`, and the cache entry's name for that.

        Only its type is guarded. With `after`, the search starts past that base, as for `super`.
        """
        bases = self.bases(kind)
        for base in bases[bases.index(after) + 1 :] if after else bases:
            member, variable = self._entry(base, name)
            if member is not ABSENT:
                return member, variable or self._guards.constant(member)
        return ABSENT, ""

    def declared(self, kind: type, name: str) -> Any:
        """The same, guarded by identity."""
        member, variable = self.find(kind, name)
        if variable in self._loose:
            self._loose.remove(variable)
            self._guards.require_identical(variable, member)
        return member

    def repeated(self, test: Any, value: Any, name: str | None, target: type) -> bool:
        """`isinstance` or `issubclass`, which each call repeats on `name`, or else on `value`."""
        guards, key = self._guards, (test, id(value), id(target))
        if key not in self._answers:
            self._answers[key] = answer = bool(test(value, target))
            call = guards.call(test, name or guards.constant(value), guards.constant(target))
            guards.require_identical(call, answer, f"{test.__name__} for {target.__qualname__}")
        return self._answers[key]

    def freeze(self, kind: type) -> None:
        """Guard all of `kind`, since the clone is about to hold a real instance of it."""
        guards = self._guards
        for base in self.bases(kind):
            if is_mutable(base) and id(base) not in self._frozen:
                self._frozen.add(id(base))
                members = vars(base)
                guards.labels[values := guards.constant(members.values())] = base.__qualname__
                test = f"tuple({values}) == {guards.constant(tuple(members.values()))}"
                guards.require(test, values, "has been patched")
                for name, member in members.items():
                    if is_plain(member) and not name.startswith("_"):
                        self.declared(base, name)  # 1.0 would pass for 1.
        self.defaults(kind)

    def is_frozen(self, kind: Any) -> bool:
        return id(kind) in self._frozen

    def defaults(self, kind: type) -> None:
        """Guard those of the constructor that `namedtuple` or `dataclass` has written."""
        if (function := generated_constructor(kind)) and id(function) not in self._frozen:
            self._frozen.add(id(function))
            guards, label = self._guards, f"a default of {kind.__qualname__}"
            name = guards.constant(function)
            guards.require_identical(f"{name}.__defaults__", function.__defaults__, label)
            for key, value in (function.__kwdefaults__ or {}).items():
                guards.require_identical(f"{name}.__kwdefaults__[{key!r}]", value, label)

    def _entry(self, base: type, name: str) -> tuple[Any, str]:
        """That of one class's own dict. It has no variable if it is absent or cannot change."""
        if (id(base), name) not in self._entries:
            guards, members, variable = self._guards, vars(base), ""
            member = members.get(name, ABSENT)
            if is_mutable(base) and member is ABSENT:
                guards.require_absent(name, members, f"{base.__qualname__}.{name}")
            elif is_mutable(base):
                variable = guards.read(f"{guards.constant(members)}[{name!r}]")
                guards.labels[variable] = f"{base.__qualname__}.{name}"
                guards.require_type(variable, type(member))
                self._loose.add(variable)
            self._entries[id(base), name] = member, variable
        return self._entries[id(base), name]


_order_of = vars(type)["__mro__"].__get__
