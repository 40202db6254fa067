"""Draw a bounded sample of labelled pixels from the training images and from augmented copies.

A `View` mirrors, turns and zooms an image. `Jitter` changes its exposure, by about as much as
`Variation` finds that it varies between the training images.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklearn_sspn._data import IGNORED, nearest_positions
from sklearn_sspn._pixel_model._data import (
    N_FOLDS,
    ClassifierTask,
    Example,
    Kept,
    TrainingSet,
    by_image,
)
from sklearn_sspn._pixel_model._exposure import Exposure, rescale
from sklearn_sspn._pixel_model._model import Context, Position
from sklearn_sspn._pixel_model._template import Template
from sklearn_sspn._utils import Array, Shape, Window, padded
from sklearn_sspn.features._internal import Coarse, Extractor, spread_over

# The greatest logarithms of the zoom, and of a further stretch of each axis.
_ZOOM, _STRETCH = 0.3, 0.1
# How far the positions of a copy are shifted, in radii of the objects.
_SHIFT = 0.15
# The bend of the response curve, and each channel's own offset, as shares of the jitter.
_BEND, _TINT = 0.5, 0.15
# The variation of exposure is measured on at most this many images, and pixels of each.
_N_IMAGES = 64
_N_PIXELS = 4000
# The jitter is this share of the variation that is measured, up to a limit, in whole steps. With
# steps, a new scribble seldom changes the copies whose features are cached.
_SHARE, _LIMIT, _STEP = 1.25, 0.25, 0.05
# Classifiers are compared on about this many pixels at most, and on this many of their costs.
_N_CHECKS, _N_CHECK_COSTS = 30_000, 10**6
# Of an image with more pixels, a copy shows one piece with a margin.
_WHOLE_COPY_PIXELS, _MARGIN = 2**19, 64
# Built-in features are of order 1. A wide one hardly varies within a few images, and scaling it
# up would make any new image look extreme.
_LEAST_SCALE = 0.15
# Of all images together, about this many copies and pixels are filtered, and copies embedded.
_COPIES, _COPIED_PIXELS, _DEEP_COPIES = 96, 1e7, 32
_MOST_VIEWS = 12
# A copy of a thumbnail costs nearly as much as a larger one, and shows little that is new.
_PIXELS_PER_VIEW = 600
# The default network learns from so many pixels at most, and so many per piece. Other classifiers
# and other features take more time and memory for each.
_PIXELS, _FEWER_PIXELS = (400_000, 10_000), (150_000, 4000)
# Nor does a sample of the filters take more bytes than this. A fit holds up to four at once.
_MOST_BYTES = 2**28


@dataclass(frozen=True)
class Jitter:
    """Per channel: the mean and spread of the values, and how much of that exposure varies."""

    mean: Array
    spread: Array
    amount: Array

    def apply(self, image: Array, rng: np.random.Generator) -> Array:
        """Return the image with a random gain, offset and response curve."""
        if not self.amount.any():
            return image
        gain, offset, bend = rng.normal(size=3)
        offset += _TINT * rng.normal(size=len(self.mean))
        spread = np.where(self.spread > 0, self.spread, 1.0)
        values = rescale(image, 1 / spread, -self.mean / spread)
        bent = rescale(np.sqrt(values * values + 1), _BEND * bend * self.amount, 0 * spread)
        values += bent
        return rescale(
            values, spread * np.exp(gain * self.amount), self.mean + spread * offset * self.amount
        )


@dataclass(frozen=True)
class View:
    """A copy of part of an image. Every pixel is one of the image's, so labels stay exact.

    Attributes
    ----------
    sources : tuple of ndarray
        For each axis of the image, the positions that the copy shows, in its order.
    is_swapped : bool
        Whether the last two axes then change places.
    is_turned : bool
        Whether up is no longer up.
    """

    sources: tuple[Array, ...]
    is_swapped: bool = False
    is_turned: bool = False

    @classmethod
    def whole(cls, shape: Shape) -> "View":
        """Return the image as it is."""
        return cls(tuple(np.arange(length) for length in shape))

    @classmethod
    def draw(
        cls, window: Window, may_turn: bool, is_square: bool, rng: np.random.Generator
    ) -> "View":
        """Draw a copy of `window`. Only pixels that are square may have their axes swapped."""
        zoom, sources = rng.uniform(-_ZOOM, _ZOOM), []
        flips = rng.random(len(window)) < 0.5
        flips[:-1] &= may_turn
        is_swapped = bool(rng.random() < 0.6) and may_turn and is_square
        for axis, span in enumerate(window, -len(window)):
            length = span.stop - span.start
            # Slices are often thick, and repeating or skipping them would look like nothing real.
            factor = math.exp(zoom + rng.uniform(-_STRETCH, _STRETCH)) if axis >= -2 else 1.0
            n = max(1, round(length * factor))
            along = span.start + nearest_positions(length, n)
            sources.append(along[::-1] if flips[axis] else along)
        is_turned = is_swapped or bool(flips[:-1].any())
        return cls(tuple(sources), is_swapped, is_turned)

    @property
    def shape(self) -> Shape:
        """The spatial shape of the copy."""
        *others, rows, columns = map(len, self.sources)
        return (*others, columns, rows) if self.is_swapped else (*others, rows, columns)

    def of(self, array: Array) -> Array:
        """Return the copy of an array that starts with the image's spatial axes."""
        for axis, along in enumerate(self.sources):
            if not np.array_equal(along, np.arange(array.shape[axis])):
                array = array.take(along, axis)
        last = len(self.sources) - 1
        return np.ascontiguousarray(array.swapaxes(last - 1, last) if self.is_swapped else array)

    def origins(self, points: tuple[Array, ...]) -> tuple[Array, ...]:
        """Return where pixels of the copy are in the image."""
        points = (*points[:-2], points[-1], points[-2]) if self.is_swapped else points
        return tuple(along[p] for along, p in zip(self.sources, points, strict=True))

    def position(self, layer: Coarse, shift: Array) -> Coarse:
        """Return a layer in which the copy's pixels keep the image's positions, but for `shift`."""
        *others, rows, columns = layer.values.shape[:-1]
        cells = (*others, columns, rows) if self.is_swapped else (*others, rows, columns)
        strides = np.divide(self.shape, cells)
        centres = (np.indices(cells).reshape(len(cells), -1) + 0.5) * strides[:, None]
        origins = self.origins(tuple(centres.astype(np.intp)))
        values = replace(layer, origin=shift.tolist()).points(origins)
        return Coarse(values.reshape(*cells, -1), strides.tolist(), layer.kind)


