"""Runs one graph of ATen ops.

Nothing is compiled until the first call, whose sizes the fusion is made for. A later call with new
sizes runs the same program, unless they break something that the fusion assumed.
"""

from __future__ import annotations

import struct
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.fx import GraphModule

from fusewright.errors import FallbackWarning
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.devices import CPU, device_of
from fusewright.frontends.torch.failures import Replay
from fusewright.frontends.torch.sizes import Numbers, Symbols
from fusewright.frontends.torch.storage import make_readable
from fusewright.frontends.torch.tensors import TorchLibrary
from fusewright.frontends.torch.threads import follow_torch
from fusewright.frontends.torch.weights import Packer
from fusewright.ir.core.shapes import MAX_SPECULATIONS
from fusewright.runtime import stats
from fusewright.runtime.executable import Executable
from fusewright.runtime.failures import CannotPrepare, RunFailure
from fusewright.runtime.locking import compiling

_MAX_VARIANTS = 32
_TOO_MANY = (
    f"a PyTorch graph is past the limit of {_MAX_VARIANTS} compiled variants, since how its sizes "
    "and strides compare keeps changing. A call that none of them serves runs in ATen."
)


class _Variant(NamedTuple):
    run: Callable[[bytes, list[Any]], list[Any] | None]
    numbers: Callable[..., bytes]
    replay: Replay
    is_packed: bool
    """Whether it takes the panels of the weights, after the graph's own arguments."""


class CompiledGraph:
    """Called with one list of the graph's arguments, which it empties."""

    def __init__(self, module: GraphModule) -> None:
        self._boxed_call = True  # Tells AOTAutograd so. Its wrappers copy only `__dict__`.
        self._module = module
        nodes = list(module.graph.nodes)
        inputs = module.graph.find_nodes(op="placeholder")
        self._symbols = Symbols([x.meta.get("val") for x in inputs])
        self._argument_count = len(inputs)
        self._is_backward = any(x.name.startswith("tangents") for x in inputs)
        self._device = device_of([x.meta.get("val") for x in nodes])
        is_training = self._is_backward or any(x.name.startswith("primals") for x in inputs)
        can_pack = self._device is CPU and not is_training
        self._packer = Packer(module, self._symbols) if can_pack else None
        self._variants: tuple[_Variant, ...] = ()

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_backward and not make_readable(arguments):
            return self._run_in_aten(arguments)
        sizes = self._symbols.read(arguments)
        follow_torch()
        packer = self._packer
        panels = packer.panels(arguments) if packer and packer.pays(sizes) else None
        is_packed = panels is not None
        arguments += panels or ()
        for variant in self._variants:
            if variant.is_packed is is_packed and (results := self._run(variant, sizes, arguments)):
                return results[0]
        if len(self._variants) >= _MAX_VARIANTS:
            warnings.warn(_TOO_MANY, FallbackWarning, stacklevel=1)
            return self._run_in_aten(arguments)
        results = self._run(self._convert(sizes, is_packed), sizes, arguments)
        assert results is not None, "a program serves the call that it was made for"
        return results[0]

    def _run(
        self, variant: _Variant, sizes: tuple[int, ...], arguments: list[Any]
    ) -> list[Any] | None:
        """None if the variant does not serve the call. Otherwise it has emptied the arguments."""
        run, pack, replay, _ = variant
        try:
            numbers = pack(*sizes)
        except struct.error:  # An integer needs more than 64 bits.
            return [self._run_in_aten(arguments)]
        kept = [arguments[at] for at in replay.positions]
        try:
            return run(numbers, arguments)
        except CannotPrepare as error:  # Some ops may have run, so it is too late for eager.
            raise error.__cause__ or error from None
        except RunFailure:
            pass
        replay.raise_error(kept)

    def _run_in_aten(self, arguments: list[Any]) -> Any:
        given = arguments[: self._argument_count]
        arguments.clear()
        return self._module.forward(*given)

    def _convert(self, sizes: tuple[int, ...], is_packed: bool = False) -> _Variant:
        with compiling():
            stats.count("traces")
            if self._variants and (log := stats.logger()):
                log.info(
                    "converting a PyTorch graph again: its sizes or strides need other kernels"
                )
            numbers = Numbers(self._symbols, sizes)
            packer = self._packer if is_packed else None
            conversion = Conversion(self._module, self._symbols, numbers, self._device, packer)
            conversion.fusion.shapes.speculates = len(self._variants) < MAX_SPECULATIONS
            example, library = conversion.example(), TorchLibrary(conversion, self._device)
            executable = Executable(conversion.fusion, example, None, library, shares_numbers=False)
            variant = _Variant(
                executable.bind(example),
                conversion.sizes.packer(),
                Replay(self._module, conversion.checked),
                is_packed,
            )
            self._variants = variant, *self._variants
            return variant
