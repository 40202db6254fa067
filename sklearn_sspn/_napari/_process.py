"""Run work in other processes, since importing, compiling and cutting would stall the window."""

import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from sklearn_sspn._batch import error_text
from sklearn_sspn._utils import Message, without_collecting

# Unlike multiprocessing, this does not run the user's script again.
_START = "from sklearn_sspn._napari._process import main; main()"


class Process:
    """Runs ``function(channel, *arguments)``, of `_worker`, and ends with its parent.

    `receive` gets its messages in another thread, and last of all ``("ended", status)``.
    """

    def __init__(self, receive: Callable[..., None], function: str, *arguments: Any) -> None:
        paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **paths},
            start_new_session=True,  # Ctrl-C is for the parent
        )
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._receive = receive
        self.send(function, *arguments)
        for target in self._write, self._read:
            threading.Thread(target=target, daemon=True).start()

    def send(self, *message: Any) -> None:
        """Send a message, without waiting for it to be read."""
        self._outbox.put(message)

    def stop(self) -> None:
        """End the process, and drop its further messages. It writes files whole or not at all."""
        self._receive = lambda *_: None
        self._process.terminate()

    def _write(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                _dump(message, pipe)

    def _read(self) -> None:
        assert self._process.stdout is not None
        with suppress(EOFError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                message = pickle.load(pipe)
                self._receive(*message)
        self._outbox.put(None)
        status = self._process.wait()
        self._receive("ended", status)


def _dump(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


class Channel:
    """The other end of a `Process`. Messages gather in `inbox` while work goes on."""

    def __init__(self) -> None:
        # Whatever a library prints must not get among the messages.
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, *message: Any) -> None:
        """Send a message."""
        try:
            _dump(message, self._pipe)
        except OSError:  # the parent has gone
            os._exit(1)

    def _read(self) -> None:
        try:
            with os.fdopen(os.dup(0), "rb") as pipe:
                while True:
                    self.inbox.put(pickle.load(pipe))
        finally:
            os._exit(1)


def main() -> None:
    """Run the function that the parent names."""
    channel = Channel()
    with without_collecting():
        from sklearn_sspn._napari import _worker
    function, *arguments = channel.inbox.get()
    warnings.showwarning = lambda text, *_, **__: channel.send("note", Message(text).in_command)
    try:
        getattr(_worker, function)(channel, *arguments)
    except Exception as error:
        channel.send("error", error_text(error))
    os._exit(0)  # without waiting for the thread that reads
