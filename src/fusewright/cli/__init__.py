"""The `fusewright` command. The command is public, and this package is internal.

commands   the commands and their options. Each imports what it needs when it runs
terminal   mistakes, progress and output files
functions  loads `FILE.py:FUNC`
arguments  makes arrays of `f32[4096,1024]`, and scalars of the rest
bench      checks and times a function, compiled against uncompiled
demo       does so for the `demo_workloads`
graphs     describes and draws an ONNX or HLO graph
"""

from fusewright.cli.commands import main

__all__ = ["main"]
