"""Pixels without data reach neither the features nor the statistics of other pixels."""

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn._data import ImageSpec
from sklearn_sspn.features import FilterFeatures, PerImageTransformer, _smoothing
from sklearn_sspn.features._internal import Extractor
from tests.features.painting import assert_same

pytestmark = pytest.mark.filterwarnings("error")


def smoothed(image):
    return ndimage.gaussian_filter(image, 2)


def fitted(form, image, spacing=None):
    masks = [np.zeros(image.shape[:-1], int)]
    return Extractor.fit(form, "", [image], masks, ImageSpec.survey([image], masks, -1), spacing)


def blobs(shape, seed=0):
    """Return valid pixels with large gaps and single missing ones."""
    noise = np.random.default_rng(seed).random(shape)
    wide = ndimage.gaussian_filter(noise, 6)
    return (wide >= np.quantile(wide, 0.4)) & (noise > 0.02)


@pytest.mark.parametrize("form", ["filters", "raw", smoothed])
@pytest.mark.parametrize("shape", [(50, 70, 3), (1, 90, 1), (7, 20, 24, 2)])
def test_what_the_gaps_hold_does_not_matter(form, shape):
    image, valid = np.random.default_rng(0).random(shape, np.float32), blobs(shape[:-1])
    extractor = fitted(form, image)
    expected = extractor.maps(image, valid).apply(np.copy)
    assert np.isfinite(expected).all()
    for value in 0, -9999, np.nan, np.inf:
        other = np.where(valid[..., None], image, value)
        other.flags.writeable = False
        assert_same(extractor.maps(other, valid).apply(np.copy), expected)
    assert np.isfinite(extractor.maps(other, valid & False).apply(np.copy)).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, float])
def test_a_frame_without_data_acts_as_the_images_edge(dtype):
    image = np.random.default_rng(0).integers(200, size=(40, 56, 3)).astype(dtype)
    extractor = fitted("filters", image)
    alone = extractor.maps(image)
    framed = extractor.maps(
        np.pad(image, [(24, 24), (24, 24), (0, 0)]), np.pad(image[..., 0] > -1, 24)
    )
    found, expected = framed.apply(np.copy)[24:-24, 24:-24], alone.apply(np.copy)
    is_narrow = alone.kinds == "narrow"
    np.testing.assert_allclose(found[..., is_narrow], expected[..., is_narrow], atol=2e-3)
    assert np.abs(found - expected).mean() < 0.01


def test_wide_filters_average_the_data_alone():
    image = np.random.default_rng(0).random((64, 200, 1))
    extractor, bright = fitted("filters", image), np.full_like(image, 0.9)
    valid = np.broadcast_to(np.arange(200) < 37, (64, 200))
    found = extractor.maps(bright, valid).apply(np.copy)
    np.testing.assert_allclose(found[valid], extractor.stack(bright)[valid], atol=0.02)


def test_gaps_are_filled_alike_in_tiles(monkeypatch):
    image, valid = np.random.default_rng(0).random((90, 110, 1)), blobs((90, 110))
    arguments = image, valid, np.array([5, 2.5]), np.array([-1])
    whole = _smoothing.fill_gaps(*arguments)
    assert_same(whole[valid], image[valid])
    assert set(whole[~valid].ravel()) - set(image[valid].ravel()) == {-1}
    monkeypatch.setattr(_smoothing, "_GAP_TILE", {2: 300})
    assert_same(_smoothing.fill_gaps(*arguments), whole)


def test_statistics_come_from_pixels_with_data():
    image, valid = np.random.default_rng(0).random((40, 50, 3)), blobs((40, 50))
    gaps, found = ~valid[..., None].repeat(3, -1), []
    for value in 0, -9999, np.nan:
        masked = np.ma.array(np.where(gaps, value, image), mask=gaps)
        filters = FilterFeatures().fit([np.ma.masked_all_like(masked), masked])
        np.testing.assert_allclose(filters.mean_, image[valid].mean(axis=0))
        colours = (image[valid] - filters.mean_) @ filters.components_.T
        np.testing.assert_allclose(colours.std(axis=0), 1, atol=0.02)
        found.append(filters.transform([image])[0])
    assert_same(found[1:], found[:-1])


def test_no_data_at_all():
    with pytest.raises(ValueError, match="data"):
        FilterFeatures().fit([np.ma.masked_all((8, 9, 3))])


@pytest.mark.parametrize(
    "step",
    [FilterFeatures(), *map(PerImageTransformer, [smoothed, lambda image: image.sum(axis=-1)])],
)
def test_a_pipelines_steps_pass_the_gaps_on(step):
    images, valid = np.random.default_rng(0).random((2, 20, 30, 3)), blobs((2, 20, 30))
    gaps = ~valid[..., None].repeat(3, -1)
    found, other = (
        step.fit_transform(np.ma.array(np.where(gaps, value, images), mask=gaps))
        for value in (0, np.nan)
    )
    assert_same(found.mask.reshape(*valid.shape, -1).any(axis=-1), ~valid)
    assert_same(found.data, other.data)


def test_a_step_that_moves_the_gaps():
    with pytest.raises(ValueError, match="Image 0 has pixels without data"):
        PerImageTransformer(np.transpose).transform([np.ma.masked_equal(np.eye(2, 3), 1)])
