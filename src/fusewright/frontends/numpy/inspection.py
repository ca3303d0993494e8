"""What can be told of Python's objects without running their code."""

from __future__ import annotations

import builtins
import cmath
import collections
import dataclasses
import dis
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir.dtypes import kind_of

ABSENT: Any = object()


class Transparent:
    """A callable that behaves as its `__wrapped__` does, and so is traced as that."""

    __wrapped__: Callable[..., Any]


_PLAIN_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})

# These have no effects, and touch their arguments only through special methods, which wrappers
# intercept. `id`, `hash`, `vars` and `print` are among those left out.
_PURE_BUILTINS = """
    abs all any bin chr dict divmod enumerate filter format frozenset getattr hex iter len list map
    next oct ord pow repr reversed round set slice sorted tuple zip
"""
_PURE_NUMPY = """
    broadcast_shapes can_cast dtype finfo iinfo index_exp isdtype issubdtype ndindex
    promote_types s_
"""
_PURE = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS.split()),
        *(getattr(np, name) for name in _PURE_NUMPY.split()),
        *(
            value
            for module in (math, cmath, itertools, operator)
            for name, value in vars(module).items()
            if callable(value) and not name.startswith(("_", "is_"))
        ),
        collections.OrderedDict,
        functools.partial,
        functools.reduce,
        np.ndarray,
        NotImplemented,
    )
}

_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "xarray"}

# Reading one of these through an instance or a class runs no Python code.
_SILENT_DESCRIPTORS = (
    types.FunctionType,
    staticmethod,
    classmethod,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    type(vars(collections.namedtuple("Single", "field"))["field"]),
    Transparent,
)


def is_scalar(value: object) -> bool:
    """Whether `value` is a number of Python's or NumPy's. Booleans select a trace instead."""
    kind = type(value)
    return kind in (int, float, complex) or (
        _is_numpy_scalar_type(kind) and kind_of(np.dtype(kind)) in "iufc"
    )


def is_plain(value: Any) -> bool:
    """Whether `value` is immutable and leads to nothing else, so that a clone may hold it."""
    kind = type(value)
    if kind is slice:
        return is_plain((value.start, value.stop, value.step))
    if kind in (tuple, frozenset):
        return all(map(is_plain, value))
    if kind is type:
        return value in _PLAIN_TYPES or _is_numpy_scalar_type(value)
    if _is_numpy_scalar_type(kind):
        return kind is not np.void  # A record may be a view of an array.
    return kind in _PLAIN_TYPES or issubclass(kind, np.dtype)


def _is_numpy_scalar_type(kind: type) -> bool:
    return issubclass(kind, np.generic) and kind.__module__ in ("numpy", "ml_dtypes")


def is_pure(value: object) -> bool:
    """Whether a clone may hold and call `value` itself."""
    if id(value) in _PURE:
        return True
    # `except` needs the real class.
    return (
        type(value) is type
        and issubclass(value, BaseException)
        and not any(is_user_method(member) for member in _members(value).values())
    )


