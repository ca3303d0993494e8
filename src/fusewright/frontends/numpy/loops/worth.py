"""Weighs what a native loop saves against what it spends on Python's objects.

The prices are rough, and in nanoseconds. CPython specializes an attribute or a method of a list,
so the same through its C API is several times slower.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from fusewright.frontends.numpy.loops.scalars.numbers import PYTHONS
from fusewright.frontends.numpy.loops.values import Array, Number, Value
from fusewright.loops import statements as st
from fusewright.loops.work import GUESSED_TRIPS, cost_of

_NODE, _CALL, _NUMPY_SCALAR, _ARRAY = 6, 25, 40, 300
_LOSSES = {
    "call_object": 60,
    "ask_object": 60,
    "get_attribute": 20,
    "set_attribute": 55,
    "find_item": 20,
    "set_item": 35,
}


def saving(node: ast.expr, value: Value, depth: int, conditions: int) -> float:
    """The time that Python takes over a node, times how often it may come to it."""
    own = _NODE + _CALL * (type(node) is ast.Call)
    if type(node) is not ast.Name and isinstance(value, Array):
        own += _ARRAY
    elif type(node) is not ast.Name and isinstance(value, Number):
        own += _NUMPY_SCALAR * any(kind not in PYTHONS for kind in value.kinds)
    return float(own * GUESSED_TRIPS**depth / 2**conditions)


def gain_by_fuel(statements: list[st.Statement], saved: float) -> float:
    """What the loop gains for each unit of fuel. It is negative if Python is quicker."""
    lost, fuel = 0.0, 1.0
    for x, times in _with_frequencies(statements, 1):
        if type(x) is st.Call:
            lost += times * _LOSSES.get(x.name, 0)
        elif _is_source_loop(x):
            fuel += times * GUESSED_TRIPS * cost_of(st.bodies_of(x)[0])
    return (saved - lost) / fuel


def _is_source_loop(x: st.Statement) -> bool:
    return type(x) is st.Forever or (type(x) is st.For and x.is_from_source)


def _with_frequencies(
    statements: list[st.Statement], times: float
) -> Iterator[tuple[st.Statement, float]]:
    for x in statements:
        yield x, times
        factor: float = GUESSED_TRIPS if _is_source_loop(x) else 1
        if type(x) is st.If:
            factor = 0 if x.usually is False else 1 / 2
        for body in st.usual_bodies_of(x):
            yield from _with_frequencies(body, times * factor)
