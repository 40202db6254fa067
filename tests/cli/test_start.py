"""Starting the command: at once, interruptibly, and with a word about compiling."""

import pickle
import subprocess
import sys

import numba
import pytest

import sklearn_sspn
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._cli import main
from sklearn_sspn.inference._internal import METHODS
from sklearn_sspn.learning._internal import OBJECTIVES

# Does something when NumPy is first imported, then runs the command.
AT_NUMPY = """
import sys
class Finder:
    def find_spec(self, name, *_):
        if name == "numpy":
            {}
sys.meta_path.insert(0, Finder())
from sklearn_sspn._cli import main
sys.exit(main(sys.argv[1:]))
"""


def run(action, line):
    command = [sys.executable, "-c", AT_NUMPY.format(action), *line.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("line", ["--help", "fit --help", "--version"])
def test_help_loads_no_numerical_library(line):
    done = run("sys.exit(9)", line)
    assert (done.returncode, done.stderr) == (0, "")
    assert "sspn" in done.stdout


@pytest.mark.parametrize(
    "action",
    [
        "raise KeyboardInterrupt",
        "exec('try: raise KeyboardInterrupt\\nfinally: raise ImportError(1)')",
    ],
)
def test_ctrl_c_while_libraries_load(action):
    done = run(action, "fit nowhere")
    assert done.returncode == 130
    assert done.stderr.startswith("sspn: error: Interrupted")


def test_the_help_offers_the_librarys_choices(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    text = capsys.readouterr().out
    for choices in METHODS, OBJECTIVES:
        assert f"{{{','.join(choices)}}}" in text


def test_names_at_the_root():
    for name in sklearn_sspn.__all__:
        assert name in dir(sklearn_sspn)
        assert pickle.loads(pickle.dumps(getattr(sklearn_sspn, name))).__name__ == name
    assert not hasattr(sklearn_sspn, "Segmenter")


def test_compiling_is_noted_once_and_only_when_it_happens(farm, capsys, monkeypatch):
    kernels = numba.njit(lambda: 1), numba.njit(lambda: 2)
    fit = SSPNSegmenter.fit

    def fit_with_kernels(self, X, y, **options):
        assert [kernel() for kernel in kernels] == [1, 2]
        return fit(self, X, y, **options)

    monkeypatch.setattr(SSPNSegmenter, "fit", fit_with_kernels)
    line = "fit farm --overwrite --grammar flat --features raw --max-pixels 500 --no-fit-weights"
    for expected in 1, 0:
        assert main(line.split()) == 0
        lines = capsys.readouterr().err.splitlines()
        assert sum(line.startswith("Compiling") for line in lines) == expected
