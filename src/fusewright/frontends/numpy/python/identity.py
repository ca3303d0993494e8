"""Answers `is` for the real objects that wrappers stand for, and guards the answer.

Other guards fix an object's type and contents, so that a fresh but alike one needs no trace. Which
objects are one is guarded only where the function can tell.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import BuiltinMethodType, MethodType, MethodWrapperType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, ElementProxy, ScalarProxy
from fusewright.frontends.numpy.guards.entries import same
from fusewright.frontends.numpy.guards.guards import Aliases, tuple_of
from fusewright.frontends.numpy.python.inspection import is_a, is_nan, is_plain, is_pure
from fusewright.frontends.numpy.python.standins import class_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_SINGLETONS = (type(None), type(...), bool, np.bool_)
_ON_VALUES = "may branch on the values in an array, with `is`"


class Identities:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._guards = sandbox, sandbox.guards
        self._names: dict[int, list[str]] = defaultdict(list)
        self._nans: dict[int, list[str]] = defaultdict(list)
        self._kept: list[Any] = []  # So that no `id` is used again.
        self._answers: set[tuple[Any, ...]] = set()

    def note(self, value: Any, name: str) -> None:
        """The clone holds the plain `value` itself, and the cache entry has it in `name`."""
        self._kept.append(value)
        for part, expression in _parts(value, name):
            self._names[id(part)].append(expression)
            if is_nan(part):
                self._nans[id(part)].append(expression)

    def are_identical(self, left: Any, right: Any) -> bool:
        sandbox, kind = self._sandbox, class_of(left)
        if kind is not class_of(right):
            return False
        if ScalarProxy in (type(left), type(right)):
            sandbox.is_misled = True  # It may be an argument, which need not be a proxy.
            raise sandbox.trace.abandon(_ON_VALUES)
        if ElementProxy in (type(left), type(right)) and left is not right:
            raise sandbox.trace.abandon(_ON_VALUES)
        if kind is np.ndarray and left is not right and _may_be_one(left, right):
            raise sandbox.trace.abandon("tests with `is` what may or may not be a copy")
        if kind in _SINGLETONS:
            return left is right
        (one, ones), (other, others) = map(self._resolve, (left, right))
        if one is other and _is_bound(one):  # Each read of a method makes a new object.
            raise sandbox.trace.abandon("tests a method with `is`")
        differ_in_value = is_plain(one) and is_plain(other) and not same(one, other)
        key = id(left), id(right), len(ones), len(others)
        if not differ_in_value and key not in self._answers:
            self._answers.add(key)
            self._kept += left, right
            self._require(one is other, ones, others)
        return one is other

    def finish(self) -> None:
        """Containers take an object to equal itself, so `in` and `==` can tell NaNs apart."""
        groups = list(self._nans.values())
        for first, *rest in groups:
            self._require(True, [first], rest)
        if len(groups) > 1:
            firsts = tuple_of(group[0] for group in groups)
            test = f"len(set(map(id, {firsts}))) == {len(groups)}"
            self._guards.require(test, "args", "has one NaN where it had two")

    def close(self) -> None:
        self._kept.clear()

    def _resolve(self, held: Any) -> tuple[Any, list[str]]:
        """The real object, and each expression by which a later call may get it in its place.

        What the clone made has none, since it is new in every call.
        """
        source = self._sandbox.source_of(held)
        if source and not self._sandbox.is_made(source):
            return source.value, [source.name]
        if source:
            return source.value, []
        if is_plain(held) or is_pure(held) or is_a(held, type):
            # Any read may have been the one that gave it, and so may a constant of the code.
            return held, [*self._names.get(id(held), ()), self._guards.constant(held)]
        return held, []

    def _require(self, are_one: bool, ones: list[str], others: list[str]) -> None:
        if are_one:
            for one, other in itertools.pairwise(dict.fromkeys([*ones, *others])):
                self._guards.add(Aliases(one, other))
        else:
            for one, other in itertools.product(ones, others):
                self._guards.add(Aliases(one, other, are_one=False))


def _parts(value: Any, expression: str) -> Iterator[tuple[Any, str]]:
    yield value, expression
    if type(value) is tuple:
        for at, item in enumerate(value):
            yield from _parts(item, f"{expression}[{at}]")
    elif type(value) is frozenset:
        for at, item in enumerate(value):
            yield from _parts(item, f"tuple({expression})[{at}]")


def _may_be_one(left: Any, right: Any) -> bool:
    """Whether NumPy may have returned one of these arrays when it was asked for the other."""
    if not type(left) is type(right) is ArrayProxy:
        return False
    one, other = left._traced.storage, right._traced.storage
    return one is not other and other in (one.maybe_aliases or ())


def _is_bound(value: Any) -> bool:
    is_method = type(value) in (MethodType, MethodWrapperType, BuiltinMethodType)
    return is_method and not is_a(value.__self__, ModuleType | None)
