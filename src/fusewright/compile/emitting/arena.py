"""The buffers of a loop, as its code sees them.

One of a single element is room on the stack. Any other is a block that counts its holders: one that
nothing holds is used again, and one with a single holder may be updated in place. A variable is two
cells, for its elements and for that count, which LLVM turns into registers.
`runtime/native/memory.ll` keeps the blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.indices import number
from fusewright.codegen.scopes import INDEX
from fusewright.compile.program.steps import Carry
from fusewright.compile.program.views import Buffer, Home

_HEADER_BYTES = 64
_SHARED = 2**60
_WIDEST_BYTES = 16

_DECLARATIONS = """
declare ptr @take_from_arena(ptr, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"""

_Pointers = tuple[str, str]
"""To the elements, and to the count of holders."""


class ArenaCode:
    def __init__(self, builder: FunctionBuilder, require: Callable[[str], None]) -> None:
        """`require` ends the call if a pointer is null, which means that an exception is set."""
        self._builder, self._require = builder, require
        self._rooms: dict[Buffer, str] = {}
        self._cells: dict[Buffer, _Pointers] = {}

    def data(self, buffer: Buffer) -> str:
        if buffer.home is Home.ARENA:
            return self._get(buffer)[0]
        if buffer not in self._rooms:
            self._rooms[buffer] = self._room()
        return self._rooms[buffer]

    def allocate(self, buffer: Buffer, size: Value) -> None:
        builder = self._builder
        builder.module.declare(_DECLARATIONS)
        block = builder.assign(f"call ptr @take_from_arena(ptr %frame, {size.typed})")
        self._require(block)
        data = builder.assign(f"getelementptr i8, ptr {block}, i64 {_HEADER_BYTES}")
        self._set(buffer, (data, block))

    def borrow(self, buffer: Buffer, data: str, may_write: bool) -> None:
        self._set(buffer, self._borrowed(data, may_write))

    def keep(self, variable: Buffer, source: Buffer) -> None:
        self._set(variable, self._get(source))

    def count(self, buffer: Buffer, change: int) -> None:
        builder, (_, holders) = self._builder, self._get(buffer)
        changed = builder.instruction("add", self._holders(holders), change)
        builder.line(f"store {changed.typed}, ptr {holders}")

    def own(self, buffer: Buffer, source: Buffer, size: Value) -> None:
        """Exchange one hold on `source` for the only hold on the same elements."""
        builder, (data, holders) = self._builder, self._get(source)
        self._set(buffer, (data, holders))
        shared, done = map(builder.new_label, ("shared", "owned"))
        builder.branch(
            builder.compare("ne", self._holders(holders), 1), shared, done, usually=False
        )
        builder.start_block(shared)
        self.allocate(buffer, size)
        self.copy(self.data(buffer), data, size)
        self.count(source, -1)
        builder.continue_at(done)

    def carry(self, carries: Iterable[Carry], sources: Iterable[Buffer | None]) -> None:
        """Give the variables their values all at once, since one may take another's."""
        values, blocks = [], []
        for (variable, _, _, itemsize), source in zip(carries, sources, strict=True):
            if variable.home is Home.ARENA:
                blocks.append((variable, self._get(source) if source else self._borrowed("null")))
            elif source:
                self.copy(room := self._room(), self.data(source), size := number(itemsize))
                values.append((variable, room, size))
        for variable, room, size in values:
            self.copy(self.data(variable), room, size)
        for variable, pointers in blocks:
            self._set(variable, pointers)

    def copy(self, to: str, source: str, size: Value) -> None:
        self._builder.module.declare(_DECLARATIONS)
        arguments = f"ptr {to}, ptr {source}, {size.typed}, i1 false"
        self._builder.line(f"call void @llvm.memcpy.p0.p0.i64({arguments})")

    def _room(self) -> str:
        return self._builder.at_entry(f"alloca [{_WIDEST_BYTES} x i8], align 16")

    def _borrowed(self, data: str, may_write: bool = False) -> _Pointers:
        holders = self._builder.at_entry("alloca i64")
        self._builder.line(f"store i64 {1 if may_write else _SHARED}, ptr {holders}")
        return data, holders

    def _holders(self, pointer: str) -> Value:
        return self._builder.value(INDEX, 1, f"load i64, ptr {pointer}")

    def _get(self, buffer: Buffer) -> _Pointers:
        data, holders = (self._builder.assign(f"load ptr, ptr {x}") for x in self._cells[buffer])
        return data, holders

    def _set(self, buffer: Buffer, pointers: _Pointers) -> None:
        if buffer not in self._cells:
            data, holders = map(self._builder.at_entry, ["alloca ptr"] * 2)
            self._cells[buffer] = data, holders
        for pointer, cell in zip(pointers, self._cells[buffer], strict=True):
            self._builder.line(f"store ptr {pointer}, ptr {cell}")
