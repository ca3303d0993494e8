"""The tests that a call must pass for a trace to hold, and the reads that they depend on.

Each can `emit` itself as a line of a routine, and `describe` a call that fails it. A `subject` is
an expression of the entry, most often a variable. A `constant` is the entry's name for a value.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fusewright.frontends.numpy.python.inspection import describe, is_plain


@dataclass(frozen=True, slots=True)
class Scope:
    """The cache entry's variables in one call, and what the user's code calls them."""

    values: dict[str, Any]
    labels: Mapping[str, str]

    def value(self, expression: str) -> Any:
        return eval(expression, self.values)

    def label(self, subject: str) -> str:
        return self.labels.get(subject, "a value that it uses")


@dataclass(frozen=True, slots=True)
class Guard:
    subject: str

    @property
    def condition(self) -> str:
        raise NotImplementedError

    @property
    def specialized(self) -> Mapping[str, Any]:
        """The parts of the subject that it fixes: `.shape` and the like, or "" for its value."""
        return {}

    @property
    def tells_variants_apart(self) -> bool:
        """Whether it may be all that differs between two traces, and fixes nothing to hash."""
        return False

    def emit(self) -> str:
        return f"if not ({self.condition}): return MISS"

    def check(self, scope: Scope) -> bool:
        """What the emitted line does, in Python."""
        return bool(scope.value(self.condition))

    def describe(self, scope: Scope, error: Exception | None) -> str:
        """Why a call fails it, or makes it raise `error`."""
        if error:
            return f"reading {scope.label(self.subject)} now raises {type(error).__name__}"
        return f"{scope.label(self.subject)} {self._change(scope)}"

    def _change(self, scope: Scope) -> str:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Read(Guard):
    """Gives the subject its value. It fails only by raising."""

    source: str

    def emit(self) -> str:
        return f"{self.subject} = {self.source}"

    def check(self, scope: Scope) -> bool:
        exec(self.emit(), scope.values)
        return True


@dataclass(frozen=True, slots=True)
class Evaluate(Read):
    """The source is a calculation: see `runtime.calculator`."""

    @property
    def tells_variants_apart(self) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class Unpack(Read):
    """Gives a variable to each item of `source`, which is the subject or its values."""

    items: tuple[str, ...]

    def emit(self) -> str:
        return f"{tuple_of(self.items)} = {self.source}"

    def describe(self, scope: Scope, error: Exception | None) -> str:
        noun = "positional arguments" if self.subject == "args" else "items"
        count = len(scope.value(self.subject))
        return f"{scope.label(self.subject)} has {count} {noun}, and had {len(self.items)}"


@dataclass(frozen=True, slots=True)
class Holds(Guard):
    """Any other test. `change` completes a sentence that starts with the subject."""

    test: str
    change: str

    @property
    def condition(self) -> str:
        return self.test

    def _change(self, scope: Scope) -> str:
        return self.change


@dataclass(frozen=True, slots=True)
class Compares(Guard):
    """A test of numbers, one of which comes from the subject, has the same answer."""

    call: str
    answer: str

    @property
    def condition(self) -> str:
        return f"{self.call} is {self.answer}"

    @property
    def tells_variants_apart(self) -> bool:
        return True

    def _change(self, scope: Scope) -> str:
        return f"is {reprlib.repr(scope.value(self.subject))}, and a test of it has another answer"


@dataclass(frozen=True, slots=True)
class HasType(Guard):
    constant: str

    @property
    def condition(self) -> str:
        return f"type({self.subject}) is {self.constant}"

    def _change(self, scope: Scope) -> str:
        new, old = type(scope.value(self.subject)), scope.value(self.constant)
        return f"has the type {describe(new)}, and had {describe(old)}"


@dataclass(frozen=True, slots=True)
class IsNumber(HasType):
    """Other guards may fix its value."""


@dataclass(frozen=True, slots=True)
class IsObject(Guard):
    constant: str

    @property
    def condition(self) -> str:
        return f"{self.subject} is {self.constant}"

    def _change(self, scope: Scope) -> str:
        new, old = scope.value(self.subject), scope.value(self.constant)
        if is_plain(new) and is_plain(old):
            return f"is {reprlib.repr(new)}, and was {reprlib.repr(old)}"
        return "is another object"


@dataclass(frozen=True, slots=True)
class HasValue(IsObject):
    """The subject is immutable, and no program can tell it from `value`."""

    value: Any

    @property
    def condition(self) -> str:
        return f"{self.subject} is {self.constant} or same({self.subject}, {self.constant})"

    @property
    def specialized(self) -> Mapping[str, Any]:
        return {"": self.value}


@dataclass(frozen=True, slots=True)
class Aliases(Guard):
    """Whether the subject and another expression give one object."""

    other: str
    are_one: bool = True

    @property
    def condition(self) -> str:
        return f"{'' if self.are_one else 'not '}{self.subject} is {self.other}"

    def _change(self, scope: Scope) -> str:
        change = "no longer" if self.are_one else "now"
        return f"is {change} the same object as {scope.label(self.other)}"


@dataclass(frozen=True, slots=True)
class HasKeys(Guard):
    """The subject is a dict with these strings as its keys, in order."""

    constant: str

    @property
    def condition(self) -> str:
        return f"tuple({self.subject}) == {self.constant}"

    def describe(self, scope: Scope, error: Exception | None) -> str:
        if self.subject == "kwargs":
            return "the call has other keyword arguments"
        new, old = map(reprlib.repr, (tuple(scope.value(self.subject)), scope.value(self.constant)))
        return f"{scope.label(self.subject)} has the keys {new}, and had {old}"


@dataclass(frozen=True, slots=True)
class IsArray(Guard):
    """The subject is an array of this type, with these `parts`. `test` says so most quickly."""

    test: str
    kind: type
    parts: Mapping[str, Any]

    @property
    def condition(self) -> str:
        return self.test

    @property
    def specialized(self) -> Mapping[str, Any]:
        return self.parts

    def _change(self, scope: Scope) -> str:
        if type(array := scope.value(self.subject)) is not self.kind:
            return f"has the type {describe(type(array))}, and was an array"
        for part, old in self.specialized.items():
            if (new := scope.value(self.subject + part)) != old:
                return (
                    f"has the {part.removeprefix('.').replace('ndim', 'rank')} {new}, and had {old}"
                )
        return "has another alignment or device"


@dataclass(frozen=True, slots=True)
class Overlaps(Guard):
    """The subject and the `others` share memory just as they did."""

    others: tuple[str, ...]
    test: str

    @property
    def condition(self) -> str:
        return self.test

    def describe(self, scope: Scope, error: Exception | None) -> str:
        names = dict.fromkeys(map(scope.label, (self.subject, *self.others)))
        return f"{' and '.join(names) if len(names) == 2 else 'the arrays'} overlap in another way"


def tuple_of(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"
