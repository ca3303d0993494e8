"""No schedule degrades in silence: over thousands of shapes, each tensor stays where it should."""

import functools
import math
import random
import re

import numpy as np
import pytest

import fusewright as fw
from fusewright.compile.planning import planner
from fusewright.compile.planning.planner import plan
from fusewright.compile.program.program import symbols_of
from fusewright.compile.program.steps import Allocate, Launch
from fusewright.frontends.numpy import capture
from fusewright.report.explain import report_on
from fusewright.schedule.automatic import by_axis
from fusewright.targets import CpuTarget, cpu_target
from fusewright.targets.caches import Caches, host_caches
from tests.frontends.compare import logged

SHAPES_OF_EACH = 150


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def flat_linear(x, w):
    """As PyTorch writes a batched `Linear`."""
    return (x.reshape(-1, x.shape[-1]) @ w.T).reshape(*x.shape[:-1], -1)


def into_heads(x, w):
    y = flat_linear(x, w.reshape(-1, w.shape[-1]))
    return y.reshape(*y.shape[:-1], len(w), -1).swapaxes(1, 2).copy()


def out_of_heads(x, w):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1) @ w.reshape(len(w), -1).T


def flat_attention(q, k, v):
    """As PyTorch writes it out: each matmul has one axis for the batch and the heads."""
    b, h, t, _ = q.shape
    q, k, v = (x.reshape(b * h, *x.shape[2:]) for x in (q, k, v))
    weights = softmax((q @ k.mT).reshape(b, h, t, -1) / 8).reshape(b * h, t, -1)
    return (weights @ v).reshape(b, h, t, -1)


# The letters of each operand's axes, and a function.
BLOCKS = {
    "linear": ("btd nd n", lambda x, w, b: np.tanh(x @ w.T + b)),
    "flat linear": ("btd nd btn", lambda x, w, r: np.tanh(flat_linear(x, w)) + r),
    "flat linear, by position": ("btd nd tn", lambda x, w, p: flat_linear(x, w) * p),
    "into heads": ("btd hed", into_heads),
    "out of heads": ("bhte nhe", out_of_heads),
    "gradient of weights": ("btd btn", lambda x, g: np.einsum("btd,btn->nd", np.tanh(x), g)),
    "permuted result": ("bhd thd", lambda x, y: np.einsum("bhd,thd->bth", x, y) + 1),
    "attention": ("bhte bhse bhse", lambda q, k, v: softmax(q @ k.mT / 8) @ v),
    "masked attention": (
        "bhte bhse bhse bs",
        lambda q, k, v, m: softmax(q @ k.mT + m[:, None, None]) @ v,
    ),
    "flat attention": ("bhte bhse bhse", flat_attention),
    "softmax": ("bhtd", softmax),
    "softmax of columns": ("btd", lambda x: softmax(x, 1)),
    "norm of a reshape": ("btd", lambda x: softmax(np.tanh(x).reshape(-1, x.shape[-1]))),
    "both totals": (
        "btd d",
        lambda x, g: ((e := np.exp(x) * g).sum((0, 1)), e - e.mean(-1, keepdims=True)),
    ),
    "chain": ("btd d", lambda x, b: np.log1p(np.exp(np.sin(x) + b))),
    "transposed": ("btd bdt", lambda x, y: np.exp(x) + y.mT),
}
LIMITS = {"b": 32, "h": 16, "t": 1024, "s": 2048, "e": 128, "d": 4096, "n": 4096}
TARGETS = {
    "x86-64-v3": Caches(2**15, 2**19, 2**25),
    "x86-64-v4": Caches(3 * 2**14, 2**20, 2**25),
}


def target_named(name):
    level = cpu_target(name)
    return CpuTarget(level.triple, level.cpu, level.features, 8, TARGETS[name])


def planned(function, arguments, target):
    fusion, values, _ = capture(function, arguments, {})
    program = plan(fusion, values, target)
    symbols = symbols_of(program.fusion, values)
    return program, lambda scalar: scalar.evaluate(symbols)


def spills_of(program, value_of):
    launches = [step for step in program.steps if isinstance(step, Launch)]
    return [text for x in launches for text in x.kernel.spills(list(map(value_of, x.symbols)))]


def empty(letters, sizes, dtype=np.float32):
    return [np.empty([sizes[x] for x in axes], dtype) for axes in letters.split()]


