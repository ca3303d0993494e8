"""Which of the caller's arrays a host function can reach, other than through its operands.

A compiled call stores into the caller's arrays last. A host function that read one through a
global or an attribute would miss the writes that came before it. So such a function is compiled
only with a guard that finds no way from it to those arrays.

The search follows references as a garbage collector does, but enters a module only by the names
that some code on the way mentions. It trusts library code to touch nothing but what it is given.
Whatever else it cannot see into, such as `ctypes`, `eval` or a weak reference, may lead anywhere.
"""

from __future__ import annotations

import builtins
import gc
import inspect
import mmap
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    ModuleType,
    NoneType,
    NotImplementedType,
)
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import gpu, strides
from fusewright.frontends.numpy.arrays.arrays import Array, Storage
from fusewright.frontends.numpy.arrays.overlap import CallerMemory, real
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.python import cpython
from fusewright.frontends.numpy.python.inspection import LIBRARIES, Transparent
from fusewright.ir.core.dtypes import Array as NDArray

MAX_OBJECTS = 2000
"""The search is made at every call, so it gives up past this many."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OPAQUE_MODULES = _words("""
    _contextvars _ctypes _weakref contextvars ctypes gc importlib inspect mmap multiprocessing
    pickle pkgutil pydoc runpy sys traceback weakref
""")
_LIBRARIES = LIBRARIES | {"ml_dtypes", "_pytest"}  # pytest makes an `assert` call its own code.
_TRUSTED = _LIBRARIES - _OPAQUE_MODULES
_SEALED_MODULES = "logging.", "numpy.random."  # Their objects give no way to an array.
_OPAQUE_NAMES = _words("""
    __array_interface__ __builtins__ __globals__ __import__ __subclasses__ ctypeslib eval exec
    f_back f_globals f_locals globals
