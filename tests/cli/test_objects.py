import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.naive_bayes import GaussianNB

from benchmarks import shapes
from sklearn_sspn import SSPNInstanceSegmenter
from sklearn_sspn._batch import _results
from sklearn_sspn.io import load_model, save_model
from sklearn_sspn.measure import _finding
from sklearn_sspn.metrics import object_f1

OPTIONS = {"shape": (40, 48), "spacing": (1, 1), "radius": 6, "count": 8}
X, y = shapes.collection(shapes.ellipsoids, 3, 0, **OPTIONS)
X = [(100 * image + 50).astype(np.uint8) for image in X]
NAMES = ["=1+1", "a,é", "b"]
QUICK = "--features raw --no-augment --no-fit-weights --max-pixels 2000"


def write_image(path, image, **metadata):
    tifffile.imwrite(
        path, image, imagej=True, resolution=(2, 2), metadata={"unit": "um"} | metadata
    )


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def fitted():
    options = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False}
    return SSPNInstanceSegmenter(random_state=0, **options).fit(X, y)


@pytest.fixture
def model(tmp_path, monkeypatch, fitted):
    """Work in a folder with cells/images, cells/masks and model.sspn."""
    monkeypatch.chdir(tmp_path)
    for kind in ("images", "masks"):
        Path("cells", kind).mkdir(parents=True)
    for name, image, ids in zip(NAMES, X, y, strict=True):
        write_image(f"cells/images/{name}.tif", image)
        Image.fromarray(ids.astype(np.uint16)).save(f"cells/masks/{name}.png")
    save_model(fitted, "model.sspn")
    return fitted


def test_fit_and_score(model, sspn):
    printed = sspn(f"fit cells --instances -o new.sspn --class-names slide nucleus {QUICK}")
    assert "24 object(s)" in printed.err
    assert "slide Object+" in printed.out
    found = load_model("new.sspn").predict(X)
    scores = json.loads(sspn("score new.sspn cells --json").out)
    assert scores["object_f1"] == object_f1(y, found) > 0.7
    assert (scores["n_true"], scores["n_predicted"]) == (24, sum(ids.max() for ids in found))
    assert "panoptic quality" in sspn("score new.sspn cells").out
    sspn("predict new.sspn cells/images")
    assert {row["class"] for row in rows("predictions/objects.csv")} == {"nucleus"}


def test_masks_keep_the_pixel_size_of_their_images(model, sspn):
    Image.fromarray(X[0]).save("cells/images/plain.png")
    assert "cannot keep" not in sspn("predict model.sspn cells/images").err
    with tifffile.TiffFile("predictions/masks/b.tif") as mask:
        assert (mask.pages[0].resolution, mask.imagej_metadata["unit"]) == ((2, 2), "um")
        assert_array_equal(mask.asarray(), model.predict(X)[2] > 0)
    assert Path("predictions/masks/plain.png").exists()


def test_shapes_with_names_give_kinds(model, sspn):
    Path("drawn").mkdir()
    boxes = {"bright": [(2, 2), (12, 12)], "dim": [(16, 6), (28, 18)]}
    picture = Image.new("L", (32, 24))
    for box, value in zip(boxes.values(), (250, 120), strict=True):
        ImageDraw.Draw(picture).rectangle(box, value)
    picture.save("drawn/a.png")
    drawn = [{"label": k, "points": box, "shape_type": "rectangle"} for k, box in boxes.items()]
    file = {"shapes": drawn, "imagePath": "a.png", "imageHeight": 24, "imageWidth": 32}
    Path("drawn/a.json").write_text(json.dumps(file))
    sspn(f"fit drawn --instances -o new.sspn {QUICK}")
    sspn("predict new.sspn drawn/a.png")
    assert [row["class"] for row in rows("predictions/objects.csv")] == ["bright", "dim"]
    assert json.loads(sspn("score new.sspn drawn --json").out)["object_f1"] == 1


def test_predict_writes_ids_tables_and_outlines(model, sspn):
    sspn("predict model.sspn cells/images")
    found, table = model.predict(X), rows("predictions/objects.csv")
    assert Path("predictions/objects.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,label,")
    for name, image, ids in zip(NAMES, X, found, strict=True):
        assert_array_equal(tifffile.imread(f"predictions/objects/{name}.tif"), ids)
        own = [row for row in table if row["image"] == f"{name}.tif".replace("=", "'=")]
        numbers = [int(row["label"]) for row in own]
        assert numbers == list(range(1, ids.max() + 1))
        assert_allclose([float(row["area"]) for row in own], np.bincount(ids.ravel())[1:] / 4)
        means = [float(row["intensity_mean"]) for row in own]
        assert_allclose(means, ndimage.mean(image, ids, numbers))
        picture = np.array(Image.open(f"predictions/overlays/{name}.png"))[:240:6, :288:6]
        assert (picture[ids == 0] == image[ids == 0, None]).all()
        assert (picture[1:][(ids[1:] > 0) & (ids[1:] != ids[:-1])] == (255, 230, 0)).all()
    assert {row["unit"] for row in table} == {"µm"}
    with tifffile.TiffFile("predictions/objects/b.tif") as file:
        assert file.pages[0].resolution == (2, 2)
    areas = {row["class"]: float(row["area"]) for row in rows("predictions/areas.csv")[-2:]}
    assert areas == {"background": (found[2] == 0).sum() / 4, "object": (found[2] > 0).sum() / 4}


