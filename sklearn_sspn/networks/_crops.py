"""Choose the network's scale, hold a bounded part of the training set, and draw crops from it."""

import heapq
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from sklearn_sspn._data import IGNORED, load_labels
from sklearn_sspn._pixel_model import ClassifierTask, Example, TrainingSet
from sklearn_sspn._utils import Array, neighbours, tiles
from sklearn_sspn.features._internal import spread_over
from sklearn_sspn.networks._layers import STRIDE
from sklearn_sspn.networks._model import NetworkInput, position_planes

# The greatest side of a crop, the pixels of a batch, and its most crops.
_SIDE, _BATCH_PIXELS, _MOST_CROPS = 128, 4 * 128**2, 16
# Images are halved while they keep this side, and their thinnest class this thickness.
_LEAST_SIDE, _LEAST_THICKNESS = 256, 8
# The scale and the channels' statistics are measured on at most this many images.
_N_IMAGES = 32
# The bytes of all the patches that are held, and the greatest area of one.
_HELD_BYTES, _PATCH_PIXELS = 2**27, 512**2
# Of each class in a patch, this many pixels are kept for crops to be centred near.
_N_CENTRES = 128
# The shares of the crops that are centred by class, that are not resampled, and that are not told
# their position, so that the network can do without it.
_BY_CLASS, _EXACT, _UNPLACED = 1 / 3, 1 / 3, 0.2
# The greatest logarithm of the zoom, the tilt of upright images, and the spread of the exposure.
_ZOOM, _TILT, _JITTER = 0.3, math.radians(15), 0.2
# The spread of the elastic deformation, as a share of a crop's side, and the strongest noise.
_DEFORMATION, _NOISE = 1 / 32, 0.15


def plan_input(task: ClassifierTask, data: TrainingSet) -> tuple[NetworkInput, int]:
    """Return what the network is to see of an image, and the side of its crops."""
    axis = int(np.argmin(task.axis_scales)) if data.spec.n_spatial == 3 else None
    chosen = [data.labelled[i] for i in spread_over(len(data.labelled), _N_IMAGES)]
    moments, sides, areas, outlines = map(
        np.array, zip(*data.map(_measure, (task, axis), None, chosen), strict=True)
    )
    mean = moments[:, 0].mean(axis=0)
    scale = np.sqrt(moments[:, 1].mean(axis=0) + moments[:, 0].var(axis=0))
    channels = np.arange(len(mean))[task.features.source if task.features.is_raw else ...]
    varies = scale > 1e-6 * np.abs(mean)
    channels = channels[varies[channels]] if varies[channels].any() else channels[:1]
    scale = np.where(varies, scale, np.inf)

    shorter, longer = np.median(sides, axis=0)
    thickness = 2 * areas.sum(axis=0) / np.maximum(outlines.sum(axis=0), 1)
    room = min(shorter / _LEAST_SIDE, thickness[thickness > 0].min() / _LEAST_THICKNESS)
    shrink = 2 ** int(math.log2(max(room, 1)))
    enlarge = 2 if 2 * longer <= _SIDE else 1
    side = np.clip(STRIDE * math.ceil(longer * enlarge / shrink / STRIDE), 2 * STRIDE, _SIDE)
    reach = int(axis is not None)
    seen = NetworkInput(channels, mean[channels], scale[channels], axis, reach, shrink, enlarge)
    return seen, int(side)


def _measure(shared: tuple[ClassifierTask, int | None], example: Example) -> tuple[Any, ...]:
    """Return an image's means and variances, its sides, and each class's area and outline."""
    task, across = shared
    (image, valid), truth, n = task.exposed(example), example.truth(), len(example.classes)
    places = np.flatnonzero(np.ones(truth.shape, bool) if valid is None else valid)
    places = np.random.default_rng(0).choice(places, 2**14)
    values = image[np.unravel_index(places, truth.shape)].astype(float)
    axes, outlines = [axis for axis in range(truth.ndim) if axis != across], np.zeros(n)
    for axis in axes:
        first, second = (truth[side] for side in neighbours(axis))
        # The rims of strokes count too, since shrinking would lose thin ones.
        rims = np.append(first[first != second], second[first != second])
        outlines += np.bincount(rims[rims != IGNORED], minlength=n)
    areas = np.bincount(truth[truth != IGNORED], minlength=n)
    sides = sorted(truth.shape[axis] for axis in axes)
    return [values.mean(axis=0), values.var(axis=0)], sides, areas, outlines


