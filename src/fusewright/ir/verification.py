"""Checks the invariants of a fusion, so that a pass or a schedule that breaks one is caught."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from fusewright.errors import FusewrightError
from fusewright.graph import CycleError
from fusewright.ir.core import exprs
from fusewright.ir.core.axis import Domain, IterDomain
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Expr, Val, expect
from fusewright.ir.core.permutations import find_permutation
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.legality import Problems, schedule_problems
from fusewright.ir.queries.coverage import compare_domains
from fusewright.ir.queries.domains import dropped_loops, loop_derives_from_logical
from fusewright.ir.queries.kinds import reduction_init


def verify(fusion: Fusion) -> None:
    """Raise `FusewrightError` for the first broken rule. Takes time linear in the fusion's size.

    It looks at the arguments, and at all that the roots and the writes depend on.
    """
    for problem in _problems(expect(fusion, Fusion)):
        raise FusewrightError(f"invalid fusion: {problem}")


def _problems(fusion: Fusion) -> Problems:
    """Lazy, so that each check may rely on the rules before it."""
    try:
        nodes = fusion.nodes
    except CycleError as error:
        yield f"there is a cycle through {error.cycle}"
        return
    values = [node for node in nodes if isinstance(node, Val)]
    tensors = [value for value in values if isinstance(value, TensorView)]

    yield from _check_links(fusion, values, [node for node in nodes if isinstance(node, Expr)])
    yield from _check_leaves(fusion, values)
    yield from _check_ownership(tensors)
    for tensor in tensors:
        yield from _check_domains(tensor)
    for node in nodes:
        if isinstance(node, exprs.TensorOp):
            yield from _check_ranks(node)
            yield from _check_dtypes(node)
            yield from _check_reuses(node)
    yield from _check_writes(fusion, tensors)
    yield from schedule_problems(fusion)


def _check_links(fusion: Fusion, values: Sequence[Val], live: Sequence[Expr]) -> Problems:
    """Every edge is stored at both of its ends. A value may also list uses that are dead."""
    uses = [(value, use) for value in values for use in value.uses]
    readers = dict.fromkeys(use for _, use in uses)
    reads = {(value, reader) for reader in readers for value in reader.inputs}
    made = {(value, expr) for expr in live for value in expr.outputs}
    for value in values:
        if value.fusion is not fusion:
            yield f"{value.name} belongs to another fusion"
        if value.definition is not None and (value, value.definition) not in made:
            yield f"{value.name} is not an output of its definition, `{value.definition}`"
    for value, use in uses:
        if (value, use) not in reads:
            yield f"{value.name} lists `{use}` among its uses, but is not an input of it"
    for expr in live:
        for value in expr.inputs:
            if expr not in value.uses:
                yield f"{value.name} does not list `{expr}` among its uses"
        for value in expr.outputs:
            if value.definition is not expr:
                yield f"`{expr}` is not the definition of its output {value.name}"


def _check_leaves(fusion: Fusion, values: Sequence[Val]) -> Problems:
    """Whatever is not computed comes from the caller, who also gives sizes and strides."""
    for argument, count in Counter(fusion.arguments).items():
        if count > 1:
            yield f"{argument.name} is an argument {count} times"
        if argument.definition is not None:
            yield f"{argument.name} is an argument, but has a definition"
    tensors = [argument for argument in fusion.arguments if isinstance(argument, TensorView)]
    if tensors != fusion.inputs:
        yield f"the inputs {fusion.inputs} are not the tensors among the arguments, {tensors}"
    bound = {*fusion.inputs, *fusion.symbols}
    for value in values:
        if value.definition is not None or value in bound:
            continue
        if isinstance(value, TensorView):
            yield f"{value.name} has no definition, and is not an input"
        if isinstance(value, Scalar) and value.value is None:
            user = _first_user(value, values)
            yield f"{user.name} depends on the symbol {value.name}, which no argument binds"


def _first_user(symbol: Scalar, values: Sequence[Val]) -> Val:
    """The first tensor that depends on `symbol`, among `values` in topological order."""
    dependents: set[Val] = {symbol}
    for value in values:
        op = value.definition
        if not dependents.isdisjoint(chain(value.members, op.inputs + op.attributes if op else ())):
            if isinstance(value, TensorView):
                return value
            dependents.add(value)
    return symbol


def _check_ownership(tensors: Sequence[TensorView]) -> Problems:
    """An axis holds its own schedule, so sharing one would tie two tensors' loops together."""
    owners: dict[IterDomain, TensorView] = {}
    for tensor in tensors:
        for axis in _axes_of(tensor):
            if (owner := owners.setdefault(axis, tensor)) not in tensor.family:
                yield f"axis {axis.name} belongs to both {owner.name} and {tensor.name}"


