"""Internal. What a machine is, as data: the stages that tune for one read it from here."""

from fusewright.targets.cpu import CpuTarget, cpu_target, host_target

__all__ = ["CpuTarget", "cpu_target", "host_target"]
