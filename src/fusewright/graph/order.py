"""Topological order: every node after its prerequisites."""

from collections.abc import Iterable, Iterator
from typing import Any

from fusewright.graph.protocol import CycleError, E, Graph, UnreachableError, V


def topo_order(
    graph: Graph[V, E],
    targets: Iterable[V],
    *,
    stop_at: Iterable[V] = (),
    members: bool = False,
    attributes: bool = False,
    siblings: bool = False,
) -> list[V | E]:
    """Values and exprs in depth-first post-order, from each target in turn.

    A value comes after its definitions (unless it is in `stop_at`) and, if asked, its `members`.
    An expr comes after its inputs and, if asked, its `attributes`. With `siblings`, the other
    outputs of the listed exprs follow. Raises `CycleError` if the walk meets a cycle.
    """
    return list(post_order(graph, targets, stop_at, members, attributes, siblings)[0])


def topo_exprs(
    graph: Graph[V, E],
    targets: Iterable[V],
    *,
    stop_at: Iterable[V] = (),
    members: bool = False,
    attributes: bool = False,
    siblings: bool = False,
) -> list[E]:
    """The exprs of `topo_order`."""
    return post_order(graph, targets, stop_at, members, attributes, siblings)[1]


def reverse_topo_order(
    graph: Graph[V, E],
    targets: Iterable[V],
    *,
    stop_at: Iterable[V] = (),
    require_all_outputs: bool = False,
) -> list[V | E]:
    """Consumers first: `topo_order` with siblings, reversed.

    With `require_all_outputs`, an output that only `siblings` would list raises `UnreachableError`.
    """
    targets, stop_at = list(targets), list(stop_at)
    if require_all_outputs:
        listed, exprs = post_order(graph, targets, stop_at)
        missing = [value for expr in exprs for value in graph.outputs(expr) if value not in listed]
        if missing:
            raise UnreachableError(dict.fromkeys(missing))
    return topo_order(graph, targets, stop_at=stop_at, siblings=True)[::-1]


def inputs_of(graph: Graph[V, E], targets: Iterable[V], *, stop_at: Iterable[V] = ()) -> list[V]:
    """Where `topo_order` starts: its values in `stop_at`, and those computed from no other."""
    stop_at = set(stop_at)
    listed, exprs = post_order(graph, targets, stop_at)
    readers = {expr for expr in exprs if graph.inputs(expr)}
    return [
        node
        for node, is_expr in listed.items()
        if not is_expr and (node in stop_at or readers.isdisjoint(graph.definitions(node)))
    ]


def terminal_outputs(graph: Graph[V, E], outputs: Iterable[V]) -> list[V]:
    """The `outputs` that no other one depends on, in the order given."""
    outputs = dict.fromkeys(outputs)
    read = {value for expr in topo_exprs(graph, outputs) for value in graph.inputs(expr)}
    return [output for output in outputs if output not in read]


def find_cycle(
    graph: Graph[V, E], targets: Iterable[V], *, stop_at: Iterable[V] = ()
) -> list[V | E]:
    """The cycle that `topo_order` would raise `CycleError` for, or `[]`."""
    try:
        post_order(graph, targets, stop_at)
    except CycleError as error:
        return error.cycle
    return []


def post_order(
    graph: Graph[V, E],
    targets: Iterable[V],
    stop_at: Iterable[V] = (),
    members: bool = False,
    attributes: bool = False,
    siblings: bool = False,
) -> tuple[dict[Any, bool], list[E]]:
    """The walk behind `topo_order`: its nodes in order, each with whether it is an expr; its exprs.

    `visit` reads as the recursive algorithm does, but yields a value where that would recurse. The
    loop at the end keeps the suspended visits on a list, so depth is limited by memory alone.
    """
    definitions, inputs = graph.definitions, graph.inputs
    members_of = getattr(graph, "members", None) if members else None
    attributes_of = getattr(graph, "attributes", None) if attributes else None
    stop_at = set(stop_at)
    listed: dict[Any, bool] = {}
    exprs: list[E] = []
    # The nodes being visited, each a prerequisite of the one before it.
    trail: dict[V | E, None] = {}

    def visit(value: V) -> Iterator[V]:
        if value in trail:
            raise _cycle_through(value, trail)
        trail[value] = None
        for expr in () if value in stop_at else definitions(value):
            if expr in listed:
                continue
            if expr in trail:
                raise _cycle_through(expr, trail)
            trail[expr] = None
            yield from inputs(expr)
            if attributes_of is not None:
                yield from attributes_of(expr)
            trail.popitem()
            listed[expr] = True
            exprs.append(expr)
        if members_of is not None:
            yield from members_of(value)
        trail.popitem()
        listed[value] = False

    stack = [_then_outputs(graph, targets, exprs) if siblings else iter(targets)]
    while stack:
        for value in stack[-1]:
            if value not in listed:
                stack.append(visit(value))
                break
        else:
            stack.pop()
    return listed, exprs


def _then_outputs(graph: Graph[V, E], targets: Iterable[V], exprs: list[E]) -> Iterator[V]:
    """The targets, and then the outputs of `exprs`, which may grow in the meantime."""
    yield from targets
    for expr in exprs:
        yield from graph.outputs(expr)


def _cycle_through(node: object, trail: Iterable[object]) -> CycleError:
    places = {visited: place for place, visited in enumerate(trail)}
    return CycleError(reversed(list(places)[places[node] :]))
