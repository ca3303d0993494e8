"""The state of one trace, and the values that enter it from outside."""

from __future__ import annotations

import functools
import math
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy.abandon import CLONE_MARK, Abandon, Retrace, unknown_values
from fusewright.frontends.numpy.arrays import gpu
from fusewright.frontends.numpy.arrays.arrays import Array, Input
from fusewright.frontends.numpy.arrays.overlap import CallerMemory
from fusewright.frontends.numpy.arrays.stores import StoreLog
from fusewright.frontends.numpy.arrays.views import apply_steps
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.layouts import Layouts
from fusewright.frontends.numpy.hosting.reach import HostFunctions
from fusewright.frontends.numpy.python.inspection import (
    describe,
    is_plain,
    is_record,
    is_scalar,
    wraps_easily,
)
from fusewright.frontends.numpy.python.onlookers import Unavailable, is_onlooking
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.constants import Constants, Scalars
from fusewright.frontends.numpy.record.known import MAX_ELEMENTS, Known, element
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.samples import Samples
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.ir.core.dtypes import Array as NDArray

_CALLS_PER_CHARGE = 4096
_MAX_KEPT_BYTES = 1 << 16
_MAX_SHAPES = 10_000
_MAX_EQUALITIES = 100_000

Answers = dict[Hashable, set[bool]]
"""What each test that is guessed has answered, in all the traces of one function."""


class Symbolic(IntEnum):
    """Which numbers the user's code gets proxies for. The rest are specialized."""

    NONE = 0
    ARGUMENTS = 1
    ALL = 2  # With captured numbers, and sizes.


