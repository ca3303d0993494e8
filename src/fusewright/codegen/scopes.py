"""Computes each value once, and outside every loop that it does not vary with.

LLVM has passes for both, but llvmlite offers them only in a pipeline that takes longer than all
the rest of a compilation. While code is being written, loops and branches are still a stack of
open *scopes*, and little work is needed: a value belongs in the scope of its deepest operand.

Inside loops over `i` and then `j`, the address `i * n + j` is asked for all at once. The product
has no operand of the inner scope, so it is written before that loop, and only the sum inside it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.emitter import Place
from fusewright.ir import DType

INDEX = DType.INT64


@dataclass(slots=True)
class _Scope:
    preheader: Place | None = None
    """For a loop, the place that runs once before its first iteration."""
    values: dict[Hashable, Value] = field(default_factory=dict)


class Scopes:
    def __init__(self, builder: FunctionBuilder, index: DType = INDEX) -> None:
        self._builder = builder
        self.index = index
        """The type of counters and addresses."""
        self._open = [_Scope()]
        self._depths: dict[str, int] = {}

    def depth(self, value: Value) -> int:
        """The outermost scope that is known to have the value."""
        return self._depths.get(value.ref, len(self._open) - 1) if value.ref[0] == "%" else 0

    def note(self, value: Value, depth: int | None = None) -> Value:
        """Record that a value was made in this scope, or at `depth`."""
        self._depths.setdefault(value.ref, len(self._open) - 1 if depth is None else depth)
        return value

    def once(
        self,
        key: Hashable,
        operands: Sequence[Value],
        make: Callable[[], Value],
        traps: bool = False,
    ) -> Value:
        """`make()`, which depends on `key` and `operands` alone.

        If it `traps`, as a load can, it moves only to where it would have run in any case.
        """
        key = key, *[(x.ref, id(x.dtype), x.lanes) for x in operands]
        for scope in reversed(self._open):
            if key in scope.values:
                return scope.values[key]
        depth = max(map(self.depth, operands), default=0)
        first = max(depth + 1, len(self._open) - 1 if traps else 0)
        loops = (at for at in range(first, len(self._open)) if self._open[at].preheader)
        at = next(loops, len(self._open))
        self._open, left = self._open[:at], self._open[at:]
        here = self._builder.place
        self._builder.place = left[0].preheader or here if left else here
        value = self._open[-1].values[key] = self.note(make())
        self._builder.place = here
        self._open += left
        return value

    @contextlib.contextmanager
    def branch(self) -> Iterator[None]:
        """Code that may not run. What it computes is forgotten after it."""
        self._open.append(_Scope())
        yield
        self._open.pop()

    @contextlib.contextmanager
    def loop(
        self, start: Value, limit: Value, then: Value | None = None, is_rare: bool = False
    ) -> Iterator[Value]:
        """Count by ones, or go on to `then`, which the body has to define."""
        builder = self._builder
        before, enter, body, latch, done = map(
            builder.new_label, ("before", "enter", "loop", "latch", "done")
        )
        runs = builder.compare("slt", start, limit)
        builder.branch(runs, before, done, usually=False if is_rare else None)
        builder.start_block(before)
        self._open += [_Scope(), _Scope(builder.leave_room())]
        builder.continue_at(enter)
        builder.continue_at(body)
        following = then or Value(f"%{latch}.next", self.index)
        phi = f"phi {start.type} [{start.ref}, %{enter}], [{following.ref}, %{latch}]"
        yield (counter := self.note(builder.value(self.index, 1, phi)))
        builder.continue_at(latch)
        if then is None:
            builder.line(f"{following.ref} = add nuw nsw {counter.typed}, 1")
        builder.branch(builder.compare("slt", following, limit), body, done)
        builder.start_block(done)
        del self._open[-2:]
