"""Makes threads wait wherever one touches memory that another may just have touched.

A walk through the instructions keeps the accesses that have been made since the last barrier. If
the next instruction reads what one of them wrote, or writes what one read or wrote, and it need not
be the same thread, a barrier goes before it. A loop's body is walked twice, so that its start meets
its own end. A barrier goes only into a scope that all the threads run together.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

from fusewright.analysis.poly import Lookup, Poly, Variable
from fusewright.lower import kernel_ir as ir
from fusewright.lower.threads.placement import is_private


class _Access(NamedTuple):
    buffer: ir.Buffer
    address: Poly
    owner: ir.Owner
    is_write: bool
    is_in_flight: bool = False


def add_barriers(phase: ir.Phase) -> None:
    _walk(phase.body, frozenset(phase.variables), frozenset())


def is_uniform_scope(scope: ir.Loop | ir.Guard | ir.Masked, uniform: Set[Variable]) -> bool:
    """Whether its limits or conditions are the same in all threads, as the `uniform` ones are."""
    tests = scope.limits if isinstance(scope, ir.Loop) else scope.conditions
    atoms = [atom for test in tests for atom in test.atoms()]
    return all(x in uniform for x in atoms if isinstance(x, Variable | Lookup))


def _walk(
    block: ir.Block, uniform: frozenset[Variable], open_: frozenset[_Access]
) -> frozenset[_Access]:
    """Insert what `block` needs after the `open_` accesses. Returns those that it leaves open."""
    instructions = block.copy()
    block.clear()
    for instruction in instructions:
        accesses = frozenset(_accesses(instruction))
        read = {access.buffer for access in accesses if not access.is_write}
        if any(access.is_in_flight and access.buffer in read for access in open_):
            block.append(ir.Wait())
            open_ = _after(block[-1], open_)
        if any(_is_race(earlier, later) for earlier in open_ for later in accesses):
            block.append(ir.Barrier())
            open_ = _after(block[-1], open_)
        block.append(instruction)
        match instruction:
            case ir.Lanes(_, body):
                open_ = _walk(body, uniform, open_)
            case ir.Guard(_, body):
                assert is_uniform_scope(instruction, uniform)
                open_ |= _walk(body, uniform, open_)
            case ir.Loop(variable, body=body):
                assert is_uniform_scope(instruction, uniform)
                inner = uniform | {variable}
                open_ |= _walk(body, inner, open_ | _walk(body, inner, open_))
            case _:
                open_ = _after(instruction, open_) | accesses
    return open_


def _after(instruction: ir.Instruction, open_: frozenset[_Access]) -> frozenset[_Access]:
    if isinstance(instruction, ir.Wait):
        return frozenset(access._replace(is_in_flight=False) for access in open_)
    if isinstance(instruction, ir.Barrier):
        return frozenset(access for access in open_ if access.is_in_flight)
    return open_


def _is_race(one: _Access, other: _Access) -> bool:
    """Of one stage, each element belongs to one thread."""
    if one.buffer is not other.buffer or not (one.is_write or other.is_write):
        return False
    if one.owner.stage == other.owner.stage:
        return False
    threads = one.owner.threads
    return threads is None or (threads, one.address) != (other.owner.threads, other.address)


def _accesses(instruction: ir.Instruction) -> Iterator[_Access]:
    for masked in (x for x in ir.walk([instruction]) if isinstance(x, ir.Masked)):
        for step in ir.walk(masked.body):
            if not isinstance(step, ir.Load | ir.Store | ir.AsyncCopy):
                continue
            if not step.buffer.is_constant and not is_private(step.buffer):
                is_write, is_async = not isinstance(step, ir.Load), ir.async_kind(step) is not None
                yield _Access(step.buffer, step.address, masked.owner, is_write, is_async)
