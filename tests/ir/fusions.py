"""Small fusions for the tests of the IR."""

import numpy as np

from fusewright.compile.planning.planner import plan
from fusewright.compile.program.steps import Launch
from fusewright.ir import DType, Fusion, Scalar, ops
from fusewright.ir.core.layout import Layout
from fusewright.runtime.executable import Executable, pack


def add_input(fusion, rank, dtype=DType.FLOAT32):
    return fusion.add_tensor_input(dtype, Layout.dense([False] * rank))


def unary(rank=3):
    """`-x`. Returns the fusion, its input and its output."""
    fusion = Fusion()
    x = add_input(fusion, rank)
    fusion.add_output(out := ops.elementwise("negative", x))
    return fusion, x, out


def row_sums():
    """`x.sum(1)` of a matrix. Returns the fusion, its input and its output."""
    fusion = Fusion()
    x = add_input(fusion, 2)
    fusion.add_output(out := ops.reduce("sum", x, [1]))
    return fusion, x, out


def blank(*ranks):
    """A fusion with no outputs, and its float32 inputs of these ranks."""
    fusion = Fusion()
    return fusion, *(add_input(fusion, rank) for rank in ranks)


def diamonds(value, count):
    """`value + value`, again and again: twice as many paths with each."""
    for _ in range(count):
        value = value + value if isinstance(value, Scalar) else ops.elementwise("add", value, value)
    return value


def for_arrays(*arrays):
    """A fusion with no outputs, and an input that is typed and laid out as each array."""
    fusion = Fusion()
    return fusion, *(fusion.add_tensor_input(DType.of(x.dtype), Layout.of(x)) for x in arrays)


def run(fusion, *arguments, schedule=None):
    """The outputs of the compiled fusion."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    return Executable(fusion, arguments, schedule).bind(arguments)(pack(fusion, arguments), *arrays)


def launches(fusion, arguments, target):
    return [step for step in plan(fusion, arguments, target).steps if isinstance(step, Launch)]


def room_of(launch):
    """The bytes of its workspace, and of one thread's scratch."""
    loops, shapes = launch.kernel.loops, launch.kernel.fusion.shapes
    scratch = max(shapes.example(phase.scratch_bytes) for phase in loops.phases)
    return shapes.example(loops.workspace_bytes) + scratch
