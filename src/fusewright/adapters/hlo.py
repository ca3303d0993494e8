"""An HLO module, from the text that XLA prints.

A value is always one array. An instruction that returns a tuple has an output for each array in it,
and `parameter`, `tuple` and `get-tuple-element` are not exprs: they only name and group values. So

    f = (f32[8], s32[8]) fusion(x), kind=kLoop, calls=fused
    i = s32[8] get-tuple-element(f), index=1

is one expr with the outputs `f{0}` and `f{1}`, and `i` is another name for `f{1}`.
"""

import copy
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fusewright.adapters.hlo_parser import NUMBER, Computation, HloInstruction, parse_module
from fusewright.adapters.hlo_scanner import error_at, place_of
from fusewright.adapters.model import ModelError, ModelGraph, Shape, cycle_at, sorted_exprs
from fusewright.graph import Body, CycleError

Located = TypeVar("Located", HloInstruction, Computation)


@dataclass(frozen=True, slots=True, eq=False)
class HloValue:
    """One array. A bounded dynamic extent is text, such as `"<=8"`, and an unbounded one `None`."""

    name: str
    element_type: str
    shape: Shape

    def __repr__(self) -> str:
        return self.name


class HloGraph(ModelGraph[HloValue, HloInstruction]):
    """One computation. The outputs of an expr's control predecessors are its `attributes`."""

    __slots__ = ("_file",)

    def __init__(self, computation: Computation, file: str) -> None:
        self._file = file
        arrays: dict[str, tuple[HloValue, ...]] = {}
        names: dict[str, HloValue | tuple[HloValue, ...]] = {}
        mapping, controls = {}, {}
        for instruction in self._sorted_instructions(computation):
            name = instruction.name
            if instruction.opcode in ("tuple", "get-tuple-element"):
                arrays[name] = self._regrouped(instruction, computation, arrays)
            else:
                arrays[name] = _new_values(instruction)
                names.update((value.name, value) for value in arrays[name])
                if instruction.opcode != "parameter":
                    # Each caller of a computation gets a graph, and a view may open several.
                    expr = copy.copy(instruction)
                    mapping[expr] = _values_of(instruction.operands, arrays), arrays[name]
                    controls[expr] = _values_of(instruction.control_predecessors, arrays)
            names[name] = arrays[name] if instruction.type.bounds else arrays[name][0]
        parameters = _values_of(self._parameter_names(computation), arrays)
        super().__init__(mapping, parameters, arrays[computation.root], names, attributes=controls)

    def value(self, name: str) -> HloValue:
        return super().value(name.removeprefix("%"))

    def shape(self, value: HloValue) -> Shape:
        return value.shape

    def op_name(self, expr: HloInstruction) -> str:
        return expr.opcode

    def body(self, expr: HloInstruction) -> Body[HloValue, HloInstruction] | None:
        if expr.opcode != "fusion":
            return None
        (fused,) = self.subgraphs(expr)
        return Body(fused, fused.parameters, fused.results)

    def _open(self, expr: HloInstruction) -> Iterator["HloGraph"]:
        return (HloGraph(computation, self._file) for computation in expr.called)

    def _error(self, instruction: HloInstruction, problem: str) -> ModelError:
        return error_at(self._file, instruction.line, f"{instruction.name!r} {problem}")

    def _sorted_instructions(self, computation: Computation) -> list[HloInstruction]:
        mapping = {}
        for instruction in computation.instructions.values():
            before = instruction.operands + instruction.control_predecessors
            for name in before:
                if name not in computation.instructions:
                    raise self._error(instruction, f"refers to {name!r}, which is not defined")
            mapping[instruction] = before, [instruction.name]
        return _sorted(mapping, self._file)

    def _regrouped(
        self,
        instruction: HloInstruction,
        computation: Computation,
        arrays: Mapping[str, tuple[HloValue, ...]],
    ) -> tuple[HloValue, ...]:
        """The values that a `tuple` gathers, or that a `get-tuple-element` picks."""
        operands, declared = instruction.operands, len(instruction.type.arrays)
        if instruction.opcode == "tuple":
            pieces = [arrays[operand] for operand in operands]
        else:
            index = instruction.attributes.get("index", "")
            if len(operands) != 1 or not NUMBER.fullmatch(index):
                raise self._error(instruction, "needs one operand and an index")
            bounds = computation.instructions[operands[0]].type.bounds[int(index) : int(index) + 2]
            if len(bounds) != 2:
                raise self._error(
                    instruction, f"takes element {index}, which {operands[0]!r} lacks"
                )
            pieces = [arrays[operands[0]][slice(*bounds)]]
        if (found := sum(map(len, pieces))) != declared:
            raise self._error(instruction, f"gives {found} array(s), but its shape has {declared}")
        return tuple(value for piece in pieces for value in piece)

    def _parameter_names(self, computation: Computation) -> list[str]:
        parameters = [one for one in computation.instructions.values() if one.opcode == "parameter"]
        parameters.sort(key=lambda parameter: int(parameter.literal))
        for number, parameter in enumerate(parameters):
            if int(parameter.literal) != number:
                raise self._error(
                    parameter, f"is parameter {parameter.literal}, but {number} comes next"
                )
        return [parameter.name for parameter in parameters]

    def check_fusions(self, graphs: Mapping[Computation, "HloGraph"]) -> None:
        """Raise now what `FusionView` would raise later, without a line, for a misfit body."""
        for expr in self.exprs:
            if expr.opcode != "fusion":
                continue
            if len(expr.called) != 1:
                raise self._error(expr, "is a fusion, so it must call one computation")
            fused = graphs[expr.called[0]]
            outside = len(self.inputs(expr)), len(self.outputs(expr))
            inside = len(fused.parameters), len(fused.results)
            if outside != inside:
                raise self._error(
                    expr,
                    f"reads {outside[0]} array(s) and gives {outside[1]}, "
                    f"but its computation reads {inside[0]} and gives {inside[1]}",
                )


