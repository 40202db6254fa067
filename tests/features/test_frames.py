"""A part of an image, read with its margin, has the features and costs that it has in the whole."""

import numpy as np
import pytest

from sklearn_sspn._pixel_model import Position
from sklearn_sspn._utils import tiles
from sklearn_sspn.features import FilterFeatures
from sklearn_sspn.features._internal import Frame, cell_counts, cells_of
from tests.features.painting import random_network
from tests.features.test_gaps import blobs, fitted, smoothed

POSITION = np.random.default_rng(0).random((5, 7, 2), np.float32)


def first_pass(extractor, image, valid, n_pixels):
    whole = image.shape[:-1]
    margin = (extractor.filters or extractor).margin(len(whole), "narrow", valid is not None)
    multiple, strides = extractor.multiple(len(whole)), extractor.summary_strides.values()
    summary = []
    for window in tiles(whole, n_pixels, multiple):
        frame = Frame.around(window, whole, margin, multiple)
        own = None if valid is None else valid[frame.outer]
        parts = extractor.summarise(image[frame.outer], own, frame)
        summary = summary or [
            np.full((*cell_counts(whole, block), values.shape[-1]), np.nan, np.float32)
            for values, block in zip(parts, strides, strict=True)
        ]
        for grid, values, block in zip(summary, parts, strides, strict=True):
            grid[cells_of(window, block)] = values
    return summary


def check_windows(extractor, image, valid, summarised, atol=1e-3):
    def costs(maps, window=None):
        maps = maps.joined(Position(POSITION).layer(maps))
        return random_network(maps.n_features).costs(maps, window)

    whole = image.shape[:-1]
    n_pixels = np.prod(whole) // 4
    expected = costs(extractor.maps(image, valid))
    summary = first_pass(extractor, image, valid, n_pixels) if summarised else None
    sizes = (
        extractor.margin(len(whole), "narrow" if summarised else "far", valid is not None),
        extractor.multiple(len(whole)),
    )
    frames = [(w, Frame.around(w, whole, *sizes, summary)) for w in tiles(whole, n_pixels)]
    assert any(image[frame.outer].size < image.size for _, frame in frames)
    for window, frame in frames:
        maps = extractor.maps(
            image[frame.outer], None if valid is None else valid[frame.outer], frame
        )
        inside = ... if valid is None else valid[window]
        np.testing.assert_allclose(
            costs(maps, frame.inner)[inside], expected[window][inside], atol=atol
        )


@pytest.mark.parametrize("summarised", [False, True])
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    ("shape", "form", "spacing"),
    [
        ((37, 1203, 3), "filters", None),
        ((233, 301, 1), FilterFeatures(scale=0.4), (1.3, 1)),
        ((301, 7, 9, 1), "filters", (2.5, 1, 1)),
        ((30, 41, 2), "raw", None),
        ((9, 401, 1), smoothed, None),
    ],
)
def test_windows_have_the_costs_of_the_whole(shape, form, spacing, has_gaps, summarised):
    image = np.random.default_rng(0).normal(size=shape)
    image += image.cumsum(axis=np.argmax(shape)) / 10
    valid = blobs(shape[:-1]) if has_gaps else None
    check_windows(fitted(form, image, spacing), image, valid, summarised)


def test_a_frame_that_starts_within_a_block():
    image = np.random.default_rng(0).random((20, 20, 1))
    frame = Frame.around((slice(0, 20), slice(3, 20)), (20, 20), (0, 0), (1, 1))
    with pytest.raises(ValueError, match="not a multiple"):
        fitted("filters", image).maps(image[frame.outer], None, frame)
