"""Read and write the text form, versions 1 to 3, which docs/grammar_format.rst defines.

`GrammarSource` reads productions and points at faults in them. The writers come last.
"""

import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from sklearn_sspn._utils import decode_text
from sklearn_sspn.grammar._production import (
    ESCAPES,
    KEYS,
    LABEL_RANGE,
    LABEL_TOO_LARGE,
    LAYOUTS,
    MAX_CONSTITUENTS,
    MAX_PRODUCTIONS,
    PRICES,
    TOO_MANY_CONSTITUENTS,
    TOO_MANY_PRODUCTIONS,
    WEIGHTS,
    ClassName,
    Constituent,
    Fault,
    GrammarError,
    Part,
    PartError,
    Production,
    Repeated,
    Symbol,
    did_you_mean,
    is_bare_name,
    shorten,
    spell_body,
    spell_bracket,
    spell_value,
)

MAX_FILE_BYTES = 64 * 2**20
# A comment that starts like this belongs to the next production, and is printed with it.
KEPT_COMMENT = "#:"

# A BOM counts as a space anywhere, because joining files leaves it in the middle.
_SPACE = re.compile(r"[\s\ufeff]*+(?:#.*)?")
_ARROW = re.compile("->|\u2192")
_WORD = re.compile(r"""(?:(?!->)[^\s\ufeff#|\[\]+=,"'\u2192])++""")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
# Not "#", or the class name C# would silently become C and a comment.
_AFTER_SYMBOL = re.compile(r"[\s\ufeff|\[]|$|->|\u2192")
_INTEGER = re.compile(r"-?[0-9]++")
_WHOLE = re.compile(r"[-+]?[0-9]{1,39}")
_VALUE = re.compile(r"[^\s\ufeff#|,\]]++")
_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")

_HINTS = {
    ",": "Symbols are separated by spaces. Quote a class name that contains a comma.",
    "+": "One '+' goes directly after a symbol, as in 'Cell+'.",
    "=": "Weights go in a bracket, as in '[boundary=2]'.",
    "#": "Put a space before a comment, or quote a class name that contains '#'.",
    "]": "No bracket is open.",
}


class LocatedProduction(NamedTuple):
    """A production, and the line and column of each of its parts."""

    production: Production
    positions: "Positions"


Positions: TypeAlias = dict[Part, tuple[int, int]]


@dataclass(frozen=True)
class GrammarSource:
    """The text that a grammar was read from."""

    text: str
    filename: str | None = None

    def read(self) -> list[LocatedProduction]:
        """Read every production, checking each by itself."""
        result: list[LocatedProduction] = []
        head = None
        comments: list[str] = []
        for number, text in enumerate(self._lines(), start=1):
            line = _Line(text, number, self.filename)
            if line.at_end():
                if (remark := text.lstrip()).startswith(KEPT_COMMENT):
                    comments.append(remark.removeprefix(KEPT_COMMENT))
                continue
            if not line.skip("|"):
                head = line.head()
            elif head is None:
                raise line.error("A line that starts with '|' needs a rule above it.", 0)
            for located in line.alternatives(*head, " ".join(comments) or None):
                if len(result) == MAX_PRODUCTIONS:
                    raise line.error(TOO_MANY_PRODUCTIONS, located.positions[0][1] - 1)
                result.append(located)
            comments.clear()
        if not result:
            raise GrammarError(
                "The grammar has no productions. Write at least one, such as 'Scene -> sky land'.",
                filename=self.filename,
            )
        return result

    def explain(self, fault: Fault) -> GrammarError:
        """Point at a fault. Reading again is cheaper than carrying positions in every copy."""
        positions = self.read()[fault.production].positions
        line, column = positions.get(fault.part, positions[0])  # a fitted weight is not in the text
        return GrammarError(fault.message, line, column, self._lines()[line - 1], self.filename)

    def _lines(self) -> list[str]:
        return self.text.removeprefix("\ufeff").splitlines()


