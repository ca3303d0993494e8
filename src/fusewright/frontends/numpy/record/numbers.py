"""The symbols of one trace: where they enter, what is computed of them, and when they are fixed.

Integer arithmetic is left to `sizes`. The entry repeats any other call, so that `x * (1 - rate)`
or `x / math.sqrt(len(x))` need not be traced for each rate or length.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon, Retrace
from fusewright.frontends.numpy.guards.assumptions import Assumptions
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import Compares, tuple_of
from fusewright.frontends.numpy.python.inspection import is_plain
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.quantities import LIMIT, Quantities, Quantity
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.runtime.calculator import Opcode, Source

MAX_SYMBOLS = 4096

# A place in the user's code that computes more than so many numbers is in a loop.
_MAX_IN_ONE_PLACE = 32

_QUICK_MODULES = "_operator", "math", "cmath", "builtins"


class Numbers:
    def __init__(self, tape: Tape, guards: Guards) -> None:
        self.table = Quantities()
        self.assumptions = Assumptions(guards, self.table)
        self.entered: list[Symbol] = []
        self._tape, self._guards = tape, guards
        self._by_size: dict[int, Symbol] = {}
        self._spelled: list[Symbol] = []
        self.derived: list[Symbol] = []
        self._counts = Counter[Hashable]()

    def watch(self) -> None:
        """Have the guards note where each value is specialized."""

        def note(quantity: Quantity) -> None:
            for atom in self.table.roots(quantity.terms):
                assert atom.source is not None
                self._guards.places.pop(self._guards.labels.get(atom.source.name, ""), None)
                self._guards.note_place(atom.source.name)

        self._guards.is_watching, self.table.on_fix = True, note

    def enter(self, value: Any, name: str, *, is_argument: bool, has_changed: bool) -> Symbol:
        """An argument or a captured number, which the cache entry has in `name`."""
        self.entered.append(symbol := self._symbol(value, name, (), is_argument))
        symbol.is_volatile = symbol.size is None and (is_argument or has_changed)
        return symbol

    def derive(self, value: Any, call: str, operands: Sequence[Symbol]) -> Symbol:
        """The result of a call that the cache entry repeats."""
        if len(self.derived) == MAX_SYMBOLS:
            raise Retrace
        is_argument = any(x.is_argument and x.size is None for x in operands)
        symbol = self._symbol(value, self._guards.read(call), tuple(operands), is_argument)
        symbol.is_volatile = any(x.is_volatile for x in operands)
        self.derived.append(symbol)
        return symbol

    def assume(self, answer: Any, call: str, operands: Sequence[Symbol]) -> None:
        """Guard on the boolean that a call gives."""
        guards, subject = self._guards, operands[0]
        while subject.operands:
            subject = subject.operands[0]
        guards.add(Compares(subject.name, call, guards.constant(answer)))

    def of_size(self, size: Any) -> Any:
        """A symbol for a Python int, or the int itself if it cannot change."""
        if type(size := sizes.current(size)) is not Size:
            return size
        if id(size) not in self._by_size:
            self._by_size[id(size)] = Symbol("", size.example, size=size)
        return self._by_size[id(size)]

    def name_of(self, symbol: Symbol) -> str:
        """The cache entry cannot compute a measured size, which is specialized instead."""
        if not symbol.name:
            assert symbol.size is not None
            if symbol.size.is_measured or symbol.is_specialized:
                return self._guards.constant(int(symbol.size))
            symbol.name = self._guards.read(self.assumptions.spell(symbol.size.current().terms))
            self._guards.labels[symbol.name] = "a size"
            self._spelled.append(symbol)
        return symbol.name

    def specialize(self, symbol: Symbol) -> Any:
        """The value of `symbol`, on which the trace depends from now on."""
        pending = [symbol]
        while pending:
            if (each := pending.pop()).computed:
                cause = "needs a number that is computed from the values in an array"
                raise Abandon(cause, needs_values=True)
            if each.is_specialized:
                continue
            each.is_constant = True
            if each.size is not None:
                int(each.size)
            elif each.operands:
                pending += reversed(each.operands)
            else:
                self._guards.require_same(each.name, each.value)
        return symbol.value

    def count_call(self, operands: Sequence[Symbol], is_test: bool) -> None:
        """The cache entry is about to repeat a call. In a loop that would make a warm call slow.

        So its operands are specialized, but for volatile ones such as the time.
        """
        self._counts[place := self._tape.place] += 1
        if self._counts[place] > _MAX_IN_ONE_PLACE:
            for symbol in operands:
                if is_test or symbol.size is not None or not symbol.is_volatile:
                    self.specialize(symbol)

    def spell_call(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
        remembered: Sequence[Symbol] | None,
    ) -> str:
        """An expression that repeats a call. It may keep its last result if its symbols are given
        as `remembered`, which makes a call with the same sizes as quick as a constant would."""
        guards = self._guards
        self.assumptions.guard()  # The call may be safe only where they hold, as `2**n` is.
        arguments = list(map(self.spell, args))
        is_quick = getattr(function, "__module__", None) in _QUICK_MODULES
        if remembered is None or is_quick or any(np.iscomplexobj(x.value) for x in remembered):
            keywords = [f"**{guards.constant(kwargs)}"] if kwargs else []
            return guards.call(function, *arguments, *keywords)
        # To the cache, 0.0 is -0.0.
        signs = [guards.call(math.copysign, "1", x.name) for x in remembered if x.size is None]
        function = functools.partial(function, **kwargs)
        if signs:
            function = functools.partial(_call_with_first, function, len(arguments))
        return guards.call(functools.lru_cache(1)(function), *arguments, *signs)

    def spell(self, tree: Any) -> str:
        """An expression for some numbers, or for lists and tuples of them."""
        if type(tree) in (tuple, list) and all(map(is_plain, tree)):
            return self._guards.constant(tree)
        if type(tree) is list:
            return f"[{', '.join(map(self.spell, tree))}]"
        if type(tree) is tuple:
            return tuple_of(map(self.spell, tree))
        if type(tree) is Size:
            return self.spell(self.of_size(tree))
        return self.name_of(tree) if type(tree) is Symbol else self._guards.constant(tree)

    def finish(self) -> None:
        """What the cache entry computes of numbers that have since been specialized is constant."""
        constant = [symbol for symbol in self._spelled if symbol.is_specialized]
        for symbol in self.derived:
            if all(operand.is_specialized for operand in symbol.operands):
                symbol.is_constant = True
                constant.append(symbol)
        self._guards.fold({symbol.name: symbol.value for symbol in constant})

    def _symbol(
        self, value: Any, name: str, operands: tuple[Symbol, ...], is_argument: bool
    ) -> Symbol:
        self._guards.require_number(name, type(value))
        symbol = Symbol(name, value, operands, is_argument=is_argument)
        if isinstance(value, int | np.integer) and abs(int(value)) < LIMIT:
            symbol.size = sizes.given(self.table, int(value), Source(Opcode.INTEGER, name))
            if type(value) is int:
                self._by_size[id(symbol.size)] = symbol
        return symbol


def _call_with_first(function: Callable[..., Any], count: int, *args: Any) -> Any:
    return function(*args[:count])
