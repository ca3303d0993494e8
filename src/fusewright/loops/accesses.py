"""The LLVM IR of loads and stores: of one element, of a run of them, or of one for each lane."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fusewright.codegen.builder import FunctionBuilder, Value, llvm_type
from fusewright.ir.core.dtypes import DType
from fusewright.loops.operations import vector_of


@dataclass(frozen=True, slots=True)
class Access:
    builder: FunctionBuilder
    dtype: DType
    base: Value
    offset: Value  # In elements. A scalar is that of the first lane, and the others follow it.
    lanes: int
    mask: Value | None
    scopes: str  # Metadata, which tells LLVM what this cannot alias.
    step: Value | None = None  # From one lane's element to the next, where that is not 1.

    def _by_lane(self) -> Iterator[Access]:
        """Scalar addresses are quicker than a vector of them, which has to be taken apart."""
        assert self.step and not self.mask
        for lane in range(self.lanes):
            offset = self.builder.instruction(
                "add", self.offset, self.builder.instruction("mul", self.step, lane)
            )
            yield replace(self, offset=offset, lanes=1, step=None)

    def load(self) -> Value:
        builder, lanes = self.builder, self.lanes
        if self.step:
            return vector_of(builder, [access.load() for access in self._by_lane()])
        if not self.dtype.is_complex:
            value = self._load(self._pointer(0), lanes, self.mask)
            return builder.cast(value, self.dtype)
        if lanes == 1 or self.offset.lanes > 1:
            return builder.join(*(self._load(self._pointer(x), lanes, self.mask) for x in (0, 1)))
        both = self._load(self._pointer(0), 2 * lanes, self._doubled_mask())
        return builder.join(*(builder.shuffle(both, both, range(x, 2 * lanes, 2)) for x in (0, 1)))

    def store_by_case(self, value: Value) -> None:
        """Without mask registers a masked store is slow, and most masks have long runs."""
        builder, mask = self.builder, self.mask
        if not mask or self.lanes == 1 or self.offset.lanes > 1:
            return self.store(value)
        every, some, after = map(builder.new_label, ("every", "some", "stored"))
        word = f"i{self.lanes}"
        bits = builder.assign(f"bitcast {mask.typed} to {word}")
        cases = f"{word} 0, label %{after} {word} -1, label %{every}"
        builder.line(f"switch {word} {bits}, label %{some} [{cases}]")
        for label, access in (every, replace(self, mask=None)), (some, self):
            builder.start_block(label)
            access.store(value)
            builder.line(f"br label %{after}")
        builder.start_block(after)

    def store(self, value: Value) -> None:
        builder, lanes = self.builder, self.lanes
        value = builder.splat(value, lanes)
        if self.step:
            for lane, access in enumerate(self._by_lane()):
                access.store(builder.shuffle(value, value, [lane]))
        elif not self.dtype.is_complex:
            self._store(self._pointer(0), builder.cast(value, self._stored), self.mask)
        elif lanes == 1 or self.offset.lanes > 1:
            for at, part in enumerate(builder.parts(value)):
                self._store(self._pointer(at), part, self.mask)
        else:
            picks = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
            both = builder.shuffle(*builder.parts(value), picks)
            self._store(self._pointer(0), both, self._doubled_mask())

    @property
    def _stored(self) -> DType:
        return DType.UINT8 if self.dtype is DType.BOOL else self.dtype.part

    def _doubled_mask(self) -> Value | None:
        picks = [lane // 2 for lane in range(2 * self.lanes)]
        return self.mask and self.builder.shuffle(self.mask, self.mask, picks)

    def _pointer(self, part: int) -> str:
        builder, element = self.builder, llvm_type(self._stored)
        base = builder.assign(f"inttoptr {self.base.typed} to ptr")
        flag = "inbounds " if self.lanes == 1 and not self.mask else ""
        shape = f"[2 x {element}]" if self.dtype.is_complex else element
        last = f", i64 {part}" if self.dtype.is_complex else ""
        pointer = builder.assign(
            f"getelementptr {flag}{shape}, ptr {base}, {self.offset.typed}{last}"
        )
        return f"ptr {pointer}" if self.offset.lanes == 1 else f"<{self.lanes} x ptr> {pointer}"

    def _load(self, pointer: str, lanes: int, mask: Value | None) -> Value:
        model = Value("zeroinitializer", self._stored, lanes)
        if self.offset.lanes == 1 and not mask:
            text = f"load {model.type}, {pointer}, align {self._stored.itemsize}"
        else:
            kind = "load" if self.offset.lanes == 1 else "gather"
            text = self._masked(
                model.type, kind, model, [pointer, *self._lanes(mask, lanes), model.typed]
            )
        return self.builder.value(model.dtype, lanes, text + self.scopes)

    def _store(self, pointer: str, value: Value, mask: Value | None) -> None:
        builder = self.builder
        text = f"store {value.typed}, {pointer}, align {self._stored.itemsize}{self.scopes}"
        if self.offset.lanes == 1 and not mask:
            builder.line(text)
        elif mask and value.lanes == 1:
            taken, after = builder.new_label("store"), builder.new_label("stored")
            builder.branch(mask, taken, after)
            builder.start_block(taken)
            builder.line(text)
            builder.continue_at(after)
        else:
            kind = "store" if self.offset.lanes == 1 else "scatter"
            arguments = [value.typed, pointer, *self._lanes(mask, value.lanes)]
            builder.line(self._masked("void", kind, value, arguments) + self.scopes)

    def _lanes(self, mask: Value | None, lanes: int) -> list[str]:
        mask = mask or self.builder.constant(True, DType.BOOL, lanes)
        return [f"i32 {self._stored.itemsize}", mask.typed]

    def _masked(self, result: str, kind: str, model: Value, arguments: list[str]) -> str:
        pointer = "p0" if self.offset.lanes == 1 else f"v{self.lanes}p0"
        callee = f"{result} @llvm.masked.{kind}.{model.suffix}.{pointer}"
        types = (x[: x.index(">") + 1] if x.startswith("<") else x.split()[0] for x in arguments)
        self.builder.module.declare(f"declare {callee}({', '.join(types)})")
        return f"call {callee}({', '.join(arguments)})"
