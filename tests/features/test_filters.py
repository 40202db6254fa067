import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_sspn._utils import _memory
from sklearn_sspn.features import FilterFeatures
from sklearn_sspn.features._responses import _derivatives
from sklearn_sspn.features._smoothing import pool
from tests.features.painting import assert_same, scenes

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(3)


def test_the_channels_are_decorrelated():
    filters = FilterFeatures().fit(X)
    pixels = X.reshape(-1, 3)
    np.testing.assert_allclose(filters.mean_, pixels.mean(axis=0))
    colours = (pixels - filters.mean_) @ filters.components_.T
    np.testing.assert_allclose(np.corrcoef(colours.T), np.eye(3), atol=1e-6)
    np.testing.assert_allclose(filters.transform(X)[..., 0].ravel(), colours[:, 0], atol=1e-5)


def test_units_do_not_matter():
    other = X * [1e-6, 1, 300] - [0, 1e3, 5]
    expected = FilterFeatures().fit_transform(X)
    assert expected.dtype == np.float32
    np.testing.assert_allclose(FilterFeatures().fit_transform(other), expected, atol=2e-3)


def test_statistics_come_from_fit():
    filters = FilterFeatures().fit(X)
    assert np.abs(filters.transform(X // 2) - filters.transform(X))[..., 0].mean() > 0.1


def test_textures_of_one_mean_are_told_apart():
    rows, columns = np.indices((32, 64))
    left = columns < 32
    image = np.sin(np.where(left, rows, columns) * np.pi / 2 + 0.5)
    train, test = FilterFeatures().fit_transform(np.stack([image, image[:, ::-1]]))
    model = LogisticRegression().fit(train.reshape(left.size, -1), left.ravel())
    assert model.score(test.reshape(left.size, -1), left[:, ::-1].ravel()) > 0.9


def spread_of_a_dot(shape, **options):
    """Return the standard deviation along each axis of the second smoothing of one bright pixel."""
    image = np.zeros(shape)
    image[tuple(n // 2 for n in shape)] = 1
    smooth = FilterFeatures(channel_axis=None, **options).fit_transform([image])[0][..., 5]
    mass = smooth - smooth.min()
    offsets = np.indices(shape).reshape(len(shape), -1).T - np.array(shape) // 2
    return np.sqrt(np.average(offsets**2, axis=0, weights=mass.ravel()))


def test_filters_are_round_in_physical_space_and_grow_with_scale():
    np.testing.assert_allclose(spread_of_a_dot((25, 25)), [1.6, 1.6], rtol=0.03)
    np.testing.assert_allclose(spread_of_a_dot((25, 25), scale=2), [3.2, 3.2], rtol=0.03)
    found = spread_of_a_dot((9, 15, 15), spacing=(0.6, 0.3, 0.4))
    np.testing.assert_allclose(found, [0.8, 1.6, 1.2], rtol=0.03)


def test_masks_or_channel_axis_tell_volumes_from_channels():
    volumes = np.random.default_rng(0).random((1, 4, 6, 8))
    assert FilterFeatures().fit_transform(volumes).shape[:-1] == (1, 4, 6)
    by_masks = FilterFeatures().fit_transform(volumes, volumes > 0.5)
    assert by_masks.shape[:-1] == volumes.shape
    assert_same(FilterFeatures(channel_axis=None).fit_transform(volumes), by_masks)
    first = FilterFeatures(channel_axis=0).fit_transform(np.moveaxis(X, -1, 1))
    assert_same(first, FilterFeatures().fit_transform(X))


def test_derivatives_of_a_quadratic():
    y, x = np.indices((7, 9)).astype(float)
    slopes, bends, twists = _derivatives(3 * y * y + 5 * x * y - x, np.array([1.0, 2.0]))
    # At y=3, x=4, where a step along x counts twice.
    assert [plane[3, 4] for plane in slopes + bends + twists] == [38, 28, 6, 0, 10]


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
