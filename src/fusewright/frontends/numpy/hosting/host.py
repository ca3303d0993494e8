"""Calls that have no kernel, and run as they are between kernels.

Any pure function can. To learn the form of its result (the structure, dtypes and shapes), `probe`
makes the call while it is traced, on the values that its operands have then. Every later call
checks that form. Where only sizes differ the program adapts (see `shapes`), and otherwise the
function is traced again.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon, Failure
from fusewright.frontends.numpy.arrays import orders, strides
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import folds, shapes
from fusewright.frontends.numpy.hosting.host_calls import (
    Branch,
    Constant,
    Hole,
    HostFunction,
    Opaque,
    OpaqueResult,
    fill,
    template,
)
from fusewright.frontends.numpy.hosting.loans import Loan, differ
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    fits,
    load,
)
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.python.inspection import ABSENT, describe
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size, examples
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Shape, Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.runtime import interrupts

_INT = np.dtype(np.int64)

# These store into only some elements of the array that they change.
_SCATTERING = "at copyto fill_diagonal place put put_along_axis putmask setitem"

# Whether these give a view, or in what order they read, follows from the strides.
_LAYOUT_DEPENDENT = """
    array asanyarray asarray ascontiguousarray asfortranarray astype flatten ravel reshape
"""


@dataclass(slots=True)
class Written:
    """Marks an argument of `probe` that the call changes."""

    array: Array


@dataclass(slots=True)
class _Operands:
    """Takes the arrays and numbers out of a call's arguments."""

    tape: Tape
    trace: Trace | None = None
    values: list[Value] = field(default_factory=list)
    arrays: dict[int, Array] = field(default_factory=dict)  # By position among the values.
    written: list[int] = field(default_factory=list)
    objects: list[Any] = field(default_factory=list)  # Those that are passed as they are.
    rank: int = 0  # An integer that may be an axis is specialized, as a layout follows from it.
    merges: bool = False  # Whether an array that is passed twice is one operand.
    _holes: dict[Array, Hole] = field(default_factory=dict)

    def leaf(self, argument: Any) -> Any:
        kind = type(argument)
        if kind is Written:
            self.written.append(len(self.values))
            return self.leaf(argument.array)
        if kind is Array and argument.is_scalar:
            return self._add(argument.read(self.tape), argument.dtype.type)
        if kind is Array:
            if not (self.merges and argument in self._holes):
                self.arrays[len(self.values)] = argument
                self._holes[argument] = self._add(argument.read(self.tape), np.ndarray)
            return self._holes[argument]
        if kind is Value:
            return self._add(self.tape.tensor(argument), np.ndarray)
        if kind is Symbol or kind is np.ndarray:
            assert self.trace is not None
            if kind is np.ndarray:
                return self.leaf(as_array(self.trace, argument))
            size, is_integer = argument.size, isinstance(argument.value, int | np.integer)
            if is_integer and (size is None or -self.rank <= size < self.rank):
                return self.leaf(self.trace.specialize(argument))
            number_type = type(argument.value)
            return self._add(load(self.trace, argument, np.dtype(number_type)), number_type)
        if kind is Size:
            return self._add(self.tape.lift(argument), int)
        if isinstance(argument, np.number):
            return self._add(self.tape.scalar(argument.item(), argument.dtype), kind)
        if kind is float or (kind is int and fits(argument, _INT)):
            return self._add(self.tape.scalar(argument, np.dtype(kind)), kind)
        if kind is Opaque:
            self.objects.append(argument.value)
            return argument
        return Constant(kind, argument)

    def loans(self, is_trusted: bool) -> tuple[Loan, ...]:
        def lift(stride: int) -> int:
            return self._add(self.tape.scalar(stride, _INT), int).index

        return tuple(Loan.of(x, at, lift, is_trusted=is_trusted) for at, x in self.arrays.items())

    def _add(self, value: Value, kind: type) -> Hole:
        self.values.append(value)
        return Hole(len(self.values) - 1, kind)


def call(
    tape: Tape,
    function: Callable[..., Any],
    name: str,
    args: Sequence[Value],
    shape: Shape,
    dtype: DType,
) -> Value:
    """Record a call on values of the tape, whose result has this shape and dtype."""
    operands = _Operands(tape)
    arguments = template((list(args), {}), operands.leaf)
    result = Hole(0, np.ndarray if shape else dtype.type)
    host_function = HostFunction(function, arguments, result=result)
    return tape.host_call(name, host_function, operands.values, [(shape, dtype)])[0]


