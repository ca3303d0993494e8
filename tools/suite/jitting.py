"""Puts `fw.jit` on the public functions of a package that is installed, and counts what they do."""

import collections
import functools
import importlib
import operator
import pkgutil
import sys
import warnings
from types import FunctionType

import fusewright as fw
from fusewright.frontends.numpy.dispatch import waiting
from fusewright.frontends.numpy.dispatch.jitted import Jitted
from fusewright.runtime.stats import kernel_runs


def jit_package(name, with_methods, at_once=False):
    """Leaves the package as if each function had been decorated. Returns the jitted functions."""
    if at_once:
        waiting.WAIT = 0
    exports = [value for module in _public_modules(name) for value in _exports(module)]
    functions = [each for each in exports if _is_function_of(name, each)]
    if with_methods:
        # An object such as `scipy.stats.norm` makes its class public.
        classes = [each if isinstance(each, type) else type(each) for each in exports]
        for base in dict.fromkeys(base for each in classes for base in each.__mro__):
            members = [x for key, x in vars(base).items() if key[0] != "_" or key == "__call__"]
            functions += [x for x in map(_unwrapped, members) if _is_function_of(name, x)]
    jitted = {function: fw.jit(function) for function in dict.fromkeys(functions)}
    root = name.partition(".")[0]
    for module in [x for key, x in sys.modules.items() if _is_within(root, key)]:
        _replace_in(module, jitted)
        for value in list(vars(module).values()):
            if isinstance(value, type) and _is_within(root, str(value.__module__)):
                _replace_in(value, jitted)
    return list(jitted.values())


def _public_modules(name):
    yield (module := importlib.import_module(name))
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith(("_", "test", "conftest")):
            yield from _public_modules(f"{name}.{found.name}")


def _exports(module):
    """Not by `getattr`, which warns of deprecated names."""
    names = vars(module)
    public = names.get("__all__", [key for key in names if not key.startswith("_")])
    return [names[key] for key in public if key in names]


def _is_within(package, module):
    return f"{module}.".startswith(f"{package}.")


def _is_function_of(package, value):
    return type(value) is FunctionType and _is_within(package, str(value.__module__))


def _unwrapped(member):
    return member.__func__ if type(member) in (staticmethod, classmethod) else member


def _replace_in(owner, jitted):
    for key, member in list(vars(owner).items()):
        if key != "__builtins__" and (new := _replaced(member, jitted)) is not member:
            setattr(owner, key, new)


def _replaced(value, jitted, depth=3):
    """Also in tables, whose functions a package compares with its globals, or looks up."""
    kind = type(value)
    if kind is FunctionType:
        return jitted.get(value, value)
    if kind in (staticmethod, classmethod):
        new = _replaced(value.__func__, jitted)
        return value if new is value.__func__ else kind(new)
    if kind not in (dict, list, set, tuple) or depth == 0:
        return value
    old = [each for pair in value.items() for each in pair] if kind is dict else list(value)
    new = [_replaced(each, jitted, depth - 1) for each in old]
    if all(map(operator.is_, old, new)):
        return value
    if kind is tuple:
        return tuple(new)
    value.clear()
    if kind is list:
        value.extend(new)
    else:
        value.update(zip(new[::2], new[1::2], strict=True) if kind is dict else new)
    return value


class Census:
    """Counts the calls of `functions`, and takes each `FallbackWarning` before a filter sees it.

    A call that a trace follows is part of its caller's, and is not counted.
    """

    def __init__(self, functions):
        self._names = {id(each): f"{each.__module__}.{each.__qualname__}" for each in functions}
        self._reset()
        slot, warn = vars(Jitted)["__call__"], warnings.warn_explicit

        def routine_of(function):
            routine, name = slot.__get__(function), self._names.get(id(function))
            if name is None:
                return routine
            call = _Call(routine)
            call.census, call.name, call.kernel_runs = self, name, kernel_runs.value
            return call

        def warn_or_count(message, category, *args, **kwargs):
            if category is fw.FallbackWarning:
                self.fallbacks.append(str(message))
            else:
                warn(message, category, *args, **kwargs)

        Jitted.__call__ = property(routine_of, slot.__set__)
        warnings.warn_explicit = warn_or_count

    def take(self):
        """The counts since the last time."""
        counts = {"calls": self.calls, "compiled": self.compiled, "fallbacks": self.fallbacks}
        self._reset()
        return counts

    def _reset(self):
        self.calls, self.compiled = collections.Counter(), collections.Counter()
        self.fallbacks = []


class _Call(functools.partial):
    """Dies when the call ends. A wrapper in Python would shift the `stacklevel` of warnings."""

    def __del__(self):
        self.census.calls[self.name] += 1
        if kernel_runs.value > self.kernel_runs:
            self.census.compiled[self.name] += 1
