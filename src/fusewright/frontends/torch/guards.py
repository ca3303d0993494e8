"""Has Dynamo compile again after changes that its own guards miss.

AOTAutograd handles arguments that overlap in the call that it traces. It does not notice those that
overlap only in a later call, where a kernel would read what it has already overwritten. Nor does it
notice when those that did overlap have moved.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule

from fusewright.frontends.torch.sizes import is_plain


def guard_attributes(module: GraphModule) -> None:
    """An optimizer's tensors are known by identity, yet `model.float()` gives them new data."""
    for source in module._param_name_to_source.values():
        if source in InstructionTranslator.current_tx().output.input_source_to_sizes_strides:
            install_guard(source.make_guard(GuardBuilder.TENSOR_MATCH))


def guard_shared_memory(module: GraphModule, arguments: Sequence[Any]) -> None:
    """Parameters and an optimizer's state are left out: there are many, and they stay in place."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    if not (metadata and any(x.mutates_data for x in metadata.input_info)):
        return
    tensors = {
        node._dynamo_source: x
        for node, x in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        if type(x) is torch.Tensor
        and is_plain(x)
        and (
            "_dynamo_static_input_type" not in node.meta.get("tensor_dict", ())
            or "._buffers[" in node._dynamo_source.name
        )
        and node._dynamo_source.name.startswith(("L[", "G["))  # Locals and globals.
    }
    code = f"sharing({', '.join(x.name for x in tensors)}) == {_sharing(*tensors.values())}"

    def shared_memory(builder: Any, _: object) -> None:
        names = _get_closure_vars() | {"sharing": _sharing}
        builder.add_python_lambda_leaf_guard_to_root([code], [code], names)

    if len(tensors) > 1:
        install_guard(next(iter(tensors)).make_guard(shared_memory))


def _sharing(*values: Any) -> list[tuple[int, ...]]:
    """The positions and offsets of each two that may overlap. Dynamo makes tensors of floats."""
    storages: dict[int, list[int]] = {}
    found: list[tuple[int, ...]] = []
    for at, x in enumerate(values):
        if torch.is_tensor(x):
            earlier = storages.setdefault(torch._C._storage_address(x), [])
            for other in earlier:
                y = values[other]
                if x.data_ptr() < _end(y) and y.data_ptr() < _end(x):
                    found.append((at, other, x.storage_offset(), y.storage_offset()))
            earlier.append(at)
    return found


def _end(x: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return int(x.data_ptr() + (last + 1) * x.itemsize)
