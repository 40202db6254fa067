"""Full disks and signals give an error or a clean end: no dead interpreter, and nothing left."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sklearn_sspn._utils import scratch_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it lacks these signals and limits")
ROOT = Path(__file__).parents[1]
SMALL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"


def start(code, folder, **variables):
    (folder / "script.py").write_text(code)
    (folder / "scratch").mkdir()
    variables |= {"TMPDIR": str(folder / "scratch"), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-B", "script.py"]
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )


def test_scratch_space_is_taken_when_it_is_asked_for(tmp_path):
    code = f"""
import multiprocessing
import os
from sklearn_sspn._formats import NpyFile
NpyFile.create("whole.npy", (300, 1000), "u4")
print(os.stat("whole.npy").st_blocks * 512)
{SMALL_DISK}
try:
    NpyFile.create("a.npy", (100, 100), "u1")
except OSError as error:
    print(error)
"""
    taken, message = start(code, tmp_path).communicate()[0].splitlines()
    assert int(taken) >= 1_200_000
    assert "TMPDIR" in message


def test_a_kernel_runs_although_its_cache_cannot_be_written(tmp_path):
    code = f"""
from sklearn_sspn._utils import kernel
{SMALL_DISK}
@kernel()
def double(x):
    return 2 * x
print(double(21))
"""
    child = start(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert child.communicate()[0] == "42\n"
    assert not list((tmp_path / "cache").rglob("*.nbc"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_stopped_program_leaves_no_workers(tmp_path, name):
    code = """
import os, time
from sklearn_sspn._utils import Workers
def work(shared):
    print(os.getpid(), flush=True)
    time.sleep(300)
list(Workers(2).map(work, None, [(), ()], total=2))
"""
    with start(code, tmp_path) as child:
        workers = [psutil.Process(int(child.stdout.readline())) for _ in range(2)]
        child.send_signal(number := getattr(signal, name))
    assert child.returncode == -number
    for _ in range(600):
        if not (alive := [worker for worker in workers if is_alive(worker)]):
            break
        time.sleep(0.1)
    assert not alive
    assert bool(list((tmp_path / "scratch").glob("sspn-*"))) == (name == "SIGKILL")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_a_programs_signal_handler_is_left_as_it_was(handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with scratch_folder() as folder:
            assert handler is signal.SIG_DFL or signal.getsignal(signal.SIGTERM) is handler
        assert signal.getsignal(signal.SIGTERM) is handler
        assert not folder.exists()
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_that_is_stopped_at_once_ends_and_leaves_the_folder():
    with scratch_folder() as folder:
        handler = signal.getsignal(signal.SIGTERM)
        for _ in range(20):
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
            worker.start()
            worker.terminate()
            worker.join()
            assert worker.exitcode == -signal.SIGTERM
        assert folder.exists()
        assert signal.getsignal(signal.SIGTERM) is handler
