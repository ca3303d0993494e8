"""Random loop programs: a function, and the calls that are made of it."""

import ast
import random
import re
from dataclasses import dataclass, field, replace

from tests.fuzz.loops import verdict
from tests.fuzz.loops.arguments import ORDINARY, random_calls
from tests.fuzz.loops.metering import Meter, Unbounded
from tests.fuzz.loops.shrinking import simpler_sources
from tests.fuzz.loops.writing import names_in, random_source

_MOST_TRIPS, _MOST_TRIPS_OF_A_SWEEP = 5000, 150_000

# Sorts of sweep, with the ranges of `size`, `width` and `n` at which threads and lanes pay.
_SWEEPS = [
    *[("line", ((10_000, 40_000), (2, 2), (6, 9)))] * 4,
    *[("plane", ((100, 200), (100, 200), (6, 9)))] * 2,
    ("steps", ((2000, 5000), (2, 2), (6, 9))),
    ("slices", ((20_000, 200_000), (2, 2), (6, 20))),
    ("planes", ((150, 400), (150, 400), (6, 20))),
]


@dataclass(frozen=True)
class Program:
    text: str
    calls: tuple[str, ...]
    most_trips: int = _MOST_TRIPS
    tried: int = field(default=0, compare=False)  # Edits before this one have just been in vain.

    def source(self):
        calls = (f"# Call {at}: {'; '.join(c.splitlines())}" for at, c in enumerate(self.calls))
        return "\n".join([self.text, *calls])

    def script(self, title):
        calls = "".join(f'    """\n{call}\n""",\n' for call in self.calls)
        lines = [f"# {line}" for line in title.splitlines()]
        lines += ["from tests.fuzz.loops.verdict import check", "", f'SOURCE = """\\\n{self.text}']
        return "\n".join([*lines, '"""', f"CALLS = [\n{calls}]", "check(SOURCE, CALLS)", ""])

    def check(self, jit):
        return verdict.check(self.text, self.calls, jit)

    def simplifications(self):
        edits = list(enumerate(self._edits()))
        for at, each in edits[self.tried :] + edits[: self.tried]:
            if each._is_sound():
                yield replace(each, tried=at)

    def _edits(self):
        if len(self.calls) > 1:
            yield from (replace(self, calls=(call,)) for call in self.calls)
            for at in reversed(range(len(self.calls))):
                yield replace(self, calls=self.calls[:at] + self.calls[at + 1 :])
        for text in simpler_sources(self.text):
            yield replace(self, text=text, calls=tuple(_needed(x, text) for x in self.calls))
        for at, call in enumerate(self.calls):
            for match in re.finditer(r"^(?:size|width|n) = (\d+)$", call, re.MULTILINE):
                for number in sorted({6, int(match[1]) // 2}):
                    if 6 <= number < int(match[1]):
                        smaller = f"{call[: match.start(1)]}{number}{call[match.end() :]}"
                        yield replace(
                            self, calls=(*self.calls[:at], smaller, *self.calls[at + 1 :])
                        )

    def _is_sound(self):
        """An edit can break the syntax, or take away what ended a loop or bound a name."""
        try:
            meter = Meter(self.text, self.most_trips)
            return all(type(meter.measure(call)[1]) is not NameError for call in self.calls)
        except (Unbounded, SyntaxError, KeyError, NameError):
            return False


def random_program(seed):
    rng = random.Random(seed)
    sort, ranges = rng.choice(_SWEEPS) if seed % 8 == 7 else ("function", ORDINARY)
    must_raise, is_free = rng.random() < 0.12, rng.random() < 0.05  # In the first call.
    while True:
        text = random_source(rng, sort)
        statements = sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(text)))
        if (
            not (3 if sort == "function" else 2) <= statements - 2 <= 12
        ):  # Besides the `def` and the `return`.
            continue
        calls = [_needed(_lines(values), text) for values in random_calls(rng, ranges)]
        if sort != "function":  # Its trips follow from the sizes, and its integers do not grow.
            return Program(text, tuple(calls), _MOST_TRIPS_OF_A_SWEEP)
        meter, kept = Meter(text, _MOST_TRIPS), []
        for call in calls:
            try:
                trips, error = meter.measure(call)
            except Unbounded:
                continue
            if not kept and not is_free and (trips <= 6 or (error is not None) != must_raise):
                break
            kept.append(call)
        if len(kept) > 3:
            return Program(text, tuple(kept))


def _lines(values):
    return "\n".join(f"{name} = {value}" for name, value in values.items())


def _needed(call, text):
    """The lines of a call that `text` depends on."""
    names, kept = set(names_in(text)), []
    for line in reversed(call.splitlines()):
        target, _, value = line.partition(" = ")
        if target.partition(".")[0] in names:
            names.update(re.findall(r"(?<!')\b\w+", value))
            kept.insert(0, line)
    return "\n".join(kept)
