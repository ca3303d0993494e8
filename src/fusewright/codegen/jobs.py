"""Runs LLVM's code generator on other cores, while the caller goes on in Python.

It takes most of LLVM's time, and it shares nothing between modules that each have a context and a
target machine of their own. So it alone is called outside llvmlite's lock.

The caller holds that lock from the first job until `close`, which keeps a fork out. It also pauses
the garbage collector, or a worker might run a finalizer that waits for the lock.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import threading

import llvmlite.binding as llvm

from fusewright.codegen.machine import new_target_machine, prepared_module
from fusewright.targets import CpuTarget

_LIBRARY = llvm.ffi.lib
_emit_unlocked = _LIBRARY.LLVMPY_TargetMachineEmitToMemory._cfn

_spare_machines: dict[CpuTarget, list[llvm.TargetMachine]] = collections.defaultdict(list)


class Job:
    def __init__(self, module: llvm.ModuleRef, target: CpuTarget) -> None:
        self.module, self.target = module, target
        self.buffer: object = None
        self.running = threading.Lock()


class Jobs:
    """Each makes what `compile_object` would. The caller is one of the `threads`."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._waiting: collections.deque[Job] = collections.deque()
        self._workers: list[threading.Thread] = []
        self._resources = contextlib.ExitStack()

    def start(self, text: str, target: CpuTarget, optimizes: bool = False) -> Job:
        job = Job(self._resources.enter_context(prepared_module(text, target, optimizes)), target)
        self._resources.callback(_free, job)
        self._waiting.append(job)
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        while len(_spare_machines[target]) < len(self._workers) + 2:
            _spare_machines[target].append(new_target_machine(target))
        if len(self._workers) < self._threads - 1:
            with contextlib.suppress(RuntimeError):  # With no thread, `result` does the work.
                (worker := threading.Thread(target=self._work, name="fusewright-llvm")).start()
                self._workers.append(worker)
        return job

    def result(self, job: Job) -> bytes:
        while job.running.locked() and self._run_next():
            pass
        _run(job)
        start = _LIBRARY.LLVMPY_GetBufferStart(job.buffer)
        return ctypes.string_at(start, _LIBRARY.LLVMPY_GetBufferSize(job.buffer))

    def close(self) -> None:
        """Drop the jobs that have not begun, and wait for the others."""
        self._waiting.clear()
        for worker in self._workers:
            worker.join()
        self._resources.close()

    def _run_next(self) -> bool:
        try:
            job = self._waiting.popleft()
        except IndexError:
            return False
        if not job.running.locked():
            _run(job)
        return True

    def _work(self) -> None:
        while self._run_next():
            pass


def _run(job: Job) -> None:
    with job.running:
        if job.buffer is None:
            machine = _spare_machines[job.target].pop()
            job.buffer = _emit_unlocked(machine, job.module, True, ctypes.c_char_p())
            _spare_machines[job.target].append(machine)
            assert job.buffer, "LLVM writes object files for every CPU that we build for"


def _free(job: Job) -> None:
    with job.running:  # An interrupt may have kept a worker off the list.
        if job.buffer:
            _LIBRARY.LLVMPY_DisposeMemoryBuffer(job.buffer)
        job.buffer = False
