"""Loads and stores, in the cheapest form that the step between the lanes' addresses allows."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.analysis.poly import ZERO, Poly
from fusewright.codegen.builder import FunctionBuilder, Value, llvm_type
from fusewright.codegen.indices import Indices
from fusewright.codegen.scopes import INDEX
from fusewright.ir import DType

_LINE_BYTES, _PAGE_BYTES = 64, 4096
_PAST_CACHE = "!nontemporal !{i32 1}"

_MAX_SHUFFLED_STEP = 4
"""Up to this step, it is quicker to load the whole span and pick from it than to gather."""


def stored_type(dtype: DType) -> DType:
    return DType.UINT8 if dtype is DType.BOOL else dtype


class Memory:
    """Nothing is assumed to be aligned. A lane that is off in `mask` neither stores nor faults.

    The parts of complex numbers alternate in memory. A run is moved as twice as many floats.
    """

    def __init__(self, builder: FunctionBuilder, indices: Indices) -> None:
        self.builder = builder
        self.indices = indices
        self.on_stack: set[str] = set()
        """The buffers whose bounds LLVM knows. It takes a load past those for a fault."""
        self._fetched: set[tuple[str, str, Poly]] = set()

    def load(self, base: str, dtype: DType, address: Poly, mask: Value | None) -> Value:
        builder, lanes, stored = self.builder, self.indices.lanes, stored_type(dtype)
        line = self.indices.along_lanes(address)
        if line is None or abs(line[1]) > _MAX_SHUFFLED_STEP:
            if pointers := self._lane_by_lane(base, stored, address, mask):
                value = builder.vector(*[self._plain_load(x, stored, 1) for x in pointers])
            else:
                value = self._masked_load("gather", self._at(base, stored, address), stored, mask)
        elif line[1] in (0, 1):
            pointer = self._at(base, stored, line[0])
            if line[1] and mask:
                value = self._load_some(pointer, stored, mask, base in self.on_stack)
            else:
                value = self._plain_load(pointer, stored, lanes if line[1] else 1)
        elif mask is None and lanes >= abs(line[1]):
            value = self._picked(base, stored, *line)
        else:
            first, places, owners = self._span(*line)
            pointer = self._at(base, stored, first)
            span = self._load_some(
                pointer, stored, self._spread(mask, owners), base in self.on_stack
            )
            value = builder.shuffle(span, span, places)
        return builder.cast(value, dtype)

    def store(
        self, base: str, address: Poly, value: Value, mask: Value | None, is_streamed: bool
    ) -> None:
        builder = self.builder
        value = builder.cast(value, stored_type(value.dtype))
        line = self.indices.along_lanes(address)
        if line is None or line[1] != 0:
            value = builder.splat(value, self.indices.lanes)
        has_masks = builder.module.target.has("avx512bw")  # Elsewhere a masked store is slow.
        if line and line[1] not in (0, 1) and abs(line[1]) <= _MAX_SHUFFLED_STEP and has_masks:
            first, _, owners = self._span(*line)
            span = builder.shuffle(value, value, owners)
            pointer = self._at(base, value.dtype, first)
            self._masked_store("store", pointer, span, self._spread(mask, owners))
        elif line and line[1] == -1 and mask is None:
            first, _, owners = self._span(*line)
            span = builder.shuffle(value, value, owners)
            self._plain_store(self._at(base, value.dtype, first), span)
        elif line is None or line[1] not in (0, 1):
            if pointers := self._lane_by_lane(base, value.dtype, address, mask):
                for lane, pointer in reversed(list(enumerate(pointers))):
                    self._plain_store(pointer, builder.shuffle(value, value, [lane]))
            else:
                self._masked_store("scatter", self._at(base, value.dtype, address), value, mask)
        elif line[1] and mask and mask in self.indices.prefixes and not has_masks:
            self._store_prefix(self._at(base, value.dtype, line[0]), value, mask)
        elif line[1] and mask:
            self._masked_store("store", self._at(base, value.dtype, line[0]), value, mask)
        elif is_streamed and line[1]:
            self._stream(self._at(base, value.dtype, line[0]), value)
        else:
            self._plain_store(self._at(base, value.dtype, line[0]), value)

    def compress(self, base: str, address: Poly, value: Value, mask: Value, room: Value) -> None:
        """With many lanes on, each is stored in turn, and the next overwrites one that is off.

        That has no branch to go wrong, but needs a place to spare. With few, just those are stored.
        """
        builder, stored = self.builder, stored_type(value.dtype)
        value, bits = builder.splat(builder.cast(value, stored), mask.lanes), builder.bits(mask)
        first, count = self._at(base, stored, address), builder.intrinsic("llvm.ctpop", bits)
        labels = "whole", "some", "many", "few", "stored"
        whole, some, many, few, done = map(builder.new_label, labels)

        def move(lane: str, place: str) -> None:
            source, to = (
                "ptr " + builder.assign(f"getelementptr {llvm_type(stored)}, {start}, i64 {at}")
                for start, at in ((run, lane), (first, place))
            )
            self._plain_store(to, self._plain_load(source, stored, 1))

        builder.branch(builder.compare("eq", count, mask.lanes), whole, some)
        builder.start_block(whole)
        self._plain_store(first, value)
        builder.line(f"br label %{done}")
        builder.start_block(some)
        self._plain_store(run := self._run(stored), value)
        tests = builder.compare("sgt", count, mask.lanes // 4), builder.compare("slt", count, room)
        builder.branch(builder.instruction("and", *tests), many, few)
        builder.start_block(many)
        for lane in range(mask.lanes):
            below = builder.instruction("and", bits, 2**lane - 1)
            move(str(lane), builder.intrinsic("llvm.ctpop", below).ref)
        builder.line(f"br label %{done}")
        builder.start_block(few)
        left = builder.value(INDEX, 1, f"phi i64 [{bits.ref}, %{some}], [%{few}.left, %{few}]")
        place = builder.assign(f"phi i64 [0, %{some}], [%{few}.place, %{few}]")
        move(builder.lowest_bit(left).ref, place)
        builder.line(f"%{few}.place = add i64 {place}, 1")
        builder.line(f"%{few}.left = and {left.typed}, {builder.instruction('sub', left, 1).ref}")
        builder.branch(builder.compare("ne", Value(f"%{few}.left", INDEX), 0), few, done)
        builder.start_block(done)

    def weave(self, base: str, address: Poly, strands: list[Value]) -> None:
        """Store the first lane of each strand, then the second of each, and so on."""
        builder, lanes, count = self.builder, self.indices.lanes, len(strands)
        dtype, line = stored_type(strands[0].dtype), self.indices.along_lanes(address)
        assert line is not None
        parts = [builder.splat(builder.cast(x, dtype), lanes) for x in strands]
        picks = [at // count + at % count * lanes for at in range(count * lanes)]
        pointer = self._at(base, dtype, line[0])
        self._plain_store(pointer, self._shuffled(parts, picks))

    def prefetch(self, base: str, dtype: DType, address: Poly) -> None:
        """The copies of an unrolled loop fetch each line only once."""
        if line := self.indices.along_lanes(address):
            known = self.indices.known
            unrolled = {x: Poly.of(n) for x in line[0].variables if isinstance(n := known[x], int)}
            first = line[0].substitute(dict(unrolled.items()))
            offset = dict(first.terms).get((), 0)
            key = self.builder.block, base, first - offset % (_LINE_BYTES // dtype.itemsize)
            if key in self._fetched:
                return
            self._fetched.add(key)
            pointer = self._at(base, stored_type(dtype), line[0])
            self.builder.module.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
            # For reading, into the second-level cache, as data.
            self.builder.line(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 2, i32 1)")

    def drain(self) -> None:
        """On x86, streamed stores are not ordered with later ones until this."""
        if self.builder.module.target.has("sse2"):
            self.builder.module.declare("declare void @llvm.x86.sse.sfence()")
            self.builder.line("call void @llvm.x86.sse.sfence()")

    def transpose(self, base: str, dtype: DType, side: int) -> None:
        """Each shuffle stays within 128 bits or moves them whole, and so is one instruction."""
        builder, stored = self.builder, stored_type(dtype)
        pointers = [self._at(base, stored, Poly.of(row * side)) for row in range(side)]
        rows = [self._plain_load(pointer, stored, side) for pointer in pointers]
        # Interleaving its top half with its bottom half, log2(n) times, transposes a block of n.
        n = min(side, 16 // dtype.part.itemsize)
        tops = [at for at in range(side) if at % n < n // 2]
        zips = [
            [at - at % n + start + at % n // 2 + at % 2 * side for at in range(side)]
            for start in (0, n // 2)
        ]
        for _ in range(n.bit_length() - 1):
            rows = [builder.shuffle(rows[at], rows[at + n // 2], x) for at in tops for x in zips]
        # Then each square of four blocks swaps the two that are off its diagonal.
        while n < side:
            rows = [
                builder.shuffle(
                    rows[row & ~n],
                    rows[row | n],
                    [(at & ~n | row & n) + bool(at & n) * side for at in range(side)],
                )
                for row in range(side)
            ]
            n *= 2
        for pointer, row in zip(pointers, rows, strict=True):
            self._plain_store(pointer, row)

    def _lane_by_lane(
        self, base: str, dtype: DType, address: Poly, mask: Value | None
    ) -> list[str] | None:
        """A pointer for each lane, if they are evenly spaced and a gather would be slower.

        Lanes that are off repeat the last that is on. So a store has to go from the last lane down.
        """
        builder, indices, lane = self.builder, self.indices, self.indices.lane
        step = lane and not address.has_lookup and address.coefficient(lane)
        if not (lane and step) or indices.lanes == 1 or dtype.is_complex:
            return None
        if builder.module.target.has("avx512bw") and dtype.bits >= 32:
            return None
        places = list(map(Poly.of, range(indices.lanes)))
        offsets = [indices.value(place * step) for place in places]
        if mask is not None:
            if mask not in indices.prefixes:
                return None
            last = indices.least([x - 1 for x in indices.prefixes[mask]] + places[-1:])
            clamped = (indices.chain("llvm.smin", [indices.value(x), last]) for x in places)
            offsets = [indices.chain("mul", [x, indices.value(step)]) for x in clamped]
        first, element = self._at(base, dtype, address.substitute({lane: ZERO})), llvm_type(dtype)
        return [
            "ptr " + builder.assign(f"getelementptr {element}, {first}, {x.typed}") for x in offsets
        ]

    def _picked(self, base: str, dtype: DType, first: Poly, step: int) -> Value:
        """From whole vectors that cover the lanes' span. The last is moved back to end with it."""
        lanes, count = self.indices.lanes, abs(step)
        lowest, places, _ = self._span(first, step)
        last, back = (count - 1) * lanes, count - 1
        starts = [*range(0, last, lanes), last - back]
        parts = [self._plain_load(self._at(base, dtype, lowest + x), dtype, lanes) for x in starts]
        return self._shuffled(parts, [x if x < last else x + back for x in places])

    def _shuffled(self, parts: list[Value], picks: list[int]) -> Value:
        """These lanes of up to four vectors that are laid end to end."""
        while len(parts) > 2:
            pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
            parts = [self.builder.shuffle(x, y, range(2 * x.lanes)) for x, y in pairs]
        return self.builder.shuffle(parts[0], parts[-1], picks)

    def _load_some(self, pointer: str, dtype: DType, mask: Value, is_on_stack: bool) -> Value:
        """The lanes that are on, of which there is at least one, and zeros for the rest.

        Before AVX-512, only AVX has masked loads, and only of whole words. But x86 protects memory
        by pages, so a vector that lies within one may be loaded whole.
        """
        builder, target = self.builder, self.builder.module.target
        if target.has("avx512bw") or (target.has("avx") and dtype.bits >= 32):
            return self._masked_load("load", pointer, dtype, mask)
        zeros = builder.constant(0, dtype, mask.lanes)

        def carefully() -> Value:
            if mask not in self.indices.prefixes:
                return self._masked_load("load", pointer, dtype, mask)
            self._plain_store(run := self._run(dtype), zeros)
            self._copy_prefix(run, pointer, dtype, mask)
            return self._plain_load(run, dtype, mask.lanes)

        def whole() -> Value:
            value = self._plain_load(pointer, dtype, mask.lanes)
            return builder.select(mask, builder.instruction("freeze", value), zeros)

        if is_on_stack or not target.has("sse2"):
            return carefully()
        place = builder.value(INDEX, 1, f"ptrtoint {pointer} to i64")
        room = _PAGE_BYTES - mask.lanes * dtype.itemsize
        fits = builder.compare("sle", builder.instruction("and", place, _PAGE_BYTES - 1), room)
        return self._either(fits, whole, carefully)

    def _either(self, test: Value, usual: Callable[[], Value], rare: Callable[[], Value]) -> Value:
        builder, sources = self.builder, []
        *labels, done = map(builder.new_label, ("usual", "rare", "either"))
        builder.branch(test, labels[0], labels[1], usually=True)
        for label, make in zip(labels, (usual, rare), strict=True):
            builder.start_block(label)
            with self.indices.scopes.branch():
                sources.append(f"[{(value := make()).ref}, %{builder.block}]")
            builder.line(f"br label %{done}")
        builder.start_block(done)
        return builder.value(value.dtype, value.lanes, f"phi {value.type} {', '.join(sources)}")

    def _store_prefix(self, pointer: str, value: Value, mask: Value) -> None:
        """Through the stack, since AVX masks only whole words, and AMD's stores take 20 cycles."""
        builder = self.builder
        is_whole = builder.compare(
            "sge", self.indices.least(self.indices.prefixes[mask]), mask.lanes
        )
        whole, part, done = map(builder.new_label, ("whole", "part", "stored"))
        builder.branch(is_whole, whole, part)
        builder.start_block(whole)
        self._plain_store(pointer, value)
        builder.line(f"br label %{done}")
        builder.start_block(part)
        with self.indices.scopes.branch():
            self._plain_store(run := self._run(value.dtype), value)
            self._copy_prefix(pointer, run, value.dtype, mask)
        builder.continue_at(done)

    def _run(self, dtype: DType) -> str:
        """Room for one vector."""
        size = self.indices.lanes * dtype.itemsize
        return "ptr " + self.builder.at_entry(f"alloca [{size} x i8], align 16")

    def _copy_prefix(self, to: str, source: str, dtype: DType, mask: Value) -> None:
        """Five elements are moved as the first four and the last four."""
        builder, done = self.builder, self.builder.new_label("copied")
        count = self.indices.least([*self.indices.prefixes[mask], Poly.of(mask.lanes)])
        for power in reversed(range((mask.lanes - 1).bit_length())):
            fits, shorter = map(builder.new_label, ("fits", "shorter"))
            builder.branch(builder.compare("sge", count, 2**power), fits, shorter)
            builder.start_block(fits)
            piece = f"<{2**power * dtype.itemsize} x i8>"
            for offset in "0", builder.instruction("sub", count, 2**power).ref:
                here, there = (
                    builder.assign(f"getelementptr [{dtype.itemsize} x i8], {x}, i64 {offset}")
                    for x in (source, to)
                )
                moved = builder.assign(f"load {piece}, ptr {here}, align 1")
                builder.line(f"store {piece} {moved}, ptr {there}, align 1")
            builder.line(f"br label %{done}")
            builder.start_block(shorter)
        builder.continue_at(done)

    def _span(self, first: Poly, step: int) -> tuple[Poly, list[int], list[int]]:
        """The lowest address, each lane's place after it, and each place's lane, or one past."""
        lanes = self.indices.lanes
        lowest = min(0, step * (lanes - 1))
        places = [step * lane - lowest for lane in range(lanes)]
        owners = [places.index(at) if at in places else lanes for at in range(abs(step) * lanes)]
        return first + lowest, places, owners

    def _spread(self, mask: Value | None, owners: list[int]) -> Value:
        off = self.builder.constant(False, DType.BOOL, self.indices.lanes)
        return self.builder.shuffle(mask or self._all_on(), off, owners)

    def _at(self, base: str, dtype: DType, address: Poly) -> str:
        """A pointer, or one for each lane, with its type."""
        offset, element = self.indices.value(address), llvm_type(dtype)
        pointer = self.builder.assign(f"getelementptr {element}, ptr {base}, {offset.typed}")
        return f"ptr {pointer}" if offset.lanes == 1 else f"<{offset.lanes} x ptr> {pointer}"

    def _all_on(self) -> Value:
        return self.builder.constant(True, DType.BOOL, self.indices.lanes)

    def _plain_load(self, pointer: str, dtype: DType, lanes: int) -> Value:
        if dtype.is_complex:
            return self._paired(self._plain_load(pointer, dtype.part, 2 * lanes))
        text = f"load {llvm_type(dtype, lanes)}, {pointer}, align 1"
        return self.builder.value(dtype, lanes, text)

    def _plain_store(self, pointer: str, value: Value) -> None:
        self.builder.line(f"store {self._unpaired(value).typed}, {pointer}, align 1")

    def _stream(self, pointer: str, value: Value) -> None:
        """A vector can be streamed only to an aligned address. Elsewhere LLVM cuts it in words."""
        builder, value = self.builder, self._unpaired(value)
        width = min(value.lanes * value.dtype.itemsize, builder.module.target.vector_bytes)
        number = builder.value(INDEX, 1, f"ptrtoint {pointer} to i64")
        is_aligned = builder.compare("eq", builder.instruction("and", number, width - 1), 0)
        aligned, other, done = map(builder.new_label, ("aligned", "unaligned", "streamed"))
        builder.branch(is_aligned, aligned, other)
        for label, alignment in (aligned, width), (other, 1):
            builder.start_block(label)
            builder.line(f"store {value.typed}, {pointer}, align {alignment}, {_PAST_CACHE}")
            builder.line(f"br label %{done}")
        builder.start_block(done)

    def _masked_load(self, kind: str, pointer: str, dtype: DType, mask: Value | None) -> Value:
        mask = mask or self._all_on()
        if dtype.is_complex and kind == "load":
            mask = self._alternated(mask, mask)
            return self._paired(self._masked_load(kind, pointer, dtype.part, mask))
        if dtype.is_complex:
            pointers = self._to_parts(pointer, dtype)
            parts = (self._masked_load(kind, each, dtype.part, mask) for each in pointers)
            return self.builder.join(*parts)
        zeros = self.builder.constant(0, dtype, mask.lanes)
        arguments = [pointer, "i32 1", mask.typed, zeros.typed]
        call = self._masked_call(kind, zeros.type, zeros, arguments)
        return self.builder.value(dtype, mask.lanes, call)

    def _masked_store(self, kind: str, pointer: str, value: Value, mask: Value | None) -> None:
        builder, mask = self.builder, mask or self._all_on()
        if not value.dtype.is_complex:
            arguments = [value.typed, pointer, "i32 1", mask.typed]
            builder.line(self._masked_call(kind, "void", value, arguments))
        elif kind == "store":
            self._masked_store(kind, pointer, self._unpaired(value), self._alternated(mask, mask))
        else:
            pointers = self._to_parts(pointer, value.dtype)
            for each, part in zip(pointers, builder.parts(value), strict=True):
                self._masked_store(kind, each, part, mask)

    def _to_parts(self, pointers: str, dtype: DType) -> tuple[str, str]:
        """From the lanes' pointers to complex numbers, those to their two parts."""
        second = self.builder.assign(f"getelementptr {llvm_type(dtype.part)}, {pointers}, i64 1")
        return pointers, f"<{self.indices.lanes} x ptr> {second}"

    def _paired(self, floats: Value) -> Value:
        picks = (range(start, floats.lanes, 2) for start in range(2))
        return self.builder.join(*(self.builder.shuffle(floats, floats, each) for each in picks))

    def _unpaired(self, value: Value) -> Value:
        """As it lies in memory. Only a complex value differs."""
        return self._alternated(*self.builder.parts(value)) if value.dtype.is_complex else value

    def _alternated(self, first: Value, second: Value) -> Value:
        lanes = max(first.lanes, 2)  # A scalar cannot be shuffled.
        picks = [at // 2 + at % 2 * lanes for at in range(2 * first.lanes)]
        first, second = (self.builder.splat(x, lanes) for x in (first, second))
        return self.builder.shuffle(first, second, picks)

    def _masked_call(self, kind: str, result: str, data: Value, arguments: list[str]) -> str:
        pointers = "p0" if kind in ("load", "store") else f"v{data.lanes}p0"
        callee = f"{result} @llvm.masked.{kind}.{data.suffix}.{pointers}"
        types = [x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in arguments]
        self.builder.module.declare(f"declare {callee}({', '.join(types)})")
        return f"call {callee}({', '.join(arguments)})"
