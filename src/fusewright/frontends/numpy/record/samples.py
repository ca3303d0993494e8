"""The elements that values of the tape have in the call being traced.

A host op asks, to learn the form of its result, and so does a guess. NumPy computes them: no kernel
is built or run, and nothing is written.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy.abandon import Failure
from fusewright.frontends.numpy.arrays.gpu import with_elements
from fusewright.frontends.numpy.record.journal import Builder, Value
from fusewright.frontends.numpy.record.symbols import example_number
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.graph import topo_exprs
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.exprs import Assertion, TensorOp
from fusewright.ir.core.nodes import Effect, Val
from fusewright.ir.core.scalar import Scalar, Symbols
from fusewright.ir.evaluation import apply_op
from fusewright.runtime.interrupts import is_interrupt

# A loop asks at each step, and needs little but what the step before computed. What has been
# dropped is computed again, so these bounds affect only speed.
_MAX_RECENT = 256
_MAX_RECENT_BYTES = 1 << 27

_Shortcut = tuple[Callable[..., NDArray], Sequence[Value]]


class Samples:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._builder = Builder()
        self._symbols: Symbols = {}
        self._inputs: dict[Val, Any] = {}
        self._recent: dict[Val, NDArray] = {}  # Oldest first.
        self._recent_bytes = 0
        self._tested = 0  # Of the fusion's effects.
        self._offers: list[tuple[Value, _Shortcut]] = []  # Those that have no node yet.
        self._shortcuts: dict[Val, _Shortcut] = {}

    def of(self, values: Sequence[Value]) -> list[Any]:
        """An array for each value, or a NumPy scalar for a lifted one. They must not be changed."""
        arrays = iter(self._compute(self._nodes([x for x in values if not x.is_lifted])))
        return [
            x.dtype.type(example_number(x.ref)) if x.is_lifted else next(arrays) for x in values
        ]

    def test_assertions(self) -> None:
        """Raise `Failure` if this call fails one. They are tested in order, as they protect."""
        if not self._tape.has_assertions:
            return
        self._extend()
        effects = self._builder.fusion.effects
        for tensor in effects[self._tested :]:
            if isinstance(tensor.op, Assertion):
                self._compute([tensor])
        self._tested = len(effects)

    def _compute(self, targets: list[Val]) -> list[Any]:
        ends = {*self._recent, *self._shortcuts}
        exprs = topo_exprs(self._builder.fusion, targets, stop_at=ends)
        ops = [expr for expr in exprs if isinstance(expr, TensorOp)]
        readers = Counter([*targets, *(x for op in ops for x in op.inputs)])
        needed = {x: self._recent[x] for x in readers if x in self._recent}
        for node in [x for x in readers if x in self._shortcuts and x not in needed]:
            function, operands = self._shortcuts[node]
            needed[node] = function(*self.of(operands))

        def read(x: Val) -> Any:
            if isinstance(x, Scalar):
                return x.dtype.numpy.type(x.evaluate(self._symbols))
            if x.definition is None:
                return with_elements(self._inputs[x])
            readers[x] -= 1
            array = needed[x] if readers[x] else needed.pop(x)
            self._remember(x, array)
            return array

        budget.spend(budget.SAMPLED_OP * len(ops))
        for op in ops:
            results = self._run(op, [read(x) for x in op.inputs])
            needed.update(zip(op.outputs, map(np.asarray, results), strict=True))
            budget.spend(budget.ELEMENT * needed[op.output].size)
        return list(map(read, targets))

    def provide(self, values: Sequence[Value], arrays: Sequence[NDArray]) -> None:
        for node, array in zip(self._nodes(values), arrays, strict=True):
            self._remember(node, array)

    def offer(self, x: Value, function: Callable[..., NDArray], operands: Sequence[Value]) -> None:
        """If `x` is ever wanted, `function` of the operands is a better way to it than its ops."""
        self._offers.append((x, (function, operands)))

    def _run(self, op: TensorOp, operands: list[Any]) -> Sequence[Any]:
        can_fail = (Exception,) if op.effect is not Effect.PURE or op.runs_python else ()
        try:
            with np.errstate(all="ignore"):
                result = apply_op(op, operands, self._symbols)
        except can_fail as error:
            if is_interrupt(error):
                raise
            raise Failure(error) from None
        return result if len(op.outputs) > 1 else [result]

    def _nodes(self, values: Sequence[Value]) -> list[Val]:
        if values:
            self._extend()
        return [self._builder.node(value.ref) for value in values]

    def _extend(self) -> None:
        self._tape.extend(self._builder)
        while self._offers:
            x, shortcut = self._offers.pop()
            self._shortcuts[self._builder.node(x.ref)] = shortcut
        while self._builder.given:
            argument, value = self._builder.given.popitem()
            self._inputs[argument] = value
            if isinstance(argument, Scalar):
                self._symbols[argument] = value
            else:
                self._symbols.update(zip(argument.shape, value.shape, strict=True))

    def _remember(self, node: Val, array: NDArray) -> None:
        recent = self._recent
        if recent.pop(node, None) is None:
            self._recent_bytes += array.nbytes
        recent[node] = array
        while len(recent) > _MAX_RECENT or (
            self._recent_bytes > max(_MAX_RECENT_BYTES, 8 * array.nbytes)
        ):
            self._recent_bytes -= recent.pop(next(iter(recent))).nbytes
