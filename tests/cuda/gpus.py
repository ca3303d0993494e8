"""A GPU for the tests: the emulator, or with `--gpu` a real one."""

import contextlib
import ctypes
import functools
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime.cuda import driver as calls
from fusewright.runtime.cuda.cupy import CupyLibrary
from fusewright.runtime.executable import Executable
from fusewright.runtime.shadows import shadow_of


class Gpu:
    def __init__(self, cupy, driver=None):
        self.cupy, self.driver = cupy, driver

    def run(self, function, *arguments):
        """Call a function on copies of the memory under some ndarrays, and copy it back."""
        memories = {}

        def put(x):
            if not isinstance(x, np.ndarray):
                return x
            low = (host := memory_under(x)).ctypes.data
            if low not in memories:
                memories[low] = host, self.cupy.asarray(host)
            start = memories[low][1].data + (x.ctypes.data - low if x.size else 0)
            return self.cupy.ndarray(x.shape, x.dtype, start, x.strides)

        results = self.fetch(function(*map(put, arguments)))
        for host, device in memories.values():
            host[:] = device.get()
        return results

    def jit(self, function, **options):
        """As `fw.jit`, for ndarrays that are to be on the GPU."""
        return functools.partial(self.run, fw.jit(function, strict=True, **options))

    def fetch(self, tree):
        if type(tree) in (tuple, list):
            return type(tree)(map(self.fetch, tree))
        if type(tree) is dict:
            return {key: self.fetch(value) for key, value in tree.items()}
        return tree.get()[()] if isinstance(tree, self.cupy.ndarray) else tree


def memory_under(array):
    """The bytes of the last ndarray among its bases."""
    owner = base = array
    while (base := getattr(base, "base", None)) is not None:
        owner = base if isinstance(base, np.ndarray) else owner
    low, high = np.lib.array_utils.byte_bounds(owner)
    return np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)


@contextlib.contextmanager
def emulated(**attributes):
    """An H100, but for these attributes. Every module that it has loaded must also assemble."""
    from tests.cuda.emulator.cupy import make_cupy
    from tests.cuda.emulator.driver import Driver

    driver = Driver(**attributes)
    with pytest.MonkeyPatch.context() as patch:
        driver.install(patch)
        patch.setitem(sys.modules, "cupy", cupy := make_cupy(driver))
        forget_the_driver()
        try:
            yield Gpu(cupy, driver)
        finally:
            forget_the_driver()
    for text in driver.texts:
        assemble(text, "-O0")


def forget_the_driver():
    calls.gpu_numbered.cache_clear()
    calls._driver.cache_clear()


def assemble(ptx, *options):
    """What `ptxas` reports of a module, for the GPU that it names."""
    target = ptx.partition(".target ")[2].split()[0]
    with tempfile.TemporaryDirectory() as folder:
        with open(source := f"{folder}/kernel.ptx", "w") as file:
            file.write(ptx)
        command = [_ptxas(), "-v", f"-arch={target}", *options, source, "-o", f"{folder}/kernel"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stderr


@functools.cache
def _ptxas():
    return shutil.which("ptxas") or next(
        file.locate()
        for file in importlib.metadata.files("nvidia-cuda-nvcc-cu12")
        if file.stem == "ptxas"
    )


def run_fusion(fusion, arrays):
    """Its outputs, for some CuPy arrays."""
    shadows = list(map(shadow_of, arrays))
    return Executable(fusion, shadows, library=CupyLibrary(0, fusion)).bind(shadows)(b"", *arrays)
