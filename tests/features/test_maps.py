"""Features computed in tiles, or at single pixels, equal those of the whole image."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn._utils import image_threads, tiles
from sklearn_sspn.features import FilterFeatures, _filter_bank, _filters, _maps
from sklearn_sspn.features._internal import Coarse, Dense, Maps
from tests.features.painting import random_network


@pytest.fixture(params=[0, 2**30], ids=["computed again", "held"])
def shrink_tiles(monkeypatch, request):
    def shrink():
        monkeypatch.setattr(_maps, "_TILE", {2: 700, 3: 700})
        monkeypatch.setattr(_filter_bank, "_TILE", {2: 20, 3: 20})
        for module in _filters, _filter_bank:
            monkeypatch.setattr(module, "_HELD_BYTES", request.param)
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


def test_costs_in_tiles_and_threads(shrink_tiles):
    image = np.random.default_rng(0).random((45, 150, 3))
    filters = FilterFeatures().fit([image])
    network = random_network(filters._maps(image).n_features)
    whole = network.costs(filters._maps(image))
    shrink_tiles()
    tiled = network.costs(filters._maps(image))
    np.testing.assert_allclose(tiled, whole, atol=1e-3)
    with image_threads(3):
        np.testing.assert_array_equal(network.costs(filters._maps(image)), tiled)


def test_maps_can_be_pickled_and_know_their_size(shrink_tiles):
    shrink_tiles()
    image = np.random.default_rng(0).random((45, 62, 3))
    maps = FilterFeatures().fit([image])._maps(image)
    stored = pickle.dumps(maps)
    np.testing.assert_array_equal(pickle.loads(stored).apply(np.copy), maps.apply(np.copy))
    assert maps.nbytes == pytest.approx(len(stored), rel=0.1)


def test_kinds_tell_how_far_a_feature_looks():
    image = np.random.default_rng(0).random((8, 200, 3))
    filters = FilterFeatures().fit([image])
    maps, point = filters._maps(image), (np.array([4]), np.array([0]))

    def changed_by_paint_from(column):
        painted = np.where(np.arange(200)[:, None] < column, image, 1)
        return set(maps.kinds[(filters._maps(painted).points(point) != maps.points(point))[0]])

    assert changed_by_paint_from(100) == {"far"}
    assert changed_by_paint_from(20) == {"far", "near"}
    assert changed_by_paint_from(2) == {"far", "near", "narrow"}
    kept = maps.points(point)[:, maps.kinds != "near"]
    np.testing.assert_array_equal(maps.without("near").points(point), kept)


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
