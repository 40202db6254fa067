import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.pipeline import make_pipeline

from sklearn_sspn.features import PerImageTransformer
from sklearn_sspn.inspection import suggest_regions, uncertainty
from sklearn_sspn.io import load_model, read_image, save_model
from tests.inspection.conftest import quick, squares
from tests.objects.test_instance_segmenter import quick as quick_objects

MARKUP = "<script>&$\\x$"


class Read(HTMLParser):
    """A page's elements, as (tag, attributes), and its text."""

    def __init__(self, path="review.html"):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(farm, sspn):
    Image.fromarray(farm.colors[farm.y[2, ::-1]]).save("farm/masks/c.png")
    Image.fromarray(farm.X[0, :, ::-1]).save("farm/images/a&amp;b.png")
    model = load_model("model.sspn").set_params(class_names={2: MARKUP}, fit_weights="auto")
    save_model(model.fit(farm.X, farm.y), "model.sspn")
    assert sspn("review model.sspn farm --top 1 --size 9").out == ""
    page = Read()
    assert str(model.validation_) in page.text
    assert str(model.grammar_) in page.text
    assert MARKUP in page.text
    assert page.text.split(": weight")[0].endswith("c.png")
    (region,) = suggest_regions(model, farm.X[:1, :, ::-1], 1, size=9)
    assert f"a&amp;b.png1: rows {region.window[0].start} to " in page.text
    assert "script" not in dict(page.elements)
    assert not any("href" in attributes for _, attributes in page.elements)
    sources = [attributes["src"] for _, attributes in page.elements if "src" in attributes]
    assert len(sources) == 5
    for source in sources:
        data = base64.b64decode(source.removeprefix("data:image/png;base64,"))
        assert np.ptp(np.array(Image.open(io.BytesIO(data)).convert("L"))) > 100


def test_two_masks_and_a_series_to_label(farm, sspn, refused):
    for path in Path("farm").rglob("[cd].png"):
        path.unlink()
    tifffile.imwrite("new.tif", farm.X[2:], imagej=True, metadata={"axes": "TYXS"})
    sspn("review model.sspn farm --top 1 --unlabelled new.tif")
    for text in "no held-out scores", "takes 3 of them", "2 image(s) without masks", "new.tif[":
        assert text in Read().text
    refused("review model.sspn farm", "pass --overwrite")
    refused("review model.sspn farm --overwrite -o model.sspn", "is not a review")
    refused("review model.sspn farm --top 0", "at least 1", status=2)

    Image.new("L", (9, 9)).save("grey.png")
    printed = sspn("review model.sspn farm --overwrite --unlabelled grey.png", status=1)
    assert "What to label next: " in printed.err
    assert "This part is unfinished" in Read().text
    assert str(farm.model.grammar_) in Read().text


@pytest.mark.parametrize("is_series", [False, True])
def test_probabilities_and_uncertainty_are_those_of_the_library(farm, sspn, is_series):
    X = farm.X[:2].copy()
    X[:, :3] = 7
    options = {"imagej": True, "metadata": {"axes": "TYXS"}} if is_series else {}
    tifffile.imwrite("new.tif", X if is_series else X[0], **options)
    line = "predict model.sspn new.tif --probabilities --uncertainty --nodata 7 --format tiff"
    assert "bands are 0, 1, 2" in sspn(line).err
    assert "1 already done" in sspn(line).err
    gaps = np.ma.masked_equal(X, 7)
    gaps.mask = gaps.mask.all(axis=-1, keepdims=True).repeat(3, axis=-1)
    for kind, expected in [
        ("probabilities", farm.model.predict_proba(gaps)),
        ("uncertainty", uncertainty(farm.model, gaps)),
    ]:
        found = np.ma.filled(read_image(f"predictions/{kind}/new.tif"), np.nan)
        np.testing.assert_allclose(found, expected.filled(np.nan)[... if is_series else 0], 1e-5)
    if is_series:
        assert uncertainty(farm.model, ["new.tif"])[0].shape == X.shape[:-1]


