"""Everything that a warm call does, as one generated routine.

While a function is traced, each read of an argument or of captured state adds a line that repeats
the read, and a guard on what was found. For `lambda x, s: np.exp(x) * s` the entry is, in effect:

    def entry(args, kwargs):
        x, s = args
        if not is_array(x, rank, float32): return MISS
        if not (type(s) is float): return MISS
        if not (module_globals["np"] is numpy and numpy.exp is exp): return MISS
        numbers = evaluate(calculation, constants, x, s)
        if numbers is None: return MISS
        (result,) = kernels(numbers, x)
        return result

Values never appear in the text, only names bound to them, so like traces share one translation.
"""

from __future__ import annotations

import itertools
import keyword
import struct
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FunctionType
from typing import Any, ClassVar

import numpy as np

from fusewright import budget
from fusewright.collector import collector_at_rest
from fusewright.frontends.numpy.abandon import PastLimit, Place, place_of
from fusewright.frontends.numpy.guards import errstate, guards
from fusewright.frontends.numpy.guards.commits import Commit, Update, indented
from fusewright.frontends.numpy.guards.guards import Guard, tuple_of
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.runtime import stats, timing
from fusewright.runtime.arrays import form_of, guard_primitives, translated
from fusewright.runtime.failures import RunFailure, UnexpectedResult
from fusewright.runtime.interrupts import is_interrupt

MAX_GUARDS = 50_000
_MAX_FALLBACK_GUARDS = 2_000
_GUARDS_PER_TRY = 500  # A routine is parsed a few statements at a time.

