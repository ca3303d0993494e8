"""A loop of the user's, as one op.

Its body is a sequence of *blocks*, each a fusion of its own, and of inner loops. They hand tensors
to each other in numbered *variables*, of which the first are the op's own tensor inputs. A size or
a scalar that changes from one iteration to the next is read from a *table*, which is an input too
and has a row for each time that its block or loop runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from fusewright.ir.core.dtypes import Array, DType
from fusewright.ir.core.exprs import HostOp
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Effect, Val
from fusewright.ir.core.scalar import Scalar, words_of
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.evaluation import evaluate
from fusewright.ir.ops import new_tensor


class Number(NamedTuple):
    """The op's input at `position`: a scalar, or a table of 8-byte words in which to look."""

    position: int
    column: int | None = None


class Export(NamedTuple):
    """Some of the values of a block's variable make up the op's output at `output`."""

    variable: int
    output: int
    table: int
    """The position of an input that counts, from 0, the runs of the block that do. -1 ends it."""


class Block(NamedTuple):
    fusion: Fusion
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    positions: tuple[int, ...]
    """The variables that hold the first of the fusion's `symbols`."""
    numbers: tuple[Number, ...]
    """One for each of the rest."""
    width: int
    """The words in a row of its table."""
    exports: tuple[Export, ...]

    @property
    def numbered(self) -> list[tuple[Scalar, Number]]:
        return list(zip(self.fusion.symbols[len(self.positions) :], self.numbers, strict=True))


class Carry(NamedTuple):
    """A variable that starts as `initial`, and takes `following` at the end of each iteration."""

    variable: int
    initial: int | None
    following: int


class Repeat(NamedTuple):
    trips: Number
    carries: tuple[Carry, ...]
    body: tuple[Block | Repeat, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Nest:
    root: Repeat
    outer_count: int
    """How many of the variables are the op's inputs."""
    scalar_bytes: tuple[int, ...]
    """For each variable that has one element, its size. For the others, 0."""
    donations: dict[int, int]
    """For an output that is an input after some updates of its slices, that input's position."""


def blocks_of(repeat: Repeat) -> Iterator[Block]:
    for part in repeat.body:
        yield from [part] if isinstance(part, Block) else blocks_of(part)


class Loop(HostOp):
    """The parameter is a `Nest`. It is compiled whole, and only the evaluator calls `run`."""

    __slots__ = ()

    @property
    def nest(self) -> Nest:
        return cast(Nest, self.parameter)

    @property
    def tables(self) -> list[TensorView]:
        return [tensor for at, tensor in self.operands if at >= self.nest.outer_count]

    @property
    def effect(self) -> Effect:
        tensors = (x for block in blocks_of(self.nest.root) for x in block.fusion.effects)
        return max((x.op.effect for x in tensors if x.op), default=Effect.PURE)

    @property
    def runs_python(self) -> bool:
        return any(op.runs_python for block in blocks_of(self.nest.root) for op in block.fusion.ops)

    @property
    def reuses(self) -> Mapping[int, int]:
        return self.nest.donations

    def run(self, *operands: Any) -> Any:
        variables, runs = dict(enumerate(operands)), Counter[int]()
        exported: list[list[Array]] = [[] for _ in self.outputs]

        def read(number: Number, start: int, dtype: DType) -> Any:
            given = operands[number.position]
            if number.column is None:
                return given
            return given[start + number.column :][: words_of(dtype)].view(dtype.numpy)[0]

        def run_block(block: Block, count: int) -> None:
            fusion = block.fusion
            values: dict[Val, Any] = {
                symbol: read(number, count * block.width, symbol.dtype)
                for symbol, number in block.numbered
            }
            for symbol, variable in zip(fusion.symbols, block.positions, strict=False):
                values[symbol] = variables[variable][()]
            values.update(zip(fusion.inputs, map(variables.get, block.inputs), strict=True))
            results = evaluate(fusion, [values[x] for x in fusion.arguments])
            variables.update(zip(block.outputs, results, strict=True))
            for variable, output, table in block.exports:
                if operands[table][len(exported[output])] == count:
                    exported[output].append(variables[variable])

        def run_part(part: Block | Repeat) -> None:
            count = runs[id(part)]
            runs[id(part)] += 1
            if isinstance(part, Block):
                return run_block(part, count)
            variables.update({x: None if y is None else variables[y] for x, y, _ in part.carries})
            for _ in range(read(part.trips, count, DType.INT64)):
                for inner in part.body:
                    run_part(inner)
                variables.update({x: variables[following] for x, _, following in part.carries})

        run_part(self.nest.root)
        results = [
            np.stack(values) if cast(TensorView, output).ndim > values[0].ndim else values[0]
            for output, values in zip(self.outputs, exported, strict=True)
        ]
        return results if len(results) > 1 else results[0]


def add_loop(
    fusion: Fusion,
    nest: Nest,
    operands: Sequence[TensorView | Scalar],
    results: Sequence[tuple[DType, Sequence[Scalar | int]]],
) -> list[TensorView]:
    """`results` holds the dtype and the shape of each output."""
    outputs = [new_tensor(fusion, dtype, shape) for dtype, shape in results]
    loop = Loop(operands, outputs, nest)
    for position in loop.reuses.values():  # It can then be updated where it was made.
        base = cast(TensorView, operands[position])
        if base.is_layout_open:
            base.set_allocation_domain(base.axes)
    fusion.keep_for_effect(loop)
    return outputs