@dataclass(frozen=True)
class Variation:
    """Statistics of some training images.

    Attributes
    ----------
    levels, moments : ndarray of shape (n_images, 2, 4, n_channels) and (n_images, 2, n_channels)
        Each image's levels, and its mean and variance.
    medians, owners : ndarray of shape (n_pieces, n_classes, n_channels) and (n_pieces,)
        The median of each class in each piece, NaN if it has too few pixels; and the piece's image.
    """

    levels: Array
    moments: Array
    medians: Array
    owners: Array

    @classmethod
    def survey(cls, data: TrainingSet) -> "Variation":
        """Read some of the labelled images."""
        labelled = data.labelled
        chosen = [labelled[i] for i in spread_over(len(labelled), _N_IMAGES)]
        levels, moments, medians = zip(*data.map(_measure_image, None, None, chosen), strict=True)
        owners = np.repeat(np.arange(len(chosen)), list(map(len, medians)))
        return cls(np.array(levels), np.array(moments), np.concatenate(medians), owners)

    def exposure(self, normalize: bool) -> Exposure:
        """Fit the exposure. It leaves outliers alone if clipping them would erase a class."""
        exposure = Exposure.fit(self.levels, normalize)
        for medians, owner in zip(self.medians, self.owners, strict=True):
            if (np.abs(exposure.clipped(medians, self.levels[owner]) - medians) > 0).any():
                return Exposure(self.levels[:, 0], normalize)
        return exposure

    def jitter(self, exposure: Exposure) -> Jitter:
        """Find how far to vary the exposure.

        A change of exposure moves every class, so the steadiest class bounds it. Calibrated values,
        such as CT numbers and reflectances, have a steady class, and are left as they are.
        """
        gains, offsets = np.array([exposure.correction(x) for x in self.levels]).swapaxes(0, 1)
        means = self.moments[:, 0] * gains + offsets
        spread = np.sqrt((self.moments[:, 1] * gains**2).mean(axis=0) + means.var(axis=0))
        medians = self.medians * gains[self.owners, None] + offsets[self.owners, None]
        counts = np.isfinite(medians[..., 0]).sum(axis=0)
        common = counts >= max(2, counts.max() / 2)
        amount = np.zeros_like(spread)
        if common.any():
            steadiest = np.nanstd(medians[:, common], axis=0, ddof=1).min(axis=0)
            np.divide(_SHARE * steadiest, spread, out=amount, where=spread > 0)
        amount = np.minimum(np.rint(amount / _STEP) * _STEP, _LIMIT)
        # Unequal amounts would turn a change of brightness into one of hue.
        amount = np.minimum(amount, amount[amount > 0].min(initial=_LIMIT))
        return Jitter(means.mean(axis=0), spread, amount)


