"""Measure position from where the objects are, so that it moves with them.

An organ or a cell lies in much the same place in every training image, but need not in the next.
So it is found by a correlation filter over the pooled filter responses (Bolme et al., 2010), and
the classifier is told where each pixel lies relative to the matches. These may be mirrored, or
turned by quarters. Every step is local: any number of objects may be found, and a window gives the
same result as the whole image.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from sklearn_sspn._pixel_model._data import N_FOLDS, ClassifierTask, Example, TrainingSet
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.features._internal import (
    Coarse,
    Maps,
    block_weights,
    blur,
    blur_radius,
    pool,
    pool_strides,
    spread_over,
)

# A template is the mean of at most so many images, and reads at most so many colours.
_N_IMAGES, _N_COLOURS = 48, 4
# Objects are compact if their pixels spread less than this, relative to all the frame's.
_COMPACT = 0.65
# An object's radius is the root mean square distance of its pixels from their centre. Blocks are
# pooled until it is at most so many cells. The template reaches so many radii.
_MOST_CELLS, _EXTENT = 8, 3.0
# Added to the power spectrum that the template is divided by.
_RIDGE = 30.0
# Each patch is also shown turned, by these degrees.
_TURNS = (-25, 0, 25)
_TRUNCATE = 3.0
# The poses in which a template is matched: with either axis flipped, and the same transposed. Each
# matrix takes a step in the image to one in the object.
_FLIPS = list(itertools.product((1, -1), repeat=2))
_POSES = np.array([np.diag(flips)[::order] for order in (1, -1) for flips in _FLIPS], np.float32)


@dataclass(frozen=True)
class Template:
    """What an object and its surroundings look like, over the last two axes.

    Attributes
    ----------
    columns, mean, scale : ndarray of shape (n_features,)
        The near features that are read, and how they are standardised.
    steps, strides : tuple of int
        The shape of a cell, in blocks of the near features and in pixels.
    radii : ndarray of shape (n_axes,)
        The radius of an object, in cells.
    weights : ndarray of shape (1 or 2, n_rows, n_columns, n_features)
        The correlation filter, and where pixels are square the one of a transposed object.
        An object in a new image typically scores 1.
    ground : int
        The class around the objects.
    threshold : tuple of float
        What a match must score: at least, as a share of the best score around it, and at most.
    sharpness : float
        How fast the odds of a match grow with its score.
    rivalry : float
        Matches compete over about this many radii, so that a good one hides poor ones near it.
    turned : float
        How much the score of a turned or mirrored match counts, beside that of an upright one.
    """

    columns: Array
    mean: Array
    scale: Array
    steps: Shape
    strides: Shape
    radii: Array
    weights: Array
    ground: int
    threshold: tuple[float, float, float] = (0.25, 0.75, 0.55)
    sharpness: float = 20.0
    rivalry: float = 2.0
    turned: float = 0.85

    @property
    def margin(self) -> Shape:
        """How many pixels away the position of a pixel depends on the features."""
        cells = self._reach + np.ceil(_TRUNCATE * (self.radii + self._in_plane)).astype(int) + 5
        return tuple((cells * self.strides).tolist())

    def layer(self, maps: Maps) -> Coarse:
        """Return how near each cell is to the centre of a match, and on which side of it.

        Sides are the object's own, whichever way it lies.
        """
        radius, across = self.radii[-1], self._in_plane
        scores = self.scores(maps)
        poses = _POSES[: scores.shape[-1]]
        # Where nothing matches well, an unusual object is likelier than none.
        least, share, most = self.threshold
        best = ndimage.maximum_filter(scores.max(axis=-1), 2 * self._reach + 1, mode="nearest")
        threshold = np.clip(share * best, least, most)
        odds, nothing = (np.exp(self.sharpness * (x.clip(-1, 3) - 1)) for x in (scores, threshold))
        rivals = self.rivalry**2 * blur(odds.sum(axis=-1), self.rivalry * across, _TRUNCATE)
        # A match at the threshold counts about half as much as a clear one.
        centres = odds / (nothing / 16 + rivals)[..., None]
        near = blur(centres.sum(axis=-1), across / 2, _TRUNCATE) / 4
        by_pose = blur(centres, across, _TRUNCATE)
        total = by_pose.sum(axis=-1) + np.float32(1e-4)
        wide, pose = np.sqrt(total), np.tensordot(by_pose / total[..., None], poses, 1)
        down, right = (ndimage.correlate1d(wide, [-radius, 0, radius], axis) for axis in (-2, -1))
        slopes = [pose[..., i, 0] * down + pose[..., i, 1] * right for i in (0, 1)]
        values = np.stack([near, wide, *slopes], -1, dtype=np.float32)
        return Coarse(values, self.strides, "position")

    def scores(self, maps: Maps) -> Array:
        """Return how well the template matches at each cell, in each pose along a last axis."""
        values, weights = _cells(maps, self.columns, self.steps)
        values = (values - self.mean) / self.scale * weights[..., None]
        # The slices of a volume show the same object, so their evidence is pooled.
        scores = blur(self._correlate(values), self.radii - self._in_plane, _TRUNCATE)
        scores[..., 1:] *= self.turned
        return scores

    @property
    def _reach(self) -> Array:
        return np.ceil(_TRUNCATE * self.rivalry * self.radii).astype(int)

    @property
    def _in_plane(self) -> Array:
        return np.where(np.arange(len(self.radii)) < len(self.radii) - 2, 0, self.radii)

    def _correlate(self, values: Array) -> Array:
        """Correlate standardised cells with the weights, and divide by their local contrast."""
        (rows, columns), reach = values.shape[-3:-1], self.weights.shape[1] // 2
        size = [fft.next_fast_len(max(n, reach + 1) + reach, real=True) for n in (rows, columns)]
        spectrum = fft.rfft2(values.astype(np.float32), size, axes=(-3, -2))
        kernels = [w[::down, ::right] for w in self.weights for down, right in _FLIPS]
        filters = fft.rfft2(np.array(kernels)[:, ::-1, ::-1], size, axes=(1, 2))
        products = np.einsum("...ijk,pijk->...ijp", spectrum, filters)
        sums = fft.irfft2(products, size, axes=(-3, -2))
        energy = blur((values * values).mean(axis=-1), self._in_plane, _TRUNCATE)
        scores: Array = sums[..., reach : reach + rows, reach : reach + columns, :]
        return scores / np.sqrt(energy + np.float32(0.05))[..., None]


def _near(maps: Maps) -> Coarse:
    return next(x for x in maps.layers if isinstance(x, Coarse) and x.kind == "near")


def _cells(maps: Maps, columns: Array, steps: Shape) -> tuple[Array, Array]:
    """Return the means of some near features in each cell, and the share of it that has data."""
    near = _near(maps)
    values = near.values[tuple(slice(0, n) for n in near.values.shape[:-1])].take(columns, -1)
    weights = block_weights(maps.valid, tuple(map(int, near.strides)))
    weights = np.ones(values.shape[:-1], np.float32) if weights is None else weights
    if max(steps) == 1:
        return values, weights
    return pool(values, steps, weights), pool(weights, steps)


@dataclass(frozen=True)
class Objects:
    """Where the classes other than the ground lie, in training images that have them in one place.

    Attributes
    ----------
    centres : dict
        By image, the mean position of those pixels along each axis.
    radius : float
        Their typical distance from it in the last two axes, in pixels.
    ground : int
        The class that they lie on.
    """

    centres: dict[int, Array]
    radius: float
    ground: int

    @classmethod
    def find(cls, data: TrainingSet) -> "Objects | None":
        """Return the objects, or None for scenes, layers and scattered objects."""
        labelled = data.labelled
        chosen = [labelled[i] for i in spread_over(len(labelled), _N_IMAGES)]
        shapes, sums = map(np.array, zip(*data.map(_moments, None, None, chosen), strict=True))
        # The ground is the class that lies furthest out.
        counts, outwards = sums[:, :, 0, 0], (sums[:, :, 2] - sums[:, :, 1])[..., -2:].sum(axis=-1)
        totals = counts.sum(axis=0)
        ground = np.where(totals > 0, outwards.sum(axis=0) / np.maximum(totals, 1), -1).argmax()
        sums = np.delete(sums, ground, axis=1).sum(axis=1)
        has = sums[:, 0, 0] > 0
        images = np.compress(has, chosen).tolist()
        if len({piece.fold for piece in data.pieces if piece.image in images}) < 2:
            return None
        means, squares = (sums[has, power] / sums[has, 0] for power in (1, 2))
        spreads = np.sqrt(np.maximum(squares - means**2, 0))[:, -2:]
        if np.median(spreads.max(axis=1)) * math.sqrt(12) > _COMPACT:
            return None
        radius = np.median(np.linalg.norm(spreads * shapes[has, -2:], axis=1))
        return cls(dict(zip(images, means * shapes[has], strict=True)), float(radius), int(ground))

    def templates(self, task: ClassifierTask, data: TrainingSet) -> list[Template]:
        """Return a template without each fold, and last the one of all the images."""
        filters = task.features.source
        blocks, n_blurs = (
            pool_strides(filters.axis_scales_, filters.settings_.near_side),
            len(filters.settings_.near_sigmas),
        )
        step = 2 ** max(0, math.ceil(math.log2(max(self.radius / blocks[-1] / _MOST_CELLS, 1))))
        steps = (*[1] * (len(blocks) - 2), step, step)
        strides = np.multiply(blocks, steps)
        radii = task.axis_scales / strides
        radii *= max(self.radius / strides[-1], 1) / radii[-1]
        radii[-2] = radii[-1]
        shared = (task, self, steps, n_blurs, blur_radius(radii[-1], _EXTENT))
        found = zip(*data.map(_patch, shared, None, self.centres), strict=True)
        columns, folds, moments, patches = map(np.array, found)
        mean = moments[:, 0].mean(axis=0)
        scale = np.sqrt(moments[:, 1].mean(axis=0) + moments[:, 0].var(axis=0)) + 1e-3
        # A transposed object has the same responses, with those along the two axes exchanged.
        exchanged = np.searchsorted(columns[0], filters._bank().transposed[columns[0]])
        if is_square := math.isclose(*task.axis_scales[-2:], rel_tol=0.1):
            mean, scale = (mean + mean[exchanged]) / 2, (scale + scale[exchanged]) / 2
        patches = np.nan_to_num((patches - mean) / scale)
        fields = (columns[0], mean, scale, steps, tuple(strides.tolist()), radii)
        templates = []
        for fold in range(N_FOLDS + 1):
            weights = [_filter(patches[folds != fold])]
            weights += [weights[0].swapaxes(0, 1)[..., exchanged]] * is_square
            templates.append(Template(*fields, np.array(weights), self.ground))
        # Scores are scaled by those of objects that the template did not see.
        best = list(data.map(_held_out_score, (task, self, templates), None, self.centres))
        typical = max(float(np.median(best)), 1.0)
        return [replace(template, weights=template.weights / typical) for template in templates]


def _moments(_: None, example: Example) -> tuple[Shape, Array]:
    """Sum the powers 0 to 2 of each class's positions, from 0 to 1: (n_classes, 3, n_axes)."""
    truth = example.truth()
    places = np.flatnonzero(truth >= 0)
    places = np.random.default_rng(0).choice(places, min(len(places), 20_000), replace=False)
    positions = (np.transpose(np.unravel_index(places, truth.shape)) + 0.5) / truth.shape
    sums = np.zeros((len(example.classes), 3, truth.ndim))
    np.add.at(sums, truth.ravel()[places], positions[:, None] ** np.arange(3)[:, None])
    return truth.shape, sums


