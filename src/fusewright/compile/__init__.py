"""A fusion becomes a program, and the program one native function. Nothing runs here. Internal.

kernels   compiles each segment
program   is the IR above `Fusion`: launches, host calls, copies, loops, branches and exits
planning  decides all that happens around the kernels: their arrays, their sizes and their order
emitting  writes a program as native code
"""

from fusewright.compile.kernels.kernels import CompiledKernel, Schedule
from fusewright.compile.planning.planner import completed, plan
from fusewright.compile.program.program import Program

__all__ = ["CompiledKernel", "Program", "Schedule", "completed", "plan"]
