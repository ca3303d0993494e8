"""How a run stops early. The front end then finds out what the user should see."""


class RunFailure(Exception):
    """An index was out of range or a host op raised. No argument has been written."""


class UnexpectedResult(RunFailure):
    """A host op's result has a structure, a dtype or a shape that the program is not for."""


class CannotPrepare(RunFailure):
    """A launch needs a new kernel or threads, which cannot be had now. The cause says why."""
