"""What can be told of Python's objects without running their code."""

from __future__ import annotations

import builtins
import cmath
import collections
import dataclasses
import functools
import itertools
import math
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy.python import cpython
from fusewright.ir.core.dtypes import kind_of

ABSENT: Any = object()


class Transparent:
    """A callable that behaves as its `__wrapped__` does, and so is traced as that."""

    __wrapped__: Callable[..., Any]


_PLAIN_TYPES = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})
CopyMode: Any = vars(np)["_CopyMode"]  # What the array API's wrappers pass as `copy=`.
_MAX_PLAIN_DEPTH = 32

# These have no effects, and touch their arguments only through special methods, which wrappers
# intercept. `id`, `hash` and `print` are among those left out.
_PURE_BUILTINS = """
    abs all any bin chr dict divmod enumerate filter format frozenset hex iter len list map next
    oct ord pow repr reversed round set slice sorted tuple zip
"""
_PURE_NUMPY = """
    broadcast_shapes can_cast dtype finfo iinfo index_exp isdtype issubdtype ndindex
    promote_types s_
"""
PURE_NUMPY = [getattr(np, name) for name in _PURE_NUMPY.split()]
_PURE = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS.split()),
        *PURE_NUMPY,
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

LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "xarray"}

# Other functions of those are not cloned, since they soon end in a call of C.
_CLONED = re.compile(
    r"(contextlib|inspect|scipy|numpy\._core|numpy\.lib)\..*|numpy\.ma\.core\.is\w*|typing\.cast"
)

# Modules that are called only for what they show. A trace would go far into one before it ended.
_DISPLAYS = re.compile(
    r"(IPython|mpl_toolkits|plotly|rich|seaborn|tqdm)\b|matplotlib\.(animation|artist|axes|axis"
    r"|backend|collections|colorbar|figure|gridspec|image|legend|lines|pyplot|text)"
)

_TUPLE_FIELD = type(vars(collections.namedtuple("Single", "field"))["field"])
_SLOT = types.MemberDescriptorType

# Reading one of these through an instance or a class runs no Python code.
_SILENT_DESCRIPTORS = (
    types.FunctionType,
    staticmethod,
    classmethod,
    _SLOT,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    _TUPLE_FIELD,
    Transparent,
)

# These pass each read on to another object, in C.
_FORWARDERS = (*weakref.ProxyTypes, super)


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, less its look at `__class__`, which may run the user's code."""
    return issubclass(type(value), kinds)


def class_attribute(kind: type, name: str) -> Any:
    """What `kind` or a base declares under `name`, with no descriptor applied; or `ABSENT`."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def is_scalar(value: object) -> bool:
    """Whether `value` is a number of Python's or NumPy's. Booleans select a trace instead."""
    kind = type(value)
    return kind in (int, float, complex) or (
        _is_numpy_scalar_type(kind) and kind_of(np.dtype(kind)) in "iufc"
    )


def wraps_easily(value: object) -> bool:
    """Whether it is a NumPy integer whose type may not hold a sum or a difference of sizes."""
    return isinstance(value, np.int8 | np.int16 | np.unsignedinteger)


def is_nan(value: Any) -> bool:
    """Whether a plain value differs from itself."""
    return isinstance(value, float | complex | np.generic) and bool(value != value)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether `value` is immutable and leads to nothing else, so that a clone may hold it."""
    kind = type(value)
    if kind is slice:
        return is_plain((value.start, value.stop, value.step), depth)
    if kind in (tuple, frozenset):
        if depth > 1:  # Tuples that share their parts have exponentially many.
            budget.spend(budget.ITEM * len(value))
        return depth < _MAX_PLAIN_DEPTH and all(map(is_plain, value, itertools.repeat(depth + 1)))
    if kind is type:
        return value in _PLAIN_TYPES or _is_numpy_scalar_type(value)
    if _is_numpy_scalar_type(kind):
        return kind is not np.void  # A record may be a view of an array.
    return kind in _PLAIN_TYPES or kind is CopyMode or issubclass(kind, np.dtype)


def _is_numpy_scalar_type(kind: type) -> bool:
    return issubclass(kind, np.generic) and kind.__module__ in ("numpy", "ml_dtypes")


def is_pure(value: Any) -> bool:
    """Whether a clone may hold and call `value` itself."""
    is_exception_class = type(value) is type and issubclass(value, BaseException)
    return id(value) in _PURE or (is_exception_class and not cpython.is_mutable(value))


def is_bare_exception_class(kind: Any) -> bool:
    """Whether a clone may hold real instances of `kind`: they lead to no code and no state."""
    return (
        type(kind) is type
        and issubclass(kind, BaseException)
        and all(
            not _is_handwritten(member) if name.startswith("__") else is_plain(member)
            for base in filter(cpython.is_mutable, kind.__mro__)
            for name, member in vars(base).items()
        )
    )


def library_of(function: types.FunctionType) -> str | None:
    """The name of its module, if that belongs to one of the `LIBRARIES`."""
    module = str(function.__globals__.get("__name__"))
    return module if module.partition(".")[0] in LIBRARIES else None


