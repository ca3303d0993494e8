"""Loads, stores, copies and shuffles, as PTX instructions.

LLVM has no predicated access for this target, and a branch around each load would keep a thread
from having several in flight. So they are inline assembly, on words of raw bits. A thread's lanes
are moved in pieces of up to 16 bytes if they are adjacent, aligned, and all on or all off.
Otherwise each lane is a piece.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusewright.analysis.poly import Poly
from fusewright.codegen.builder import Value, llvm_type
from fusewright.codegen.cuda.arithmetic import GpuBuilder
from fusewright.codegen.cuda.sizes import Sizes
from fusewright.codegen.indices import Indices
from fusewright.codegen.memory import Memory, stored_type
from fusewright.ir import DType
from fusewright.targets.cuda import WIDEST_BYTES

_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l"}


class Region(NamedTuple):
    """An array in main or shared memory."""

    start: Value
    dtype: DType
    space: str
    is_aligned: bool
    """To `WIDEST_BYTES`. In any case it is to its elements."""


class _Piece(NamedTuple):
    offset: Value
    is_on: Value | None


class ThreadMemory(Memory):
    def __init__(self, builder: GpuBuilder, indices: Indices, sizes: Sizes) -> None:
        super().__init__(builder, indices)
        self._sizes, self._has_async_copies = sizes, builder.has_ampere_instructions

    def read(self, region: Region, address: Poly, is_constant: bool) -> Value:
        """Lanes that are off get 0."""
        count = self._width(region, address)
        pieces, size = self._pieces(address, count), count * region.dtype.itemsize
        word, form, words = _word(size), _form(size), []
        results = [word if size > 1 else DType.UINT16] * max(size // 4, 1)
        at = len(results)
        load = (
            f"ld.{region.space}{'.nc' if is_constant else ''}.{form} {_list(range(at))}, [${at}];"
        )
        for offset, is_on in pieces:
            clear = [f"mov.b{x.bits} ${at}, 0;" for at, x in enumerate(results) if is_on]
            operands = [self._pointer(region, offset)]
            words += self.assemble(load, results, operands, is_on, clear)
        words = [self.builder.cast(x, word) for x in words]
        return self._from_words(words, region.dtype, count * len(pieces))

    def write(self, region: Region, address: Poly, value: Value) -> None:
        count = self._width(region, address)
        pieces, size = self._pieces(address, count), count * region.dtype.itemsize
        words = self._to_words(self.builder.splat(value, count * len(pieces)), _word(size))
        words = [self.builder.cast(x, DType.UINT16) if size == 1 else x for x in words]
        each = len(words) // len(pieces)
        store = f"st.{region.space}.{_form(size)} [$0], {_list(range(1, each + 1))};"
        for at, (offset, is_on) in enumerate(pieces):
            operands = [self._pointer(region, offset), *words[at * each : (at + 1) * each]]
            self.assemble(store, [], operands, is_on)

    def copy(self, region: Region, address: Poly, source: Region, source_address: Poly) -> None:
        """To shared memory, and past the registers if the GPU can do that with such pieces."""
        count = min(self._width(region, address), self._width(source, source_address))
        if (size := count * region.dtype.itemsize) < 4 or not self._has_async_copies:
            return self.write(region, address, self.read(source, source_address, True))
        caching = "cg" if size == WIDEST_BYTES else "ca"
        copy = f"cp.async.{caching}.shared.global [$0], [$1], {size};"
        pairs = zip(self._pieces(address, count), self._pieces(source_address, count), strict=True)
        for (to, is_on), (start, _) in pairs:
            pointers = [self._pointer(region, to), self._pointer(source, start)]
            self.assemble(copy, [], pointers, is_on)

    def wait_for_copies(self) -> None:
        if self._has_async_copies:
            self.assemble("cp.async.wait_all;")

    def read_private(self, base: str, dtype: DType, address: Poly, is_padded: bool) -> Value:
        """Padding may never have been written, and a branch on such a value is undefined."""
        builder, part, words = self.builder, stored_type(dtype.part), []
        for pointer, _ in self._private_parts(base, dtype, address, is_padded):
            loaded = builder.value(part, 1, f"load {llvm_type(part)}, ptr {pointer}")
            words.append(builder.instruction("freeze", loaded))
        return self._from_words(words, dtype, len(words) * part.itemsize // dtype.itemsize)

    def write_private(self, base: str, address: Poly, value: Value, is_padded: bool) -> None:
        builder, part = self.builder, stored_type(value.dtype.part)
        places = self._private_parts(base, value.dtype, address, is_padded)
        value = builder.splat(value, len(places) * part.itemsize // value.dtype.itemsize)
        for (pointer, is_on), word in zip(places, self._to_words(value, part), strict=True):
            if is_on:
                old = builder.value(part, 1, f"load {word.type}, ptr {pointer}")
                word = builder.select(is_on, word, old)
            builder.line(f"store {word.typed}, ptr {pointer}")

    def shuffle(self, value: Value, partner: int) -> Value:
        builder, size = self.builder, value.lanes * value.dtype.itemsize
        word, text = _word(size & -size), f"shfl.sync.bfly.b32 $0, $1, {partner}, 31, -1;"
        sent = [builder.cast(x, DType.UINT32) for x in self._to_words(value, word)]
        received = [builder.cast(self.assemble(text, [x.dtype], [x])[0], word) for x in sent]
        return self._from_words(received, value.dtype, value.lanes)

    def assemble(
        self,
        text: str,
        results: Sequence[DType] = (),
        operands: Sequence[Value] = (),
        is_on: Value | None = None,
        before: Sequence[str] = (),
    ) -> list[Value]:
        """One instruction, whose `$0`, `$1`, ... are the results and then the operands.

        LLVM keeps it in its place among the others, and under the same branches.
        """
        builder = self.builder
        if is_on:
            text, operands = f"@${len(results) + len(operands)} {text}", [*operands, is_on]
        types = [llvm_type(dtype) for dtype in results]
        constraints = [f"=&{_CONSTRAINTS[x]}" for x in types]
        constraints += [_CONSTRAINTS[x.type] for x in operands] + ["~{memory}"]
        result = f"{{{', '.join(types)}}}" if len(types) > 1 else types[0] if types else "void"
        call = (
            f'call {result} asm sideeffect "{" ".join([*before, text])}", '
            f'"{",".join(constraints)}"({", ".join(x.typed for x in operands)}) convergent'
        )
        if not results:
            builder.line(call)
            return []
        ref = builder.assign(call)
        if len(results) <= 1:
            return [Value(ref, results[0])]
        parts = enumerate(results)
        return [builder.value(x, 1, f"extractvalue {result} {ref}, {at}") for at, x in parts]

    def _width(self, region: Region, address: Poly) -> int:
        """How many lanes one instruction can move."""
        lanes, mask = self.indices.lanes, self.indices.mask
        count = min(lanes & -lanes, WIDEST_BYTES // region.dtype.itemsize)
        line = self.indices.along_lanes(address)
        if count == 1 or not line or line[1] != 1 or (mask and mask.lanes > 1):
            return 1
        return count if region.is_aligned and self._sizes.is_multiple(line[0], count) else 1

    def _pieces(self, address: Poly, count: int) -> list[_Piece]:
        """One for every `count` lanes, or one in all if they have the same address."""
        indices, mask = self.indices, self.indices.mask
        line, lanes = indices.along_lanes(address), range(0, indices.lanes, count)
        if line and line[1] == 0:
            return [_Piece(indices.value(line[0]), mask and self.builder.any(mask))]
        offsets = [
            indices.value(line[0] + line[1] * at)
            if line
            else self._lane(indices.value(address), at)
            for at in lanes
        ]
        return list(map(_Piece, offsets, [mask and self._lane(mask, at) for at in lanes]))

    def _pointer(self, region: Region, offset: Value) -> Value:
        """A constant is added last, so that it becomes part of the instruction."""
        builder, dtype, size = self.builder, region.start.dtype, region.dtype.itemsize
        offset, constant = self.indices.constants.get(offset, (offset, 0))
        scaled = builder.instruction("mul", builder.cast(offset, dtype), size)
        pointer = builder.instruction("add", region.start, scaled)
        return builder.instruction("add", pointer, constant * size)

    def _private_parts(
        self, base: str, dtype: DType, address: Poly, is_padded: bool
    ) -> list[tuple[str, Value | None]]:
        """A pointer to each part of each lane. A lane that is off points at the first element."""
        builder, part, found = self.builder, llvm_type(stored_type(dtype.part)), []
        count = dtype.itemsize // dtype.part.itemsize
        for offset, is_on in self._pieces(address, 1):
            if is_on and not is_padded:
                offset = builder.select(is_on, offset, 0)
            for at in range(count):
                place = f"getelementptr [{count} x {part}], ptr {base}, {offset.typed}, i32 {at}"
                found.append((builder.assign(place), None if is_padded else is_on))
        return found

    def _lane(self, value: Value, at: int) -> Value:
        return self.builder.shuffle(value, value, [at]) if value.lanes > 1 else value

    def _to_words(self, value: Value, word: DType) -> list[Value]:
        builder = self.builder
        value = self._unpaired(builder.cast(value, stored_type(value.dtype)))
        count = value.lanes * value.dtype.itemsize // word.itemsize
        words = builder.value(word, count, f"bitcast {value.typed} to {llvm_type(word, count)}")
        return [self._lane(words, at) for at in range(count)]

    def _from_words(self, words: list[Value], dtype: DType, lanes: int) -> Value:
        builder, part = self.builder, stored_type(dtype.part)
        whole = words[0]
        if len(words) > 1:
            whole = Value("poison", whole.dtype, len(words))
            for at, word in enumerate(words):
                text = f"insertelement {whole.typed}, {word.typed}, i32 {at}"
                whole = builder.value(whole.dtype, whole.lanes, text)
        count = lanes * dtype.itemsize // part.itemsize
        parts = builder.value(part, count, f"bitcast {whole.typed} to {llvm_type(part, count)}")
        return self._paired(parts) if dtype.is_complex else builder.cast(parts, dtype)


def _word(size: int) -> DType:
    return DType(f"uint{8 * min(size, 4)}")


def _form(size: int) -> str:
    return {1: "u8", 2: "b16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[size]


def _list(operands: range) -> str:
    listed = ", ".join(f"${at}" for at in operands)
    return f"{{{listed}}}" if len(operands) > 1 else listed
