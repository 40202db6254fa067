"""The grammar's one exception, and the wording that its messages share."""

import difflib
import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeAlias

from sklearn_sspn._utils import listing

# A part of a production: "head", the name of a weight, or a position in the body.
Part: TypeAlias = str | int

_CONTEXT = 60  # characters quoted on either side of the caret


class GrammarError(ValueError):
    """A grammar is malformed, or does not fit the classes that it is used with.

    Parameters
    ----------
    message : str
        The cause and the remedy.
    line, column : int, optional
        Where the fault lies, counted in characters from 1.
    text : str, optional
        The line at fault, which is quoted above a caret.
    filename : str, optional
        The file that the line is in.

    Notes
    -----
    Each parameter is also an attribute. The position is None for a grammar that was built from
    objects, and for a fault that lies on no line.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Grammar, GrammarError
    >>> try:
    ...     Grammar.from_text("Scene -> sky land [boundry=2]")
    ... except GrammarError as error:
    ...     print(error)
    line 1, column 20: Unknown weight 'boundry'. Did you mean 'boundary'?
        Scene -> sky land [boundry=2]
                           ^
    """

    def __init__(
        self,
        message: str,
        line: int | None = None,
        column: int | None = None,
        text: str | None = None,
        filename: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.column = column
        self.text = text
        self.filename = filename

    def __str__(self) -> str:
        place = [self.filename] if self.filename else []
        if self.line is not None:
            place.append(f"line {self.line}")
        if self.column is not None:
            place.append(f"column {self.column}")
        summary = f"{', '.join(place)}: {self.message}" if place else self.message
        if not self.text or self.column is None:
            return summary
        return f"{summary}\n{_point_at(self.text, self.column - 1)}"


class Fault(NamedTuple):
    """What is wrong with one part of one production, wherever that was written."""

    message: str
    production: int
    part: Part = "head"


class PartError(GrammarError):
    """Raised by a lone production, so that whoever knows its text can point at ``part``."""

    def __init__(self, message: str, part: Part = "head") -> None:
        super().__init__(message)
        self.part = part


def _point_at(text: str, index: int) -> str:
    start, stop = max(0, index - _CONTEXT), index + _CONTEXT
    before = ("..." if start else "") + _visible(text[start:index])
    after = _visible(text[index:stop]) + ("..." if stop < len(text) else "")
    return f"    {before}{after}\n    {' ' * sum(map(_width, before))}^"


def _visible(text: str) -> str:
    # Control characters in a file must not reach the user's terminal.
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def _width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def shorten(text: str, limit: int = 80) -> str:
    """Cut text that is too long for a message."""
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def name_list(items: Iterable[str], separator: str = ", ") -> str:
    """List symbols or classes, whose names may be of any length."""
    return listing(map(shorten, items), separator, limit=30)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Find the choice that ``word`` most likely misspells, whatever its case."""
    # difflib is quadratic, so both the words and their number are capped.
    folded = {choice[:80].casefold(): choice for choice in islice(choices, 1000)}
    matches = difflib.get_close_matches(word[:80].casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Suggest a spelling, as a sentence to append to a message, or return nothing."""
    match = closest(word, choices)
    return "" if match is None else f" Did you mean {shorten(match)!r}?"
