"""The systems that race, and how each is handed a workload.

A system is imported only when it is first bound, so that a process holds no other's threads.
"""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

from benchmarks import workloads


@dataclass(frozen=True, slots=True)
class System:
    package: str
    """What must be installed."""
    bind: Callable
    """From a workload's name and NumPy arguments to a call that returns when its work is done.

    It is None where the system cannot express the workload. The arguments are converted to the
    system's own arrays here, so that is not timed.
    """


def bind_numpy(name, arrays):
    return functools.partial(getattr(workloads, name), *arrays)


def bind_fusewright(name, arrays):
    import fusewright

    return functools.partial(fusewright.jit(getattr(workloads, name), strict=True), *arrays)


def bind_eager(name, arrays):
    import torch

    from benchmarks import torch_workloads

    # A copy has the alignment that PyTorch's own allocator gives.
    tensors = [
        torch.tensor(x.astype("f4")).bfloat16() if x.dtype.name == "bfloat16" else torch.tensor(x)
        for x in arrays
    ]
    return functools.partial(torch_workloads.WORKLOADS[name], *tensors)


def bind_inductor(name, arrays):
    import torch

    eager = bind_eager(name, arrays)
    # Dynamo stops compiling a function after a few shapes, unless it forgets the earlier ones.
    torch.compiler.reset()
    compiled = torch.compile(eager.func, dynamic=False, fullgraph=True)
    return functools.partial(compiled, *eager.args)


def bind_xla(name, arrays):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def compiled(*tracers):
        # JAX follows NumPy's names, so it can trace the very same source.
        with mock.patch.object(workloads, "np", jax.numpy):
            return getattr(workloads, name)(*tracers)

    on_device = jax.block_until_ready([jax.numpy.array(array) for array in arrays])
    return lambda: jax.block_until_ready(compiled(*on_device))


def bind_rewritten(module, name, arrays):
    """For numba and numexpr, which need a workload rewritten and have no 16-bit floats."""
    function = importlib.import_module(f"benchmarks.{module}").WORKLOADS.get(name)
    return functools.partial(function, *arrays) if function and arrays[0].itemsize > 2 else None


SYSTEMS = {
    "numpy": System("numpy", bind_numpy),
    "eager": System("torch", bind_eager),
    "xla": System("jax", bind_xla),
    "inductor": System("torch", bind_inductor),
    "numba": System("numba", functools.partial(bind_rewritten, "numba_workloads")),
    "numexpr": System("numexpr", functools.partial(bind_rewritten, "numexpr_workloads")),
    "fusewright": System("fusewright", bind_fusewright),
}
