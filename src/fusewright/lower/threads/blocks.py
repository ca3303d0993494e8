"""The shape of a phase's block of threads.

A block is a row of threads, and each of the three `THREAD` axes is a field of bits in a thread's
number. With 64 along x and 4 along y, x is bits 0 to 5 and y is bits 6 and 7. The five lowest bits
tell the threads of one warp apart.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from fusewright.analysis.poly import THREAD_NUMBER, ZERO, Poly, Variable
from fusewright.errors import ScheduleError
from fusewright.ir import Parallel
from fusewright.lower.statements import Statement
from fusewright.targets.cuda import MAX_THREADS, WARP

_AXES = Parallel.THREAD_X, Parallel.THREAD_Y, Parallel.THREAD_Z


class ThreadBlock:
    def __init__(self, statements: Sequence[Statement]) -> None:
        widths = dict.fromkeys(_AXES, 0)
        for statement in statements:
            for parallel, variable in statement.threads.items():
                width = ((variable.extent.constant or 1) - 1).bit_length()
                widths[parallel] = max(widths[parallel], width)
        widths[Parallel.THREAD_X] += max(int(math.log2(WARP)) - sum(widths.values()), 0)
        self.bits: dict[Parallel, range] = {}
        """Those of each axis that has more than one thread."""
        self.width = 0
        for parallel, width in widths.items():
            if width:
                self.bits[parallel] = range(self.width, self.width + width)
                self.width += width
        if 2**self.width > MAX_THREADS:
            names = ", ".join(dict.fromkeys(x.tensor.name for x in statements if x.threads))
            shape = " x ".join(str(2**width) for width in widths.values())
            raise ScheduleError(
                f"the thread axes of {names}, each rounded up to a power of two, make a block of "
                f"{shape} threads. The most is {MAX_THREADS}"
            )
        self.thread = Variable.of(THREAD_NUMBER, 2**self.width)

    def field(self, bits: Iterable[int]) -> Poly:
        """The number that these bits of the thread's own make, lowest first."""

        def above(bit: int) -> Poly:
            return Poly.of(self.thread) // Poly.of(2**bit) if bit < self.width else ZERO

        places = enumerate(bits)
        return sum(((above(bit) - above(bit + 1) * 2) * 2**at for at, bit in places), ZERO)

    def along(self, parallel: Parallel) -> Poly:
        return self.field(self.bits.get(parallel, ()))

    def guards(self, statement: Statement) -> dict[Variable, Poly]:
        """For each of its thread axes that is shorter than the block's, the guard."""
        return {
            variable: variable.extent - 1 - Poly.of(variable)
            for parallel, variable in statement.threads.items()
            if variable.extent.constant != 2 ** len(self.bits.get(parallel, ()))
        }
