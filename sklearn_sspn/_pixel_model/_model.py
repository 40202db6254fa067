"""The pixel model that classifies each pixel by its row of features.

Its classifier is our network, a user's, or none. Beside the image's features, it may see each
pixel's position, and its context: what a first classifier makes of the pixel's surroundings, as in
auto-context (Tu and Bai, 2010).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sklearn_sspn._pixel_model._protocol import CoarsePass, PixelModel
from sklearn_sspn._pixel_model._template import Template
from sklearn_sspn._utils import Array, Shape, Window, kernel, padded, threaded
from sklearn_sspn.features._internal import (
    Coarse,
    Frame,
    Maps,
    block_weights,
    blur,
    blur_radius,
    cells_of,
    pool_strides,
    shifted,
)

_POSITION_CELLS = 15
# The side of a block, in the finest pixels. The lengths that follow are in blocks.
_BLOCK = 4
_SIGMAS = (0.0, 1.0, 3.0, 10.0)
_TRUNCATE = 3.0
# How far away the probabilities are also read, and after which of the blurs.
_RINGS = ((2, 1), (5, 2))


class Classifier(Protocol):
    """Maps features to class costs: our network, a user's classifier, or none at all."""

    @property
    def estimator(self) -> Any:
        """What users see as ``classifier_``."""

    def embed(self, rows: Array) -> Array:
        """Return rows of features in a form in which distances between them mean something."""

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the costs in `window`, at the centres of blocks of `strides` pixels."""


@dataclass(frozen=True)
class Position:
    """A small grid of features that is stretched over the last two axes of each image."""

    grid: Array

    @classmethod
    def plain(cls) -> "Position":
        """Give the height, the distance from the middle column, and the column, from 0 to 1."""
        y, x = np.meshgrid(*[np.linspace(0, 1, _POSITION_CELLS)] * 2, indexing="ij")
        return cls(np.stack([y, np.abs(2 * x - 1), x], axis=-1, dtype=np.float32))

    def layer(self, maps: Maps) -> Coarse:
        """Return the features for the image that `maps` describe."""
        frame = maps.frame or Frame.of_all(maps.shape)
        values = self.grid.reshape((1,) * (len(maps.shape) - 2) + self.grid.shape)
        strides = np.divide(frame.whole, values.shape[:-1]).tolist()
        return Coarse(values, strides, "position", frame.origin)


@dataclass(frozen=True)
class Context:
    """A first classifier, whose probabilities are summarised around each block of `strides`.

    Attributes
    ----------
    sigmas : ndarray of shape (n_blurs, n_axes)
        The widths of the nearby summaries, in blocks.
    whole : bool
        Whether the means over the image, the row, and what lies above and below follow.
    offsets : ndarray of shape (n_offsets, 1 + n_axes), or None
        Last come nearby summaries again, by their number, read so many blocks away.
    """

    classifier: Classifier
    strides: Shape
    sigmas: Array
    whole: bool
    offsets: Array | None = None

    @classmethod
    def around(cls, classifier: Classifier, axis_scales: Array, whole: bool) -> "Context":
        """Choose summaries that are round in physical space."""
        strides = pool_strides(axis_scales, _BLOCK)
        unit = axis_scales * _BLOCK / strides
        steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(unit))))
        # In a plane, all eight directions. In a volume, the six along the axes.
        steps = steps[np.isin(np.abs(steps).sum(axis=1), (1, 2) if len(unit) == 2 else 1)]
        directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
        offsets = [
            [number, *np.rint(distance * unit * direction)]
            for distance, number in _RINGS
            for direction in directions
        ]
        return cls(classifier, strides, np.outer(_SIGMAS, unit), whole, np.array(offsets, np.intp))

    @property
    def reach(self) -> Shape:
        """How many blocks beyond its own the summaries of a window depend on."""
        radii = (blur_radius(sigma, _TRUNCATE) for sigma in self.sigmas.max(axis=0))
        return tuple(radius + self._offset_reach for radius in radii)

    @property
    def _offset_reach(self) -> int:
        # The extra block is the one towards which a window's last pixels are interpolated.
        return 1 + (0 if self.offsets is None else int(np.abs(self.offsets[:, 1:]).max()))

    def first_stage(self, maps: Maps, window: Window | None = None) -> Array:
        """Return the first classifier's probabilities in each block of `window`.

        They are followed by the block's weight, which is the share of it that has data.
        """
        frame = maps.frame or Frame.of_all(maps.shape)
        sampled = None
        if window is not None:
            # Where blocks are sampled depends on the length of the last. So that every window
            # samples the same pixels, it is extended to end with as long a block as the image.
            axes = zip(window, frame.whole, self.strides, strict=True)
            sampled = tuple(slice(s.start, s.stop + (end - s.stop) % n) for s, end, n in axes)
        cells = cells_of(window or Frame.of_all(maps.shape).outer, self.strides)
        costs = self.classifier.costs(maps, sampled, self.strides)
        costs = costs[tuple(slice(span.stop - span.start) for span in cells)]
        grid = np.ones((*costs.shape[:-1], costs.shape[-1] + 1), np.float32)
        grid[..., :-1] = np.exp(-np.minimum(costs, 50))
        if maps.valid is not None:
            grid[..., -1] = block_weights(maps.valid[window or ...], self.strides)
        return grid

    def bands(self, grid: Any, parts: Sequence[Window]) -> Array | None:
        """Return for each row the means over the image, the row, and what lies above and below.

        The `grid` of the first stage may lie on disk, so it is read in `parts` that cover it.
        """
        if not self.whole:
            return None
        rows = np.zeros((*grid.shape[:-2], 1, grid.shape[-1]))
        for part in parts:
            values = grid[part]
            weights = np.ascontiguousarray(values[..., None, :, -1])
            rows[part[:-1]][..., :-1] += weights @ values[..., :-1]
            rows[part[:-1]][..., -1] += weights.sum(axis=-1)
        above = np.cumsum(rows, axis=-3)
        below = np.flip(np.cumsum(np.flip(rows, -3), axis=-3), -3)
        sums = np.stack([np.broadcast_to(above[..., -1:, :, :], rows.shape), rows, above, below])
        means: Array = np.divide(sums[..., :-1], sums[..., -1:], dtype=np.float32)
        return means

    def layer(self, maps: Maps, window: Window | None = None) -> Coarse:
        """Return the summaries for the pixels in `window`.

        The first stage runs here, unless the frame of the maps brings it for a larger image.
        """
        if maps.frame is not None and maps.frame.coarse is not None:
            (grid, bands), origin = maps.frame.coarse, maps.frame.origin
        else:
            grid, origin = self.first_stage(maps), (0,) * len(maps.shape)
            bands = self.bands(grid, [Frame.of_all(grid.shape[:-1]).outer])
        covered = cells_of(shifted(window or Frame.of_all(maps.shape).outer, origin), self.strides)
        cells = padded(covered, self._offset_reach, grid.shape[:-1])[0]
        read = padded(covered, self.reach, grid.shape[:-1])[0]
        values, inner = grid[read], shifted(cells, [-span.start for span in read])
        probabilities = np.ascontiguousarray(values[..., :-1])
        weights = values[..., -1] if values[..., -1].min() < 1 else None
        n_blurs, n_bands = len(self.sigmas), 0 if bands is None else len(bands)
        roots = np.empty((n_blurs + n_bands, *probabilities[inner].shape), np.float32)

        def fill(i: int) -> None:
            if bands is not None and i >= n_blurs:
                part = bands[i - n_blurs][cells[:-1]]
            else:
                part = blur(probabilities, self.sigmas[i], _TRUNCATE, inner, weights)
            # Roots spread out the small probabilities of rare classes.
            np.sqrt(np.maximum(part, 0), out=roots[i])

        threaded(fill, range(len(roots)))
        corner = np.multiply([span.start for span in cells], self.strides)
        features = _Summaries(roots, self.offsets)
        return Coarse(features, self.strides, "context", np.subtract(origin, corner).tolist())


@dataclass(frozen=True)
class _Summaries:
    """Stands for the array of each block's summaries, followed by those read at the `offsets`.

    It is several times as large as its `parts`, so only the windows that are asked for are made.
    """

    parts: Array
    offsets: Array | None

    @property
    def shape(self) -> Shape:
        return (*self.parts.shape[1:-1], len(self._readings) * self.parts.shape[-1])

    @property
    def nbytes(self) -> int:
        return self.parts.nbytes

    @cached_property
    def _readings(self) -> Array:
        """The number of each part that is read, and its offset along three axes."""
        readings = [[number, 0, 0, 0] for number in range(len(self.parts))]
        for number, *offset in [] if self.offsets is None else self.offsets.tolist():
            readings.append([number, *[0] * (3 - len(offset)), *offset])
        return np.array(readings, np.intp)

    def __getitem__(self, window: Window) -> Array:
        flat, cells = 3 - len(window), self.parts[0][window].shape[:-1]
        readings = self._readings + np.array([0] * (1 + flat) + [span.start for span in window])
        values = np.empty((*[1] * flat, *cells, len(readings), self.parts.shape[-1]), np.float32)
        parts = self.parts.reshape(len(self.parts), -1, *self.parts.shape[-3:])
        _read_around(parts, readings, values)
        return values.reshape(*cells, -1)


@kernel()
def _read_around(parts: Array, readings: Array, out: Array) -> None:
    """Give each cell of `out` the values of some parts at some offsets, which stop at the edges."""
    _, depth, height, width, n_classes = parts.shape
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            for i in range(len(readings)):
                plane = parts[readings[i, 0], min(max(z + readings[i, 1], 0), depth - 1)]
                row = plane[min(max(y + readings[i, 2], 0), height - 1)]
                for x in range(out.shape[2]):
                    source = min(max(x + readings[i, 3], 0), width - 1)
                    for k in range(n_classes):
                        out[z, y, x, i, k] = row[source, k]


@dataclass(frozen=True)
class UserClassifier:
    """A scikit-learn classifier over standardised features. It is None if it saw one class only.

    `odds` multiplies each class's probability, to undo the sampling and apply class weights.
    """

    estimator: Any
    mean: Array
    scale: Array
    odds: Array

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the cost of every class, also of those that the estimator never saw."""
        return maps.apply(self._row_costs, window, strides)

    def embed(self, rows: Array) -> Array:
        """Return the standardised features."""
        standardised: Array = (rows - self.mean) / self.scale
        return standardised

    def _row_costs(self, rows: Array) -> Array:
        probabilities = np.full((len(rows), len(self.odds)), self.estimator is None, np.float32)
        if self.estimator is not None:
            predicted = self.estimator.predict_proba(self.embed(rows))
            if not np.isfinite(predicted).all():
                raise ValueError("The classifier gave NaN as a probability. Use another one.")
            probabilities[:, self.estimator.classes_] = predicted
        return _weighted_costs(probabilities, self.odds)


