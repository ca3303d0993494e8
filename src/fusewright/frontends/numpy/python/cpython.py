"""All that the tracer knows of CPython's insides, for 3.11 to 3.14: bytecode and private names.

A wrapper sees only the uses that Python sends to a special method. `is`, `except`, `match` and a
loop's trip are not among them, so a clone's code gets a *probe* at each: a call of a function that
takes the top of the stack and gives its replacement. Positions are kept, so tracebacks, debuggers
and coverage see the user's lines.

    LOAD_FAST a                 LOAD_FAST a
    LOAD_FAST b       becomes   LOAD_FAST b
    IS_OP                       BUILD_TUPLE 2
                                LOAD_CONST probe; SWAP 2; BINARY_OP +

The call is spelled `probe + value`, since that alone is the same in every version.
"""

from __future__ import annotations

import dis
import functools
import itertools
import re
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_IMMUTABLE_TYPE = 1 << 8
_HAS_GC = 1 << 14
_EXTRA_STACK = 3

INTERRUPTS = "KeyboardInterrupt", "TimeoutError"
NUMPY_WARNINGS = frozenset({"RuntimeWarning", "Warning"})  # A handler of one catches NumPy's.

RESHAPERS = {"clear", "insert", "move_to_end", "pop", "popitem", "remove", "reverse", "sort"}
"""The methods that remove or move the items of a list or a dict."""

_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_VARIABLES = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL"}
_READS = {"LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR", "BINARY_OP", "PUSH_NULL", "PRECALL", "CALL"}
_COMPARISONS = {"COMPARE_OP", "IS_OP"}
_STEPS_OF_A_TEST = _CONSTANTS | _READS | _COMPARISONS | {"TO_BOOL", "UNARY_NOT"}
_RETURNS = {"RETURN_VALUE", "RETURN_CONST"}
_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = _RETURNS | _JUMPS | {"RAISE_VARARGS", "RERAISE"}


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """What a jump back repeats."""

    name: str  # Of its function.
    lines: range
    header: range  # The lines that decide how often it runs.


class Probes(NamedTuple):
    """What instrumented code calls. The caller's frame is that of the code."""

    identity: Callable[[tuple[Any, Any]], bool]  # In place of `is`.
    callee: Callable[[Any], Any]  # Gives what to call.
    exception_class: Callable[[Any], Any]  # Gives what to raise, or to match in an `except`.
    pattern_class: Callable[[tuple[Any, Any]], Any]  # Of a class and a subject, gives a class.
    container: Callable[[Any], Any]  # Gives the owner of one of the `RESHAPERS`, or of a `del`.
    # The rest only look.
    global_store: Callable[[tuple[Any, str]], None]  # Of a value and a name.
    global_deletion: Callable[[str], None]
    pattern_subject: Callable[[Any], None]  # Of a sequence or mapping pattern.
    private_read: Callable[[tuple[Any, str]], None]  # Of an owner, and a name that starts with `_`.
    owner: Callable[[Any], None]  # Of an attribute that is assigned or deleted.
    handler: Callable[[BaseException], None]  # On entering an `except`, `finally` or `__exit__`.
    loop: Callable[[Loop], None]  # Before its first trip.
    trip: Callable[[tuple[Any, Any, Loop]], None]  # With an iterator and its item, or None twice.
    local_poll: Callable[[Any], None]  # Of a variable that alone decides whether a loop ends.
    shared_poll: Callable[[str], None]  # The same, of the name of a global or a captured variable.


# Private names.


def is_mutable(kind: type) -> bool:
    """Whether a program can assign to the attributes of `kind`."""
    return not kind.__flags__ & _IMMUTABLE_TYPE