def _measure_image(_: None, example: Example) -> tuple[Array | None, Array, Array]:
    (image, valid), truth = example.read(), example.truth()
    medians = np.full((len(example.pieces), len(example.classes), image.shape[-1]), np.nan)
    for row, piece in zip(medians, example.pieces, strict=True):
        labelled = _choose_pixels(truth[piece.window] >= 0)
        values, classes = image[piece.window][labelled].astype(float), truth[piece.window][labelled]
        for k in np.flatnonzero(np.bincount(classes) >= 10):
            row[k] = np.median(values[classes == k], axis=0)
    values = image[_choose_pixels(np.ones(truth.shape, bool) if valid is None else valid)].astype(
        float
    )
    return (
        example.measure(image, valid),
        np.array([values.mean(axis=0), values.var(axis=0)]),
        medians,
    )


def _choose_pixels(where: Array) -> tuple[Array, ...]:
    """Return the indices of a few thousand of the true pixels."""
    places = np.flatnonzero(where)
    chosen = np.random.default_rng(0).choice(places, min(len(places), _N_PIXELS), replace=False)
    return np.unravel_index(chosen, where.shape)


@dataclass(frozen=True)
class SampledPixels:
    """Sampled pixels.

    Attributes
    ----------
    rows : ndarray of shape (n_pixels, n_features)
        The features, less `mean` and divided by `scale`. They then lie from `low` to `high`.
        Each is of one of the `kinds`.
    targets, folds : ndarray of shape (n_pixels,)
        Each pixel's class and fold.
    is_turned, is_check : ndarray of shape (n_pixels,)
        Whether it comes from a turned copy, and whether it is one of the pixels of the images
        themselves on which classifiers are compared. Those are the same in every draw of a fit.
    """

    rows: Array
    mean: Array
    scale: Array
    low: Array
    high: Array
    kinds: Array
    targets: Array
    folds: Array
    is_turned: Array
    is_check: Array


class _ViewSample(NamedTuple):
    kinds: Array
    rows: Array
    targets: Array
    folds: Array
    is_turned: Array
    is_check: Array


def sampled_shares(data: TrainingSet) -> Array:
    """Return each class's share of a sample. Rare classes get more than their natural share."""
    roots = np.sqrt(data.weights @ data.counts)
    shares: Array = roots / roots.sum()
    return shares


