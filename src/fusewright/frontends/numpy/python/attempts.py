"""Functions of SciPy's that could be host ops, but may be written in NumPy, and then fuse.

Each is traced into first. If that fails or grows long, the call is traced again with the host op.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Retrace
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.python.inspection import describe
from fusewright.frontends.numpy.python.standins import Source

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_MAX_OPS = 400


def call(
    sandbox: Sandbox, source: Source, hosted: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    trace, function = sandbox.trace, source.value
    has_array = any(type(x) is ArrayProxy for x in (*args, *kwargs.values()))
    if not has_array or trace.is_on_gpu or id(function) in sandbox.forms.hosted:
        return hosted(*args, **kwargs)
    start = len(trace.tape.tokens)
    sandbox.attempt_depth += 1
    try:
        result = sandbox.clone(source)(*args, **kwargs)
        if len(trace.tape.tokens) > start + _MAX_OPS:
            raise trace.abandon(f"records too many ops in {describe(function)}")
    except BaseException as error:
        if not (sandbox.containers.is_revised or isinstance(error, Retrace)):
            sandbox.forms.hosted.add(id(function))
            sandbox.containers.is_revised = True
        raise
    finally:
        sandbox.attempt_depth -= 1
    return result