def lists_its_referents(kind: type) -> bool:
    """Whether `gc.get_referents` can look into an instance of `kind`."""
    return bool(kind.__flags__ & _HAS_GC)


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclass`, `namedtuple` or the compiler wrote `function`."""
    return (
        function.__code__.co_qualname.startswith("__create_fn__")
        or function.__name__ == "__annotate__"
        or is_named_tuple_allocator(function)
    )


def is_named_tuple_allocator(member: Any) -> bool:
    """Whether `member` is the `__new__` that `namedtuple` writes."""
    function = getattr(member, "__func__", member)
    module = function.__globals__.get("__name__") if type(function) is FunctionType else ""
    return str(module).startswith("namedtuple_")


def protocol_members(kind: type) -> set[str] | None:
    """What `isinstance` looks for in an object, if `kind` is a `Protocol`."""
    is_protocol = vars(kind).get("_is_protocol")
    return vars(typing)["_get_protocol_attrs"](kind) if is_protocol else None


# Questions about code.


def _has(code: CodeType, name: str) -> bool:
    """Far quicker than decoding it."""
    return dis.opmap[name] in code.co_code[::2]


def has_handlers(code: CodeType) -> bool:
    return _has(code, "PUSH_EXC_INFO")


def has_handlers_within(code: CodeType) -> bool:
    """Those of the functions that it defines count too."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return has_handlers(code) or any(map(has_handlers_within, inner))


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and attributes that it or a function inside it names, and the modules that
    they import. A relative import has its leading dots."""
    names, imports = set(code.co_names), set()
    listing = listing_of(code) if _has(code, "IMPORT_NAME") else []
    for level, instruction in zip(listing, listing[2:], strict=False):
        if instruction.name == "IMPORT_NAME":
            imports.add("." * level.operand + instruction.operand)
    for inner_names, inner_imports in (mentions(x) for x in code.co_consts if type(x) is CodeType):
        names |= inner_names
        imports |= inner_imports
    return frozenset(names), frozenset(imports)


class Refusal(NamedTuple):
    cause: str
    line: int


@functools.lru_cache(maxsize=1024)
def refusal(code: CodeType) -> Refusal | None:
    """Why `code` must not be cloned: it or a function inside it defines a class, or waits for
    an interrupt or a warning."""
    kinds: set[str] = set()  # The globals in the expression at hand, if it may be a handler's.
    is_suspect = has_handlers(code) or _has(code, "LOAD_BUILD_CLASS")
    for instruction in _decode(code) if is_suspect else ():
        opname, operand = instruction.name, instruction.operand
        if opname == "LOAD_GLOBAL":
            kinds.add(operand)
        elif opname not in ("BUILD_TUPLE", "CHECK_EXC_MATCH", "LOAD_ATTR"):
            kinds.clear()
        if opname == "LOAD_BUILD_CLASS":
            cause = "defines a class"
        elif opname == "LOAD_GLOBAL" and operand in INTERRUPTS and has_handlers(code):
            cause = f"may handle a {operand}, which would pass its handler by in a kernel"
        elif opname == "CHECK_EXC_MATCH" and kinds & NUMPY_WARNINGS:
            cause = "handles a warning, which kernels do not give"
        else:
            continue
        line = instruction.positions.lineno
        return Refusal(cause, line or code.co_firstlineno)
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return next(filter(None, map(refusal, inner)), None)


# Probes.


class _Handler(NamedTuple):
    target: int
    depth: int  # Of the stack, doubled, plus 1 if the offset of the failure is pushed too.


@dataclass(slots=True)
class _Instruction:
    """Targets are positions in the list of the original instructions."""

    name: str
    argument: Any = None
    caches: int = 0
    target: int | None = None
    handler: _Handler | None = None
    positions: Any = None
    operand: Any = None  # What the argument names.
    offset: int = 0  # In bytes.


def instrumented(code: CodeType, probes: Probes) -> CodeType:
    """`code` with probes, in the functions that it defines too."""
    return _instrumented(id(code), code, probes)


@functools.lru_cache(maxsize=1024)
def _instrumented(identity: int, code: CodeType, probes: Probes) -> CodeType:
    """Equal code objects may come from different files, so `identity` is part of the key."""

    def edit(draft: _Draft) -> None:
        _probe_calls(draft, probes.callee)
        _probe_statements(draft, probes)
        _probe_polls(draft, probes)
        _probe_loops(draft, probes)

    return _edited(code, edit, frozenset(code.co_freevars))


def redirected(code: CodeType, callee: Callable[[Any], Any]) -> CodeType:
    """`code` with no probe but that of its calls."""
    return _edited(code, lambda draft: _probe_calls(draft, callee), frozenset())


class _Draft:
    """Code that is being edited. Each of the `groups` takes the place of one of the `originals`,
    and so has its position, its handler and the jumps to it."""

    def __init__(self, code: CodeType, captured: frozenset[str]) -> None:
        self.name, self.originals = code.co_qualname, _decode(code)
        self.groups = [[each] for each in self.originals]
        self.constants = list(code.co_consts)
        self.captured = captured  # The variables that belong to no function that is running.
        self._loads: dict[Any, _Instruction] = {}

    def through(self, probe: Callable[..., Any], depth: int = 1) -> list[_Instruction]:
        """Replaces the value that is at `depth` on the stack."""
        swap = [_Instruction("SWAP", depth)] if depth > 1 else []
        return [*swap, self.load(_adder(probe)), _Instruction("SWAP", 2), _ADD, *swap]

    def show(self, probe: Callable[..., None], *, top: bool = True) -> list[_Instruction]:
        """Leaves the stack as it is. The probe gets its top, or else None."""
        value = _Instruction("COPY", 1) if top else self.load(None)
        return [value, *self.through(probe), _Instruction("POP_TOP")]

    def load(self, constant: object) -> _Instruction:
        if constant not in self._loads:
            self._loads[constant] = _Instruction("LOAD_CONST", len(self.constants))
            self.constants.append(constant)
        return self._loads[constant]


def _edited(code: CodeType, edit: Callable[[_Draft], None], captured: frozenset[str]) -> CodeType:
    draft = _Draft(code, captured)
    for at, inner in enumerate(draft.constants):
        if isinstance(inner, CodeType):
            draft.constants[at] = _edited(inner, edit, captured.intersection(inner.co_freevars))
    edit(draft)
    # A probe may raise, and a traceback needs a line. The start of a handler has none of its own.
    groups, positions = [], dis.Positions(code.co_firstlineno)
    for each, group in zip(reversed(draft.originals), reversed(draft.groups), strict=True):
        positions = positions if each.positions.lineno is None else each.positions
        place = None, each.handler, positions
        groups.append(
            [x if x is each else _Instruction(x.name, x.argument, x.caches, *place) for x in group]
        )
    return _assemble(code, groups[::-1], tuple(draft.constants))


@functools.lru_cache(maxsize=64)
def _adder(function: Callable[..., Any]) -> object:
    return type("Probe", (), {"__add__": staticmethod(function)})()


def _probe_calls(draft: _Draft, callee: Callable[[Any], Any]) -> None:
    for at, each in enumerate(draft.originals):
        if each.name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            while draft.originals[at - 1].name in ("PRECALL", "KW_NAMES"):
                at -= 1
            draft.groups[at][:0] = draft.through(callee, _callee_depth(each))


def _probe_statements(draft: _Draft, probes: Probes) -> None:
    through, show, pair = draft.through, draft.show, _Instruction("BUILD_TUPLE", 2)
    for each, group in zip(draft.originals, draft.groups, strict=True):
        match each.name:
            case "IS_OP":
                negation = [_Instruction("UNARY_NOT")] if each.argument else []
                group[:] = [pair, *through(probes.identity), *negation]
            case "RAISE_VARARGS":
                for depth in range(1, each.argument + 1):
                    group[:0] = through(probes.exception_class, depth)
            case "CHECK_EXC_MATCH" | "CHECK_EG_MATCH":
                group[:0] = through(probes.exception_class)
            case "MATCH_CLASS":  # The stack has the subject, the class and the keywords.
                swap, subject = _Instruction("SWAP", 2), _Instruction("COPY", 3)
                group[:0] = [swap, subject, pair, *through(probes.pattern_class), swap]
            case "MATCH_SEQUENCE" | "MATCH_MAPPING":
                group[:0] = show(probes.pattern_subject)
            case "LOAD_ATTR" | "LOAD_METHOD" if each.operand.startswith("_"):
                read = [_Instruction("COPY", 1), draft.load(each.operand), pair]
                group[:0] = [*read, *through(probes.private_read), _Instruction("POP_TOP")]
            case "LOAD_ATTR" | "LOAD_METHOD" if each.operand in RESHAPERS:
                group[:0] = through(probes.container)
            case "DELETE_SUBSCR":
                group[:0] = through(probes.container, 2)
            case "STORE_GLOBAL":
                store = [_Instruction("COPY", 1), draft.load(each.operand), pair]
                group[:0] = [*store, *through(probes.global_store), _Instruction("POP_TOP")]
            case "DELETE_GLOBAL":
                name = draft.load(each.operand)
                group[:0] = [name, *through(probes.global_deletion), _Instruction("POP_TOP")]
            case "STORE_ATTR" | "DELETE_ATTR":
                group[:0] = show(probes.owner)
            case "PUSH_EXC_INFO":
                group += show(probes.handler)


def _probe_loops(draft: _Draft, probes: Probes) -> None:
    code, groups, pop = draft.originals, draft.groups, _Instruction("POP_TOP")
    for start, head, end in _loops(code):
        is_for, lines = code[head].name == "FOR_ITER", _lines_of(code[start : end + 1])
        loop = draft.load(Loop(draft.name, lines, _header_of(code, head) if is_for else lines))
        trip = [loop, _Instruction("BUILD_TUPLE", 3), *draft.through(probes.trip), pop]
        if is_for:
            groups[head] += [_Instruction("COPY", 2), _Instruction("COPY", 2), *trip]
        else:
            groups[head][:0] = [draft.load(None), draft.load(None), *trip]
        entry = [loop, *draft.through(probes.loop), pop]
        groups[start - 1] += entry
        for at in (at for at in range(start) if code[at].target == start):
            groups[at][:0] = entry


def _loops(code: list[_Instruction]) -> Iterator[tuple[int, int, int]]:
    """For each: where it is entered, where a trip begins, and its last jump back.

    Before 3.14 a `while` has its test twice, and `continue` goes back to the first.
    """
    ends = {
        each.target: at
        for at, each in enumerate(code)
        if each.target is not None and each.target <= at and "NO_INTERRUPT" not in each.name
    }
    whiles = [head for head in ends if code[head].name != "FOR_ITER"]
    pairs = ((x, y) for x in whiles for y in whiles if x < y <= ends[x] < ends[y])
    tests = {y: x for x, y in pairs if _is_test(code, x, y, ends[y])}
    for head, end in ends.items():
        if sys.version_info >= (3, 14) and head in whiles:
            bodies = (at for at in range(head + 1, end + 1) if _is_test(code, head, at, end))
            yield head, next(bodies, head), end
        elif head not in tests.values():
            yield tests.get(head, head), head, end


def _is_test(code: list[_Instruction], start: int, body: int, end: int) -> bool:
    """Whether what lies before `body` can only leave the loop, or go on there."""
    last = code[body - 1 - (code[body - 1].name == "NOT_TAKEN")]
    if not last.name.startswith("POP_JUMP") or code[body].name == "NOT_TAKEN":
        return False
    targets = [x.target for x in code[start:body] if x.target is not None]
    return not any(at == start or body < at <= end for at in targets)


def _lines_of(code: list[_Instruction]) -> range:
    lines = [line for x in code for line in x.positions[:2] if line is not None]
    return range(min(lines, default=0), max(lines, default=-1) + 1)


def _header_of(code: list[_Instruction], head: int) -> range:
    """The lines of what a `for` iterates over. Before 3.12, `GET_ITER` has those of its body."""
    last = head - 1 - (code[head - 1].name == "GET_ITER")
    return _lines_of([code[last]])


def is_in_header(frame: FrameType) -> bool:
    """Whether what it is computing goes straight into a `for`, perhaps through some calls."""
    later = (x.name for x in listing_of(frame.f_code) if x.offset >= frame.f_lasti)
    ends = "GET_ITER", "STORE_", "POP_", "RETURN_", "JUMP_", "YIELD_"
    return next((name for name in later if name.startswith(ends)), None) == "GET_ITER"


def _probe_polls(draft: _Draft, probes: Probes) -> None:
    for at in _polled_variables(draft.originals):
        load = draft.originals[at]
        is_captured = load.name == "LOAD_DEREF" and load.operand in draft.captured
        if is_captured or load.name == "LOAD_GLOBAL":
            test = [draft.load(load.operand), *draft.through(probes.shared_poll)]
            draft.groups[at][:0] = [*test, _Instruction("POP_TOP")]
        else:
            draft.groups[at] += draft.show(probes.local_poll)


def _callee_depth(call: _Instruction) -> int:
    """How far down the stack the callee is. Before 3.13, a method's object may be there instead."""
    has_self_slot_above = sys.version_info >= (3, 13)
    if call.name != "CALL_FUNCTION_EX":
        return int(call.argument) + (call.name == "CALL_KW") + 1 + has_self_slot_above
    has_keywords = sys.version_info >= (3, 14) or call.argument & 1
    return 2 + int(has_keywords) + has_self_slot_above


def _polled_variables(code: list[_Instruction]) -> Iterator[int]:
    """The loads of a variable that alone decides whether a loop ends: `while not flag.done`."""
    for at, jump in enumerate(code):
        if not jump.name.startswith("POP_JUMP") or jump.target is None:
            continue
        start = at - 1
        while code[start].name in _STEPS_OF_A_TEST:
            start -= 1
        test = code[start:at]
        if code[start].name not in _VARIABLES or sum(map(stack_effect, test)) != 1:
            continue
        paths = [(first, _reachable(code, first)) for first in (at + 1, jump.target)]
        exits = [(first, reached) for first, reached in paths if at not in reached]
        if len(exits) == 1:
            ((first, reached),) = exits
            # What ends in a `raise` may cancel the loop, but more often checks a setting.
            is_check = any(x.name in _COMPARISONS for x in test) or _asserts(code, first)
            if not is_check or any(code[x].name in _RETURNS for x in reached):
                yield start


def _asserts(code: list[_Instruction], at: int) -> bool:
    names = {each.name for each in code[at : at + 2]}
    return not names.isdisjoint({"LOAD_ASSERTION_ERROR", "LOAD_COMMON_CONSTANT"})


def stack_effect(instruction: _Instruction) -> int:
    return dis.stack_effect(dis.opmap[instruction.name], instruction.argument)


def variable_accesses(instruction: _Instruction) -> list[tuple[bool, str]]:
    """For each local or cell that it loads or stores: whether it stores, and the name."""
    verbs = re.findall("(LOAD|STORE)_(?:FAST|DEREF)", instruction.name)
    names = instruction.operand if len(verbs) > 1 else (instruction.operand,)
    return [(verb == "STORE", name) for verb, name in zip(verbs, names, strict=False)]


def _reachable(code: list[_Instruction], first: int) -> set[int]:
    """With no exception raised."""
    reached, pending = set(), [first]
    while pending:
        if (at := pending.pop()) not in reached:
            reached.add(at)
            pending += [] if (target := code[at].target) is None else [target]
            pending += [] if code[at].name in _ENDS else [at + 1]
    return reached


# The formats of a code object. Offsets and lengths count units of two bytes.


def _decode(code: CodeType) -> list[_Instruction]:
    bytecode: Any = dis.Bytecode(code)
    listed = list(bytecode)
    places, count = {}, 0
    for each in listed:
        places[each.offset], count = count, count + (each.opname != "EXTENDED_ARG")
    handlers = {
        offset: _Handler(places[entry.target], 2 * entry.depth + entry.lasti)
        for entry in bytecode.exception_entries
        for offset in range(entry.start, entry.end, 2)
    }
    ends = [each.offset for each in listed[1:]] + [len(code.co_code)]
    return [
        _Instruction(
            each.opname,
            each.arg,
            (end - each.offset) // 2 - 1,
            places[each.argval] if each.opcode in dis.hasjrel else None,
            handlers.get(each.offset),
            each.positions,
            each.argval,
            each.offset,
        )
        for each, end in zip(listed, ends, strict=True)
        if each.opname != "EXTENDED_ARG"
    ]


Instruction = _Instruction

listing_of = functools.lru_cache(maxsize=256)(_decode)
"""The instructions of some code, which must not be changed."""

_ADD = next(x for x in _decode((lambda a, b: a + b).__code__) if x.name == "BINARY_OP")


def _assemble(
    code: CodeType, groups: list[list[_Instruction]], constants: tuple[Any, ...]
) -> CodeType:
    flat = [each for group in groups for each in group]
    firsts = [0, *itertools.accumulate(map(len, groups))]
    jumps = [(at, x, firsts[x.target]) for at, x in enumerate(flat) if x.target is not None]
    units = [_units(x.name, x.argument, x.caches) for x in flat]
    sizes: list[int] = []
    while sizes != (needed := [len(each) // 2 for each in units]):
        sizes = needed  # A longer jump may need a prefix, which makes others longer.
        offsets = [0, *itertools.accumulate(sizes)]
        for at, jump, target in jumps:
            units[at] = _units(jump.name, abs(offsets[target] - offsets[at + 1]), jump.caches)

    handlers = bytearray()
    for handler, run in itertools.groupby(range(len(flat)), lambda at: flat[at].handler):
        if handler:
            covered = list(run)
            start, end = offsets[covered[0]], offsets[covered[-1] + 1]
            handlers += _handler_entry(
                start, end - start, offsets[firsts[handler.target]], handler.depth
            )
    return code.replace(
        co_code=b"".join(units),
        co_consts=constants,
        co_stacksize=code.co_stacksize + _EXTRA_STACK,
        co_exceptiontable=bytes(handlers),
        co_linetable=b"".join(_line_table(code.co_firstlineno, flat, sizes)),
    )


@functools.lru_cache(maxsize=4096)
def _units(name: str, argument: int | None, caches: int) -> bytes:
    *prefixes, last = (argument or 0).to_bytes(4).lstrip(b"\0") or b"\0"
    extensions = (byte for prefix in prefixes for byte in (dis.EXTENDED_ARG, prefix))
    return bytes([*extensions, dis.opmap[name], last]) + bytes(2 * caches)


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _varint(digits: list[int]) -> list[int]:
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _handler_entry(*numbers: int) -> bytes:
    first, *rest = (byte for number in numbers for byte in _varint(_digits(number)[::-1]))
    return bytes([first | 128, *rest])


@functools.lru_cache(maxsize=4096)
def _little_varint(number: int) -> bytes:
    return bytes(_varint(_digits(number)))


def _line_table(line: int, code: list[_Instruction], sizes: list[int]) -> Iterator[bytes]:
    """Each entry covers up to 8 units, and is of the long kind (14) or has no position (15)."""
    for instruction, size in zip(code, sizes, strict=True):
        first, last, start, end = instruction.positions
        for done in range(0, size, 8):
            length = min(size - done, 8) - 1
            if first is None:
                yield _NO_POSITION[length]
                continue
            step, line = first - line, first
            yield _LONG_POSITION[length]
            yield _little_varint(2 * abs(step) + (step < 0))
            yield _little_varint(max((last or first) - first, 0))
            yield _little_varint(0 if start is None else start + 1)
            yield _little_varint(0 if end is None else end + 1)


_LONG_POSITION, _NO_POSITION = (
    [bytes([128 | kind << 3 | length]) for length in range(8)] for kind in (14, 15)
)
