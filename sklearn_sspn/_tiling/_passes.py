"""Give any window the class costs and the contrast that it has in the whole image.

A first pass measures what all windows must agree on: the exposure and the scale of the contrast.
Two things would need margins larger than the windows: the wide filters of a volume, and a pixel
model with a coarse pass. Each gets a pass too, which leaves grids on disk for the later ones.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_sspn._data import naming
from sklearn_sspn._formats import NpyFile
from sklearn_sspn._pixel_model import PixelModel, levels_of, sample_at, sample_places
from sklearn_sspn._prediction import ImageModel, Predictor
from sklearn_sspn._tiling._windows import ImagePart, SlicedImage, Tiling, within
from sklearn_sspn._utils import Array, Shape, Window, Workers, padded
from sklearn_sspn.features._internal import Frame, Maps, cell_counts, cells_of

Result = TypeVar("Result")

# More than any form of contrast blurs.
_BLUR_MARGIN = 8


class ImageSurvey(NamedTuple):
    """The exposure's levels, the scale of the contrast, and each window's pixels with data."""

    levels: Array | None
    beta: list[float] | None
    counts: list[int]


class ExposureSample:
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
        local = np.ravel_multi_index(
            tuple(points - np.array(frame.origin)[:, None]), image.shape[:-1]
        )
        has_data = slice(None) if valid is None else valid.ravel()[local]
        places = np.ravel_multi_index(tuple(points), frame.whole)[has_data]
        n_valid = image[frame.inner][..., 0].size if valid is None else valid[frame.inner].sum()
        return places, sample_at(image, valid, local[has_data]), int(n_valid)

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


def survey(model: ImageModel, source: SlicedImage, tiling: Tiling, workers: Workers) -> ImageSurvey:
    """Read through an image, and warn if it is unlike those of fit."""
    margin = tuple(m + _BLUR_MARGIN for m in model.contrast.features.margin(len(tiling.shape)))
    sample, windows = ExposureSample(tiling.shape), tiling.windows

    def jobs() -> Iterator[tuple[ImagePart, Frame, Array]]:
        for window in windows:
            frame = tiling.frame(window, margin)
            yield source.part(frame.outer), frame, sample.points(window)

    def read(levels: Array | None) -> Iterator[tuple[tuple[Array, Array, int], Array, list[float]]]:
        shared = model, source.name, levels
        return workers.map(_survey_window, shared, jobs(), total=len(windows), title="Reading")

    counts, extremes, betas = [], [], []
    for local, ends, beta in read(None):
        sample.add(*local)
        counts.append(local[-1])
        if counts[-1]:
            extremes.append(ends)
            betas.append(beta)
    if not betas:
        return ImageSurvey(None, None, counts)
    levels = None if model.exposure is None else levels_of(sample.values(), model.exposure.tails)
    warning = model.spec.header_warning(source.header, source.name)
    if warning := warning or model.warning(np.array(extremes), levels, source.name):
        warnings.warn(warning, stacklevel=2)
    if model.clips(levels):
        # Only now is it known which values are outliers, and must not set the scale of contrast.
        betas = [beta for local, _, beta in read(levels) if local[-1]]
    mean = np.average(betas, axis=0, weights=[count for count in counts if count])
    return ImageSurvey(levels, mean.tolist(), counts)


def _survey_window(
    shared: tuple[ImageModel, str, Array | None], part: ImagePart, frame: Frame, points: Array
) -> tuple[tuple[Array, Array, int], Array, list[float]]:
    model, name, levels = shared
    image, valid = part.read(model.spec, name)
    with naming(name):
        beta = model.contrast.beta(model.channels(image, valid, levels), valid, frame.inner)
    extremes = np.array([image.min(), image.max()])
    return ExposureSample.take(image, valid, frame, points), extremes, list(beta)


@dataclass(frozen=True)
class GridPart:
    """Some cells of a grid on disk, sliced as the whole grid is. Other machines get a copy."""

    values: Any
    cells: Window
    shape: Shape
    is_copy: bool = False

    def __getitem__(self, cells: Window) -> Array:
        values: Array = self.values[within(cells, self.cells) if self.is_copy else cells]
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return GridPart, (self[self.cells], self.cells, self.shape, True)


class WindowJob(NamedTuple):
    """A window, and what is read for it."""

    window: Window
    part: ImagePart
    frame: Frame
    coarse: GridPart | None = None


@dataclass(frozen=True)
class TiledImage:
    """A predictor for one image. All jobs share it, and the `totals` of any coarse pass."""

    predictor: Predictor
    name: str
    tiling: Tiling
    survey: ImageSurvey
    totals: Array | None = None

    @property
    def classifier(self) -> PixelModel:
        """The pixel model for the whole image's shape."""
        return self.predictor.image_model.classifier.for_shape(self.tiling.shape)

    def read(self, job: WindowJob) -> tuple[Array, Array | None]:
        """Return the pixels of a job's frame, and where they have data."""
        return job.part.read(self.predictor.image_model.spec, self.name)

    def maps(self, job: WindowJob, image: Array, valid: Array | None) -> Maps:
        """Return the features of what `read` gave, with the results of earlier passes."""
        model, frame = self.predictor.image_model, job.frame
        if job.coarse is not None:
            frame = replace(frame, coarse=(job.coarse, self.totals))
        return model.features.maps(model.exposed(image, self.survey.levels), valid, frame)

    def problem(self, job: WindowJob, window: Window) -> tuple[Array, Array, Array | None]:
        """Return the costs, the boundary features and the valid pixels of part of a job's frame."""
        (image, valid), inner = self.read(job), within(window, job.frame.outer)
        model, levels = self.predictor.image_model, self.survey.levels
        with naming(self.name):
            maps = self.maps(job, image, valid)
            costs = self.classifier.costs(maps, self.predictor.n_columns, inner)
            del maps
            margin = model.contrast.features.margin(len(inner))
            near = Frame.around(inner, image.shape[:-1], margin, self.tiling.multiple)
            near_valid = None if valid is None else valid[near.outer]
            channels = model.channels(image[near.outer], near_valid, levels)[near.inner].copy()
        has_gaps = valid is not None and not valid[inner].all()
        return costs, channels, valid[inner].copy() if valid is not None and has_gaps else None


