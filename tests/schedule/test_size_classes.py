"""The kernels that only large arrays get: for short rows, and for main memory."""

import re

import numpy as np
import pytest

import fusewright as fw
from fusewright.schedule.automatic import problem, streaming
from fusewright.targets import host_target
from tests.frontends.compare import compare, from_source, uniform
from tests.fuzz.check import Mode, check
from tests.ir.fusions import launches, room_of

ROW_PROGRAMS = [
    "e = np.exp(x - x.max(1, keepdims=True)); e / e.sum(1, keepdims=True)",
    "g = x - x.mean(1, keepdims=True); g * y, (g * g).sum(0), x.sum(0)",
    "x.argmax(1), x.min(1), (x > 1).any(1)",
    "np.log(x.sum(1)).mean()",
    "np.concatenate([-x[:, 3:], x[:, :2], y[None, :1] + x[:, :1]], 1) * y",
    "x[2:, 1:-1] + x[:-2, 2:] - x[1:-1, :-2]",
]


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(problem, "MANY_ELEMENTS", 0)
    monkeypatch.setattr(streaming, "_least_elements", lambda problem: 0)
    monkeypatch.setattr(streaming, "_MIN_RUN_BYTES", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("source", ROW_PROGRAMS)
def test_one_kernel_serves_short_rows_of_any_length(source, dtype):
    compiled, counts = fw.jit(from_source(source), strict=True), []
    for columns in (12, 7, 8, 9, 15, 16, 17, 31, 32):
        before = fw.stats().compilations + fw.stats().disk_hits
        compare(compiled, uniform(7001, columns, dtype=dtype), uniform(columns, dtype=dtype))
        counts.append(fw.stats().compilations + fw.stats().disk_hits - before)
    assert counts[0] and not any(counts[1:])


def test_short_rows_are_combined_side_by_side():
    function = from_source(ROW_PROGRAMS[0])
    (short,) = fw.explain(function, uniform(7001, 12)).kernels
    (long,) = fw.explain(function, uniform(101, 1200)).kernels
    assert "transpose(" in short.loops and "the lanes of" not in short.loops
    assert "the lanes of" in long.loops


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8", "c8"])
def test_a_partial_vector_writes_only_its_own_elements(dtype):
    @fw.jit(strict=True)
    def add_into(out, x):
        out[:, 1 : 1 + x.shape[1]] = x + x

    for columns in range(2, 67):
        x = (np.arange(3 * columns) % 50).astype(dtype).reshape(3, columns)
        compare(add_into, np.ones((3, 70), dtype), x)


@pytest.mark.parametrize("dtype", ["?", "u1", "f4", "c16"])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_pieces_of_a_short_last_axis_are_stored_together(count, dtype):
    def function(x):
        return np.stack([x[at] for at in range(count)], -1)

    x = np.random.default_rng(0).integers(0, 3, (4, 20011)).astype(dtype)
    compare(fw.jit(function, strict=True), x)
    assert "at once" in fw.explain(function, x).kernels[0].loops


@pytest.mark.parametrize("shape", [(3, 5), (7001, 12), (301, 1003)])
@pytest.mark.parametrize("ending", ["", ".sum(0)", ".sum(1)", ".mean()", "[1:, ::2]"])
def test_a_chain_of_costly_functions_in_loops_of_their_own(ending, shape):
    function = from_source(f"np.tanh(np.log1p(np.exp(x + y))){ending}")
    x, y = uniform(*shape), uniform(shape[1])
    compare(fw.jit(function, strict=True), x, y)
    (kernel,) = fw.explain(function, x, y).kernels
    stored = re.findall(r"f64\[(\d+)\] in stack", kernel.loops)
    assert "[" in ending or shape[1] == 12 or sum(int(size) >= 32 for size in stored) >= 2


@pytest.mark.parametrize(("shape", "axis"), [((300_007,), 0), ((2, 150_001), 1), ((3001, 101), 0)])
def test_what_a_later_phase_needs_waits_in_the_result(shape, axis):
    def softmax(x):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    x = uniform(*shape)
    compare(fw.jit(softmax, strict=True), x)
    (step,) = launches(fw.trace(softmax, x), [x], host_target())
    assert room_of(step) < x.nbytes // 8


def test_only_the_edges_of_a_pad_are_masked():
    function = from_source("np.pad(x, 5) * 2")
    (kernel,) = fw.explain(function, uniform(30, 200)).kernels
    assert "in runs that end at" in kernel.loops and "the lanes branch alike" in kernel.loops


@pytest.mark.parametrize("columns", [4096, 4093])
def test_a_result_past_the_cache_is_streamed_at_any_alignment(columns):
    x = uniform(1030, columns)
    function = from_source("x / x.max(1, keepdims=True)")
    np.testing.assert_array_equal(fw.jit(function, strict=True)(x), function(x))
    (large,), (small,) = (fw.explain(function, each).kernels for each in (x, x[:50]))
    assert ("movnt" in large.assembly) == host_target().has("sse2")
    assert "prefetch" in large.loops
    assert "streamed" not in small.loops and "prefetch" not in small.loops


@pytest.mark.parametrize("seed", range(400, 450))
def test_random_programs_scheduled_as_if_they_were_large(seed, all_is_large):
    check(seed, Mode.AUTOMATIC)
