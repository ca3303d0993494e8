"""Runs a clone of a function that can reach nothing real.

The clone has the function's code, and other globals, cells, defaults and arguments. Whatever
it reads from them is guarded in the cache entry, and wrapped:

    number, string, None, dtype     itself (a `ScalarProxy`, for a number that may change)
    array                           an `ArrayProxy`
    memmap, Series and the like     a `Holder` of those
    list, tuple, dict               a copy with wrapped items, or a lazy stand-in: see `containers`
    callable listed as pure         itself
    anything else                   a `StandIn`, which guards and wraps each read

Calling a stand-in runs a clone of the Python function, or the recorder of the NumPy function, that
it stands for, or makes an instance of the class (see `instances`). A store to an object that the
clone did not make is deferred (see `overlays`). Every other call or change abandons the trace
*before* it has an effect, so a fallback can simply call the real function.

What no wrapper sees, such as `is` and `except`, is seen by `probes` in the clone's code.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy import labelled, library
from fusewright.frontends.numpy.abandon import MAX_NESTING, Abandon, too_nested
from fusewright.frontends.numpy.arrays import flags, flat, holders, memmaps, proxies  # noqa: F401
from fusewright.frontends.numpy.guards.guards import Aliases, HasKeys
from fusewright.frontends.numpy.hosting.host_calls import Opaque
from fusewright.frontends.numpy.hosting.host_functions import is_declared
from fusewright.frontends.numpy.python import (
    attempts,
    attributes,
    cpython,
    inquiries,
    inspection,
    instances,
    methods,
    special_methods,
)
from fusewright.frontends.numpy.python.cells import Cells
from fusewright.frontends.numpy.python.classes import Classes
from fusewright.frontends.numpy.python.containers import Containers, Forms
from fusewright.frontends.numpy.python.environments import Environment
from fusewright.frontends.numpy.python.finalizers import Finalizers
from fusewright.frontends.numpy.python.identity import Identities
from fusewright.frontends.numpy.python.inspection import (
    Transparent,
    describe,
    is_a,
    is_plain,
    is_scalar,
)
from fusewright.frontends.numpy.python.lazy import SHORT
from fusewright.frontends.numpy.python.overlays import Overlays
from fusewright.frontends.numpy.python.probes import PROBES, LoopWatch
from fusewright.frontends.numpy.python.replacements import REPLACEMENTS
from fusewright.frontends.numpy.python.settings import Settings
from fusewright.frontends.numpy.python.standins import Source, StandIn, source_of
from fusewright.frontends.numpy.python.stores import Store
from fusewright.frontends.numpy.python.trips import Trips
from fusewright.frontends.numpy.python.updates import Updates
from fusewright.frontends.numpy.record.trace import Symbolic, Trace
from fusewright.runtime.shadows import is_cupy_array


class Sandbox:
    """The wrappers of one trace."""

    def __init__(self, trace: Trace, forms: Forms) -> None:
        self.trace = trace
        self.guards = trace.guards
        self.is_misled = False  # Whether plain numbers in place of their proxies may do better.
        self.has_handlers = False  # Whether any clone has an `except`, a `finally` or a `with`.
        self.is_closed = False
        self.forms = forms
        self.attempt_depth = 0  # See `attempts`.
        self.settings = Settings()
        self.classes = Classes(trace.guards)
        self.identities = Identities(self)
        self.cells = Cells(self)
        self.overlays = Overlays(trace.guards)
        self.finalizers = Finalizers(trace)
        self.containers = Containers(self, forms)
        self.stores: list[Store] = []  # In the order in which the cache entry makes them.
        self.updates = Updates(self)
        self.loops = LoopWatch()
        self.trips = Trips(self)
        self._nesting = 0
        self._by_value: dict[int, Source] = {}
        self._by_wrapper: dict[int, Source] = {}
        self._constants: dict[int, Any] = {}
        self._environments: dict[int, Environment] = {}
        trace.numpy = functools.partial(self.wrap_constant, np)

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Call the clone of `function`. The result may hold wrappers."""
        names = self.guards.unpack("args", len(args))
        positional = [
            self.wrap(value, name, label, Symbolic.ARGUMENTS)
            for value, name, label in zip(args, names, _parameters(function), strict=False)
        ]
        if kwargs:
            keywords = self.wrap(kwargs, "kwargs", "kwargs", Symbolic.ARGUMENTS)
        else:
            keywords = {}
            self.guards.require("not kwargs", "kwargs", "has other keyword arguments")
        return self.wrap_constant(function)(*positional, **keywords)

    def finish(self) -> None:
        """Make the checks that need the whole run."""
        for overlay in self.overlays:
            if self.classes.is_frozen(overlay.value):  # A real instance would miss the store.
                signal = Abandon(f"changes {describe(overlay.value)}, and uses an instance of it")
                signal.place = next(iter(overlay.stores.values())).place
                raise signal
        appends = self.containers.finish()
        self.stores += *self.overlays.finish(), *appends
        labelled.check_stores(self)
        self.cells.finish()
        self.identities.finish()

    def close(self) -> None:
        self.is_closed = True
        for source in self._by_wrapper.values():
            source.value = None
        self.identities.close()
        self.cells.close()
        self.overlays.close()
        self.containers.close()
        self.stores.clear()
        self.updates.close()
        self.loops.polls.clear()
        self.trace.close()

    def source_of(self, wrapper: object) -> Source | None:
        return self._by_wrapper.get(id(wrapper))

    def sources(self) -> Iterator[Source]:
        return iter(self._by_value.values())

    def wrapper_of(self, value: object) -> Any:
        return self._by_value[id(value)].wrapper

    def is_made(self, source: Source) -> bool:
        """Whether `source` is a blank or one of its methods, and so must not leave the trace."""
        if is_a(source.value, MethodType | MethodWrapperType | BuiltinMethodType):
            source = self._by_value.get(id(source.value.__self__), source)
        return source.fields is not None

    # Wrapping.

    def wrap(self, value: Any, name: str, label: str, role: Symbolic = Symbolic.ALL) -> Any:
        """What the clone sees for `value`, which the cache entry holds in the variable `name`.

        A number gets a proxy if the trace makes them for its `role`: `NONE` for a constant.
        """
        try:
            return self._wrap(value, name, label, role)
        except Abandon as signal:
            raise self.trace.abandon(signal) from None

    def wrap_constant(self, value: Any) -> Any:
        if id(value) not in self._constants:  # The cache entry keeps it alive.
            name = self.guards.constant(value)
            self._constants[id(value)] = self.wrap(value, name, describe(value), Symbolic.NONE)
        return self._constants[id(value)]

    def _wrap(self, value: Any, name: str, label: str, role: Symbolic) -> Any:
        guards, kind = self.guards, type(value)
        guards.labels[name] = label
        trace, is_argument = self.trace, role is Symbolic.ARGUMENTS
        may_change = role and role <= trace.symbolic and (is_argument or not trace.is_on_gpu)
        # To `in`, a NaN equals only itself, which its proxy is not.
        if may_change and is_scalar(value) and value == value:
            trace.proxied.add(role)
            symbol = trace.numbers.enter(
                value, name, is_argument=is_argument, has_changed=label in trace.changed
            )
            return proxies.ScalarProxy(trace, symbol)
        if kind is tuple or kind is frozenset:
            budget.spend(budget.ITEM * len(value))
        if is_plain(value) and not (is_argument and kind is tuple):
            guards.require_same(name, value)
            self.identities.note(value, name)
            return value
        if inspection.is_pure(value):
            guards.require_identical(name, value)
            return value
        if kind is tuple or (issubclass(kind, tuple) and inspection.is_record(kind)):
            self.classes.freeze(kind)
            if role is Symbolic.ALL and len(value) > SHORT:
                role = Symbolic.NONE  # It is a table.
            copy = tuple.__new__(kind, self.wrap_items(value, name, label, role))
            # Equal tuples need not stay one, so each read gets a copy of its own.
            self._by_wrapper[id(copy)] = Source(value, name, label, copy)
            return copy
        if seen := self._by_value.get(id(value)):
            guards.add(Aliases(name, seen.name))
            return seen.wrapper

        source = Source(value, name, label)
        if kind is np.ndarray or is_cupy_array(value):
            return self.enter(
                source, proxies.to_proxy(self.trace, self.trace.external(value, name))
            )
        if kind is np.memmap:
            return self.enter(source, memmaps.enter(trace, value, name, label))
        if (holder := labelled.enter(self, value, name)) is not None:
            return self.enter(source, holder)
        if (container := self.containers.wrap(source, role)) is not None:
            return container
        is_known = library.recorder_of(value) or id(value) in REPLACEMENTS or is_declared(value)
        if is_known:
            guards.require_same(name, value)  # Each read of `np.add.reduce` makes a new object.
        else:
            guards.require_type(name, kind)
            if issubclass(kind, ModuleType | type):
                guards.require_identical(name, value)
        return self.enter(source, StandIn(self, source))

    def stand_in_for(self, value: Any, label: str) -> Any:
        """A stand-in for an object that only the cache entry holds."""
        source = Source(value, self.guards.constant(value), label)
        return self.enter(source, StandIn(self, source))

    def enter(self, source: Source, wrapper: Any) -> Any:
        source.wrapper = wrapper
        self._by_value[id(source.value)] = self._by_wrapper[id(wrapper)] = source
        return wrapper

    def wrap_items(self, container: Any, name: str, label: str, role: Symbolic) -> list[Any]:
        self.guards.require_type(name, type(container))
        keys: Sequence[Any] = range(len(container))
        if isinstance(container, dict):
            keys = tuple(container)
            if all(type(key) is str for key in keys):
                self.guards.add(HasKeys(name, self.guards.constant(keys)))
            else:
                self.read(keys, f"tuple({name})", f"the keys of {label}")
        is_dict = isinstance(container, dict)
        names = self.guards.unpack(name, len(container), values=is_dict)
        labels = (key if name == "kwargs" else f"{label}[{key!r}]" for key in keys)
        items = zip(container.values() if is_dict else container, names, labels, strict=True)
        return list(self._nested(lambda: [self._wrap(*item, role) for item in items]))

    def _nested(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._nesting == MAX_NESTING:
            raise self.trace.abandon(too_nested())
        self._nesting += 1
        try:
            return function(*args, **kwargs)
        finally:
            self._nesting -= 1

    def read(self, value: Any, expression: str, label: str) -> Any:
        return self.wrap(value, self.guards.read(expression), label)

    # What a stand-in can do.

    def attribute(self, source: Source, attribute: str) -> Any:
        return attributes.read(self, source, attribute)

    def operate(self, source: Source, method: str, /, *args: Any) -> Any:
        return special_methods.operate(self, source, method, *args)

    def declared(self, source: Source, name: str) -> Any:
        """What the class of `source` declares, or `ABSENT`: real, and guarded by identity."""
        return self.classes.declared(type(source.value), name)

    def call(self, source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call that has come through C. Most do not: see `call_sites`."""
        return self._nested(self.callee(source), *args, **kwargs)

    def callee(self, source: Source) -> Callable[..., Any]:
        if source.callee is None:
            source.callee = self._make_callee(source)
        return source.callee

    def _make_callee(self, source: Source) -> Callable[..., Any]:
        value, part = source.value, functools.partial(self.attribute, source)
        if recorder := library.recorder_of(value):
            record = functools.partial(holders.call, self.trace, value, recorder)
            is_tried = library.may_be_written_in_numpy(value)
            return functools.partial(attempts.call, self, source, record) if is_tried else record
        if inquiries.is_inquiry(value):
            return functools.partial(inquiries.call, self, source)
        if replacement := REPLACEMENTS.get(id(value)):
            return functools.partial(replacement, self)
        if function := labelled.function_for(value):
            self.guards.require_identical(source.name, value)
            return functools.partial(function, self.trace)
        if is_declared(value):
            return functools.partial(self._call_declared, value)
        if inspection.is_user_function(value):
            return self.clone(source)
        if is_a(value, Transparent):
            return part("__wrapped__")  # type: ignore[no-any-return]
        if type(value) is MethodType and not inspection.is_library_function(value.__func__):
            return MethodType(part("__func__"), part("__self__"))
        if methods.is_builtin_method(value):
            owner, name = part("__self__"), part("__name__")
            if type(owner) is not StandIn or source_of(owner).lazy:
                return self.containers.method(owner, name)
        if type(value) is functools.partial:
            self.containers.want_copy(value.keywords)
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        if is_a(value, type):
            if inspection.is_record(value) or inspection.is_bare_exception_class(value):
                self.classes.freeze(value)
                return value  # type: ignore[no-any-return]
            if instances.can_make(self, value):
                return functools.partial(instances.make, self, value)
        if inspection.is_user_method(self.classes.find(type(value), "__call__")[0]):
            return functools.partial(
                special_methods.user_method(self, source, "__call__"), source.wrapper
            )
        raise self.trace.abandon(f"calls {describe(value)}")

    def _call_declared(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that was given to `host`. It may take any object, as that is."""
        if any(x.is_shared and x.is_assigned for x in self.cells.variables.values()):
            raise self.trace.abandon("calls a host function after a store that it might read")

        given = [function]

        def reveal(argument: Any) -> Any:
            source = source_of(argument) if type(argument) is StandIn else self.source_of(argument)
            if not (source and is_a(argument, StandIn | labelled.Labelled)):
                return argument
            if source.lazy:
                raise self.containers.refuse(source, function.__name__)
            if self.is_made(source):
                raise self.trace.abandon("passes a host function an object that it has made")
            self.guards.require_identical(source.name, source.value)
            given.append(source.value)
            return Opaque(source.value)

        def record(trace: Trace, args: list[Any], kwargs: dict[str, Any]) -> Any:
            return library.host.probe(
                trace, function, function.__name__, args, kwargs, is_users=True
            )

        keywords = {name: reveal(argument) for name, argument in kwargs.items()}
        positional = list(map(reveal, args))
        if not self.overlays.keep_from(tuple(given), self.containers.changed_copies()):
            raise self.trace.abandon(f"calls {function.__name__} after a store that it may read")
        self.updates.host_calls.append(tuple(given))
        return holders.call(self.trace, function, record, positional, keywords)

    def clone(self, source: Source) -> FunctionType:
        function, name = source.value, source.name
        code = function.__code__
        if inspection.is_for_display(function) and inspection.is_installed(code):
            raise self.trace.abandon(f"calls {function.__module__}.{function.__qualname__}")
        if inspect.iscoroutinefunction(function):  # Python warns of one that is dropped.
            raise self.trace.abandon(f"calls {source.label}, which is a coroutine function")
        self.guards.require_identical(f"{name}.__code__", code, f"the code of {source.label}")
        if not self.guards.is_constant(name):  # A function's globals cannot be replaced.
            self.guards.require_identical(f"{name}.__globals__", function.__globals__, source.label)
        closure = enumerate(zip(function.__closure__ or (), code.co_freevars, strict=True))
        cells = [self.cells.enter(x, f"{name}.__closure__[{at}]", n).copy for at, (x, n) in closure]
        clone = self.clone_with(function, cells)
        self.containers.want_copy(function.__kwdefaults__)
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults) is not None:
                setattr(clone, defaults, self.attribute(source, defaults))
            else:
                self.guards.require_identical(
                    f"{name}.{defaults}", None, f"{source.label}.{defaults}"
                )
        return clone

    def clone_with(self, function: FunctionType, cells: Sequence[CellType]) -> FunctionType:
        """The caller guards the code and the globals of `function`, and gives it defaults."""
        code = function.__code__
        budget.spend(budget.BYTECODE * len(code.co_code) / 2)
        if refusal := cpython.refusal(code):
            signal = Abandon(refusal.cause)
            self.trace.abandon(signal)
            signal.filename, signal.line = code.co_filename, refusal.line
            raise signal
        self.has_handlers |= cpython.has_handlers_within(code)

        key = id(function.__globals__)
        if key not in self._environments:
            self._environments[key] = Environment(self, function)
        code = cpython.instrumented(code, PROBES)
        clone = FunctionType(code, self._environments[key], function.__name__, None, (*cells,))
        clone.__qualname__ = function.__qualname__
        return clone

    def import_module(
        self, package: str | None, name: str, _: Any, __: Any, members: Any, level: int
    ) -> Any:
        """Runs an `import` statement, if the module has been imported before."""
        name = importlib.util.resolve_name("." * level + name, package)
        loaded = self.guards.constant(sys.modules)
        if name not in sys.modules:
            self.guards.require_absent(name, sys.modules, f"the module {name}")
            raise self.trace.abandon(f"imports {name} for the first time")
        if not members:
            name = name.partition(".")[0]
        return self.read(sys.modules[name], f"{loaded}[{name!r}]", name)


def _parameters(function: Any) -> Iterator[str]:
    """A name for each positional argument."""
    bound = 0
    while type(function) is MethodType or is_a(function, Transparent):
        bound += (is_method := type(function) is MethodType)
        function = getattr(function, "__func__" if is_method else "__wrapped__")
    if type(function) is FunctionType:
        yield from function.__code__.co_varnames[bound : function.__code__.co_argcount]
    yield from map("args[{}]".format, itertools.count())
