"""LLVM IR text to machine code."""

import contextlib
import functools
import os
from collections.abc import Iterator

import llvmlite.binding as llvm

from fusewright.targets import CpuTarget

LLVM_LOCK = llvm.ffi.lib._lock
"""The re-entrant lock that llvmlite holds around each call into LLVM."""

# A child forked while another thread is inside LLVM would find the lock taken for ever, and LLVM's
# state half changed. So a fork waits for its turn like any other call.
os.register_at_fork(
    before=LLVM_LOCK.__enter__,
    after_in_parent=LLVM_LOCK.__exit__,
    after_in_child=LLVM_LOCK.__exit__,
)


def compile_object(text: str, target: CpuTarget) -> bytes:
    """Compile a module of LLVM IR to a position-independent object file."""
    machine = _target_machine(target)
    with _optimized_module(text, machine) as module:
        return bytes(machine.emit_object(module))


def assembly(text: str, target: CpuTarget) -> str:
    """The code that `compile_object` makes, in readable form."""
    machine = _target_machine(target)
    with _optimized_module(text, machine) as module:
        return str(machine.emit_assembly(module))


@functools.cache
def _target_machine(target: CpuTarget) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@contextlib.contextmanager
def _optimized_module(text: str, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _optimize(module, machine)
        yield module


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Clean up scalar code, and leave the loops and vectors as the schedule made them."""
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = False
    options.slp_vectorization = False
    options.loop_interleaving = False
    options.loop_unrolling = False
    # A pass manager remembers the module that it ran on, and cannot be used for another.
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
