"""The ``sspn`` command."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from joblib import parallel_config

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._arguments import make_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, or 1 after an error, or 130 after Ctrl-C; bad usage exits with 2."""
    console.guard_streams()
    options = make_parser().parse_args(argv)
    try:
        with console.one_line_warnings(), _cluster(options.scheduler):
            status: int = options.run(options)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        console.error("Interrupted. Run the same command again to finish.")
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if options.traceback:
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
    with Client(address), parallel_config(backend="dask"):
        yield
