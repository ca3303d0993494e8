"""What a program does with the arrays of one library.

The planner knows no library. A *lowering* rewrites its steps into those that the emitter can write:
ndarrays are made, viewed and measured in native code, and all else is a call of some function.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program
from fusewright.compile.program.views import Buffer, View
from fusewright.ir.core.dtypes import Array
from fusewright.runtime import stats
from fusewright.runtime.arrays import translated
from fusewright.runtime.engine import OWN_TEAM
from fusewright.runtime.failures import RunFailure, UnexpectedResult
from fusewright.runtime.interrupts import is_interrupt
from fusewright.runtime.kernels import Loader
from fusewright.targets import Target, host_target

Run = Callable[..., Any]


class ArrayLibrary:
    """NumPy. A subclass is another library, or another device."""

    team = OWN_TEAM
    wait: Callable[[], object] | None = None
    """Returns once a GPU has done its work."""

    @property
    def target(self) -> Target:
        return host_target()

    def loader(self) -> Loader:
        return Loader()

    def lower(self, program: Program) -> Program:
        return Lowering(program).lowered()

    def wrap(self, run: Run, values: Sequence[Any]) -> Run:
        """What a caller gets for a program's function, which was bound to these arguments."""
        return run


NUMPY = ArrayLibrary()


class Lowering:
    """For ndarrays. Each method gives the steps that take the place of one."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def lowered(self) -> Program:
        steps = [each for step in self._program.steps for each in self._step(step)]
        return dataclasses.replace(self._program, steps=steps)

    def _step(self, step: ir.Step) -> Iterable[ir.Step]:
        if isinstance(step, ir.HostCall):
            return self._host_call(step)
        if isinstance(step, ir.Copy):
            return self._copy(step)
        return [step]

    def _host_call(self, step: ir.HostCall) -> Iterable[ir.Step]:
        function = functools.partial(run_host, step.function, step.orders)
        return [dataclasses.replace(step, function=function)]

    def _copy(self, step: ir.Copy) -> Iterable[ir.Step]:
        return [ir.HostCall(assign(), (step.to, step.source), ())]


class ForeignLowering(Lowering):
    """For arrays that only their library's functions can make, view and locate."""

    def __init__(self, program: Program, address: Callable[[Any], int]) -> None:
        super().__init__(program)
        self._address = address
        self._located: set[Buffer] = set()

    def allocator(self, view: View) -> Callable[..., Any]:
        """Makes an array from its shape and its strides, which count elements."""
        raise NotImplementedError

    def viewer(self, view: View) -> Callable[..., Any]:
        """Makes a view from an array, a shape, strides and a tuple of one offset."""
        raise NotImplementedError

    def _step(self, step: ir.Step) -> Iterable[ir.Step]:
        if isinstance(step, ir.Allocate):
            return self._allocate(step)
        if isinstance(step, ir.Measure):
            return self._measure(step)
        if isinstance(step, ir.Launch):
            return [*(x for view in step.inputs + step.outputs for x in self._locate(view)), step]
        if isinstance(step, ir.Move):
            return [*self._locate(step.to), step]
        if isinstance(step, ir.Exit):
            return self._exit(step)
        return super()._step(step)

    def _allocate(self, step: ir.Allocate) -> Iterable[ir.Step]:
        form = ir.Sizes(step.view.shape), ir.Sizes(step.strides)
        return [ir.HostCall(self.allocator(step.view), form, (step.view.buffer,), gives_one=True)]

    def _measure(self, step: ir.Measure) -> Iterable[ir.Step]:
        raise NotImplementedError

    def _locate(self, view: View) -> Iterator[ir.Step]:
        """Find the address of a buffer that a kernel is about to be given."""
        if view.buffer not in self._located:
            self._located.add(view.buffer)
            yield ir.Measure(view._replace(shape=(), strides=()), function=self._address)

    def _copy(self, step: ir.Copy) -> Iterable[ir.Step]:
        steps: list[ir.Step] = []
        operands = self._arrays((step.to, step.source), steps)
        return [*steps, ir.HostCall(assign(), operands, ())]

    def _exit(self, step: ir.Exit) -> Iterable[ir.Step]:
        steps: list[ir.Step] = []
        results = self._arrays(step.results, steps)
        return [*steps, dataclasses.replace(step, results=results)]

    def _arrays(
        self, operands: Iterable[ir.Operand], steps: list[ir.Step]
    ) -> tuple[ir.Operand, ...]:
        """With a buffer in place of each view. What makes those joins `steps`."""
        return tuple(self._array(x, steps) if isinstance(x, View) else x for x in operands)

    def _array(self, operand: View, steps: list[ir.Step]) -> Buffer:
        if operand.is_whole:
            return operand.buffer
        form = map(ir.Sizes, (operand.shape, operand.strides, (operand.offset,)))
        made = Buffer()
        steps.append(
            ir.HostCall(self.viewer(operand), (operand.buffer, *form), (made,), gives_one=True)
        )
        return made


@functools.cache
def assign() -> Callable[..., Any]:
    """`to[...] = source`. It is no Python function, so no signal is handled between two stores."""
    source = "def assign(to, source): setitem(to, ..., source)"
    return translated(source).bind({"setitem": operator.setitem})


def run_host(function: Run, orders: Sequence[ir.Order], *operands: Any) -> list[Array]:
    """A result of a host op for each of the `orders`."""
    stats.count("host_op_runs")
    try:
        returned = function(*operands)
    except BaseException as error:
        if isinstance(error, UnexpectedResult) or is_interrupt(error):
            raise
    else:
        if len(orders) == 1:
            return [_adopt(returned, orders[0], operands)]
        pairs = zip(returned if orders else (), orders, strict=True)
        return [_adopt(result, order, operands) for result, order in pairs]
    raise RunFailure


def _adopt(result: Array, order: ir.Order, operands: Sequence[Any]) -> Array:
    """A host op's result as an array that a kernel can read, and that the caller may keep."""
    is_fresh = (flags := result.flags).owndata
    for operand in operands:
        is_fresh &= operand is not result
    if order is None or len(order) != result.ndim:
        return result if is_fresh and flags.c_contiguous else result.copy()
    if is_fresh and result.transpose(order).flags.c_contiguous:
        return result
    return result.transpose(order).copy().transpose(np.argsort(order))
