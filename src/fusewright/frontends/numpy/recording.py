"""Traces one call, and says whose fault it is if that fails."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusewright import budget
from fusewright.frontends.numpy import limits
from fusewright.frontends.numpy.abandon import CLONE_MARK, Abandon, Failure, Retrace
from fusewright.frontends.numpy.effort import first_call_budget
from fusewright.frontends.numpy.guards.results import record_result, record_writes
from fusewright.frontends.numpy.hosting.lending import settle_loans
from fusewright.frontends.numpy.python import caught
from fusewright.frontends.numpy.python.containers import Forms
from fusewright.frontends.numpy.python.fragments import Fragment
from fusewright.frontends.numpy.python.sandbox import Sandbox
from fusewright.frontends.numpy.record.trace import Answers, Symbolic, Trace
from fusewright.runtime import stats


@dataclass(frozen=True, slots=True)
class Recording:
    sandbox: Sandbox
    outcome: str | Abandon | Exception
    """The entry's expression for the result, or the reason to fall back, or the exception that
    ended the clone. Whether the real function raises too is known only by running it."""
    funds: budget.Budget | None = None
    """What is left to compile it with. None is no limit."""

    @property
    def trace(self) -> Trace:
        return self.sandbox.trace

    def placed(self, signal: Abandon) -> Abandon:
        """A limit on the whole is blamed on the part that records the most."""
        labels = self.trace.guards.labels
        signal.numbers = frozenset(labels[symbol.name] for symbol in self.trace.numbers.entered)
        if signal.is_about_size and not signal.place:
            signal.place, signal.callees = self.trace.busiest.place, self.trace.busiest.callees
        return signal

    def close(self) -> None:
        """Let go of the caller's arrays. Cycles would keep them until garbage is next collected."""
        cause = self.outcome.error if isinstance(self.outcome, Failure) else None
        for error in (self.outcome, cause, self.trace.error):
            if isinstance(error, BaseException) and error is not sys.exception():
                error.__traceback__ = error.__context__ = None
        self.sandbox.close()


def record(
    fn: Callable[..., Any] | Fragment,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    unrolls: bool,
    strict: bool,
    changed: frozenset[str] = frozenset(),
    watches: bool = False,
    answers: Answers | None = None,
) -> Recording:
    """Unless it `unrolls` every loop, a long one ends it with `LongLoop`.

    If it `watches`, its guards have the place where each value is specialized.
    """
    stats.count("traces")
    funds = None if strict else first_call_budget(lambda: sandbox.trace.tape)
    symbolic, forms = Symbolic.ALL, Forms()
    while True:
        trace = Trace(unrolls, strict, symbolic, changed, type(fn) is Fragment)
        if answers is not None and not strict:
            trace.answers = answers
        sandbox = Sandbox(trace, forms)
        if watches:
            sandbox.trace.numbers.watch()
        outcome, proxied = _run(sandbox, funds, fn, args, kwargs), sandbox.trace.proxied
        # A builtin may have refused a proxy where it takes a number.
        is_refused = isinstance(outcome, TypeError) and Symbolic.ALL in proxied
        if not isinstance(outcome, str):
            sandbox.containers.reconsider(isinstance(outcome, TypeError) or sandbox.is_misled)
        if sandbox.containers.is_revised:
            pass
        elif isinstance(outcome, Retrace) and symbolic:
            symbolic = Symbolic(symbolic - 1)
        elif proxied and (sandbox.is_misled or is_refused):
            symbolic = Symbolic(max(proxied) - 1)
        else:
            return Recording(sandbox, outcome, funds)
        Recording(sandbox, outcome).close()


def _run(
    sandbox: Sandbox,
    funds: budget.Budget | None,
    fn: Callable[..., Any] | Fragment,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> str | Abandon | Exception:
    trace = sandbox.trace
    limits.watch(trace)
    try:
        with budget.charging(funds):
            with sandbox.settings.restored():
                if isinstance(fn, Fragment):
                    result, place = fn.run(sandbox, args), fn.returns
                else:
                    result, place = sandbox.run(fn, args, kwargs), None
            budget.foresee(0)  # Raises a refusal that the function has caught.
            if trace.abandoned is None and trace.error is None:
                if trace.guards.has_guesses:  # A call that fails a check needs no entry.
                    trace.samples.test_assertions()
                sandbox.finish()
                trace.host_functions.finish()
                record_writes(trace)
                expression = record_result(sandbox, result, place)
                settle_loans(trace.tape, trace.strict)
                trace.guards.drops_imaginary = trace.tape.drops_imaginary
                limits.check(trace)
                trace.tape.finish(trace.numbers.table)
                trace.numbers.finish()
                return expression
    except BaseException as error:
        # An interrupt comes once, so it must not be taken for a reason to run the function again.
        cause = error.error if isinstance(error, Failure) else error
        if caught.is_interrupt(cause):
            sandbox.close()
            raise cause from cause.__cause__
        if isinstance(error, Exception):
            return trace.abandoned or error
        trace.abandon(error if isinstance(error, Abandon) else Failure(error))
    if trace.abandoned:
        return trace.abandoned
    assert trace.error is not None
    return trace.error if isinstance(trace.error, AssertionError) else caught.distrust(trace.error)


def explain_divergence(error: Exception, is_on_gpu: bool) -> Abandon:
    """The clone raised `error`, and the real function did not.

    Either a builtin found out that a wrapper is not the real thing, which is a reason to fall
    back, or the compiler has a bug, which is raised. Or else CuPy takes what NumPy refuses.
    """
    frames = caught.frames_of(error)
    if caught.may_have_been_caught(error) and not isinstance(error, AssertionError):
        return caught.distrust(error)
    for frame, _ in frames:
        if CLONE_MARK in frame.f_globals or is_on_gpu:
            break
        is_ours = str(frame.f_globals.get("__name__")).startswith("fusewright.")
        if is_ours and not isinstance(error, RecursionError):  # A clone's calls nest deeper.
            raise error
    return Abandon(f"raises {type(error).__name__} when it is traced").locate(frames)


def message(signal: Abandon, fn: Callable[..., Any]) -> str:
    """A cause that belongs to no one line is given the function's first."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    if code and not signal.line:
        signal.filename, signal.line = code.co_filename, code.co_firstlineno
    return f"{signal.filename}:{signal.line}: cannot compile {name_of(fn)}: it {signal.cause}"


def name_of(fn: Callable[..., Any]) -> str:
    return getattr(fn, "__qualname__", type(fn).__name__)
