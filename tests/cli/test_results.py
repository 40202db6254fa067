"""Outlines, tracks, units, the background and names in the results of ``sspn predict``."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._formats import read_header
from sklearn_sspn.io import load_folder, read_image, save_model
from sklearn_sspn.measure import _finding
from sklearn_sspn.metrics import dice_score, surface_distance

rasterio, roifile = pytest.importorskip("rasterio"), pytest.importorskip("roifile")
NAMES = {0: "slide", 1: '=1+1 <é> &amp; "細"'}


def drifting(n_frames=4, step=2):
    """Return images of discs that drift across each other's rows, and their ids."""
    rows, columns = np.indices((48, 64))
    starts, moves = np.array([(10, 10), (16, 32), (36, 52)]), np.array([(1, 0), (-1, 0), (0, -1)])
    places = (starts + step * t * moves for t in range(n_frames))
    ids = np.array(
        [np.select([np.hypot(rows - y, columns - x) < 6 for y, x in p], [1, 2, 3]) for p in places]
    )
    return (np.random.default_rng(0).integers(20, 40, ids.shape) + 150 * (ids > 0)).astype(
        "u1"
    ), ids


X, IDS = drifting()


def save(X, y, grammar="flat", **options):
    options = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False} | options
    save_model(SSPNSegmenter(grammar, random_state=0, **options).fit(X, y), "model.sspn")