@dataclass(slots=True, eq=False)
class Trace:
    """A tape of what the function does to arrays, and guards on all else that it depends on."""

    unrolls: bool = True  # Whether even a long loop is traced through.
    strict: bool = False  # Whether it is compiled, however long that takes.
    symbolic: Symbolic = Symbolic.ALL
    changed: frozenset[str] = frozenset()  # The labels of numbers that have caused a new trace.
    is_region: bool = False  # Whether it is of a part of a function, for which a break is cheap.
    tape: Tape = field(default_factory=Tape)
    guards: Guards = field(default_factory=Guards)
    memory: CallerMemory = field(default_factory=CallerMemory)
    numpy: Callable[[], Any] = field(init=False)  # Gives the clone's stand-in for that module.
    abandoned: Abandon | None = None
    busiest: Abandon = field(default_factory=lambda: Abandon("records many ops"))
    """Where it was when its tape last grew by much, for a limit that is met only afterwards."""
    error: Exception | None = None  # The first that a recorder raised.
    is_on_gpu: bool = False  # Whether it has met a CuPy array.
    has_holders: bool = False  # Whether it has made a proxy of `arrays.holders`.
    spared: float = 0  # The microseconds that pandas or xarray would add to NumPy's work.
    samples: Samples = field(init=False)
    host_functions: HostFunctions = field(init=False)
    selections: dict[Array, Any] = field(default_factory=dict)
    """For each `x[mask]` that has not been made yet, its `selections.Pending`."""
    memo: dict[Hashable, Any] = field(default_factory=dict)  # What is made only once.
    proxied: set[Symbolic] = field(default_factory=set)  # The kinds that it has made proxies for.
    counts: dict[tuple[str, int], set[Symbol]] = field(default_factory=dict)
    """By file and line, the numbers that may have decided how often a loop there runs."""
    rows: Any = None  # The length of the array over which an iteration has just begun.
    guessed: Counter[Hashable] = field(default_factory=Counter)  # See `guesses`.
    answers: Answers = field(default_factory=dict)
    _call_count: int = 0
    _equality_count: int = 0
    _charged_length: int = 0  # That of the tape, when calls were last paid for.
    _repeated: dict[Hashable, Any] = field(default_factory=dict)  # Equal calls give one result.
    numbers: Numbers = field(init=False)
    _layouts: Layouts = field(init=False)
    scalars: Scalars = field(init=False)
    constants: Constants = field(init=False)
    known: Known = field(init=False)

    def __post_init__(self) -> None:
        self.memory.allows_overlap = not self.is_region
        self.constants = Constants(self.guards)
        self.numbers = Numbers(self.tape, self.guards)
        self.known = Known(self.tape, self.numbers, self.constants)
        self._layouts = Layouts(self.guards, self.numbers)
        self.scalars = Scalars(self.tape, self.guards, self.numbers)
        self.samples = Samples(self.tape)
        self.host_functions = HostFunctions(self.guards, self.memory)

    def count_call(self) -> None:
        """The function has called on the tracer. A call is paid for unless it records an op."""
        self._call_count += 1
        if self._call_count % _CALLS_PER_CHARGE == 0:
            before, self._charged_length = self._charged_length, len(self.tape.tokens)
            idle = _CALLS_PER_CHARGE - (self._charged_length - before)
            budget.spend(budget.IDLE_CALL * max(idle, 0))

    def close(self) -> None:
        """Forget every real array. The trace is of no more use."""
        for root in self.memory.roots:
            root.storage.input = None
        self.tape.arrays.clear()
        self.memo.clear()
        self.known.made.clear()
        self.samples = Samples(self.tape)

    def abandon(self, signal: Abandon | str) -> Abandon:
        """Note the first reason to give up, and the user's line. Returns the signal to raise."""
        if is_onlooking():
            raise Unavailable(f"a value that is being traced cannot be used so: it {signal}")
        if self.abandoned is None:
            self.abandoned = Abandon(signal) if isinstance(signal, str) else signal
            self.abandoned.locate(traceback.walk_stack(sys._getframe()))
        return self.abandoned

    def note_busy(self) -> None:
        self.busiest = Abandon(*self.busiest.args).locate(traceback.walk_stack(sys._getframe()))

    def note_count(self, symbol: Symbol) -> None:
        """The user's code compares this number, or gives it to the likes of `range`."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            if CLONE_MARK in frame.f_globals:
                self.counts.setdefault((frame.f_code.co_filename, line), set()).add(symbol)
                return

    def external(self, array: NDArray, name: str) -> Array:
        """An argument or a captured array, which each call reads from the variable `name`."""
        if type(array) is np.ndarray:
            form = self._layouts.enter(array, name)
        else:
            array, form, self.is_on_gpu = gpu.enter(self.guards, array, name), None, True
        root = Array.of_input(Input(array, name, is_external=True, form=form))
        root.storage.memory, root.storage.root, root.storage.log = self.memory, root, StoreLog()
        self.memory.add(root)
        return root

    def specialize(self, symbol: Symbol) -> Any:
        number = self.as_number(symbol)
        return self.numbers.specialize(number) if type(number) is Symbol else number

    def specialize_shapes(self) -> None:
        """For a decision that has gone by the sizes of this call."""
        given = [root.shape for root in self.memory.roots]
        for shape in (*given, *self.tape.shapes[:_MAX_SHAPES]):
            sizes.specialize(shape)

    def count_equality(self) -> None:
        """`n in range(m)` compares a proxy with every item, where it takes an int no time."""
        self._equality_count += 1
        if self._equality_count == _MAX_EQUALITIES and Symbolic.ALL in self.proxied:
            raise self.abandon(Retrace())

    def integers(self, tree: Any) -> Any:
        """As `concrete`, but with a `Size` for each integer that may change."""
        tree = self.as_number(tree)
        if type(tree) is Symbol and tree.size is not None:
            # Some of NumPy's functions compute in the integer's own type, or refuse it.
            return self.specialize(tree) if wraps_easily(tree.value) else tree.size.current()
        if type(tree) in (tuple, list):
            return type(tree)(map(self.integers, tree))
        if type(tree) is slice:
            start, stop = (
                x.size.current() if type(x) is Symbol and x.size is not None else self.concrete(x)
                for x in map(self.as_number, (tree.start, tree.stop))
            )
            return slice(start, stop, self.concrete(tree.step))
        return self.concrete(tree)

    def concrete(self, tree: Any) -> Any:
        """`tree` with real values in it, for a use such as an axis or a branch."""
        if isinstance(tree, Symbol):
            return self.specialize(tree)
        if type(tree) in (tuple, list):
            return type(tree)(map(self.concrete, tree))
        if type(tree) is dict:
            return {key: self.concrete(value) for key, value in tree.items()}
        if type(tree) is slice:
            return slice(*self.concrete((tree.start, tree.stop, tree.step)))
        if not isinstance(tree, Array):
            return tree
        if source := tree.storage.known_input:
            self.concrete(list(source.symbols))
            return apply_steps(source.array, tree.recipe()[1]).copy()
        if (elements := self.elements(tree.read(self.tape))) is None:
            raise unknown_values()
        array = np.array(self.concrete(elements), tree.dtype).reshape(sizes.examples(tree.shape))
        return array[()] if tree.is_scalar else array

    def elements(self, x: Value, *, is_needed: bool = False) -> list[Any] | None:
        """A symbol or a NumPy scalar for each, if `x` depends only on shapes and constants.

        Unless Python cannot go on without them, what would slow a call is left to a kernel.
        """
        recipe = self.known.recipe(x, is_needed)
        if recipe is None:
            return None
        function, symbols = recipe
        if all(symbol.is_specialized for symbol in symbols):  # Then so is its shape.
            return list(function(*(symbol.value for symbol in symbols)).flat)
        if math.prod(sizes.examples(x.shape)) > MAX_ELEMENTS:
            return None
        count = math.prod(sizes.specialize(x.shape))
        getters = (functools.partial(element, function, at) for at in range(count))
        return [self.evaluate(getter, *symbols) for getter in getters]

    def as_number(self, x: Any) -> Any:
        """A NumPy scalar or a computed number as one of `elements`, if it can be. Otherwise `x`."""
        if type(x) is Array and x.is_scalar and (found := self.elements(x.read(self.tape))):
            return found[0]
        if type(x) is Symbol and x.computed and (found := self.elements(x.computed)):
            return self.evaluate(type(x.value), found[0])
        return x

    def evaluate(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a pure function whose arguments hold no arrays.

        If they hold symbols, the entry repeats the call. Large arrays are made again too, rather
        than kept in the cache.
        """
        symbols: list[Symbol] = []
        values = self._substitute(args, symbols)
        key = _call_key(function, args, kwargs) if symbols else None
        if key not in self._repeated:
            result = function(*values, **kwargs)
            is_test = type(result) in (bool, np.bool_)
            if symbols:
                self.numbers.count_call(symbols, is_test)
                symbols = [symbol for symbol in symbols if not symbol.is_specialized]
            arrays = _arrays_of(result) if symbols or type(result) is np.ndarray else ()
            is_large = any(array.nbytes > _MAX_KEPT_BYTES for array in arrays)
            if not (is_large or (symbols and (arrays or is_test or is_scalar(result)))):
                self.concrete(symbols)
                return self._adopt(result)
            if (key := key or _call_key(function, args, kwargs)) not in self._repeated:
                is_kept = not is_large and function is not np.asarray and _is_hashable(values)
                call = self.numbers.spell_call(function, args, kwargs, symbols if is_kept else None)
                self._repeated[key] = self._repeat(call, result, symbols, is_kept)
        known = self._repeated[key]
        if type(known) is tuple:
            return tuple(map(Array.of_input, known))
        return Array.of_input(known) if type(known) is Input else known

    def _repeat(self, call: str, result: Any, symbols: list[Symbol], is_kept: bool) -> Any:
        if type(result) in (bool, np.bool_):
            self.numbers.assume(result, call, symbols)
            return result
        if is_scalar(result):
            return self.numbers.derive(result, call, symbols)
        self.guards.labels[name := self.guards.read(call)] = "a new array"
        if type(result) is tuple:
            self.guards.require_type(name, tuple)
            items = zip(self.guards.unpack(name, len(result)), result, strict=True)
            return tuple(self._repeat(*item, symbols, is_kept) for item in items)
        self.known.made[name] = source = Input(result, name, is_external=False, symbols=symbols)
        if not symbols or self.is_on_gpu:
            self.guards.require_like(name, result)
            return source
        shape, _ = source.form = self._layouts.enter(result, name)
        if is_kept:
            sizes.assume(math.prod(shape) * result.itemsize <= _MAX_KEPT_BYTES)
        return source

    def _adopt(self, result: Any) -> Any:
        if type(result) is np.ndarray:
            return Array.of_input(self.constants.input(result))
        if isinstance(result, tuple) and (type(result) is tuple or is_record(type(result))):
            return tuple.__new__(type(result), map(self._adopt, result))
        if type(result) is list:
            return list(map(self._adopt, result))
        if not is_plain(result):
            raise Abandon(f"gets an object of type {describe(type(result))} from a library")
        return result

    def _substitute(self, tree: Any, unspecialized: list[Symbol]) -> Any:
        """`tree` with values for its symbols. Those that may change join `unspecialized`."""
        if type(tree) in (tuple, list):
            return type(tree)([self._substitute(item, unspecialized) for item in tree])
        if not isinstance(tree, Symbol):
            return int(tree) if type(tree) is Size else tree
        if tree.computed or sizes.is_measured([tree.size]):
            return self.specialize(tree)
        if not tree.is_specialized:
            unspecialized.append(tree)
        return tree.value


def _arrays_of(result: Any) -> tuple[NDArray, ...]:
    """Those of a result that is an array, or a tuple of nothing else."""
    items = result if type(result) is tuple else (result,)
    return items if all(type(item) is np.ndarray for item in items) else ()


def _is_hashable(tree: Any) -> bool:
    if type(tree) is tuple:
        return all(map(_is_hashable, tree))
    return is_plain(tree) and type(tree) is not slice


def _call_key(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Hashable:
    """Equal for calls that surely give the same, in every later call too."""

    def spelled(tree: Any) -> Hashable:
        if type(tree) in (tuple, list):
            return type(tree), *map(spelled, tree)
        if isinstance(tree, Symbol | np.dtype | type):
            return tree
        if isinstance(tree, np.generic):
            return tree.dtype, tree.tobytes()
        is_spelled = tree is None or type(tree) in (bool, int, float, complex, str, range)
        return repr(tree) if is_spelled and tree == tree else object()

    return function, spelled(args), spelled(list(kwargs.items()))
