from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._cli import main
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.io import load_folder, save_model

# Sky, grass, cow, and void. In the order of their hex codes, they get the labels 0, 1 and 2.
COLORS = np.array([[0, 0, 255], [0, 128, 0], [255, 0, 0], [0, 0, 0]], np.uint8)


@pytest.fixture(scope="session")
def scenes():
    X, y = make_scenes(4, grammar="Scene -> sky grass cow", shape=(20, 24), random_state=0)
    y[:, 0] = -1
    return X, y


@pytest.fixture
def farm(tmp_path, monkeypatch, scenes):
    """Work in a folder with farm/images, farm/masks in colour, and model.sspn fitted to them."""
    monkeypatch.chdir(tmp_path)
    X, y = scenes
    for kind, arrays in ("images", X), ("masks", COLORS[y]):
        Path("farm", kind).mkdir(parents=True)
        for name, array in zip("abcd", arrays, strict=True):
            Image.fromarray(array).save(f"farm/{kind}/{name}.png")
    model = SSPNSegmenter(
        "flat", features="raw", classifier=LogisticRegression(), fit_weights=False, random_state=0
    ).fit(X, y)
    save_model(model, "model.sspn", mask_format=load_folder("farm", ignore="black").mask_format)
    return SimpleNamespace(X=X, y=y, model=model, colors=COLORS)


@pytest.fixture
def sspn(capsys):
    """Run a command line, check its exit status, and return what it printed."""

    def sspn(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        # Whether a command compiles depends on which tests ran before it.
        lines = printed.err.splitlines(keepends=True)
        err = "".join(line for line in lines if not line.startswith("Compiling"))
        return SimpleNamespace(out=printed.out, err=err)

    return sspn


@pytest.fixture
def snapshot():
    """Return each visible file's contents and identity, which any rewriting changes."""

    def snapshot(folder="."):
        files = (p for p in Path(folder).rglob("*") if p.is_file() and "/." not in f"/{p}")
        return {
            p.as_posix(): (p.read_bytes(), p.stat().st_ino, p.stat().st_mtime_ns) for p in files
        }

    return snapshot


@pytest.fixture
def refused(sspn, snapshot):
    """Check that a command fails with one line, and changes no file."""

    def refused(line, text, status=1):
        before = snapshot()
        printed = sspn(line, status)
        # What fit found comes before any error in the fit itself.
        (message,) = (s for s in printed.err.splitlines() if not s.startswith(("Found", "  ")))
        assert message.startswith("sspn: error: ")
        assert text in message
        assert (printed.out, snapshot()) == ("", before)

    return refused
