"""The NumPy front end: a Python function becomes a `Fusion`. Internal.

A call goes through these, from the outside in:

    dispatch   finds a trace whose guards hold, and otherwise has one made
    regions    splits a function that cannot be traced whole, and dispatches each part likewise
    loops      compiles a long loop from its code, where a trace would unroll it
    recording  traces one call, and tells a user's error from a break and from a bug
    python     runs a clone of the function, which can reach nothing real
    arrays     are what the clone holds in place of arrays, with their views and writes
    labelled   are what it holds in place of the objects of pandas and xarray
    library    says what each NumPy call does to the trace
    hosting    records a call that has no kernel
    record     is the trace itself: a tape of ops, from which the `Fusion` is built
    limits     gives up on a tape that is too long, or that NumPy would beat
    guards     is all else that a warm call does: its tests, and the making of its result

`abandon` is the signal that ends a trace early. `effort` estimates what a call costs NumPy, which
sets its budget.
"""

from fusewright.frontends.numpy.dispatch.jitted import capture, jit, trace
from fusewright.frontends.numpy.hosting.host_functions import host

__all__ = ["capture", "host", "jit", "trace"]
