"""A machine that cannot run generated code runs functions uncompiled, and says why once."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime import loader

PROGRAM = """
import ctypes, sys
import llvmlite.binding as llvm
import numpy as np

def refuse(*args, **kwargs):
    raise RuntimeError("not on this system")

{obstacle}

import fusewright as fw

@fw.jit
def update(x):
    x += 1
    return np.sort(-x)

x = np.arange(3)
print(*update(x), *update(x), *fw.jit(lambda x: x * 2)(x), fw.stats().kernel_runs)
fw.set_pool_limit(0)
try:
    fw.jit(lambda x: x * 2, strict=True)(x)
except fw.UnsupportedError as error:
    print(error)
"""

# Linux's PR_SET_MDWE forbids making memory executable, as systemd's MemoryDenyWriteExecute does.
DENY = "if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, [1, 0, 0, 0])): sys.exit(77)"


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        pytest.param(
            DENY,
            "executable memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prctl"),
        ),
        ("llvm.create_lljit_compiler = refuse", "not on this system"),
        ("llvm.get_process_triple = lambda: 's390x-unknown-linux-gnu'", "s390x"),
    ],
    ids=["memory", "linker", "cpu"],
)
def test_nothing_can_be_loaded(obstacle, cause):
    command = [sys.executable, "-c", PROGRAM.format(obstacle=obstacle)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert result.returncode == 0, result.stderr
    values, strict_error = result.stdout.splitlines()
    assert values == "-3 -2 -1 -4 -3 -2 4 6 8 0"
    assert cause in strict_error
    (warning,) = [line for line in result.stderr.splitlines() if "FallbackWarning:" in line]
    assert cause in warning


def test_a_kernel_is_refused_after_others_were_loaded(monkeypatch):
    def refuse(*args):
        raise RuntimeError("out of address space")

    @fw.jit
    def update(x):
        x += 1
        return x * 2

    update(np.zeros(3, np.int8))
    monkeypatch.setattr(loader.llvm.JITLibraryBuilder, "link", refuse)
    x = np.zeros(3)
    with pytest.warns(fw.FallbackWarning, match="out of address space") as caught:
        results = [update(x).tolist() for _ in range(3)]
    assert len(caught) == 1 and results == [[2] * 3, [4] * 3, [6] * 3]


def doubled_sums():
    """Jitted, and compiled for one class of sizes."""
    compiled = fw.jit(lambda x: (x * 2).sum(1), strict=True)
    compiled(np.ones((30, 300)))
    return compiled


def test_a_kernel_for_a_new_class_of_sizes_is_refused(monkeypatch):
    def refuse(*args):
        raise RuntimeError("out of address space")

    compiled, traces = doubled_sums(), fw.stats().traces
    monkeypatch.setattr(loader.llvm.JITLibraryBuilder, "link", refuse)
    with pytest.warns(fw.FallbackWarning, match="out of address space"):
        assert compiled(np.ones((5000, 2))).tolist() == [4] * 5000
    assert fw.stats().traces == traces


def test_a_new_class_of_sizes_near_the_recursion_limit():
    compiled, x = doubled_sums(), np.ones((5000, 2))

    def deep(levels):
        return deep(levels - 1) if levels else compiled(x)

    room = sys.getrecursionlimit() - len(inspect.stack(0))
    assert deep(room - 30).tolist() == [4] * 5000


def test_a_new_class_of_sizes_at_exit():
    program = """
import os, numpy as np, fusewright as fw
class Last:
    compiled, x = staticmethod(fw.jit(lambda x: (x * 2).sum(1))), np.ones((5000, 2))
    def __del__(self, write=os.write):
        write(1, b"%d" % self.compiled(self.x)[-1])
Last.compiled(np.ones((30, 300))).sum()  # NumPy imports what `sum` needs when it is first called.
last = Last()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("4", "")
