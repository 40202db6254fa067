"""Give any window the class costs and the contrast that it has in the whole image.

Two things would need margins larger than the windows: the far filters of a volume, and context.
Each gets a pass of its own, which leaves a coarse grid on disk for the later ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_sspn._data import NpyFile, naming
from sklearn_sspn._pixel_model import ClassModel, Context
from sklearn_sspn._prediction import Predictor
from sklearn_sspn._tiling._plan import Plan, within
from sklearn_sspn._tiling._source import Part, Source
from sklearn_sspn._tiling._survey import Survey
from sklearn_sspn._utils import Array, Shape, Window, Workers, padded
from sklearn_sspn.features._internal import Coarse, Frame, Maps, block_weights, cells_of

Result = TypeVar("Result")


@dataclass(frozen=True)
class Patch:
    """Some cells of a grid on disk, sliced as the whole grid is. Other machines get a copy."""

    values: Any
    cells: Window
    shape: Shape
    is_copy: bool = False

    def __getitem__(self, cells: Window) -> Array:
        found: Array = self.values[within(cells, self.cells) if self.is_copy else cells]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Patch, (self[self.cells], self.cells, self.shape, True)


class Job(NamedTuple):
    """A window, what is read for it, and the first classifier's results around it."""

    window: Window
    part: Part
    frame: Frame
    beliefs: Patch | None = None
    bands: Array | None = None


@dataclass(frozen=True)
class Scene:
    """A predictor for one image. All jobs share it."""

    predictor: Predictor
    name: str
    plan: Plan
    survey: Survey

    @property
    def classifier(self) -> ClassModel:
        """The class model for the whole image's shape."""
        return self.predictor.image_model.classifier.for_shape(self.plan.shape)

    def read(self, job: Job) -> tuple[Array, Array | None]:
        """Return the pixels of a job's frame, and where they have data."""
        return job.part.read(self.predictor.image_model.spec, self.name)

    def maps(self, image: Array, valid: Array | None, frame: Frame) -> Maps:
        """Return all that the first classifier sees."""
        model = self.predictor.image_model
        maps = model.features.maps(model.exposed(image, self.survey.levels), valid, frame)
        return replace(self.classifier, context=None).inputs(maps)

    def problem(self, job: Job, window: Window) -> tuple[Array, Array, Array | None]:
        """Return the costs, the boundary features and the valid pixels of part of a job's frame."""
        (image, valid), inner = self.read(job), within(window, job.frame.outer)
        contrast, context = self.predictor.image_model.contrast, self.classifier.context
        with naming(self.name):
            maps = self.maps(image, valid, job.frame)
            if context is not None:
                maps = maps.joined(_context_layer(context, job, self.plan.parsed(job.window)))
            last = ClassModel(self.classifier.classifier)
            costs = last.costs(maps, self.predictor.n_columns, inner)
            del maps
            margin = contrast.features.margin(len(inner))
            near = Frame.around(inner, image.shape[:-1], margin, self.plan.multiple)
            own = None if valid is None else valid[near.outer]
            channels = contrast.channels(image[near.outer], own)[near.inner].copy()
        has_gaps = valid is not None and not valid[inner].all()
        return costs, channels, valid[inner].copy() if valid is not None and has_gaps else None


