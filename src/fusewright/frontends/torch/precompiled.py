"""A result of the back end that can be saved whole, for `aot_compile` and `caching_precompile`.

A process that loads one never calls the back end. So beside AOTAutograd's entry it holds the check
of each call, Dynamo's graph for the calls that run in eager, and our compiled programs.
"""

from __future__ import annotations

import hashlib
import pickle
from typing import Any

from torch import SymInt
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.precompile_context import BackendCacheArtifact, PrecompileContext
from torch._functorch._aot_autograd.aot_autograd_result import deserialize_bundled_cache_entry

from fusewright.errors import FusewrightError, PlatformError
from fusewright.frontends.torch import artifacts, pickling
from fusewright.frontends.torch.autograd import amending
from fusewright.frontends.torch.calls import Traced, own_tensors
from fusewright.frontends.torch.graphs import CompiledGraph
from fusewright.frontends.torch.guards import translator
from fusewright.runtime import interrupts
from fusewright.runtime.cache import compiler_digest
from fusewright.runtime.loader import warn_of
from fusewright.runtime.startup import load_runtime

_CHECKSUM_BYTES = 32


class Precompiled(SerializableCallable):  # type: ignore[misc]
    def __init__(self, traced: Traced) -> None:
        self._traced, self._function = traced, traced.function()

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def recorded(self, name: str) -> Precompiled:
        """Offer it to `caching_precompile`. Dynamo saves no frame whose graph is missing."""
        if translator():
            with interrupts.suppress(FusewrightError):
                content = _to_bytes(self._traced, has_programs=False)
                PrecompileContext.record_artifact(_Artifact(name, content))
        return self

    @classmethod
    def serialize_compile_artifacts(cls, fn: Precompiled) -> bytes:
        return _to_bytes(fn._traced, has_programs=True)

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Precompiled:
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _checksum(content):
            # Of all errors, `caching_precompile` takes only this one as a reason to compile again.
            raise RuntimeError(
                "this graph was saved by another version of fusewright, or is damaged. "
                "Compile and save it again."
            )
        traced, programs = pickling.loads(content)
        artifacts.collect_programs()
        artifacts.install_programs(programs)
        try:
            load_runtime()
        except PlatformError as error:
            warn_of(error)
            return cls(Traced(traced.module, reason=str(error)))
        with amending():
            compiled = traced.compiled and deserialize_bundled_cache_entry(traced.compiled)
            return cls(traced._replace(compiled=compiled))


class _Artifact(BackendCacheArtifact[Precompiled]):  # type: ignore[misc]
    def after_deserialization(self) -> Precompiled:
        return Precompiled.deserialize_compile_artifacts(self.content)


class _GraphAhead(CompiledGraph):
    def compile_for_example(self) -> None:
        """Nothing runs. A backward graph that takes a size which depends on data has no example."""
        inputs = self._module.graph.find_nodes(op="placeholder")
        sizes = self._symbols.read([x.meta.get("val") for x in inputs])
        hints = tuple(x.node.hint if isinstance(x, SymInt) else x for x in sizes)
        if None not in hints:
            self._convert(hints)
            if self._packer and self._packer.pays(hints):  # Only a real call shows if it can pack.
                self._convert(hints, is_packed=True)


def _to_bytes(traced: Traced, has_programs: bool) -> bytes:
    """The programs are all that this process has used, since each needs the runtime's own code."""
    try:
        if own_tensors(traced.module):
            raise pickle.PicklingError("it holds tensors, as an optimizer's step does")
        if traced.compiled and not getattr(traced.compiled, "serialize", None):
            raise pickle.PicklingError("AOTAutograd made no entry for it")
        entry = traced.compiled and traced.compiled.serialize()
        if entry and has_programs:
            for part in filter(None, (entry.compiled_fw, entry.compiled_bw)):
                _GraphAhead(part.result.module()).compile_for_example()
        programs = artifacts.used_programs() if has_programs else []
        content = pickling.dumps((traced._replace(compiled=entry), programs))
    except pickle.PicklingError as error:
        raise FusewrightError(f"cannot save this PyTorch graph: {error}") from error
    return _checksum(content) + content


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(compiler_digest().encode() + content).digest()