def draw_sizes(rng, letters):
    while True:
        sizes = {x: round(2 ** rng.uniform(1, math.log2(most))) for x, most in LIMITS.items()}
        sizes |= {x: 2 ** round(math.log2(n)) for x, n in sizes.items() if rng.random() < 0.5}
        if all(math.prod(map(sizes.get, axes)) < 2**24 for axes in letters.split()):
            return sizes


@pytest.fixture
def shared_kernels(monkeypatch):
    """As one jitted function would, the plans find the kernels that earlier shapes made."""
    monkeypatch.setattr(planner, "Families", functools.cache(planner.Families))


@pytest.mark.parametrize("name", BLOCKS)
def test_nothing_spills_at_any_shape(name, shared_kernels):
    (letters, function), rng = BLOCKS[name], random.Random(name)
    target = target_named(list(TARGETS)[list(BLOCKS).index(name) % 2])
    for _ in range(SHAPES_OF_EACH):
        sizes = draw_sizes(rng, letters)
        program, value_of = planned(function, empty(letters, sizes), target)
        assert not spills_of(program, value_of), sizes
        # No block needs an array besides its results, whatever its schedule says.
        arrays = [step for step in program.steps if isinstance(step, Allocate)]
        assert len(arrays) == len(program.fusion.outputs), sizes


@pytest.mark.parametrize("name", ["linear", "flat linear", "flat linear, by position"])
@pytest.mark.parametrize(("b", "t"), [(8, 128), (128, 8), (512, 2)])
def test_a_batch_of_rows_is_one_axis_of_rows(name, b, t):
    def work(**sizes):
        arguments = empty(BLOCKS[name][0], {"d": 1536, "n": 384} | sizes)
        program, value_of = planned(BLOCKS[name][1], arguments, target_named("x86-64-v3"))
        (launch,) = (step for step in program.steps if isinstance(step, Launch))
        kernel = launch.kernel
        values = dict(zip(kernel.symbols, map(value_of, launch.symbols), strict=True))
        return [
            (phase.tasks.evaluate(values), phase.scratch_bytes.evaluate(values))
            for phase in kernel.loops.phases
        ]

    assert work(b=b, t=t) == work(b=1, t=1024)


def test_loops_that_fail_to_match_are_reported(monkeypatch):
    monkeypatch.setattr(by_axis, "unsplit", lambda *_: None)
    letters, function = BLOCKS["flat linear"]
    with logged() as records:
        report = fw.explain(function, *empty(letters, {"b": 8, "t": 64, "d": 1536, "n": 384}))
    (kernel,) = report.kernels
    assert any("should stay in registers" in text for text in kernel.spills)
    assert kernel.spills[0] in str(report) and kernel.spills[0] in records[0].getMessage()


def test_a_block_that_outgrows_the_cache_is_reported():
    letters, function = BLOCKS["attention"]
    sizes = {"b": 2, "h": 2, "t": 2**13, "s": 256, "e": 2**11}
    program, value_of = planned(function, empty(letters, sizes), target_named("x86-64-v3"))
    assert any("where 524288 fit" in text for text in spills_of(program, value_of))


def test_the_caches_are_read_from_the_system(tmp_path):
    listed = [("Data", 1, "48K"), ("Instruction", 1, "32K"), ("Unified", 2, "1280K")]
    for number, fields in enumerate([*listed, ("Unified", 3, "491520K")]):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, field in zip(("type", "level", "size"), fields, strict=True):
            (folder / name).write_text(f"{field}\n")
    assert host_caches(tmp_path) == (48 * 1024, 1280 * 1024, 2**25)
    assert host_caches(tmp_path / "absent") == Caches()


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize(
    ("t", "d", "n"), [(64, 5282, 472), (256, 4613, 39), (512, 768, 768), (900, 60, 300)]
)
def test_the_machine_code_keeps_a_tile_in_registers(t, d, n, target):
    """A branch in the loop over the depth is enough to push some totals to the stack."""
    arguments = empty("td nd", {"t": t, "d": d, "n": n})
    (kernel,) = report_on(lambda x, w: x @ w.T, arguments, {}, cpu_target(target)).kernels
    blocks = re.split(r"\n\.LBB\w+:|\n\tj\w+\t.*", kernel.assembly)
    tile = max(blocks, key=lambda block: block.count("vfmadd"))
    assert tile.count("vfmadd") >= 8 and not re.search(r"mm\d+, -?\d*\(%rsp\)", tile)