@dataclass(frozen=True)
class Passthrough:
    """Takes the features as the probabilities, after checking that they are."""

    odds: Array
    estimator = "passthrough"

    def embed(self, rows: Array) -> Array:
        """Return the probabilities as they are."""
        return rows

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the costs of the features, weighted by class."""
        return maps.apply(self._row_costs, window, strides)

    def _row_costs(self, rows: Array) -> Array:
        sums = rows.sum(axis=1)
        if rows.min() < -1e-6 or np.abs(sums - 1).max() > 0.02:
            raise ValueError(
                "classifier='passthrough' needs probabilities, but the features run from "
                f"{rows.min():.4g} to {rows.max():.4g} and sum to between {sums.min():.4g} and "
                f"{sums.max():.4g} per pixel. Apply a softmax to logits, and select only the "
                "probabilities' channels with features=slice(0, n_classes)."
            )
        return _weighted_costs(rows.clip(0), self.odds)


@dataclass(frozen=True)
class ClassModel(PixelModel):
    """A classifier, and what it sees beside the features.

    Attributes
    ----------
    position : Position, Template or None
        Where each pixel lies: in its image, or relative to the objects.
    context : Context or None
        What a first classifier makes of each pixel's surroundings.
    sides : ndarray of shape (2, 2), or None
        The least and the greatest height and width for which a `Position` means what it did in fit.
    otherwise : ClassModel or None
        The model without position, for images of other sides and objects that a template misses.
    """

    classifier: Classifier
    position: Position | Template | None = None
    context: Context | None = None
    sides: Array | None = None
    otherwise: "ClassModel | None" = None

    def for_shape(self, shape: Shape) -> "ClassModel":
        """Return the model for images of a spatial shape."""
        if self.sides is None or self.otherwise is None:
            return self
        fits = (self.sides[0] <= shape[-2:]) & (shape[-2:] <= self.sides[1])
        return self if fits.all() else self.otherwise

    def margin(self, n_axes: int) -> Shape:
        """Return how far a template looks."""
        return self.position.margin if isinstance(self.position, Template) else (0,) * n_axes

    def alignment(self, n_axes: int) -> Shape:
        """Return the multiples at which the cells of both the context and a template start."""
        cells = self.position.strides if isinstance(self.position, Template) else 1
        return tuple(np.lcm(super().alignment(n_axes), cells).tolist())

    def exact_costs(self, maps: Maps, window: Window | None) -> Array:
        """Return the costs of the pixels in `window`."""
        costs = self.classifier.costs(self.inputs(maps, window), window)
        if isinstance(self.position, Template) and self.otherwise is not None:
            by_appearance = self.otherwise.exact_costs(maps, window)
            _keep_plain_objects(costs, by_appearance, self.position.ground)
        return costs

    def embed(self, maps: Maps, points: tuple[Array, ...]) -> Array:
        """Describe pixels. One model does so for images of all shapes, so that they compare."""
        return self.classifier.embed(self.inputs(maps).points(points))

    def inputs(self, maps: Maps, window: Window | None = None) -> Maps:
        """Return all that the classifier sees of the pixels in `window`."""
        maps = self._with_position(maps)
        return maps if self.context is None else maps.joined(self.context.layer(maps, window))

    @property
    def coarse_pass(self) -> CoarsePass | None:
        """The first stage of the context, if there is one."""
        if (context := self.context) is None:
            return None

        def compute(maps: Maps) -> Array:
            window = None if maps.frame is None else maps.frame.inner
            return context.first_stage(self._with_position(maps), window)

        return CoarsePass(context.strides, context.reach, compute, context.bands)

    @property
    def estimator(self) -> Any:
        """The network, the user's fitted classifier, or "passthrough"."""
        return self.classifier.estimator

    @property
    def is_passthrough(self) -> bool:
        """Whether the features are the probabilities."""
        return isinstance(self.classifier, Passthrough)

    @property
    def uses_position(self) -> bool:
        """Whether the classifier sees where each pixel lies."""
        return self.position is not None

    def _with_position(self, maps: Maps) -> Maps:
        return maps if self.position is None else maps.joined(self.position.layer(maps))


