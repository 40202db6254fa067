"""Features computed in tiles, or at single pixels, equal those of the whole image."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._classify import _classifiers
from sklearn_sspn._utils._tiles import tiles
from sklearn_sspn.features import FilterFeatures, _maps
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._maps import Dense, Maps
from tests.features.painting import FARM, agreement, scenes


@pytest.fixture
def shrink_tiles(monkeypatch):
    def shrink():
        monkeypatch.setattr(_maps, "_TILE", 700)
        monkeypatch.setattr(_maps, "_PIECE", 8)

    return shrink


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((45, 62, 3), {}),
        ((45, 62, 1), {"scale": 0.4}),
        ((1, 1500, 2), {"spacing": (1, 1.5)}),
        ((9, 14, 19, 1), {"spacing": (2, 1, 1), "scale": 0.5}),
    ],
)
def test_filters_in_tiles_and_at_points(shape, options, shrink_tiles, monkeypatch):
    rng = np.random.default_rng(0)
    image = rng.random(shape)
    filters = FilterFeatures(**options).fit([image])
    [whole] = filters.transform([image])
    points = tuple(rng.integers(n, size=300) for n in shape[:-1])
    np.testing.assert_allclose(filters._maps(image).points(points), whole[points], atol=1e-5)

    shrink_tiles()
    monkeypatch.setattr(_maps, "_PIECE", 100)
    assert len(_maps.large_tiles(shape[:-1])) > 2
    np.testing.assert_allclose(filters.transform([image])[0], whole, atol=1e-4)
    np.testing.assert_allclose(filters._maps(image).points(points), whole[points], atol=1e-4)
    window = tuple(slice(n // 3, n) for n in shape[:-1])
    np.testing.assert_allclose(
        filters._maps(image).apply(np.copy, window), whole[window], atol=1e-4
    )


def test_probabilities_in_tiles_with_context(shrink_tiles, monkeypatch):
    monkeypatch.setattr(_classifiers, "_CONTEXT_IMAGES", 6)
    model = SSPNSegmenter(FARM, fit_weights=False, max_pixels=200, random_state=0)
    model.fit(*scenes(6, noise=40))
    assert model._image_model.classifier.context is not None
    X, _ = scenes([(44, 61)], noise=40)
    [whole], labels = model.predict_proba(X), model.predict(X)
    shrink_tiles()
    np.testing.assert_allclose(model.predict_proba(X)[0], whole, atol=1e-4)
    assert agreement(model.predict(X), labels) > 0.999


def test_strides_take_one_pixel_of_every_block(shrink_tiles):
    shrink_tiles()
    positions = np.moveaxis(np.indices((44, 61)), 0, -1)
    found = Maps((44, 61), (Dense(positions),)).apply(np.copy, strides=(6, 4))
    np.testing.assert_array_equal(found // [6, 4], np.moveaxis(np.indices((8, 16)), 0, -1))


def test_coarse_layers_interpolate_like_scipy():
    values = np.random.default_rng(0).random((3, 4, 2), np.float32)
    expected = ndimage.zoom(values, (4, 2.5, 1), order=1, mode="nearest", grid_mode=True)
    maps = Maps((12, 10), (Coarse(values, (4, 2.5)),))
    np.testing.assert_allclose(maps.apply(np.copy), expected, atol=1e-6)


def test_interpolating_a_thin_image_takes_little_memory():
    maps = Maps((1, 40_000), (Coarse(np.ones((1, 10_000, 1), np.float32), (4, 4)),))
    tracemalloc.start()
    found = maps.apply(np.copy, strides=(6, 6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, np.ones((1, 6667, 1)), rtol=1e-6)
    assert peak < 5e6


@pytest.mark.parametrize(
    ("shape", "multiple"), [((1, 1), 1), ((37, 50), 4), ((5, 9, 31), (1, 2, 3))]
)
def test_tiles_cover_each_pixel_once(shape, multiple):
    covered = np.zeros(shape, int)
    for tile in tiles(shape, 100, multiple):
        covered[tile] += 1
        assert covered[tile].size <= 200
        assert not (np.array([span.start for span in tile]) % multiple).any()
    assert (covered == 1).all()
