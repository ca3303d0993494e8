"""A number whose type depends on the values in arrays, as that of `max(x.max(), 1e-12)` does.

It has a *case* for each type that it may have. An op on numbers is recorded for every case, and
the results of one type are merged again, so `float` of it is an ordinary computed number. An op on
arrays is recorded once, if NumPy would run the same inner loop in every case.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import operators
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.holders import Holder, Speller
from fusewright.frontends.numpy.arrays.proxies import (
    ArrayProxy,
    ElementProxy,
    ScalarProxy,
    invoke,
    is_computed,
)
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.library import Recorder, python_numbers
from fusewright.frontends.numpy.library.operands import DType, Operand, assignable, load
from fusewright.frontends.numpy.python.inspection import is_scalar
from fusewright.frontends.numpy.record.tape import Value
from fusewright.frontends.numpy.record.trace import Trace


class Case(NamedTuple):
    condition: Value  # Exactly one of a choice's holds.
    number: Any  # A proxy or a plain number.


class ChoiceProxy(Holder):
    _cases: list[Case]
    _title = "a number whose type depends on the values in an array"
    _priority = -1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        raise self._refusal("a test of its type")

    def __bool__(self) -> bool:
        return operators.truth(_truth(self._trace, self), sys._getframe(1), self)

    def _call(self, function: Any, recorder: Recorder, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, call = self._trace, functools.partial(invoke, self._trace, recorder, **kwargs)
        is_ufunc = type(function) is np.ufunc and function.nout == 1 and not function.signature
        gives_number = is_ufunc or type(function) is type or function in (np.clip, np.round)
        if gives_number and not kwargs and all(map(is_number, args)):
            return distribute(trace, call, *args)
        if is_ufunc and {"out", "where"}.issuperset(kwargs):
            return call(*_for_loop(trace, function, args[: function.nin]), *args[function.nin :])
        if function is np.where and len(args) == 3:
            return call(args[0], *_unified(trace, args[1:], _promoted))
        if function is np.clip and len(args) == 3 and type(args[0]) is ArrayProxy:
            return call(*_unified(trace, args, _promoted))
        if function in (np.array, np.asarray, np.full):
            return call(*(_strongly_typed(trace, x) for x in args))
        return call(*args)

    def _as_operand(self, ufunc: np.ufunc, left: Any) -> Any:
        return _for_loop(self._trace, ufunc, (left, self))[1]

    def _as_element(self, dtype: DType) -> Any:
        return _merged(self._trace, self._cases, dtype.type, assignable)

    def _as_index(self) -> Any:
        kinds = {np.dtype(case.number.__class__).kind for case in self._cases}
        return self._as_element(np.dtype(np.intp)) if kinds <= {"i", "u"} else self

    def _parts(self) -> Sequence[Any]:
        return [case.number for case in self._cases]

    def _spell(self, speller: Speller) -> str:
        places = [Case(case.condition, at) for at, case in enumerate(self._cases)]
        numbers = tuple_of(map(speller.expression, self._parts()))
        place = speller.expression(_merged(self._trace, places, int))
        return self._trace.guards.call(operator.getitem, numbers, place)


def is_number(x: Any) -> bool:
    return type(x) in (ChoiceProxy, ElementProxy, ScalarProxy, bool, np.bool_) or is_scalar(x)


def depends_on_arrays(number: Any) -> bool:
    return type(number) in (ChoiceProxy, ElementProxy) or is_computed(number)


def choose(trace: Trace, test: Any, first: Any, second: Any) -> Any:
    """`first if test else second`, of three numbers."""
    if type(test) is type(first) is type(second) is ElementProxy and (
        first.__class__ is second.__class__
    ):
        return invoke(trace, _select, test, first, second)
    if depends_on_arrays(test):
        test = invoke(trace, Trace.as_number, _truth(trace, test))
    if not depends_on_arrays(test):
        return first if test else second
    if trace.is_on_gpu:
        raise trace.abandon("chooses between an element of a CuPy array and another number")
    holds = invoke(trace, python_numbers.truth, test)
    sides = Case(holds, first), Case(trace.tape.elementwise("logical_not", holds), second)
    return _join(trace, [case for side in sides for case in _flattened(trace, side)])


def _select(trace: Trace, *operands: Array) -> Array:
    return Array.of(trace.tape.where(*(x.read(trace.tape) for x in operands))).decayed()


def _truth(trace: Trace, number: Any) -> Any:
    return _merged(trace, number._cases, bool) if type(number) is ChoiceProxy else number


def distribute(trace: Trace, function: Callable[..., Any], *numbers: Any) -> Any:
    """Call a function from numbers to a number, for every case of those that are choices."""
    tape, results = trace.tape, []
    options = (x._cases if type(x) is ChoiceProxy else [(None, x)] for x in numbers)
    for row in itertools.product(*options):
        conditions = (condition for condition, _ in row if condition is not None)
        holds = functools.reduce(functools.partial(tape.elementwise, "logical_and"), conditions)
        try:
            with tape.only_if(holds):
                results.append(Case(holds, function(*(number for _, number in row))))
        except Exception as error:
            if trace.error or not isinstance(error, ArithmeticError | ValueError):
                raise trace.abandon(f"may raise {type(error).__name__}") from None
            tape.forbid(holds)  # As `1 / max(x.sum(), 0)` does.
    if not results or not all(is_number(case.number) for case in results):
        raise trace.abandon(f"makes something that is no number of {ChoiceProxy._title}")
    return _join(trace, results)


def _flattened(trace: Trace, case: Case) -> Iterator[Case]:
    if type(case.number) is not ChoiceProxy:
        yield case
        return
    for condition, number in case.number._cases:
        yield Case(trace.tape.elementwise("logical_and", case.condition, condition), number)


def _join(trace: Trace, cases: list[Case]) -> Any:
    """A choice with one case for each type, or a number if there is only one."""
    groups: dict[type, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.number.__class__, []).append(case)
    numbers = [
        x[0].number if len(x) == 1 else _merged(trace, x, kind) for kind, x in groups.items()
    ]
    if len(numbers) == 1:
        return numbers[0]
    either = functools.partial(trace.tape.elementwise, "logical_or")
    conditions = [functools.reduce(either, (x.condition for x in xs)) for xs in groups.values()]
    return ChoiceProxy(trace, _cases=list(map(Case, conditions, numbers)))


def _merged(trace: Trace, cases: list[Case], kind: type, convert: Any = load) -> Any:
    """The number of the case that holds, converted to `kind`."""
    tape, dtype = trace.tape, np.dtype(kind)

    def record(trace: Trace, *numbers: Operand) -> Any:
        values = []
        for case, number in zip(cases, numbers, strict=True):
            try:
                with tape.only_if(case.condition):
                    values.append(convert(trace, number, dtype))
            except (ArithmeticError, ValueError, TypeError):
                raise Abandon(f"may convert a number that does not fit to {dtype}") from None
        value = values.pop()
        for case, other in zip(cases, values, strict=False):
            value = tape.where(case.condition, other, value)
        is_numpys = issubclass(kind, np.generic)
        return Array.of(value).decayed() if is_numpys else python_numbers.of_value(tape, value)

    return invoke(trace, record, *(case.number for case in cases))


# With arrays.


def _types(x: Any) -> list[Any]:
    """What `ufunc.resolve_dtypes` takes for it, in each case."""
    if type(x) is ChoiceProxy:
        return [kind for case in x._cases for kind in _types(case.number)]
    if type(x) is ArrayProxy:
        return [x._traced.dtype]
    return [x.__class__ if x.__class__ in (int, float, complex) else np.dtype(x.__class__)]


def _unified(trace: Trace, operands: Sequence[Any], loop_of: Callable[..., Any]) -> Sequence[Any]:
    """With an element in place of each choice, unless that would change the types of the loop."""
    if not all(type(x) is ArrayProxy or is_number(x) for x in operands):
        return operands
    try:
        loop, *others = {loop_of(*row) for row in itertools.product(*map(_types, operands))}
    except TypeError:
        return operands
    unified = [
        _merged(trace, x._cases, dtype.type) if type(x) is ChoiceProxy and not others else x
        for x, dtype in zip(operands, loop, strict=False)
    ]
    return unified if loop_of(*(_types(x)[0] for x in unified)) == loop else operands


def _strongly_typed(trace: Trace, x: Any) -> Any:
    """For a function that converts Python's float to float64 whatever else it is given."""
    if type(x) in (list, tuple):
        return type(x)(_strongly_typed(trace, item) for item in x)
    is_double = type(x) is ChoiceProxy and {y.__class__ for y in x._parts()} == {float, np.float64}
    return _merged(trace, x._cases, float) if is_double else x


