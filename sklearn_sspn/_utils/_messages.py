"""The wording of errors and warnings: short, and right both in Python and on the command line."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """Part of a remedy, as it is typed in Python and on the command line."""

    in_python: str
    in_command: str


class Message(str):
    """Text for an error or a warning that also knows its wording on the command line.

    The parts are joined. Each is text, an `Option`, another message, or an error or a warning.

    >>> error = ValueError(Message("Pass ", Option("snap=False", "--no-snap"), "."))
    >>> str(error), Message(error).in_command
    ('Pass snap=False.', 'Pass --no-snap.')
    """

    in_command: str

    def __new__(cls, *parts: Any) -> Self:
        """Join the parts, in both wordings."""
        wordings = [_wordings(part) for part in parts]
        message = super().__new__(cls, "".join(wording.in_python for wording in wordings))
        message.in_command = "".join(wording.in_command for wording in wordings)
        return message


def _wordings(part: Any) -> Option:
    if isinstance(part, Exception) and len(part.args) == 1 and isinstance(part.args[0], Message):
        part = part.args[0]
    if isinstance(part, Option):
        return part
    return Option(str(part), part.in_command if isinstance(part, Message) else str(part))


def listing(items: Iterable[object], separator: str = ", ", limit: int = 10) -> Message:
    """Join the first few items, and count the rest."""
    every = list(items)
    rest = [f"and {len(every) - limit} more"] if len(every) > limit else []
    return Message(*[part for item in every[:limit] + rest for part in (separator, item)][1:])


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align a first column of names and further columns of figures."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
    return "\n".join(line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Return one line. Names come from files, whose control characters must not get through."""
    line = re.sub(r"\s*\n\s*", " ", text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
