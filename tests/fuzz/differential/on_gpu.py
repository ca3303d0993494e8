"""A `jit` whose numbers come from a GPU.

CuPy has no scalars and no read-only arrays, and a GPU raises no `IndexError`. So the CPU's compiled
function says what is raised and how the results lie, and the GPU's then replaces every element.
"""

import contextlib
import warnings

import numpy as np

import fusewright as fw
from tests.cuda.gpus import emulated, memory_under


def jit_on(program, gpu=None):
    """With no `gpu`, each call has an emulator of its own."""
    on_cpu, fallbacks = fw.jit(program), []

    def call(*arguments):
        arrays = [x for x in arguments if isinstance(x, np.ndarray)]
        memories = list(map(memory_under, arrays))
        before = [memory.copy() for memory in memories]
        with warnings.catch_warnings(record=True) as caught:
            results = on_cpu(*arguments)
        for warning in caught:
            warnings.warn(warning.message, stacklevel=1)
        fallbacks.extend(caught)
        if fallbacks or any(x.ctypes.data % x.itemsize for x in arrays):
            return results
        for memory, old in zip(memories, before, strict=True):
            memory[:] = old
        with contextlib.nullcontext(gpu) if gpu else emulated() as device:
            return _with_elements(results, device.jit(program)(*arguments))

    return call


def _with_elements(model, found):
    if isinstance(model, dict):
        return {key: _with_elements(model[key], found[key]) for key in model}
    if isinstance(model, tuple | list):
        return type(model)(_with_elements(*pair) for pair in zip(model, found, strict=True))
    if not isinstance(model, np.ndarray):
        return found
    assert (model.shape, model.dtype) == (np.shape(found), found.dtype)
    memory = memory_under(model)
    offset = model.ctypes.data - memory.ctypes.data if model.size else 0
    np.ndarray(model.shape, model.dtype, memory, offset, model.strides)[...] = found
    return model
