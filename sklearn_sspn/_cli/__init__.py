"""The ``sspn`` command.

Nothing slow is imported until the options have been read, so ``--help`` answers at once, and
Ctrl-C is handled from the start.
"""

import io
import os
import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, or 1 after an error, or 130 after Ctrl-C; bad usage exits with 2."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a redirected stream its code page, and files are read as UTF-8.
            encoding = None if stream.isatty() or os.environ.get("PYTHONIOENCODING") else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        from sklearn_sspn._cli._arguments import make_parser

        options = make_parser().parse_args(argv)

        from sklearn_sspn._cli._console import run

        return run(options, owns_process=argv is None)
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        print("sspn: error: Interrupted. Run the same command again to finish.", file=sys.stderr)
        return 130


def _is_interrupt(error: BaseException | None) -> bool:
    # A compiled module that is interrupted while it loads raises another error in its place.
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
