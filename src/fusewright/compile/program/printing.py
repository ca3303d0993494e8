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
    return "\n".join([header, *printer.lines(program.steps)])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}

    def lines(self, steps: Iterable[ir.Step]) -> Iterator[str]:
        for step in steps:
            made = f"{self.listed(step.makes)} = " if step.makes else ""
            yield f"  {made}{self._text(step)}"

    def listed(self, operands: Iterable[ir.Operand]) -> str:
        return ", ".join(map(self._operand, operands))

    def _text(self, step: ir.Step) -> str:
        listed, name = self.listed, type(step).__name__.lower()
        match step:
            case ir.Launch(kernel=kernel, inputs=inputs, outputs=outputs):
                return f"{name} {kernel.scheduler}({listed(inputs)}) into {listed(outputs)}"
            case ir.Prepare(launch):
                return f"{name} {launch.kernel.scheduler}"
            case ir.HostCall(name=called, operands=operands):
                return f"call {called or 'library'}({listed(operands)})"
            case ir.Copy(to, value) | ir.Move(to, value):
                return f"{name} {listed([value])} into {listed([to])}"
            case ir.Measure(view):
                return f"{name} {listed([view.buffer])} as {self._form(view)}"
            case ir.Allocate(view):
                return f"{name} {self._form(view)}"
            case ir.Check(tests, ending):
                failure = " or ".join(f"{a} {how.value} {b}" for a, how, b in tests)
                return f"if {failure}: {ending.name.lower()}"
            case ir.Exit(results):
                return f"return {listed(results)}".strip()
        return f"{name} {listed(step.reads)}".strip()

    def _operand(self, operand: ir.Operand) -> str:
        if isinstance(operand, Buffer):
            return self._names.setdefault(operand, f"b{len(self._names)}")
        if isinstance(operand, ir.Sizes):
            return f"({self.listed(operand.items)})"
        if isinstance(operand, Scalar):
            return str(operand)
        name = self._operand(operand.buffer)
        if operand.is_whole and operand.offset.value == 0:
            return name
        pairs = zip(operand.shape, operand.strides, strict=True)
        axes = (f"{size} by {stride}" for size, stride in pairs)
        return f"{name}[{', '.join([f'from {operand.offset}', *axes])}]"

    def _form(self, view: View) -> str:
        return f"{view.dtype}[{self.listed(view.shape)}]"
