"""Writes a graph of our own objects as JSON's types, and builds it again. Internal.

Every field is written, so a new one cannot be forgotten. Reading runs no code that the data could
choose: it only makes instances of the codec's own classes, and fills their fields.

An object is a row, and is referred to by the row's number. So nothing recurses on a graph's depth.
None, a bool and a string are themselves. Any other value is a list that starts with a tag.
"""

from __future__ import annotations

import functools
import itertools
import operator
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple


class Encoded(NamedTuple):
    data: list[Any]
    objects: list[Any]
    """Those that have rows."""
    foreign: list[Any]
    """The values of other classes. The data has only their positions here."""


class Codec:
    def __init__(self, owns: Callable[[type], bool], blanks: Mapping[str, Callable[[], Any]]):
        """A field whose name is among the `blanks` is left out, and is read back as a new one."""
        self._owns: Callable[[Any], bool] = functools.cache(owns)
        self._blanks = blanks

    def encode(self, root: object) -> Encoded:
        objects: list[Any] = []
        foreign: list[Any] = []
        known: dict[int, Any] = {}
        classes: dict[type, int] = {}

        def class_of(kind: type) -> int:
            return classes.setdefault(kind, len(classes))

        def value(x: Any) -> Any:
            if (kind := type(x)) in _AS_THEY_ARE:
                return x
            if (found := known.get(id(x))) is not None:
                return found
            if kind is tuple:
                return ["tuple", *map(value, x)]
            if kind in _NUMBERS:
                return [kind.__name__, _NUMBERS[kind][0](x)]
            if kind is type and self._owns(x):
                return ["class", class_of(x)]
            if self._owns(kind) and not isinstance(x, list):
                if isinstance(x, tuple):
                    return ["named", class_of(kind), *map(value, x)]
                if isinstance(x, Enum):
                    known[id(x)] = ["enum", class_of(kind), x.name]
                else:
                    known[id(x)] = len(objects)
                    objects.append(x)
            elif isinstance(x, dict):
                return ["dict", *map(value, itertools.chain(*x.items()))]
            elif isinstance(x, list):
                return ["list", *map(value, x)]
            elif kind is set:
                return ["set", *map(value, sorted(x, key=operator.attrgetter("number")))]
            else:
                known[id(x)] = ["foreign", len(foreign)]
                foreign.append(x)
            return known[id(x)]

        start, rows = value(root), []
        fields: dict[type, list[str]] = {}
        for each in objects:  # The list grows meanwhile.
            if (kind := type(each)) not in fields:
                fields[kind] = [name for name in _fields(each) if name not in self._blanks]
            rows.append([class_of(kind), *[value(getattr(each, x)) for x in fields[kind]]])
        names = [[kind.__module__, kind.__name__, fields.get(kind)] for kind in classes]
        return Encoded([names, rows, start], objects, foreign)

    def decode(self, data: Sequence[Any], foreign: Sequence[Any]) -> Any:
        names, rows, start = data
        classes = [getattr(sys.modules[module], name) for module, name, _ in names]
        assert all(map(self._owns, classes))
        objects = [_blank(classes[row[0]]) for row in rows]

        def value(x: Any) -> Any:
            if (kind := type(x)) is int:
                return objects[x]
            if kind is not list:
                return x
            match x:
                case "tuple", *items:
                    return tuple(map(value, items))
                case "foreign", at:
                    return foreign[at]
                case "enum", at, name:
                    return classes[at][name]
                case "named", at, *items:
                    return classes[at](*map(value, items))
                case "dict", *items:
                    return dict(zip(map(value, items[::2]), map(value, items[1::2]), strict=True))
                case "list", *items:
                    return list(map(value, items))
                case "set", *items:
                    return set(map(value, items))
                case "class", at:
                    return classes[at]
            return _READERS[x[0]](x[1])

        for each, (at, *items) in zip(objects, rows, strict=True):
            for name, item in zip(names[at][2], items, strict=True):
                _fill(each, name, value(item))
            for name in self._blanks.keys() & _fields(each):
                _fill(each, name, self._blanks[name]())
        return value(start)


_AS_THEY_ARE = {type(None), bool, str}

# A float is written as its bits, which tell the zeros apart, and the NaNs.
_NUMBERS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (int, int),
    bytes: (bytes.hex, bytes.fromhex),
    float: (
        lambda x: struct.pack("d", x).hex(),
        lambda text: struct.unpack("d", bytes.fromhex(text))[0],
    ),
    complex: (
        lambda x: struct.pack("2d", x.real, x.imag).hex(),
        lambda text: complex(*struct.unpack("2d", bytes.fromhex(text))),
    ),
}
_READERS = {kind.__name__: read for kind, (_, read) in _NUMBERS.items()}


@functools.cache
def _slots(kind: Any) -> tuple[str, ...]:
    return tuple(name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))


def _fields(x: Any) -> tuple[str, ...]:
    kind: Any = type(x)
    return (*_slots(kind), *getattr(x, "__dict__", ()))


def _blank(kind: Any) -> Any:
    """A class with no slots makes its own containers, which may be of special types."""
    return object.__new__(kind) if hasattr(kind, "__slots__") else kind()


def _fill(x: object, name: str, value: Any) -> None:
    container = getattr(x, "__dict__", {}).get(name)
    if isinstance(container, list):
        container += value
    elif isinstance(container, dict):
        container.update(value)
    else:
        object.__setattr__(x, name, value)
