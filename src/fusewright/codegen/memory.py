"""Loads and stores, in the cheapest form that the step between the lanes' addresses allows."""

from __future__ import annotations

from fusewright.analysis.poly import Poly
from fusewright.codegen.builder import FunctionBuilder, Value, llvm_type
from fusewright.codegen.indices import Indices
from fusewright.ir import DType

_MAX_SHUFFLED_STEP = 4
"""Up to this step, it is quicker to load the whole span and pick from it than to gather."""


def stored_type(dtype: DType) -> DType:
    return DType.UINT8 if dtype is DType.BOOL else dtype


class Memory:
    """Nothing is assumed to be aligned, and a lane that is off in `mask` touches no memory.

    The parts of complex numbers alternate in memory. A run is moved as twice as many floats.
    """

    def __init__(self, builder: FunctionBuilder, indices: Indices) -> None:
        self.builder = builder
        self.indices = indices

    def load(self, base: str, dtype: DType, address: Poly, mask: Value | None) -> Value:
        builder, lanes, stored = self.builder, self.indices.lanes, stored_type(dtype)
        line = self.indices.along_lanes(address)
        if line is None or abs(line[1]) > _MAX_SHUFFLED_STEP:
            value = self._masked_load("gather", self._at(base, stored, address), stored, mask)
        elif line[1] in (0, 1):
            pointer = self._at(base, stored, line[0])
            if line[1] and mask:
                value = self._masked_load("load", pointer, stored, mask)
            else:
                value = self._plain_load(pointer, stored, lanes if line[1] else 1)
        else:
            first, places, owners = self._span(*line)
            pointer = self._at(base, stored, first)
            span = self._masked_load("load", pointer, stored, self._spread(mask, owners))
            value = builder.shuffle(span, span, places)
        return builder.cast(value, dtype)

    def store(self, base: str, address: Poly, value: Value, mask: Value | None) -> None:
        builder = self.builder
        value = builder.cast(value, stored_type(value.dtype))
        line = self.indices.along_lanes(address)
        if line is None or line[1] != 0:
            value = builder.splat(value, self.indices.lanes)
        has_masks = builder.module.target.has("avx512bw")  # Elsewhere a masked store is slow.
        if line and line[1] not in (0, 1) and abs(line[1]) <= _MAX_SHUFFLED_STEP and has_masks:
            first, _, owners = self._span(*line)
            span, pointer = (
                builder.shuffle(value, value, owners),
                self._at(base, value.dtype, first),
            )
            self._masked_store("store", pointer, span, self._spread(mask, owners))
        elif line is None or line[1] not in (0, 1):
            self._masked_store("scatter", self._at(base, value.dtype, address), value, mask)
        elif line[1] and mask:
            self._masked_store("store", self._at(base, value.dtype, line[0]), value, mask)
        else:
            self._plain_store(self._at(base, value.dtype, line[0]), value)

    def transpose(self, base: str, dtype: DType, side: int) -> None:
        """Interleaving the top half of the rows with the bottom half, log2(side) times, does it."""
        builder, stored, half = self.builder, stored_type(dtype), side // 2
        pointers = [self._at(base, stored, Poly.of(row * side)) for row in range(side)]
        rows = [self._plain_load(pointer, stored, side) for pointer in pointers]
        zips = [[start + at // 2 + at % 2 * side for at in range(side)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle(top, bottom, picks) for top, bottom in pairs for picks in zips]
        for pointer, row in zip(pointers, rows, strict=True):
            self._plain_store(pointer, row)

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
        offset = self.indices.value(address)
        pointer = self.builder.assign(
            f"getelementptr {llvm_type(dtype)}, ptr {base}, {offset.typed}"
        )
        return f"ptr {pointer}" if offset.lanes == 1 else f"<{offset.lanes} x ptr> {pointer}"

    def _all_on(self) -> Value:
        return self.builder.constant(True, DType.BOOL, self.indices.lanes)

    def _plain_load(self, pointer: str, dtype: DType, lanes: int) -> Value:
        if dtype.is_complex:
            return self._paired(self._plain_load(pointer, dtype.part, 2 * lanes))
        return self.builder.value(
            dtype, lanes, f"load {llvm_type(dtype, lanes)}, {pointer}, align 1"
        )

    def _plain_store(self, pointer: str, value: Value) -> None:
        if value.dtype.is_complex:
            value = self._alternated(*self.builder.parts(value))
        self.builder.line(f"store {value.typed}, {pointer}, align 1")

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
        call = self._masked_call(
            kind, zeros.type, zeros, [pointer, "i32 1", mask.typed, zeros.typed]
        )
        return self.builder.value(dtype, mask.lanes, call)

    def _masked_store(self, kind: str, pointer: str, value: Value, mask: Value | None) -> None:
        builder, mask = self.builder, mask or self._all_on()
        if not value.dtype.is_complex:
            arguments = [value.typed, pointer, "i32 1", mask.typed]
            builder.line(self._masked_call(kind, "void", value, arguments))
        elif kind == "store":
            floats = self._alternated(*builder.parts(value))
            self._masked_store(kind, pointer, floats, self._alternated(mask, mask))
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