def from_hlo(text: str | os.PathLike[str]) -> ModelGraph[HloValue, HloInstruction]:
    """The entry computation of an HLO module: its text, or a `pathlib.Path` to a file of it.

    A fusion has a body, so a `FusionView` sees through it. Raises `ModelError`, with the file and
    the line, if this is not a whole module. For a cycle, that error is also a `CycleError`.
    """
    if isinstance(text, os.PathLike):
        file, text = os.fspath(text), _read(Path(text))
    elif isinstance(text, str):
        file = "HLO text"
        if "\n" not in text and "{" not in text and text.endswith((".hlo", ".txt")):
            raise error_at(file, 1, f"{text!r} is not HLO. To read a file, pass a pathlib.Path")
    else:
        raise TypeError(f"from_hlo takes a str or a pathlib.Path, not {type(text).__name__}")
    text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    entry, computations = parse_module(text, file)

    calls = {
        computation: (
            [callee.name for one in computation.instructions.values() for callee in one.called],
            [computation.name],
        )
        for computation in computations
    }
    graphs: dict[Computation, HloGraph] = {}
    for computation in _sorted(calls, file):
        graphs[computation] = HloGraph(computation, file)
        graphs[computation].check_fusions(graphs)
    return graphs[entry]


def _read(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise error_at(str(path), line, "not UTF-8 text, which HLO is") from None


def _sorted(
    mapping: Mapping[Located, tuple[Sequence[str], Sequence[str]]], file: str
) -> list[Located]:
    try:
        return sorted_exprs(mapping)
    except CycleError as error:
        line = min(node.line for node in error.cycle if not isinstance(node, str))
        raise cycle_at(place_of(file, line), error.cycle) from None


def _new_values(instruction: HloInstruction) -> tuple[HloValue, ...]:
    values = []
    for index, element_type, shape in instruction.type.arrays:
        suffix = "{" + ",".join(map(str, index)) + "}" if index else ""
        values.append(HloValue(instruction.name + suffix, element_type, shape))
    return tuple(values)


def _values_of(names: Sequence[str], arrays: Mapping[str, tuple[HloValue, ...]]) -> list[HloValue]:
    return [value for name in names for value in arrays[name]]
