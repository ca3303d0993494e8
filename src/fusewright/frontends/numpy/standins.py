"""What a clone holds in place of a module, a function, a class or an instance."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.call_sites import as_read_by
from fusewright.frontends.numpy.operators import SPECIAL_METHODS

if TYPE_CHECKING:
    from fusewright.frontends.numpy.sandbox import Sandbox


@dataclass(slots=True, eq=False)
class Source:
    """A real object that the clone has reached."""

    value: Any
    name: str  # Its variable in the script.
    label: str  # What the user calls it.
    wrapper: Any = None
    items: list[Any] | None = None  # What the copy of a container started with.
    attributes: dict[str, Any] = field(default_factory=dict)
    declared: dict[str, Any] = field(default_factory=dict)  # By its class, and guarded.
    fields: dict[str, Any] | None = None  # Of an object that the clone made: see `instances`.
    callee: Callable[..., Any] | None = None


class StandIn:
    """Hands every use to the sandbox."""

    __slots__ = ("sandbox", "source")
    __array_ufunc__ = None  # NumPy's scalars then leave an operator to this class.

    def __init__(self, sandbox: Sandbox, source: Source) -> None:
        object.__setattr__(self, "sandbox", sandbox)
        object.__setattr__(self, "source", source)

    def __getattribute__(self, attribute: str) -> Any:
        value = _sandbox(self).attribute(source_of(self), attribute)
        return as_read_by(sys._getframe(1), value, _sandbox(self).trace)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _sandbox(self).callee(source_of(self))(*args, **kwargs)

    def __instancecheck__(self, value: Any) -> bool:
        return _sandbox(self).is_instance(value, self)


_sandbox: Callable[[Any], Sandbox] = vars(StandIn)["sandbox"].__get__
source_of: Callable[[Any], Source] = vars(StandIn)["source"].__get__


def real(wrapper: Any) -> Any:
    """What `wrapper` stands for, if it is a stand-in. Only its type is guarded."""
    return source_of(wrapper).value if type(wrapper) is StandIn else wrapper


def _forward(method: str) -> Callable[..., Any]:
    return lambda self, *args: _sandbox(self).special(source_of(self), method, *args)


# Python looks special methods up on the type, and `object`'s own would give wrong answers silently.
for _name in (*SPECIAL_METHODS, "__setattr__", "__delattr__"):
    setattr(StandIn, _name, _forward(_name))
