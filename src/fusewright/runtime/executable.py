"""A fusion as one native function, which serves every size that meets its assumptions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fusewright import budget
from fusewright.compile.emitting.emitter import emit
from fusewright.compile.emitting.frame import Constant, Python
from fusewright.compile.program.program import symbols_of
from fusewright.compile.program.steps import Launch
from fusewright.ir import Fusion, Scalar
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.fusion import Schedule
from fusewright.ir.core.scalar import words
from fusewright.runtime import engine, timing
from fusewright.runtime.kernels import KernelList
from fusewright.runtime.libraries import NUMPY, ArrayLibrary
from fusewright.runtime.loader import Library, load
from fusewright.runtime.locking import compiling
from fusewright.runtime.native import new_builtin
from fusewright.runtime.objects import object_code
from fusewright.runtime.programs import program_for
from fusewright.runtime.threads import get_num_threads
from fusewright.targets import host_target


class Executable:
    """The arguments are those of `plan`. Only the kernels that the example needs are compiled."""

    def __init__(
        self,
        fusion: Fusion,
        example: Sequence[Any],
        schedule: Schedule | None = None,
        library: ArrayLibrary = NUMPY,
        shares_numbers: bool = True,
    ) -> None:
        self._library, loader = library, library.loader()
        with compiling(), contextlib.closing(loader):
            options = library.target, schedule, shares_numbers, loader.start
            self.program, planned = program_for(fusion, example, *options)
            lowered = library.lower(self.program)
            self._code = code = emit(lowered, host_target())
            budget.spend(budget.CODE_LINE * code.text.count("\n"))
            self._function = _load(code.text)
            families = dict.fromkeys(x.family for x in lowered.steps if isinstance(x, Launch))
            self._lists = {family: KernelList(family, loader) for family in families}
        self._argument_count = len(lowered.inputs)
        self._table = (ctypes.c_int64 * len(table := code.frame.table()))(*table)
        self._record = timing.recorder(planned, code)
        self.serves = self.program.serves

    def bind(self, values: Sequence[Any]) -> Callable[..., list[Any] | None]:
        """Returns `run(numbers, *arrays)`, for calls that are laid out as these arguments are.

        `numbers` is what `pack` gives. It returns the outputs, or None if the program does not
        serve the call, in which case nothing has run. It may raise a `RunFailure`. Several threads
        may call it at once.
        """
        get_num_threads()  # Settles the default, before a launch reads the limit.
        frame, team, wait = self._code.frame, self._library.team, self._library.wait
        header = (
            self._function.address("program"),
            ctypes.addressof(self._table),
            self._argument_count,
            frame.object_count,
            frame.number_words,
            len(frame.constants),
            self._code.clock_count,
            ctypes.addressof(team.limit),
            ctypes.addressof(team.openmp) if team.openmp else 0,
            id(self._record),
            id(wait) if wait else 0,
        )
        all_words = [*header, *(self._word(constant, values) for constant in frame.constants)]
        packed = struct.pack(f"{len(all_words)}q", *all_words)
        return self._library.wrap(
            new_builtin(engine.address("method"), (packed, self, wait)), values
        )

    def _word(self, constant: Constant, values: Sequence[Any]) -> int:
        if isinstance(constant, Python):
            return id(constant.value)
        if isinstance(constant, Scalar):
            return int(symbols_of(self.program.fusion, values)[constant])
        return constant if isinstance(constant, int) else self._lists[constant].address


def pack(fusion: Fusion, values: Sequence[Any]) -> bytes:
    """The words of each scalar among the arguments."""
    pairs: Iterable[tuple[Any, Number]] = zip(fusion.arguments, values, strict=True)
    packed = [word for x, value in pairs if isinstance(x, Scalar) for word in words(value, x.dtype)]
    return struct.pack(f"{len(packed)}q", *packed)


@functools.lru_cache(256)
def _load(text: str) -> Library:
    """The code is often the same for many programs."""
    return load(object_code(text, host_target())[0], ["program"], engine.exports())
