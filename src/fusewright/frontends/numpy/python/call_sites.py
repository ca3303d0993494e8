"""What a call instruction of a clone calls, in place of the callee that the clone holds.

`is`, `match` and NumPy itself need the real `np.float32`, whose constructor cannot give a proxy.
So a call of such a class goes to the class's recorder. A call of a stand-in for a Python function
goes straight to the clone, so that recursion takes no more of any stack than it does untraced.
`len`, `int` and the functions of `math` would have to specialize a number, and here give a proxy.
`all` and `any` would have to branch. `map` calls what a call instruction would.
"""

from __future__ import annotations

import cmath
import functools
import math
import sys
from types import MethodType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays import choices, holders, operators, proxies
from fusewright.frontends.numpy.library import python_numbers
from fusewright.frontends.numpy.python import branches, caught, inspection
from fusewright.frontends.numpy.python.inspection import Transparent, is_a
from fusewright.frontends.numpy.python.standins import StandIn, real, source_of
from fusewright.frontends.numpy.record.trace import Trace

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_INQUIRIES = frozenset(map(id, inspection.PURE_NUMPY))
_NUMERIC = frozenset(
    id(function)
    for function in (bool, int, complex, round, *vars(math).values(), *vars(cmath).values())
    if callable(function)
)


def resolve(sandbox: Sandbox, callee: Any) -> Any:
    if type(callee) is StandIn and _is_python(source_of(callee).value):
        return resolve(sandbox, sandbox.callee(source_of(callee)))
    if type(callee) is MethodType and type(callee.__func__) is StandIn:
        return MethodType(resolve(sandbox, callee.__func__), callee.__self__)
    if type(callee) is type and id(callee) in library.FUNCTIONS:
        return functools.partial(_construct, sandbox.trace, callee)
    if id(callee) in _INQUIRIES:
        return functools.partial(_inquire, callee)
    if id(callee) in _NUMERIC:
        return functools.partial(_compute, callee)
    if callee is map:
        return functools.partial(_map, sandbox)
    if callee is all or callee is any:
        return functools.partial(_quantify, callee)
    return _length if callee is len else callee


def _is_python(value: Any) -> bool:
    function = value.__func__ if type(value) is MethodType else value
    return inspection.is_user_function(function) or is_a(function, Transparent)


def _construct(trace: Trace, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    if kind is float and not any(is_a(x, proxies.Proxy) for x in args):
        return float(*args, **kwargs)  # It takes text, and any object that has `__float__`.
    return holders.call(trace, kind, library.FUNCTIONS[id(kind)], *args, **kwargs)


def _length(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and is_a(args[0], proxies.ArrayProxy | holders.Holder) and not kwargs:
        return proxies.length(args[0])
    if len(args) == 1 and type(args[0]) is StandIn and source_of(args[0]).lazy and not kwargs:
        return source_of(args[0]).lazy.len()
    return caught.call_builtin(len, *args, **kwargs)


def _map(sandbox: Sandbox, /, *args: Any, **kwargs: Any) -> Any:
    """A stand-in is left as it is, since it counts the calls that come through C."""
    if args and type(args[0]) is not StandIn:
        args = resolve(sandbox, args[0]), *args[1:]
    return caught.call_builtin(map, *args, **kwargs)


def _quantify(function: Any, items: Any, /) -> Any:
    """`all` or `any`. If a check needs it to reach the end, each item is a check."""
    goes_on = function is all
    if type(items) is proxies.ArrayProxy and items.ndim == 1:
        return _compute(bool, items.all() if goes_on else items.any())
    if branches.passing_result(sys._getframe(1)) is goes_on:
        items = (
            operators.decide(x, goes_on) if _is_from_arrays(x) else x
            for x in caught.call_builtin(iter, items)
        )
    return caught.call_builtin(function, items)


def _is_from_arrays(x: Any) -> bool:
    return is_a(x, proxies.TensorProxy) or proxies.is_computed(x)


def _compute(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for x in args:
        if type(x) is choices.ChoiceProxy and all(map(choices.is_number, args)):
            compute = functools.partial(_compute, function, **kwargs)
            return choices.distribute(x._trace, compute, *args)
    if function in python_numbers.CALLABLES:
        for x in args:
            if _is_from_arrays(x):
                return proxies.invoke(x._trace, python_numbers.call, function, *args, **kwargs)
    if function is bool:
        return caught.call_builtin(bool, *args, **kwargs)
    symbolic = [x for x in args if type(x) is proxies.ScalarProxy]
    are_numbers = all(type(x) is proxies.ScalarProxy or inspection.is_scalar(x) for x in args)
    if kwargs or not are_numbers or all(x._traced.is_specialized for x in symbolic):
        return caught.call_builtin(function, *map(proxies.specialized, args), **kwargs)
    trace, size = symbolic[0]._trace, symbolic[0]._traced.size
    if function is int and len(args) == 1 and size is not None:
        return proxies.to_proxy(trace, size)
    return proxies.invoke(trace, Trace.evaluate, function, *args)


def _inquire(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Functions such as `np.finfo` look at the type of a number."""
    return function(*map(_specialized, args), **{x: _specialized(kwargs[x]) for x in kwargs})


def _specialized(tree: Any) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)(map(_specialized, tree))
    return object if real(tree) is object else proxies.specialized(tree)
