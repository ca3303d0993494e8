"""Reads the PTX that LLVM writes."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_FUNCTION = re.compile(
    r"\.(?:entry|func)\s+(?:\((?P<result>[^)]*)\))?\s*(?P<name>[\w$]+)\s*\((?P<parameters>[^)]*)\)"
    r"(?P<limits>[^{;]*)\{(?P<body>.*?)\n\}",
    re.DOTALL,
)
_VARIABLE = re.compile(r"\.(?:b|u|s|f|bf)(\d+)\s+([\w$]+)(?:\[(\d*)\])?")
_CONSTANT = re.compile(r"^\.global .*\.b8 ([\w$]+)\[(\d+)\] = \{(.*)\};", re.MULTILINE)
_START = re.compile(r"[\s{}]*(?:([\w$]+):)?")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")


class Instruction(NamedTuple):
    name: str
    modifiers: tuple
    operands: list
    """Each is text, or a list of those for a vector or for a call's arguments."""
    predicate: str | None
    text: str


@dataclass
class Function:
    parameters: list
    result: list
    max_threads: int | None
    instructions: list = field(default_factory=list)
    labels: dict = field(default_factory=dict)
    registers: dict = field(default_factory=dict)
    """The bits of each, by its name without the number."""
    sizes: dict = field(default_factory=dict)
    """In bytes, of its parameters."""
    locals: dict = field(default_factory=dict)


class Module:
    def __init__(self, text):
        text = re.sub(r"//.*", "", text)
        self.target = re.search(r"\.target (\w+)", text)[1]
        self.shared = re.findall(r"\.extern \.shared .* (\w+)\[\];", text)
        self.constants = {
            name: bytes(map(int, values.split(","))).ljust(int(size), b"\0")
            for name, size, values in _CONSTANT.findall(text)
        }
        self.functions = {match["name"]: _function(match) for match in _FUNCTION.finditer(text)}


def _variables(text):
    return {name: int(bits) // 8 * int(n or 1) for bits, name, n in _VARIABLE.findall(text or "")}


def _function(match):
    parameters, result = _variables(match["parameters"]), _variables(match["result"])
    limit = re.search(r"\.maxntid (\d+)", match["limits"])
    function = Function(list(parameters), list(result), limit and int(limit[1]))
    function.sizes = parameters | result
    for statement in match["body"].split(";"):
        while (start := _START.match(statement))[0]:
            if start[1]:
                function.labels[start[1]] = len(function.instructions)
            statement = statement[start.end() :]
        statement = " ".join(statement.split())
        if statement.startswith(".reg"):
            _, kind, names = statement.split(" ", 2)
            bits = 1 if kind == ".pred" else int(re.search(r"\d+", kind)[0])
            function.registers |= dict.fromkeys(re.findall(r"[%A-Za-z_]+", names), bits)
        elif statement.startswith(".param"):
            for name, size in _variables(statement).items():
                function.sizes[name] = max(size, function.sizes.get(name, 0))
        elif statement.startswith(".local"):
            function.locals |= _variables(statement)
        elif statement and not statement.startswith(".pragma"):
            function.instructions.append(_instruction(statement))
    return function


def _instruction(text):
    predicate, opcode, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
    name, *modifiers = opcode.split(".")
    operands = [
        re.findall(r"[^,\s]+", x[1:-1]) if x[0] in "{(" else x.strip()
        for x in _OPERAND.findall(rest)
    ]
    return Instruction(name, tuple(modifiers), operands, predicate, text)
