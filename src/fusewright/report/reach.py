"""Finds the statements that the trace of a whole function skips."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from fusewright.report.marks import numbers_of, statements_in


@contextlib.contextmanager
def skipped_statements(code: CodeType, body: list[ast.stmt]) -> Iterator[set[ast.stmt]]:
    """Gives those that may be skipped, and takes out each one that a clone of `code` runs.

    A trace function slows down all Python, so it is there only while some are left.
    """
    skipped = set(statements_in(body))
    if not any(isinstance(x, ast.Return) for x in skipped - set(body)):
        skipped -= set(body)
    by_line: dict[int, list[ast.stmt]] = {}
    for statement in skipped:
        for number in numbers_of(statement):
            by_line.setdefault(number, []).append(statement)

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        other = frame.f_code
        is_clone = other.co_firstlineno == code.co_firstlineno and other.co_name == code.co_name
        return on_line if is_clone and other.co_filename == code.co_filename else None

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        skipped.difference_update(by_line.get(frame.f_lineno, ()))
        if not skipped:
            sys.settrace(None)
        return on_line

    if not skipped:
        yield skipped
        return
    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield skipped
    finally:
        sys.settrace(previous)
