"""Test the CUDA back end on a GPU, and race it against PyTorch eager, Inductor and XLA.

From the repository's root, with PyTorch, JAX and CuPy installed for CUDA. Nothing is downloaded,
and fusewright need not be installed:

    PYTHONPATH=src python -m benchmarks.gpu
    PYTHONPATH=src python -m benchmarks.gpu --no-tests --size 1024x1024 --only softmax rope

`fusewright` is the `torch.compile` back end, on the same source as eager and Inductor. `jit` is
`fw.jit` on CuPy arrays, on the same NumPy source as XLA. Every result is checked against eager in
float64. A time is the median of several batches of warm calls, between two CUDA events. A share is
of the bandwidth of a large copy, and counts each argument and result once.

A failure is printed at once. If it has left the GPU's context unusable, or has crashed or hung,
the race goes on in a new process.

The exit code is 1 if a test fails, or if fusewright fails anywhere in the race.
"""

import argparse
import contextlib
import functools
import math
import operator
import os
import signal
import statistics
import subprocess
import sys
import time
from unittest import mock

import torch

from benchmarks import torch_workloads, workloads
from benchmarks.isolation import Failure, Worker, describe, temporary_caches

DTYPES = ["float32", "bfloat16"]
BATCHES, BATCH_CALLS = 5, 20
COPY_BYTES = 2**30
ENTRY_SECONDS = 120


def bind_eager(name, tensors):
    return functools.partial(torch_workloads.WORKLOADS[name], *tensors)


def bind_compiled(backend, name, tensors):
    function = torch_workloads.WORKLOADS[name]
    return functools.partial(torch.compile(function, backend=backend, dynamic=False), *tensors)


def bind_fusewright(name, tensors):
    from fusewright.frontends.torch.entry import backend

    return bind_compiled(backend, name, tensors)


def bind_xla(name, tensors):
    import jax

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def compiled(*tracers):
        with mock.patch.object(workloads, "np", jax.numpy):
            return workloads.WORKLOADS[name](*tracers)

    return functools.partial(compiled, *map(jax.numpy.from_dlpack, tensors))


def bind_jit(name, tensors):
    """Not in bfloat16, where NumPy's rules round after every op."""
    if any(x.dtype is torch.bfloat16 for x in tensors):
        return None
    import cupy

    import fusewright

    compiled = fusewright.jit(workloads.WORKLOADS[name], strict=True)
    return functools.partial(compiled, *map(cupy.from_dlpack, tensors))


SYSTEMS = {
    "eager": bind_eager,
    "inductor": functools.partial(bind_compiled, "inductor"),
    "xla": bind_xla,
    "fusewright": bind_fusewright,
    "jit": bind_jit,
}
OURS = ["fusewright", "jit"]


def each(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def seconds_of(call):
    """XLA has a stream of its own, so its last result is waited for before the second event."""
    samples = []
    for _ in range(BATCHES + 1):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(BATCH_CALLS):
            results = call()
        for result in each(results):
            getattr(result, "block_until_ready", lambda: None)()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1000 / BATCH_CALLS)
    return statistics.median(samples[1:])


def check(results, expected, dtype, is_ours):
    """Relative to the largest element. As on a CPU, a peer is allowed more."""
    epsilons, most = (500, 0.05) if is_ours else (50_000, 0.5)
    tolerance = min(epsilons * torch.finfo(dtype).eps, most)
    for result, exact in zip(map(torch.from_dlpack, each(results)), expected, strict=True):
        if result.shape != exact.shape:
            raise AssertionError(f"gave the shape {result.shape}, not {exact.shape}")
        error, allowed = (result - exact).abs().max(), tolerance * exact.abs().max()
        if not error <= allowed:  # Written so, a NaN fails.
            raise AssertionError(f"off by {error:.2g}, where {allowed:.2g} is allowed")


