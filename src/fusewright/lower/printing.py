"""A kernel as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fusewright.analysis.poly import Poly
from fusewright.lower import kernel_ir as ir


def format_kernel(kernel: ir.Kernel) -> str:
    lines: list[str] = []
    for phase in kernel.phases:
        ranges = ", ".join(f"{variable} < {variable.extent}" for variable in phase.variables)
        threads = f", of {phase.thread.extent} threads" if phase.thread else ""
        lines += _nested((f"tasks {ranges}" if ranges else "one task") + threads, phase.body)
    return "\n".join(lines)


def _nested(header: str, body: ir.Block) -> Iterator[str]:
    yield f"{header}:"
    for instruction in body:
        yield from (f"    {line}" for line in _lines(instruction))


def _test(conditions: list[Poly]) -> str:
    """Each condition with its negative terms moved to the left."""
    tests = []
    for condition in conditions:
        strict = ((), -1) in condition.terms
        poly = condition + strict
        left = -Poly(term for term in poly.terms if term[1] < 0)
        tests.append(f"{left} {'<' if strict else '<='} {poly + left}")
    return " and ".join(tests)


def _names(operands: Iterable[ir.Operand]) -> str:
    return ", ".join(x.name for x in operands)


def _lines(instruction: ir.Instruction) -> Iterator[str]:
    match instruction:
        case ir.Loop(variable, limits, is_unrolled, body, breaks):
            limit = f"min({', '.join(map(str, limits))})" if len(limits) > 1 else str(limits[0])
            limit += f", in runs that end at {', '.join(map(str, breaks))}" if breaks else ""
            yield from _nested(f"{'unroll' if is_unrolled else 'for'} {variable} < {limit}", body)
        case ir.Lanes(variable, body):
            yield from _nested(f"lanes {variable} < {variable.extent}", body)
        case ir.Guard(conditions, body):
            yield from _nested(f"if {_test(conditions)}", body)
        case ir.When(condition, body, result, value):
            yield from _nested(f"if any({condition.name})", body)
            if result and value:
                yield f"    {result.name} = {value.name}"
        case ir.FirstLane(result, condition):
            yield f"{result.name} = the first lane with {condition.name}"
        case ir.Finish():
            yield "finish the search"
        case ir.Unswitch(conditions, branches, whole, partial):
            tests = [_test(conditions)] if conditions else []
            tests += ["the lanes branch alike"] if branches else []
            yield from _nested(f"if {' and '.join(tests)}", whole)
            yield from _nested("else", partial)
        case ir.Choose(result, conditions, body, value, otherwise):
            yield f"{result.name} = {otherwise.name}"
            yield from _nested(f"if {_test(conditions)}", body)
            yield f"    {result.name} = {value.name}"
        case ir.Allocate(buffer):
            yield f"{buffer.name}: {buffer.dtype}[{buffer.size}] in {buffer.home.value}"
        case ir.Load(result, buffer, address):
            yield f"{result.name} = {buffer.name}[{address}]"
        case ir.Store(buffer, address, _, value, mask):
            note = f", where {mask.name}" if mask else ", streamed" * buffer.is_streamed
            yield f"{buffer.name}[{address}] = {value.name}{note}"
        case ir.Weave(buffer, address, variable, value):
            yield f"{buffer.name}[{address}] = {value.name}, for all {variable} at once"
        case ir.Prefetch(buffer, address):
            yield f"prefetch {buffer.name}[{address}]"
        case ir.Transpose(buffer):
            yield f"transpose({buffer.name})"
        case ir.Multiply(result, left, right):
            names = [f"{x.buffer.name}[{x.address}]" for x in (result, left, right)]
            ranges = ", ".join(f"{x} < {x.extent}" for x in (*left.loops, right.loops[1]))
            yield f"{names[0]} = {names[1]} @ {names[2]}, by BLAS over {ranges}"
        case ir.Apply(result, op, operands):
            yield f"{result.name} = {op.name}({', '.join(x.name for x in operands)})"
        case ir.Convert(result, value):
            yield f"{result.name} = {result.dtype}({value.name})"
        case ir.Index(result, index):
            yield f"{result.name} = {index}"
        case ir.Check(result, value, extent):
            yield f"{result.name} = check_index({value.name}, {extent.name})"
        case ir.Forbid(condition):
            yield f"forbid({condition.name})"
        case ir.Mask(result, value, otherwise):
            yield f"{result.name} = {value.name} if the lane is on else {otherwise.name}"
        case ir.Threads(places):
            yield from (f"{variable} = {place}" for variable, place in places.items())
        case ir.Masked(conditions, body) if conditions:
            yield from _nested(f"where {_test(conditions)}", body)
        case ir.Masked(_, body):
            yield from (line for each in body for line in _lines(each))
        case ir.Shuffle(result, value, partner):
            yield f"{result.name} = {value.name} of thread ^ {partner}"
        case ir.AsyncCopy(buffer, address, source, source_address):
            yield f"start {buffer.name}[{address}] = {source.name}[{source_address}]"
        case ir.Wait():
            yield "wait for the copies"
        case ir.Barrier():
            yield "barrier"
        case ir.Fold(results, values, step):
            yield f"{_names(results)} = {step.name}(the lanes of {_names(values)})"
        case ir.Prefix(results, values, starts, step, in_turn):
            lanes = f"the lanes of {_names(values)}{' in turn' * in_turn}"
            yield f"{_names(results)} = running {step.name}({_names(starts)}, {lanes})"
        case ir.LastLane(result, value):
            yield f"{result.name} = the last lane of {value.name}"
        case ir.Count(result, condition):
            yield f"{result.name} = the number of lanes with {condition.name}"
        case ir.Compress(buffer, address, value, condition):
            yield f"{buffer.name}[{address}:] = the lanes of {value.name} with {condition.name}"
        case ir.Bisect(result, length, probe, body, is_past):
            goal = f"the least {probe.name} < {length.name} with {is_past.name}"
            yield from _nested(f"{result.name} = {goal}, by bisection", body)
