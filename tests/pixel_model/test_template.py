"""Position is measured from the objects, so it survives shifts and other frames."""

import numpy as np
import pytest

from sklearn_sspn._pixel_model import Template
from sklearn_sspn.io import load_model, save_model
from tests.pixel_model.test_classifiers import alone, blobs, noisy


def scene(centres, shape=(64, 64), seed=0):
    """Draw discs whose left and right halves look the same, and are of different classes."""
    (rows, columns), mask = np.indices(shape), np.zeros(shape, int)
    for row, column in centres:
        inside = np.hypot(rows - row, columns - column) < 12
        mask[inside] = 1 + (columns[inside] > column)
    return noisy(mask > 0, 0.3, seed), mask


@pytest.fixture(scope="module")
def model():
    X, y = zip(*(scene([(30 + i % 3, 34 - i)], seed=i) for i in range(6)), strict=True)
    return alone(normalize=None).fit(X, y)


@pytest.mark.parametrize(
    ("centres", "shape"),
    [
        ([(48, 15)], (64, 64)),
        ([(32, 32), (32, 96)], (64, 128)),
        ([(20, 150), (100, 31), (170, 170)], (200, 200)),
    ],
)
def test_objects_are_found_wherever_they_are(model, centres, shape):
    assert isinstance(model._image_model.classifier.position, Template)
    image, mask = scene(centres, shape, seed=9)
    found = model.predict([image])[0]
    assert (found == mask)[mask > 0].mean() > 0.85
    assert (found == mask)[mask == 0].mean() > 0.98


def test_an_empty_image_stays_empty(model):
    assert not model.predict([scene([], seed=9)[0]])[0].any()


def test_windows_agree_with_the_whole(model):
    image = scene([(30, column) for column in range(40, 1400, 93)], (64, 1400))[0]
    out = np.zeros(image.shape, int)
    model.predict_into(image, out, window=256)
    assert (out != model.predict([image])[0]).sum() <= 5


def test_a_saved_template_gives_the_same_probabilities(model, tmp_path):
    save_model(model, tmp_path / "model.sspn")
    X = [scene([(48, 15)])[0]]
    loaded = load_model(tmp_path / "model.sspn")
    np.testing.assert_allclose(loaded.predict_proba(X)[0], model.predict_proba(X)[0], atol=1e-5)


def test_scattered_objects_get_no_template():
    y = blobs(4)
    assert not isinstance(alone().fit(noisy(y, 1), y)._image_model.classifier.position, Template)
