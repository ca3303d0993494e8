"""Statements. Control flow is structured, and a symbol is visible to the end of its own list.

A value that outlives its list, or goes round a loop, does so in a `Slot`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fusewright.ir.core.dtypes import DType
from fusewright.loops.expressions import (
    TRUE,
    ZERO,
    Expr,
    all_of,
    maximum,
    minimum,
    opened,
    terms_of,
)

Origins = frozenset[int] | None
"""The allocations that some memory may lie in. None is any."""

SCRATCH: Origins = frozenset([-1])
"""Those of a `Reserve`."""

_DEFINING = "result", "counter", "begin", "end"


@dataclass(frozen=True, slots=True)
class Memory:
    """Strides count elements."""

    address: Expr
    dtype: DType
    shape: tuple[Expr, ...] = ()
    strides: tuple[Expr, ...] = ()
    origins: Origins = None

    def may_alias(self, other: Memory) -> bool:
        return self.origins is None or other.origins is None or bool(self.origins & other.origins)

    def extent(self) -> tuple[Expr, Expr]:
        """Its first address, and the one after its last."""
        first = last = ZERO
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = (size - 1) * stride
            first, last = first + minimum(reach, 0), last + maximum(reach, 0)
        return self.address + first * self.dtype.itemsize, self.address + (
            last + 1
        ) * self.dtype.itemsize

    def step(
        self, indices: tuple[Expr, ...], counter: Expr, varies: Callable[[Expr], bool]
    ) -> Expr | None:
        """From the element at one value of `counter` to that at the next, if that is fixed."""
        step = ZERO
        for index, stride in zip(indices, self.strides, strict=True):
            terms, _ = terms_of(opened(index, varies))
            step += stride * terms.pop(counter, 0)
            if any(map(varies, terms)):
                return None
        return step

    def has_distinct_elements(self) -> Expr:
        """`as_strided` can make an array whose rows overlap."""

        def is_ordered(axes: list[tuple[Expr, Expr]]) -> Expr:
            reach, tests = ZERO, []
            for size, stride in axes:
                magnitude = maximum(stride, -stride)
                tests.append((size <= 1) | (reach < magnitude))
                reach += (size - 1) * magnitude
            return all_of(tests)

        axes = list(zip(self.shape, self.strides, strict=True))
        return is_ordered(axes[::-1]) | is_ordered(axes)

    def is_apart_from(self, other: Memory) -> Expr:
        (start, end), (other_start, other_end) = self.extent(), other.extent()
        return (end <= other_start) | (other_end <= start)


@dataclass(eq=False, slots=True)
class Slot:
    dtype: DType
    lanes: int = 1


@dataclass(eq=False, slots=True)
class Exit:
    """Code that ends the function, and is seldom run. It sees what its `Checkpoint` sees."""

    body: list[Statement] = field(default_factory=list)


class Label:
    """The end of a `Block`."""


@dataclass(slots=True)
class Statement:
    pass


@dataclass(slots=True)
class Evaluate(Statement):
    """Has a value computed here, and not again in each branch that uses it."""

    value: Expr


@dataclass(slots=True)
class Alias(Statement):
    result: Expr
    value: Expr


@dataclass(slots=True)
class Read(Statement):
    result: Expr
    slot: Slot


@dataclass(slots=True)
class Write(Statement):
    slot: Slot
    value: Expr


@dataclass(slots=True)
class Load(Statement):
    result: Expr
    memory: Memory
    indices: tuple[Expr, ...] = ()


@dataclass(slots=True)
class Store(Statement):
    memory: Memory
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr = TRUE


@dataclass(slots=True)
class Call(Statement):
    """Of a function of the runtime's. A tuple is passed as the address of its words."""

    result: Expr
    name: str
    arguments: tuple[Expr | tuple[Expr, ...], ...]


@dataclass(slots=True)
class Checkpoint(Statement):
    exit: Exit


@dataclass(slots=True)
class Check(Statement):
    """Takes the exit unless the condition holds. The `notes` tell the exit why."""

    condition: Expr
    exit: Exit
    notes: tuple[Write, ...] = ()


@dataclass(slots=True)
class Index(Statement):
    """A negative index counts from the end. One that is out of range takes the exit."""

    result: Expr
    index: Expr
    size: Expr
    exit: Exit


@dataclass(slots=True)
class Return(Statement):
    value: Expr


@dataclass(slots=True)
class Jump(Statement):
    label: Label


@dataclass(slots=True)
class Block(Statement):
    label: Label
    body: list[Statement]


@dataclass(slots=True)
class If(Statement):
    condition: Expr
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)
    usually: bool | None = None


@dataclass(slots=True)
class Forever(Statement):
    body: list[Statement]


