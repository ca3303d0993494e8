"""The bound methods of wrappers. `x.dot(f())` may be cut between the read and the call."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import BuiltinMethodType, MethodWrapperType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.python.inspection import is_a, is_plain

_OWNERS = np.ndarray, list, tuple, set, dict, OrderedDict, defaultdict, deque


class BoundMethod(functools.partial[Any]):
    """What a wrapper gives for a method. The real one is that attribute of the real owner."""

    owner: Any
    name: str


def bound(owner: Any, name: str, function: Callable[..., Any], /, *args: Any) -> BoundMethod:
    method = BoundMethod(function, *args)
    method.owner, method.name = owner, name
    return method


def is_builtin_method(value: Any) -> bool:
    """Whether it is a real method that its name and its owner's type are enough to tell."""
    if type(value) not in (BuiltinMethodType, MethodWrapperType):
        return False
    owner = value.__self__
    is_known = type(owner) in _OWNERS or (is_plain(owner) and not is_a(owner, type | None))
    return is_known and getattr(owner, value.__name__, None) == value
