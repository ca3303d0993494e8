"""Runs a program in two copies of its world, one with `fw.jit`, and compares what each call did.

This file is copied into each failure's script.
"""

import collections
import contextlib
import functools
import gc
import io
import linecache
import sys
import tempfile
import traceback
import warnings
import weakref
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fusewright as fw

_MOST_FAULTS = 40  # In one sweep. A later call may have many more effects than the first.


class Difference(AssertionError):
    """The compiled function did not do what Python does. The message starts with the kind."""


class Fault(Exception):
    """What an effect is made to raise."""


class Call(NamedTuple):
    size: int
    seed: int
    i: int
    outlier: int | None = None  # An element of each array that fails the program's checks.
    is_aliased: bool = False
    fault: int | None = None  # The effect that raises, counted from 0.


def check(sources, calls, sweeps, jit=None):
    """Raises `Difference`, or returns counts of what happened."""
    tally = collections.Counter()
    with _loaded(sources) as codes:

        def pair():
            return World(codes, _plain), World(codes, jit or fw.jit)

        warm = pair()
        for at, call in enumerate(calls):
            _compare(warm, call, f"call {at}", tally)
        for sweep in sweeps:
            for fault in range(_MOST_FAULTS):
                worlds = warm if sweep == "warm" else pair()
                if _compare(worlds, calls[0]._replace(fault=fault), sweep, tally) <= fault:
                    break
                tally[f"faults in a {sweep} function"] += 1
                _compare(worlds, calls[0], f"after fault {fault}, {sweep}", tally)
    tally["programs, with a kernel"] = int(tally["calls, with a kernel"] > 0)
    return tally


def survey(sources, call):
    """The number of effects of an uncompiled call, and whether it raises."""
    with _loaded(sources) as codes:
        world = World(codes, _plain)
        outcome = world.run(call)
    return world.effects, outcome["exception"] is not None


def _compare(worlds, call, title, tally):
    """Returns the number of effects."""
    plain, compiled = worlds
    expected, before = plain.run(call), fw.stats()
    got, after = compiled.run(call), fw.stats()
    for kind in expected:
        if got[kind] != expected[kind]:
            ours, theirs = _first_difference(got[kind], expected[kind])
            raise Difference(f"{kind}: {ours} where Python has {theirs}, in {title}, {call}")
    tally["calls"] += 1
    tally["calls, that raised"] += expected["exception"] is not None
    tally["calls, with a kernel"] += after.kernel_runs > before.kernel_runs
    tally["calls, with no new trace"] += after.traces == before.traces
    tally["effects"] += plain.effects
    return plain.effects


def _first_difference(ours, theirs):
    if type(ours) is type(theirs) is dict and ours.keys() == theirs.keys():
        key = next(key for key in ours if ours[key] != theirs[key])
        ours, theirs = _first_difference(ours[key], theirs[key])
        return f"{key} > {ours}", theirs
    return ours, theirs


