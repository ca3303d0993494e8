"""What a clone does at the instructions that no wrapper sees. `cpython` puts the calls there."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import CLONE_MARK, PastLimit
from fusewright.frontends.numpy.arrays import proxies
from fusewright.frontends.numpy.python import call_sites, caught, inspection, instances, subtyping
from fusewright.frontends.numpy.python.cpython import Loop, Probes
from fusewright.frontends.numpy.python.standins import StandIn, real, source_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

MAX_IDLE_ITERATIONS = 1_000_000
"""Of Python's loops, with no op between them. A trace reads each value once, so a loop that waits
for another thread would never end."""

MAX_POLLS = 16
"""The tests of one unchanged value for whether a loop ends. Only another thread can give that a
point, and a kernel would not see what it does."""

_CHECK_INTERVAL = 1000


@dataclass(slots=True)
class LoopWatch:
    """What it takes to notice a loop that waits for something outside it."""

    countdown: int = _CHECK_INTERVAL
    idle_iterations: int = 0
    op_count: int = 0
    polls: dict[Hashable, tuple[FrameType, int, int | None]] = field(default_factory=dict)
    """For a test and its subject: the frame that last made it, how often that has, and the line."""

    def note_own_value(self) -> None:
        """The clone reads what it has stored. A test that is doing so waits for no other thread."""
        for key, (frame, _, line) in list(self.polls.items()):
            if frame.f_lineno == line:
                del self.polls[key]


def _sandbox() -> Sandbox:
    """That of the clone which has called the probe."""
    sandbox: Sandbox = sys._getframe(2).f_globals[CLONE_MARK]
    return sandbox


def _identity(pair: tuple[Any, Any]) -> bool:
    left, right = pair
    if left is None or right is None:
        return left is right
    return _sandbox().identities.are_identical(left, right)


def _callee(value: Any) -> Any:
    return call_sites.resolve(sys._getframe(1).f_globals[CLONE_MARK], value)


def _exception_class(value: Any) -> Any:
    return _real_exception_class(_sandbox(), value)


def _real_exception_class(sandbox: Sandbox, value: Any) -> Any:
    if type(value) is tuple:
        return tuple([_real_exception_class(sandbox, each) for each in value])
    if type(value) is not StandIn:
        return value
    if not inspection.is_bare_exception_class(kind := real(value)):
        raise sandbox.trace.abandon(f"raises or catches {source_of(value).label}")
    sandbox.classes.freeze(kind)
    return kind


def _pattern_class(pair: tuple[Any, Any]) -> Any:
    return subtyping.pattern_class(_sandbox(), *pair)


def _pattern_subject(value: Any) -> None:
    """Such a pattern looks at a flag of the type, and would silently pass a stand-in by."""
    if type(value) is StandIn:
        sandbox = _sandbox()
        if source_of(value).lazy:
            raise sandbox.containers.refuse(source_of(value), "a pattern")
        if subtyping.is_instance(sandbox, value, (Sequence, Mapping)):
            label = source_of(value).label
            raise sandbox.trace.abandon(f"matches {label} against a sequence or mapping pattern")


def _private_read(pair: tuple[Any, str]) -> None:
    if inspection.is_a(pair[0], proxies.Proxy):
        proxies.check_read(*pair)


def _owner(value: Any) -> None:
    instances.check_owner(_sandbox(), value)


def _container(value: Any) -> Any:
    return _sandbox().containers.watched(value)


def _global_store(pair: tuple[Any, str]) -> None:
    environment: Any = sys._getframe(1).f_globals
    environment.store(pair[1], pair[0])


def _global_deletion(name: str) -> None:
    raise _sandbox().trace.abandon(f"deletes the global {name}")


def _handler(error: BaseException) -> None:
    caught.admit(_sandbox(), error)


def _loop(loop: Loop) -> None:
    _sandbox().trips.enter(sys._getframe(1), loop)


def _trip(parts: tuple[Any, Any, Loop]) -> None:
    (iterator, item, loop), sandbox = parts, _sandbox()
    sandbox.trips.begin_trip(sys._getframe(1), loop, iterator, item)
    watch = sandbox.loops
    watch.countdown -= 1
    if watch.countdown:
        return
    trace = sandbox.trace
    if sandbox.attempt_depth:
        raise trace.abandon("loops for long in a function that can be a host op")
    if trace.error:  # The loop may be one that retries until there is none.
        raise trace.abandon(caught.distrust(trace.error))
    watch.countdown, op_count = _CHECK_INTERVAL, len(trace.tape.tokens)
    watch.idle_iterations = (watch.idle_iterations + _CHECK_INTERVAL) * (op_count == watch.op_count)
    watch.op_count = op_count
    if watch.idle_iterations >= MAX_IDLE_ITERATIONS:
        limit = f"{MAX_IDLE_ITERATIONS:,} iterations that compute with no array"
        raise trace.abandon(PastLimit(f"is past the limit of {limit}"))


def _local_poll(value: Any) -> None:
    sandbox = _sandbox()
    source = sandbox.source_of(value)
    can_change = inspection.is_a(value, StandIn | list | dict)
    if source and can_change and not sandbox.is_made(source):
        _count_poll(sandbox, source)


def _shared_poll(name: str) -> None:
    environment: Any = sys._getframe(1).f_globals
    if name not in environment.overlay.stores:
        _count_poll(_sandbox(), None)


def _count_poll(sandbox: Sandbox, subject: Hashable) -> None:
    frame = sys._getframe(2)
    polls, key = sandbox.loops.polls, (id(frame.f_code), frame.f_lasti, subject)
    last, count, _ = polls.get(key, (None, 0, None))
    polls[key] = frame, (count := count + 1 if last is frame else 1), frame.f_lineno
    if count == MAX_POLLS:
        raise sandbox.trace.abandon("loops until a value changes that it does not change itself")


PROBES = Probes(
    identity=_identity,
    callee=_callee,
    exception_class=_exception_class,
    pattern_class=_pattern_class,
    container=_container,
    global_store=_global_store,
    global_deletion=_global_deletion,
    pattern_subject=_pattern_subject,
    private_read=_private_read,
    owner=_owner,
    handler=_handler,
    loop=_loop,
    trip=_trip,
    local_poll=_local_poll,
    shared_poll=_shared_poll,
)