def load(path: str | os.PathLike[str]) -> GrammarSource:
    """Decode a grammar file, never guessing its encoding."""
    filename = os.fsdecode(path)
    with open(filename, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        message = f"A grammar file may hold at most {MAX_FILE_BYTES >> 20} MiB. Check the path."
        raise GrammarError(message, filename=filename)
    try:
        text = decode_text(data)
        # Wider encodings decode without complaint, but leave NULs.
        readable, found, _ = text.partition("\0")
        if not found:
            return GrammarSource(text, filename)
        cause = "There is a NUL character here"
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(error.encoding)
        cause = f"The byte 0x{error.object[error.start]:02x} cannot be decoded"
    lines = (readable.removeprefix("\ufeff") + "?").splitlines()
    message = (
        f"{cause}: the file's encoding is neither UTF-8 nor UTF-16 with a byte order mark, or it "
        "is not text. Save it as plain text in UTF-8."
    )
    raise GrammarError(message, len(lines), len(lines[-1]), lines[-1], filename)


class _Line:
    """A cursor on one line, which rests on the next thing that is neither space nor comment."""

    def __init__(self, text: str, number: int, filename: str | None) -> None:
        self.text = text
        self.number = number
        self.filename = filename
        self.move_to(0)

    def move_to(self, index: int) -> None:
        space = _SPACE.match(self.text, index)
        self.index = space.end() if space else index

    def at_end(self) -> bool:
        return self.index == len(self.text)

    def at(self, *marks: str) -> bool:
        return self.text.startswith(marks, self.index)

    def skip(self, mark: str) -> bool:
        found = self.at(mark)
        if found:
            self.move_to(self.index + len(mark))
        return found

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.index)
        if match is None:
            return ""
        self.move_to(match.end())
        return match[0]

    def position(self) -> tuple[int, int]:
        return self.number, self.index + 1

    def error(self, message: str, index: int | None = None) -> GrammarError:
        column = 1 + (self.index if index is None else index)
        return GrammarError(message, self.number, column, self.text, self.filename)

    def check_visible(self, word: str, start: int) -> None:
        for index, character in enumerate(word, start):
            if not character.isprintable():
                code = f"U+{ord(character):04X}"
                raise self.error(f"Remove the invisible or control character {code}.", index)

    def head(self) -> tuple[str, tuple[int, int]]:
        start, position = self.index, self.position()
        if self.at('"', "'"):
            raise self.error("A quoted token is a class name, so it cannot be a head.")
        name = self.take(_WORD)
        self.check_visible(name, start)
        if not name:
            raise self.error("Expected a head, as in 'Scene -> sky land'.")
        if not self.take(_ARROW):
            raise self.error(
                f"Expected '->' after the head {shorten(name)!r}. A rule is one line, such as "
                "'Scene -> sky land', and a comment starts with '#'."
                + (" To read a file, use Grammar.from_file." if _is_path(self.text) else "")
            )
        try:
            Production(name, (0,))
        except PartError as error:
            raise self.error(error.message, start) from None
        return name, position

    def alternatives(
        self, head: str, head_position: tuple[int, int], comment: str | None
    ) -> Iterator[LocatedProduction]:
        while True:
            positions: Positions = {"head": head_position}
            body = self.body(positions)
            keys = self.bracket(positions) if self.at("[") else {}
            try:
                yield LocatedProduction(Production(head, body, **keys, comment=comment), positions)
            except PartError as error:
                raise self.error(error.message, positions[error.part][1] - 1) from None
            comment = None
            if self.at_end():
                return
            if not self.skip("|"):
                raise self.error(
                    "Expected '|' or the end of the line. An alternative has one bracket, after "
                    "its last symbol."
                )

    def body(self, positions: Positions) -> tuple[Constituent, ...]:
        items: list[Constituent] = []
        while not self.at_end() and not self.at("|", "["):
            if len(items) == MAX_CONSTITUENTS:
                raise self.error(TOO_MANY_CONSTITUENTS)
            positions[len(items)] = self.position()
            symbol, end = self.symbol()
            is_repeated = self.text.startswith("+", end)
            end += is_repeated
            if not _AFTER_SYMBOL.match(self.text, end):
                raise self.unexpected(end)
            items.append(Repeated(symbol) if is_repeated else symbol)
            self.move_to(end)
        if not items:
            raise self.error(
                "Expected a symbol: an alternative cannot be empty. To continue a rule, start the "
                "next line with '|'."
            )
        return tuple(items)

    def symbol(self) -> tuple[Symbol, int]:
        if self.at('"', "'"):
            return self.quoted()
        match = _WORD.match(self.text, self.index)
        if match is None:
            raise self.unexpected(self.index)
        word = match[0]
        if _INTEGER.fullmatch(word):
            # The length comes first because int() refuses thousands of digits.
            if len(word) > 40 or int(word) not in LABEL_RANGE:
                raise self.error(LABEL_TOO_LARGE)
            return int(word), match.end()
        if not is_bare_name(word):
            self.check_visible(word, self.index)
            raise self.error(
                f"{shorten(word)!r} is neither a name nor an integer label. If it is a class name, "
                'put it in straight quotes ("...").'
            )
        return word, match.end()

    def quoted(self) -> tuple[ClassName, int]:
        match = _QUOTED.match(self.text, self.index)
        if match is None:
            raise self.error("This quote is never closed.")

        def unescape(escape: re.Match[str]) -> str:
            digits = escape[1] or escape[2]
            if digits and int(digits, 16) <= sys.maxunicode:
                return chr(int(digits, 16))
            if escape[3] in ESCAPES:
                return ESCAPES[escape[3]]
            message = "Unknown escape. Write a backslash itself as two backslashes."
            raise self.error(message, self.index + 1 + escape.start())

        return ClassName(_ESCAPE.sub(unescape, match[0][1:-1])), match.end()

    def unexpected(self, index: int) -> GrammarError:
        if _ARROW.match(self.text, index):
            return self.error("Unexpected arrow. Start each rule on a line of its own.", index)
        character = self.text[index]
        hint = _HINTS.get(character, "Put a space between symbols, or quote the whole class name.")
        return self.error(f"Unexpected {character!r}. {hint}", index)

    def bracket(self, positions: Positions) -> dict[str, Any]:
        opening = self.index
        self.skip("[")
        keys: dict[str, Any] = {}
        while not self.skip("]"):
            if self.at_end() or self.at("|"):
                raise self.error("This bracket is never closed.", opening)
            if keys and not self.skip(","):
                raise self.error("Expected ',' or ']' after a value.")
            if self.at_end() or self.at("]"):
                continue
            position = self.position()
            name = self.key(keys)
            positions[name] = position
            keys[name] = self.value(name)
        return keys

    def key(self, earlier: dict[str, Any]) -> str:
        start = self.index
        name = self.take(_WORD)
        if not is_bare_name(name):
            raise self.error(
                "Expected a weight's name, as in '[boundary=2.5, cost=0.1]'. Numbers take a "
                "decimal point and no commas.",
                start,
            )
        if name.casefold() in LAYOUTS:
            raise self.error(f"Write this as 'layout={name.casefold()}'.", start)
        if name not in KEYS:
            hint = did_you_mean(name, KEYS) or (
                " The weights are boundary, cost and each, and bias, exception and margin; the "
                "rules are layout, axis and most."
            )
            raise self.error(f"Unknown weight {shorten(name)!r}.{hint}", start)
        if name in earlier:
            raise self.error(f"'{name}' is given twice. Remove one of the two.", start)
        if not self.skip("="):
            raise self.error(f"Expected '=' after '{name}'.")
        return name

    def value(self, name: str) -> float | str | list[float]:
        """Read a value. Production refuses what a hard rule cannot take."""
        if name in WEIGHTS + PRICES:
            return self.weight(name)
        if name == "bias":
            numbers = [self.weight(name)]
            while _NUMBER.match(self.text, self.index):
                numbers.append(self.weight(name))
            return numbers
        value = self.take(_VALUE)
        if name == "layout":
            return value[1:-1] if _QUOTED.fullmatch(value) else value
        return int(value) if _WHOLE.fullmatch(value) else value

    def weight(self, name: str) -> float:
        start = self.index
        value = self.take(_VALUE)
        if not _NUMBER.fullmatch(value):
            raise self.error(
                f"'{name}' must be a finite number such as 2, 0.5 or 1e-3, got {shorten(value)!r}.",
                start,
            )
        return float(value)