class World:
    """A module that holds the program, and the log of its effects.

    An effect notes its operands, its line and all the state at that moment. So a store that is
    made too early or too late shows, although the state is right in the end.
    """

    def __init__(self, codes, jit):
        self.files = [code.co_filename for code in codes]
        self.random_state = np.random.RandomState(0).get_state()
        self.log, self.watched, self.arguments = [], [], ()
        self.effects, self.fault = 0, None
        self.names = {
            "__name__": "world",
            "jit": jit,
            "Fault": Fault,
            "stream": io.TextIOWrapper(_Sink(self._tap), "ascii", write_through=True),
            "tap": _opaque(self._tap),
            "farewell": _opaque(self._farewell),
            "watch": _opaque(self._watch),
        }
        for code in codes:
            exec(code, self.names)
        self.names["model"] = self.model = self.names["Model"]()

    def run(self, call):
        """What the call did, by kind. The kinds that say most about a cause come first."""
        self._prepare(call)
        result = exception = line = None
        np.random.set_state(self.random_state)
        try:
            result = self.names["program"](*self.arguments, call.i, self.model)
        except Exception as error:
            exception, line = _chain(error), self._lines(traceback.walk_tb(error.__traceback__))
        self.random_state = np.random.get_state()
        outcome = {
            "exception": exception,
            "effects": [tag for tag, _ in self.log],
            "line": line,
            "at an effect": {f"{at} ({tag})": seen for at, (tag, seen) in enumerate(self.log)},
            "result": _picture(result, []),
            "state": self._state(result),
        }
        self.fault = None
        gc.collect(0)  # Now, so that no finalizer of this call runs in the next.
        return outcome

    def _prepare(self, call):
        arrays = np.random.default_rng(call.seed).integers(0, 17, (7, call.size))
        if call.outlier is not None:
            arrays[:, call.size // 2] = call.outlier
        a, b, *others = (row.copy() for row in arrays)
        names, model = self.names, self.model
        if not self.arguments or len(self.arguments[0]) != call.size:
            names["field"], names["table"]["v"], model.m = others[:3]
            model._Base__hidden, model._Model__hidden = others[3:]
        del names["history"][4:]
        self.arguments = a, a if call.is_aliased else b
        self.log, self.watched, self.effects, self.fault = [], [], 0, call.fault

    def _tap(self, tag, value=None, *others, **keywords):
        seen = self._state((value, others, keywords))
        if not isinstance(sys.exception(), GeneratorExit):  # A finalizer belongs to no line.
            seen["line"] = self._lines(reversed(list(traceback.walk_stack(sys._getframe()))))
            seen["being handled"] = _chain(sys.exception())
        self.log.append((tag, seen))
        self.effects += 1
        if self.effects - 1 == self.fault:
            raise Fault(tag)
        return value

    def _farewell(self, tag):
        self.log.append((f"finalizer {tag}", None))

    def _watch(self, array):
        self.watched.append(weakref.ref(array))
        return array

    def _state(self, values):
        names = self.names
        parts = {"values": values, "arguments": self.arguments, "model": vars(self.model)}
        parts |= {name: names[name] for name in ("count", "field", "history", "table")}
        arrays = []
        state = {name: _picture(part, arrays) for name, part in parts.items()}
        state["generators"] = names["rng"].bit_generator.state, np.random.get_state()[2]
        state["arrays alive"] = [each() is not None for each in self.watched]
        return state

    def _lines(self, frames):
        """The innermost line in the world's file, and that in the program's."""
        last = {frame.f_code.co_filename: line for frame, line in frames}
        places = [(file, last[file]) for file in self.files if file in last]
        return [(line, linecache.getline(file, line or 0).strip()) for file, line in places]


class _Sink(io.RawIOBase):
    def __init__(self, tap):
        self.tap = tap

    def writable(self):
        return True

    def write(self, data):
        self.tap(bytes(data).decode())
        return len(data)


def _opaque(function):
    """The same, as a callable that is written in C."""
    return functools.lru_cache(maxsize=0)(function)


def _plain(function):
    return function


def _chain(error):
    if error is None:
        return None
    return type(error).__name__, str(error), _chain(error.__cause__), _chain(error.__context__)


def _picture(value, arrays):
    """Plain data. That of an array says which earlier `arrays` it is, or shares memory with."""
    kind = type(value)
    if kind is np.ndarray:
        same = [at for at, other in enumerate(arrays) if other is value]
        shared = [at for at, other in enumerate(arrays) if np.may_share_memory(other, value)]
        arrays.append(value)
        checksum = zlib.crc32(value.tobytes())
        return f"{value.dtype.str}{value.shape} {checksum:x}, is {same}, overlaps {shared}"
    if kind is dict:
        return {key: _picture(value[key], arrays) for key in sorted(value, key=str)}
    if kind in (list, tuple):
        return {(kind.__name__, at): _picture(item, arrays) for at, item in enumerate(value)}
    if value is None or isinstance(value, int | float | str | slice | np.generic | Exception):
        return repr(value)
    return value.__name__ if kind is type else kind.__name__


@contextlib.contextmanager
def _loaded(sources):
    """The code of each source, from a real file. Meanwhile only reference counts end objects."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(np.random.set_state, np.random.get_state())
        # A fault in a generator that is being finalized has nowhere to go.
        stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = lambda _: None
        stack.callback(gc.enable)
        gc.disable()
        paths = [folder / "world.py", folder / "program.py"]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source, encoding="utf-8")
        yield [compile(path.read_bytes(), str(path), "exec") for path in paths]
