"""Calls of the classes that a clone holds as they are: `np.float32(x)`, `np.ndarray(shape)`.

`is`, `match` and NumPy itself need the real class, whose constructor cannot give a proxy. So where
the clone reads such a class only to call it, it gets the class's recorder instead.
"""

from __future__ import annotations

import collections
import dis
import functools
import itertools
from types import CodeType, FrameType
from typing import Any

from fusewright.frontends.numpy import library, proxies
from fusewright.frontends.numpy.abandon import CLONE_MARK
from fusewright.frontends.numpy.trace import Trace

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_READS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_METHOD")


def is_recorded_class(value: object) -> bool:
    return type(value) is type and id(value) in library.FUNCTIONS


def as_read_by(frame: FrameType, value: Any, trace: Trace) -> Any:
    """What to give `frame`, which is reading `value` from a global or an attribute."""
    is_clone = is_recorded_class(value) and CLONE_MARK in frame.f_globals
    if is_clone and frame.f_lasti in _callee_offsets(frame.f_code):
        return functools.partial(_construct, trace, value)
    return value


def _construct(trace: Trace, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    if kind is float and not any(issubclass(type(x), proxies.Proxy) for x in args):
        return float(*args, **kwargs)  # It takes text, and any object that has `__float__`.
    return proxies.invoke(trace, library.FUNCTIONS[id(kind)], *args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _callee_offsets(code: CodeType) -> frozenset[int]:
    """Those of the reads whose value is called at once.

    In the source, a callee is the longest expression that starts with the call and ends before it.
    With `-X no_debug_ranges` there are no columns, and none is found.
    """
    spans = collections.defaultdict(list)
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        at = instruction.positions
        if at and None not in at:
            offsets = range(instruction.offset, following.offset)
            end: Any = at.end_lineno, at.end_col_offset
            spans[at.lineno, at.col_offset].append((end, instruction.opname, offsets))
    found: set[int] = set()
    for group in spans.values():
        for call_end in {end for end, opname, _ in group if opname in _CALLS}:
            callee_end = max((end for end, _, _ in group if end < call_end), default=None)
            for end, opname, offsets in group:
                if end == callee_end and opname in _READS:
                    found.update(offsets)
    return frozenset(found)
