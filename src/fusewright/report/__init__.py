"""What the compiler makes of a call. Internal: import `explain` from `fusewright`."""

from fusewright.report.explain import KernelReport, Report, explain

__all__ = ["KernelReport", "Report", "explain"]
