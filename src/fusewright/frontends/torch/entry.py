"""From the graph that Dynamo captured to graphs of ATen ops, forward and backward.

Dynamo's graph is the program as it was written, with its views and its writes in place. So it is
what runs, in eager, wherever the pure graphs would give another result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo import disable
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusewright.collector import collector_at_rest
from fusewright.errors import FusewrightError, PlatformError
from fusewright.frontends.torch.artifacts import collect_programs
from fusewright.frontends.torch.autograd import amending
from fusewright.frontends.torch.caching import Cache, findings_of
from fusewright.frontends.torch.calls import Changes, Check, Traced, has_lists
from fusewright.frontends.torch.floats import keep_floats_symbolic
from fusewright.frontends.torch.guards import guard_attributes, guard_identities, translator
from fusewright.frontends.torch.ops import decompositions
from fusewright.frontends.torch.precompiled import Precompiled
from fusewright.frontends.torch.returned_views import check_places, placed_by_strides
from fusewright.frontends.torch.storage import has_memory
from fusewright.frontends.torch.values import leaves
from fusewright.frontends.torch.writes import NeedsEager, Writes, drop_idle_dropouts
from fusewright.runtime.loader import warn_of
from fusewright.runtime.startup import load_runtime

_FLOAT_AHEAD = (
    "`dynamic=True` has made a float symbolic that an op needs as a constant, and `aot_compile` "
    "cannot trace again. Leave it out, and give each size that varies to "
    "`torch._dynamo.mark_dynamic`."
)

Compiler = Callable[[GraphModule, Changes | None], Any]
"""Is given a forward graph with what it changes, and a backward graph with None."""


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`mode` and `options` tune Inductor. They are accepted, and change nothing here."""
    collect_programs()
    try:
        load_runtime()
    except PlatformError as error:
        warn_of(error)
        return module.forward
    if translator():
        guard_attributes(module)
        guard_identities(module)
    # Under this name AOTAutograd would hand Dynamo its own result to save, without our checks.
    name = vars(module).pop("_backend_id", None)
    cache = Cache(module, example_inputs, needs_entry=name is not None)
    try:
        with collector_at_rest(), amending(), cache.open():
            traced = through_aten(cache.compile, module, example_inputs)
    except NeedsEager as reason:
        traced = Traced(module, reason=str(reason))
    except TensorifyScalarRestartAnalysis:
        if translator():
            raise
        TensorifyState.clear()
        raise FusewrightError(_FLOAT_AHEAD) from None
    return traced.function() if name is None else Precompiled(traced).recorded(name)


def through_aten(compiler: Compiler, module: GraphModule, example_inputs: Sequence[Any]) -> Traced:
    """Hand each graph of ATen ops to `compiler`, unless AOTAutograd finds them in its cache.

    Raises `NeedsEager` if those graphs would not do what `module` does.
    """
    # With `DistributedDataParallel`, `module` is a part of the graph, and its examples are fake.
    given = tx.output.example_inputs() if (tx := translator()) else example_inputs
    if not all(map(has_memory, leaves(given))):
        raise NeedsEager("one of its tensors has no memory")
    drop_idle_dropouts(module)
    keep_floats_symbolic(module)
    writes, changes = Writes(module), None

    def compile_forward(graph: GraphModule, _: object) -> Any:
        nonlocal changes
        views = placed_by_strides(TracingContext.get().fw_metadata) if writes.arguments else []
        if views:
            check_places(module, graph, views)
        return compiler(graph, changes := Changes(writes.arguments, bool(views)))

    def compile_backward(graph: GraphModule, _: object) -> Any:
        return disable(compiler(graph, None))

    # Dynamo's `aot_autograd` does little more than this, and imports much of Inductor.
    to_aten = functools.partial(
        aot_module_simplified,
        fw_compiler=compile_forward,
        bw_compiler=disable(compile_backward),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with writes.watching():
        if has_lists(example_inputs):
            compiled = flatten_graph_inputs(module, example_inputs, to_aten)
        else:
            compiled = to_aten(module, example_inputs)
    counters["aot_autograd"]["total"] += 1  # Tells DDP that this part has pure graphs.
    changes = changes or findings_of(compiled)
    check = Check(module, example_inputs, changes) if changes.arguments else None
    return Traced(module, compiled, check)
