"""Tells from bytecode whether a test is a check: whether one answer can only end in a raise.

The code is followed from the test, once for each answer. All that is known on the way is the truth
of the tested value, wherever it is copied to, and of its negation. Any other jump goes both ways.

    ok = not failed             with `failed` true, `ok` is false
    if not ok: raise Error      so this jump has one way to go, and no path returns

In `assert a or b`, either answer for `a` may pass. Such a test only *leads to* a check.

A wrong verdict costs only time. The trace holds for the answer that it takes, whichever that is,
and a call with the other answer runs uncompiled.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from fusewright.frontends.numpy.abandon import CLONE_MARK
from fusewright.frontends.numpy.python import cpython
from fusewright.frontends.numpy.python.cpython import Instruction

# Python itself catches what these raise: to end a loop, or to look elsewhere.
_PROTOCOLS = "__next__", "__getitem__", "__getattr__"

_EXITS = {"RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE"}
_RAISES = {"RAISE_VARARGS", "RERAISE"}
_IDLE = {"TO_BOOL", "NOP", "NOT_TAKEN", "RESUME"}
_PUSHES = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "PUSH_NULL"}
_EFFECTS = "STORE_", "DELETE_", "FOR_ITER", "BEFORE_WITH", "IMPORT_"

Truth = bool | None


class _State(NamedTuple):
    at: int  # The position of the next instruction.
    stack: tuple[Truth, ...] = ()  # Its top. Nothing is known of the rest.
    variables: frozenset[tuple[str, bool]] = frozenset()


def passing_answer(frame: FrameType, tested: object) -> Truth:
    """The truth of `tested` that passes the check which `frame` is making, if it is making one."""
    if CLONE_MARK not in frame.f_globals:
        return None
    names = frozenset(name for name, value in frame.f_locals.items() if value is tested)
    answer = _passing_answer(frame.f_code, frame.f_lasti, names)
    return answer if answer is not None and _lets_errors_out(frame) else None


@functools.lru_cache(maxsize=1024)
def _passing_answer(code: CodeType, offset: int, names: frozenset[str]) -> Truth:
    listing, at = _locate(code, offset)
    if listing[at].name == "COMPARE_OP":  # From 3.13, it asks for the truth of its own result.
        at += 1
    elif not _is_test(listing[at]):
        return None
    return _answer_at(listing, at, names)


def _is_test(instruction: Instruction) -> bool:
    name = instruction.name
    return name in ("TO_BOOL", "UNARY_NOT", "COMPARE_OP") or "JUMP" in name


def _answer_at(listing: list[Instruction], at: int, names: frozenset[str] = frozenset()) -> Truth:
    """For the value that is on top of the stack at this position."""
    # From 3.12, `a and b` tests a copy of `a`.
    copies = 2 if (listing[at - 1].name, listing[at - 1].argument) == ("COPY", 1) else 1
    returns = {
        x: _can_return(listing, _State(at, (x,) * copies, frozenset((name, x) for name in names)))
        for x in (False, True)
    }
    return None if returns[True] == returns[False] else returns[True]


def passing_result(frame: FrameType) -> Truth:
    """As `passing_answer`, for the result of the call that `frame` is making."""
    if CLONE_MARK not in frame.f_globals:
        return None
    answer = _passing_result(frame.f_code, frame.f_lasti)
    return answer if answer is not None and _lets_errors_out(frame) else None


@functools.lru_cache(maxsize=1024)
def _passing_result(code: CodeType, offset: int) -> Truth:
    listing, at = _locate(code, offset)
    at += listing[at].name == "PRECALL"
    return _answer_at(listing, at + 1) if listing[at].name == "CALL" else None


def leads_to_check(frame: FrameType) -> bool:
    """Whether the test that `frame` is making is one of several in the condition of a check."""
    is_clone = CLONE_MARK in frame.f_globals
    return is_clone and _leads_to_check(frame.f_code, frame.f_lasti) and _lets_errors_out(frame)


@functools.lru_cache(maxsize=1024)
def _leads_to_check(code: CodeType, offset: int) -> bool:
    """Some paths from there end in a raise, and the rest meet before any statement has run."""
    listing, at = _locate(code, offset)
    count, pending, raises = len(listing), {at} if _is_test(listing[at]) else set(), False
    while len(pending) > raises:
        pending.remove(at := min(pending))
        if at >= count or _has_effect(listing[at]):
            return False
        if listing[at].name in _EXITS:
            pending.add(2 * count)
            continue
        following = {state.at for state in _successors(listing[at], _State(at))}
        passing = {x for x in following if len(following) == 1 or _can_return(listing, _State(x))}
        raises |= passing != following
        # The paths that go round a loop, and those that leave the function, meet past the end.
        pending |= {x if x > at else count + x for x in passing}
    return raises and bool(pending)


def _has_effect(instruction: Instruction) -> bool:
    """pytest rewrites an assert to use variables whose names start with `@`."""
    names = [name for is_store, name in cpython.variable_accesses(instruction) if is_store]
    is_temporary = names and all(name.startswith("@") for name in names)
    return instruction.name.startswith(_EFFECTS) and not is_temporary


def _lets_errors_out(frame: FrameType | None) -> bool:
    """Whether an error would leave the traced function, which can also end without one."""
    while frame:
        if CLONE_MARK in frame.f_globals and not _is_transparent(frame.f_code, frame.f_lasti):
            return False
        frame = frame.f_back
    return True


@functools.lru_cache(maxsize=1024)
def _is_transparent(code: CodeType, offset: int) -> bool:
    listing, at = _locate(code, offset)
    handler = listing[at].handler
    if code.co_name in _PROTOCOLS or (handler and _can_return(listing, _State(handler.target))):
        return False
    return _can_return(listing, _State(at))


def _locate(code: CodeType, offset: int) -> tuple[list[Instruction], int]:
    listing = cpython.listing_of(code)
    return listing, bisect.bisect_right(listing, offset, key=lambda each: each.offset) - 1


def _can_return(listing: list[Instruction], start: _State) -> bool:
    seen, pending = {start}, [start]
    while pending:
        state = pending.pop()
        if listing[state.at].name in _EXITS:
            return True
        following = set(_successors(listing[state.at], state)) - seen
        seen |= following
        pending += following
    return False


def _successors(instruction: Instruction, state: _State) -> Iterator[_State]:
    """No exception is followed but that of a `raise`."""
    name, target = instruction.name, instruction.target
    at, stack, variables = state
    top, below = (stack[-1] if stack else None), stack[:-1]
    if name in _RAISES:
        if instruction.handler:
            yield _State(instruction.handler.target, (), variables)
    elif target is None:
        stack, variables = _after(instruction, stack, variables)
        while stack and stack[0] is None:
            stack = stack[1:]
        yield _State(at + 1, stack, variables)
    elif "_IF_TRUE" in name or "_IF_FALSE" in name:
        jumps_if = "_IF_TRUE" in name
        if top in (None, jumps_if):
            yield _State(target, stack if name.endswith("_OR_POP") else below, variables)
        if top in (None, not jumps_if):
            yield _State(at + 1, below, variables)
    elif name.startswith("JUMP"):
        yield _State(target, stack, variables)
    else:
        yield from (_State(target, (), variables), _State(at + 1, (), variables))


def _after(
    instruction: Instruction, stack: tuple[Truth, ...], variables: frozenset[tuple[str, bool]]
) -> tuple[tuple[Truth, ...], frozenset[tuple[str, bool]]]:
    """What is known after an instruction that does not jump."""
    name, depth, known = instruction.name, instruction.argument, dict(variables)
    items = [*[None] * (depth if name in ("COPY", "SWAP") else 2), *stack]
    if name == "UNARY_NOT":
        items[-1] = None if items[-1] is None else not items[-1]
    elif name == "COPY":
        items.append(items[-depth])
    elif name == "SWAP":
        items[-1], items[-depth] = items[-depth], items[-1]
    elif name == "POP_TOP":
        items.pop()
    elif name == "LOAD_CONST" and type(instruction.operand) is bool:  # 3.14 inlines `all`.
        items.append(instruction.operand)
    elif name == "WITH_EXCEPT_START":  # Few context managers swallow an error.
        items.append(False)
    elif accesses := cpython.variable_accesses(instruction):
        for is_store, variable in accesses:
            if not is_store:
                items.append(known.get(variable))
            elif (truth := items.pop()) is None:
                known.pop(variable, None)
            else:
                known[variable] = truth
    elif name not in _IDLE:
        effect = cpython.stack_effect(instruction)
        changed = 0 if name in _PUSHES else 1 + max(-effect, 0)
        items[max(len(items) - changed, 0) :] = [None] * (changed + effect)
    return tuple(items), frozenset(known.items())
