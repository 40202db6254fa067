"""``sspn predict`` chooses windows for large files, and gives the same results."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from sklearn_sspn._batch import _folder, _writers
from sklearn_sspn._tiling import _windows
from sklearn_sspn.io import save_model
from sklearn_sspn.plot import _overview
from tests.tiling.painting import parser, patches, probabilities

IMAGE = probabilities(patches((90, 300), 3), 3, certainty=4)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_folder, "_MOST_WHOLE_PIXELS", 10_000)
    monkeypatch.setattr(_overview, "_LONGEST_SIDE", 100)
    monkeypatch.setattr(_overview, "_PIXELS_PER_READ", 5000)
    monkeypatch.setattr(_writers, "_MOST_UNTILED_PIXELS", 20_000)
    monkeypatch.setattr(_windows, "_WINDOW_BYTES", 1e6)


def saved(grammar="Scene -> 0 1 2 [boundary=1]", n_axes=2):
    save_model(model := parser(grammar, 3, n_axes), "model.sspn")
    return model


def test_a_large_geotiff_beside_smaller_files(sspn):
    model, image = saved(), IMAGE.copy()
    image[:30, :60] = -9999
    tags = [(33550, "d", 3, (2.0, 2.0, 0.0)), (33922, "d", 6, (0, 0, 0, 500.0, 900.0, 0))]
    Path("in").mkdir()
    options = {
        "tile": (32, 32),
        "photometric": "rgb",
        "extratags": [*tags, (42113, "s", 0, "-9999")],
    }
    tifffile.imwrite("in/large.tif", image, **options)
    np.save("in/medium.npy", IMAGE[:40])
    np.save("in/small.npy", IMAGE[:20])
    printed = sspn("predict model.sspn in --progress").err
    assert "3 predicted" in printed
    assert "Parsing: 100%" in printed
    assert "3/3" in printed.split("Parsing: 100%")[1]

    whole = model.predict(["in/large.tif"])[0]
    with tifffile.TiffFile("predictions/masks/large.tif") as tiff:
        page = tiff.pages[0]
        assert page.is_tiled
        assert page.tags[33922].value[3:5] == (500, 900)
        assert (page.asarray() == whole.astype(int).filled(page.nodata)).mean() >= 0.999
    medium = np.asarray(Image.open("predictions/masks/medium.png"))
    assert (medium == model.predict([IMAGE[:40]])[0]).mean() >= 0.999
    overlay = np.asarray(Image.open("predictions/overlays/large.png"))[:30, :100]
    assert (overlay.any(axis=-1) == ~whole.mask[::3, ::3]).mean() > 0.99
    assert "3 already done" in sspn("predict model.sspn in").err


@pytest.mark.parametrize("n_axes", [2, 3])
def test_a_zarr_volume_or_stack(sspn, n_axes):
    zarr = pytest.importorskip("zarr")
    model, volume = saved(n_axes=n_axes), probabilities(patches((5, 70, 80), 3), 3, certainty=4)
    zarr.create_array("a.zarr", data=volume, dimension_names=list("zyxc"))
    sspn("predict model.sspn a.zarr")
    expected = model.predict(volume if n_axes == 2 else volume[None]).reshape(5, 70, 80)
    assert (tifffile.imread("predictions/masks/a.tif") == expected).mean() >= 0.999
    # Three frames or planes are enlarged 4 times, and lie 12 pixels apart.
    assert Image.open("predictions/overlays/a.png").width == 4 * (240, 230)[n_axes - 2] + 24


@pytest.mark.parametrize(
    ("grammar", "flag", "remedy"),
    [("Scene -> 0 1 2+ [most=1]", "", "Pass --relax"), ("flat", "--parses", "The parses need")],
)
def test_what_windows_cannot_give(sspn, monkeypatch, grammar, flag, remedy):
    saved(grammar)
    np.save("a.npy", IMAGE)
    assert "is done whole" in sspn(f"predict model.sspn a.npy {flag}").err
    shutil.rmtree("predictions")
    monkeypatch.setattr(_folder, "available_memory", lambda: 0)
    assert remedy in sspn(f"predict model.sspn a.npy {flag}", 1).err
    assert not list(Path("predictions").glob("masks/*"))
    sspn("predict model.sspn a.npy --relax")
    assert (tifffile.imread("predictions/masks/a.tif") == IMAGE.argmax(axis=-1)).mean() > 0.9
