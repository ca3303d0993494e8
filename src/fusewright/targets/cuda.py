"""NVIDIA GPUs, by compute capability."""

from dataclasses import dataclass

from fusewright.errors import FusewrightError

WARP = 32
WIDEST_BYTES = 16
"""Of one load or store."""
MAX_THREADS = 1024
"""In one block."""
MAX_UNASKED_SHARED_BYTES = 32 * 1024
"""What lowering may put in a block's shared memory, besides what the schedule has put there."""

# The most shared memory that a block can ask for, in KiB, the multiprocessors of the best-known
# chip of each kind, and the threads that one of those holds.
ARCHITECTURES = {
    "sm_75": (64, 40, 1024),  # T4
    "sm_80": (163, 108, 2048),  # A100
    "sm_86": (99, 84, 1536),  # A40
    "sm_89": (99, 128, 1536),  # RTX 4090
    "sm_90": (227, 132, 2048),  # H100
}


@dataclass(frozen=True, slots=True)
class CudaTarget:
    """A GPU to build for. The driver translates its PTX for that GPU, or for any later one."""

    cpu: str
    """LLVM's word for the architecture, such as `sm_90`."""
    shared_bytes: int
    multiprocessors: int
    resident_threads: int
    """The most that one multiprocessor runs at once."""

    triple = "nvptx64-nvidia-cuda"
    features = "+ptx81"  # The first that allows more than 4 KiB of parameters.
    vector_bytes = 16
    has_fma = converts_float16 = True

    @property
    def has_ampere_instructions(self) -> bool:
        """Those that came with `sm_80`: for bfloat16, `max.NaN` and `min.NaN`, and `cp.async`."""
        return int(self.cpu.removeprefix("sm_")) >= 80

    def has(self, feature: str) -> bool:
        """It has none of a CPU's features."""
        return False


def cuda_target(name: str) -> CudaTarget:
    """A typical GPU of the architecture `name`, which this machine need not have."""
    if name not in ARCHITECTURES:
        raise FusewrightError(f"unknown GPU {name!r}: use one of {', '.join(ARCHITECTURES)}")
    kibibytes, multiprocessors, resident_threads = ARCHITECTURES[name]
    return CudaTarget(name, kibibytes * 1024, multiprocessors, resident_threads)
