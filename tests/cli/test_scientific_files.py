import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from sklearn_sspn.io import load_folder, load_model, read_image
from tests.io.test_tiff import PLACE, gdal

FIT = "fit d -o m.sspn --grammar flat --features raw --max-pixels 500 --no-fit-weights --no-augment"
MASK = np.kron([[1, 2, 1], [2, 1, 1]], np.ones((10, 8))).astype("u1")
IMAGE = (MASK * 90 + np.random.default_rng(0).integers(0, 20, MASK.shape)).astype("u1")
VALID = np.add.outer(range(20), range(24)) > 6
FIXTURES = Path(__file__).parents[1] / "persist" / "fixtures"
GREY = {"photometric": "minisblack"}


@pytest.fixture
def train(tmp_path, monkeypatch, sspn):
    """Fit to one grey image, whose mask has the given name and contents."""
    monkeypatch.chdir(tmp_path)

    def train(name="a_mask.png", mask=MASK, options="", **tiff):
        Path("d").mkdir(exist_ok=True)
        tifffile.imwrite("d/a.tif", IMAGE, **tiff)
        Image.fromarray(mask).save(f"d/{name}")
        return sspn(f"{FIT} --overwrite {options}")

    return train


@pytest.mark.parametrize(("mask", "option"), [("a_mask.tif", ""), ("a_mask.png", "--format tiff")])
@pytest.mark.parametrize(
    ("dtype", "mark", "void"),
    [("u1", 0, 0), ("f4", -9999, -9999), ("f4", np.nan, 255), ("u1", 2, 255)],
)
def test_results_lie_over_a_geotiff(train, sspn, mask, option, dtype, mark, void):
    train(mask)
    gdal("g.tif", np.where(VALID, IMAGE.astype(dtype), mark)[None], nodata=mark)
    sspn(f"predict m.sspn g.tif {option}")
    with rasterio.open("predictions/masks/g.tif") as result:
        assert (result.crs, result.transform) == (PLACE["crs"], PLACE["transform"])
        assert (result.nodata, result.profile["tiled"]) == (void, bool(option))
        assert_array_equal(result.read(1), np.where(VALID, MASK.astype(int), void))


def test_a_form_that_cannot_keep_the_place_names_the_option(train, sspn):
    train()
    gdal("g.tif", IMAGE[None], VALID)
    printed = sspn("predict m.sspn g.tif").err
    assert "coordinates, which .png masks cannot keep. Pass --format tiff" in printed
    assert "without data are written as 255" in printed
    assert_array_equal(read_image("predictions/masks/g.png"), np.where(VALID, MASK, 255))


def test_colours_become_a_palette_and_no_data_transparent(train, sspn):
    colors = np.array([[0, 0, 0], [0, 0, 255], [255, 0, 0]], "u1")
    train(mask=colors[MASK])
    tifffile.imwrite("b.tif", IMAGE * VALID, imagej=True)
    sspn("predict m.sspn b.tif --nodata 0")
    assert_array_equal(read_image("predictions/masks/b.png").mask[..., 0], ~VALID)
    sspn("predict m.sspn b.tif --nodata 0 --format tiff -o tiff")
    with tifffile.TiffFile("tiff/masks/b.tif") as tiff:
        shown = tiff.pages.first.colormap.T[tiff.asarray()] >> 8
    assert_array_equal(shown, colors[MASK * VALID])


