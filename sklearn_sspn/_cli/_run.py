"""What surrounds every command: its messages, its exit status and its cluster."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from joblib import parallel_config

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli import _is_interrupt

_WORKER_WAIT_SECONDS = 3600  # a batch system may queue the workers for long


def run(options: Namespace) -> int:
    """Run the function that has the command's name, in the module of that name."""
    try:
        command = getattr(import_module(f"sklearn_sspn._cli._{options.command}"), options.command)
        with console.one_line_warnings(), console.note_compiling(), _cluster(options.scheduler):
            status: int = command(options)
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if options.traceback or _is_interrupt(error):
            raise
        console.error(console.explain(error))
        return 1


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'dask[distributed]'.") from error
    with Client(address) as client, parallel_config(backend="dask"):
        if not client.nthreads():
            console.note(f"Waiting for the first worker of {address}.")
            client.wait_for_workers(1, _WORKER_WAIT_SECONDS)
        yield
