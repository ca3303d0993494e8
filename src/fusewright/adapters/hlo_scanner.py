"""The lexical level of HLO text: gaps, comments, strings, brackets and line numbers.

The parser asks for what it expects next, and whatever it does not care about is skipped by matching
brackets. Every pattern is anchored and has one way to match, so reading is linear on any text.
"""

import re
from bisect import bisect_left

from fusewright.adapters.model import ModelError

_GAP = re.compile(r"\s*(?:(?://[^\n]*|/\*.*?\*/)\s*)*", re.DOTALL)
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"', re.DOTALL)
_NOTABLE = re.compile(r'[][(){}"]|/[/*]')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# A few values have a space in them: `f32[] 0.5`, `f32[2] {1, 2}`, `mesh['x'=2] {'x'}`.
_BARE = re.compile(r'[^][(){}",\s/]+|/(?![/*])|(?<=[])}]) +(?=\{)|(?<=\[\]) (?=[-\w(])')
_WORD = re.compile(r"\S{1,30}")


class Scanner:
    """A position in `text`, which is never inside whitespace or a comment."""

    __slots__ = ("_group_ends", "_line_ends", "file", "position", "text")

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self._line_ends = [match.start() for match in re.finditer("\n", text)]
        # Lets a computation within another be skipped at first and read later, in linear time.
        self._group_ends: dict[int, int] = {}
        self.move_to(0)

    def move_to(self, position: int) -> None:
        self.position = self._after_gap(position)

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    @property
    def line(self) -> int:
        return self._line_of(self.position)

    def sees(self, symbol: str | tuple[str, ...]) -> bool:
        return self.text.startswith(symbol, self.position)

    def accept(self, symbol: str) -> bool:
        """Move past `symbol` if it comes next."""
        if found := self.text.startswith(symbol, self.position):
            self.move_to(self.position + len(symbol))
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.unexpected(repr(symbol))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past `pattern` if it comes next."""
        if found := pattern.match(self.text, self.position):
            self.move_to(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.match(pattern):
            return found
        raise self.unexpected(what)

    def skip_group(self) -> None:
        """Move past the bracket that comes next, and all up to its partner."""
        self.move_to(self._after_group(self.position))

    def take_value(self) -> str:
        """The text of an attribute's value: words, strings and groups with nothing between."""
        start = end = self.position
        while True:
            if self.text.startswith('"', end):
                end = self._after_string(end)
            elif self.text.startswith(("(", "[", "{"), end):
                end = self._after_group(end)
            elif bare := _BARE.match(self.text, end):
                end = bare.end()
            else:
                break
        if end == start:
            raise self.unexpected("a value")
        self.move_to(end)
        return self.text[start:end]

    def error(self, problem: str, position: int | None = None) -> ModelError:
        line = self._line_of(self.position if position is None else position)
        return error_at(self.file, line, problem)

    def unexpected(self, what: str) -> ModelError:
        if word := _WORD.match(self.text, self.position):
            return self.error(f"expected {what}, found {word[0]!r}")
        return self.error(f"expected {what}, but the text ends", len(self.text.rstrip()))

    def _line_of(self, position: int) -> int:
        return bisect_left(self._line_ends, position) + 1

    def _after_gap(self, position: int) -> int:
        gap = _GAP.match(self.text, position)
        assert gap is not None
        if self.text.startswith("/*", end := gap.end()):
            raise self.error("this comment is never closed", end)
        return end

    def _after_string(self, position: int) -> int:
        if string := _STRING.match(self.text, position):
            return string.end()
        raise self.error("this string is never closed", position)

    def _after_group(self, start: int) -> int:
        if start in self._group_ends:
            return self._group_ends[start]
        text, opened, position = self.text, [start], start + 1
        while opened:
            notable = _NOTABLE.search(text, position)
            if notable is None:
                raise self.error(f"this {text[opened[-1]]!r} is never closed", opened[-1])
            symbol, (place, position) = notable[0], notable.span()
            if symbol in _CLOSERS:
                opened.append(place)
            elif symbol == '"':
                position = self._after_string(place)
            elif symbol[0] == "/":
                position = self._after_gap(place)
            elif symbol == _CLOSERS[text[opened[-1]]]:
                self._group_ends[opened.pop()] = position
            else:
                raise self.error(f"this {text[opened[-1]]!r} is closed by {symbol!r}", opened[-1])
        return position


def place_of(file: str, line: int) -> str:
    return f"{file}, line {line}"


def error_at(file: str, line: int, problem: str) -> ModelError:
    return ModelError(f"{place_of(file, line)}: {problem}")
