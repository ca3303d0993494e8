"""A planned program as JSON's types, for a process that has built the same fusion.

That process reads the steps in place of planning them. What they share with the fusion, its symbols
and the functions of its host calls, is written as a position there. A family of kernels is written
whole, so that any of its variants can be compiled later.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fusewright.codec import Codec
from fusewright.compile.kernels.families import Family
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program, stride_symbol, symbols_of, unaligned_among
from fusewright.graph import topo_order
from fusewright.ir import DType, Fusion, Layout, Scalar
from fusewright.ir.arrays import hollow
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.exprs import HostCall
from fusewright.ir.core.scalar import ScalarOp
from fusewright.ir.core.shapes import ShapeEnv, pattern
from fusewright.ir.library_calls import LIBRARY_CALLS
from fusewright.ir.serialization import Serialized, serialize
from fusewright.targets import Target

Record = dict[str, Any]

_CODEC = Codec(
    lambda kind: (
        kind.__module__.startswith("fusewright.compile.program") or kind in (DType, Layout)
    ),
    {"op": lambda: None, "segment": lambda: None},
)


class NotStorable(Exception):
    """The program has a function or a row that no other process could find."""


class ProgramCodec:
    """Made before the fusion is planned, which changes it. `example` is the call at hand."""

    def __init__(self, fusion: Fusion, example: Sequence[Any], target: Target) -> None:
        self._fusion, self._example, self._target = fusion, example, target
        self.serialized, self._nodes = serialize(fusion)
        values = symbols_of(fusion, example)
        self.forms = [
            values[x] if isinstance(x, Scalar) else (given.shape, given.strides)
            for x, given in zip(fusion.arguments, example, strict=True)
        ]
        """All that planning sees of the example."""

    def record(self, program: Program) -> Record:
        shapes = self._fusion.shapes
        return {
            "assumed": self._write([shapes.signs, shapes.equalities, shapes.glanced]),
            "pattern": pattern(shapes.glanced, shapes.examples),
            "example": self._write(self.forms),
            "steps": self._write([program.inputs, program.steps], program.steps),
        }

    def fits(self, record: Record) -> bool:
        """Whether the record's program is right for the example, and misses no chance in it."""
        assumed, values = ShapeEnv(), symbols_of(self._fusion, self._example)
        assumed.signs, assumed.equalities, glanced = self._read(record["assumed"])
        return assumed.holds(values) and pattern(glanced, values) == record["pattern"]

    def restore(self, record: Record) -> Program:
        """The record must fit. The program has no `parts`."""
        fusion, shapes = self._fusion, self._fusion.shapes
        signs, equalities, _ = self._read(record["assumed"])
        inputs, steps = self._read(record["steps"])
        shapes.examples = symbols_of(fusion, self._example)
        shapes.signs |= signs
        shapes.equalities |= equalities
        return Program(fusion, inputs, steps, unaligned_among(self._example), [], [])

    def example_of(self, record: Record) -> list[Any]:
        """Arguments for which planning gives the record's steps."""
        pairs = zip(self._fusion.arguments, self._read(record["example"]), strict=True)
        return [
            form if isinstance(x, Scalar) else hollow(form[0], form[1], x.dtype.numpy)
            for x, form in pairs
        ]

    def _write(self, root: object, steps: Iterable[ir.Step] = ()) -> list[Any]:
        """The data, and a table of the scalars, families and functions that it points to."""
        data, _, foreign = _CODEC.encode(root)
        known = self._functions(steps)
        known |= {id(x): ["node", at] for at, x in enumerate(self._nodes) if type(x) is Scalar}
        known |= {id(x): ["stride", *key] for key, x in self._fusion.byte_strides.items()}
        scalars = [x for x in foreign if isinstance(x, Scalar)]
        parts = [x for x in topo_order(self._fusion, scalars) if isinstance(x, Scalar)]
        items = [*parts, *(x for x in foreign if not isinstance(x, Scalar))]
        positions = {id(x): at for at, x in enumerate(items)}
        table = [known.get(id(x)) or _entry(x, positions) for x in items]
        return [data, table, [positions[id(x)] for x in foreign]]

    def _functions(self, steps: Iterable[ir.Step]) -> dict[int, list[Any]]:
        found: dict[int, list[Any]] = {id(x): ["library", k] for k, x in LIBRARY_CALLS.items()}
        given = {id(x): at for at, x in enumerate(self.serialized.foreign)}
        for step in steps:
            match step:
                case ir.HostCall(op=HostCall(run=function)) if id(function) in given:
                    at = given[id(function)]
                    found[id(step.function)] = ["in place" if step.updates else "function", at]
        return found

    def _read(self, written: Sequence[Any]) -> Any:
        data, table, positions = written
        fusion, items = self._fusion, list[Any]()
        for entry in table:
            match entry:
                case "node", at:
                    items.append(self._nodes[at])
                case "constant", number:
                    items.append(fusion.constant(*_CODEC.decode(number, ())))
                case "arithmetic", symbol, left, right:
                    items.append(items[left].combine(symbol, items[right]))
                case "stride", position, axis:
                    items.append(stride_symbol(fusion, position, axis))
                case "family", text, orders:
                    family = Family(Serialized.parse(text), self._target)
                    family.orders = _CODEC.decode(orders, ())
                    items.append(family)
                case "library", name:
                    items.append(LIBRARY_CALLS[name])
                case "function", at:
                    items.append(self.serialized.foreign[at])
                case "in place", at:
                    items.append(Callee.of(self.serialized.foreign[at]).in_place)
        return _CODEC.decode(data, [items[at] for at in positions])


def _entry(x: object, positions: dict[int, int]) -> list[Any]:
    match x:
        case Family(fusion=fusion) if fusion.is_complete:
            return ["family", fusion.text, _CODEC.encode(x.orders).data]
        case Scalar(definition=ScalarOp() as op):
            return ["arithmetic", op.symbol, positions[id(op.left)], positions[id(op.right)]]
        case Scalar() if x.value is not None:
            return ["constant", _CODEC.encode((x.value, x.dtype)).data]
    raise NotStorable(x)
