"""Library functions that could be host ops, but may be written in NumPy, and then fuse.

Each is traced into, unless a recorder models the call. If that fails or grows long, the call is
traced again with the host op.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.abandon import Retrace
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, ElementProxy, invoke
from fusewright.frontends.numpy.python.inspection import describe
from fusewright.frontends.numpy.python.standins import Source, source_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_MAX_OPS = 400


def call(
    sandbox: Sandbox, source: Source, hosted: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    trace, function = sandbox.trace, source.value
    has_array = any(type(x) in (ArrayProxy, ElementProxy) for x in (*args, *kwargs.values()))
    if not has_array or trace.is_on_gpu or id(function) in sandbox.forms.hosted:
        return hosted(*args, **kwargs)
    if (entry := library.named(function)) and not trace.has_holders:
        recorder = library.host.preferring(entry.recorder, lambda *_, **__: NotImplemented)
        if (result := invoke(trace, recorder, *args, **kwargs)) is not NotImplemented:
            return result
    if type(function) is not FunctionType:  # It is NumPy's dispatcher of `__array_function__`.
        source = source_of(sandbox.wrap_constant(function.__wrapped__))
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