def copy_bandwidth(device):
    source, to = torch.rand(2, COPY_BYTES // 4, device=device)
    return 2 * COPY_BYTES / seconds_of(lambda: to.copy_(source))


@functools.lru_cache(1)
def arguments_of(name, size, device):
    return [torch.from_numpy(x).to(device) for x in workloads.make_arguments(name, *size)]


@functools.lru_cache(1)
def prepare_heat(name, size, dtype, device):
    """The arguments and the right results."""
    given = arguments_of(name, size, device)
    tensors = [x.to(getattr(torch, dtype)) if x.dtype is torch.float32 else x for x in given]
    wide = [x.double() if x.is_floating_point() else x for x in tensors]
    return tensors, each(torch_workloads.WORKLOADS[name](*wide))


def run_entry(system, name, size, dtype, device):
    """Its seconds, and the bytes that have to be moved. None if the system does not take part."""
    tensors, expected = prepare_heat(name, size, dtype, device)
    torch.compiler.reset()
    if not (call := SYSTEMS[system](name, tensors)):
        return None
    check(call(), expected, tensors[0].dtype, system in OURS)
    moved = sum(x.nbytes for x in tensors) + sum(x.numel() for x in expected) * tensors[0].itemsize
    return seconds_of(call), moved


def dtypes_of(name):
    """Those of `DTYPES` that it is run in, each with the dtype that its first argument then has."""
    own = workloads.make_arguments(name, 4, 4)[0].dtype.name
    return dict(zip(DTYPES, DTYPES if own == "float32" else [own], strict=False))


def probe():
    """It raises once a kernel has faulted."""
    torch.cuda.synchronize()


def race(names, size, device, deadline, run=operator.call):
    """Prints a table as it goes. Returns whether all of ours ran, and were right.

    All that touches the GPU is called through `run`.
    """
    bandwidth = run(copy_bandwidth, device)
    print(f"A copy moves {bandwidth / 1e12:.2f} TB/s. Times are in microseconds, at {size}.\n")
    print("| workload | dtype |", *(f"{x} |" for x in SYSTEMS), *(f"{x}'s share |" for x in OURS))
    print("|---" * (2 + len(SYSTEMS) + len(OURS)) + "|", flush=True)
    heats, notes, is_sound = {dtype: [] for dtype in DTYPES}, [], True
    for name in names:
        if time.monotonic() > deadline:
            notes.append(f"{name}: not run, as the time was up")
            continue
        for dtype, label in dtypes_of(name).items():
            times, shares = {}, {}
            for system in SYSTEMS:
                try:
                    entry = run(run_entry, system, name, size, dtype, device)
                except Exception as error:  # The others race on.
                    why = error if isinstance(error, Failure) else describe(error)
                    notes.append(f"{name}, {label}, {system}: {why}")
                    print(notes[-1], file=sys.stderr, flush=True)
                    is_sound &= system not in OURS
                    continue
                if entry:
                    times[system], moved = entry
                    shares[system] = moved / times[system] / bandwidth
            cells = [f"{1e6 * times[x]:.1f}" if x in times else "-" for x in SYSTEMS]
            cells += [f"{shares[x]:.0%}" if x in shares else "-" for x in OURS]
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)
            heats[dtype].append(times)
    print("\nThe geometric mean of a peer's time over ours:")
    for dtype, ours in ((dtype, ours) for dtype in DTYPES for ours in OURS):
        for peer in (system for system in SYSTEMS if system not in OURS):
            if ratios := [x[peer] / x[ours] for x in heats[dtype] if peer in x and ours in x]:
                mean = math.exp(statistics.fmean(map(math.log, ratios)))
                print(f"  {dtype}, {peer} / {ours}: {mean:.2f} over {len(ratios)} workloads")
    print(*notes, sep="\n")
    return is_sound


def run_tests(seconds):
    """In a process of their own, since a kernel that faults leaves its context unusable."""
    command = [sys.executable, "-m", "pytest", "tests/cuda", "--gpu", "-q", "--tb=short"]
    with subprocess.Popen([*command, "--maxfail=10"]) as tests:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return tests.wait(seconds) == 0
        print(f"\nThe tests did not end within {seconds:.0f} s.", flush=True)
        tests.send_signal(signal.SIGINT)  # It then reports the failures so far.
        with contextlib.suppress(subprocess.TimeoutExpired):
            tests.wait(10)
        tests.kill()
    return False


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--only", nargs="+", choices=workloads.WORKLOADS, metavar="WORKLOAD")
    parser.add_argument(
        "--size", type=lambda text: tuple(map(int, text.split("x"))), default=(8192, 8192)
    )
    parser.add_argument("--minutes", type=float, default=8.5, help="start no workload after this")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if len(options.size) != 2 or min(options.size) < 3:
        parser.error("a size is ROWSxCOLUMNS, each at least 3")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    deadline = time.monotonic() + 60 * options.minutes
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    passes = options.no_tests or run_tests(20 * options.minutes)
    with (
        temporary_caches(),
        contextlib.closing(Worker(probe, ENTRY_SECONDS)) as worker,
    ):
        is_sound = race(options.only or workloads.WORKLOADS, options.size, "cuda", deadline, worker)
    print("The tests", "were not run." if options.no_tests else "passed." if passes else "FAILED.")
    return 0 if passes and is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
