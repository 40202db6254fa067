"""The first pass over an image, which finds what all windows must agree on."""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_sspn._data import naming
from sklearn_sspn._pixel_model import levels_of, sample_at, sample_places
from sklearn_sspn._prediction import ImageModel
from sklearn_sspn._tiling._plan import Plan
from sklearn_sspn._tiling._source import Part, Source
from sklearn_sspn._utils import Array, Shape, Window, Workers
from sklearn_sspn.features._internal import Frame

# More than any form of contrast blurs.
_BLUR_MARGIN = 8


class Survey(NamedTuple):
    """The exposure's levels, the scale of the contrast, and each window's pixels with data."""

    levels: Array | None
    beta: list[float] | None
    counts: list[int]


class Sample:
    """Collects, window by window, the pixels on which the whole image's exposure is measured."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self._n_valid = shape, 0
        self._points = np.array(np.unravel_index(sample_places(math.prod(shape), 1), shape))
        self._found: list[tuple[Array, Array]] = []

    def points(self, window: Window) -> Array:
        """Return the pixels that a window is to give, in the whole image: (n_axes, n)."""
        first, last = np.searchsorted(self._points[0], [window[0].start, window[0].stop])
        points = self._points[:, first:last]
        starts, stops = np.array([(span.start, span.stop) for span in window]).T[..., None]
        return points[:, ((starts <= points) & (points < stops)).all(axis=0)]

    @staticmethod
    def take(
        image: Array, valid: Array | None, frame: Frame, points: Array
    ) -> tuple[Array, Array, int]:
        """Return what `add` needs, from the part of an image that a frame reads."""
        own = np.ravel_multi_index(
            tuple(points - np.array(frame.origin)[:, None]), image.shape[:-1]
        )
        has_data = slice(None) if valid is None else valid.ravel()[own]
        places = np.ravel_multi_index(tuple(points), frame.whole)[has_data]
        n_valid = image[frame.inner][..., 0].size if valid is None else valid[frame.inner].sum()
        return places, sample_at(image, valid, own[has_data]), int(n_valid)

    def add(self, places: Array, values: Array, n_valid: int) -> None:
        """Take in one window."""
        self._found.append((places, values))
        self._n_valid += n_valid

    def values(self) -> Array:
        """Return the sample that the image would give if it were read whole."""
        places, values = zip(*self._found, strict=True)
        found, first = np.unique(np.concatenate(places), return_index=True)
        wanted = sample_places(math.prod(self._shape), self._n_valid)
        chosen = first[np.searchsorted(found, wanted[np.isin(wanted, found)])]
        return np.concatenate(values, axis=1)[:, chosen]


def survey(model: ImageModel, source: Source, plan: Plan, workers: Workers) -> Survey:
    """Read an image once, and warn if it is unlike those of fit."""
    margin = tuple(m + _BLUR_MARGIN for m in model.contrast.features.margin(len(plan.shape)))
    sample, windows = Sample(plan.shape), plan.windows

    def jobs() -> Iterator[tuple[Part, Frame, Array]]:
        for window in windows:
            frame = plan.frame(window, margin)
            yield source.part(frame.outer), frame, sample.points(window)

    counts, extremes, betas = [], [], []
    shared = model, source.name
    for own, ends, beta in workers.map(_look, shared, jobs(), total=len(windows), title="Reading"):
        sample.add(*own)
        counts.append(own[-1])
        if counts[-1]:
            extremes.append(ends)
            betas.append(beta)
    if not betas:
        return Survey(None, None, counts)
    levels = None if model.exposure is None else levels_of(sample.values(), model.exposure.tails)
    warning = model.spec.header_warning(source.header, source.name)
    if warning := warning or model.warning(np.array(extremes), levels, source.name):
        warnings.warn(warning, stacklevel=2)
    mean = np.average(betas, axis=0, weights=[count for count in counts if count])
    return Survey(levels, mean.tolist(), counts)


def _look(
    shared: tuple[ImageModel, str], part: Part, frame: Frame, points: Array
) -> tuple[tuple[Array, Array, int], Array, list[float]]:
    model, name = shared
    image, valid = part.read(model.spec, name)
    with naming(name):
        beta = model.contrast.beta(model.contrast.channels(image, valid), valid, frame.inner)
    extremes = np.array([image.min(), image.max()])
    return Sample.take(image, valid, frame, points), extremes, list(beta)