@dataclass(slots=True)
class For(Statement):
    """With several `lanes`, the body is straight-line code whose iterations are independent."""

    counter: Expr
    start: Expr
    stop: Expr
    body: list[Statement]
    lanes: int = 1
    is_from_source: bool = False  # Whether it stands in the source, and is no part of an array op.
    carried: tuple[Slot, ...] = ()  # From one iteration to the next, or past the last.
    is_plain: bool = False  # Whether LLVM is to spend no time on vectorizing or unrolling it.


@dataclass(slots=True)
class Lanes(Statement):
    """Runs its body once, with the `counter` a vector that counts up from `first`."""

    counter: Expr
    first: Expr
    lanes: int
    body: list[Statement]


@dataclass(slots=True)
class Reserve(Statement):
    """Gives the address of some bytes on the stack."""

    result: Expr
    size: int


@dataclass(slots=True)
class Poll(Statement):
    """At the top of each of the user's loops. Its body runs once much work has been done."""

    body: list[Statement]


@dataclass(slots=True)
class Spread(Statement):
    """Runs its body on threads, for ranges from `begin` to `end` that make up the `tasks`.

    If it `can_stop`, an interrupt ends it early. `result` is then how many tasks are done, or -1 if
    one has failed a check. `work` is for all tasks, and negative where it is a mere guess.
    """

    result: Expr
    begin: Expr
    end: Expr
    tasks: Expr
    work: Expr
    body: list[Statement]
    can_stop: bool = False
    grain: int = 1  # The iterations in a task.
    footprints: tuple[Expr, ...] | None = None  # If it is to be queued, as `tiling` has them.


def bodies_of(statement: Statement) -> list[list[Statement]]:
    found = (getattr(statement, name, None) for name in ("body", "otherwise"))
    return [body for body in found if body is not None]


def usual_bodies_of(statement: Statement) -> list[list[Statement]]:
    """That of a poll, which seldom runs, is left out."""
    return [] if type(statement) is Poll else bodies_of(statement)


def with_bodies(statement: Statement, bodies: Iterable[list[Statement]]) -> Statement:
    changes: dict[str, Any] = dict(zip(("body", "otherwise"), bodies, strict=False))
    return replace(statement, **changes) if changes else statement


def walk(statements: list[Statement]) -> Iterator[Statement]:
    """Exits are left out, and so are the bodies of polls."""
    for statement in statements:
        yield statement
        if type(statement) is not Poll:
            for body in bodies_of(statement):
                yield from walk(body)


def defined_in(statements: list[Statement]) -> frozenset[int]:
    """The serials of the symbols."""
    found = (getattr(x, name, None) for x in walk(statements) for name in _DEFINING)
    return frozenset(x.serial for x in found if x is not None)


def changed(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    """With other operands. Those in its bodies stay."""

    def within(part: Any) -> Any:
        if type(part) is Expr:
            return change(part)
        if type(part) is tuple:
            return tuple(map(within, part))
        if type(part) is Memory or part is statement:
            names = (x.name for x in fields(part) if x.name not in _DEFINING)
            return replace(part, **{name: within(getattr(part, name)) for name in names})
        return part

    new: Statement = within(statement)
    return new


def operands_of(statement: Statement) -> Iterator[Expr]:
    """Its own, and not those in its bodies."""

    def within(part: Any) -> Iterator[Expr]:
        if type(part) is Expr:
            yield part
        elif type(part) is Memory:
            yield from (part.address, *part.strides)
        elif type(part) is tuple:
            for each in part:
                yield from within(each)

    names = (x.name for x in fields(statement) if x.name not in _DEFINING)
    return (x for name in names for x in within(getattr(statement, name)))


def has(statements: list[Statement], *kinds: type) -> bool:
    return any(isinstance(x, kinds) for x in walk(statements))


def targets_outside(statements: list[Statement]) -> set[Label]:
    """Those of their jumps that leave them."""
    found = list(walk(statements))
    return {x.label for x in found if type(x) is Jump} - {
        x.label for x in found if type(x) is Block
    }


def rewritten(
    statements: list[Statement], change: Callable[[Statement], list[Statement]]
) -> list[Statement]:
    """With each statement changed, after those in its bodies. A poll's body is left as it is."""
    found = []
    for statement in statements:
        if type(statement) is not Poll:
            statement = with_bodies(statement, [rewritten(x, change) for x in bodies_of(statement)])
        found += change(statement)
    return found


def without(statements: list[Statement], *kinds: type) -> list[Statement]:
    return rewritten(statements, lambda x: [] if isinstance(x, kinds) else [x])


def plain(statements: list[Statement]) -> list[Statement]:
    """With no checkpoints, and no block that ends by jumping to its own end."""

    def change(statement: Statement) -> list[Statement]:
        if type(statement) is Block and statement.body[-1:] == [Jump(statement.label)]:
            body = statement.body[:-1]
            return (
                [replace(statement, body=body)]
                if statement.label in targets_outside(body)
                else body
            )
        return [] if type(statement) is Checkpoint else [statement]

    return rewritten(statements, change)
