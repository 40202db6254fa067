"""Position is measured from the objects, so it survives shifts and other frames."""

from dataclasses import replace

import numpy as np
import pytest

from sklearn_sspn._pixel_model import Template
from sklearn_sspn.features import FilterFeatures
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


def keyhole(seed, centre=(32, 32)):
    """Draw a disc with a bar on one side. Its halves look the same, and are of two classes."""
    (rows, columns), mask = np.indices((64, 64)), np.zeros((64, 64), int)
    rows, columns = rows - centre[0], columns - centre[1]
    inside = np.hypot(rows, columns) < 11
    mask[inside] = 1 + (columns[inside] > 0)
    bar = (abs(rows + 22) < 4) & (columns > 0) & (columns < 28)
    return noisy(1.0 * inside - 1.5 * bar, 0.3, seed), mask


def test_position_turns_with_the_object():
    X, y = zip(*(keyhole(i, (32 + i % 2, 33 - i)) for i in range(6)), strict=True)
    model = alone(normalize=None).fit(X, y)
    for turns in range(4):
        for step in (1, -1):
            image, mask = (np.rot90(array, turns)[:, ::step] for array in keyhole(9))
            assert (model.predict([image])[0] == mask)[mask > 0].mean() > 0.8, (turns, step)


@pytest.mark.parametrize("shape", [(24, 24), (5, 24, 24)])
def test_the_responses_to_a_transposed_image_are_exchanged(shape):
    image = np.random.default_rng(0).random((*shape, 2))
    bank = FilterFeatures(channel_axis=-1).fit([image])._bank()
    window, blocks = tuple(slice(0, n) for n in shape), (4,) * len(shape)
    own, other = (
        bank.respond(x, window, False, blocks)[1] for x in (image, image.swapaxes(-3, -2))
    )
    np.testing.assert_allclose(other.swapaxes(-3, -2), own[..., bank.transposed], atol=1e-4)


def test_position_cannot_erase_what_is_plain_to_see(model):
    image, mask = scene([(32, 32)], seed=9)
    maps, fitted = model._image_model.features.maps(image[..., None]), model._image_model.classifier
    # This network finds nothing, as where the template misses.
    bias = fitted.classifier.output_bias + np.float32([100, 0, 0])
    missing = replace(fitted, classifier=replace(fitted.classifier, output_bias=bias))
    assert not replace(missing, otherwise=None).costs(maps, 3).argmin(axis=-1).any()
    probabilities = missing.probabilities(maps, 3)
    np.testing.assert_allclose(probabilities.sum(axis=-1), 1, atol=1e-4)
    assert (probabilities[mask > 0, 0] < 0.2).mean() > 0.85
    assert (probabilities[mask == 0, 0] > 0.9).mean() > 0.98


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


def test_a_network_that_saw_only_strokes_does_not_correct_the_template():
    X, y = zip(*(scene([(30 + i % 3, 34 - i)], seed=i) for i in range(6)), strict=True)
    strokes = [np.where(np.arange(64)[:, None] % 5 == 0, mask, -1) for mask in y]
    fitted = alone(normalize=None).fit(X, strokes)._image_model.classifier
    assert isinstance(fitted.position, Template)
    assert fitted.otherwise is None
