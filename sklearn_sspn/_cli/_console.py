"""What surrounds every command: its messages, its exit status and its cluster.

Each message is one line. Results go to standard output, and all else to standard error.
"""

import atexit
import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from joblib import parallel_config
from tqdm import tqdm

from sklearn_sspn._batch import Compiling, FileRunner, error_text, note_compiling
from sklearn_sspn._cli import _is_interrupt
from sklearn_sspn._utils import Message, Workers, printable, without_collecting

_WORKER_WAIT_SECONDS = 3600  # a batch system may queue the workers for long


def run(options: Namespace, owns_process: bool) -> int:
    """Run the function that has the command's name, in the module of that name."""
    try:
        with without_collecting():
            module = import_module(f"sklearn_sspn._cli._{options.command}")
            if owns_process:
                # The garbage collector need never search the libraries, nor anything at exit.
                gc.freeze()
                atexit.register(gc.freeze)
        with _one_line_warnings(), note_compiling(), _cluster(options.scheduler):
            status: int = getattr(module, options.command)(options)
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as problem:
        if options.traceback or _is_interrupt(problem):
            raise
        error(error_text(problem))
        return 1


def note(text: str) -> None:
    """Write one line, above any progress bar."""
    tqdm.write(printable(text), file=sys.stderr)


def error(text: str) -> None:
    """Report an error."""
    note(f"sspn: error: {text}")


def runner(options: Namespace) -> FileRunner:
    """Return a runner of jobs on files that reports to the console."""
    workers = Workers(options.jobs, int(options.progress))
    return FileRunner(workers, note, None if options.traceback else error)


@contextmanager
def _one_line_warnings() -> Iterator[None]:
    """Show each distinct warning once, without its place in the source."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := Message(message).in_command) not in shown:
            shown.add(text)
            note(text if isinstance(message, Compiling) else f"sspn: warning: {text}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("always", Compiling)
        yield


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as problem:
        raise ImportError("--scheduler needs Dask: pip install 'dask[distributed]'.") from problem
    with Client(address) as client, parallel_config(backend="dask"):
        if not client.nthreads():
            note(f"Waiting for the first worker of {address}.")
            client.wait_for_workers(1, _WORKER_WAIT_SECONDS)
        yield
