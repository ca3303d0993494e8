"""Single random numbers, drawn from NumPy's generators by its C API. The stream is the same.

A draw takes no lock. The loop keeps the GIL, so no other thread can start to use the generator. It
waits once for any that is using it, and again whenever it has let other threads run.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import names
from fusewright.frontends.numpy.loops.flow import Flow
from fusewright.frontends.numpy.loops.objects import boxing, containers
from fusewright.frontends.numpy.loops.scalars import arithmetic, floats, numpys
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, number
from fusewright.frontends.numpy.loops.values import Number, Object, Value
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE, INT, Expr
from fusewright.runtime import structs

_LIMIT = 2**62


@functools.cache
def _address(name: str) -> np.ndarray[Any, Any]:
    """Of one of the distributions that NumPy exports. Code reads it from this array."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return np.array([ctypes.cast(getattr(library, name), ctypes.c_void_p).value])


class _Draw:
    def __init__(self, w: Flow, generator: Object) -> None:
        self.w, self.is_legacy = w, generator.kind is np.random.RandomState
        self._bits = self._member(
            generator, "_bit_generator" if self.is_legacy else "bit_generator"
        )

    def _member(self, owner: Object, name: str) -> Object:
        found = names.member(self.w, owner, name)
        assert isinstance(found, Object)
        return found

    def _state(self) -> Expr:
        """This is the effect, so all checks come before it."""
        w, lock = self.w, self._member(self._bits, "lock")
        state = w.field(self._member(self._bits, "capsule").pointer + structs.CAPSULE_POINTER)
        containers.rely_on_gil(w)
        w.effect()
        with w.when(~ex.equal(w.read(w.generator), state), usually=False):
            for name in ("acquire", "release"):
                boxing.call(w, self._member(lock, name).pointer, [])
            w.write(w.generator, state)
        return state

    def _function(self, name: str) -> Expr:
        return self.w.field(self.w.field(ex.address_of(_address(name)) + structs.ARRAY_DATA))

    def _real(self, name: str | None, *parameters: Expr) -> Expr:
        """With no `name`, a uniform one."""
        w, state = self.w, self._state()
        callee = (
            (self._function(name), state)
            if name
            else (
                w.field(state + structs.BITGEN_NEXT_DOUBLE),
                w.field(state + structs.BITGEN_STATE),
            )
        )
        words = [*(ex.make("bitcast", INT, x) for x in parameters), ex.ZERO, ex.ZERO]
        return ex.make("bitcast", DOUBLE, w.call("draw_double", *callee, *words[:2]))

    def _doubles(self, given: tuple[Value, ...], *defaults: float) -> list[Expr]:
        convert = functools.partial(numpys.converted, self.w, dtype=DOUBLE)
        found = [arithmetic.as_dtype(self.w, x, convert) for x in given]
        return found + [ex.constant(x, DOUBLE) for x in defaults[len(found) :]]

    def random(self) -> Value:
        return number(self._real(None), float)

    def uniform(self, *given: Value) -> Value:
        low, high = self._doubles(given, 0.0, 1.0)
        self.w.check(floats.is_finite(width := floats.subtract(high, low)) & (low < high))
        return number(self._real("random_uniform", low, width), float)

    def exponential(self, *given: Value) -> Value:
        (scale,) = self._doubles(given, 1.0)
        self.w.check(scale > 0)
        if not self.is_legacy:
            return number(self._real("random_exponential", scale), float)
        logarithm = floats.libm("log", floats.subtract(ex.like(scale, 1), self._real(None)))
        return number(scale * ex.apply("negative", logarithm), float)

    def standard_normal(self) -> Value:
        return number(self._real("random_standard_normal"), float)

    def normal(self, *given: Value) -> Value:
        mean, scale = self._doubles(given, 0.0, 1.0)
        self.w.check(ex.make("bitcast", INT, scale) >= 0)
        return number(self._real("random_normal", mean, scale), float)

    def integers(self, *given: Value) -> Value:
        w, limit = self.w, 2**31 - 1 if self.is_legacy else _LIMIT  # A C `long` may be short.
        *start, stop = (w.within(arithmetic.as_index(w, x), -limit, limit - 1) for x in given)
        low = start[0] if start else ex.ZERO
        w.check(low < stop)
        function = self._function("random_bounded_uint64_fill")
        drawn = w.call("draw_integer", function, self._state(), low, stop - low - 1, self.is_legacy)
        return number(ex.bounded(drawn, low.low, stop.high - 1), int if self.is_legacy else None)


# The method for each of NumPy's, and the numbers of arguments with which it gives a single number.
_Table = dict[str, tuple[Callable[..., Value], tuple[int, ...]]]
_BOTH: _Table = {
    "random": (_Draw.random, (0,)),
    "uniform": (_Draw.uniform, (0, 1, 2)),
    "exponential": (_Draw.exponential, (0, 1)),
}
_METHODS: dict[type, _Table] = {
    np.random.Generator: {
        **_BOTH,
        "standard_normal": (_Draw.standard_normal, (0,)),
        "normal": (_Draw.normal, (0, 1, 2)),
        "integers": (_Draw.integers, (1, 2)),
    },
    np.random.RandomState: {
        **_BOTH,
        "rand": _BOTH["random"],
        "random_sample": _BOTH["random"],
        "randint": (_Draw.integers, (1, 2)),
    },
}


def draw(w: Flow, generator: Value, name: str, args: list[Value]) -> Value | None:
    """None if NumPy's own method has to be called."""
    if not isinstance(generator, Object) or name not in _METHODS.get(generator.kind, ()):
        return None
    method, counts = _METHODS[generator.kind][name]
    letters = "i" if method is _Draw.integers else "if"
    is_plain = all(
        isinstance(x, Number) and all(DTYPES[k].kind in letters and k is not str for k in x.kinds)
        for x in args
    )
    return method(_Draw(w, generator), *args) if is_plain and len(args) in counts else None
