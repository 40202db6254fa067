"""Write a file so that it is either whole or absent, and turn bytes into text."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import webencodings

from sklearn_sspn._utils._arrays import StrPath


@contextmanager
def atomic_write(path: StrPath, suffix: str = "") -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    The temporary file is hidden and ends in ``.part`` and then `suffix`, so one that a killed
    process leaves is never taken for an image or a result. Missing folders are made, a link is
    written through, and a replaced file keeps its permissions. A failure to write names `path`.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {os.fspath(path)}: it is not a file. Give a file's name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.part{suffix}")
    try:
        temporary.touch(exist_ok=False)  # unlike mkstemp, this follows the umask
        yield temporary
        _sync(temporary, os.O_RDWR)
        with suppress(OSError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(temporary):
            # NumPy and Pillow report some failed writes without a number or a reason.
            error.strerror = error.strerror or str(error)
            error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that a byte order mark declares. The mark is dropped.

    Anything else raises UnicodeDecodeError, to which the caller adds the name of the file.
    """
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text