def is_installed(code: types.CodeType) -> bool:
    return "-packages" in code.co_filename


def is_library_module(value: object) -> bool:
    if not is_a(value, types.ModuleType):
        return False
    return str(vars(value).get("__name__")).partition(".")[0] in LIBRARIES


def is_user_function(value: object) -> bool:
    """Whether it is cloned, as the user's own functions are."""
    if type(value) is not types.FunctionType:
        return False
    module = library_of(value)
    return not module or bool(_CLONED.fullmatch(f"{module}.{value.__code__.co_qualname}"))


def is_for_display(function: types.FunctionType) -> bool:
    return bool(_DISPLAYS.match(str(function.__module__)))


def is_library_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_user_function(value)


def is_user_method(member: object) -> bool:
    return is_user_function(member) or is_a(member, Transparent)


def is_record(kind: type) -> bool:
    """Whether `kind` is a named tuple or a dataclass that has fields and nothing else.

    A clone may hold real instances of one, since they lead to no code or state of the user's.
    """
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        allowed = {*kind._fields, "_fields", "_field_defaults", "_make", "_replace", "_asdict"}
        allowed |= {"count", "index"}
    elif dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        if any(not each.init or each.default_factory is not dataclasses.MISSING for each in fields):
            return False
        allowed = {each.name for each in fields}
    else:
        return False
    function = generated_constructor(kind)
    defaults = function and (function.__defaults__, *(function.__kwdefaults__ or {}).values())
    return (
        type(kind) is type
        and is_plain(defaults)
        and has_plain_fields(kind)
        and all(
            not _is_handwritten(member) and (name.startswith("__") or name in allowed)
            for name, member in _members(kind).items()
        )
    )


def generated_constructor(kind: type) -> Any:
    """The `__new__` that `namedtuple` or the `__init__` that `dataclass` wrote, or else None."""
    member = class_attribute(kind, "__new__" if issubclass(kind, tuple) else "__init__")
    function = member.__func__ if type(member) is staticmethod else member
    is_generated = type(function) is types.FunctionType and cpython.is_generated(function)
    return function if is_generated else None


def has_plain_fields(kind: Any, declared: Callable[[type, str], Any] = class_attribute) -> bool:
    """Whether each field of a named tuple or a dataclass reads what is stored, and runs no code."""
    if issubclass(kind, tuple):
        return all(type(declared(kind, name)) is _TUPLE_FIELD for name in kind._fields)
    members = (declared(kind, field.name) for field in dataclasses.fields(kind))
    return all(x is ABSENT or is_plain(x) or type(x) is _SLOT for x in members)


def _is_handwritten(member: Any) -> bool:
    """Whether `member` is the user's, and not written by `dataclass`, `namedtuple` or Python."""
    function = member.__func__ if type(member) in (staticmethod, classmethod) else member
    if type(function) is types.FunctionType:
        return is_user_function(function) and not cpython.is_generated(function)
    is_active = callable(function) or hasattr(type(function), "__get__")
    return is_active and (type(function) is property or cpython.is_mutable(type(function)))


def _members(kind: type) -> dict[str, Any]:
    return {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}


def has_ordinary_lookup(owner: object) -> bool:
    if is_a(owner, _FORWARDERS):
        return False
    return type(class_attribute(type(owner), "__getattribute__")) is types.WrapperDescriptorType


def is_stored(owner: Any, name: str) -> bool:
    """Whether `getattr(owner, name)` finds a stored value, or fails, with no Python code run."""
    if not has_ordinary_lookup(owner):
        return False
    declared = class_attribute(type(owner), name)
    if not (hasattr(type(declared), "__set__") or hasattr(type(declared), "__delete__")):
        if is_a(owner, type):
            if (own := class_attribute(owner, name)) is not ABSENT:
                declared = own
        elif type(owner).__dictoffset__ and name in vars(owner):
            return True
    has_default = class_attribute(type(owner), "__getattr__") is not ABSENT
    if declared is ABSENT:
        return not has_default and not _is_lazy_module(owner)
    if has_default and type(declared) is _SLOT:
        try:
            object.__getattribute__(owner, name)
        except AttributeError:  # An empty slot.
            return False
    if type(declared).__name__ == "cython_function_or_method":  # Each module has such a type.
        return True
    return not hasattr(type(declared), "__get__") or is_a(declared, _SILENT_DESCRIPTORS)


def _is_lazy_module(owner: object) -> bool:
    """Whether it is a module of the user's that has a `__getattr__`. Libraries' only import."""
    is_lazy = is_a(owner, types.ModuleType) and "__getattr__" in vars(owner)
    return is_lazy and not is_library_module(owner)


def describe(value: object) -> str:
    """A name for a function or class, to put in a warning."""
    name = getattr(value, "__qualname__", None) if is_stored(value, "__qualname__") else None
    if not isinstance(name, str):
        return f"an object of type {describe(type(value))}"
    module = getattr(value, "__module__", None)
    is_library = isinstance(module, str) and module.partition(".")[0] in LIBRARIES
    return f"{module}.{name}" if is_library and module != "builtins" else name
