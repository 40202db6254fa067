"""Changes of exposure are undone or named, and calibrated values are left alone."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._pixel_model._exposure import Exposure, measure_levels
from sklearn_sspn._prediction._predicting import PreparedImage
from tests.pixel_model.test_classifiers import accuracy, alone, blobs, noisy

Y = blobs(12)
X = noisy(40 + 50.0 * Y, 5)
CHANGES = [(0.5, 0), (2, 0), (1, 30)]


@pytest.fixture(scope="module")
def normalised():
    return alone(normalize="image").fit(X[:4], Y[:4])


@pytest.fixture(scope="module")
def plain():
    return alone(normalize=None).fit(X[:4], Y[:4])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("gain", "offset"), [*CHANGES, (1 / 255, 0), (257, 0)])
def test_a_normalised_model_is_blind_to_exposure(normalised, gain, offset):
    changed = normalised.predict_proba(gain * X[8:] + offset)
    np.testing.assert_allclose(changed, normalised.predict_proba(X[8:]), atol=1e-3)


@pytest.mark.parametrize(("gain", "offset"), CHANGES)
def test_another_model_names_the_change(plain, gain, offset):
    with pytest.warns(UserWarning, match="an offset" if offset else "another exposure"):
        plain.predict(gain * X[8:] + offset)
    with warnings.catch_warnings(action="error"):
        plain.predict(X[8:])


def test_the_noise_of_an_empty_image_does_not_become_objects(normalised):
    with pytest.warns(UserWarning, match="empty or full"):
        probabilities = normalised.predict_proba(noisy(np.full((1, 40, 40), 40.0), 5))
    assert probabilities.argmax(-1).mean() < 0.01


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[:4, :4], 4095), (np.s_[:3], -9999), (np.s_[:, :15], 65535), (np.s_[9:12, 3:9], -500)],
)
def test_outliers_are_named_and_do_not_change_the_exposure(normalised, where, value):
    image, exposure = X[8, ..., None].copy(), normalised._image_model.exposure
    before = exposure.apply(image, exposure.measure(image, None))
    image[where] = value
    after = exposure.apply(image, exposure.measure(image, None))
    assert np.abs(after - before)[image != value].max() < 10
    with pytest.warns(UserWarning, match="values far from all the others"):
        normalised.predict([image])


def test_a_speck_in_a_training_image_is_left_out():
    images = X[:4, ..., None].copy()
    images[0, :4, :4] = 4095
    exposure = Exposure.fit(np.array([measure_levels(x) for x in images]), normalize=True)
    assert exposure.levels[:, 2].max() < 120


@pytest.mark.filterwarnings("error")
def test_one_small_object_is_no_outlier(normalised):
    mask = np.hypot(*(np.indices((40, 40)) - 20)) < 4.5
    found = normalised.predict([noisy(40 + 50.0 * mask, 5)])[0]
    assert (found == mask).mean() > 0.99


def test_a_crowded_image_keeps_its_levels_and_is_named(normalised):
    image = noisy(np.where(np.indices((40, 40))[0] < 4, 40.0, 90), 5)[..., None]
    exposure = normalised._image_model.exposure
    measured = exposure.measure(image, None)
    assert exposure.apply(image, measured)[4:].mean() > 70
    # Earlier releases took the objects for the ground, and their saved models still do.
    assert replace(exposure, slack=None).apply(image, measured)[4:].mean() < 60
    with pytest.warns(UserWarning, match="far more of it is bright"):
        normalised.predict([image])


def test_auto_normalises_images_of_unlike_exposure():
    rng = np.random.default_rng(0)
    changed = X * 4 ** rng.uniform(-1, 1, (12, 1, 1)) + rng.uniform(0, 200, (12, 1, 1))
    model = alone().fit(changed[:6], Y[:6])
    assert model.normalize_ == "image"
    assert accuracy(model, changed[6:], Y[6:]) > 0.98


def test_calibrated_values_keep_their_meaning():
    # As in CT: two tissues 30 apart, of which an image shows one, beside a varying amount of air.
    y = (Y * (1 + np.arange(12) % 2)[:, None, None]) * (
        np.arange(40) > 2 * np.arange(12)[:, None, None]
    )
    scans = noisy(np.array([-1000.0, 30, 60])[y], 2)
    model = alone(classifier=GaussianNB()).fit(scans[:8], y[:8])
    tissues = model.classifier_.theta_[1:, 0], np.sqrt(model.classifier_.var_[1:, 0])
    assert model.normalize_ is None
    assert np.ptp(tissues[0]) > 10 * tissues[1].max()


def test_augment_can_be_switched_off(monkeypatch):
    seen, fit = [], GaussianNB.fit
    monkeypatch.setattr(GaussianNB, "fit", lambda self, *xy: seen.append(xy[0]) or fit(self, *xy))
    alone(classifier=GaussianNB(), augment=False).fit(X[:1], Y[:1])
    assert len(seen[0]) <= Y[0].size
    seen.clear()
    alone(classifier=GaussianNB()).fit(X[:1], Y[:1])
    assert len(np.unique(seen[0], axis=0)) > 2 * Y[0].size


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"augment": "yes"}, "augment must be"),
        ({"normalize": True}, "normalize must be"),
        ({"normalize": "image", "classifier": "passthrough"}, "would spoil the probabilities"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        SSPNSegmenter(**parameters).fit(X, Y)


def test_normalising_does_not_jump_when_another_class_covers_most_of_an_image():
    darker, brighter = (
        np.where(np.arange(100) < n, 50.0, 150.0).reshape(10, 10, 1) for n in (52, 48)
    )
    exposure = Exposure.fit(np.array([measure_levels(darker)]), normalize=True)
    shift = exposure.apply(brighter, exposure.measure(brighter, None)) - brighter
    assert np.abs(shift).max() < 8


def test_outliers_are_clipped_without_normalising_too(plain):
    image = X[8].copy()
    image[0] = -9999
    with pytest.warns(UserWarning, match="values far from all the others: it runs from -9999"):
        assert (plain.predict([image])[0] == Y[8])[4:].mean() > 0.95


@pytest.mark.filterwarnings("ignore:.*values far from")
def test_outliers_do_not_flatten_the_contrast(plain):
    clean = np.hstack(X[4:10])
    spoiled, model = clean.copy(), plain._image_model
    spoiled[0] = -9999
    before, after = (PreparedImage(model, x[..., None], None, 2) for x in (clean, spoiled))
    rows = before.contrast.shape.index(len(clean))
    changes = np.abs(after.contrast - before.contrast).take(np.arange(4, len(clean)), rows)
    assert changes.mean() < 0.05
    out = np.zeros(clean.shape, int)
    plain.predict_into(spoiled, out, window=64)
    assert (out != plain.predict([spoiled])[0]).sum() <= 5


def test_dim_objects_are_found_beside_bright_ones():
    contrasts = np.array([40, 200] * 4)[:, None, None]
    model = alone(normalize="image").fit(noisy(20.0 + contrasts * Y[:8], 2), Y[:8])
    found = model.predict([noisy(20.0 + np.hstack([200 * Y[8], 40 * Y[9]]), 2)])[0]
    assert found[:, 40:][Y[9] > 0].mean() > 0.8


def test_the_warning_of_outliers_gives_the_range_of_the_channel_that_has_them():
    images = np.random.default_rng(0).uniform([0, 100], [200, 110], (4, 64, 64, 2))
    exposure = Exposure.fit(np.array([measure_levels(image) for image in images]), False)
    images[0, :6, :6, 1] = 190
    text = exposure.warning(exposure.measure(images[0], None), "It")
    assert "channel 1 runs from 100 to 190, and without them from 100 to 110" in text
