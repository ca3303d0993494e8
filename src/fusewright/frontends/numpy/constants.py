"""The arrays that a function makes of plain numbers, such as `np.array([cos(t), sin(t)])`.

Each is an input of the tape. But a loop cannot take another input in each iteration. So once a
place in the user's code has made a few, its further ones are windows of one input, the *shelf*.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays import Input
from fusewright.frontends.numpy.script import Script
from fusewright.frontends.numpy.tape import Tape, Value
from fusewright.ir.dtypes import Array as NDArray

_MAX_SEPARATE = 2
_SHELF_SIZE = 2**21  # Only the pages that are filled take memory.


class Constants:
    def __init__(self, tape: Tape, script: Script) -> None:
        self._tape, self._script = tape, script
        self._inputs: dict[Hashable, Input] = {}  # Equal arrays are one.
        self._counts = Counter[Hashable]()
        self._shelves: dict[np.dtype[Any], tuple[Value, int]] = {}  # With how much is filled.

    def input(self, array: NDArray) -> Input:
        place = self._tape.site and self._tape.span_of(*self._tape.site)
        if self._counts[place] > _MAX_SEPARATE and array.size:
            return Input(array, "", is_external=False, load=functools.partial(self._shelve, array))
        key = array.dtype, array.shape, array.strides, array.flags.writeable, array.tobytes()
        if key not in self._inputs:
            self._inputs[key] = Input(array, self._script.constant(array), is_external=False)
            self._counts[place] += 1
        return self._inputs[key]

    def _shelve(self, array: NDArray) -> Value:
        tape = self._tape
        shelf, start = self._shelves.get(array.dtype, (None, 0))
        if shelf is None or start + array.size > shelf.shape[0]:
            blank = np.zeros(max(_SHELF_SIZE, array.size), array.dtype)
            shelf, start = tape.input(blank, self._script.constant(blank)), 0
        stop = start + array.size
        tape.arrays[~shelf.ref][start:stop] = array.ravel()
        self._shelves[array.dtype] = shelf, stop
        window = tape.slice(shelf, (range(start, stop),))
        return window if array.ndim == 1 else tape.reshape(window, array.shape)
