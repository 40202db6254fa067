"""Of a huge image, fit reads the labelled parts, and learns nothing that needs the whole."""

import numpy as np
import pytest
import tifffile
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._pixel_model._exposure import measure_levels
from sklearn_sspn._tiling import Crops, _crops
from sklearn_sspn.io import load_folder
from tests.tiling.painting import patches

TRUTH = patches((300, 400), 2)
IMAGE = (TRUTH + np.random.default_rng(0).normal(0, 0.2, TRUTH.shape)).astype(np.float32)
MASK = np.full(TRUTH.shape, -1, np.int8)
for box in np.s_[10:40, 20:50], np.s_[140:165, 90:120], np.s_[270:, 370:]:
    MASK[box] = TRUTH[box]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(_crops, "_HUGE", 50_000)
    monkeypatch.setattr(_crops, "_CELL", {2: 2500, 3: 4000})
    monkeypatch.setattr(_crops, "_READ", 30_000)
    monkeypatch.setattr(_crops, "_MARGINS", {2: (16, 8), 3: (4,)})


def quick(**parameters):
    options = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False}
    return SSPNSegmenter("flat", random_state=0, **options | parameters)


class Watched:
    shape, ndim = IMAGE.shape, 2

    def __init__(self):
        self.was_read = np.zeros(self.shape, bool)

    def __getitem__(self, key):
        self.was_read[key] = True
        return IMAGE[key]


def test_only_the_labelled_parts_are_read():
    model = quick().fit([image := Watched()], [MASK])
    assert image.was_read[MASK >= 0].all()
    assert image.was_read.mean() < 0.12
    assert model.score([IMAGE], [TRUTH]) > 0.97


@pytest.mark.parametrize(("n_images", "held_out"), [(1, "windows"), (3, "images")])
def test_the_crops_of_an_image_are_scored_as_one(n_images, held_out):
    found = quick(fit_weights="auto").fit([IMAGE] * n_images, [MASK] * n_images).validation_
    assert (found.images.tolist(), found.held_out) == (list(range(n_images)), held_out)
    assert len(found.grammar.image_iou) == n_images
    counts = n_images * np.bincount(MASK[MASK >= 0])
    np.testing.assert_array_equal(found.grammar.confusion.sum(axis=1), counts)


@pytest.mark.parametrize("channel_axis", [0, -1])
@pytest.mark.parametrize("shape", [(300, 400), (30, 50, 41)])
def test_each_labelled_pixel_is_in_one_crop(shape, channel_axis):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    mask = np.where(patches(shape, 9, width=3) == 0, numbers % 3, -1)
    small = np.zeros((2,) * len(shape), int)
    X = [np.stack([own, own], channel_axis) for own in (numbers, small)]
    crops = Crops.cut(X, [mask, small], channel_axis, -1)
    assert crops.images[1] is X[1]
    found = np.full(mask.size, -1)
    for i in np.flatnonzero(crops.origins == 0):
        labels = crops.masks[i].filled(-1)
        own = crops.images[i].take(0, channel_axis)[labels >= 0]
        assert (found[own] == -1).all()
        found[own] = labels[labels >= 0]
    assert (found == mask.ravel()).all()


def test_a_full_mask_is_sampled_and_keeps_its_rare_class(monkeypatch):
    monkeypatch.setattr(_crops, "_BUDGET", 20_000)
    mask = TRUTH.copy()
    mask[200, 200] = 2
    crops = Crops.cut([IMAGE], [mask], -1, -1)
    assert 10_000 < sum(image.size for image in crops.images) <= 20_000
    assert any((own == 2).any() for own in crops.masks)


def test_files_give_the_same_model_and_their_pixel_size(tmp_path):
    calibration = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    for kind, array in ("images", IMAGE), ("masks", MASK.astype(np.int16)):
        (tmp_path / kind).mkdir()
        tifffile.imwrite(tmp_path / kind / "a.tif", array, tile=(32, 32), **calibration)
    data, expected = load_folder(tmp_path), quick().fit([IMAGE], [MASK]).predict_proba([IMAGE])[0]
    paths = [tmp_path / "images/a.tif"], [tmp_path / "masks/a.tif"]
    for X, y in paths, (data.images, data.masks), (IMAGE[None], MASK[None]):
        model = quick().fit(X, y)
        np.testing.assert_allclose(model.predict_proba([IMAGE])[0], expected)
    assert quick().fit(*paths)._image_model.spec.spacing == (0.5, 0.5)


def test_normalising_takes_the_levels_of_the_whole_image():
    image = IMAGE.copy()
    image[:, 200:300] += 5
    levels = quick(normalize="image").fit([image], [MASK])._image_model.exposure.levels
    for own in levels:
        np.testing.assert_allclose(own, measure_levels(image[..., None])[0], rtol=1e-2)


def test_a_place_in_a_crop_is_not_learned():
    # In every crop, and nowhere else, one class lies above the other, and both look alike.
    mask = np.full(TRUTH.shape, -1)
    for top, left in np.ndindex(3, 2):
        mask[100 * top + 20 :, 200 * left + 20 :][:10, :10] = np.arange(10)[:, None] // 5
    image = np.random.default_rng(0).random(mask.shape)
    model = quick(classifier=None, max_pixels=500).fit([image], [mask])
    assert model._image_model.classifier.position is None


def test_a_mask_of_another_shape():
    with pytest.raises(ValueError, match=r"Image 0 has shape \(300, 400\), but its mask"):
        quick().fit([IMAGE], [MASK.T])
