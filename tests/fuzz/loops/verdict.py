"""Runs a loop program in two copies of its world, one with `fw.jit`, and compares all of both."""

import collections
import contextlib
import hashlib
import inspect
import io
import itertools
import linecache
import math
import traceback
import warnings
from unittest import mock

import numpy as np

import fusewright as fw
from fusewright.frontends.numpy.library import python_numbers
from fusewright.frontends.numpy.loops import site
from tests.fuzz.loops import arguments, world
from tests.fuzz.tally import counted

_WORLD = compile(inspect.getsource(world), world.__file__, "exec")
_INEXACT = """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 hypot lgamma log
    log10 log1p log2 pow sin sinh tan tanh
"""
_ROUNDED = tuple(getattr(math, name) for name in _INEXACT.split())
_WATCHED = 20  # Effects at which all arguments are compared, and arrays checked for overlap.


class Difference(AssertionError):
    """The compiled function did not do what Python does. The message starts with the kind."""


def check(source, calls, jit=fw.jit):
    """Raises `Difference`, or returns counts of what happened."""
    try:
        return _compare(source, calls, jit)
    except Difference:
        if "math." not in source:
            raise
        # Outside of native loops, `math.cos(x[0])` is part of a kernel and has a kernel's rounding.
        with mock.patch.object(python_numbers, "_HOSTED", python_numbers._HOSTED + _ROUNDED):
            tally = _compare(source, calls, jit)
    tally["programs, that differ only by `math` in a kernel"] += 1
    return tally


def _compare(source, calls, jit):
    tally = collections.Counter()
    with quiet(), mock.patch.object(site, "FAULTS", ()):
        plain, compiled = Run(source), Run(source)
        compiled.function = counted(tally, jit(compiled.function))
        for at, call in enumerate(calls):
            expected, before = plain.observe(call), fw.stats().kernel_runs
            got = compiled.observe(call)
            tally["calls"] += 1
            tally["calls, that raised"] += plain.error is not None
            tally["calls, that ran a kernel"] += fw.stats().kernel_runs > before
            for kind in expected:
                if found := _difference(got[kind], expected[kind]):
                    raise Difference(f"{kind}: call {at}, {found}")
    tally["programs, that ran a kernel"] = int(tally["calls, that ran a kernel"] > 0)
    return tally


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


class Run:
    """A program in a world of its own. `tree` is run in place of the source, if it is given."""

    def __init__(self, source, tree=None):
        self.file = f"<loop program {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
        linecache.cache[self.file] = len(source), None, (source + "\n").splitlines(True), self.file
        self.world = {"__name__": "world", "log": self._log}
        exec(_WORLD, self.world)
        exec(compile(tree or source, self.file, "exec"), self.world)
        self.function = self.world["program"]
        self._parameters = list(inspect.signature(self.function).parameters)
        self.result = self.error = None

    def call(self, call):
        values = {"array": arguments.array, "indices": arguments.indices}
        exec(f"global SCALE, LIMIT\n{call}", self.world, values)
        self.given = {name: values[name] for name in self._parameters}
        self.result, self.error, self._stream, self._effects = None, None, io.StringIO(), []
        try:
            self.result = self.function(*self.given.values())
        except Exception as error:
            self.error = error

    def observe(self, call):
        """All that there is to see of a call, as pairs of a path and a value, by kind."""
        earlier = self.result
        self.call(call)
        picture = _Picture()
        state = {name: self.world[name] for name in ("COUNT", "PRIMES", "LOOKUP")}
        given = picture.of(self.given)  # First, so that a result is told by the argument it is.
        under = {
            f"the memory under {name}": value.base.view(value.dtype)
            for name, value in self.given.items()
            if getattr(value, "base", None) is not None
        }
        return {
            "raising": [("the exception", self.error and _described(self.error))],
            "line": [("the line", self.error and self._line())],
            "effects": self._effects,
            "result": picture.of({"result": self.result}),
            "arguments": given + _Picture().of(under),
            "globals": picture.of(state | {"state": vars(self.world["state"])}),
            "earlier result": _Picture().of({"result": earlier}),
        }

    def _log(self, *values):
        at = self._stream.tell()
        self._stream.write(".")  # No compiler can make this effect its own.
        given = self.given if at < _WATCHED else {}
        seen = _Picture().of({"values": values} | given)
        self._effects += [(f"at effect {at}, {path}", value) for path, value in seen]

    def _line(self):
        frames = traceback.walk_tb(self.error.__traceback__)
        places = [(frame.f_code.co_filename, line) for frame, line in frames]
        ours = [place for place in places if place[0] in (self.file, world.__file__)]
        return [f"{line}: {linecache.getline(file, line).strip()}" for file, line in ours[-1:]]


class _Picture:
    """Flattens values. An object that is met again, or its memory, is given by its first path."""

    def __init__(self):
        self._paths, self._arrays = {}, []

    def of(self, values):
        return [pair for name, value in values.items() for pair in self._parts(name, value)]

    def _parts(self, path, value):
        kind = type(value)
        if kind in (list, dict, np.ndarray):
            if id(value) in self._paths:
                yield path, f"the object {self._paths[id(value)]}"
                return
            self._paths[id(value)] = path
        if kind is np.ndarray:
            access = "" if value.flags.writeable else "read-only "
            yield path, f"{access}{value.dtype} array of {value.shape}{self._overlap(path, value)}"
            yield path, value.copy()
        elif kind in (list, tuple, dict):
            yield path, f"{kind.__name__} of {len(value)}"
            for key, item in value.items() if kind is dict else enumerate(value):
                yield from self._parts(f"{path}[{key!r}]", item)
        else:
            yield (
                path,
                f"{kind.__name__} {value!r}",
            )  # A repr has every bit, but for those of a NaN.

    def _overlap(self, path, array):
        for name, other in self._arrays:
            if np.shares_memory(array, other):
                steps = [step for step, n in zip(array.strides, array.shape, strict=True) if n > 1]
                return f", at byte {array.ctypes.data - other.ctypes.data} of {name} by {steps}"
        if len(self._arrays) < _WATCHED:
            self._arrays.append((path, array))
        return ""


def _described(error):
    return f"{type(error).__name__}: {error}"


def _difference(got, expected):
    pairs = itertools.zip_longest(got, expected, fillvalue=("the end", "nothing"))
    for (path, ours), (other, theirs) in pairs:
        if path != other:
            return f"{path} is {ours} where Python has {other}, {theirs}"
        if isinstance(theirs, np.ndarray):
            if len(places := np.argwhere(_differs(ours, theirs))):
                at = tuple(places[0].tolist())
                count = f"{len(places)} of {theirs.size} differ"
                return f"{path}{list(at)} is {ours[at]!r} where Python has {theirs[at]!r} ({count})"
        elif ours != theirs:
            return f"{path} is {ours} where Python has {theirs}"
    return None


def _differs(ours, theirs):
    if theirs.dtype.kind == "c":
        return _differs(ours.real, theirs.real) | _differs(ours.imag, theirs.imag)
    if theirs.dtype.kind == "f":
        is_same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
        return ~(is_same | np.isnan(ours) & np.isnan(theirs))
    return ours != theirs