def test_a_resumed_run_gives_the_same_tables(model, sspn, monkeypatch):
    sspn("predict model.sspn cells/images -o whole")
    sspn("predict model.sspn cells/images/b.tif")
    with monkeypatch.context() as patch:
        patch.setattr(_results, "_cell", lambda value: 1 / 0)
        sspn("predict model.sspn cells/images", 1)
    assert {row["image"] for row in rows("predictions/objects.csv")} == {"b.tif"}
    for _ in range(2):
        sspn("predict model.sspn cells/images")
        for name in ("objects.csv", "areas.csv"):
            assert Path("predictions", name).read_bytes() == Path("whole", name).read_bytes()
    write_image("cells/images/b.tif", np.where(y[2] == 1, X[2], X[2][y[2] == 0].min()))
    sspn("predict model.sspn cells/images")
    assert [row["image"] for row in rows("predictions/objects.csv")].count("b.tif") == 1


def test_no_table_of_the_user_is_replaced(model, sspn, refused):
    Path("predictions").mkdir()
    Path("predictions/areas.csv").write_text("mine")
    refused("predict model.sspn cells/images --overwrite", "areas.csv is in the way")
    Path("predictions/areas.csv").unlink()
    sspn("predict model.sspn cells/images")
    Path("predictions/objects.csv").write_text("edited")
    refused("predict model.sspn cells/images", "objects.csv has changed")
    sspn("predict model.sspn cells/images --overwrite --spacing 3 3 --unit mm")
    first = rows("predictions/objects.csv")[0]
    assert (float(first["area"]), first["unit"]) == (9 * (model.predict(X)[0] == 1).sum(), "mm")


def test_a_time_series_is_measured_by_frame(model, sspn):
    write_image("series.tif", np.stack(X), axes="TYX")
    sspn("predict model.sspn series.tif cells/images/b.tif")
    found = model.predict(np.stack(X))
    assert_array_equal(tifffile.imread("predictions/objects/series.tif"), found)
    frames = [row["frame"] for row in rows("predictions/objects.csv")]
    assert [frames.count(key) for key in ("0", "1", "2", "")] == found.max((1, 2))[
        [0, 1, 2, 2]
    ].tolist()


def test_any_model_gives_its_connected_regions(farm, sspn, refused):
    sspn("predict model.sspn farm/images --objects --background 0 1")
    for name, labels in zip("abcd", farm.model.predict(farm.X), strict=True):
        expected = ndimage.label(labels == 2, np.ones((3, 3)))[0]
        assert_array_equal(tifffile.imread(f"predictions/objects/{name}.tif"), expected)
    table = rows("predictions/objects.csv")
    assert {(row["class"], row["unit"]) for row in table} == {("2", "pixel")}
    assert "intensity_mean-2" in table[0]
    assert "No class is taken" in sspn("predict model.sspn farm/images --objects -o other").err
    assert {row["class"] for row in rows("other/objects.csv")} == {"0", "1", "2"}
    refused("predict model.sspn farm/images --objects --background sea", "'sea', which is no class")
    refused("predict model.sspn farm/images --spacing 1 1", "--spacing needs --objects")
    refused("predict model.sspn farm/images --objects --spacing 1", "2 positive numbers")


def assert_windows_change_nothing(sspn, monkeypatch, arguments, names):
    monkeypatch.setattr(_finding, "_PIXELS_PER_READ", 150)
    sspn(f"predict model.sspn {arguments} -o whole")
    sspn(f"predict model.sspn {arguments} -o windows --window 16")
    for name in names:
        a, b = (tifffile.imread(f"{folder}/objects/{name}.tif") for folder in ("whole", "windows"))
        for first, second in zip(*(ids.reshape(-1, *a.shape[-2:]) for ids in (a, b)), strict=True):
            pairs = np.unique([first.ravel(), second.ravel()], axis=1)
            assert pairs.shape[1] == first.max() + 1 == second.max() + 1
        a, b = (Image.open(f"{folder}/overlays/{name}.png") for folder in ("whole", "windows"))
        assert_array_equal(a, b)
    assert rows("whole/areas.csv") == rows("windows/areas.csv")
    a, b = (rows(f"{folder}/objects.csv") for folder in ("whole", "windows"))
    assert list(a[0]) == list(b[0])
    assert [row["label"] for row in a] == [row["label"] for row in b]
    a, b = (sorted(list((row | {"label": 0}).values()) for row in table) for table in (a, b))
    assert a == b


def test_windows_give_the_objects_of_the_whole(model, sspn, monkeypatch):
    write_image("series.tif", np.stack([X[0], X[1].clip(max=70)]), axes="TYX")
    assert_windows_change_nothing(
        sspn, monkeypatch, "series.tif cells/images", ["series", "cells/images/b"]
    )


def test_windows_give_the_connected_regions_of_the_whole(farm, sspn, monkeypatch):
    assert_windows_change_nothing(sspn, monkeypatch, "farm/images --objects --background 0", "abcd")