def _for_loop(trace: Trace, ufunc: np.ufunc, operands: Sequence[Any]) -> Sequence[Any]:
    if ufunc is np.power or len(operands) != ufunc.nin or ufunc.signature:
        return operands  # `**` has shortcuts for Python's own numbers.
    return _unified(trace, operands, lambda *types: ufunc.resolve_dtypes((*types, None)))


def _promoted(*types: Any) -> tuple[DType, ...]:
    return (np.result_type(*(x() if type(x) is type else x for x in types)),) * len(types)


def _operator(name: str, ufunc: np.ufunc, is_reflected: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def apply(self: ChoiceProxy, *others: Any) -> Any:
        operands: Sequence[Any] = (*others, self) if is_reflected else (self, *others)
        if len(operands) == ufunc.nin and all(map(is_number, operands)):
            return distribute(self._trace, function, *operands)
        operands = _for_loop(self._trace, ufunc, operands)
        if any(x is self for x in operands):
            raise self._refusal(f"__{name}__")
        return function(*operands)

    return apply


for _name, _ufunc in operators.UFUNCS.items():
    setattr(ChoiceProxy, f"__{_name}__", _operator(_name, _ufunc, is_reflected=False))
    if _name in operators.ARITHMETIC:
        setattr(ChoiceProxy, f"__r{_name}__", _operator(_name, _ufunc, is_reflected=True))
        setattr(ChoiceProxy, f"__i{_name}__", lambda self, other: NotImplemented)
