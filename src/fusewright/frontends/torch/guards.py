"""Has Dynamo compile again when arguments that a graph changes come to share memory.

AOTAutograd handles arguments that overlap in the call that it traces. It does not notice those that
overlap only in a later call, where a kernel would read what it has already overwritten.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.guards import _get_closure_vars, install_guard
from torch.fx import GraphModule

from fusewright.frontends.torch.sizes import is_plain


def guard_shared_memory(module: GraphModule, arguments: Sequence[Any]) -> None:
    """A module's parameters and buffers are left out, as there are many and they stay in place."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    if not (metadata and any(x.mutates_data for x in metadata.input_info)):
        return
    tensors = {
        node._dynamo_source: x
        for node, x in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        if type(x) is torch.Tensor
        and is_plain(x)
        and "_dynamo_static_input_type" not in node.meta.get("tensor_dict", ())
        and node._dynamo_source.name.startswith(("L[", "G["))  # Locals and globals.
    }
    code = f"sharing({', '.join(x.name for x in tensors)}) == {_sharing(*tensors.values())}"

    def shared_memory(builder: Any, _: object) -> None:
        names = _get_closure_vars() | {"sharing": _sharing}
        builder.add_python_lambda_leaf_guard_to_root([code], [code], names)

    if len(tensors) > 1:
        install_guard(next(iter(tensors)).make_guard(shared_memory))


def _sharing(*values: object) -> list[int]:
    """For each, the position of the first that has its storage. Dynamo makes tensors of floats."""
    first: dict[int, int] = {}
    return [
        first.setdefault(torch._C._storage_address(x), at) if torch.is_tensor(x) else at
        for at, x in enumerate(values)
    ]