class Passes:
    """Runs jobs over the windows of one image, and keeps the coarse grids in `folder`."""

    def __init__(
        self, tiled: TiledImage, source: SlicedImage, workers: Workers, folder: Path
    ) -> None:
        self.tiled, self._source, self._workers, self._folder = tiled, source, workers, folder
        self._features, tiling = tiled.predictor.image_model.features, tiled.tiling
        self._summary: list[NpyFile] = []
        self._coarse: NpyFile | None = None
        self._has_gaps = sum(tiled.survey.counts) < math.prod(tiling.shape)

        def n_read(summarised: bool) -> int:
            sides = np.add(tiling.sides, np.multiply(2, self._margin(summarised)))
            return math.prod(np.minimum(sides, tiling.shape).tolist())

        filters = self._features.filters
        if filters is not None and n_read(False) > 2 * n_read(True):
            margin = filters.margin(len(tiling.shape), "narrow", self._has_gaps)
            results = self.map(_summarise, tiling.windows, "Filtering", margin)
            self._summary = self._store("summary", list(filters.summary_strides.values()), results)
        if (coarse := tiled.classifier.coarse_pass) is not None:
            results = self.map(_coarse_cells, tiling.windows, "Context")
            [self._coarse] = self._store("coarse", [coarse.strides], results)
            parts = [cells_of(window, coarse.strides) for window in tiling.windows]
            self.tiled = replace(tiled, totals=coarse.totals(self._coarse, parts))

    def map(
        self,
        function: Callable[[TiledImage, WindowJob], Result],
        windows: Sequence[Window],
        title: str,
        margin: Shape | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(scene, job)`` for each window, in order."""
        margin = margin or self._margin(bool(self._summary))
        jobs = ((self._job(window, margin),) for window in windows)
        return self._workers.map(function, self.tiled, jobs, total=len(windows), title=title)

    def _margin(self, summarised: bool) -> Shape:
        tiling, model = self.tiled.tiling, self.tiled.predictor.image_model
        n, features = len(tiling.shape), model.features
        inside = features.margin(n, "narrow" if summarised else "far", self._has_gaps)
        # The overlap matters too little to need more than its narrow filters to be exact.
        narrow = (
            features.filters.margin(n, "narrow", self._has_gaps) if features.filters else (0,) * n
        )
        margins: list[Any] = [
            np.add(inside, self.tiled.classifier.margin(n)),
            np.add(narrow, tiling.overlap),
            model.contrast.features.margin(n),
        ]
        return tuple(np.max(margins, axis=0).tolist())

    def _job(self, window: Window, margin: Shape) -> WindowJob:
        tiling, coarse = self.tiled.tiling, self.tiled.classifier.coarse_pass
        frame, summary = tiling.frame(window, margin), []
        kinds = self._features.summary_strides.items()
        for grid, (kind, strides) in zip(self._summary, kinds, strict=False):
            read = padded(frame.outer, self._features.margin(len(window), kind), tiling.shape)[0]
            summary.append(GridPart(grid, cells_of(read, strides), grid.shape))
        frame = replace(frame, summary=summary or None)
        job = WindowJob(window, self._source.part(frame.outer), frame)
        if coarse is None or self._coarse is None:
            return job
        shape = self._coarse.shape
        cells = padded(cells_of(tiling.parsed(window), coarse.strides), coarse.reach, shape[:-1])[0]
        return job._replace(coarse=GridPart(self._coarse, cells, shape))

    def _store(
        self, name: str, strides: list[Shape], results: Iterator[list[Array]]
    ) -> list[NpyFile]:
        """Write the cells that a pass gives for each window into grids on disk."""
        tiling, grids = self.tiled.tiling, list[NpyFile]()
        for window, parts in zip(tiling.windows, results, strict=True):
            for i, (values, block) in enumerate(zip(parts, strides, strict=True)):
                if i == len(grids):
                    shape = (*cell_counts(tiling.shape, block), values.shape[-1])
                    grids.append(NpyFile.create(self._folder / f"{name}{i}.npy", shape, np.float32))
                grids[i][cells_of(window, block)] = values
        return grids


def _summarise(tiled: TiledImage, job: WindowJob) -> list[Array]:
    (image, valid), model = tiled.read(job), tiled.predictor.image_model
    return model.features.summarise(model.exposed(image, tiled.survey.levels), valid, job.frame)


def _coarse_cells(tiled: TiledImage, job: WindowJob) -> list[Array]:
    (image, valid), coarse = tiled.read(job), tiled.classifier.coarse_pass
    assert coarse is not None
    with naming(tiled.name):
        return [coarse.compute(tiled.maps(job, image, valid))]
