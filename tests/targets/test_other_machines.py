"""Code for machines that the suite may not be running on. It is compiled, and never run."""

import re
import sys

import numpy as np
import pytest

from fusewright.codegen.machine import assembly
from fusewright.compile import Launch, Planner
from fusewright.frontends.numpy import capture
from fusewright.runtime import arrays, launch, pool
from fusewright.runtime.native import native_text
from fusewright.targets import CpuTarget
from tests.conftest import AARCH64
from tests.frontends.compare import from_source, uniform

APPLE = CpuTarget("arm64-apple-macosx11.0.0", "apple-m1", "")
WINDOWS = CpuTarget("x86_64-pc-windows-msvc", "x86-64", "")


def called(text):
    return set(re.findall(r"^\s*(?:bl|callq?)\s+_?(\w+)", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("e = np.exp(x - x.max(1, keepdims=True)); e / e.sum(1, keepdims=True)", np.float32),
        ("np.sin(x) * np.log(x) ** x, np.floor(x) % 3", np.float64),
        ("np.tanh(x.T.copy()), x.argmax(0)", np.float32),
        ("x[i] // 3 + (x[i] << 2), x.sum(0)", np.int8),
        ("(x * x).mean(1)", np.float16),
        ("np.exp(x) / x", np.complex64),
    ],
)
def test_kernels_are_vector_code_on_aarch64(source, dtype):
    args = uniform(70, 90).astype(dtype), None, np.arange(5)
    fusion, values, _ = capture(from_source(source), args, {})
    steps = Planner(fusion, AARCH64, None, values).plan(values).steps
    texts = [assembly(step.kernel.code.text, AARCH64) for step in steps if type(step) is Launch]
    assert texts
    for text in texts:
        assert re.search(r"\bv\d+\.(16b|8h|4s|2d)\b", text)
        # A compiler's support library, whose names start so, need not be in a Python process.
        assert not re.search(r"\bbl\s+__", text)


@pytest.mark.skipif(sys.platform == "win32", reason="the POSIX clock's number is not known there")
@pytest.mark.parametrize(
    ("platform", "target", "expected"),
    [
        ("linux", AARCH64, {"clock_gettime", "sched_yield"}),
        ("darwin", APPLE, {"clock_gettime", "sched_yield"}),
        (
            "win32",
            WINDOWS,
            {"QueryPerformanceCounter", "QueryPerformanceFrequency", "SwitchToThread"},
        ),
    ],
)
def test_the_runtime_asks_each_system_only_for_what_it_has(platform, target, expected):
    for text, wanted in [
        (pool.source(platform), {"fegetenv", "fesetenv", *expected}),
        (launch.source(platform), {"take_block", "give_block", *expected}),
        (native_text(["routine.ll"]), set()),
        (native_text(["arrays.ll"], arrays._CONSTANTS), {"memcmp"}),
    ]:
        declared = set(re.findall(r"^declare .*@(\w+)\(", text, re.MULTILINE))
        assert {name for name in declared if not name.startswith("Py")} == wanted
        assert wanted <= called(assembly(text, target))
