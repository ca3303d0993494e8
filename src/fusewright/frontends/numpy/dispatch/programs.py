"""The programs of one function or region. Each serves the traces whose tapes have its key, and
whose numbers its own assumptions hold for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from fusewright.frontends.numpy.abandon import PastLimit
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.ir import Fusion
from fusewright.ir.core.fusion import Schedule
from fusewright.ir.core.shapes import MAX_SPECULATIONS
from fusewright.runtime.executable import Executable
from fusewright.runtime.libraries import NUMPY, ArrayLibrary
from fusewright.runtime.locking import compiling

MAX_VARIANTS = 64
"""The most programs that one function may have."""

_INHERITED: dict[Hashable, tuple[Executable, ...]] = {}
"""The last programs of unpickled functions. A Dask worker gets a new copy with every task."""


class Programs:
    def __init__(self, schedule: Schedule | None = None, inherits: bool = False) -> None:
        self.schedule, self.inherits = schedule, inherits
        self._by_key: dict[Hashable, tuple[Executable, ...]] = {}

    def bind(self, tape: Tape, device: int | None) -> Callable[..., list[Any] | None]:
        """A program for the tape, as a function of its numbers and its arrays."""
        if not tape.has_effects:
            return lambda numbers, *arrays: []
        key, values = (tape.key(), device), tape.input_values

        def make(**options: bool) -> Executable:
            fusion = tape.build()
            fusion.shapes.speculates = len(known) < MAX_SPECULATIONS
            library = NUMPY if device is None else _cupy(device, fusion)
            return Executable(fusion, values, self.schedule, library, **options)

        with compiling():
            known = self._by_key.get(key) or (_INHERITED.get(key, ()) if self.inherits else ())
            program = next((each for each in known if each.serves(values)), None)
            if program is None:
                if sum(map(len, self._by_key.values())) >= MAX_VARIANTS:
                    raise PastLimit(f"is past the limit of {MAX_VARIANTS} compiled variants")
                # Numbers that have once been equal by chance are not taken for one again.
                program = make(shares_numbers=not known)
                known = (*known, program)
            kernels = program.bind(values)
            self._by_key[key] = known
            if self.inherits:
                _INHERITED[key] = known
                if len(_INHERITED) > MAX_VARIANTS:
                    del _INHERITED[next(iter(_INHERITED))]
        return kernels


def _cupy(device: int, fusion: Fusion) -> ArrayLibrary:
    from fusewright.runtime.cuda.cupy import CupyLibrary

    return CupyLibrary(device, fusion)
