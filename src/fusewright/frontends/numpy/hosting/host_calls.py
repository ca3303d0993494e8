"""A call that runs between kernels, as a function from flat operands to flat results.

The arguments and the result are each kept as a *template*: the same tree, with a `Hole` for every
array and number. Equal calls then give tapes equal keys, whatever the sizes and numbers.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.strides import memory_order, owner_of
from fusewright.frontends.numpy.hosting.loans import Loan, differ
from fusewright.frontends.numpy.python.inspection import is_plain, is_record
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.runtime.arrays import translated
from fusewright.runtime.failures import UnexpectedResult
from fusewright.runtime.interrupts import is_interrupt

_ACCUMULATIONS = [each.at for each in (np.add, np.subtract, np.multiply, np.minimum, np.maximum)]

_QUIET = contextvars.Context()
"""In it NumPy gives no floating-point warnings, as kernels give none. `errstate` is slower."""
_QUIET.run(np.seterr, all="ignore")
_run_quietly = np.errstate(all="ignore")(operator.call)


@dataclass(frozen=True, slots=True)
class Hole:
    index: int
    kind: type  # `np.ndarray`, or the type of a scalar.
    placing: Hashable = None  # How a result lies in memory, if that may depend on values.


@dataclass(frozen=True, slots=True)
class Branch:
    kind: type
    items: tuple[Any, ...]  # For a dict or a dataclass, a `Branch` of each key and its value.


@dataclass(frozen=True, slots=True)
class Constant:
    kind: type  # 1, 1.0 and True are equal.
    value: Any


class Opaque:
    """An object of the user's that a call takes as it is. It is compared by identity."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class OpaqueResult(Exception):
    """A result holds an object that is not modelled. The argument is its type."""


def template(tree: Any, leaf: Callable[[Any], Any]) -> Any:
    """`tree`, with each container made a `Branch` and all else passed through `leaf`."""
    kind = type(tree)
    if kind in (list, tuple) or (isinstance(tree, tuple) and is_record(kind)):
        items = tree
    elif kind is slice:
        items = tree.start, tree.stop, tree.step
    elif kind is dict and is_plain(tuple(tree)):
        items = [(Constant(type(key), key), value) for key, value in tree.items()]
    else:
        return tree if kind is Constant else leaf(tree)
    return Branch(kind, tuple([template(item, leaf) for item in items]))


def fill(node: Any, content: Callable[[Hole], Any]) -> Any:
    """The inverse of `template`."""
    if type(node) is Hole:
        return content(node)
    if type(node) is not Branch:
        return node.value
    return _joined(node.kind, [fill(item, content) for item in node.items])


