"""The globals of clones. What a clone assigns to one is a deferred store."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import CLONE_MARK, LIBRARY_MARK, place_of
from fusewright.frontends.numpy.python.inspection import ABSENT, library_of
from fusewright.frontends.numpy.python.stores import Store

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


class Environment(dict[str, Any]):
    """The globals of the clones from one module, filled in as they are read."""

    def __init__(self, sandbox: Sandbox, function: Any) -> None:
        self.sandbox = sandbox
        self.scopes = (members := function.__globals__), function.__builtins__
        self.overlay = sandbox.overlays.of(members, sandbox.guards.constant(members), "the globals")
        self.overlay.mirror = self
        importer = functools.partial(sandbox.import_module, members.get("__package__"))
        # The other builtins are for a debugger's prompt. A clone finds them through `__missing__`.
        builtins = {**function.__builtins__, "__import__": importer}
        super().__init__({CLONE_MARK: sandbox, "__builtins__": builtins})
        if module := library_of(function):
            self[LIBRARY_MARK] = module

    def __missing__(self, name: str) -> Any:
        self.overlay.keys.add(name)
        stored = self.overlay.get(name)
        self[name] = value = self._read(name) if stored is ABSENT else stored
        return value

    def store(self, name: str, value: Any) -> None:
        if name.startswith("__") and name.endswith("__"):
            raise self.sandbox.trace.abandon(f"assigns to the global {name}")
        self.overlay.keys.add(name)
        members, guards = self.scopes[0], self.sandbox.guards
        expression = None if name in self else guards.call(dict.get, self.overlay.name, repr(name))
        self.sandbox.finalizers.check(dict.get(members, name), expression)
        # Python itself passes by the `__setitem__` of a subclass.
        setitem = operator.setitem if type(self.scopes[0]) is dict else dict.__setitem__
        target, current = (self.overlay.name,), f"dict.get({self.overlay.name}, {name!r})"
        reading = self.sandbox.updates.reading(self.get(name) if name in members else None, current)
        self.overlay.put(Store(setitem, target, (name, value), place_of(), reading=reading))

    def _read(self, name: str) -> Any:
        guards = self.sandbox.guards
        for scope in self.scopes:
            if name in scope:
                variable = guards.read(f"{guards.constant(scope)}[{name!r}]")
                return self.sandbox.wrap(scope[name], variable, name)
            guards.require_absent(name, scope, f"a global named {name}")
        raise KeyError(name)
