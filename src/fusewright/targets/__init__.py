"""Internal. What a machine is, as data: the stages that tune for one read it from here.

cpu     this machine's, and others by name
caches  the sizes of this machine's
cuda    NVIDIA GPUs
"""

from fusewright.errors import FusewrightError
from fusewright.targets.cpu import CpuTarget, cpu_target, host_target
from fusewright.targets.cuda import CudaTarget, cuda_target

Target = CpuTarget | CudaTarget


def named_target(name: str) -> Target:
    """`cpu` for this machine's, or a GPU such as `cuda:sm_90`."""
    if name == "cpu":
        return host_target()
    if isinstance(name, str) and name.startswith("cuda:"):
        return cuda_target(name.removeprefix("cuda:"))
    raise FusewrightError(f"unknown target {name!r}: use 'cpu', or a GPU such as 'cuda:sm_90'")


__all__ = [
    "CpuTarget",
    "CudaTarget",
    "Target",
    "cpu_target",
    "cuda_target",
    "host_target",
    "named_target",
]
