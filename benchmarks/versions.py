"""Run another version of the package beside this one, in a process of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def served(folder: Path, program: str):
    """Run a program with the package in `folder`. Yield a function that trades pickles with it."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    environment = os.environ | threads | {"PYTHONPATH": str(folder.resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as server:

        def ask(*message):
            pickle.dump(message, server.stdin)
            server.stdin.flush()
            return pickle.load(server.stdout)

        yield ask
