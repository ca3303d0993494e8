"""Code for machines that the suite may not be running on. It is compiled, and never run."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from fusewright.codegen.machine import assembly
from fusewright.frontends.numpy import capture
from fusewright.runtime import arrays, engine, pool
from fusewright.runtime.native import native_text
from fusewright.targets import CpuTarget, cpu_target
from tests.conftest import AARCH64
from tests.frontends.compare import from_source, uniform
from tests.ir.fusions import launches

APPLE = CpuTarget("arm64-apple-macosx11.0.0", "apple-m1", "")
WINDOWS = CpuTarget("x86_64-pc-windows-msvc", "x86-64", "")


def kernels(source, args, target):
    fusion, values, _ = capture(from_source(source), args, {})
    return [assembly(step.kernel.code.text, target) for step in launches(fusion, values, target)]


def called(text):
    """For Windows, a call's address is first put in a register."""
    return set(re.findall(r"^\s*(?:bl\s+_?|movabsq\s+\$)([A-Za-z_]\w*)", text, re.MULTILINE))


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
    texts = kernels(source, (uniform(70, 90).astype(dtype), None, np.arange(5)), AARCH64)
    assert texts
    for text in texts:
        assert re.search(r"\bv\d+\.(16b|8h|4s|2d)\b", text)
        # A compiler's support library, whose names start so, need not be in a Python process.
        assert not re.search(r"\bbl\s+__", text)


@pytest.mark.parametrize(
    "target", [APPLE, *(replace(AARCH64, cpu=x) for x in ("neoverse-n1", "neoverse-v2"))], ids=str
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matmul_keeps_24_totals_in_neon_registers(target, dtype):
    (text,) = kernels("np.maximum(x @ x, 0)", (np.ones((512, 512), dtype), None, None), target)
    blocks = re.split(r"^\S+:|^\s+b\S*\s+\.?LBB.*", text, flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count("fmla"))  # The others are for ragged edges.
    assert len(set(re.findall(r"fmla\S*\s+(v\d+)", loop))) == 24
    assert not re.search(r"\bstr\s+q|\bstp\s+q|\bmov\S*\s+v", loop)


@pytest.mark.parametrize(
    ("target", "instruction", "addition"),
    [
        (replace(AARCH64, cpu="neoverse-n1"), "sdot", r"\badd\s+v"),
        (APPLE, "sdot", r"\badd\S*\s+v"),
        (
            replace(V4 := cpu_target("x86-64-v4"), features=V4.features + ",+avx512vnni"),
            "vpdpwssd",
            "vpaddd",
        ),
    ],
)
def test_a_product_of_bytes_takes_one_instruction_for_each_word(
    target, instruction, addition, monkeypatch
):
    monkeypatch.setattr("fusewright.passes.words.host_target", lambda: target)
    x = np.ones((512, 512), np.int8)
    *_, text = kernels("x.astype('i4') @ y.astype('i4')", (x, x.copy(), None), target)
    blocks = re.split(r"^\S+:|^\s+[bj]\S*\s+\.?LBB.*", text, flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count(instruction))
    assert loop.count(instruction) >= 16 and not re.search(addition, loop)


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
    for_blocks = ["Sleep"] if platform == "win32" else ["madvise", "nanosleep"]
    for text, wanted in [
        (pool.source(platform), {"fegetenv", "fesetenv", *expected}),
        (engine.source(platform), {"new_array", "take_block", "give_block", *expected}),
        (native_text(["routine.ll"]), set()),
        (arrays.source(platform), {"memcmp", *for_blocks}),
    ]:
        declared = set(re.findall(r"^declare .*@(\w+)\(", text, re.MULTILINE))
        assert {name for name in declared if not name.startswith("Py")} == wanted
        calls = called(assembly(text, target))
        assert wanted <= calls
        # Of a compiler's support library, only the stack probe is sure to be there: in ntdll.
        support = {name for name in calls if name.startswith("_")}
        assert support <= ({"__chkstk"} if platform == "win32" else set())