""")
_COMPUTED_NAMES = _words("__dict__ __getattribute__ attrgetter getattr vars")
_LEAVES = frozenset(
    {NoneType, EllipsisType, NotImplementedType, CodeType, object, range}
    | {bool, int, float, complex, str, bytes}
)
_NUMPY_LEAVES = np.dtype, np.number, np.bool_, type(np.sum)
_CONTAINERS = frozenset({tuple, list, dict, set, frozenset})


class _Opaque(Exception):
    """The search has met something that may lead anywhere."""


class _Search:
    def __init__(self, starts: Iterable[Any]) -> None:
        self._pending = list(starts)
        self._seen: dict[int, Any] = {}
        self._names = {"__getattr__"}
        self._modules: list[ModuleType] = []
        self._arrays: list[NDArray] = []

    def arrays(self) -> list[NDArray]:
        pending, seen, count = self._pending, self._seen, 0
        while pending:
            while pending:
                if (count := count + 1) + len(pending) > MAX_OBJECTS:
                    raise _Opaque
                if type(value := pending.pop()) not in _LEAVES and id(value) not in seen:
                    seen[id(value)] = value
                    pending += self._referents(value)
            if not _OPAQUE_NAMES.isdisjoint(self._names):
                raise _Opaque
            pending += [x for x in self._named() if type(x) not in _LEAVES and id(x) not in seen]
        return self._arrays

    def has_met(self, objects: Sequence[Any], names: frozenset[Any]) -> bool:
        is_named = bool(names) and not self._names.isdisjoint(names | _COMPUTED_NAMES)
        return is_named or any(id(value) in self._seen for value in objects)

    def _named(self) -> list[Any]:
        """What is reached only if some code asks for it by name."""
        names, found = self._names, list[Any]()
        for members in map(vars, self._modules):
            is_own = _package(members.get("__name__")) not in _LIBRARIES
            if is_own and not _COMPUTED_NAMES.isdisjoint(names):
                found += [value for name, value in members.items() if not name.startswith("__")]
            found += [members[name] for name in names if name in members]
        return found + [array.base for array in self._arrays if "base" in names]

    def _referents(self, value: Any) -> Sequence[Any]:
        kind = type(value)
        if kind in _CONTAINERS:
            return gc.get_referents(value)
        if kind is FunctionType:
            return self._of_function(value)
        if kind is inspect.Signature:  # A ufunc keeps its own, once it has been asked for it.
            defaults = (each.default for each in value.parameters.values())
            return [default for default in defaults if default is not value.empty]
        if issubclass(kind, ModuleType):
            _require(_package(vars(value).get("__name__")) not in _OPAQUE_MODULES)
            self._modules.append(value)
            return []
        if issubclass(kind, type):
            return self._of_class(value)
        if issubclass(kind, np.ndarray):
            _require(not value.dtype.hasobject)
            self._arrays.append(value)
            return [] if kind is np.ndarray else [kind, *gc.get_referents(value)]
        if issubclass(kind, Transparent):
            return [value.__wrapped__]
        if kind is BuiltinFunctionType or kind.__name__.endswith("cython_function_or_method"):
            self._names.add(value.__name__)
            owner = getattr(value, "__self__", None)
            if value.__module__ is None and owner is not None:  # A method.
                return [owner]
            _require(_package(value.__module__) in _TRUSTED)
            return []
        if issubclass(kind, _NUMPY_LEAVES) or f"{kind.__module__}.".startswith(_SEALED_MODULES):
            return []
        _require(cpython.lists_its_referents(kind))
        return [kind, *gc.get_referents(value)]

    def _of_function(self, function: FunctionType) -> list[Any]:
        package = _package(function.__globals__.get("__name__"))
        if package in _LIBRARIES:
            _require(package in _TRUSTED)
            return [
                function.__closure__
            ]  # A library's decorator may hold a function of the user's.
        names, imports = cpython.mentions(function.__code__)
        self._names |= names
        found: list[Any] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        for scope in function.__globals__, vars(builtins):
            found += [scope[name] for name in names if name in scope]
        for module in imports:
            _require(module in sys.modules or _package(module) in _TRUSTED)
            found += map(sys.modules.get, (module, _package(module)))
        return [*found, *vars(function).values()]

    def _of_class(self, kind: type) -> list[Any]:
        if _package(kind.__module__) in _TRUSTED:
            return []
        _require(cpython.is_mutable(kind) and _package(kind.__module__) not in _LIBRARIES)
        # An abstract class caches weak references to other classes.
        members = [value for name, value in vars(kind).items() if name != "_abc_impl"]
        return [type(kind), *kind.__bases__, *members]


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _require(can_see: bool) -> None:
    if not can_see:
        raise _Opaque


def may_reach(starts: Sequence[Any], targets: Sequence[NDArray]) -> bool:
    """False only if no code that `starts` lead to can read an element of the `targets`."""
    by_owner: dict[int | None, list[NDArray]] = {}
    for target in targets:
        owner = strides.owner_of(target)
        buffer = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
        if isinstance(buffer, mmap.mmap):  # The file can be opened again by its name.
            return True
        by_owner.setdefault(id(owner) if owner.flags.owndata else None, []).append(target)
    try:
        arrays = _Search(starts).arrays()
    except _Opaque:
        return True
    for array in arrays:
        owner = strides.owner_of(array)
        near = [*by_owner.get(id(owner), ()), *by_owner.get(None, ())]
        if any(strides.may_overlap(array, x) for x in (near if owner.flags.owndata else targets)):
            return True
    return False


def may_read(starts: Sequence[Any], objects: Sequence[Any], names: frozenset[Any]) -> bool:
    """False only if that code can reach none of the `objects`, and no global of these `names`."""
    search = _Search(starts)
    try:
        search.arrays()
    except _Opaque:
        return True
    return search.has_met(objects, names)


@dataclass(slots=True, eq=False)
class _Callee:
    name: str
    starts: tuple[Any, ...]  # The function, and the objects that it is given.
    targets: dict[Array, None] = field(default_factory=dict)  # The roots that it must not reach.
    results: list[tuple[Storage, weakref.ref[NDArray]]] = field(default_factory=list)


class HostFunctions:
    """Those that one trace has called."""

    def __init__(self, guards: Guards, memory: CallerMemory) -> None:
        self._guards, self._memory = guards, memory
        self._callees: dict[tuple[int, ...], _Callee] = {}

    def before_call(self, name: str, starts: tuple[Any, ...]) -> None:
        callee = self._callees.setdefault(tuple(map(id, starts)), _Callee(name, starts))
        self._keep_away(callee)

    def note_result(self, starts: tuple[Any, ...], array: Array, sample: NDArray) -> None:
        """If `sample` outlives the trace's use of it, the function has kept it."""
        callee = self._callees[tuple(map(id, starts))]
        callee.results.append((array.storage, weakref.ref(strides.owner_of(sample))))

    def finish(self) -> None:
        results = [result for callee in self._callees.values() for result in callee.results]
        if any(ref() is not None and (x.version or self._memory.written) for x, ref in results):
            gc.collect()  # It may be garbage alone that holds the array.
        for callee in self._callees.values():
            kept = [storage for storage, sample in callee.results if sample() is not None]
            if any(storage.version for storage in kept):
                raise Abandon(f"writes to an array that {callee.name} keeps")
            if kept:  # A later write may reach it, and the trace has only a copy.
                self._keep_away(callee)
            if callee.targets:
                test = f"not {self._question(callee.starts, callee.targets)}"
                self._guards.require(test, "args", f"writes an array that {callee.name} can reach")

    def _keep_away(self, callee: _Callee) -> None:
        """From every array that has been written so far."""
        if len(callee.targets) == len(self._memory.written):
            return
        new = [root for root in self._memory.written if root not in callee.targets]
        if may_reach(callee.starts, list(map(real, new))):
            change = f"no longer writes an array that {callee.name} can reach"
            self._guards.require(self._question(callee.starts, new), "args", change)
            raise Abandon(
                f"writes to an array that {callee.name} may reach other than as an argument"
            )
        callee.targets.update(dict.fromkeys(new))

    def _question(self, starts: tuple[Any, ...], roots: Iterable[Array]) -> str:
        guards = self._guards
        targets = [gpu.as_ndarray(guards, x.storage.input) for x in roots if x.storage.input]
        return guards.call(may_reach, guards.constant(starts), tuple_of(targets))