@dataclass(frozen=True)
class Sampler:
    """A plan for sampling pixels, which picks the same ones every time.

    Attributes
    ----------
    task : ClassifierTask
        The features to sample, the exposure and the seed.
    per_view : float
        About how many pixels are drawn, at most, from one copy of each image.
    n_views : int
        How many copies each image has, itself included.
    may_turn : bool
        Whether copies may be turned.
    positions, contexts
        What follows the features, if anything. There is one of each without each fold, and last
        the position for a model of all the folds.
    """

    task: ClassifierTask
    jitter: Jitter
    per_view: float
    n_views: int
    positions: Sequence[Position | Template] | None
    may_turn: bool = True
    contexts: list[Context] | None = None

    @classmethod
    def plan(
        cls, task: ClassifierTask, data: TrainingSet, variation: Variation, exposure: Exposure
    ) -> "Sampler":
        """Plan the first draw, which is from the filters alone if there are slower features too."""
        task = replace(task, features=task.features.filters or task.features, exposure=exposure)
        is_network, n_views = task.classifier is None, _count_views(task, data)
        has_position = is_network and data.has_unseen_images and not data.crops
        most, per_piece = _PIXELS if is_network and task.features.filters else _FEWER_PIXELS
        # Each channel gives about seven features, beside some 140 of texture.
        affordable = _MOST_BYTES / (4 * (140 + 7 * data.spec.n_channels))
        per_view = min(task.max_pixels or most, per_piece * len(data.pieces), affordable) / n_views
        positions = [Position.plain()] * (N_FOLDS + 1) if has_position else None
        return cls(task, variation.jitter(exposure), per_view, n_views, positions)

    @property
    def has_template(self) -> bool:
        """Whether position is measured from the objects."""
        return self.positions is not None and isinstance(self.positions[0], Template)

    def with_features(self, features: Extractor, data: TrainingSet) -> "Sampler":
        """Plan the later draws, which are from all the features."""
        task = replace(self.task, features=features)
        return replace(self, task=task, n_views=_count_views(task, data))

    def draw(self, data: TrainingSet, title: str) -> SampledPixels:
        """Sample the pixels, and standardise their features."""
        totals = np.maximum(data.weights @ data.counts, 1e-300)
        per_pixel = sampled_shares(data) / totals
        n_checks = min(self.per_view, _N_CHECKS, _N_CHECK_COSTS / len(totals))
        rates, check_rates = (
            np.minimum(n * per_pixel, 1 / data.weights.max()) for n in (self.per_view, n_checks)
        )
        parts: list[_ViewSample] = []
        drawn = data.map(_sample_image, (self, rates, check_rates), title)
        for image, (views, kept) in zip(data.labelled, drawn, strict=True):
            parts += views
            data.keep(image, kept)
        kinds = parts[0].kinds
        rows, *columns = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        del parts
        floor = 1.0 if data.spec.is_multiband else _LEAST_SCALE
        floors = np.select(
            [kinds == "given", np.isin(kinds, ("position", "context"))], [0, 0.15], floor
        )
        return SampledPixels(rows, *_standardise(rows, floors), kinds, *columns)

    def view(
        self, example: Example, number: int, shape: tuple[int, ...]
    ) -> tuple[View, np.random.Generator]:
        """Return a copy of an image, and the generator of its exposure.

        These do not depend on the seed, so that a refit finds their features in the cache.
        """
        rng = np.random.default_rng([example.number, number])
        if number == 0:
            return View.whole(shape), rng
        window = tuple(slice(0, length) for length in shape)
        if math.prod(shape) > _WHOLE_COPY_PIXELS:
            piece = example.pieces[rng.integers(len(example.pieces))]
            window = padded(piece.window, _MARGIN, shape)[0]
        may_turn = self.may_turn and (number + example.number) % 2 == 0
        is_square = math.isclose(*self.task.axis_scales[-2:], rel_tol=0.1)
        return View.draw(window, may_turn, is_square, rng), rng


