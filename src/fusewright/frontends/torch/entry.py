"""From the graph that Dynamo captured to graphs of ATen ops, forward and backward.

Dynamo's graph is the program as it was written, with its views and its writes in place. So it is
what runs, in eager, wherever the pure graphs would give another result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import counters
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusewright.collector import collector_at_rest
from fusewright.errors import PlatformError
from fusewright.frontends.torch.autograd import amending
from fusewright.frontends.torch.floats import keep_floats_symbolic
from fusewright.frontends.torch.graphs import CompiledGraph
from fusewright.frontends.torch.guards import guard_attributes, guard_identities
from fusewright.frontends.torch.ops import decompositions
from fusewright.frontends.torch.overlaps import OverlapCheck
from fusewright.frontends.torch.returned_views import check_places, placed_by_strides
from fusewright.frontends.torch.storage import has_memory, is_transforming
from fusewright.frontends.torch.values import leaves
from fusewright.frontends.torch.writes import NeedsEager, Writes, drop_idle_dropouts
from fusewright.runtime import stats
from fusewright.runtime.arrays import load_routines
from fusewright.runtime.loader import warn_of

Compiler = Callable[[GraphModule, Sequence[Any]], Any]
Check = Callable[[Sequence[Any]], str | None]
"""Given the arguments of a call, says why it must run in eager, if it must."""


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`mode` and `options` tune Inductor. They are accepted, and change nothing here."""
    try:
        load_routines()
    except PlatformError as error:
        warn_of(error)
        return module.forward
    guard_attributes(module)
    guard_identities(module)
    try:
        with collector_at_rest(), amending():
            compiled, declines = through_aten(lambda x, _: CompiledGraph(x), module, example_inputs)
    except NeedsEager as reason:
        return functools.partial(_run_in_eager, module, str(reason))
    if metadata := TracingContext.get().fw_metadata:
        # No kernel overwrites a saved tensor. Unless told so, autograd may refuse `retain_graph`.
        metadata.bw_donated_idxs = []

    def call(*args: Any) -> Any:
        if is_transforming():
            if TracingContext.try_get():  # DDP asks for the fake results that AOTAutograd has kept.
                return compiled(*args)
            return _run_in_eager(module, "its tensors may be dual or fake", *args)
        if declines and (reason := declines(args)):
            return _run_in_eager(module, reason, *args)
        return compiled(*args)

    return call


def through_aten(
    compiler: Compiler, module: GraphModule, example_inputs: Sequence[Any]
) -> tuple[Callable[..., Any], Check | None]:
    """Hand each graph of ATen ops to `compiler`. If they change arguments, a call needs a check.

    Raises `NeedsEager` if those graphs would not do what `module` does.
    """
    # With `DistributedDataParallel`, `module` is a part of the graph, and its examples are fake.
    if not all(map(has_memory, leaves(InstructionTranslator.current_tx().output.example_inputs()))):
        raise NeedsEager("one of its tensors has no memory")
    graphs = []

    def keeping(graph: GraphModule, examples: Sequence[Any]) -> Any:
        graphs.append(graph)
        return compiler(graph, examples)

    to_aten = aot_autograd(
        fw_compiler=keeping,
        bw_compiler=compiler,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    drop_idle_dropouts(module)
    keep_floats_symbolic(module)
    writes = Writes(module)
    try:
        with writes.watching():
            compiled = to_aten(module, example_inputs)
        # Dynamo keeps out of what a back end returns, so it need not be told so twice.
        compiled = getattr(compiled, "_torchdynamo_orig_callable", compiled)
        if not writes.arguments:
            return compiled, None
        if views := placed_by_strides(TracingContext.get().fw_metadata):
            check_places(module, graphs[0], views)
    except NeedsEager:
        counters["aot_autograd"]["total"] -= 1  # Tells DDP that this part has no pure graphs.
        raise
    return compiled, _check_of_calls(module, example_inputs, writes.arguments, bool(views))


def _check_of_calls(
    module: GraphModule, examples: Sequence[Any], written: list[Any], returns_views: bool
) -> Check:
    """The module's own tensors, such as an optimizer's, are arguments too for AOTAutograd."""
    state: dict[str, torch.Tensor] = dict(module.named_parameters(remove_duplicate=False))
    state |= module.named_buffers(remove_duplicate=False)
    own, positions = tuple(state.values()), {name: at for at, name in enumerate(state)}
    changed = {len(own) + x.idx if hasattr(x, "idx") else positions[x.target] for x in written}
    overlap = OverlapCheck([*own, *leaves(examples)], changed)
    has_lists = any(isinstance(x, list | tuple | dict) for x in examples)  # Compiled autograd's.

    def check(args: Sequence[Any]) -> str | None:
        given = [*own, *(leaves(args) if has_lists else args)]
        if returns_views and any(given[at].storage_offset() for at in changed):
            return "it returns a symbolic view of a changed argument that has an offset"
        return "it changes a tensor that overlaps another" if overlap(given) else None

    return check


def _run_in_eager(module: GraphModule, reason: str, *args: Any) -> Any:
    if log := stats.logger():
        log.info("running a PyTorch graph in eager: %s", reason)
    return module.forward(*args)
