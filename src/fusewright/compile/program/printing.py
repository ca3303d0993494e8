"""A program as text. Buffers are numbered as they appear, and sizes are written out in place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program
from fusewright.compile.program.views import Buffer, View
from fusewright.ir import Scalar


def format_program(program: Program) -> str:
    printer = _Printer()
    header = f"program({printer.listed(program.inputs)}):"
    return "\n".join([header, *printer.lines(program.steps, "  ")])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}

    def lines(self, steps: Iterable[ir.Step], indent: str) -> Iterator[str]:
        for step in steps:
            made = f"{self.listed(step.makes)} = " if step.makes else ""
            yield f"{indent}{made}{self._text(step)}"
            if isinstance(step, ir.Compound):
                yield from self.lines(step.body, f"{indent}  ")
            if isinstance(step, ir.For) and step.carries:
                yield f"{indent}  carry {self.listed(carry.following for carry in step.carries)}"

    def listed(self, operands: Iterable[ir.Operand | None]) -> str:
        return ", ".join(map(self._operand, operands))

    def _text(self, step: ir.Step) -> str:
        listed, name = self.listed, type(step).__name__.lower()
        match step:
            case ir.Launch(kernel=kernel, inputs=inputs, outputs=outputs, is_inlined=is_inlined):
                verb = "inline" if is_inlined else name
                return f"{verb} {kernel.scheduler}({listed(inputs)}) into {listed(outputs)}"
            case ir.Prepare(launch):
                return f"{name} {launch.kernel.scheduler}"
            case ir.HostCall(op=op, operands=operands):
                return f"call {op.name if op else 'library'}({listed(operands)})"
            case ir.Copy(to, value) | ir.Store(to, value):
                return f"{name} {listed([value])} into {listed([to])}"
            case ir.Measure(view):
                return f"{name} {listed([view.buffer])} as {self._form(view)}"
            case ir.Load(symbol, view):
                return f"{symbol} = {name} {listed([view])}"
            case ir.Allocate(view):
                return f"{name} {self._form(view)}"
            case ir.For(trips=trips, carries=carries):
                starts = listed(carry.initial for carry in carries)
                return f"repeat {trips} times{f', from {starts}' if carries else ''}:"
            case ir.If(tests=tests):
                return f"if {' or '.join(f'{a} {how.value} {b}' for a, how, b in tests)}:"
            case ir.Arena():
                return f"in an {name}:"
            case ir.Exit(ending, results):
                is_done = ending is ir.Ending.DONE
                return f"return {listed(results)}".strip() if is_done else ending.name.lower()
        return f"{name} {listed(step.reads)}".strip()

    def _operand(self, operand: ir.Operand | None) -> str:
        if isinstance(operand, Buffer):
            return self._names.setdefault(operand, f"b{len(self._names)}")
        if isinstance(operand, ir.Sizes):
            return f"({self.listed(operand.items)})"
        if isinstance(operand, Scalar | None):
            return str(operand)
        name = self._operand(operand.buffer)
        if operand.is_whole and operand.offset.value == 0:
            return name
        pairs = zip(operand.shape, operand.strides, strict=True)
        axes = (f"{size} by {stride}" for size, stride in pairs)
        return f"{name}[{', '.join([f'from {operand.offset}', *axes])}]"

    def _form(self, view: View) -> str:
        return f"{view.dtype}[{self.listed(view.shape)}]"