def _count_views(task: ClassifierTask, data: TrainingSet) -> int:
    """Return how many copies of each image there is time for, itself included.

    Channels and users' features may have a meaning that copies would not keep.
    """
    if not (task.augment and task.features.is_built_in):
        return 1
    sizes = [sum(piece.size for piece in pieces) for pieces in by_image(data.pieces).values()]
    affordable = _COPIED_PIXELS / np.minimum(sizes, _WHOLE_COPY_PIXELS).sum()
    n_views = min(_COPIES / len(sizes), affordable, _MOST_VIEWS, np.mean(sizes) / _PIXELS_PER_VIEW)
    if task.features.is_slow:
        return max(1, round(float(n_views) * _DEEP_COPIES / _COPIES))
    return max(3, round(float(n_views)))


def _sample_image(
    shared: tuple[Sampler, Array, Array], example: Example
) -> tuple[list[_ViewSample], Kept]:
    """Sample each copy of one image. Also return the slow features that are new."""
    sampler, rates, check_rates = shared
    (image, valid), truth, exposure = example.read(), example.truth(), sampler.task.exposure
    assert exposure is not None
    levels = example.measure(image, valid)
    image = exposure.apply(image, levels)
    folds = np.zeros(truth.shape, np.int8)
    for piece in example.pieces:
        folds[piece.window] = piece.fold
    n_labelled = np.count_nonzero(truth != IGNORED)
    parts, kept, position = [], {}, None
    for number in range(sampler.n_views):
        view, rng = sampler.view(example, number, truth.shape)
        labels = view.of(truth)
        places = np.flatnonzero(labels != IGNORED)
        if len(places) == 0:
            continue
        copy = sampler.jitter.apply(view.of(image), rng) if number else image
        # Dim objects must be found beside bright ones too, which normalising cannot even out.
        if number % 3 == 2:
            copy = exposure.dimmed(copy, levels, np.random.default_rng([number, example.number]))
        copy_valid = None if valid is None else view.of(valid)
        maps, kept[number] = sampler.task.maps(copy, copy_valid, example.kept.get(number))
        if sampler.positions is not None:
            source = sampler.positions[example.pieces[0].fold]
            position = position or source.layer(maps)
            shift = np.zeros(truth.ndim)
            if isinstance(source, Template):
                shift[-2:] = _SHIFT * rng.normal(size=2) * (source.radii * source.strides)[-2:]
            maps = maps.joined(view.position(position, shift) if number else position)
        if sampler.contexts is not None:
            # The context comes from the network that did not see this image, as it will for new
            # ones. With the far features, the second would learn the images and not the context.
            maps = maps.joined(sampler.contexts[example.pieces[0].fold].layer(maps)).without("far")

        rng = np.random.default_rng([sampler.task.seed, example.number, number])
        targets = labels.ravel()[places]
        # A pixel is drawn if its random key is below its class's rate. The keys are scaled so that
        # each copy gives as many pixels as the image, whatever its size, and at least one.
        keys = rng.random(len(places), np.float32) * (len(places) / n_labelled / example.weight)
        keys[keys.argmin()] = -1
        chosen = np.flatnonzero(keys < rates[targets])
        points, targets = np.unravel_index(places[chosen], labels.shape), targets[chosen]
        is_check = (keys[chosen] < check_rates[targets]) & (number == 0)
        is_turned = np.full(len(chosen), view.is_turned)
        rows, point_folds = maps.points(points), folds[view.origins(points)]
        parts.append(_ViewSample(maps.kinds, rows, targets, point_folds, is_turned, is_check))
    return parts, {n: layers for n, layers in kept.items() if layers and n not in example.kept}


def _standardise(rows: Array, floors: Array) -> tuple[Array, Array, Array, Array]:
    """Centre and scale the columns in place. Return their means, scales and new extremes."""
    mean = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows))
    scale = np.maximum(spread, floors).astype(np.float32)
    # What varies by rounding error alone is constant.
    scale[scale <= 1e-6 * np.abs(mean)] = np.inf
    rows /= scale
    return mean, scale, rows.min(axis=0), rows.max(axis=0)
