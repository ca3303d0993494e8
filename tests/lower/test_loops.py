"""Which loops are shared, and how much is stored, as the report shows them."""

import re

import pytest

import fusewright as fw
from fusewright import schedule
from fusewright.ir import Memory, Parallel
from tests.frontends.compare import compare, from_source, uniform


def loops_of(source, by_hand):
    compiled = fw.jit(from_source(source), strict=True, schedule=by_hand)
    compare(compiled, uniform(5, 7))
    (kernel,) = fw.explain(compiled, uniform(5, 7)).kernels
    return kernel.loops


def buffers(loops):
    """Those inside loops, which leaves out a whole tensor in the workspace."""
    return re.findall(r"f64\[(.*)\] in (\w+)", loops)


@pytest.mark.parametrize(
    ("position", "memory", "loop_count", "stored"),
    [
        (0, Memory.LOCAL, 4, []),
        (1, Memory.LOCAL, 3, [("i1", "scratch")]),
        (2, Memory.LOCAL, 2, [("1", "stack")]),
        (-1, Memory.LOCAL, 2, [("1", "stack")]),
        (-1, Memory.SHARED, 2, [("1", "scratch")]),
        (-1, Memory.GLOBAL, 2, []),
    ],
)
def test_a_tensor_has_room_for_the_loops_that_it_does_not_share(
    position, memory, loop_count, stored
):
    def by_hand(fusion):
        schedule.inline_at(fusion.tensors[1].set_memory(memory), position)

    loops = loops_of("-np.exp(x)", by_hand)
    assert (loops.count("for "), buffers(loops)) == (loop_count, stored)


def test_a_costly_tensor_with_two_passes_over_it_is_kept_for_one_row():
    loops = loops_of("e = np.exp(x); e / e.max(1, keepdims=True)", schedule.inline_most)
    assert (loops.count("for "), loops.count("exp(")) == (3, 1)
    assert buffers(loops) == [("i1", "scratch"), ("1", "stack")]


def test_a_cheap_one_is_computed_again():
    loops = loops_of("e = -x; e / e.max(1, keepdims=True)", schedule.inline_most)
    assert (loops.count("for "), loops.count("negative(")) == (3, 2)
    assert buffers(loops) == [("1", "stack")]


def test_the_guard_of_a_serial_loop_becomes_its_limit():
    loops = loops_of("-x", lambda fusion: fusion.outputs[0].split(1, 100))
    assert "< min(100, " in loops
    assert "if " not in loops


def test_only_the_last_vector_is_masked():
    def by_hand(fusion):
        fusion.outputs[0].split(1, 4).parallelize(2, Parallel.VECTOR)

    words = [line.split()[0] for line in loops_of("-x", by_hand).splitlines() if line[-1] == ":"]
    assert words == ["one", "for", "for", "if", "lanes", "else:", "lanes", "if"]