def _is_path(line: str) -> bool:
    return re.search(r"[/\\]|\.\w+$", line[-300:]) is not None


_LINE_WIDTH = 88
_MAX_PADDING = 40  # one long name should not push every other line to the right
_MAX_ROWS = 200


def write_text(productions: Sequence[Production]) -> str:
    """Write productions in their order, with arrows and brackets aligned."""
    head_width = _width([production.head for production in productions])
    body_width = _width([spell_body(p) for p in productions if spell_bracket(p)])
    lines = []
    for head, group in groupby(productions, key=lambda production: production.head):
        rows = [(spell_body(p), spell_bracket(p), _comment_lines(p)) for p in group]
        start = f"{head:<{head_width}} -> "
        one_line = start + " | ".join(body for body, _, _ in rows)
        is_plain = not any(row[1] for row in rows) and not any(row[2] for row in rows[1:])
        if len(one_line) <= _LINE_WIDTH and is_plain:
            lines += [*rows[0][2], one_line]
            continue
        for body, bracket, comment in rows:
            lines += [*comment, f"{start}{body:<{body_width}} {bracket}".rstrip()]
            start = f"{'':<{head_width}}  | "
    return "\n".join(lines)


def write_html(productions: Sequence[Production]) -> str:
    """Write a table with a row per production and a column per key that is in use."""
    shown = productions[:_MAX_ROWS]
    names = [n for n in (*KEYS, "comment") if any(getattr(p, n) is not None for p in shown)]
    rows = [_row("th", ["head", "", "body", *names])]
    for production in shown:
        cells = [_code(production.head), "&rarr;", _code(spell_body(production))]
        rows.append(_row("td", cells + [_cell(getattr(production, name)) for name in names]))
    hidden = len(productions) - len(shown)
    footer = f"<p>and {hidden:,} more productions</p>" if hidden else ""
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>{footer}"


def _comment_lines(production: Production) -> list[str]:
    if production.comment is None:
        return []
    width = _LINE_WIDTH - len(KEPT_COMMENT) - 1
    lines = textwrap.wrap(production.comment, width, break_long_words=False, break_on_hyphens=False)
    return [f"{KEPT_COMMENT} {line}" for line in lines]


def _cell(value: float | str | tuple[float, ...] | None) -> str:
    if isinstance(value, str | tuple):
        return _code(spell_value(value))
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _width(texts: list[str]) -> int:
    return max((len(text) for text in texts if len(text) <= _MAX_PADDING), default=1)


def _code(text: str) -> str:
    # Notebooks typeset text between dollar signs as mathematics, except in <code>.
    return f"<code>{escape(text)}</code>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag} align=left>{cell}</{tag}>' for cell in cells)}</tr>"
