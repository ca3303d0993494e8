"""LLVM IR text to machine code."""

import contextlib
import functools
import logging  # noqa: F401
import os
import sys
from collections.abc import Iterator

import llvmlite.binding as llvm

from fusewright.targets import CudaTarget, Target

LLVM_LOCK = llvm.ffi.lib._lock
"""The re-entrant lock that llvmlite holds around each call into LLVM."""

# A child forked while another thread is inside LLVM would find the lock taken for ever, and LLVM's
# state half changed. So a fork waits for its turn like any other call. The hook that is set last
# runs first, and `logging` has one too, whose lock a thread that compiles may need.
if sys.platform != "win32":
    os.register_at_fork(
        before=LLVM_LOCK.__enter__,
        after_in_parent=LLVM_LOCK.__exit__,
        after_in_child=LLVM_LOCK.__exit__,
    )


def compile_object(text: str, target: Target, optimizes: bool = False) -> bytes:
    """Compile a module of LLVM IR to an object file, or to PTX.

    A kernel is vectorized as it is written. Scalar code `optimizes`, with LLVM's full pipeline.
    """
    if isinstance(target, CudaTarget):
        return assembly(text, target).encode()
    with prepared_module(text, target, optimizes) as module:
        return bytes(_target_machine(target).emit_object(module))


def assembly(text: str, target: Target, optimizes: bool = False) -> str:
    """The code that `compile_object` makes, in readable form."""
    with prepared_module(text, target, optimizes) as module:
        return str(_target_machine(target).emit_assembly(module))


def new_target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, reloc, codemodel = target.triple, "pic", "small"
    if "windows" in triple:
        # The only linker that llvmlite has there may put an object's sections and imports any
        # distance apart, so every address has 64 bits. It relocates ELF more fully than COFF, and
        # the calling convention and the stack probes stay those of Windows.
        triple, reloc, codemodel = f"{triple}-elf", "static", "large"
    return llvm.Target.from_triple(triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc=reloc, codemodel=codemodel
    )


_target_machine = functools.cache(new_target_machine)


@contextlib.contextmanager
def prepared_module(text: str, target: Target, optimizes: bool) -> Iterator[llvm.ModuleRef]:
    machine = _target_machine(target)
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _run_passes(module, machine, optimizes)
        yield module


def _run_passes(module: llvm.ModuleRef, machine: llvm.TargetMachine, optimizes: bool) -> None:
    # A pass manager remembers the module that it ran on, and cannot be used for another.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = True
    builder = llvm.create_pass_builder(machine, options)
    if optimizes:
        passes = builder.getModulePassManager()
    else:  # Turn small buffers into registers and fold constants. `scopes` has done the rest.
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    # Its `close` frees nothing, because another base class hides this method.
    llvm.NewPassManager._dispose(passes)
    passes.detach()
