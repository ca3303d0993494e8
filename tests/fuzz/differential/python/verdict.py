"""Runs a Python program in two copies of its world, one with `fw.jit`, and compares all of both.

This file is copied into each failure's script.
"""

import collections
import contextlib
import enum
import functools
import re
import sys
import types
import warnings

import numpy as np

import fusewright as fw

_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_LONGEST = 1000  # Items. A list that each call multiplies would soon take all time and memory.


class Difference(AssertionError):
    """The compiled function did not do what Python does. The message starts with the kind."""


def check(sources, changes, jit=fw.jit):
    """Raises `Difference`, or returns counts of what happened."""
    tally = collections.Counter()
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", fw.FallbackWarning)
        expected = list(_run(sources, changes, lambda function: function))
        now = fw.stats()
        for at, got in enumerate(_run(sources, changes, jit)):
            for (name, ours), (_, theirs) in zip(got, expected[at], strict=True):
                if ours != theirs:
                    kind = name if name in ("exception", "result") else "state"
                    raise Difference(f"{kind}: call {at}, {name}: {ours} where Python has {theirs}")
            now, before = fw.stats(), now
            has_run, has_raised = now.kernel_runs > before.kernel_runs, bool(got[0][1])
            ending = "compiled" if has_run else "raised" if has_raised else "fell back"
            tally[f"calls that {ending}"] += 1
            if at:
                tally["later calls"] += 1
                tally["later calls, valid"] += not has_raised
                is_served = has_run and not has_raised and now.traces == before.traces
                tally["later calls, valid, with no new trace"] += is_served
    tally["programs with a call that compiled"] = int(tally["calls that compiled"] > 0)
    for cause in {re.search(r": it (\w+)", str(each.message))[1] for each in caught}:
        tally[f"fell back: it {cause} ..."] = 1
    return tally


def raises_at_once(sources):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        (((_, error), *_),) = _run(sources, [()], lambda function: function)
    return error is not None


def _run(sources, changes, jit):
    """Yields what there is to see after each call, until a container has grown too long."""
    module = sys.modules["world"] = types.ModuleType("world")  # `dataclass` looks for it there.
    world = vars(module)
    try:
        for source in sources:
            exec(_compiled(source), world)
    finally:
        del sys.modules["world"]
    function, code = jit(world["program"]), world["program"].__code__
    for statements in changes:
        for statement in statements:
            with contextlib.suppress(Exception):
                exec(_compiled(statement), world)
        result = error = None
        try:
            result = function(*[world[name] for name in code.co_varnames[: code.co_argcount]])
        except (Exception, SystemExit) as raised:
            error = type(raised).__name__, _ADDRESS.sub("", str(raised))
        seen = {}
        state = [(name, _picture(x, seen)) for name, x in world.items() if name[:2] != "__"]
        yield [("exception", error), ("result", _picture(result, seen)), *state]
        if any(_is_too_long(value) for _, value in seen.values()):
            return


@functools.lru_cache(256)
def _compiled(source):
    return compile(source, "<world>", "exec")


def _is_too_long(value):
    return type(value) in (list, tuple, collections.deque) and len(value) > _LONGEST


def _picture(value, seen):
    """All that a program can tell of `value`. An object that is met again is given by number."""
    kind = type(value)
    if kind in (int, float, bool, str, type(None)) or issubclass(kind, np.generic):
        return _ADDRESS.sub("", repr(value))
    if kind is types.MethodType:
        return "method", _picture(value.__func__, seen), _picture(value.__self__, seen)
    # Python itself may or may not share a tuple of constants.
    if (
        kind is not tuple
        or _is_too_long(value)
        or not all(type(item) in (int, float, str) for item in value)
    ):
        if id(value) in seen:
            return "object", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if kind is np.ndarray:
        return str(value.dtype), value.shape, repr(value.tolist())
    if _is_too_long(value):
        return kind.__name__, len(value)
    if issubclass(kind, type):
        members = vars(value).items() if value.__module__ == "world" else ()
        own = [(name, _picture(member, seen)) for name, member in members if name[0] != "_"]
        return value.__qualname__, own
    parts = []
    if issubclass(kind, dict):
        parts = [part for pair in value.items() for part in pair]
    elif issubclass(kind, tuple):
        parts = list(tuple.__iter__(value))
    elif kind in (list, set, collections.deque):
        parts = list(value)
    elif kind is types.FunctionType:
        parts = [value.__qualname__, value.__defaults__, dict(vars(value))]
        parts += [cell.cell_contents for cell in value.__closure__ or () if "<" in parts[0]][:1]
    elif kind is types.SimpleNamespace or kind.__module__ == "world":
        parts = _fields(value)
    return _picture(kind, seen), [_picture(part, seen) for part in parts]


def _fields(instance):
    """Read with none of the program's code run."""
    if issubclass(type(instance), enum.Enum):
        return [instance._name_, instance._value_]
    if slots := vars(type(instance)).get("__slots__"):
        members = [vars(type(instance)).get(name) for name in slots]
        found = []
        for member in members:
            with contextlib.suppress(AttributeError):
                found += [member.__name__, member.__get__(instance)]
        return found
    return [part for pair in object.__getattribute__(instance, "__dict__").items() for part in pair]
