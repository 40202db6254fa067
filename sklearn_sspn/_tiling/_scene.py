"""Give any window the class costs and the contrast that it has in the whole image.

Two things would need margins larger than the windows: the far filters of a volume, and a pixel
model with a coarse pass. Each gets a pass of its own, which leaves a grid on disk for later ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_sspn._data import NpyFile, naming
from sklearn_sspn._pixel_model import PixelModel
from sklearn_sspn._prediction import Predictor
from sklearn_sspn._tiling._plan import Plan, within
from sklearn_sspn._tiling._source import Part, Source
from sklearn_sspn._tiling._survey import Survey
from sklearn_sspn._utils import Array, Shape, Window, Workers, padded
from sklearn_sspn.features._internal import Frame, Maps, cells_of

Result = TypeVar("Result")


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


class Job(NamedTuple):
    """A window, and what is read for it."""

    window: Window
    part: Part
    frame: Frame
    coarse: GridPart | None = None


@dataclass(frozen=True)
class Scene:
    """A predictor for one image. All jobs share it, and the `totals` of any coarse pass."""

    predictor: Predictor
    name: str
    plan: Plan
    survey: Survey
    totals: Array | None = None

    @property
    def classifier(self) -> PixelModel:
        """The pixel model for the whole image's shape."""
        return self.predictor.image_model.classifier.for_shape(self.plan.shape)

    def read(self, job: Job) -> tuple[Array, Array | None]:
        """Return the pixels of a job's frame, and where they have data."""
        return job.part.read(self.predictor.image_model.spec, self.name)

    def maps(self, job: Job, image: Array, valid: Array | None) -> Maps:
        """Return the features of what `read` gave, with the results of earlier passes."""
        model, frame = self.predictor.image_model, job.frame
        if job.coarse is not None:
            frame = replace(frame, coarse=(job.coarse, self.totals))
        return model.features.maps(model.exposed(image, self.survey.levels), valid, frame)

    def problem(self, job: Job, window: Window) -> tuple[Array, Array, Array | None]:
        """Return the costs, the boundary features and the valid pixels of part of a job's frame."""
        (image, valid), inner = self.read(job), within(window, job.frame.outer)
        contrast = self.predictor.image_model.contrast
        with naming(self.name):
            maps = self.maps(job, image, valid)
            costs = self.classifier.costs(maps, self.predictor.n_columns, inner)
            del maps
            margin = contrast.features.margin(len(inner))
            near = Frame.around(inner, image.shape[:-1], margin, self.plan.multiple)
            near_valid = None if valid is None else valid[near.outer]
            channels = contrast.channels(image[near.outer], near_valid)[near.inner].copy()
        has_gaps = valid is not None and not valid[inner].all()
        return costs, channels, valid[inner].copy() if valid is not None and has_gaps else None


class Passes:
    """Runs jobs over the windows of one image, and keeps the coarse grids in `folder`."""

    def __init__(self, scene: Scene, source: Source, workers: Workers, folder: Path) -> None:
        self.scene, self._source, self._workers, self._folder = scene, source, workers, folder
        self._features, plan = scene.predictor.image_model.features, scene.plan
        self._summary: NpyFile | None = None
        self._coarse: NpyFile | None = None
        self._has_gaps = sum(scene.survey.counts) < math.prod(plan.shape)

        def n_read(summarised: bool) -> int:
            sides = np.add(plan.sides, np.multiply(2, self._margin(summarised)))
            return math.prod(np.minimum(sides, plan.shape).tolist())

        n_axes = len(plan.shape)
        if self._features.filters is not None and n_read(False) > 2 * n_read(True):
            margin = self._features.summary_margin(n_axes, self._has_gaps)
            strides = self._features.multiple(n_axes)
            summaries = self.map(_summarise, plan.windows, "Filtering", margin)
            self._summary = self._store("summary", strides, summaries)
        if (coarse := scene.classifier.coarse_pass) is not None:
            results = self.map(_coarse_cells, plan.windows, "Context")
            self._coarse = self._store("coarse", coarse.strides, results)
            parts = [cells_of(window, coarse.strides) for window in plan.windows]
            self.scene = replace(scene, totals=coarse.totals(self._coarse, parts))

    def map(
        self,
        function: Callable[[Scene, Job], Result],
        windows: Sequence[Window],
        title: str,
        margin: Shape | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(scene, job)`` for each window, in order."""
        margin = margin or self._margin(self._summary is not None)
        jobs = ((self._job(window, margin),) for window in windows)
        return self._workers.map(function, self.scene, jobs, total=len(windows), title=title)

    def _margin(self, summarised: bool) -> Shape:
        # The overlap lies within the features' margin: it matters too little to need exact ones.
        n, edges = len(self.scene.plan.shape), self.scene.predictor.image_model.contrast.features
        features = self._features.margin(n, summarised, self._has_gaps)
        margins = np.maximum(np.add(features, self.scene.classifier.margin(n)), edges.margin(n))
        return tuple(np.maximum(margins, self.scene.plan.overlap).tolist())

    def _job(self, window: Window, margin: Shape) -> Job:
        plan, coarse = self.scene.plan, self.scene.classifier.coarse_pass
        frame = plan.frame(window, margin)
        if self._summary is not None:
            n = len(window)
            far = padded(frame.outer, self._features.margin(n), plan.shape)[0]
            cells = cells_of(far, self._features.multiple(n))
            frame = replace(frame, summary=GridPart(self._summary, cells, self._summary.shape))
        job = Job(window, self._source.part(frame.outer), frame)
        if coarse is None or self._coarse is None:
            return job
        shape = self._coarse.shape
        cells = padded(cells_of(plan.parsed(window), coarse.strides), coarse.reach, shape[:-1])[0]
        return job._replace(coarse=GridPart(self._coarse, cells, shape))

    def _store(self, name: str, strides: Shape, results: Iterator[Array]) -> NpyFile:
        """Write the cells that a pass gives for each window into one grid on disk."""
        plan, first = self.scene.plan, next(results)
        cells = cells_of(Frame.of_all(plan.shape).outer, strides)
        shape = (*(span.stop for span in cells), first.shape[-1])
        grid = NpyFile.create(self._folder / f"{name}.npy", shape, np.float32)
        for window, values in zip(plan.windows, chain([first], results), strict=True):
            grid[cells_of(window, strides)] = values
        return grid


def _summarise(scene: Scene, job: Job) -> Array:
    (image, valid), model = scene.read(job), scene.predictor.image_model
    return model.features.summarise(model.exposed(image, scene.survey.levels), valid, job.frame)


def _coarse_cells(scene: Scene, job: Job) -> Array:
    (image, valid), coarse = scene.read(job), scene.classifier.coarse_pass
    assert coarse is not None
    with naming(scene.name):
        return coarse.compute(scene.maps(job, image, valid))
