"""Messages, one line each. Results go to standard output, and all else to standard error."""

import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

from numba.core import event
from tqdm import tqdm

from sklearn_sspn._utils import Message, printable
from sklearn_sspn.grammar import GrammarError

_COMPILING = "Compiling for this machine, which makes the first run slow. Later ones start quickly."


def note(text: str) -> None:
    """Write one line, above any progress bar."""
    tqdm.write(printable(text), file=sys.stderr)


def error(text: str) -> None:
    """Report an error."""
    note(f"sspn: error: {text}")


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Show each distinct warning once, without its place in the source."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := Message(message).in_command) not in shown:
            shown.add(text)
            note(text if isinstance(message, _Compiling) else f"sspn: warning: {text}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("always", _Compiling)
        yield


class _Compiling(UserWarning):
    """Not a fault, but as a warning it reaches the console from workers too, and is shown once."""


class _CompileListener(event.Listener):
    def on_start(self, _: Any) -> None:
        warnings.warn(_COMPILING, _Compiling, stacklevel=1)

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def note_compiling() -> Iterator[None]:
    """Say so if Numba compiles. Loading from its cache does not count."""
    with event.install_listener("numba:compile", _CompileListener()):
        yield


def portable(warning: Warning | str) -> Warning:
    """Return a warning that can be sent from a worker, whichever library gave it."""
    return warning if isinstance(warning, _Compiling) else UserWarning(Message(warning))


def explain(error: Exception) -> str:
    """Word an exception for someone who sees no traceback."""
    if isinstance(error, GrammarError):
        return str(GrammarError(error.message, error.line, error.column, None, error.filename))
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, BrokenExecutor):
        return "A worker was killed, perhaps for lack of memory. Run again with fewer --jobs."
    if isinstance(error, ValueError | OSError | ImportError | MemoryError) and str(error):
        return Message(error).in_command
    return f"{type(error).__name__}: {error} (--traceback shows where)"
