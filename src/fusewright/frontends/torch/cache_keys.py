"""What names an entry in AOTAutograd's cache, and which graphs may have one.

PyTorch's key has a part for AOTAutograd and a part for Inductor. We keep the first, and put our own
in place of the second, which would import Inductor's code generators and start CUDA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._guards import TracingContext
from torch._inductor.codecache import FxGraphHashDetails
from torch._ops import OperatorBase, OpOverloadPacket
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_guarding_hint

from fusewright.frontends.torch.calls import own_tensors
from fusewright.frontends.torch.floats import written_out
from fusewright.frontends.torch.interception import intercepting
from fusewright.frontends.torch.sizes import is_plain
from fusewright.frontends.torch.values import leaves
from fusewright.frontends.torch.writes import nodes_of
from fusewright.runtime.cache import compiler_digest

_PACKAGES = "torch", "builtins", "math", "_operator"
_NAMESPACES = "aten", "prims", "higher_order"
_TENSORS = torch.Tensor, torch.nn.Parameter

_trusting_our_function = torch._inductor.config.patch(
    unsafe_marked_cacheable_functions={f"{written_out.__module__}.{written_out.__name__}": ""}
)
"""We put it in Dynamo's graph, and the key covers its code."""


@_trusting_our_function  # type: ignore[untyped-decorator]
def is_cacheable(module: GraphModule, examples: Sequence[Any]) -> bool:
    """Whether the key covers all the code that AOTAutograd would run.

    It does not cover a custom op's gradient or a tensor subclass's methods, which may be edited.
    """
    tensors = [x for x in (*own_tensors(module).values(), *examples) if not _is_known_size(x)]
    if not all(type(x) in _TENSORS and is_plain(x) for x in tensors):
        return False
    if len(set(map(id, tensors))) < len(tensors):  # AOTAutograd guards that, but saves no guard.
        return False
    try:
        autograd_cache.check_cacheable(module)
        for node in nodes_of(module):
            autograd_cache.check_node_safe(node)
            used = leaves((node.target, node.args, node.kwargs))
            if node.op == "call_module" or not all(map(_is_built_in, filter(callable, used))):
                return False
    except (autograd_cache.BypassAOTAutogradCache, AttributeError):  # The latter, for `x.data = y`.
        return False
    return True


@_trusting_our_function  # type: ignore[untyped-decorator]
def key_of(original: Any, module: GraphModule, examples: Sequence[Any], *options: Any) -> str:
    """Stands in for PyTorch's `autograd_cache_key`. The examples are fake."""

    def describe(_: object, details: object, *__: object) -> None:
        vars(details).update(_description(module, examples))

    with intercepting(FxGraphHashDetails, "__init__", describe):
        return str(original(module, examples, *options)[0])


def _description(module: GraphModule, examples: Sequence[Any]) -> dict[str, Any]:
    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    owners: dict[int, int] = {}
    attention = torch.backends.cuda
    return {
        "compilers": (compiler_digest(), torch.__version__, torch.version.git_version),
        "tag": torch.compiler.config.cache_key_tag,
        "module": module,
        "examples": examples,
        "offsets": [str(x.storage_offset()) for x in tensors],
        "storages": [owners.setdefault(x.untyped_storage()._cdata, len(owners)) for x in tensors],
        "guards": unsaved_guards(examples),
        "defaults": (torch.get_default_dtype(), torch.get_default_device()),
        "inference": torch.is_inference_mode_enabled(),
        # Composite ops, such as attention and LSTMs, choose their ATen ops by the rest.
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "gpus": sorted({torch.cuda.get_device_name(x.device) for x in tensors if x.is_cuda}),
        "libraries": (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled),
        "attention": (
            attention.flash_sdp_enabled(),
            attention.mem_efficient_sdp_enabled(),
            attention.cudnn_sdp_enabled(),
            attention.math_sdp_enabled(),
            attention.fp16_bf16_reduction_math_sdp_allowed(),
            torch._C._get_sdp_priority_order(),
        ),
    }


def unsaved_guards(examples: Sequence[Any]) -> list[str]:
    """An entry keeps the guards on the sizes among its arguments, and the value of a fixed one.

    It keeps none on a float, or on a size that has been found equal to another.
    """
    shapes = TracingContext.get().fake_mode.shape_env
    sizes = [*filter(_is_known_size, examples)]
    saved = {x.expr for x in shapes.get_pruned_guards(sizes)}
    fixed = {x.node._expr for x in sizes if x.node.expr.is_number}
    guards = (x.expr for x in shapes.guards)
    return [str(x) for x in guards if x not in saved and not x.free_symbols <= fixed]


def _is_known_size(example: Any) -> bool:
    return isinstance(example, torch.SymInt) and has_guarding_hint(example)


def _is_built_in(function: Any) -> bool:
    if isinstance(function, OpOverloadPacket):
        return function._qualified_op_name.partition("::")[0] in _NAMESPACES
    if isinstance(function, OperatorBase):
        return function.namespace in _NAMESPACES
    # `functools.wraps` copies `__module__`, but not the globals.
    module = getattr(function, "__globals__", {}).get("__name__")
    package = (module or getattr(function, "__module__", None) or "").partition(".")[0]
    return package in _PACKAGES or function is written_out
