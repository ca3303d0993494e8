"""CPUs: the one that this process runs on, and others by name."""

import functools
import os
from dataclasses import dataclass, field

import llvmlite.binding as llvm

from fusewright.errors import FusewrightError, PlatformError
from fusewright.targets.caches import Caches, host_caches

# LLVM cannot be asked what a CPU name implies, and it aborts the process on some names that it does
# not know. So only the x86-64 levels, whose features the ABI fixes, ever reach it by name.
_V1 = ("cmov", "cx8", "fxsr", "mmx", "sse", "sse2")
_V2 = (*_V1, "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
_LEVEL_FEATURES = {"x86-64": _V1, "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}

# A processor's name stands for the highest level that it includes.
_LEVEL_PROCESSORS = {
    "x86-64": ("core2", "penryn"),
    "x86-64-v2": ("nehalem", "westmere", "sandybridge", "ivybridge"),
    "x86-64-v3": ("haswell", "broadwell", "skylake", "alderlake", "znver1", "znver2", "znver3"),
    "x86-64-v4": (
        "skylake-avx512",
        "cascadelake",
        "icelake-server",
        "sapphirerapids",
        "znver4",
        "znver5",
    ),
}


# LLVM does not list that feature of an Arm host, but these names imply it.
_WITH_DOT_PRODUCT = "ampere1", "apple-m", "cortex-a76", "cortex-a78", "cortex-x", "neoverse-"


@dataclass(frozen=True, slots=True)
class CpuTarget:
    """A CPU to build for. Equal targets get the same machine code."""

    triple: str
    cpu: str
    features: str
    """In LLVM's notation: `+avx2,+fma,-avx512f`."""
    cores: int = os.cpu_count() or 1
    caches: Caches = field(default_factory=host_caches)

    def has(self, feature: str) -> bool:
        """Whether the CPU has the feature that LLVM calls `feature`, such as `"avx2"`."""
        return f",+{feature}," in f",{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64-", "arm64-"))

    @property
    def vector_bytes(self) -> int:
        """The width of the widest registers that do both float and integer arithmetic."""
        if self.has("avx512f"):
            return 64
        return 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def word_dot(self) -> tuple[str, int] | None:
        """The op, if any, that multiplies and adds the parts of 32-bit words, and their bits."""
        if self.is_arm:
            has_it = self.has("dotprod") or self.cpu.startswith(_WITH_DOT_PRODUCT)
            return ("dot_quads", 8) if has_it else None
        return "dot_pairs", 16

    @property
    def has_fma(self) -> bool:
        """Whether a fused multiply-add is one instruction, rather than a library call."""
        return self.has("fma") or self.is_arm

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.has("f16c") or self.is_arm


def cpu_target(name: str) -> CpuTarget:
    """The x86-64 CPU that LLVM calls `name`, whether or not this machine can run its code."""
    for level, processors in _LEVEL_PROCESSORS.items():
        if name == level or name in processors:
            _, system = llvm.get_process_triple().split("-", 1)
            features = ",".join(f"+{feature}" for feature in _LEVEL_FEATURES[level])
            return CpuTarget(f"x86_64-{system}", level, features)
    raise FusewrightError(f"unknown CPU {name!r}: use one of {', '.join(_LEVEL_FEATURES)}")


def host_target() -> CpuTarget:
    """The CPU that this process builds for: its own, or a lesser one named by FUSEWRIGHT_CPU."""
    return _host_target(os.environ.get("FUSEWRIGHT_CPU", ""))


@functools.cache
def _host_target(name: str) -> CpuTarget:
    host = _detect_host()
    if name in ("", host.cpu):
        return host
    try:
        target = cpu_target(name)
    except FusewrightError as error:
        raise FusewrightError(f"FUSEWRIGHT_CPU names an {error}") from None
    missing = [feature for feature in _LEVEL_FEATURES[target.cpu] if not host.has(feature)]
    if missing:
        raise FusewrightError(
            f"FUSEWRIGHT_CPU={name} needs {', '.join(missing)}, which this CPU ({host.cpu}) "
            f"lacks. Name a lesser CPU, or unset the variable."
        )
    return target


def _detect_host() -> CpuTarget:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM lists none on Apple's Arm CPUs, whose names imply them.
        features = ""
    host = CpuTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    # On Windows the loader needs ELF, which LLVM writes for that system only on x86.
    if not (host.triple.startswith("x86_64") or (host.is_arm and "windows" not in host.triple)):
        raise PlatformError(f"there is no code generator for {host.triple}")
    return host
