"""Runs a loop program in plain Python with a meter, to keep out those that would not end soon.

The meter counts trips, not seconds, so a seed gives the same program on every machine.
"""

import ast
import functools
import inspect
import operator

import numpy as np

from tests.fuzz.loops import world
from tests.fuzz.loops.verdict import Run, quiet

_BITS, _ITEMS = 2000, 100_000
_GROWING = {ast.Mult: "mul", ast.Pow: "pow", ast.LShift: "lshift"}


class Unbounded(BaseException):
    """No handler of a program catches it."""


class Meter:
    def __init__(self, source, most_trips):
        self._run, self._most, self._trips = Run(source, _metered(source)), most_trips, 0
        self._run.world.update(_trip=self._trip, _apply=_apply, _bounded=_bounded)
        exec(_metered_world(), self._run.world)

    def measure(self, call):
        """The count of a call's trips and inner calls, and its exception."""
        self._trips = 0
        with quiet():
            self._run.call(call)
        return self._trips, self._run.error

    def _trip(self):
        self._trips += 1
        if self._trips > self._most:
            raise Unbounded
        return True


class _Metered(ast.NodeTransformer):
    def visit_For(self, node):
        self.generic_visit(node).body.insert(0, ast.Expr(_call("_trip")))
        return node

    visit_While = visit_FunctionDef = visit_For

    def visit_comprehension(self, node):
        self.generic_visit(node).ifs.insert(0, _call("_trip"))
        return node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        name = _GROWING.get(type(node.op))
        return _call("_apply", ast.Constant(name), node.left, node.right) if name else node

    def visit_AugAssign(self, node):
        self.generic_visit(node)
        if type(node.op) not in _GROWING:
            return node
        return [
            node,
            ast.Expr(_call("_bounded", ast.parse(ast.unparse(node.target)).body[0].value)),
        ]


def _metered(source):
    return ast.fix_missing_locations(_Metered().visit(ast.parse(source)))


@functools.cache
def _metered_world():
    return compile(_metered(inspect.getsource(world)), "<metered world>", "exec")


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _apply(name, left, right):
    if type(left) is type(right) is int and name != "mul" and right > _BITS:
        raise Unbounded
    for items, count in (left, right), (right, left):
        if type(items) in (list, tuple) and isinstance(count, int | np.integer) and count > _ITEMS:
            raise Unbounded
    return _bounded(getattr(operator, name)(left, right))


def _bounded(value):
    if type(value) is int and value.bit_length() > _BITS:
        raise Unbounded
    return value