def probe(
    trace: Trace,
    function: Callable[..., Any],
    name: str,
    args: Sequence[Operand],
    kwargs: dict[str, Any],
    *,
    is_static: bool = False,
    is_users: bool = False,
) -> Any:
    """Record a call of a pure function, and return its result as a recorder does.

    `is_static` says that the elements of the arrays cannot affect the form of the result. Made-up
    ones then stand in for them, which saves computing them.
    """
    given_arrays = arrays_in(
        [x.array if type(x) is Written else x for x in (*args, *kwargs.values())]
    )
    rank = max((x.ndim for x in given_arrays), default=0)
    # Python code may ask whether two arguments are one, as `scipy.signal.csd` does.
    is_read = Written not in map(type, (*args, *kwargs.values()))
    merges = is_users or (is_read and not is_static and name.startswith("scipy."))
    operands = _Operands(trace.tape, trace, rank=rank + bool(rank), merges=merges)
    arguments = template((list(args), kwargs), operands.leaf)
    starts = function, *operands.objects
    if is_users:
        trace.host_functions.before_call(name, starts)
    is_lent = is_users or name in ("view", *_LAYOUT_DEPENDENT.split())
    loans = operands.loans(is_trusted=not is_users) if is_lent else ()
    host_function = HostFunction(
        function, arguments, tuple(operands.written), keeps_results=is_users, loans=loans
    )
    given, returned, changed = _try_out(trace, host_function, name, operands, is_static)
    if changed:
        if not (is_users and all(_is_private(operands, index) for index in changed)):
            raise Abandon(f"lets {name} change its argument")
        operands.written = changed
        host_function = dataclasses.replace(host_function, written=tuple(changed))
    try:
        result, found = host_function.flatten(returned, given)
    except OpaqueResult as error:
        raise Abandon(f"calls {name} for an object of type {describe(*error.args)}") from None

    # An integer in the result must stay the same. So must whether a reshape gives a view.
    if _holds_integer(result) or name == "reshape":
        sizes.specialize(stride for array in operands.arrays.values() for stride in array.strides)
        sizes.specialize(shapes.integers_in(operands.values))
    table, count = trace.numbers.table, len(operands.written)
    measured_before, examples_found = table.measured_count, [x.shape for x in found[count:]]
    expected = [operands.values[index].shape for index in operands.written] + (
        shapes.of_shapes(trace, operands.values, examples_found)
        if is_static
        else shapes.of_values(trace, examples_found)
    )
    # If two calls were merged, nothing would measure the results of the second.
    serial = measured_before if table.measured_count > measured_before or not is_static else None
    host_function = dataclasses.replace(host_function, result=result, serial=serial)
    forms = [(shape, array.dtype) for shape, array in zip(expected, found, strict=True)]
    values = trace.tape.host_call(name, host_function, operands.values, forms)
    for position, sample in enumerate(found[count:], count):
        order = strides.memory_order(sample.shape, sample.strides)
        if not (is_users or trace.is_on_gpu or sample.flags.c_contiguous):  # It needs no turning.
            values[position] = trace.tape.in_order(values[position], order)
    if not is_static:
        trace.samples.provide(values, [x.copy("K") for x in found] if is_users else found)

    made = {position: operands.arrays[index] for position, index in enumerate(operands.written)}
    for position, array in made.items():
        if host_function.in_place:
            mask = functools.partial(_indexed, trace.tape, arguments, operands.values)
            array.update(trace.tape, values[position], mask)
        elif name.rpartition(".")[2] in _SCATTERING.split() or "where" in kwargs:
            array.update(trace.tape, values[position])
        else:
            array.write(trace.tape, values[position])
    sources = [(array, given[index]) for index, array in operands.arrays.items()]

    def content(hole: Hole) -> Any:
        value, sample = values[hole.index], found[hole.index]
        if hole.kind in (float, complex):
            return Symbol("", sample.item(), computed=value)
        if hole.kind is not np.ndarray:
            return Array.of(value).decayed()
        if hole.index not in made:
            made[hole.index] = _new_array(value, sample, sources)
            sources.append((made[hole.index], sample))
            if is_users:
                trace.host_functions.note_result(starts, made[hole.index], sample)
        return made[hole.index]

    return fill(result, content)


def _indexed(tape: Tape, arguments: Branch, operands: list[Value]) -> Value:
    """A mask of the elements that a call such as `np.add.at(x, index, y)` has stored into."""
    function = HostFunction(_marks, arguments)
    return tape.host_call("mark", function, operands, [(operands[0].shape, np.dtype(bool))])[0]


def _marks(x: NDArray, index: Any, *_: Any) -> NDArray:
    marks = np.zeros_like(x, bool, "C")
    marks[index] = True
    return marks


def _holds_integer(result: Any) -> bool:
    if type(result) is Branch:
        return any(map(_holds_integer, result.items))
    return type(result) is Constant and result.kind is int


def _try_out(
    trace: Trace, function: HostFunction, name: str, operands: _Operands, is_static: bool
) -> tuple[list[Any], Any, list[int]]:
    """Make the call on arrays of its own, laid out as NumPy's would be.

    Returns those, the result, and the positions of those that it has changed unannounced.
    """
    arrays, values = operands.arrays, operands.values
    wanted = [index for index in range(len(values)) if not (is_static and index in arrays)]
    if not is_static or not all(values[index].is_lifted for index in wanted):
        trace.samples.test_assertions()
    real = dict(zip(wanted, trace.samples.of([values[index] for index in wanted]), strict=True))
    given: list[Any] = [real.get(index) for index in range(len(values))]
    for loan in function.loans:
        given[loan.index] = loan.copy(given)
    if not function.loans:
        for index, array in arrays.items():
            given[index] = strides.zeros(
                examples(array.shape), examples(array.strides), array.dtype
            )
            if index in real:
                given[index][...] = real[index]
            elif array.ndim > 1 and "linalg" in name:  # A full matrix, which has an inverse.
                rows, columns = given[index].shape[-2:]
                given[index][...] = 1 + np.eye(rows, columns)
    try:
        returned = function.apply(given)
    except Exception as error:
        if interrupts.is_interrupt(error):
            raise
        if is_static:  # It may be the stand-ins that it refuses.
            return _try_out(trace, function, name, operands, is_static=False)
        raise Failure(error) from None
    compared = sorted((arrays.keys() & real.keys()).difference(operands.written))
    return given, returned, [index for index in compared if differ(given[index], real[index])]


