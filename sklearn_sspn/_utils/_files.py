"""Write files that are either whole or absent, keep scratch files, and turn bytes into text."""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import webencodings

from sklearn_sspn._utils._arrays import StrPath

# What a scheduler, `docker stop` or a closed terminal sends. By default these skip all cleaning up.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_scratch_folders: set[str] = set()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder that is removed even if the process is told to stop."""
    with tempfile.TemporaryDirectory(prefix="sspn-", ignore_cleanup_errors=True) as folder:
        _scratch_folders.add(folder)
        _update_handlers()
        try:
            yield Path(os.path.abspath(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            _scratch_folders.discard(folder)
            _update_handlers()


def _update_handlers(is_forking: bool = False) -> None:
    """Handle the stop signals while there are scratch folders, unless the program does so."""
    old: Any = signal.SIG_DFL
    new: Any = _clean_up_and_stop
    if is_forking or not _scratch_folders:
        old, new = new, old
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _forget_scratch_folders() -> None:
    _scratch_folders.clear()
    _update_handlers()


# A forked worker must not inherit the handler: it could miss an early signal, and never end.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _update_handlers(is_forking=True),
        after_in_parent=_update_handlers,
        after_in_child=_forget_scratch_folders,
    )


def _clean_up_and_stop(number: int, frame: Any) -> None:
    for folder in list(_scratch_folders):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container is not ended by a signal's default action.
    os._exit(128 + number)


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