def _keep_plain_objects(costs: Array, by_appearance: Array, ground: int) -> None:
    """Mix in as much of `by_appearance` as it takes to keep the objects that it is sure of.

    A template may miss an object, and position would then erase it however plain it is to see.
    """
    found, plain = (1 - np.exp(-x[..., ground]) for x in (costs, by_appearance))
    # The bound sets in gradually, and reaches a half where appearance is 88% sure.
    least = plain * np.maximum(2 * plain - 1, 0) ** 2
    where = np.nonzero(least > np.maximum(found, 0))
    share = ((least[where] - found[where]) / (plain[where] - found[where]))[:, None]
    mixed = (1 - share) * np.exp(-costs[where]) + share * np.exp(-by_appearance[where])
    with np.errstate(divide="ignore"):
        costs[where] = -np.log(mixed)


def _weighted_costs(probabilities: Array, odds: Array) -> Array:
    """Multiply each class's probability by its odds, normalise again, and take logarithms."""
    weighted = (probabilities * odds).astype(np.float32)
    ones = np.ones(len(odds), np.float32)
    # A class of weight 0 may have had all the probability.
    weighted[weighted @ ones == 0] = odds
    weighted /= (weighted @ ones)[:, None]
    with np.errstate(divide="ignore"):
        costs: Array = -np.log(weighted)
    return costs