class TrainingPatch(NamedTuple):
    """A part of one slice, once it is shrunk.

    Attributes
    ----------
    planes : ndarray of shape (rows, columns, n_inputs)
        Spurious pixels have the values of the nearest other pixel.
    marks : ndarray of shape (n_spurious, n_inputs)
        Their own values.
    labels : ndarray of shape (rows, columns, 3)
        Each pixel's class number or IGNORED, its fold, and whether it is spurious.
    centres, masses : ndarray of shape (n, 2) and (n,)
        Some labelled pixels, and how many each stands for, times the image's weight.
    corner, whole : ndarray of shape (2,)
        Where the patch starts in its slice, and the shape of that.
    """

    planes: Array
    marks: Array
    labels: Array
    centres: Array
    masses: Array
    corner: Array
    whole: Array

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return sum(array.nbytes for array in self)

    @property
    def centre_labels(self) -> Array:
        """The `labels` of the centres."""
        labels: Array = self.labels[*self.centres.T]
        return labels

    def with_marks_moved(self, reach: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the planes and the labels, either without marks or with them somewhere else.

        The penalty alone is not enough, since a silent place still shows where a mark lies.
        """
        if not len(self.marks):
            return self.planes, self.labels
        planes, labels = self.planes.copy(), self.labels.copy()
        labels[..., 2] = 0
        if rng.random() < 0.5:
            places = np.argwhere(self.labels[..., 2]) + rng.integers(-reach, reach + 1, 2)
            rows, columns = (places % planes.shape[:2]).T
            planes[rows, columns], labels[rows, columns, 2] = self.marks, 1
        return planes, labels


def hold_patches(
    task: ClassifierTask, data: TrainingSet, seen: NetworkInput
) -> list[TrainingPatch]:
    """Return all labelled patches or, if they are too many, a sample that favours rare classes."""
    rng, totals = np.random.default_rng(task.seed), data.weights @ data.counts
    held: list[tuple[float, int, int, TrainingPatch]] = []
    n_bytes = 0
    for i, patches in enumerate(data.map(_cut_patches, (task, seen), "Cutting patches")):
        for j, patch in enumerate(patches):
            worth = (patch.masses / totals[patch.centre_labels[:, 0]]).sum()
            heapq.heappush(held, (worth / rng.exponential(), i, j, patch))
            n_bytes += patch.nbytes
            while n_bytes > _HELD_BYTES and len(held) > 1:
                n_bytes -= heapq.heappop(held)[-1].nbytes
    return [entry[-1] for entry in sorted(held, key=lambda entry: entry[1:3])]


def _cut_patches(
    shared: tuple[ClassifierTask, NetworkInput], example: Example
) -> list[TrainingPatch]:
    task, seen = shared
    (image, valid), truth, step = task.exposed(example), example.truth(), seen.shrink
    labels = np.zeros((*truth.shape, 3), np.int16)
    labels[..., 0] = truth
    for piece in example.pieces:
        labels[piece.window][..., 1] = piece.fold
    if example.spurious is not None:
        # A slice is read with the marks of its neighbours.
        is_marked = load_labels(example.spurious, 0) > 0
        labels[..., 2] = ndimage.maximum_filter1d(is_marked, 2 * seen.reach + 1, seen.axis or 0)
    labels, rng = seen.sliced(labels), np.random.default_rng([task.seed, example.number])
    whole, patches = np.divide(labels.shape[1:3], step), []
    for z in range(len(labels)):
        for box in tiles(labels.shape[1:3], _PATCH_PIXELS * step**2, step):
            own = _shrunk(labels[z][box], step)
            classes = own[..., 0].ravel()
            centres, masses = [], []
            for k in np.unique(classes[classes != IGNORED]):
                places = np.flatnonzero(classes == k)
                centres.append(rng.choice(places, n := min(len(places), _N_CENTRES), False))
                masses.append(np.full(n, example.weight * len(places) / n))
            if centres:
                planes = seen.planes(image, valid, z, box).astype(np.float16)
                planes, marks = _lift_marks(planes, own[..., 2] > 0)
                points = np.transpose(np.unravel_index(np.concatenate(centres), own.shape[:2]))
                corner = np.array([span.start for span in box]) / step
                patches.append(
                    TrainingPatch(planes, marks, own, points, np.concatenate(masses), corner, whole)
                )
    return patches


def _lift_marks(planes: Array, is_marked: Array) -> tuple[Array, Array]:
    """Return the planes with their marks filled in from around, and the values that those had."""
    marks = planes[is_marked]
    if len(marks) and not is_marked.all():
        nearest = ndimage.distance_transform_edt(
            is_marked, return_distances=False, return_indices=True
        )
        planes = planes[*nearest]
    return planes, marks


def _shrunk(labels: Array, step: int) -> Array:
    """Take the middle of each block. A block is spurious if any of its pixels is."""
    starts = [np.arange(0, n, step) for n in labels.shape[:2]]
    middles = (np.minimum(s + step // 2, n - 1) for s, n in zip(starts, labels.shape, strict=False))
    shrunk: Array = labels[np.ix_(*middles)]
    rows = np.maximum.reduceat(labels[..., 2], starts[0], axis=0)
    shrunk[..., 2] = np.maximum.reduceat(rows, starts[1], axis=1)
    return shrunk


class Batch(NamedTuple):
    """Crops as tensors. The classes have no axis of channels."""

    pixels: Any
    position: Any
    classes: Any
    spurious: Any


@dataclass(frozen=True)
class Cropper:
    """Draws batches of augmented crops, without the labels of the fold that is `held_out`.

    Attributes
    ----------
    aspect : ndarray of shape (2,)
        How many rows and columns are as long as one another.
    """

    patches: list[TrainingPatch]
    side: int
    enlarge: int
    aspect: Array
    augments: bool
    is_upright: bool
    reads_position: bool
    held_out: int | None = None

    def without(self, fold: int) -> "Cropper":
        """Leave out a fold, unless it has all the labels."""
        has_others = any((patch.centre_labels[:, 1] != fold).any() for patch in self.patches)
        return replace(self, held_out=fold if has_others else None)

    def centres(self, n_steps: int, rng: np.random.Generator) -> Array:
        """Draw each crop's patch and one of its labelled pixels: (n_steps, n_crops, 3)."""
        classes, folds, _ = np.concatenate([patch.centre_labels for patch in self.patches]).T
        masses = np.concatenate([patch.masses for patch in self.patches]) * (folds != self.held_out)
        totals = np.bincount(classes, masses)
        even = masses / np.where(totals > 0, totals, 1)[classes]
        chances = _BY_CLASS * even / even.sum() + (1 - _BY_CLASS) * masses / masses.sum()
        rows = [np.insert(patch.centres, 0, i, axis=1) for i, patch in enumerate(self.patches)]
        n_crops = min(_BATCH_PIXELS // self.side**2, _MOST_CROPS)
        return rng.choice(np.concatenate(rows), (n_steps, n_crops), p=chances)

    def batch(self, centres: Array, rng: np.random.Generator) -> Batch:
        """Cut a crop near each centre."""
        import torch

        crops = [self._crop(self.patches[number], point, rng) for number, *point in centres]
        pixels, position, labels = (torch.from_numpy(np.stack(x)) for x in zip(*crops, strict=True))
        classes = labels[..., 0].long()
        if self.held_out is not None:
            classes[labels[..., 1] == self.held_out] = IGNORED
        spurious = labels[:, None, ..., 2].float()
        return Batch(pixels.permute(0, 3, 1, 2), position.permute(0, 3, 1, 2), classes, spurious)

    def _crop(
        self, patch: TrainingPatch, point: Any, rng: np.random.Generator
    ) -> tuple[Array, ...]:
        import torch

        # Resampling blurs, and the network must know sharp images too.
        is_resampled = self.augments and rng.random() > _EXACT
        matrix = self._turn(is_resampled, rng) / self.enlarge
        shape = np.array(patch.planes.shape[:2])
        # A crop that lay far outside its patch would be wasted.
        span = self.side / self.enlarge
        inset = np.minimum(0.4 * span, shape / 2)
        centre = np.rint(np.clip(point + span * rng.uniform(-0.25, 0.25, 2), inset, shape - inset))

        def places(step: int) -> Array:
            along = np.arange(0, self.side, step) + (step - self.side) / 2
            found: Array = centre + along[:, None, None] * matrix[0] + along[:, None] * matrix[1]
            return found

        points = places(1) + (_deformation(self.side, rng) @ matrix if is_resampled else 0)
        grid = torch.from_numpy((2 * points / shape - 1)[None, ..., ::-1].astype(np.float32))

        def sample(values: Array, mode: str) -> Array:
            source = torch.from_numpy(values[None]).float().permute(0, 3, 1, 2)
            sampled = torch.nn.functional.grid_sample(source, grid, mode, align_corners=False)
            result: Array = sampled[0].permute(1, 2, 0).contiguous().numpy()
            return result

        # What lies outside the patch is sampled as 0.
        void = np.array([IGNORED, 0, 0], np.int16)
        planes, labels = patch.with_marks_moved(int(span / 2), rng)
        pixels, labels = sample(planes, "bilinear"), sample(labels - void, "nearest") + void
        if self.augments:
            pixels = _jittered(pixels, rng)
        position = position_planes(
            *np.moveaxis((places(STRIDE) + patch.corner) / patch.whole, 2, 0)
        )
        position *= self.reads_position and rng.random() > _UNPLACED
        return pixels, position.astype(np.float32), labels

    def _turn(self, is_resampled: bool, rng: np.random.Generator) -> Array:
        """Draw the steps in a patch that a crop's rows and columns take."""
        if not self.augments:
            return np.eye(2)
        # The network may find a right way up where the filters found none, so half stay upright.
        is_upright = self.is_upright or rng.random() < 0.5
        angle, zoom = 0.0 if is_upright else rng.integers(4) * math.pi / 2, 1.0
        if is_resampled:
            angle += rng.uniform(-1, 1) * (_TILT if is_upright else math.pi / 4)
            zoom = math.exp(rng.uniform(-_ZOOM, _ZOOM))
        cos, sin, mirror = math.cos(angle), math.sin(angle), rng.choice([-1, 1])
        turn = np.array([[cos, sin], [-sin * mirror, cos * mirror]])
        steps: Array = zoom * turn * self.aspect / self.aspect[:, None]
        return steps


def _deformation(side: int, rng: np.random.Generator) -> Array:
    """Draw a smooth shift for each pixel of a crop: (side, side, 2)."""
    import torch

    knots = torch.from_numpy(rng.normal(0, _DEFORMATION * side, (1, 2, 4, 4)))
    shifts = torch.nn.functional.interpolate(knots, side, mode="bicubic", align_corners=True)
    result: Array = shifts[0].permute(1, 2, 0).numpy()
    return result


def _jittered(pixels: Array, rng: np.random.Generator) -> Array:
    """Expose a crop anew, and perhaps change its focus and add noise. No data stay 0."""
    has_data = pixels != 0
    if rng.random() < 0.5:
        pixels = pixels + rng.uniform(-1, 1) * (ndimage.gaussian_filter(pixels, (1, 1, 0)) - pixels)
    if rng.random() < 0.5:
        pixels = pixels + rng.uniform(0, _NOISE) * rng.standard_normal(pixels.shape, np.float32)
    gain, offset = rng.normal(0, _JITTER, 2).tolist()
    exposed: Array = (math.exp(gain) * pixels + offset) * has_data
    return exposed
