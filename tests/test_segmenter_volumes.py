"""Volumes, unequal spacing, and the position of the channels."""

from contextlib import nullcontext

import numpy as np
import pytest

from sklearn_sspn import SSPNSegmenter, infer_sspn
from sklearn_sspn.features import FilterFeatures
from tests.features.painting import FARM, assert_same, given, guesses, paint, quick, scenes

pytestmark = pytest.mark.filterwarnings("error")
Y = np.stack([scenes(5, seed=seed)[1][:, ::2, ::2] for seed in range(3)])
X = paint(Y, noise=25)


@pytest.mark.parametrize("images", [X, X[..., 2]], ids=["colour", "grey"])
def test_volumes_with_the_default_classifier(images):
    model = SSPNSegmenter(FARM, fit_weights=False, spacing=(3, 1, 1), random_state=0)
    assert model.fit(images[:2], Y[:2]).score(images[2:], Y[2:]) > 0.8
    assert model.predict_proba(images[2:]).shape == (1, 5, 12, 16, 3)


@pytest.mark.parametrize("method", ["multiscale", "pixel", "superpixel"])
def test_spacing_reaches_the_boundaries(method):
    P = guesses(Y).astype(np.float32)
    # The superpixels swallow a small region.
    with pytest.warns(match="overruled") if method == "superpixel" else nullcontext():
        [parse] = given(FARM, spacing=(5, 1, 2), method=method).fit(P, Y).parse(P[:1])
    spaced, even = (
        infer_sspn(-np.log(P[0]), FARM, image=P[0], spacing=spacing, method=method).energy
        for spacing in ((5, 1, 2), None)
    )
    assert parse.energy == pytest.approx(spaced)
    assert parse.energy < 0.99 * even


def test_distant_slices_do_not_smooth_each_other():
    y = np.zeros((1, 5, 6, 6), int)
    y[:, 2] = 1
    images = np.concatenate([0.4 + 0.2 * np.eye(2)[y], np.ones((*y.shape, 1))], axis=-1)
    model = given(features=slice(2), boundary_features=slice(2, None))
    assert not model.fit(images, y).predict(images).any()
    assert_same(model.set_params(spacing=(10, 1, 1)).fit(images, y).predict(images), y)


def test_spacing_reaches_the_filters_unless_they_have_their_own():
    def probabilities(features, spacing):
        return quick(features=features, spacing=spacing).fit(X, Y).predict_proba(X[:1])

    spaced = probabilities("filters", (4, 1, 1))
    assert_same(probabilities(FilterFeatures(spacing=(2, 0.5, 0.5)), None), spaced)
    even = probabilities(FilterFeatures(spacing=(1, 1, 1)), (4, 1, 1))
    assert_same(probabilities("filters", None), even)
    assert np.abs(spaced - even).max() > 0.1


@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize(("images", "masks"), [(X, Y), (X[0], Y[0])], ids=["3-D", "2-D"])
def test_channels_on_any_axis(images, masks, axis):
    moved = np.stack([np.moveaxis(image, -1, axis) for image in images[:2]])
    options = {"features": "filters", "fit_weights": axis == 0}
    model = quick(channel_axis=axis, **options).fit(moved, masks[:2])
    plain = quick(**options).fit(images[:2], masks[:2])
    assert_same(model.predict_proba(moved), plain.predict_proba(images[:2]))
    assert_same(model.predict(moved), plain.predict(images[:2]))


def test_volumes_of_different_sizes():
    images, masks = [X[0], X[1, :3], X[2, :1, :9]], [Y[0], Y[1, :3], Y[2, :1, :9]]
    model = quick("auto", fit_weights="auto", spacing=(2, 1, 1)).fit(images, masks)
    assert model.score(images, masks) > 0.95
    with pytest.raises(ValueError, match=r"\(12, 16\).*3 spatial axes"):
        model.predict([X[0, 0, ..., 0]])
