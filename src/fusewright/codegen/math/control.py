"""Branches and loops, which all the lanes of a vector take together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusewright.codegen.emitter import Value
from fusewright.codegen.math.vector import Vector, select
from fusewright.ir.core.dtypes import DType

Vectors = Sequence[Vector]


def redo_where(mask: Vector, usual: Vectors, redo: Callable[[], Vectors]) -> Vectors:
    """The results of `redo` in the lanes of `mask`, and `usual` in the others.

    The code that `redo` emits runs only if some lane needs it.
    """
    builder = mask.builder
    rare, done = builder.new_label("rare"), builder.new_label("usual")
    before = _branch_if_any(mask, rare, done)
    builder.start_block(rare)
    redone = [select(mask, new, old) for new, old in zip(redo(), usual, strict=True)]
    after = builder.block
    builder.line(f"br label %{done}")
    builder.start_block(done)
    pairs = zip(usual, redone, strict=True)
    return [_phi(old, before, new.value.ref, after) for old, new in pairs]


def repeat_while(
    condition: Callable[..., Vector], step: Callable[..., Vectors], *start: Vector
) -> Vectors:
    """Apply `step` to the state while `condition` holds in some lane.

    The loop must end whatever the lanes hold, and a step must leave a finished lane as it is.
    """
    builder = start[0].builder
    test, body, latch, done = map(builder.new_label, ("test", "step", "again", "finished"))
    before = builder.block
    builder.line(f"br label %{test}")
    builder.start_block(test)
    state = [_phi(x, before, f"%{latch}.{i}", latch) for i, x in enumerate(start)]
    _branch_if_any(condition(*state), body, done)
    builder.start_block(body)
    following = step(*state)
    builder.line(f"br label %{latch}")
    builder.start_block(latch)
    for i, x in enumerate(following):
        builder.line(f"%{latch}.{i} = bitcast {x.value.typed} to {x.value.type}")
    builder.line(f"br label %{test}")
    builder.start_block(done)
    return state


def out_of_line(name: str, function: Callable[..., Vector], *operands: Vector) -> Vector:
    """Call `function`, which is compiled once however often a kernel uses it.

    The result has the type of the first operand.
    """
    builder, first = operands[0].builder, operands[0].value
    callee = f"{first.type} @{name}.{first.suffix}"
    parameters = ", ".join(f"{x.value.type} %p{i}" for i, x in enumerate(operands))
    inner = type(builder)(builder.module, f"internal {callee}({parameters}) noinline")
    arguments = [
        Vector(inner, inner.value(x.value.dtype, x.value.lanes, f"freeze {x.value.type} %p{i}"))
        for i, x in enumerate(operands)
    ]
    inner.line(f"ret {function(*arguments).value.typed}")
    builder.module.declare(inner.text())
    call = f"call {callee}({', '.join(x.value.typed for x in operands)})"
    return operands[0].wrap(builder.value(first.dtype, first.lanes, call))


def each_lane(callee: str, *operands: Vector) -> Vector:
    """Call a scalar function for one lane after another. It returns the first operand's type."""
    first, builder = operands[0], operands[0].builder
    dtype, lanes = first.value.dtype, first.value.lanes

    def call(*arguments: Value) -> Value:
        listed = ", ".join(x.typed for x in arguments)
        return builder.value(dtype, 1, f"call {arguments[0].type} @{callee}({listed})")

    def step(results: Vector, lane: Vector) -> Vectors:
        at = lane.value.typed
        picks = [
            builder.value(x.value.dtype, 1, f"extractelement {x.value.typed}, {at}")
            for x in operands
        ]
        text = f"insertelement {results.value.typed}, {call(*picks).typed}, {at}"
        return results.wrap(builder.value(dtype, lanes, text)), lane + 1

    if lanes == 1:
        return first.wrap(call(*(x.value for x in operands)))
    zero = first.wrap(builder.constant(0, DType.INT32))
    return repeat_while(lambda _, lane: lane.compare("ult", lanes), step, first, zero)[0]


def _branch_if_any(mask: Vector, unlikely: str, likely: str) -> str:
    """Returns the block that the branch ends."""
    builder = mask.builder
    # The frozen mask is safe to branch on even if a masked load left a lane undefined.
    needed = builder.any(mask.frozen().value)
    builder.branch(needed, unlikely, likely, usually=False)
    return builder.block


def _phi(x: Vector, source: str, other: str, other_source: str) -> Vector:
    text = f"phi {x.value.type} [{x.value.ref}, %{source}], [{other}, %{other_source}]"
    return x.wrap(x.builder.value(x.value.dtype, x.value.lanes, text))