def _patch(
    shared: tuple[ClassifierTask, Objects, Shape, int, int], example: Example
) -> tuple[Array, int, Array, Array]:
    """Return the columns, the fold, the cells' mean and variance, and those around the centre.

    Cells without data, or beyond the image, are NaN. A volume gives its object's middle slices.
    """
    task, objects, steps, n_blurs, reach = shared
    maps = task.features.maps(*task.exposed(example))
    near, n_colours = _near(maps), example.spec.n_channels
    columns = np.r_[: min(n_colours, _N_COLOURS), n_colours : near.n_features // n_blurs]
    values, weights = _cells(maps, columns, steps)
    moments = np.array([values[weights > 0].mean(axis=0), values[weights > 0].var(axis=0)])
    *plane, row, column = (objects.centres[example.number] / near.strides / steps).astype(int)
    values = np.where(weights[..., None] > 0, values, np.nan)
    if plane:
        values = values[max(plane[0] - 1, 0) : plane[0] + 2].mean(axis=0)
    values = np.pad(values, [(reach, reach), (reach, reach), (0, 0)], constant_values=np.nan)
    patch = values[row : row + 2 * reach + 1, column : column + 2 * reach + 1]
    return columns, example.pieces[0].fold, moments, patch


def _held_out_score(
    shared: tuple[ClassifierTask, Objects, list[Template]], example: Example
) -> float:
    """Return the best score within half a radius of an object's centre."""
    task, objects, templates = shared
    template = templates[example.pieces[0].fold]
    scores = template.scores(task.features.maps(*task.exposed(example)))
    centre = (objects.centres[example.number] / template.strides).astype(int)
    spans = zip(centre, np.ceil(template.radii / 2).astype(int), strict=True)
    return float(scores[tuple(slice(max(i - n, 0), i + n + 1) for i, n in spans)].max())


def _filter(patches: Array) -> Array:
    """Return the mean patch divided by the patches' power spectrum, with a norm of 1."""
    side, n_features = patches.shape[-2:]
    patches = np.concatenate([ndimage.rotate(patches, a, (1, 2), False, order=1) for a in _TURNS])
    taper = np.sqrt(np.hanning(side + 2)[1:-1])
    spectra = fft.fft2(patches * np.outer(taper, taper)[..., None], axes=(1, 2))
    power = np.einsum("nijk,nijl->ijkl", spectra, spectra.conj()) / len(patches) / (side / 2) ** 2
    power = ndimage.gaussian_filter(power, (1, 1, 0, 0), mode="wrap") + _RIDGE * np.eye(n_features)
    weights = fft.ifft2(np.linalg.solve(power, spectra.mean(axis=0)[..., None]), axes=(0, 1))
    # The blur allows for objects that differ a little in size and shape.
    weights = ndimage.gaussian_filter(weights[..., 0].real, (0.7, 0.7, 0))
    scaled: Array = (weights / (np.linalg.norm(weights) + 1e-12)).astype(np.float32)
    return scaled