CacheEntry = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes a call's arguments. Returns the call's result or a `Verdict`."""


class Verdict:
    """What a cache entry returns when it has no result. It has then changed nothing."""

    MISS: ClassVar[Verdict]  # A guard failed.
    LATE_MISS: ClassVar[Verdict]  # The result of a host op had another form, or a guess failed.
    UNCOMPILED: ClassVar[Verdict]  # The function itself must run.

    __slots__ = ("function", "splitter")

    def __init__(self, splitter: Any = None) -> None:
        self.splitter = splitter
        """For a function that cannot be traced whole, what has its regions."""
        self.function: Callable[..., Any] | None = None
        """The function that runs them, from when that is first asked for until it changes."""


Verdict.MISS, Verdict.LATE_MISS, Verdict.UNCOMPILED = Verdict(), Verdict(), Verdict()
VERDICTS = {name: getattr(Verdict, name) for name in ("MISS", "LATE_MISS", "UNCOMPILED")}


class Guards:
    """Those of a cache entry so far, and what it does once they pass.

    Methods take and return Python expressions.
    """

    def __init__(self) -> None:
        self._constants: dict[str, object] = {}
        self.checks: list[Guard] = []
        self._actions: list[str] = []
        self._stores: list[str | Update] = []
        self.writes_arrays = False  # Whether the call changes any of the caller's.
        self.drops_imaginary = False
        self.has_guesses = False  # Whether a call may fail a check with no error: see `guesses`.
        self._variable_count = 0
        self._specialized: dict[tuple[str, str], Any] = {}  # See `note_specialized`.
        self.labels = {"args": "the call", "kwargs": "the call"}
        """What the user's code calls the value of a variable."""
        self.places: dict[str, Place | None] = {}
        """By its label, where a value was specialized, if that is being watched."""
        self.is_watching = False

    def constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def fold(self, values: dict[str, Any]) -> None:
        """Make constants of some variables that hold numbers, and drop the lines that read them."""
        if values:
            self._constants |= values
            kinds = guards.Read, guards.IsNumber
            self.checks = [
                x for x in self.checks if x.subject not in values or type(x) not in kinds
            ]

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def variable(self) -> str:
        self._variable_count += 1
        return f"v{self._variable_count}"

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    # The first part has no effects, and any error in it is a miss.

    def read(self, expression: str) -> str:
        self.add(guards.Read(name := self.variable(), expression))
        return name

    def read_attribute(self, owner: str, attribute: str) -> str:
        if attribute.isascii() and attribute.isidentifier() and not keyword.iskeyword(attribute):
            return self.read(f"{owner}.{attribute}")
        return self.read(f"getattr({owner}, {attribute!r})")

    def unpack(self, container: str, count: int, *, values: bool = False) -> tuple[str, ...]:
        """Read the items of `container`, or its `values`, and guard on their number."""
        self._reserve(count)
        names = tuple([self.variable() for _ in range(count)])
        self.add(guards.Unpack(container, f"{container}.values()" if values else container, names))
        return names

    def require(self, condition: str, subject: str, change: str) -> None:
        """`change` says what has become of `subject` in a call that fails the condition."""
        self.add(guards.Holds(subject, condition, change))

    def require_absent(self, key: str, mapping: object, label: str) -> None:
        self.labels[name := self.constant(mapping)] = label
        self.require(f"{key!r} not in {name}", name, "now exists")

    def require_type(self, name: str, kind: type) -> None:
        self.add(guards.HasType(name, self.constant(kind)))

    def require_identical(self, expression: str, value: object, label: str | None = None) -> None:
        if label:
            self.labels[expression] = label
        self.add(guards.IsObject(expression, self.constant(value)))

    def require_same(self, name: str, value: object) -> None:
        self.add(guards.HasValue(name, self.constant(value), value))

    def require_number(self, name: str, kind: type) -> None:
        self.add(guards.IsNumber(name, self.constant(kind)))

    def require_array(self, name: str, array: NDArray) -> None:
        """Of this rank and dtype."""
        test = f"is_array({name}, {array.ndim}, {self.constant(array.dtype)})"
        parts = {".dtype": array.dtype, ".ndim": array.ndim}
        self.add(guards.IsArray(name, test, np.ndarray, parts))

    def require_like(self, name: str, array: NDArray) -> None:
        """Of this very shape, with these strides and this dtype."""
        form = self.constant(form_of(array.shape, array.strides))
        test = f"is_like({name}, {form}, {self.constant(array.dtype)})"
        parts = {".dtype": array.dtype, ".shape": array.shape, ".strides": array.strides}
        self.add(guards.IsArray(name, test, np.ndarray, parts))

    def note_specialized(self, name: str, part: str, value: int) -> None:
        """A calculation holds for few values of this part, or for only the one."""
        self._specialized[self.labels.get(name, name), part] = value

    def is_profiled(self) -> bool:
        """Whether a profile is open, on which the trace depends from now on."""
        is_on, switch = bool(timing.SWITCH), self.constant(timing.SWITCH)
        self.labels[switch] = "a profile"
        self.require(f"bool({switch}) is {is_on}", switch, "has begun or ended")
        return is_on

    def add(self, guard: Guard) -> None:
        self._reserve(1)
        budget.spend(budget.GUARD)
        self.checks.append(guard)
        if self.is_watching and guard.specialized:
            self.note_place(guard.subject)

    def note_place(self, name: str) -> None:
        if not self.places.get(label := self.labels.get(name, name)):
            self.places[label] = place_of()

    def _reserve(self, count: int) -> None:
        if len(self.checks) + count > MAX_GUARDS:
            raise PastLimit(f"reads Python values past the limit of {MAX_GUARDS:,} guards")
        budget.foresee(budget.GUARD * count)

    # The second part runs once every guard has passed.

    def compute(self, expression: str) -> str:
        name = self.variable()
        self._actions.append(f"{name} = {expression}")
        return name

    def store(self, call: str | Update) -> None:
        """Make this call last. It must run no Python, so that no signal's handler can either."""
        self._stores.append(call)

    def compile(
        self, result: str, kernels: Callable[..., Any], inputs: Iterable[str]
    ) -> CacheEntry:
        """The entry that calls `kernels`, binds their results to `outputs`, returns `result`."""
        numbers, *arrays = inputs
        later = [*self._actions, result]
        commit = Commit(self._stores, self.checks, arrays, later, self.call, self.writes_arrays)
        exits = {
            "except UnexpectedResult:": "LATE_MISS",
            "except RunFailure:": "LATE_MISS" if self.has_guesses else "UNCOMPILED",
            "except BaseException as interrupt:": "reraise(interrupt)",
            "if outputs is None:": "MISS",
        }
        if not (undoing := commit.undoing()):
            del exits["except BaseException as interrupt:"]
        run = [
            *["if complex_warning_raises(): return UNCOMPILED"] * self.drops_imaginary,
            *commit.claims(),
            f"try: outputs = kernels({', '.join([numbers, *arrays])})",
        ]
        for header, verdict in exits.items():
            run += header, *indented([*undoing, f"return {verdict}"])
        ending = self._actions
        if self._actions and self._stores:
            # An action may run Python, and meet a signal. The kernels have written the arrays by
            # then, so the call is finished before the exception goes on.
            again = [*ending, *commit.stores("reraise(interrupt)"), "return reraise(interrupt)"]
            ending = ["try:", *indented(ending), "except BaseException as interrupt:"]
            ending += indented(again)
        ending = [*ending, *commit.stores("UNCOMPILED"), f"return {result}"]
        return self._compile([*run, *ending], kernels)

    def compile_plain(self, host_op_count: int) -> CacheEntry:
        """The entry of a function that has no use for a kernel, and so is best run as it is."""
        count = self.call(stats.count, self.constant("host_op_runs"), self.constant(host_op_count))
        lines = [count] if host_op_count else []
        return self._compile([*lines, "return UNCOMPILED"], None)

    def drop_from_first_value(self) -> None:
        """For a verdict that is to serve all sizes, counts and data."""
        self.checks = list(itertools.takewhile(_holds_for_all_values, self.checks))

    def compile_verdict(
        self, verdict: Verdict, note: Callable[[], Any] | None = None, function: Any = None
    ) -> CacheEntry:
        """The cache entry which says that a call would come to the same end, and calls `note`.

        That is right for any call, so a long list of guards is cut short. But the verdict may
        keep a copy of `function`, which holds only while that is unchanged.
        """
        del self.checks[_MAX_FALLBACK_GUARDS:]
        if type(function) is FunctionType:
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                subject = f"{self.constant(function)}.{part}"
                self.checks.append(guards.IsObject(subject, self.constant(getattr(function, part))))
        noting = [self.call(note)] if note else []
        return self._compile([*noting, f"return {self.constant(verdict)}"], None)

    def compile_key(self, changing: Collection[tuple[str, str]]) -> CacheEntry:
        """Hashes some of what it has `specialized`, in any call that is otherwise like this one."""
        lines, parts, needed = [], [], 0
        by_label: dict[str, list[str]] = {}
        for label, part in sorted(changing):
            by_label.setdefault(label, []).append(part)
        for guard in self.checks:
            wanted = by_label.get(self.labels.get(guard.subject, guard.subject), [])
            if isinstance(guard, guards.IsArray):
                found = [x for x in wanted if x in guard.parts or x.endswith("]")]
                line = guards.HasType(guard.subject, self.constant(guard.kind)) if found else guard
                lines.append(line.emit())
            else:
                is_value = isinstance(guard, guards.IsNumber | guards.HasValue)
                found = [""] if is_value and "" in wanted else []
                if not (guard.tells_variants_apart or (found and guard.specialized)):
                    lines.append(guard.emit())
            if found:
                parts += [guard.subject + part for part in found]
                needed = len(lines)
        return self._routine(_tried([*lines[:needed], f"return hash({tuple_of(parts)})"]), None)

    def _compile(self, ending: list[str], kernels: Callable[..., Any] | None) -> CacheEntry:
        check = "if not errstate() is DEFAULT and acts_on_errors(errstate()): return UNCOMPILED"
        return self._routine([check, *_tried([x.emit() for x in self.checks]), *ending], kernels)

    def _routine(self, lines: Iterable[str], kernels: Callable[..., Any] | None) -> CacheEntry:
        with collector_at_rest():
            source = "\n  ".join(["def entry(args, kwargs):", *lines])
            return translated(source).bind({**_NAMES, **self._constants, "kernels": kernels})

    # What its guards say of other calls.

    def specialized(self) -> dict[tuple[str, str], Any]:
        """By the label of a guard's subject and one of the parts that it fixes, that part."""
        return self._specialized | {
            (self.labels.get(guard.subject, guard.subject), part): value
            for guard in self.checks
            for part, value in guard.specialized.items()
        }

    def changed_since(self, earlier: Guards) -> list[tuple[str, str]]:
        """The keys of `specialized` for which `earlier` has other values."""
        old, new = earlier.specialized(), self.specialized()
        return [key for key, value in new.items() if not same(old.get(key, value), value)]

    def first_difference(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Why the trace does not hold for a call. The guards run one by one, in Python."""
        names = {**_NAMES, **self._constants, **guard_primitives(), "args": args, "kwargs": kwargs}
        scope = guards.Scope(names, self.labels)
        for guard in self.checks:
            try:
                if not guard.check(scope):
                    return guard.describe(scope, None)
            except Exception as error:
                _miss_after(error)
                return guard.describe(scope, error)
        return "its sizes or numbers call for another program, or a host op's result does"


def _holds_for_all_values(guard: Guard) -> bool:
    if isinstance(guard, guards.HasValue):
        return guard.value is None or type(guard.value) is bool or callable(guard.value)
    if isinstance(guard, guards.Unpack):
        return guard.subject in ("args", "kwargs")
    return not isinstance(guard, guards.Evaluate | guards.Compares)


def _tried(lines: list[str]) -> Iterator[str]:
    for start in range(0, len(lines), _GUARDS_PER_TRY):
        yield "try:"
        yield from indented(lines[start : start + _GUARDS_PER_TRY])
        yield "except Exception as error: return miss_after(error)"


def _reraise(error: BaseException) -> None:
    raise error


def same(left: Any, right: Any) -> bool:
    """Whether no program can tell two immutable values apart. `==` confuses 0, 0.0 and -0.0."""
    if type(left) is not type(right):
        return False
    if isinstance(left, np.generic):
        return bool(left.dtype == right.dtype) and left.tobytes() == right.tobytes()
    if isinstance(left, float):
        return struct.pack("d", left) == struct.pack("d", right)
    if isinstance(left, tuple):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, complex | range | slice | frozenset):
        return repr(left) == repr(right)
    return bool(left == right)


def _complex_warning_raises() -> bool:
    """Give NumPy's warning. If a filter makes it an error, NumPy has to raise it in its place."""
    try:
        text = "Casting complex values to real discards the imaginary part"
        warnings.warn(text, np.exceptions.ComplexWarning, stacklevel=2)
    except np.exceptions.ComplexWarning:
        return True
    return False


def _miss_after(error: Exception) -> Verdict:
    if is_interrupt(error):
        raise error
    return Verdict.MISS


_NAMES = {
    **VERDICTS,
    "UnexpectedResult": UnexpectedResult,
    "RunFailure": RunFailure,
    "DEFAULT": errstate.DEFAULT,
    "acts_on_errors": errstate.acts_on_errors,
    "complex_warning_raises": _complex_warning_raises,
    "errstate": errstate.current,
    "miss_after": _miss_after,
    "reraise": _reraise,
    "same": same,
}
