"""Where a finished tape uses each number that the call has read, and what it makes of it."""

from __future__ import annotations

import functools
import heapq
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.record import polynomials
from fusewright.frontends.numpy.record.journal import Form, Op
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol, Variable
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.ir import Fusion, ops

# A *relation* says how a value depends on such a number: as one of the `_MERGES`, or as these.
_SAME, _OTHER = object(), object()
_MERGES: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.add,
    **{name: getattr(np, name) for name in ("maximum", "minimum", "fmax", "fmin")},
}


class Use(NamedTuple):
    number: Any  # A `Size` or a `Variable`.
    position: int  # Its first among the tape's numbers.


class Uses:
    def __init__(self, tape: Tape, numbers: Numbers) -> None:
        self._tape = tape
        self._roots: dict[str, set[str]] = {}  # By name, the numbers that a derived one comes from.
        for symbol in numbers.derived:
            self._roots[symbol.name] = self._sources(x for y in symbol.operands for x in _names(y))
        self.tested = self._sources(numbers.table.tested())
        """The names of those on which some assumption rests."""
        self._by_name: dict[str, list[Use]] = defaultdict(list)
        seen = set()
        for position, number in enumerate(tape.numbers):
            if type(number) in (Size, Variable) and id(number) not in seen:
                seen.add(id(number))
                names = _names_in(number) if type(number) is Size else _names(number.symbol)
                for name in self._sources(names):
                    self._by_name[name].append(Use(number, position))

    def of(self, symbol: Symbol) -> list[Use]:
        """The tape's numbers that depend on it."""
        return self._by_name[symbol.name]

    def follow(self, symbol: Symbol, result: int) -> tuple[Any, bool]:
        """The function that makes the op `result` of `symbol` and of other values, if one of the
        `_MERGES` does, and whether the tape does anything else with `symbol`."""
        tape, (number_users, op_users) = self._tape, self._users
        of_numbers = {id(use.number): _relation(use.number, symbol) for use in self.of(symbol)}
        pending = sorted(at for number in of_numbers for at in number_users[number])
        relations: dict[int, Any] = {}
        while pending and pending[0] <= result:
            if (at := heapq.heappop(pending)) not in relations:
                op = tape.op(at)
                numbers = (of_numbers.get(id(tape.numbers[x])) for x in op.numbers)
                relations[at] = _relation_of(op, [*map(relations.get, op.operands), *numbers])
                for user in op_users[at]:
                    heapq.heappush(pending, user)
        if relations.get(result, _OTHER) in (_SAME, _OTHER):
            return None, True
        later = [tape.op(at).kind.function for at in pending]
        return relations[result], later != [Fusion.add_output] or _OTHER in relations.values()

    @functools.cached_property
    def _users(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        """The ops that take each number, by its `id`, and those that take each op."""
        tape = self._tape
        of_numbers: dict[int, list[int]] = defaultdict(list)
        of_ops: dict[int, list[int]] = defaultdict(list)
        for at, op in enumerate(map(tape.op, range(len(tape.tokens)))):
            for position in op.numbers:
                of_numbers[id(tape.numbers[position])].append(at)
            for ref in op.operands:
                of_ops[ref].append(at)
        return of_numbers, of_ops

    def _sources(self, names: Iterable[str]) -> set[str]:
        return {root for name in names for root in self._roots.get(name, (name,))}


def is_sum(size: Any, symbol: Symbol) -> bool:
    """Whether `size` is that integer plus something that does not depend on it."""
    if type(size) is not Size or type(symbol.size) is not Size:
        return False
    rest = polynomials.add(size.terms, symbol.size.terms, -1)
    roots = size.quantity.table.roots(rest)
    return not any(atom.source and atom.source.name == symbol.name for atom in roots)


def _names(symbol: Symbol) -> set[str]:
    return {symbol.name} if symbol.size is None else _names_in(symbol.size)


def _names_in(size: Any) -> set[str]:
    if type(size) is not Size:
        return set()
    return {atom.source.name for atom in size.quantity.table.roots(size.terms) if atom.source}


def _relation(number: Any, symbol: Symbol) -> Any:
    if number is symbol.size or (type(number) is Variable and number.symbol is symbol):
        return _SAME
    return operator.add if is_sum(number, symbol) else _OTHER


def _relation_of(op: Op, found: list[Any]) -> Any:
    """`found` has the relation of each operand and then of each number, or None."""
    function, name = op.kind.pattern[:2]
    relation, *others = filter(None, found)
    if function is not ops.elementwise:
        return relation if function in (ops.cast, ops.full) and not others else _OTHER
    first = next(part for part in op.kind.pattern if type(part) is Form)
    is_first = bool(found[len(op.operands) if first.units is None else 0])
    if name in ("where", "where_selected"):
        return relation if others == [relation] == [operator.add] and not is_first else _OTHER
    if name not in _MERGES or others or (name == "subtract" and not is_first):
        return _OTHER
    return _MERGES[name] if relation in (_SAME, _MERGES[name]) else _OTHER
