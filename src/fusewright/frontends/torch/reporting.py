"""Finds the fusions of a call, for `fw.explain`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright.errors import UnsupportedError
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.devices import device_of, gpu_device
from fusewright.frontends.torch.entry import through_aten
from fusewright.frontends.torch.sizes import Numbers, Symbols
from fusewright.frontends.torch.writes import NeedsEager
from fusewright.ir import Fusion


def capture(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], is_for_gpu: bool
) -> list[tuple[Fusion, list[Any]]]:
    """The fusion of each graph that the call runs, with the arguments to plan it for.

    What follows a graph break may depend on values, so the graphs do run, in ATen. Their in-place
    updates are dropped, and the states of the random generators are put back.
    """
    found = []
    labels: list[str] = []
    generators = contextlib.ExitStack()
    has_gpus = False

    def keep_gpu_generators() -> None:
        """Asking for their state would start CUDA, so it waits until something else has."""
        nonlocal has_gpus
        if not has_gpus and torch.cuda.is_initialized():
            has_gpus = True
            generators.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))

    def compiler(module: GraphModule, _: object) -> Callable[[list[Any]], Any]:
        graph = module.graph
        placeholders = graph.find_nodes(op="placeholder")
        symbols = Symbols([node.meta.get("val") for node in placeholders])
        device = device_of([node.meta.get("val") for node in graph.nodes])
        device = gpu_device(device.device) if is_for_gpu else device
        copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        positions = [getattr(node.meta.get("desc"), "idx", None) for node in placeholders]
        names = ["" if at is None else labels[at] for at in positions]
        written = {node.args[0] for node in copies}

        def run(arguments: list[Any]) -> Any:
            keep_gpu_generators()
            numbers = Numbers(symbols, symbols.read(arguments))
            conversion = Conversion(module, symbols, numbers, device)
            conversion.fusion.labels = dict(zip(conversion.fusion.inputs, names, strict=False))
            found.append((conversion.fusion, conversion.example()))
            pairs = zip(placeholders, arguments, strict=True)
            return module(*(x.clone() if node in written else x for node, x in pairs))

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
        labels[:] = map(_label, module.graph.find_nodes(op="placeholder"))
        return through_aten(compiler, module, example_inputs).compiled

    fn = getattr(fn, "_orig_mod", fn)  # A module that is compiled already.
    compiled = torch.compile(fn, backend=backend, dynamic=False, isolate_recompiles=True)
    with generators:
        generators.enter_context(torch.random.fork_rng(devices=[]))
        keep_gpu_generators()
        try:
            compiled(*args, **kwargs)
        except NeedsEager as reason:
            raise UnsupportedError(f"a graph of this call runs in eager: {reason}") from None
    return found


def _label(placeholder: Node) -> str:
    """`L['self']._modules['fc']._parameters['weight']` is `self.fc.weight`."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    text = re.sub(
        r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", getattr(source, "name", "")
    )
    return re.sub(r"^[LG]\['(\w+)'\]", r"\1", text)
