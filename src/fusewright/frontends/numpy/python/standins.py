"""What a clone holds in place of a module, a function, a class or an instance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.arrays.operators import SPECIAL_METHODS, TEXT_METHODS
from fusewright.frontends.numpy.arrays.proxies import Proxy
from fusewright.frontends.numpy.python.onlookers import is_onlooking

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


@dataclass(slots=True, eq=False)
class Source:
    """A real object that the clone has reached."""

    value: Any
    name: str  # Its variable in the cache entry.
    label: str  # What the user calls it.
    wrapper: Any = None
    lazy: Any = None  # For a container of which only some items are read: see `lazy`.
    attributes: dict[str, Any] = field(default_factory=dict)
    overlays: dict[str, Any] = field(default_factory=dict)  # See `assignments.overlay_of`.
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
        return _sandbox(self).attribute(source_of(self), attribute)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _sandbox(self).call(source_of(self), args, kwargs)


_sandbox: Callable[[Any], Sandbox] = vars(StandIn)["sandbox"].__get__
source_of: Callable[[Any], Source] = vars(StandIn)["source"].__get__


def real(wrapper: Any) -> Any:
    """What `wrapper` stands for, if it is a stand-in. Only its type is guarded."""
    return source_of(wrapper).value if type(wrapper) is StandIn else wrapper


def class_of(wrapper: Any) -> type:
    """The type of what `wrapper` stands for."""
    kind: type = wrapper.__class__ if issubclass(type(wrapper), Proxy) else type(real(wrapper))
    return kind


def _forward(method: str) -> Callable[..., Any]:
    def forward(self: StandIn, *args: Any) -> Any:
        if method in TEXT_METHODS and is_onlooking():
            return _glimpse(self)
        return _sandbox(self).operate(source_of(self), method, *args)

    return forward


def _glimpse(stand_in: StandIn) -> str:
    try:
        return f"<traced {source_of(stand_in).label}>"
    except AttributeError:  # A hook sees it before its `__init__` has run.
        return "<traced object>"


# Python looks special methods up on the type, and `object`'s own would give wrong answers silently.
for _name in (*SPECIAL_METHODS, "__setattr__", "__delattr__"):
    setattr(StandIn, _name, _forward(_name))
