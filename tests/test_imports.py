"""Each way in leaves the slow libraries that it does not need unimported."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from PIL import Image

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._utils import _numba
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.io import save_model

SELDOM = {"dask", "distributed", "matplotlib", "napari", "skops", "torch", "transformers", "zarr"}
COMMAND = "from sklearn_sspn._cli import main\nassert main({!r}.split()) == 0"

# What the window does, without the window: it opens an image, shows a result, and opens a model.
PAINTING = """
import queue
from pathlib import Path
import sklearn_sspn._cli._console, sklearn_sspn._cli._label
from sklearn_sspn._napari._process import Process
from sklearn_sspn._napari._session import Session
from sklearn_sspn._napari._store import Store

messages = queue.SimpleQueue()
def receive(*message):
    messages.put(message)
def wait(kind):
    while (message := messages.get(timeout=600))[0] != kind:
        assert message[0] not in ("error", "unopened", "ended"), message
    return message[1:]

session = Session(Store.open(Path("images")), receive)
session.open(0)
(page,) = wait("opened")
wait("ready")
page.strokes[4:20, 2:6], page.strokes[4:20, -6:-2] = 1, 2
session.ask(page, (slice(0, 24), slice(0, 32)), False)
_, (labels, _), problem = wait("result")
assert (labels[:, :12] == 0).all() and (labels[:, 20:] == 1).all(), problem
Process(receive, "open_model", Path("model.sspn"))
assert wait("model")[0] == Path("model.sspn")
session.close()
"""


def imported(code, folder):
    code += "\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Return a folder with a default model, and an image whose right half is bright."""
    folder = tmp_path_factory.mktemp("imports")
    X, y = make_scenes(3, shape=(24, 32), random_state=0)
    model = SSPNSegmenter("flat", fit_weights=False, max_pixels=500, random_state=0).fit(X, y)
    save_model(model, folder / "model.sspn")
    image = np.random.default_rng(0).integers(0, 40, (24, 32, 3), np.uint8)
    image[:, 16:] += 150
    (folder / "images").mkdir()
    Image.fromarray(image).save(folder / "images" / "a.png")
    return folder


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("import sklearn_sspn", {"numpy"}),
        ("from sklearn_sspn import Grammar, infer_sspn", {"numba", "sklearn"}),
        ("from sklearn_sspn.io import read_image", {"numba", "sklearn"}),
        ("from sklearn_sspn import SSPNSegmenter", {"sklearn.cluster", "sklearn.metrics"}),
    ],
)
def test_importing(tmp_path, code, unused):
    assert not imported(code, tmp_path) & (SELDOM | unused)


def test_predicting(folder):
    imported(COMMAND.format("predict model.sspn images -o first"), folder)  # which may compile
    later = imported(COMMAND.format("predict model.sspn images -o later"), folder)
    assert (folder / "later" / "overlays" / "a.png").exists()
    assert not later & (SELDOM | {"sklearn.cluster", "sklearn.metrics"})
    # Only Numba's compiler needs its linear algebra.
    if numba.version_info.short == _numba._TESTED:
        assert "numba.np.linalg" not in later


def test_the_windows_process_neither_learns_nor_compiles(folder):
    assert not imported(PAINTING, folder) & (SELDOM | {"sklearn", "sklearn_sspn._utils._numba"})
