"""The tables of recorders, and the decorator that fills them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.library.operands import comes_from_arrays
from fusewright.frontends.numpy.python.inspection import wraps_easily
from fusewright.frontends.numpy.record.trace import Trace

Recorder = Callable[..., Any]  # (trace, *args, **kwargs) -> result
Integers = Any  # Such as a shape, a count or a shift.
_Function = TypeVar("_Function", bound=Recorder)

FUNCTIONS: dict[int, Recorder] = {}  # By the `id` of NumPy's function.
METHODS: dict[str, Recorder] = {}
ATTRIBUTES: dict[str, Recorder] = {}
SUBSCRIPTS: dict[int, Recorder] = {}  # For `np.mgrid[...]`, by the `id` of the object.


class Named(NamedTuple):
    """A function of SciPy's, which is not a dependency."""

    module: str
    name: str
    recorder: Recorder
    operand_count: int  # For its host op: see `host.recorder`.


NAMED: list[Named] = []


def records(
    *functions: Any, method: str | None = None, folds: bool = False
) -> Callable[[_Function], _Function]:
    """Register a recorder for NumPy's `functions`, and for the `ndarray` method `method`.

    Its parameters have NumPy's names, and a call that passes any other is abandoned. Those that are
    annotated `Operand` or `Array` arrive as traced. In one that is annotated `Integers`, an integer
    that may change is a `Size`. The rest are made concrete.

    With `folds`, a call with no array in it, such as `np.prod(x.shape)`, is made at once, so that
    Python can use the result.
    """

    def register(implementation: _Function) -> _Function:
        for function in functions:
            recorder = adapt(implementation, f"numpy.{function.__name__}")
            FUNCTIONS[id(function)] = folding(function, recorder) if folds else recorder
        if method:
            METHODS[method] = adapt(implementation, f"ndarray.{method}")
        return implementation

    return register


def records_by_name(
    module: str, name: str, operand_count: int = 0
) -> Callable[[_Function], _Function]:
    """As `records`, for a function whose module may never be imported."""

    def register(implementation: _Function) -> _Function:
        NAMED.append(Named(module, name, adapt(implementation, f"{module}.{name}"), operand_count))
        return implementation

    return register


def named(function: object) -> Named | None:
    for entry in NAMED:
        members = getattr(sys.modules.get(entry.module), "__dict__", {})
        if entry.name in members and members[entry.name] is function:
            return entry
    return None


def folding(function: Callable[..., Any], recorder: Recorder) -> Recorder:
    @functools.wraps(recorder)
    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        if comes_from_arrays([*args, *kwargs.values()]):
            return recorder(trace, *args, **kwargs)
        keywords = {name: trace.concrete(value) for name, value in kwargs.items()}
        return trace.evaluate(function, *args, **keywords)

    return record


def adapt(implementation: Recorder, title: str) -> Recorder:
    """`implementation`, with its arguments checked and prepared as `records` describes."""
    _, *parameters = inspect.signature(implementation).parameters.values()
    traced = {p.name for p in parameters if p.annotation in ("Operand", "Array")}
    integral = {p.name for p in parameters if p.annotation == "Integers"}
    names = {p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    required = {p.name for p in parameters if p.default is p.empty} & names
    variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)

    @functools.wraps(implementation)
    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        given = positional[: len(args)] + [variadic] * (len(args) - len(positional))
        if None in given or not names.issuperset(kwargs) or required.difference(given, kwargs):
            unknown = ", ".join(f"{name}=" for name in kwargs if name not in names)
            raise Abandon(f"calls {title} with {unknown or 'arguments that are not modelled'}")

        def prepare(name: str | None, value: Any) -> Any:
            if name in traced:
                return value
            return trace.integers(value) if name in integral else trace.concrete(value)

        keywords = {name: prepare(name, value) for name, value in kwargs.items()}
        return implementation(trace, *map(prepare, given, args), **keywords)

    return record


def require_wide(*numbers: object) -> None:
    """For a function that computes with these in their own types, and so may overflow."""
    if any(map(wraps_easily, numbers)):
        raise Abandon("gives a count or an offset as a narrow or unsigned NumPy integer")


def require_default(parameter: str, value: object, *defaults: object) -> None:
    """Abandon unless a parameter that is not modelled has a value that makes no difference."""
    if not any(type(value) is type(default) and value == default for default in defaults):
        raise Abandon(f"passes an unsupported {parameter}= to NumPy")
