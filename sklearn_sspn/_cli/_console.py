"""Messages, one line each. Results go to standard output, and all else to standard error."""

import io
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from sklearn_sspn.grammar import GrammarError

# The library's remedies name its parameters; here they are options.
_OPTIONS = {
    r"ignore_label=255 to leave it out, or list it in classes": "--ignore 255 to leave it out",
    r"ignore=\['#9b9b9b', 'black'\]": "--ignore '#9b9b9b' black",
    r"`ignore`": "--ignore",
    r"`mask_suffix`": "--mask-suffix",
    r"as `masks`": "after that of the images",
    r"`mask_format`": "the model",
    r"\bsnap=False": "--no-snap",
    r"\bchannel_axis=": "--channel-axis ",
    r"\bcorrect channel_axis": "correct --channel-axis",
    r"\bboundary_factor\b(?=[ \[])": "--boundary-factor",
    r"\btrusted=\[.*\]": "each name to --trust",
}


def guard_streams() -> None:
    """Escape what the terminal's encoding lacks, in place of failing."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def note(text: str) -> None:
    """Write one line, above any progress bar."""
    tqdm.write(_printable(text), file=sys.stderr)


def error(text: str) -> None:
    """Report an error."""
    note(f"sspn: error: {_with_options(text)}")


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Show each distinct warning once, without its place in the source."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := str(message)) not in shown:
            shown.add(text)
            note(f"sspn: warning: {_with_options(text)}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def explain(error: Exception) -> str:
    """Word an exception for someone who sees no traceback."""
    if isinstance(error, GrammarError):
        return str(GrammarError(error.message, error.line, error.column, None, error.filename))
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, BrokenExecutor):
        return "A worker was killed, perhaps for lack of memory. Run again with fewer --jobs."
    if isinstance(error, ValueError | OSError | ImportError | MemoryError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where)"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align a first column of names and further columns of figures."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
    return "\n".join(line.rstrip() for line in lines)


def _with_options(text: str) -> str:
    for parameter, option in _OPTIONS.items():
        text = re.sub(parameter, option, text)
    return text


def _printable(text: str) -> str:
    # Names come from files, and their control characters must not reach the terminal.
    line = re.sub(r"\s*\n\s*", " ", text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