class Passes:
    """Runs jobs over the windows of one image, and keeps the coarse grids in `folder`."""

    def __init__(self, scene: Scene, source: Source, workers: Workers, folder: Path) -> None:
        self.scene, self._source, self._workers, self._folder = scene, source, workers, folder
        self._features, plan = scene.predictor.image_model.features, scene.plan
        self._summary: NpyFile | None = None
        self._beliefs: NpyFile | None = None
        self._bands: Array | None = None
        self._has_gaps = sum(scene.survey.counts) < math.prod(plan.shape)

        def n_read(summarised: bool) -> int:
            sides = np.add(plan.sides, np.multiply(2, self._margin(summarised)))
            return math.prod(np.minimum(sides, plan.shape).tolist())

        if self._features.quick is not None and n_read(False) > 2 * n_read(True):
            self._summarise()
        if scene.classifier.context is not None:
            self._believe(scene.classifier.context)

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
        margins = np.maximum(self._features.margin(n, summarised, self._has_gaps), edges.margin(n))
        return tuple(np.maximum(margins, self.scene.plan.overlap).tolist())

    def _job(self, window: Window, margin: Shape) -> Job:
        plan, context = self.scene.plan, self.scene.classifier.context
        frame = plan.frame(window, margin)
        if self._summary is not None:
            n = len(window)
            far = padded(frame.outer, self._features.margin(n), plan.shape)[0]
            cells = cells_of(far, self._features.multiple(n))
            frame = replace(frame, summary=Patch(self._summary, cells, self._summary.shape))
        job = Job(window, self._source.part(frame.outer), frame)
        if context is None or self._beliefs is None:
            return job
        cells = _context_cells(context, plan.parsed(window), self._beliefs.shape)
        blurred = padded(cells, context.reach, self._beliefs.shape[:-1])[0]
        bands = None if self._bands is None else self._bands[(slice(None), *cells[:-1])]
        return job._replace(beliefs=Patch(self._beliefs, blurred, self._beliefs.shape), bands=bands)

    def _summarise(self) -> None:
        plan, grid = self.scene.plan, None
        strides = self._features.multiple(len(plan.shape))
        margin = self._features.summary_margin(len(plan.shape), self._has_gaps)
        for cells, values in self.map(_summarise, plan.windows, "Filtering", margin):
            grid = grid or self._grid("summary", strides, values.shape[-1])
            grid[cells] = values
        self._summary = grid

    def _believe(self, context: Context) -> None:
        windows, n_classes = self.scene.plan.windows, self.scene.predictor.n_columns
        grid = self._grid("beliefs", context.strides, n_classes + 1)
        rows = np.zeros((*grid.shape[:-2], 1, n_classes + 1))
        for window, values in zip(windows, self.map(_believe, windows, "Context"), strict=True):
            cells = cells_of(window, context.strides)
            grid[cells] = values
            rows[cells[:-1]] += context.row_sums(values[..., :-1], values[..., -1])
        self._beliefs, self._bands = grid, context.bands(rows) if context.whole else None

    def _grid(self, name: str, strides: Shape, n_values: int) -> NpyFile:
        cells = cells_of(Frame.of_all(self.scene.plan.shape).outer, strides)
        shape = (*(span.stop for span in cells), n_values)
        return NpyFile.create(self._folder / f"{name}.npy", shape, np.float32)


def _summarise(scene: Scene, job: Job) -> tuple[Window, Array]:
    (image, valid), model = scene.read(job), scene.predictor.image_model
    return model.features.summarise(model.exposed(image, scene.survey.levels), valid, job.frame)


def _believe(scene: Scene, job: Job) -> Array:
    """Return the first classifier's probabilities in each block, and then the block's weight."""
    (image, valid), frame, context = scene.read(job), job.frame, scene.classifier.context
    assert context is not None
    # Where a block is sampled depends on the length of the last, so this ends as the image does.
    axes = zip(frame.inner, frame.whole, context.strides, strict=True)
    window = tuple(slice(s.start, s.stop + (length - s.stop) % n) for s, length, n in axes)
    with naming(scene.name):
        probabilities = context.probabilities(scene.maps(image, valid, frame), window)
    has_data = (
        np.ones_like(image[frame.inner][..., 0], bool) if valid is None else valid[frame.inner]
    )
    weights = block_weights(has_data, context.strides)
    assert weights is not None
    own = probabilities[tuple(map(slice, weights.shape))]
    return np.concatenate([own, weights[..., None]], axis=-1)


def _context_cells(context: Context, window: Window, shape: Shape) -> Window:
    """Return the blocks whose summaries a window's pixels read, in a grid of that shape."""
    offsets = 0 if context.offsets is None else int(np.abs(context.offsets[:, 1:]).max())
    return padded(cells_of(window, context.strides), offsets + 1, shape[:-1])[0]


def _context_layer(context: Context, job: Job, window: Window) -> Coarse:
    assert job.beliefs is not None
    around = job.beliefs.cells
    cells = _context_cells(context, window, job.beliefs.shape)
    values = job.beliefs[around]
    weights = values[..., -1] if values[..., -1].min() < 1 else None
    layer = context.summaries(values[..., :-1], weights, job.bands, within(cells, around))
    corner = np.multiply([span.start for span in cells], context.strides)
    return replace(layer, origin=np.subtract(job.frame.origin, corner).tolist())