@pytest.mark.parametrize("kind", ["volume", "pipeline", "strings"])
def test_other_models_and_partial_masks(tmp_path, monkeypatch, sspn, kind):
    monkeypatch.chdir(tmp_path)
    X, y = squares(3, (3, 24, 32) if kind == "volume" else (24, 32))
    y[..., :14, :] = -1
    for folder, arrays in ("images", X), ("masks", y.astype(np.int16)):
        Path("set", folder).mkdir(parents=True)
        for i, array in enumerate(arrays):
            np.save(f"set/{folder}/{i}.npy", array)
    model = quick()
    if kind == "pipeline":
        model = make_pipeline(PerImageTransformer(np.negative), model)
    elif kind == "strings":
        model, y = quick(ignore_label=""), np.array(["a", "b", "c", ""])[y]
    save_model(model.fit(X, y), "model.sspn")
    sspn("review model.sspn set --top 1 --size 8 --trust numpy.negative")
    text = Read().text
    assert "the pixels that the masks leave open" in text
    assert int(re.search(r"rows (\d+) to", text)[1]) < 14
    assert ("Why the most doubtful" in text) == (kind != "strings")


def pictures(page):
    return [attributes["alt"] for tag, attributes in page.elements if tag == "img"]


def boxes(*spans, depth=()):
    """Return ids for boxes of the same rows, between these columns."""
    ids = np.zeros((*depth, 30, 110), np.uint16)
    for number, (left, right) in enumerate(spans, 1):
        ids[..., 9:21, left:right] = number
    return ids


@pytest.mark.parametrize("depth", [(), (6,)])
def test_the_page_of_an_object_model_shows_each_kind_of_error(tmp_path, monkeypatch, sspn, depth):
    monkeypatch.chdir(tmp_path)
    ids = boxes((2, 14), (20, 32), (35, 47), (54, 66), (72, 84), depth=depth)
    noise = np.random.default_rng(0).normal(0, 0.05, (3, *ids.shape))
    for folder, arrays in ("images", (ids > 0) + noise), ("masks", [ids] * 3):
        Path("set", folder).mkdir(parents=True)
        for name, array in zip(("a", "b", "c&amp;$x$"), arrays, strict=True):
            np.save(f"set/{folder}/{name}.npy", array)
    options = "--features raw --no-augment --no-fit-weights --max-pixels 2000"
    printed = sspn(f"fit set --instances -o model.sspn {options} --class-names slide {MARKUP}")
    model = load_model("model.sspn")
    assert f"{model.validation_.f1:.1%}" in printed.err

    spoilt = boxes((2, 8), (8, 14), (20, 47), (54, 66), (92, 104), depth=depth)
    np.save("set/masks/c&amp;$x$.npy", spoilt)
    sspn("review model.sspn set --top 1")
    page = Read()
    assert str(model.validation_) in page.text
    assert "wrong in 1 of 3" in page.text
    assert "c&amp;$x$.npy: 1 missed, 1 false, 1 merged, 1 split" in page.text
    assert pictures(page)[0] == "The wrong objects of images/c&amp;$x$.npy"
    assert len(pictures(page)) == 3
    assert "script" not in dict(page.elements)

    sspn("predict model.sspn set/images/a.npy --uncertainty")
    expected = uncertainty(model, ["set/images/a.npy"])[0]
    np.testing.assert_allclose(tifffile.imread("predictions/uncertainty/a.tif"), expected, 1e-5)


@pytest.mark.parametrize("has_objects", [False, True])
def test_overruled_images_are_listed_and_drawn(tmp_path, monkeypatch, sspn, has_objects):
    monkeypatch.chdir(tmp_path)
    one, two = (boxes(*spans).repeat(4, axis=0) for spans in ([(5, 35)], [(5, 35), (60, 85)]))
    X = (one > 0) + np.random.default_rng(0).normal(0, 0.05, (3, *one.shape))
    Path("set").mkdir()
    for i, image in enumerate(X):
        np.save(f"set/{i}.npy", image)
        np.save(f"set/{i}_mask.npy", one)
    np.save("set/new&amp;.npy", X[0] + (two == 2))
    model = (quick_objects if has_objects else quick)(
        grammar="Scene -> slide cell+ [most=1]", class_names={0: "slide", 1: "cell"}
    )
    save_model(model.fit(X, [one] * 3), "model.sspn")
    assert "overruled" not in sspn("review model.sspn set --top 1").err
    page = Read()
    assert "In 1 of 4 image(s)" in page.text
    assert "new&amp;.npy: the classifier is sure that 1,200 pixels" in page.text
    assert "The overruled regions of new&amp;.npy" in pictures(page)
