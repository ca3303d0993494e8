"""NVIDIA GPUs, by compute capability."""

from dataclasses import dataclass

from fusewright.errors import FusewrightError

WARP = 32
MAX_THREADS = 1024
"""In one block."""

# The most shared memory that a block can ask for, in KiB, and the multiprocessors of the
# best-known chip of each kind.
ARCHITECTURES = {"sm_80": (163, 108), "sm_86": (99, 84), "sm_89": (99, 128), "sm_90": (227, 132)}


@dataclass(frozen=True, slots=True)
class CudaTarget:
    """A GPU to build for. The driver translates its PTX for that GPU, or for any later one."""

    cpu: str
    """LLVM's word for the architecture, such as `sm_90`."""
    shared_bytes: int
    multiprocessors: int

    triple = "nvptx64-nvidia-cuda"
    features = "+ptx81"  # The first that allows more than 4 KiB of parameters.
    vector_bytes = 16
    has_fma = converts_float16 = True

    def has(self, feature: str) -> bool:
        """It has none of a CPU's features."""
        return False


def cuda_target(name: str) -> CudaTarget:
    """A typical GPU of the architecture `name`, which this machine need not have."""
    if name not in ARCHITECTURES:
        raise FusewrightError(f"unknown GPU {name!r}: use one of {', '.join(ARCHITECTURES)}")
    kibibytes, multiprocessors = ARCHITECTURES[name]
    return CudaTarget(name, kibibytes * 1024, multiprocessors)