def rows(path="predictions/objects.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def outlines(path="predictions/outlines/a.geojson"):
    return [feature["properties"] for feature in json.loads(Path(path).read_text())["features"]]


@pytest.fixture(autouse=True)
def discs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(X, 1 * (IDS > 0), class_names=NAMES)
    Path("images").mkdir()
    tifffile.imwrite("images/a.tif", X[0])


def test_outlines_are_resumed_and_never_replace_an_edit(sspn, snapshot):
    line = "predict model.sspn images --outlines geojson imagej"
    assert "is class slide" in sspn(line).err
    assert [(p["objectType"], p["class"]) for p in outlines()] == [("annotation", NAMES[1])] * 3
    before = snapshot()
    assert "1 already done" in sspn(line).err
    assert snapshot() == before
    Path("predictions/outlines/a.zip").unlink()
    sspn(line)
    assert (
        Path("predictions/outlines/a.zip").read_bytes() == before["predictions/outlines/a.zip"][0]
    )
    sspn("predict model.sspn images --objects")
    sspn(f"{line} --objects")
    assert [p["object_id"] for p in outlines()] == [1, 2, 3]
    assert [row["class"] for row in rows()] == [f"'{NAMES[1]}"] * 3
    Path("predictions/outlines/a.geojson").write_text("edited")
    assert "a.geojson has changed" in sspn(line, 1).err
    assert Path("predictions/outlines/a.geojson").read_text() == "edited"
    Path("other/.sspn").mkdir(parents=True)
    Path("other/outlines").mkdir()
    Path("other/outlines/a.zip").write_text("mine")
    assert "a.zip is in the way" in sspn(f"{line} -o other --overwrite", 1).err


@pytest.mark.parametrize("suffix", [".geojson", ".zip"])
def test_outlines_can_be_trained_on(suffix, sspn):
    sspn("predict model.sspn images --outlines geojson imagej")
    data = load_folder("images", "predictions/outlines", mask_suffix=suffix)
    assert_array_equal(data.masks[0], IDS[0] > 0)
    assert data.mask_format.class_names[1] == NAMES[1]


def test_what_cannot_be_done_is_refused_before_any_work(refused, monkeypatch):
    refused("predict model.sspn images --background 0", "needs --objects or --outlines")
    refused("predict model.sspn images --ring -1", "positive width")
    monkeypatch.setitem(sys.modules, "roifile", None)
    refused("predict model.sspn images --outlines imagej", "pip install roifile")


@pytest.mark.parametrize("window", ["", "--window 16"])
def test_tracked_ids_are_those_of_the_map_the_table_and_the_outlines(window, sspn, refused):
    metadata = {"axes": "TYX", "finterval": 1.5, "tunit": "min", "unit": "um"}
    tifffile.imwrite("images/a.tif", X, imagej=True, resolution=(2, 4), metadata=metadata)
    sspn(f"predict model.sspn images --track --outlines geojson imagej {window}")
    ids, table = tifffile.imread("predictions/objects/a.tif"), rows()
    assert np.unique([ids.ravel(), IDS.ravel()], axis=1).shape[1] == 4
    for row in table:
        centre = np.argwhere(ids[int(row["frame"])] == int(row["label"])).mean(axis=0)
        assert_allclose([float(row["centroid-0"]), float(row["centroid-1"])], centre * (0.25, 0.5))
        assert (float(row["time_s"]), row["area_unit"]) == (90 * int(row["frame"]), "µm²")
    pairs = sorted((int(row["frame"]), int(row["label"])) for row in table)
    assert [(p["t"], p["object_id"]) for p in outlines()] == pairs
    selections = roifile.roiread("predictions/outlines/a.zip")
    assert [(roi.position - 1, int(roi.name.split("-")[1])) for roi in selections] == pairs
    refused(f"predict model.sspn images --objects {window}", "other options")


def test_slices_are_tracked_through_time(sspn):
    metadata = {"axes": "TZYX", "spacing": 3, "unit": "um"}
    movie = np.stack([X, X[:, ::-1]], axis=1)
    tifffile.imwrite("images/a.tif", movie, imagej=True, resolution=(1, 1), metadata=metadata)
    sspn("predict model.sspn images --track")
    assert len({(row["label"], row["slice"]) for row in rows()}) == 6
    assert {(row["slice"], row["depth"]) for row in rows()} == {("0", "0"), ("1", "3")}


def test_all_channels_are_measured_by_name_and_windows_agree(sspn, monkeypatch):
    stained = np.stack([X, np.broadcast_to(np.arange(64, dtype="u1"), X.shape)], axis=-1)
    save(stained, 1 * (IDS > 0), channels=[0])
    with tifffile.TiffWriter("plate.ome.tif") as file:
        for name, image in zip(("A1", "B2"), stained, strict=False):
            metadata = {"axes": "CYX", "Name": name, "Channel": {"Name": ["DAPI", "=cmd"]}}
            metadata["Plane"] = {"PositionX": [7.5] * 2, "PositionY": [2] * 2}
            file.write(np.moveaxis(image, -1, 0), photometric="minisblack", metadata=metadata)
    monkeypatch.setattr(_finding, "_PIXELS_PER_READ", 150)
    line = "predict model.sspn plate.ome.tif --feret --ring 7"
    sspn(line)
    sspn(f"{line} --window 16 -o windows")
    table = rows()
    assert table == rows("windows/objects.csv")
    assert [float(row["intensity_mean-=cmd"]) for row in table[:3]] == [10, 32, 52]
    assert [row["position"] for row in table] == ["A1"] * 3 + ["B2"] * 3
    assert {"feret_diameter_max", "ring_intensity_mean-DAPI", "stage_x"} <= table[0].keys()
    assert all(name[0].isalpha() for name in table[0])


@pytest.mark.parametrize("window", ["", "--window 16"])
def test_a_map_is_measured_on_the_ground(window, sspn):
    grid = rasterio.Affine(1, 0, 1e6, 0, -1, 8_399_738)
    with rasterio.open("images/a.tif", "w", "GTiff", 64, 48, 1, "EPSG:3857", grid, "uint8") as file:
        file.write(X[:1])
    sspn(f"predict model.sspn images --objects {window}")
    first = rows()[0]  # at 60 degrees north, a metre on the map is half a metre
    assert_allclose(float(first["area"]), (IDS[0] == 1).sum() / 4, rtol=0.005)
    assert (float(first["centroid_x"]), first["area_unit"]) == (1e6 + 10.5, "m²")
    total = sum(float(row["area"]) for row in rows("predictions/areas.csv"))
    assert_allclose(total, 48 * 64 / 4, rtol=0.005)


def test_a_volume_has_volumes(sspn):
    save([X], [1 * (IDS > 0)], spacing=(2, 1, 1), channel_axis=None)
    tifffile.imwrite("images/a.tif", X, photometric="minisblack")
    sspn("predict model.sspn images --objects --spacing 2 1 1 --unit mm --outlines geojson")
    assert {(float(row["volume"]), row["volume_unit"]) for row in rows()} == {
        (2 * (IDS == 1).sum(), "mm³")
    }
    assert [p["z"] for p in outlines()] == sorted(3 * [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("names", "y", "option", "measured"),
    [
        (["building", "field"], IDS == 0, "", {"building", "field"}),
        (["cell", "Background"], IDS == 0, "", {"cell"}),
        (["medium", "cell"], IDS > 0, "", {"cell"}),
        (["medium", "cell"], IDS > 0, "--background none", {"medium", "cell"}),
        (None, IDS > 0, "", {"1"}),
    ],
)
def test_the_background_is_chosen_on_evidence_and_named(names, y, option, measured, sspn):
    save(X, 1 * y, class_names=names and dict(enumerate(names)), fit_weights=True)
    printed = sspn(f"predict model.sspn images --objects {option}").err
    assert {row["class"] for row in rows()} == measured
    left = set(names or "01") - measured
    assert (f"is class {left.pop()}." if left else "No class is taken for") in printed


@pytest.mark.parametrize("dialect", [{}, {"imagej": True}, {"ome": True}])
def test_tiffs_carry_colours_and_names(dialect, sspn):
    tifffile.imwrite("images/a.tif", X[0], **dialect)
    sspn("predict model.sspn images --format tiff --probabilities")
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        mask, bands = (rasterio.open(f"predictions/{k}/a.tif") for k in ("masks", "probabilities"))
    with mask, bands:
        assert {k: mask.tags()[f"CLASS_{k}"] for k in NAMES} == NAMES
        assert mask.colormap(1)[0][:3] == (0, 0, 0) != mask.colormap(1)[1][:3]
        assert dialect or bands.descriptions == tuple(NAMES.values())
    assert read_header("predictions/probabilities/a.tif").channel_names == tuple(NAMES.values())
    assert_array_equal(read_image("predictions/masks/a.tif"), IDS[0] > 0)


def test_a_tiff_in_the_training_form_is_coloured_and_still_read_as_numbers(sspn):
    Path("masks").mkdir()
    tifffile.imwrite("masks/a.tif", 7 * (IDS[0] > 0).astype("u1"))
    sspn("fit images masks -o new.sspn --class-names slide cell --features raw --no-fit-weights")
    sspn("predict new.sspn images")
    with tifffile.TiffFile("predictions/masks/a.tif") as file:
        assert file.pages[0].colormap[:, 7].any()
        assert '"CLASS_7">cell<' in file.pages[0].tags["GDAL_METADATA"].value
    assert dice_score(["masks/a.tif"], ["predictions/masks/a.tif"]) > 0.95
    assert load_folder("images", "predictions/masks").mask_format.form == "values"


def test_score_gives_dice_and_distances_by_case(sspn):
    Path("masks").mkdir()
    true = [(ids > 0).astype("u1") for ids in (IDS[1], IDS[0])]
    for name, mask in zip("ab", true, strict=True):
        options = {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "mm"}}
        tifffile.imwrite(f"images/{name}.tif", X[0], **options)
        Image.fromarray(mask).save(f"masks/{name}.png")
    scores, found = json.loads(sspn("score model.sspn images masks --json").out), [true[1]] * 2
    assert scores["dice"]["1"] == pytest.approx(dice_score(true, found))
    assert [image["surface_distance"]["1"] for image in scores["images"]] == [1, 0]
    assert scores["surface_distance"]["mm"]["1"] == surface_distance(
        true, found, spacing=(0.5, 0.25)
    )
    assert "HD95 (mm)" in sspn("score model.sspn images masks").out


def test_overruled_images_are_named_also_when_resumed(sspn):
    one = [np.where(ids == 1, image, image.clip(max=39)) for image, ids in zip(X, IDS, strict=True)]
    save(one, 1 * (IDS == 1), "Scene -> 0 1+ [most=1]")
    tifffile.imwrite("images/b.tif", one[0])
    for _ in range(2):
        printed = sspn("predict model.sspn images").err
        assert "1 image(s) have a region that was overruled" in printed
        assert "Look at a.\n" in printed
        assert "a.tif: the classifier is sure" in printed