def is_library_function(value: object) -> bool:
    """Whether `value` is library code. Such code is not cloned: it would end in a call of C, and
    the warning would name a line that the user has never seen."""
    return (
        type(value) is types.FunctionType
        and str(value.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES
    )


def is_user_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_library_function(value)


def is_user_method(member: object) -> bool:
    return is_user_function(member) or isinstance(member, Transparent)


def is_record(kind: type) -> bool:
    """Whether `kind` is a named tuple or a dataclass that has fields and nothing else.

    A clone may hold real instances of one, since they lead to no code or state of the user's.
    """
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        allowed = {*kind._fields, "_fields", "_field_defaults", "_make", "_replace", "_asdict"}
        allowed |= {"count", "index"}
        defaults = tuple(getattr(kind, "_field_defaults", {}).values())
    elif dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        if any(not each.init or each.default_factory is not dataclasses.MISSING for each in fields):
            return False
        allowed = {each.name for each in fields}
        defaults = tuple(each.default for each in fields if each.default is not dataclasses.MISSING)
    else:
        return False
    return (
        type(kind) is type
        and is_plain(defaults)
        and all(
            not _is_handwritten(member) if name.startswith("__") else name in allowed
            for name, member in _members(kind).items()
        )
    )


def _is_handwritten(member: Any) -> bool:
    """Whether `member` is the user's, and not written by `dataclass`, `namedtuple` or Python."""
    function = getattr(member, "__func__", member)
    if not is_user_function(function):
        return is_user_method(function)
    return not (
        function.__code__.co_qualname.startswith("__create_fn__")
        or function.__name__ == "__annotate__"
        or is_named_tuple_allocator(function)
    )


def is_named_tuple_allocator(member: Any) -> bool:
    """Whether `member` is the `__new__` that `namedtuple` writes."""
    function = getattr(member, "__func__", member)
    module = function.__globals__.get("__name__") if type(function) is types.FunctionType else ""
    return str(module).startswith("namedtuple_")


def _members(kind: type) -> dict[str, Any]:
    return {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}


def class_attribute(kind: type, name: str) -> Any:
    """What `kind` or a base declares under `name`, with no descriptor applied; or `ABSENT`."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def has_ordinary_lookup(owner: object) -> bool:
    return type(class_attribute(type(owner), "__getattribute__")) is types.WrapperDescriptorType


def is_stored(owner: object, name: str) -> bool:
    """Whether `getattr(owner, name)` finds a stored value, or fails, with no Python code run."""
    if not has_ordinary_lookup(owner):
        return False
    declared = class_attribute(type(owner), name)
    if not hasattr(type(declared), "__set__"):
        if isinstance(owner, type):
            if (own := class_attribute(owner, name)) is not ABSENT:
                declared = own
        elif type(owner).__dictoffset__ and name in vars(owner):
            return True
    if declared is ABSENT:
        return class_attribute(type(owner), "__getattr__") is ABSENT
    return not hasattr(type(declared), "__get__") or isinstance(declared, _SILENT_DESCRIPTORS)


def describe(value: object) -> str:
    """A name for a function or class, to put in a warning."""
    name = getattr(value, "__qualname__", None) if is_stored(value, "__qualname__") else None
    if not isinstance(name, str):
        return f"an object of type {describe(type(value))}"
    module = getattr(value, "__module__", None)
    is_library = isinstance(module, str) and module.partition(".")[0] in _LIBRARIES
    return f"{module}.{name}" if is_library and module != "builtins" else name


@dataclass(slots=True)
class CodeFacts:
    """What a function's bytecode shows, with that of the functions defined inside it."""

    refusal: str | None = None  # Why it must not be cloned.
    refused_line: int = 0
    compares_identity: bool = False  # It has an `is` that could tell two arrays or objects apart.
    compares_with_boolean: bool = False  # It has an `is True` or an `is False`.
    matches_containers: bool = False  # It has a sequence or mapping pattern.


@functools.lru_cache(maxsize=1024)
def _scan(code: types.CodeType, captured: frozenset[str]) -> CodeFacts:
    facts, previous = CodeFacts(), ""
    previous_operand: object = None
    for instruction in dis.get_instructions(code):
        opname, operand = instruction.opname, instruction.argval
        if opname == "IS_OP" and (previous != "LOAD_CONST" or instruction.is_jump_target):
            facts.compares_identity = True
        facts.compares_with_boolean |= opname == "IS_OP" and type(previous_operand) is bool
        facts.matches_containers |= opname in ("MATCH_SEQUENCE", "MATCH_MAPPING")
        previous, previous_operand = opname, operand
        if opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            refusal = f"assigns to the global {operand}"
        elif opname in ("STORE_DEREF", "DELETE_DEREF") and operand in captured:
            refusal = f"assigns to the captured variable {operand}"
        elif opname == "LOAD_BUILD_CLASS":
            refusal = "defines a class"
        else:
            continue
        line = instruction.positions and instruction.positions.lineno
        return CodeFacts(refusal, line or code.co_firstlineno)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            nested = _scan(inner, captured.intersection(inner.co_freevars))
            if nested.refusal:
                return nested
            facts.compares_identity |= nested.compares_identity
            facts.compares_with_boolean |= nested.compares_with_boolean
            facts.matches_containers |= nested.matches_containers
    return facts


def scan(code: types.CodeType) -> CodeFacts:
    """Look for stores to globals and cells, which no wrapper would notice."""
    return _scan(code, frozenset(code.co_freevars))
