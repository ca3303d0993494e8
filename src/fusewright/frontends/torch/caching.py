"""Keeps the graphs of ATen ops in AOTAutograd's cache, so that a second process traces none.

An entry holds the forward and the backward graph, and what was learnt while they were traced. It
holds no kernel: those are in our own cache. A graph that needs eager never gets an entry.
"""

from __future__ import annotations

import contextlib
import json
import pickle
import types
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch._aot_autograd.runtime_wrappers import EffectTokensWrapper
from torch._guards import TracingContext
from torch._inductor.codecache import BypassFxGraphCache
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule

from fusewright.frontends.torch import artifacts, cache_keys, pickling
from fusewright.frontends.torch.graphs import CompiledGraph
from fusewright.frontends.torch.interception import intercepting
from fusewright.runtime import interrupts

_OPTIONS = {
    "force_autograd_cache": True,
    "bundled_autograd_cache": True,
    # Or the entry would wait for a backward pass. Ours compiles nothing until it is called.
    "force_non_lazy_backward_lowering": True,
    # `aot_compile` sets these two, but needs only the entry, and not that it is saved.
    "bypass_autograd_cache_key": False,
    "strict_autograd_cache": False,
}


class StoredGraph(OutputCode):  # type: ignore[misc]
    """A compiled graph that an entry can hold.

    Even the process that traces it runs the graph from its pickle. So a later one makes the very
    same fusion, and finds its program in our cache.
    """

    def __init__(
        self, module: GraphModule, findings: Any, tokens: int, may_be_saved: Callable[[], bool]
    ) -> None:
        self._boxed_call = True
        self.findings = findings
        self._tokens = tokens
        self._may_be_saved = may_be_saved
        self._content: bytes | pickle.PicklingError
        try:
            self._content = pickling.dumps(module)
            module = pickling.loads(self._content)
        except pickle.PicklingError as error:
            self._content = error
        self._run: Callable[[list[Any]], Any] = CompiledGraph(module)

    def __call__(self, arguments: list[Any]) -> Any:
        return self._run(arguments)

    def module(self) -> GraphModule:
        return pickling.loads(self._pickle())

    def _pickle(self) -> bytes:
        if isinstance(self._content, Exception):
            raise self._content
        return self._content

    def __getstate__(self) -> dict[str, Any]:
        state = {name: vars(self)[name] for name in ("_boxed_call", "findings", "_tokens")}
        return state | {"_content": self._pickle()}

    def __copy__(self) -> StoredGraph:
        """PyTorch prepares a copy for the disk. Nothing here needs one."""
        return self

    def prepare_for_serialization(self) -> None:
        if isinstance(self._content, Exception):
            raise BypassAOTAutogradCache(str(self._content))
        if not self._may_be_saved():
            raise BypassAOTAutogradCache("its key does not cover all of this graph")

    def post_compile(self, *_: Any) -> None:
        """Called when an entry is loaded."""
        graph = CompiledGraph(self.module())
        # PyTorch leaves this wrapper out of a loaded entry, since Inductor's graphs take no tokens.
        effects = types.SimpleNamespace(tokens=range(self._tokens))
        self._run = EffectTokensWrapper().post_compile(graph, None, runtime_metadata=effects)


class _Restart(BaseException):
    """Gets past the `except Exception` around a look-up."""


class Cache:
    """AOTAutograd's cache, for one of Dynamo's graphs."""

    def __init__(self, module: GraphModule, examples: Sequence[Any], needs_entry: bool) -> None:
        """With `needs_entry`, AOTAutograd makes one even if it may not go to the disk."""
        self._is_cacheable = artifacts.is_enabled() and cache_keys.is_cacheable(module, examples)
        self._makes_entry = self._is_cacheable or needs_entry
        self._sizes = [x for x in examples if isinstance(x, torch.SymInt)]
        self._key: str | None = None
        self._guards: list[str] = []

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Meanwhile AOTAutograd looks for an entry, and saves one, if it may."""
        options = _OPTIONS if self._makes_entry else {"force_autograd_cache": False}
        if self._makes_entry and not self._is_cacheable:
            options = options | {"enable_autograd_cache": True}
        try:
            with (
                torch._functorch.config.patch(options),
                intercepting(autograd_cache, "autograd_cache_key", self._find_key),
            ):
                yield
        except _Restart:
            raise TensorifyScalarRestartAnalysis from None
        except TensorifyScalarRestartAnalysis:
            if self._key:
                floats = json.dumps(sorted(TensorifyState.force_specializations))
                artifacts.write(f"{self._key}-floats", floats.encode())
            raise

    def compile(self, graph: GraphModule, findings: Any) -> Callable[[list[Any]], Any]:
        """Only a forward graph has `findings`, which `findings_of` gives back after a hit."""
        if not self._makes_entry:
            return CompiledGraph(graph)
        tokens = 0 if findings is None else len(TracingContext.get().fw_metadata.tokens)
        return StoredGraph(graph, findings, tokens, self._may_save)

    def _may_save(self) -> bool:
        return bool(self._key) and cache_keys.unsaved_guards(self._sizes) == self._guards

    def _find_key(self, *args: Any) -> tuple[str, list[str]]:
        """A graph that can have no key gets one that finds nothing."""
        if self._is_cacheable:
            refusals = BypassAOTAutogradCache, BypassFxGraphCache
            with contextlib.suppress(*refusals), interrupts.suppress(OSError):
                key = cache_keys.key_of(*args)
                artifacts.read(key)  # PyTorch is to see no damaged file.
                _restart_as_before(key)
                self._key, self._guards = key, cache_keys.unsaved_guards(self._sizes)
        return self._key or uuid.uuid4().hex, []


def findings_of(compiled: Any) -> Any:
    return compiled.serialize().compiled_fw.result.findings


def _restart_as_before(key: str) -> None:
    """A trace may end by having Dynamo start again, with some floats as constants. Skip to that."""
    for content in artifacts.read(f"{key}-floats"):
        if floats := set(json.loads(content)) - TensorifyState.force_specializations:
            artifacts.record(f"{key}-floats", content)
            TensorifyState.force_specializations |= floats
            raise _Restart
