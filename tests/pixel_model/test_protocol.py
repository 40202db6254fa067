"""A model that knows only the protocol can be fitted, validated and predicted in windows."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import ndimage
from sklearn.base import BaseEstimator

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._pixel_model import HeldOut, PixelModel, fit_classifier
from tests.pixel_model.test_classifiers import blobs, noisy

REACH = 110


@dataclass(frozen=True)
class Shifted(PixelModel):
    """Reads the image itself, further away than the windows overlap."""

    seen: frozenset

    def exact_costs(self, maps, window):
        image = maps.image[..., 0]
        far = ndimage.shift(image, (0, REACH), order=0)
        score = 8 * (far - 0.5) + 2 * (image - 0.5)
        costs = np.logaddexp(0, np.stack([score, -score], axis=-1)).astype(np.float32)
        return costs[window or ...]

    def margin(self, n_axes):
        return (0, REACH)


class SingleSplit(BaseEstimator):
    def fit_pixel_model(self, task, data):
        model = Shifted(frozenset(piece.image for piece in data.pieces if piece.fold != 0))
        return model, HeldOut(task, [model])


def fitted():
    y = blobs(6, (24, 24))
    return SSPNSegmenter("flat", features="raw", classifier=SingleSplit(), random_state=0).fit(
        noisy(y, 0.1), y
    )


def test_a_single_split_is_validated_on_the_images_that_were_held_out():
    model = fitted()
    assert set(model.validation_.images.tolist()) == set(range(6)) - model.classifier_.seen
    assert len(model.validation_.images) == 2


def test_windows_are_read_with_the_margin_of_the_model():
    model, image = fitted(), noisy(blobs(1, (24, 400))[0], 0.1)
    out = np.zeros(image.shape, int)
    model.predict_into(image, out, window=(24, 96))
    assert (out == model.predict([image])[0]).mean() > 0.99


class Weak(SingleSplit):
    def fit_pixel_model(self, task, data):
        model, held_out = super().fit_pixel_model(task, data)
        return model, replace(held_out, shrinkage=0.5)


def test_weights_that_suit_a_weaker_model_are_shrunk():
    y = blobs(6, (24, 24))
    whole, half = (
        SSPNSegmenter("flat", features="raw", classifier=learner, random_state=0)
        .fit(noisy(y, 0.1), y)
        .grammar_.productions
        for learner in (SingleSplit(), Weak())
    )
    assert whole[0].boundary > 0
    assert any(p.cost for p in whole)
    assert half[0].boundary == pytest.approx(whole[0].boundary / 2, rel=0.06)
    assert [p.cost for p in half] == pytest.approx([p.cost / 2 for p in whole], abs=0.06)


class Shrinking(BaseEstimator):
    def __init__(self, shrinkage):
        self.shrinkage = shrinkage

    def fit_pixel_model(self, task, data):
        model, held_out = fit_classifier(replace(task, classifier=None), data)
        return model, replace(held_out, shrinkage=self.shrinkage)


def test_the_splitting_that_suits_a_weaker_model_is_shrunk():
    y = blobs(6, (24, 24))
    model = SSPNInstanceSegmenter(features="raw", fit_weights=False, random_state=0)
    whole, half = (
        model.set_params(classifier=Shrinking(shrinkage)).fit(noisy(y, 0.3), y)._parting.merger
        for shrinkage in (1, 0.5)
    )
    prior = whole.untrained(1).weights
    assert not np.allclose(whole.weights, prior)
    np.testing.assert_allclose(half.weights, (whole.weights + prior) / 2)
