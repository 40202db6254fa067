"""The fitted network as a pixel model, and its mixture with the classifier of the features."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._pixel_model import GREATEST_COST, CoarsePass, PixelModel
from sklearn_sspn._utils import Array, Shape, Window, threaded, tiles
from sklearn_sspn.features._internal import Frame, Maps, one_torch_thread, pool, shifted
from sklearn_sspn.networks._layers import STRIDE, Outputs, Weights, forward, import_torch

# How many of its own pixels away the network looks to any effect, and the area of a plain tile.
_MARGIN, _TILE = 96, 768**2


@dataclass(frozen=True)
class NetworkInput:
    """How an image becomes the planes that the network sees. An image in 2-D is a single slice.

    Attributes
    ----------
    channels, mean, scale : ndarray of shape (n_read,)
        The channels that are read, and how they are standardised, to at most `limit`.
    axis : int or None
        The axis along which a volume is sliced.
    reach : int
        How many slices on either side are read with each.
    shrink, enlarge : int
        The factors by which the planes are smaller and larger than the image. One of them is 1.
    """

    channels: Array
    mean: Array
    scale: Array
    axis: int | None
    reach: int
    shrink: int
    enlarge: int
    limit: float = 20.0

    def sliced(self, array: Array) -> Array:
        """Return a view that starts with the axes of slices, rows and columns."""
        return array[None] if self.axis is None else np.moveaxis(array, self.axis, 0)

    def ordered(self, by_axis: Any, only_slice: Any) -> Any:
        """Put something that is given for each axis in the order of `sliced`."""
        items = list(by_axis)
        return only_slice if self.axis is None else items.pop(self.axis), *items

    def planes(self, image: Array, valid: Array | None, z: int, box: Window) -> Array:
        """Return a box of a slice and its neighbours, shrunk: (rows, columns, n_inputs).

        The box may reach beyond the image. There, and where there are no data, the planes are 0.
        """
        image = self.sliced(image)
        near = np.clip(np.arange(z - self.reach, z + self.reach + 1), 0, len(image) - 1)
        inside = _overlap(box, image.shape[1:3])
        planes = np.zeros((*(s.stop - s.start for s in box), len(near), len(self.mean)), np.float32)
        target = planes[shifted(inside, [-span.start for span in box])]
        for i, other in enumerate(near):
            values = (image[other][inside][..., self.channels] - self.mean) / self.scale
            target[:, :, i] = values.clip(-self.limit, self.limit)
            if valid is not None:
                target[~self.sliced(valid)[other][inside], i] = 0
        planes = planes.reshape(*planes.shape[:2], -1)
        return planes if self.shrink == 1 else pool(planes, (self.shrink, self.shrink))


def _overlap(box: Window, shape: Shape) -> Window:
    return tuple(slice(max(s.start, 0), min(s.stop, n)) for s, n in zip(box, shape, strict=True))


def position_planes(rows: Array, columns: Array) -> Array:
    """Describe places that run from 0 to 1 by their height and their distance from the middle."""
    return np.stack(np.broadcast_arrays(4 * rows - 2, np.abs(8 * columns - 4) - 2), axis=-1)


@dataclass(frozen=True)
class Network(PixelModel):
    """A trained U-Net.

    Attributes
    ----------
    odds : ndarray of shape (n_classes,)
        Multiplies each class's probability.
    reads_position : bool
        Whether it is told where in the image it looks.
    """

    input: NetworkInput
    weights: Weights
    odds: Array
    reads_position: bool
    device: str = "cpu"

    def exact_costs(self, maps: Maps, window: Window | None) -> Array:
        """Return the costs of the pixels in `window`."""
        torch = import_torch()
        log_odds = torch.tensor(self.odds, dtype=torch.float32).log()[:, None, None]

        def costs(outputs: Outputs) -> Any:
            return -(self._at_full_size(outputs.scores).cpu() + log_odds).log_softmax(1)

        window = window or Frame.of_all(maps.shape).outer
        result = np.empty((*(s.stop - s.start for s in window), len(self.odds)), np.float32)
        slices, *plane = self.input.ordered(window, slice(0, 1))
        out, corner = self.input.sliced(result), [span.start for span in plane]

        def fill(job: tuple[int, Window]) -> None:
            z, tile = job
            out[z][tile] = self._run(costs, maps, slices.start + z, shifted(tile, corner))

        with one_torch_thread():
            threaded(fill, [(z, tile) for z in range(len(out)) for tile in self._tiles(out)])
        return result

    def embed(self, maps: Maps, points: tuple[Array, ...]) -> Array:
        """Describe pixels by the last layer before the scores."""
        assert maps.image is not None

        def hidden(outputs: Outputs) -> Any:
            return self._at_full_size(outputs.hidden).cpu()

        z, y, x = self.input.ordered(points, np.zeros_like(points[0]))
        result = np.empty((len(z), self.weights["head.weight"].shape[-1]), np.float32)
        with one_torch_thread():
            for rows, columns in self._tiles(self.input.sliced(maps.image)):
                is_in = (rows.start <= y) & (y < rows.stop)
                is_in &= (columns.start <= x) & (x < columns.stop)
                for number in np.unique(z[is_in]).tolist():
                    own, values = (
                        is_in & (z == number),
                        self._run(hidden, maps, number, (rows, columns)),
                    )
                    result[own] = values[y[own] - rows.start, x[own] - columns.start]
        return result

    def margin(self, n_axes: int) -> Shape:
        """Return how many pixels away the network looks."""
        return self._by_axis(self.input.reach, _MARGIN * self.input.shrink // self.input.enlarge)

    def alignment(self, n_axes: int) -> Shape:
        """Return the sides of the coarsest cells."""
        return self._by_axis(1, self._cell)

    @property
    def _cell(self) -> int:
        return STRIDE * self.input.shrink // self.input.enlarge

    def _by_axis(self, across: int, within: int) -> Shape:
        axis = self.input.axis
        return tuple(across if i == axis else within for i in range(2 if axis is None else 3))

    def _tiles(self, sliced: Array) -> list[Window]:
        return list(tiles(sliced.shape[1:3], _TILE * self.input.shrink // self.input.enlarge**2))

    def _run(self, read: Callable[[Outputs], Any], maps: Maps, z: int, tile: Window) -> Array:
        """Return what `read` makes of the outputs for one tile of a slice, with channels last."""
        assert maps.image is not None
        torch, cell, frame = import_torch(), self._cell, maps.frame or Frame.of_all(maps.shape)
        origin, whole = (self.input.ordered(x, 0)[1:] for x in (frame.origin, frame.whole))
        margin, shape = max(self.margin(len(maps.shape))), self.input.sliced(maps.image).shape[1:3]
        near = _overlap(tuple(slice(s.start - margin, s.stop + margin) for s in tile), shape)
        # The cells lie where they do in the whole image.
        cells = [range(s.start // cell, math.ceil(s.stop / cell)) for s in shifted(near, origin)]
        box = tuple(slice(c.start * cell, c.stop * cell) for c in cells)
        box = shifted(box, [-start for start in origin])
        rows, columns = ((np.array(c) + 0.5) * cell / n for c, n in zip(cells, whole, strict=True))
        position = position_planes(rows[:, None], columns) * self.reads_position
        device = _usable(self.device)
        with torch.inference_mode():
            pixels, position = (
                torch.tensor(x[None], dtype=torch.float32, device=device).permute(0, 3, 1, 2)
                for x in (self.input.planes(maps.image, maps.valid, z, box), position)
            )
            tensors = {
                name: torch.from_numpy(np.require(x, None, "W")).to(device)
                for name, x in self.weights.items()
            }
            outputs = forward(tensors, _resized(pixels, self.input.enlarge, 1), position)
            values: Array = read(outputs)[0].permute(1, 2, 0).numpy()
        return values[shifted(tile, [-span.start for span in box])]

    def _at_full_size(self, values: Any) -> Any:
        return _resized(values, self.input.shrink, self.input.enlarge)


def _resized(values: Any, up: int, down: int) -> Any:
    from torch.nn import functional

    if up > 1:
        return functional.interpolate(values, scale_factor=up, mode="bilinear")
    return functional.avg_pool2d(values, down) if down > 1 else values


def device_error(device: str) -> Exception | None:
    """Return why torch cannot compute on a device, if it cannot."""
    torch = import_torch()
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        return error
    return None


def _usable(device: str) -> str:
    """Let a model that was fitted on a graphics card predict on a computer without one."""
    if device_error(device) is None:
        return device
    warnings.warn(f"device={device!r} cannot be used, so the CPU predicts.", stacklevel=2)
    return "cpu"


def mixed_costs(first: Array, second: Array, *, share: float, is_possible: Array) -> Array:
    """Return the costs of the geometric mean of two models' probabilities. It overwrites theirs.

    The first has the weight `share`. Neither alone can rule out a class that `is_possible`.
    """
    for costs, weight in ((first, share), (second, 1 - share)):
        np.multiply(np.minimum(costs, GREATEST_COST, out=costs), weight, out=costs)
    first += second
    totals = np.exp(np.negative(first, out=second), out=second) @ is_possible.astype(np.float32)
    first += np.log(totals)[..., None]
    first[..., ~is_possible] = np.inf
    return np.maximum(first, 0, out=first)


@dataclass(frozen=True)
class Mixture(PixelModel):
    """The geometric mean of the probabilities of a network and of the features' classifier.

    Attributes
    ----------
    share : float
        The network's weight, from 0 to 1.
    learner : UNet
        The fitted copy that users see.
    """

    network: Network
    classifier: PixelModel
    share: float
    learner: Any = None

    def exact_costs(self, maps: Maps, window: Window | None) -> Array:
        """Return the costs of the pixels in `window`."""
        if self.share in (0, 1):
            return (self.network if self.share else self.classifier).exact_costs(maps, window)
        parts = (part.exact_costs(maps, window) for part in (self.network, self.classifier))
        return mixed_costs(*parts, share=self.share, is_possible=self.network.odds > 0)

    def embed(self, maps: Maps, points: tuple[Array, ...]) -> Array:
        """Describe pixels as the part with more weight does."""
        return (self.network if self.share >= 0.5 else self.classifier).embed(maps, points)

    def for_shape(self, shape: Shape) -> "Mixture":
        """Leave position out of both parts for an image that is framed in another way."""
        classifier = self.classifier.for_shape(shape)
        if classifier is self.classifier:
            return self
        network = replace(self.network, reads_position=False)
        return replace(self, network=network, classifier=classifier)

    def margin(self, n_axes: int) -> Shape:
        """Return the wider of the parts' margins."""
        return tuple(map(max, self.network.margin(n_axes), self.classifier.margin(n_axes)))

    def alignment(self, n_axes: int) -> Shape:
        """Return the multiples that suit both parts."""
        parts = self.network, self.classifier
        return tuple(map(math.lcm, *(part.alignment(n_axes) for part in parts)))

    @property
    def coarse_pass(self) -> CoarsePass | None:
        """The classifier's."""
        return self.classifier.coarse_pass

    @property
    def estimator(self) -> Any:
        """The fitted `UNet`."""
        return self.learner

    @property
    def uses_position(self) -> bool:
        """Whether the classifier does, which the network follows."""
        return self.classifier.uses_position