def _is_private(operands: _Operands, index: int) -> bool:
    """Whether a change to this operand reaches neither the caller nor another operand."""
    storage = operands.arrays[index].storage
    count = sum(array.storage is storage for array in operands.arrays.values())
    return count == 1 and not (storage.is_external or storage.is_entangled)


def _new_array(value: Value, sample: NDArray, sources: list[tuple[Array, NDArray]]) -> Array:
    """The array for a result, which may be a view of one of the `sources`."""
    order = strides.memory_order(sample.shape, sample.strides)
    array = Array.in_order(value, order, [source for source, _ in sources])
    if not orders.is_dense(sample, order):  # Its gaps may depend on the values.
        array.strides, array.storage.is_layout_known = sample.strides, False
        if sizes.is_symbolic(value.shape):  # The sample's strides would not suit another shape.
            array.strides = strides.with_gaps(value.shape, sample.strides, sample.itemsize, order)
    for source, given in sources:
        if strides.may_overlap(sample, given):
            array.storage.is_layout_known &= source.storage.is_layout_known
            source.maybe_alias(array)
            break
    array.is_broadcast |= not sample.flags.writeable
    return array


def recorder(
    function: Callable[..., Any], name: str, operand_count: int = 0, *, in_place: bool = False
) -> Recorder:
    """A recorder for one of NumPy's or SciPy's functions, which follow conventions for writing.

    The elements of the first `operand_count` arguments cannot affect the form of the result. With
    `in_place`, the function changes its first argument.
    """

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        is_static = not arrays_in([*args[operand_count:], *kwargs.values()]) and operand_count > 0
        names = positional_names(function)
        names = ["out", *names[1:]] if in_place else names
        if in_place and not (args and isinstance(args[0], Array)):
            raise Abandon(f"lets {name} change something that is not its first argument")
        if name in _LAYOUT_DEPENDENT.split() and not _are_layouts_known([*args, *kwargs.values()]):
            raise Abandon(f"calls {name} for a result that depends on how an array lies in memory")
        marked = [
            _mark(name, names[position] if position < len(names) else "", argument)
            for position, argument in enumerate(args)
        ]
        keywords = {
            key: argument
            if key == "overwrite_input" and argument is True
            else _mark(name, key, argument)
            for key, argument in kwargs.items()
        }
        if kwargs.get("overwrite_input") is True:  # The medians and quantiles reorder it.
            if not (args and isinstance(args[0], Array)) or args[0].storage.is_external:
                raise Abandon(f"lets {name} change its argument")
            marked[0] = _mark(name, "out", args[0])
        writes = in_place or "out" in kwargs or Written in map(type, [*marked, *keywords.values()])
        if not writes and (result := folds.fold(trace, function, args, kwargs)) is not ABSENT:
            return result
        return probe(trace, function, name, marked, keywords, is_static=is_static)

    return record


def _are_layouts_known(arguments: list[Any]) -> bool:
    return all(array.storage.is_layout_known for array in arrays_in(arguments))


def _mark(name: str, parameter: str, argument: Any) -> Any:
    if parameter in ("out", "output", "distances", "indices") and _is_output(name, parameter):
        if type(argument) is tuple:
            return tuple(_mark(name, parameter, item) for item in argument)
        if isinstance(argument, Array) and not argument.is_scalar:
            if argument.is_broadcast:
                raise Abandon(f"lets {name} write to a read-only array")
            return Written(argument)
    elif (parameter.startswith("overwrite") and argument is not False) or (
        (name, parameter) == ("nan_to_num", "copy") and argument is not True
    ):
        raise Abandon(f"lets {name} change its argument")
    return argument


def _is_output(name: str, parameter: str) -> bool:
    return parameter.startswith("out") or "distance_transform" in name


@functools.cache
def positional_names(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, np.ufunc):
        return [""] * function.nin + ["out"] * function.nout
    with interrupts.suppress(ValueError):  # Before NumPy 2.4, its functions in C have none.
        parameters = inspect.signature(function).parameters.values()
        return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return []


def preferring(fused: Recorder | None, hosted: Recorder) -> Recorder:
    """A recorder that makes a host op of any call that `fused` does not model."""
    if fused is None:
        return hosted

    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return fused(trace, *args, **kwargs)
        except Abandon as signal:
            if type(signal) is not Abandon:
                raise
        return hosted(trace, *args, **kwargs)

    return record
