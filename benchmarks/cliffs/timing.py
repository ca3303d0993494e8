"""Times a draw against its uncompiled code, and against the machine."""

import functools
import math
import time
import warnings
from typing import NamedTuple

import numpy as np

import fusewright as fw
from benchmarks.cliffs import draws

LEAST_SECONDS = 20e-6
"""A draw that is quicker than this uncompiled is passed over."""

_TURNS, _MORE_TURNS, _SECONDS_OF_A_TURN = 2, 3, 0.004
_SPINNING_SECONDS = {"numpy": 0.06, "torch": 0.0}
"""How long BLAS keeps its threads busy after a product. Under PyTorch we use its own threads."""
_TOLERANCES = {8: 1e-6, 4: 2e-3, 2: 0.1}


class Times(NamedTuple):
    plain: float
    compiled: float
    entry: float
    """What `torch.compile` costs a call with any back end."""
    roofline: float
    agrees: bool

    @property
    def speed(self):
        return (self.plain + self.entry) / self.compiled


class Contest:
    """Made while other processes work, and timed while none does."""

    def __init__(self, given):
        self.given, self._program = given, draws.build(given)
        function, twin = self._program.function(), draws.build(given)
        self._plain = functools.partial(function, *self._program.arguments)
        self._compiled = functools.partial(_compile(function, given.library), *twin.arguments)
        with warnings.catch_warnings(action="ignore"):
            want, got = self._plain(), self._compiled()
        self._bytes = sum(getattr(x, "nbytes", 0) for x in (want, *self._program.arguments))
        narrowest = min(_width(x) for x in (want, *twin.arguments))
        self.agrees = _agree(got, want, _TOLERANCES[narrowest])

    def times(self):
        """One that seems to lose gets more turns, since noise only ever adds time."""
        library, flops = self.given.library, self._program.flops
        entry, plain, compiled = _entry_seconds(library), math.inf, math.inf
        with warnings.catch_warnings(action="ignore"):
            for turn in range(_TURNS + _MORE_TURNS):
                if turn < _TURNS or plain + entry < compiled:
                    compiled = min(compiled, best_seconds(self._compiled))
                    plain = min(plain, best_seconds(self._plain))
                    time.sleep(_SPINNING_SECONDS[library] * bool(flops))
        width = _width(self._program.arguments[0])
        roofline = max(_copy_seconds(self._bytes), flops * _flop_seconds() * max(width / 4, 1))
        return Times(plain, compiled, entry, roofline, self.agrees)


def is_long_enough(program):
    with warnings.catch_warnings(action="ignore"):
        run = functools.partial(program.function(), *program.arguments)
        return best_seconds(run, 0) >= LEAST_SECONDS


def best_seconds(run, seconds=_SECONDS_OF_A_TURN):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _compile(function, library, backend="fusewright"):
    if library == "numpy":
        return fw.jit(function)
    import torch

    return torch.compile(function, backend=backend, dynamic=False)


@functools.cache
def _entry_seconds(library):
    """The time that Dynamo and AOTAutograd add to a tiny op."""
    if library == "numpy":
        return 0.0
    import torch

    x, compiled = torch.ones(1), _compile(lambda x: -x, library, "aot_eager")
    return best_seconds(lambda: compiled(x), 0.05) - best_seconds(lambda: -x)


def _copy_seconds(size):
    """To read half of these bytes and write the rest, on all cores, as fast as at the next size."""
    rounded = 4 ** max(round(math.log(size, 4)), 8)
    return _copy_of(rounded) * size / rounded


@functools.cache
def _copy_of(size):
    source, target = np.ones((2, size // 8), np.float32)
    copy = fw.jit(lambda x, y: np.negative(x, out=y))
    return best_seconds(lambda: copy(source, target), 0.02)


@functools.cache
def _flop_seconds():
    """In float32, by NumPy's BLAS."""
    x, y = np.ones((2, 1024, 1024), np.float32)
    seconds = best_seconds(lambda: x @ y, 0.1) / (2 * 1024**3)
    time.sleep(_SPINNING_SECONDS["numpy"])
    return seconds


def _width(x):
    """The bytes in a float. Anything else is as exact as the widest."""
    return x.dtype.itemsize if "float" in str(getattr(x, "dtype", "")) else 8


def _agree(got, want, tolerance):
    """A last bit can change a comparison or a position, so a few elements may differ."""
    got, want = (np.asarray(x.double() if hasattr(x, "double") else x, float) for x in (got, want))
    if got.shape != want.shape:
        return False
    if np.array_equal(got, want):
        return True
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True).mean() > 0.99
