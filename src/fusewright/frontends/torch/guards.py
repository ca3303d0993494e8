"""Has Dynamo compile again after changes that its own guards miss."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._dynamo.source import (
    GlobalStateSource,
    GradSource,
    is_constant_source,
    is_from_local_source,
    is_from_optimizer_source,
)
from torch._dynamo.symbolic_convert import InstructionTranslator, tls
from torch._guards import Source
from torch.fx import GraphModule

from fusewright.runtime.interrupts import is_interrupt


def translator() -> InstructionTranslator | None:
    """None under `aot_compile`, which calls the back end after Dynamo has finished."""
    return getattr(tls, "current_tx", None)


def guard_attributes(module: GraphModule) -> None:
    """An optimizer's tensors are known by identity, yet `model.float()` gives them new data."""
    for source in module._param_name_to_source.values():
        known = InstructionTranslator.current_tx().output.input_source_to_sizes_strides
        if source in known and not is_constant_source(source):
            install_guard(source.make_guard(GuardBuilder.TENSOR_MATCH))


def guard_identities(module: GraphModule) -> None:
    """Dynamo takes two names of one object for one input, and guards that. Not always, though."""
    pairs = [*_locals_that_are_global(), *_shared_gradients(module)]
    code = [f"{one.name} is {other.name}" for one, other in pairs]

    def identities(builder: Any, _: object) -> None:
        builder.add_python_lambda_leaf_guard_to_root(code, code)

    if pairs:
        install_guard(GlobalStateSource().make_guard(identities))


def _locals_that_are_global() -> Iterator[tuple[Source, Source]]:
    """As in `f(weights)`, where `f` also reads the global `weights`."""
    tx = InstructionTranslator.current_tx()
    output = tx.output
    scope = _get_closure_vars() | {"G": tx.f_globals, "L": tx.f_locals}
    for source in output.current_tracer.traced_sources:
        if output.guards.get_guards_for_source(source):
            continue
        try:
            value = eval(source.name, scope)
        except Exception as error:  # Some stand for what only the trace has made.
            if is_interrupt(error):
                raise
            continue
        if isinstance(value, torch.Tensor | list | dict) and value in output.side_effects:
            first = output.side_effects[value].source
            if first and is_from_local_source(first) != is_from_local_source(source):
                yield first, source


def _shared_gradients(module: GraphModule) -> Iterator[tuple[Source, Source]]:
    """Of an optimizer's parameters."""
    owners: dict[int, Source] = {}
    for name, source in module._param_name_to_source.items():
        if is_from_optimizer_source(source):
            x = getattr(module, name, None)
            if isinstance(x, torch.nn.Parameter) and x.grad is not None:
                first = owners.setdefault(id(x.grad), source)
                if first is not source:
                    yield GradSource(first, "grad"), GradSource(source, "grad")
