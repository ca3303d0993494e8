"""The compiler's errors and its one warning. Internal: import them from `fusewright`."""


class FusewrightError(Exception):
    """The base of every error that the compiler raises."""


class UnsupportedError(FusewrightError):
    """A function cannot be traced, and `strict=True` forbids a break."""


class LimitError(FusewrightError):
    """A function is past a stated limit, and `strict=True` forbids a break."""


class PlatformError(FusewrightError):
    """This machine cannot run generated code. Internal: the front ends fall back on it."""


class ScheduleError(FusewrightError, ValueError):
    """A schedule cannot be honoured."""


class FallbackWarning(UserWarning):
    """Nothing of a function compiles. The message names the line, the cause and the remedy."""
