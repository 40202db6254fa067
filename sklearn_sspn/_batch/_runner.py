"""Run a job for each of many files, so that one file's error does not stop the others."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba.core import event

from sklearn_sspn._formats import MissingExtraError
from sklearn_sspn._utils import Message, Workers
from sklearn_sspn.grammar import GrammarError

_COMPILING = "Compiling for this machine, which makes the first run slow. Later ones start quickly."


@dataclass(frozen=True)
class FileRunner:
    """Where the jobs run, and who is told about them. The callbacks run in the calling process.

    Attributes
    ----------
    on_note : callable
        Gets a sentence that the user should see.
    on_error : callable or None
        Gets the message of each file that fails. If None, the first error is raised.
    """

    workers: Workers
    on_note: Callable[[str], None]
    on_error: Callable[[str], None] | None = None

    def map(
        self,
        function: Callable[..., Any],
        shared: Any,
        jobs: Iterable[tuple[Any, ...]],
        total: int,
        title: str | None = None,
    ) -> Iterator[Any]:
        """Yield ``function(shared, *job)``, or None if it fails. A job starts with its file."""
        attempt = partial(_attempt, function, self.on_error is None)
        attempts = self.workers.map(attempt, shared, jobs, total=total, title=title)
        for result, problem, caught in attempts:
            for warning in caught:
                warnings.warn(warning, stacklevel=1)
            if problem is not None and self.on_error is not None:
                self.on_error(problem)
            yield result

    def in_turn(self) -> "FileRunner":
        """Return a runner that does one job at a time, in this process."""
        return replace(self, workers=replace(self.workers, n_jobs=1))


def _attempt(
    function: Callable[..., Any], raises: bool, shared: Any, name: str, *arguments: Any
) -> tuple[Any, str | None, list[Warning]]:
    """Return the result, any error, and the warnings, which a worker would otherwise print."""
    result = problem = None
    with warnings.catch_warnings(record=True) as caught, note_compiling():
        try:
            result = function(shared, name, *arguments)
        except Exception as error:
            # A library that is missing for one file is missing for all, unless it is a format's.
            if raises or (isinstance(error, ImportError) and type(error) is not MissingExtraError):
                raise
            problem = error_text(error)
            problem = problem if name in problem else f"{name}: {problem}"
    return result, problem, [_picklable(warning.message) for warning in caught]


def _picklable(warning: Warning | str) -> Warning:
    return warning if isinstance(warning, Compiling) else UserWarning(Message(warning))


def error_text(error: Exception) -> str:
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


class Compiling(UserWarning):
    """Numba is compiling. This is no fault, but as a warning it comes back from workers too."""


class _CompileListener(event.Listener):
    def on_start(self, _: Any) -> None:
        warnings.warn(_COMPILING, Compiling, stacklevel=1)

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def note_compiling() -> Iterator[None]:
    """Warn if Numba compiles. Loading from its cache does not count."""
    with event.install_listener("numba:compile", _CompileListener()):
        yield
