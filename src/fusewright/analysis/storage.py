"""Which tensors are worth storing. The rest are computed wherever they are read.

In `e / e.sum(1, keepdims=True)`, the quotient is a result and the sum a reduction, so both must be
stored. Both ask for `e`. If it is `exp(x)`, it is stored too, rather than computed twice. If it is
`x + 1`, that is cheaper than a store and a load, and each of the two computes its own.

A stencil asks for one tensor at several places. Storing that would start another kernel, so it is
computed again as long as the repeated work costs less than the trip through memory.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import lt

from fusewright.analysis.costs import CHEAP, MAX_HOST_CALLS, MAX_STAGE_SIZE, TRIP, cost_of, size_of
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import ONE, Quotient, variables_of
from fusewright.analysis.stages import Demands, Element, Stage, Stages, expand_stages
from fusewright.graph import topo_exprs
from fusewright.ir import (
    Cast,
    Fusion,
    Memory,
    Reduction,
    Reshape,
    Scan,
    Scatter,
    SegmentBoundary,
    TensorOp,
    TensorView,
    Val,
    View,
    cast_widths,
    tensors_of,
)
from fusewright.ir.core.exprs import Assign, Check, HostCall, IndexedStore, LibraryOp
from fusewright.ir.queries.kinds import read_by_host, viewed

_MAX_DIVISIONS = 4


def stored_results(fusion: Fusion) -> list[TensorView]:
    """The results, with the tensor that an alias is a view of in its place."""
    return [viewed(x)[0] if x in fusion.aliases else x for x in fusion.results]


def host_reads(op: TensorOp) -> list[TensorView]:
    """The arrays that a host op takes. NumPy makes its views, if it is NumPy that runs it."""
    return [read_by_host(x)[0] if isinstance(op, LibraryOp) else x for _, x in op.operands]


def updated_by(op: TensorOp | None) -> Val | None:
    """What an assignment or a scatter stores into, if nothing reads that afterwards."""
    return (
        op.inputs[1] if isinstance(op, Assign) else op.source if isinstance(op, Scatter) else None
    )


def _must_store(fusion: Fusion, tensors: list[TensorView]) -> set[TensorView]:
    """The tensors that cannot be computed one element at a time, or are needed in memory."""
    stored = {*stored_results(fusion), *fusion.effects}
    for tensor in tensors:
        if (op := tensor.op) is None or isinstance(op, Reduction | SegmentBoundary | Check):
            stored.add(tensor)
        if isinstance(op, Scan | IndexedStore):
            stored.add(tensor)
        if isinstance(op, Scatter):
            stored.add(op.source)
        if tensor.memory is not Memory.LOCAL or tensor.allocation is not None:
            stored.add(tensor)
        if op and not op.is_fusible:
            stored.update([tensor, *host_reads(op)])
    return stored


def scheduled_stages(fusion: Fusion) -> tuple[Indexer, Stages]:
    """Store what must be, and what the schedule has not inlined."""
    tensors = fusion.tensors
    required = _must_store(fusion, tensors)
    indexer = Indexer(tensors)
    return indexer, expand_stages(indexer, lambda x, _: x in required or not x.is_inlined)


def choose_stages(fusion: Fusion) -> tuple[Indexer, Stages]:
    """Store what must be, and what is costly and would otherwise be computed more than once."""
    # In the order of the program, an array is read before it is assigned to.
    tensors = tensors_of(topo_exprs(fusion, sorted(fusion.tensors, key=lambda x: x.number)))
    times = {tensor: time for time, tensor in enumerate(tensors)}
    deadlines = _deadlines(times)
    required = _must_store(fusion, tensors)
    costs = _costs(tensors, required, CHEAP)
    own_costs = _costs(tensors, required, TRIP, shared=[x for x in tensors if len(x.uses) > 1])
    sizes: Counter[Stage] = Counter()
    hosted: defaultdict[Stage, set[HostCall]] = defaultdict(set)
    calls = _host_calls(tensors)

    def is_stored(tensor: TensorView, demands: Demands) -> bool:
        op = tensor.op
        if tensor in required or op is None:
            return True
        if tensor in deadlines and any(times[x.tensor] > deadlines[tensor] for x, _ in demands):
            return True
        if isinstance(op, Reshape) and any(map(_is_tangled, demands)):
            return True
        if isinstance(op, View):
            # If one of the two has to be stored, the reshaped one has its consumers' axes.
            is_last_form = isinstance(op, Reshape) and len(op.source.uses) == 1
            return is_last_form and costs[tensor] > CHEAP and len(demands) > 1
        # If a cast widens, its source is the smaller thing to store.
        is_costly = costs[tensor] > CHEAP and not (isinstance(op, Cast) and lt(*cast_widths(op)))
        is_shared = len(demands) > 1 and not all(map(_is_thin, demands))
        if is_shared and _are_of_one_stage(demands):  # No two could share one loop.
            is_shared = (len(demands) - 1) * own_costs[tensor] > TRIP
        if is_costly and (is_shared or any(_is_repeated(*demand) for demand in demands)):
            return True
        if any(sizes[stage] >= MAX_STAGE_SIZE for stage, _ in demands):
            return True
        if any(len(hosted[stage]) >= MAX_HOST_CALLS for stage, _ in demands) and calls[tensor]:
            return True
        for stage, _ in demands:
            sizes[stage] += size_of(op)
            hosted[stage] |= calls[tensor]
        return False

    indexer = Indexer(tensors)
    return indexer, expand_stages(indexer, is_stored)


def _host_calls(tensors: list[TensorView]) -> dict[TensorView, set[HostCall]]:
    """For each tensor, the host calls whose results its op reads, whole or through views."""
    shown: dict[TensorView, HostCall] = {}
    calls = {}
    for tensor in tensors:
        operands = tensor.op.operands if tensor.op else ()
        calls[tensor] = {shown[x] for _, x in operands if x in shown}
        if isinstance(tensor.op, HostCall):
            shown[tensor] = tensor.op
        elif isinstance(tensor.op, View) and tensor.op.source in shown:
            shown[tensor] = shown[tensor.op.source]
    return calls


def _deadlines(times: dict[TensorView, int]) -> dict[TensorView, float]:
    """For each tensor that reads an array, the later time at which that array is stored into.

    A scatter begins to do so before it has computed all its values.
    """
    assigned = {base: time - 0.5 for x, time in times.items() if (base := updated_by(x.op))}
    deadlines: dict[TensorView, float] = {}
    if assigned:
        for tensor, time in times.items():
            if tensor.op:
                for _, operand in tensor.op.operands:
                    if (deadline := assigned.get(operand, -1)) > time:
                        deadlines[tensor] = min(deadline, deadlines.get(tensor, deadline))
                        if isinstance(tensor.op, View):
                            assigned.setdefault(tensor, deadline)
    return deadlines


def _costs(
    tensors: list[TensorView], stored: set[TensorView], most: int, shared: Iterable[TensorView] = ()
) -> dict[TensorView, int]:
    """What an element costs if only `stored` are, up to just above `most`.

    One of the `shared` counts as a load to its readers. Its own work is weighed in its turn.
    """
    loaded = set(shared)
    costs: dict[TensorView, int] = {}
    for tensor in tensors:
        op = tensor.op
        if tensor in stored or op is None:
            costs[tensor] = 1
            continue
        operands = {
            # A broadcast operand is either cheap, or will be stored because it is repeated.
            x: 1 if x in loaded or _repeats(x, op, position) else costs[x]
            for position, x in op.operands
        }
        costs[tensor] = min(cost_of(op) + sum(operands.values()), most + 1)
    return costs


def _repeats(operand: TensorView, op: TensorOp, position: int) -> bool:
    pairs = zip(operand.axes, op.lined_up(position), strict=True)
    return any(axis.is_broadcast and other and not other.is_broadcast for axis, other in pairs)


def _is_tangled(demand: tuple[Stage, Element]) -> bool:
    """Each reshape after a transpose nests the divisions deeper, and doubles the index."""
    atoms = {atom for index in demand[1].position for atom in index.atoms()}
    return sum(isinstance(atom, Quotient) for atom in atoms) > _MAX_DIVISIONS


def _are_of_one_stage(demands: Demands) -> bool:
    """Whether one stage asks for all those elements, as a stencil does for its neighbours."""
    return len({stage for stage, _ in demands}) == 1


def _is_thin(demand: tuple[Stage, Element]) -> bool:
    """Whether it stays at one position of some axis, and so needs but a sliver of the tensor."""
    pairs = zip(demand[1].tensor.axes, demand[1].position, strict=True)
    return any(not axis.is_broadcast and not index.variables for axis, index in pairs)


def _is_repeated(stage: Stage, element: Element) -> bool:
    """Whether several iterations of the stage may need the same element."""
    if any(index.has_lookup for index in element.position):
        return True
    for index in element.position:  # Windows overlap: `i + j` has each value many times.
        if sum(index.coefficient(loop) in (ONE, -ONE) for loop in index.variables) > 1:
            return True
    # A quotient is repeated unless its remainder is used too, and that has the numerator in it.
    direct = {atom for index in element.position for product, _ in index.terms for atom in product}
    remainders = variables_of(
        atom.numerator
        for atom in direct
        if isinstance(atom, Quotient) and not direct.isdisjoint(atom.numerator.atoms())
    )
    return not set(stage.loops.values()) <= direct | remainders