def _joined(kind: type, items: list[Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if kind is list or kind is dict:
        return kind(items)
    return slice(*items) if kind is slice else kind(**dict(items))


@dataclass(frozen=True)
class HostFunction(Callee):
    function: Callable[..., Any]
    arguments: Branch  # Of the positional ones and the keywords.
    written: tuple[int, ...] = ()  # The operands that it changes. They are its first results.
    result: Any = Hole(0, np.ndarray)
    keeps_results: bool = False  # It may hold on to the arrays that it returns.
    serial: int | None = None  # Tells apart calls that must not be merged into one.
    loans: tuple[Loan, ...] = ()  # The operands whose layout it can tell.

    def __call__(self, *operands: Any) -> Any:
        given: Sequence[Any] = operands
        if self.loans:
            given, returned = self._call_with_loans(operands)
        else:
            if self.written:
                given = [x.copy() if at in self.written else x for at, x in enumerate(operands)]
            returned = self.apply(given)
        if type(returned) is self._plain_kind:  # Most calls, in a fraction of the time.
            return np.asarray(returned)
        if self._is_plain_tuple(returned):
            return list(map(np.asarray, returned))
        result, arrays = self.flatten(returned, given)
        if result != self.result:
            raise UnexpectedResult
        if self.keeps_results:  # A kernel may update its operand in place.
            arrays = [array.copy() for array in arrays]
        return arrays if len(arrays) > 1 else arrays[0]

    def _call_with_loans(
        self, operands: Sequence[Any], may_share: bool = True
    ) -> tuple[list[Any], Any]:
        """What the function was given, and what it returned."""
        given = list(operands)
        shared = [loan for loan in self.loans if loan.is_shared and may_share]
        for loan in self.loans:
            given[loan.index] = loan.share(operands) if loan in shared else loan.copy(operands)
        try:
            returned = self.apply(given)
        except Exception as error:
            if not shared or is_interrupt(error):
                raise
            return self._call_with_loans(operands, may_share=False)  # It may refuse to only read.
        for loan in self.loans:
            may_differ = given[loan.index].flags.writeable and loan.index not in self.written
            if may_differ and differ(given[loan.index], operands[loan.index]):
                raise UnexpectedResult  # A new trace will see the change.
        return given, returned

    @property
    def has_dynamic_shape(self) -> bool:
        return self.serial is not None

    @property
    def in_place(self) -> Callable[..., NDArray] | None:
        """These check every index before they store anything."""
        is_atomic = self.function is operator.setitem or self.function in _ACCUMULATIONS
        return self._update if is_atomic and self.written == (0,) else None

    def _update(self, *operands: Any) -> NDArray:
        self.apply(operands)
        return np.empty((), bool)

    @functools.cached_property
    def _plain_kind(self) -> type | None:
        """The type of the result, if that is all there is to check of it."""
        is_plain = type(self.result) is Hole and not self.written and not self.keeps_results
        return self.result.kind if is_plain else None

    @functools.cached_property
    def _item_kinds(self) -> list[type] | None:
        """The same for a tuple of several arrays or numbers, such as `eigh` returns."""
        if type(self.result) is not Branch or self.written or self.keeps_results:
            return None
        items = self.result.items
        are_distinct = all(type(x) is Hole and x.index == at for at, x in enumerate(items))
        return [x.kind for x in items] if are_distinct and len(items) > 1 else None

    def _is_plain_tuple(self, returned: Any) -> bool:
        return (
            self._item_kinds is not None
            and type(returned) is self.result.kind
            and list(map(type, returned)) == self._item_kinds
            and len(set(map(id, returned))) == len(returned)
        )

    @functools.cached_property
    def apply(self) -> Callable[[Sequence[Any]], Any]:
        """A routine, so that a call costs little more than the function's own time."""
        names: dict[str, Any] = {}

        def constant(value: Any) -> str:
            names[name := f"c{len(names)}"] = value
            return name

        def spell(node: Any) -> str:
            if type(node) is Branch:
                items = "".join(f"{spell(item)}, " for item in node.items)
                if node.kind is tuple or node.kind is list:
                    return f"({items})" if node.kind is tuple else f"[{items}]"
                return f"{constant(_joined)}({constant(node.kind)}, [{items}])"
            if type(node) is not Hole:
                return constant(node.value)
            if node.kind is np.ndarray:
                return f"{constant(np.asarray)}(operands[{node.index}])"
            return f"{constant(node.kind)}(operands[{node.index}][()])"

        args, kwargs = self.arguments.items
        given = [constant(self.function), *map(spell, args.items)]
        if pairs := [": ".join(map(spell, pair.items)) for pair in kwargs.items]:
            given.append(f"**{{{', '.join(pairs)}}}")
        # The user's function runs in the caller's context.
        run = constant(_run_quietly) if self.keeps_results else f"{constant(_QUIET.copy)}().run"
        call = f"{run}({', '.join(given)})"
        return translated(f"def apply(operands):\n  return {call}").bind(names)

    def flatten(self, returned: Any, operands: Sequence[Any]) -> tuple[Any, list[NDArray]]:
        """The template of what `apply` returned for `operands`, and an array for each hole.

        Python's integers and booleans stay in the template, as they may go on to be sizes or to
        select a branch.
        """
        found = [operands[index] for index in self.written]
        result = template(returned, functools.partial(self._leaf, operands, found))
        return result, list(map(np.asarray, found or [0]))  # An op must have an output.

    def _leaf(
        self, operands: Sequence[Any], found: list[Any], value: Any
    ) -> Hole | Branch | Constant:
        """The template of one part of a result. Its arrays and numbers are added to `found`."""
        kind, placing = type(value), None
        if dataclasses.is_dataclass(kind) and is_record(kind):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
            items = template(fields, functools.partial(self._leaf, operands, found)).items
            return Branch(kind, items)
        if kind is np.ndarray:
            for index, earlier in enumerate(found):
                if earlier is value:
                    return Hole(index, kind)
            placing = self._placing(value, operands, found) if self.keeps_results else None
        elif not is_plain(value):
            raise OpaqueResult(kind)
        elif not isinstance(value, float | complex | np.generic):
            return Constant(kind, value)
        found.append(value)
        return Hole(len(found) - 1, kind, placing)

    def _placing(self, result: NDArray, operands: Sequence[Any], earlier: list[Any]) -> Hashable:
        """All that a trace takes from where a result lies: its order, and what it is a view of."""
        order = None if result.flags.c_contiguous else memory_order(result.shape, result.strides)
        # Operands that are shared may overlap each other, as their copies did not.
        viewed = frozenset(
            [
                "caller's" if loan.is_callers else loan.index
                for loan in self.loans
                if np.may_share_memory(result, operands[loan.index])
            ]
        )
        owners = [id(owner_of(x)) for x in earlier if type(x) is np.ndarray]
        return order, viewed, not viewed and id(owner_of(result)) in owners