@pytest.mark.parametrize(("mask", "option"), [("a_mask.tif", ""), ("a_mask.png", "--format tiff")])
def test_a_series_keeps_its_axes_and_calibration(train, sspn, mask, option):
    train(mask)
    frames = np.stack([np.roll(IMAGE, k, 1) for k in range(6)]).reshape(2, 3, *IMAGE.shape)
    told = {"axes": "TZYX", "unit": "micron", "spacing": 3.0, "finterval": 0.5}
    tifffile.imwrite("i.tif", frames, imagej=True, resolution=(2, 4), metadata=told)
    sizes = {
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 30,
        "PhysicalSizeZUnit": "nm",
    }
    tifffile.imwrite("o.ome.tif", frames, metadata={"axes": "ZTYX", **sizes}, **GREY)
    sspn(f"predict m.sspn i.tif o.ome.tif --parses {option}")
    with tifffile.TiffFile("predictions/masks/i.tif") as tiff:
        assert tiff.imagej_metadata.items() >= told.items() - {("axes", "TZYX")}
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == ("TZYX", (2, 4))
        assert_array_equal(tiff.asarray(), frames // 90)
    with tifffile.TiffFile("predictions/masks/o.ome.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (tiff.series[0].axes, {key: pixels[key] for key in sizes}) == ("ZTYX", sizes)
        assert_array_equal(tiff.asarray(), frames // 90)
    assert len(json.loads(Path("predictions/parses/i.json").read_text())) == 6


def test_stacks_are_predicted_and_scored_frame_by_frame(train, sspn):
    train()
    stack = np.stack([np.roll(IMAGE, k, 1) for k in range(5)])
    Path("s").mkdir()
    tifffile.imwrite("s/a.tif", stack)
    np.save("s/b.npy", stack)
    zarr.save_array("s/c.zarr", stack)
    sspn("predict m.sspn s")
    for name in "abc":
        assert_array_equal(read_image(f"predictions/masks/{name}.tif"), stack // 90)
        tifffile.imwrite(f"s/{name}_mask.tif", stack // 90)
    assert json.loads(sspn("score m.sspn s --json").out)["grammar"]["mean_iou"] == 1
    zarr.open("s/c.zarr")[0] = stack[1]
    assert "1 predicted again, 2 already done" in sspn("predict m.sspn s").err
    np.save("bands.npy", np.moveaxis(stack, 0, -1))
    assert "5 channel(s)" in sspn("predict m.sspn bands.npy", status=1).err


def test_a_review_scores_each_frame_of_a_time_series(train, sspn):
    train()
    stack = np.stack([IMAGE, np.roll(IMAGE, 3, 1)])
    Path("s").mkdir()
    for name, pixels in ("a", stack), ("a_mask", stack // 90):
        tifffile.imwrite(f"s/{name}.tif", pixels, imagej=True, metadata={"axes": "TYX"})
    sspn("review m.sspn s --top 1")
    page = Path("review.html").read_text("utf-8")
    assert "the mean IoU is 100.0%" in page
    assert "2 image(s)" in page


def test_the_pixel_size_is_remembered_and_compared(train, sspn):
    def sized(size, unit):
        return {
            "imagej": True,
            "resolution": (1 / size[1], 1 / size[0]),
            "metadata": {"unit": unit},
        }

    assert "pixel size 0.5 x 0.25 µm" in train("a_mask.tif", **sized((0.5, 0.25), "um")).err
    assert tuple(load_model("m.sspn")._image_model.contrast.spacing) == (0.5, 0.25)
    tifffile.imwrite("same.tif", IMAGE, **sized((500, 250), "nm"))
    tifffile.imwrite("other.tif", IMAGE, **sized((1, 0.5), "um"))
    assert "warning" not in sspn("predict m.sspn same.tif").err
    said = sspn("predict m.sspn other.tif --no-resample -o other").err
    assert "other.tif has a pixel size of 1 x 0.5 µm, but" in said


def test_fit_shows_what_it_found_before_it_fits(train, monkeypatch, sspn):
    train()
    mask = np.kron(MASK, np.ones((20, 20), "u1"))
    mask[:10, :15], mask[-40:] = 9, 255
    Image.fromarray(mask).save("d/a_mask.png")
    tifffile.imwrite("d/a.tif", mask.astype("u2"))
    monkeypatch.setattr("sklearn_sspn.SSPNSegmenter.fit", lambda *_: 1 / 0)
    printed = sspn(f"{FIT} --overwrite --ignore 255 --class-names 2=cell 7=moss", status=1)
    lines = [" ".join(line.split()) for line in printed.err.splitlines()]
    assert "Found 1 image(s): 400x480 pixels, uint16." in lines
    assert {"2 cell 57,600 30.00% 1", "9 150 0.08% 1", "unlabelled 19,200 10.00%"} <= set(lines)
    assert "the class 9 (150 pixels)" in printed.err
    assert "'7=moss', which matches no label" in printed.err
    assert not printed.out


def test_flat_images_and_volumes_do_not_mix(train, sspn):
    train()
    tifffile.imwrite("d/b.tif", np.stack([IMAGE] * 5))
    tifffile.imwrite("d/b_mask.tif", np.stack([MASK] * 5))
    assert "3-D, but the first pair is 2-D" in sspn(f"{FIT} --overwrite", status=1).err


def test_options_of_the_images_reach_the_model(train):
    train(options="--nodata -9999 --normalize none")
    expected = {"nodata": -9999, "normalize": None, "augment": False}
    assert {name: getattr(load_model("m.sspn"), name) for name in expected} == expected


def test_python_also_takes_a_declared_series_frame_by_frame(train):
    train()
    model, movie = load_model("m.sspn"), np.stack([np.roll(IMAGE, k, 1) for k in range(5)])
    tifffile.imwrite("d/t.tif", movie, imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite("d/t_mask.tif", movie // 90)
    assert_array_equal(model.predict(["d/t.tif"])[0], movie // 90)
    assert model.predict_proba(["d/t.tif"])[0].shape == (*movie.shape, 2)
    with pytest.raises(ValueError, match="stack of 5 frames"):
        model.parse(["d/t.tif"])
    data = load_folder("d")
    assert (len(data.images), model.score(data.images, data.masks)) == (6, 1)


def test_a_released_model_is_told_that_a_lut_is_no_longer_applied(tmp_path, monkeypatch, sspn):
    monkeypatch.chdir(tmp_path)
    Path("old.sspn").write_bytes((FIXTURES / "version_1.sspn").read_bytes())
    lut = np.random.default_rng(0).integers(0, 2**16, (3, 256), "u2")
    tifffile.imwrite("a.tif", IMAGE, imagej=True, colormap=lut)
    printed = sspn("predict old.sspn a.tif", status=1).err
    assert "has 1 channel(s)" in printed
    assert "fit the model again" in printed


def test_slices_that_were_saved_as_colour_are_no_volume(train, sspn):
    train()
    tifffile.imwrite("d/a.tif", np.stack([IMAGE] * 5))
    Path("d/a_mask.png").unlink()
    tifffile.imwrite("d/a_mask.tif", np.stack([MASK] * 5))
    sspn(f"{FIT} --overwrite")
    tifffile.imwrite("b.tif", np.stack([IMAGE] * 3), photometric="rgb", planarconfig="separate")
    assert "If they are slices" in sspn("predict m.sspn b.tif", status=1).err
