"""`x[mask]`, put off for as long as possible.

An elementwise op commutes with a selection. So in `z[m] = z[m] ** 2 + c[m]` each op is recorded on
the whole arrays, and the assignment is a `where`. Only a selection that is used in some other way
is really made. The ops that led to it are then recorded again, on the selected
elements alone, and those on the whole arrays are dead code.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import compaction
from fusewright.frontends.numpy.library.operands import is_number
from fusewright.frontends.numpy.library.registry import Recorder
from fusewright.frontends.numpy.record.journal import Site, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import kind_of

_MAX_CHEAP = 12


@dataclasses.dataclass(slots=True, eq=False)
class Pending:
    """The elements of `whole` where `mask` holds."""

    whole: Value
    mask: Value
    recorder: Recorder | None = None
    """What gave `whole`, if that was computed from other selections."""
    operands: Sequence[Any] = ()
    site: Site = None
    made: Value | None = None
    serial: int = dataclasses.field(default_factory=itertools.count().__next__)

    @property
    def is_cheap(self) -> bool:
        """Whether `whole` takes few ops, which could not go by elements that are at hand."""
        chain = [self]
        for each in chain:
            if each.made or len(chain) > _MAX_CHEAP:
                return False
            chain += (x for x in each.operands if type(x) is Pending)
        return True

    def make(self, trace: Trace) -> Value:
        tape, site = trace.tape, trace.tape.site
        needed, seen = [self], {self}
        for each in needed:
            sources = [x for x in each.operands if type(x) is Pending and not each.made]
            needed += [x for x in dict.fromkeys(sources) if x not in seen]
            seen.update(sources)
        # The selections come first, and then the rest in their old order.
        needed.sort(key=lambda x: (x.recorder is not None, x.serial))
        for each in (x for x in needed if not x.made):
            if each.recorder:
                tape.site = each.site
                given = [
                    Array.of(x.made) if type(x) is Pending and x.made else x for x in each.operands
                ]
                each.made = each.recorder(trace, *given).read(tape)
            elif compaction.is_worth_counting(trace, each.whole.shape):
                each.made = compaction.compress(trace, each.mask, each.whole)
            else:
                given = [Array.of(each.whole), Array.of(each.mask)]
                each.made = host.probe(trace, operator.getitem, "getitem", given, {}).read(tape)
        tape.site = site
        assert self.made is not None
        return self.made


class Selection(Array):
    """It has none of an `Array`'s fields, and becomes a plain one when any is asked for."""

    __slots__ = ()

    def __init__(self, trace: Trace, pending: Pending) -> None:
        self.proxy = None
        trace.selections[self] = pending
        self.origin = trace  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        trace: Any = self.origin
        try:
            made = Array.of(trace.selections[self].make(trace))
        except Abandon as signal:
            raise trace.abandon(signal) from None
        del trace.selections[self]
        made.proxy = self.proxy
        self.__class__ = Array  # type: ignore[assignment]
        for field in dataclasses.fields(Array):
            setattr(self, field.name, getattr(made, field.name))
        return getattr(self, name)


def select(trace: Trace, x: Any, mask: Any) -> Selection | None:
    if not _is_mask_of(mask, x):
        return None
    return Selection(trace, Pending(x.read(trace.tape), mask.read(trace.tape)))


def assign(trace: Trace, x: Any, mask: Any, source: Any) -> bool:
    """Record `x[mask] = source`, if that is a selection by the same mask."""
    if type(source) is not Selection or not _is_mask_of(mask, x):
        return False
    tape, pending = trace.tape, trace.selections[source]
    whole, chosen = pending.whole, pending.mask
    if not tape.are_equal(chosen, mask.read(tape)) or not np.can_cast(
        whole.dtype, x.dtype, "same_kind"
    ):
        return False
    x.write_where(tape, chosen, whole)
    return True


def apply(trace: Trace, recorder: Recorder, operands: Sequence[Any]) -> Array | None:
    """Record an elementwise op if its operands are single numbers and selections by one mask."""
    pending = [trace.selections[x] for x in operands if type(x) is Selection]
    others = [x for x in operands if type(x) is not Selection]
    are_single = all(is_number(x) or (type(x) is Array and x.shape in ((), (1,))) for x in others)
    if not pending or not are_single:
        return None
    tape, mask = trace.tape, pending[0].mask
    if not all(tape.are_equal(mask, other.mask) for other in pending):
        return None
    sources = [trace.selections[x] if type(x) is Selection else _kept(trace, x) for x in operands]
    wholes = [Array.of(x.whole) if type(x) is Pending else x for x in sources]
    result = recorder(trace, *wholes)
    derived = Pending(result.read(tape), mask, recorder, sources, tape.site)
    if result is not wholes[0]:
        return Selection(trace, derived)
    trace.selections[operands[0]] = derived  # An operator in place gives its first operand.
    return cast(Array, operands[0])


def _kept(trace: Trace, x: Any) -> Any:
    """An array may be written before the op is recorded again."""
    return Array.of(x.read(trace.tape)) if type(x) is Array and not x.is_scalar else x


def _is_mask_of(mask: Any, x: Any) -> bool:
    are_arrays = type(mask) is Array and type(x) is Array and kind_of(x.dtype) in "biufc"
    return are_arrays and mask.dtype == bool and mask.ndim > 0 and mask.shape == x.shape
