import numpy as np
import pytest
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from sklearn_sspn._utils import _memory
from sklearn_sspn.features import FilterFeatures
from sklearn_sspn.features._internal import blur, pool
from tests.features.painting import assert_same, scenes

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(3)


def has_feature(features, expected, atol=1e-4):
    errors = np.abs(features - expected[..., None]).reshape(expected.size, -1)
    return errors.max(axis=0).min() < atol


def test_the_channels_are_decorrelated():
    filters = FilterFeatures().fit(X)
    pixels = X.reshape(-1, 3)
    np.testing.assert_allclose(filters.mean_, pixels.mean(axis=0))
    colours = (pixels - filters.mean_) @ filters.components_.T
    np.testing.assert_allclose(np.corrcoef(colours.T), np.eye(3), atol=1e-6)
    assert all(has_feature(filters.transform(X), colour.reshape(Y.shape)) for colour in colours.T)


def test_units_do_not_matter():
    other = X * [1e-6, 1, 300] - [0, 1e3, 5]
    expected = FilterFeatures().fit_transform(X)
    assert expected.dtype == np.float32
    np.testing.assert_allclose(FilterFeatures().fit_transform(other), expected, atol=2e-3)


def test_statistics_come_from_fit():
    filters = FilterFeatures().fit(X)
    assert np.abs(filters.transform(X // 2) - filters.transform(X)).mean() > 0.1


def test_textures_of_one_mean_are_told_apart():
    rows, columns = np.indices((32, 64))
    left = columns < 32
    image = np.sin(np.where(left, rows, columns) * np.pi / 2 + 0.5)
    train, test = FilterFeatures().fit_transform(np.stack([image, image[:, ::-1]]))
    model = LogisticRegression().fit(train.reshape(left.size, -1), left.ravel())
    assert model.score(test.reshape(left.size, -1), left[:, ::-1].ravel()) > 0.9


@pytest.mark.parametrize(
    ("shape", "options", "sigmas"),
    [
        ((25, 31), {}, [1.6, 1.6]),
        ((25, 31), {"scale": 2}, [3.2, 3.2]),
        ((1, 9), {}, [1.6, 1.6]),
        ((9, 15, 13), {"spacing": (0.6, 0.3, 0.4)}, [0.8, 1.6, 1.2]),
    ],
)
def test_blurs_edges_and_ridges_are_round_in_physical_space(shape, options, sigmas):
    image = np.random.default_rng(0).random(shape)
    filters = FilterFeatures(channel_axis=None, **options).fit([image])
    [features] = filters.transform([image])
    colour = (image - filters.mean_) * filters.components_.item()
    smooth = ndimage.gaussian_filter(colour, sigmas, truncate=3)

    def along_each_axis(taps, power):
        return [ndimage.correlate1d(smooth, taps, i) * s**power for i, s in enumerate(sigmas)]

    edge = np.linalg.norm(along_each_axis([-0.5, 0, 0.5], 1), axis=0)
    ridge = sum(along_each_axis([1, -2, 1], 2))
    assert has_feature(features, smooth)
    assert has_feature(features**2, edge)
    assert has_feature(features * np.abs(features), ridge)


def test_masks_or_channel_axis_tell_volumes_from_channels():
    volumes = np.random.default_rng(0).random((1, 4, 6, 8))
    assert FilterFeatures().fit_transform(volumes).shape[:-1] == (1, 4, 6)
    by_masks = FilterFeatures().fit_transform(volumes, volumes > 0.5)
    assert by_masks.shape[:-1] == volumes.shape
    assert_same(FilterFeatures(channel_axis=None).fit_transform(volumes), by_masks)
    first = FilterFeatures(channel_axis=0).fit_transform(np.moveaxis(X, -1, 1))
    assert_same(first, FilterFeatures().fit_transform(X))


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (3, 2500), (40, 9, 5), (2, 3, 70, 40)])
def test_blurs_equal_scipys(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    for n_axes in range(1, len(shape) + 1):
        sigmas = rng.choice([0, 0.4, 1.3, 6], n_axes)
        expected = ndimage.gaussian_filter(values, sigmas, truncate=3, axes=range(n_axes))
        np.testing.assert_allclose(blur(values, sigmas), expected, atol=1e-5)
        window = tuple(slice(n // 2, n) for n in shape[:n_axes])
        np.testing.assert_allclose(blur(values, sigmas, 3, window), expected[window], atol=1e-5)


def test_pooling_repeats_the_last_pixels():
    assert pool(np.array([[1.0, 3, 8], [3, 5, 10]]), (2, 2)).tolist() == [[3, 9]]


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({"scale": 0}, X, "scale must be"),
        ({"scale": "large"}, X, "scale must be"),
        ({"spacing": (1, 0)}, X, "spacing must be 2 positive"),
        ({}, X[0, ..., 0], r"\(24, 32\).*wrap it"),
    ],
)
def test_bad_input(options, images, message):
    with pytest.raises(ValueError, match=message):
        FilterFeatures(**options).fit(images)


def test_a_stack_too_large_for_memory(monkeypatch):
    filters = FilterFeatures().fit(X)
    monkeypatch.setattr(_memory, "available_memory", lambda: 20 * 2**20)
    with pytest.raises(MemoryError, match="features=, which works tile by tile"):
        filters.transform([np.tile(X[0], (10, 10, 1))])
