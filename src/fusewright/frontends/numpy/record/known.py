"""The values of a tape that depend on no array of the caller's: `np.array(x.shape) // 2`.

Python may have the elements of such a value. The ops that make it are copied out into a *recipe*, a
function of symbols that the cache entry can repeat. So a guard tests only the answer that was used.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from fusewright.analysis.costs import LARGE
from fusewright.frontends.numpy.arrays.arrays import Input
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.constants import Constants
from fusewright.frontends.numpy.record.journal import element_type, fill
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol, Variable, current_number
from fusewright.frontends.numpy.record.tape import Shape, Tape, Value, is_barrier
from fusewright.ir import DType, Fusion, Layout, Scalar, TensorOp, TensorView, Val
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.scalar import Symbols
from fusewright.ir.evaluation import run_ops

MAX_ELEMENTS = 32
"""Of an array whose elements are each a symbol."""

_MAX_OPS = 48
_MAX_REPEATED_OPS = 512  # Of all the recipes that a cache entry repeats.


class Recipe(NamedTuple):
    function: Callable[..., NDArray]
    symbols: list[Symbol]


class _Steps(NamedTuple):
    """A fusion, ready to be run by NumPy."""

    ops: list[TensorOp]
    constants: dict[Val, Any]
    sizes: Symbols  # The scalars that are the same in every call.
    arguments: list[tuple[Scalar | TensorView, Shape]]  # Each takes the next so many numbers.
    result: TensorView


class Known:
    def __init__(self, tape: Tape, numbers: Numbers, constants: Constants) -> None:
        self.made: dict[str, Input] = {}  # By name, the arrays that the cache entry makes.
        self._tape, self._numbers, self._constants = tape, numbers, constants
        self._unknown: set[int] = set()
        self._recipes: dict[int, Recipe] = {}
        self._elements: dict[str, list[Symbol]] = {}
        self._repeated_ops = 0

    def recipe(self, x: Value, may_be_slow: bool) -> Recipe | None:
        """It is slow if its arrays may grow, or it takes a float that is likely to change."""
        ref = self._tape.tensor(x).ref
        if ref in self._recipes:
            return self._recipes[ref]
        refs = self._sources(ref)
        if refs is None or self._repeated_ops > _MAX_REPEATED_OPS:
            return None
        if not may_be_slow and any(map(self._is_volatile, refs)):
            return None
        tape = self._tape
        for source in (x for x in refs if x < 0):
            sizes.specialize(tape.value(source).shape)
        if not may_be_slow and any(sizes.is_symbolic(tape.value(x).shape) for x in refs):
            return None
        self._recipes[ref] = recipe = self._extract(refs)
        if recipe.symbols:
            self._repeated_ops += len(refs)
        return recipe

    def _is_volatile(self, ref: int) -> bool:
        tape = self._tape
        if ref < 0:
            source = self.made.get(tape.input_names[~ref])
            return source is not None and any(symbol.is_volatile for symbol in source.symbols)
        numbers = [current_number(tape.numbers[at]) for at in tape.op(ref).numbers]
        return any(type(x) is Variable and x.symbol.is_volatile for x in numbers)

    def _sources(self, last: int) -> list[int] | None:
        """The inputs and ops that make it, in their order, if all are known."""
        readers: dict[int, int | None] = {last: None}
        pending = [last]
        while pending:
            ref: int | None = pending.pop()
            assert ref is not None
            if ref in self._unknown or len(readers) > _MAX_OPS or not self._is_repeatable(ref):
                while ref is not None:  # So that a loop does not search its whole past each time.
                    self._unknown.add(ref)
                    ref = readers[ref]
                return None
            new = set(self._tape.op(ref).operands if ref >= 0 else ()).difference(readers)
            readers.update(dict.fromkeys(new, ref))
            pending += sorted(new, reverse=True)
        return sorted(readers)

    def _is_repeatable(self, ref: int) -> bool:
        tape = self._tape
        if ref < 0:
            if source := self.made.get(name := tape.input_names[~ref]):
                return source.array.size <= MAX_ELEMENTS
            return name in self._constants.names
        kind, _, numbers = tape.op(ref)
        if is_barrier(kind) or sizes.is_measured(tape.numbers[numbers.start : numbers.stop]):
            return False
        # The user's functions are not repeated, nor is the one that merges overlapping arguments.
        if (call := kind.host_call) and getattr(call.callee, "keeps_results", True):
            return False
        return tape.size_of(ref) <= LARGE or not sizes.is_symbolic(tape.shapes[ref])

    def _extract(self, refs: list[int]) -> Recipe:
        tape, fusion = self._tape, Fusion()
        nodes: dict[int, Any] = {}
        constants: dict[Val, Any] = {}
        fixed: Symbols = {}
        arguments: list[tuple[Scalar | TensorView, Shape]] = []
        symbols: list[Symbol] = []

        def lift(positions: Iterator[int], dtype: DType) -> Scalar:
            number = current_number(tape.numbers[next(positions)])
            node = fusion.add_scalar_input(dtype)
            if type(number) is Size or type(number) is Variable:
                symbols.append(self._symbol(number))
                arguments.append((node, ()))
            else:
                fixed[node] = number
            return node

        for ref in refs:
            if ref < 0:
                array = np.asarray(tape.arrays[~ref], order="C")
                nodes[ref] = node = fusion.add_tensor_input(
                    element_type(array.dtype), Layout.of(array)
                )
                fixed.update(zip(node.shape, array.shape, strict=True))
                if elements := self._elements_of(ref):
                    symbols += elements
                    arguments.append((node, array.shape))
                else:
                    constants[node] = array
                continue
            kind, operands, numbers = tape.op(ref)
            if sizes.is_symbolic(tape.shapes[ref]):
                sizes.assume(math.prod(tape.shapes[ref]) <= LARGE)
            lifter = functools.partial(lift, iter(numbers))
            function, *rest = fill(kind.pattern, map(nodes.__getitem__, operands), lifter, fusion)
            nodes[ref] = function(*rest)
        fusion.add_output(nodes[refs[-1]])
        steps = _Steps(fusion.ops, constants, fixed, arguments, fusion.outputs[0])
        return Recipe(functools.partial(_run, steps), symbols)

    def _symbol(self, number: Size | Variable) -> Symbol:
        symbol: Symbol = (
            number.symbol if isinstance(number, Variable) else self._numbers.of_size(number)
        )
        return symbol

    def _elements_of(self, ref: int) -> list[Symbol]:
        """A symbol for each element of an input, unless it is a constant."""
        source = self.made.get(name := self._tape.input_names[~ref])
        if source is None:
            return []
        if name not in self._elements and source.symbols:
            # A symbol cannot be a bool, and `+` makes an int of one.
            is_bool = source.array.dtype == bool
            self._elements[name] = [
                self._numbers.derive(
                    item + 0 if is_bool else item,
                    f"{name}.item({at}) + 0" if is_bool else f"{name}.item({at})",
                    source.symbols,
                )
                for at, item in enumerate(source.array.ravel().tolist())
            ]
        return self._elements.get(name, [])


def _run(steps: _Steps, *numbers: Any) -> NDArray:
    values, symbols, start = dict(steps.constants), dict(steps.sizes), 0
    for node, shape in steps.arguments:
        stop = start + math.prod(shape)
        values[node] = array = np.array(numbers[start:stop], node.dtype.numpy).reshape(shape)
        if isinstance(node, Scalar):
            symbols[node] = array.item()
        start = stop
    run_ops(steps.ops, values, symbols)
    return cast(NDArray, values[steps.result])


def element(function: Callable[..., NDArray], at: int, *numbers: Any) -> np.generic:
    """Of the result of a recipe, in C order."""
    found: np.generic = function(*numbers).flat[at]
    return found
