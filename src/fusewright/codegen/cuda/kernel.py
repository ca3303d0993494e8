"""Each phase as a CUDA kernel, with a block of threads for each task.

Its one parameter is the array of slots that `fusewright.runtime.launch` describes, by value. Its
scratch is dynamic shared memory. The status slot holds the address of a word, which a failed check
sets. If that address is 0, the check fails an assertion instead, and so ends the CUDA context.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence

from fusewright.analysis.poly import Poly
from fusewright.codegen.builder import FunctionBuilder, Module, Value, llvm_type
from fusewright.codegen.cuda.arithmetic import GpuBuilder
from fusewright.codegen.cuda.memory import Region, ThreadMemory
from fusewright.codegen.cuda.sizes import Sizes
from fusewright.codegen.indices import Indices
from fusewright.codegen.kernel import Code, Emitter
from fusewright.codegen.memory import stored_type
from fusewright.codegen.scopes import Scopes
from fusewright.codegen.slots import STATUS_SLOT, WORKSPACE_SLOT, Slots
from fusewright.ir import DType, Scalar
from fusewright.lower import kernel_ir as ir
from fusewright.targets import CudaTarget
from fusewright.targets.cuda import WIDEST_BYTES

_MAX_BRANCHLESS_COST = 12
"""Up to this, one side of a pad is computed under a mask, so that its loads can be issued early."""

_SHARED = f"@shared = external addrspace(3) global [0 x i8], align {WIDEST_BYTES}"

# The driver provides `__assertfail`. It takes a message, a file, a line and a function.
_INDEX_ERROR = """
@message = internal addrspace(1) constant [36 x i8] c"an index or operand is out of range\\00"
@source = internal addrspace(1) constant [11 x i8] c"fusewright\\00"
declare void @__assertfail(ptr, ptr, i32, ptr, i64)
define internal void @index_error(i64 %status) noinline {
  %is_caught = icmp ne i64 %status, 0
  br i1 %is_caught, label %report, label %assert
report:
  call void asm sideeffect "red.global.or.b32 [$0], 1;", "l,~{memory}"(i64 %status)
  ret void
assert:
  %message = addrspacecast ptr addrspace(1) @message to ptr
  %source = addrspacecast ptr addrspace(1) @source to ptr
  call void @__assertfail(ptr %message, ptr %source, i32 0, ptr %source, i64 1)
  ret void
}"""


def generate(
    kernel: ir.Kernel,
    target: CudaTarget,
    sizes: Sizes,
    is_aligned: bool = True,
    scalars: Sequence[Scalar] = (),
) -> Code:
    """Unless the arrays are taken to be aligned, each lane is moved by itself.

    `scalars` get the first slots, so that two versions of a kernel can have the same parameter.
    """
    module, index = Module(target), sizes.index_type(kernel)
    slots = Slots(kernel)
    builders = {f"phase{at}": module.function("", GpuBuilder) for at in range(len(kernel.phases))}
    steps = [x for phase in kernel.phases for x in ir.walk(phase.body)]
    inputs = set(kernel.arrays).difference(x.buffer for x in steps if isinstance(x, ir.Store))
    for builder, phase in zip(builders.values(), kernel.phases, strict=True):
        assert isinstance(builder, GpuBuilder)
        emitter = _ThreadEmitter(builder, slots, sizes, index, inputs, is_aligned)
        emitter.reserve(scalars)
        emitter.phase(phase)
    parameter = f"ptr byval([{slots.count} x i64]) align 8 %params"
    for at, (name, phase) in enumerate(zip(builders, kernel.phases, strict=True)):
        assert phase.thread is not None
        builders[name].header = f"ptx_kernel void @{name}({parameter})"
        # With no least number of blocks too. Given one, the assembler uses every register that it
        # allows, and half as many threads fit a multiprocessor.
        limit = f'!{at} = !{{ptr @{name}, !"maxntidx", i32 {phase.thread.extent.constant}}}'
        module.declare(f"!nvvm.annotations = !{{!{at}}}\n{limit}")
    # LLVM 20 aborts if it has to pass such an integer to a function.
    text = re.sub(r"(define .*\bi192\b.*) noinline", r"\1 alwaysinline", module.text())
    return Code(text, list(builders), slots.scalars)


class _ThreadIndices(Indices):
    def __init__(
        self,
        builder: FunctionBuilder,
        scopes: Scopes,
        scalar: Callable[[Scalar], Value],
        sizes: Sizes,
    ) -> None:
        super().__init__(builder, scopes, scalar)
        self._sizes = sizes

    def test(self, conditions: Sequence[Poly]) -> Value:
        return super().test(list(map(self._for_all_lanes, conditions)))

    def _for_all_lanes(self, condition: Poly) -> Poly:
        """If it changes only between whole vectors, the first lane can answer for all."""
        first, step = self.along_lanes(condition) or (condition, 0)
        if abs(step) == 1 and self._sizes.is_multiple(first + (step < 0), self.lanes):
            return first
        return condition


class _ThreadEmitter(Emitter):
    _memory: ThreadMemory

    def __init__(
        self,
        builder: GpuBuilder,
        slots: Slots,
        sizes: Sizes,
        index: DType,
        inputs: set[ir.Buffer],
        is_aligned: bool,
    ) -> None:
        super().__init__(builder, slots)
        self._inputs, self._is_aligned = inputs, is_aligned
        self._scopes = Scopes(builder, index)
        self._indices = _ThreadIndices(builder, self._scopes, self._size, sizes)
        self._memory = ThreadMemory(builder, self._indices, sizes)
        self._has_issued_loads = False

    def reserve(self, scalars: Sequence[Scalar]) -> None:
        for scalar in scalars:
            self._operand(scalar)

    def phase(self, phase: ir.Phase) -> None:
        builder, indices, note = self.builder, self._indices, self._scopes.note
        task, thread = (
            note(self._as_index(builder.call(f"llvm.nvvm.read.ptx.sreg.{x}.x", DType.INT32, 1)))
            for x in ("ctaid", "tid")
        )
        assert phase.thread is not None
        indices.known[phase.thread] = thread
        self._task(phase, task)
        builder.line("ret void")

    def _as_index(self, value: Value) -> Value:
        make = functools.partial(self.builder.cast, value, self._scopes.index)
        return self._scopes.once("index", [value], make)

    def _size(self, scalar: Scalar) -> Value:
        return self._as_index(self._operand(scalar))

    def _region(self, buffer: ir.Buffer) -> Region:
        builder, offset = self.builder, buffer.offset and self._operand(buffer.offset)
        if buffer.home is ir.Home.SCRATCH and offset:
            builder.module.declare(_SHARED)
            start = Value("ptrtoint (ptr addrspace(3) @shared to i32)", DType.INT32)
            start = builder.instruction("add", start, builder.cast(offset, DType.INT32))
            return Region(start, buffer.dtype, "shared", True)
        if buffer not in self._pointers:
            slot = WORKSPACE_SLOT if offset else self._slots[buffer]
            self._pointers[buffer] = self._read_slot(slot, "i64")
        start = Value(self._pointers[buffer], DType.INT64)
        start = builder.instruction("add", start, offset) if offset else start
        return Region(start, buffer.dtype, "global", self._is_aligned or bool(offset))

    def _instruction(self, instruction: ir.Instruction) -> None:
        indices, memory = self._indices, self._memory
        if isinstance(instruction, ir.Loop | ir.Masked):
            is_straight = isinstance(instruction, ir.Masked) or instruction.is_unrolled
            if is_straight != self._has_issued_loads:
                self._has_issued_loads = is_straight
                self._issue_loads([instruction])
                self._instruction(instruction)
                self._has_issued_loads = not is_straight
                return
        match instruction:
            case ir.Threads(places):
                indices.known.update({x: indices.value(place) for x, place in places.items()})
            case ir.Masked(conditions, body):
                with self._masked(indices.test(conditions) if conditions else None):
                    self._block(body)
            case ir.Allocate(buffer) if buffer.home is ir.Home.STACK:
                count = buffer.size * (buffer.dtype.itemsize // buffer.dtype.part.itemsize)
                part = llvm_type(stored_type(buffer.dtype.part))
                self._pointers[buffer] = self.builder.at_entry(f"alloca [{count} x {part}]")
            case ir.Bind(lookup, value):
                indices.known[lookup] = self._as_index(self._operand(value))
            case ir.Store(buffer, address, is_padded, value) if buffer.home is ir.Home.STACK:
                pointer, stored = self._pointer(buffer), self._operand(value)
                memory.write_private(pointer, address, stored, is_padded)
            case ir.Store(buffer, address, _, value, condition):
                with self._masked(self._operand(condition) if condition else None):
                    memory.write(self._region(buffer), address, self._operand(value))
            case ir.AsyncCopy(buffer, address, source, start):
                memory.copy(self._region(buffer), address, self._region(source), start)
            case ir.Shuffle(result, value, partner):
                self._values[result] = memory.shuffle(self._operand(value), partner)
            case ir.Wait():
                memory.wait_for_copies()
            case ir.Barrier():
                memory.assemble("bar.sync 0;")
            case _:
                super()._instruction(instruction)

    def _issue_loads(self, block: ir.Block) -> None:
        """Load from the inputs first, so that all those loads are in flight together."""
        indices = self._indices
        for instruction in block:
            match instruction:
                case ir.Loop(variable, _, True, body):
                    for count in range(variable.extent.constant or 0):
                        indices.known[variable] = count
                        self._issue_loads(body)
                case ir.Lanes(variable, body):
                    indices.lane = variable
                    self._issue_loads(body)
                    indices.lane = None
                case ir.Threads():
                    self._instruction(instruction)
                case ir.Masked(conditions, body) | ir.Choose(_, conditions, body):
                    is_masked = isinstance(instruction, ir.Masked) or _is_cheap(instruction)
                    if is_masked and not any(x.has_lookup for x in conditions):
                        with self._masked(indices.test(conditions) if conditions else None):
                            self._issue_loads(body)
                case ir.Load(_, buffer, address):
                    if buffer in self._inputs and not address.has_lookup:
                        self._load(instruction)

    def _load(self, load: ir.Load) -> Value:
        """An element of an input is loaded once, and kept in a register for as long as needed."""
        buffer, address, indices = load.buffer, load.address, self._indices
        if buffer.home is ir.Home.STACK:
            pointer = self._pointer(buffer)
            return self._memory.read_private(pointer, buffer.dtype, address, load.is_padded)

        def read() -> Value:
            return self._memory.read(self._region(buffer), address, buffer.is_constant)

        return self._load_once(load, indices.mask, read) if buffer in self._inputs else read()

    @contextlib.contextmanager
    def _masked(self, condition: Value | None) -> Iterator[None]:
        indices, outer = self._indices, self._indices.mask
        if condition:
            indices.mask = indices.within_mask(condition)
        yield
        indices.mask = outer

    @contextlib.contextmanager
    def _where(self, condition: Value) -> Iterator[str]:
        with super()._where(self._indices.within_mask(condition)) as skipping:
            yield skipping

    def _choose(self, choose: ir.Choose) -> Value:
        if not _is_cheap(choose):
            return super()._choose(choose)
        with self._masked(condition := self._indices.test(choose.conditions)):
            self._block(choose.body)
        return self.builder.select(condition, *map(self._operand, (choose.value, choose.otherwise)))

    def _fail(self) -> None:
        self.builder.module.declare(_INDEX_ERROR)
        self.builder.line(f"call void @index_error(i64 {self._read_slot(STATUS_SLOT, 'i64')})")


def _is_cheap(choose: ir.Choose) -> bool:
    costs = (x.op.cost for x in ir.walk(choose.body) if isinstance(x, ir.Apply))
    return sum(costs) <= _MAX_BRANCHLESS_COST