def _axes_of(tensor: TensorView) -> Domain:
    return tensor.root_domain + tensor.logical_domain + tensor.loop_domain


def _check_domains(tensor: TensorView) -> Problems:
    # Nothing is asked of a reduction's own axes: `rfactor` splits a reduced root axis into
    # logical axes of which only some are reduced.
    if reduction_init(tensor) is None and not isinstance(tensor.op, exprs.IndexedStore):
        for axis in _axes_of(tensor):
            if axis.is_reduction:
                yield f"{tensor.name} has the reduction axis {axis.name}, but is not a reduction"
    for source, start, name, end in (
        ("root", tensor.root_domain, "logical", tensor.logical_domain),
        ("logical", tensor.logical_domain, "loop", tensor.loop_domain + dropped_loops(tensor)),
    ):
        if not _covers(start, end):
            yield (
                f"the {name} domain {list(end)} of {tensor.name} does not cover its "
                f"{source} domain {list(start)} exactly once"
            )
    if find_permutation(tensor.axes, tensor.allocation_domain) is None:
        yield (
            f"the allocation domain {list(tensor.allocation_domain)} of {tensor.name} is not a "
            f"permutation of its axes {list(tensor.axes)}"
        )
    if not loop_derives_from_logical(tensor):
        yield f"the axes of {tensor.name} are not made forward, from root to logical to loops"
    if any(sibling.members != tensor.members for sibling in tensor.family):
        yield f"{tensor.name} and its siblings have different axes"


def _covers(start: Domain, end: Domain) -> bool:
    try:
        return not any(compare_domains(start, end, ignore_broadcast=False))
    except ValueError:
        return False


def _check_ranks(op: exprs.TensorOp) -> Problems:
    for position, operand in op.operands:
        if isinstance(op, exprs.Squeeze):  # Its `lined_up` takes the right rank for granted.
            rank = len(op.output.root_domain) + len(op.positions)
        else:
            rank = len(op.lined_up(position))
        if operand.ndim != rank:
            yield f"`{op}` needs an operand of rank {rank}, but {operand.name} has {operand.ndim}"


def _check_dtypes(op: exprs.TensorOp) -> Problems:
    given = [value.dtype for value in op.inputs if isinstance(value, TensorView | Scalar)]
    result = op.output.dtype
    if not _follows_type_rule(op, given, result):
        yield f"`{op}` cannot make the dtype {result} from ({', '.join(map(str, given))})"


def _follows_type_rule(op: exprs.TensorOp, given: list[DType], result: DType) -> bool:
    match op:
        case exprs.Cast() | exprs.HostCall():
            return True
        case exprs.Elementwise():
            try:
                return op.op.result_type(*given) is result
            except ValueError:
                return False
        case exprs.Select() | exprs.Lookup():
            return given == [result, DType.INT64]
        case exprs.MaskedCopy():
            return given == [result, DType.BOOL]
        case exprs.Scatter():
            return given == [result, *[DType.INT64] * len(op.targets), result]
        case exprs.Compress():
            return given == [DType.BOOL, result]
        case exprs.Bisect():
            return given[0] is given[1] and result is DType.INT64
        case exprs.Reduction() | exprs.Scan():
            return given == [output.dtype for output in op.output.family]
        case exprs.CheckIndex() | exprs.Iota():
            return {*given, result} == {DType.INT64}
        case exprs.Forbid():
            return {*given, result} == {DType.BOOL}
    return set(given) == {result}


def _check_reuses(op: exprs.TensorOp) -> Problems:
    bases = dict(op.operands)
    for index, position in op.reuses.items():
        base, output = bases.get(position), op.outputs[index]
        assert isinstance(output, TensorView)
        if base is None or (base.dtype, base.ndim) != (output.dtype, output.ndim):
            yield f"`{op}` cannot make {output.name} in the buffer of {op.inputs[position].name}"


def _check_writes(fusion: Fusion, tensors: Sequence[TensorView]) -> Problems:
    writable = set(fusion.inputs)
    for tensor in tensors:
        op = tensor.op
        # The elements of an expanded or restrided view may overlap.
        if (
            isinstance(op, exprs.View)
            and not isinstance(op, exprs.Expand | exprs.Restride)
            and op.source in writable
        ):
            writable.add(tensor)
    for destination, value, _ in fusion.writes:
        if destination not in writable:
            yield f"{destination.name} is written, but is not an input or a writable view of one"
        if value.dtype is not destination.dtype or value.ndim != destination.ndim:
            yield f"{value} is written into {destination}, which has another dtype or rank"
