"""The layers of one open image: the image, the result, the doubt, and the strokes on top."""

import math
from colorsys import hsv_to_rgb
from itertools import product
from typing import Any

import numpy as np
from napari.utils import Colormap, CyclicLabelColormap

from sklearn_sspn._napari._session import MARK, Page
from sklearn_sspn._utils import Array, Window

# The first two differ for colour-blind eyes too.
COLORS = [
    *("#0072b2", "#f0c000", "#009e73", "#d55e00", "#cc79a7"),
    *("#56b4e9", "#9467bd", "#b5e61d", "#8c564b", "#ff9da7"),
]
# A plane of so many pixels is predicted whole. Of a larger one, what is in view, up to a limit.
_WHOLE_PIXELS, _MOST_PIXELS = 2**18, 2**21
_LONGEST_SIDE = 4096  # of an image that is shown without a pyramid
_TINTS = ["green", "magenta", "cyan", "red", "blue", "yellow"]  # further channels are not shown
_RING = 60  # pixels of the screen across


def color_of(label: int) -> str:
    """Return the colour of a class."""
    return COLORS[label % len(COLORS)]


def _object_colors() -> list[str]:
    """Return the background's blue, and then hues that avoid it and differ from one to the next."""
    hues = (0.7 + 0.8 * ((0.5 + 0.618 * np.arange(255)) % 1)) % 1
    rgbs = (bytes(round(255 * value) for value in hsv_to_rgb(hue, 0.9, 1)) for hue in hues)
    colors = [COLORS[0], *(f"#{rgb.hex()}" for rgb in rgbs)]
    colors[(MARK - 1) % len(colors)] = "#ffffff"
    return colors


class ViewerLayers:
    """A page in a viewer. If a layer of the user's shows the image already, that is `shown_by`.

    napari takes seconds to add and remove these layers, so they serve for all pages that are alike.
    """

    def __init__(self, viewer: Any, page: Page, shown_by: Any = None) -> None:
        self.viewer, self.page, self._shown_by = viewer, page, shown_by
        self.window: Window | None = None  # that of the result
        self._ring: Any = None
        is_rgb, planes = _planes(page)
        self._images = [
            viewer.add_image(
                plane,
                rgb=is_rgb,
                colormap=_TINTS[i] if planes[1:] else "gray",
                blending="additive" if i else "translucent",
                contrast_limits=(0, 255),
            )
            for i, plane in enumerate([] if shown_by else planes)
        ]
        blank = np.zeros((1,) * page.strokes.ndim, page.strokes.dtype)
        colors = ["transparent", *(_object_colors() if page.instances else COLORS)]
        self.result = viewer.add_labels(
            blank.copy(), name="result", opacity=0.35, colormap=CyclicLabelColormap(colors=colors)
        )
        self.doubt = viewer.add_image(
            blank.astype(np.float32),
            name="unsure",
            colormap=Colormap([[1, 0, 1, 0], [1, 0, 1, 1]], name="unsure"),
            contrast_limits=(0, 1),
            opacity=0.6,
            visible=False,
        )
        # The image must show through a full mask.
        self.strokes = viewer.add_labels(
            blank, name="strokes", opacity=0.6, colormap=CyclicLabelColormap(colors=colors)
        )
        self._layers = [*self._images, self.result, self.doubt, self.strokes]

    def suits(self, page: Page) -> bool:
        """Tell whether these layers can show a page."""

        def kind(page: Page) -> tuple[Any, ...]:
            is_rgb, planes = _planes(page)
            size = page.strokes.shape if isinstance(planes[0], list) else page.strokes.ndim
            return page.instances, page.image.dtype, is_rgb, len(planes), size

        is_whole = all(layer in self.viewer.layers for layer in self._layers)
        return is_whole and kind(page) == kind(self.page)

    def load(self, page: Page, name: str) -> None:
        """Show a page, as yet without a result."""
        self.page, (is_rgb, planes) = page, _planes(page)
        self._affine = np.diag([*_scale(page), 1.0])
        if self._shown_by:
            self._affine = _affine_of(self._shown_by)
        names = page.header.channel_names or [f"channel {i + 1}" for i in range(len(planes))]
        for layer, plane, channel in zip(self._images, planes, names, strict=False):
            layer.data, layer.affine = plane, self._affine
            layer.name = channel if planes[1:] else name
            if not is_rgb:
                limits = _contrast_limits(plane[0] if isinstance(plane, list) else plane)
                layer.contrast_limits_range, layer.contrast_limits = limits[::3], limits[1:3]
        self.strokes.data, self.strokes.affine = page.strokes, self._affine
        self.strokes.visible = self.strokes.editable = True
        self._clear_result()
        if not self._shown_by:
            self.look_at([side // 2 for side in page.strokes.shape])
            self.viewer.reset_view()

    def unload(self) -> None:
        """Take the strokes and the result away. The image stays until the next is there."""
        self.hide_ring()
        self.strokes.editable = False  # napari then forgets what Undo would do to the next image
        self.strokes.visible = False  # so that it takes no paint
        self.strokes.data = np.zeros((1,) * self.strokes.ndim, self.page.strokes.dtype)
        self._clear_result()

    def _clear_result(self) -> None:
        corner = (slice(0, 1),) * self.strokes.ndim
        self.show(corner, np.full((1,) * len(corner), -1), np.zeros((1,) * len(corner)))
        self.window = None

    def close(self) -> None:
        """Remove the layers."""
        for layer in reversed(self._layers):
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

    def owns(self, layer: Any) -> bool:
        """Tell whether a layer is one of those that were added."""
        return any(layer is own for own in self._layers)

    def view(self) -> Window:
        """Return the part of the image whose result should be shown."""
        dims, camera, shape = self.viewer.dims, self.viewer.scene.camera, self.page.strokes.shape
        offset = dims.ndim - len(shape)
        shown = [axis - offset for axis in dims.displayed if axis >= offset]
        centre = np.array(dims.point, float)
        centre[list(dims.displayed)] = camera.center[-dims.ndisplay :]
        middle = np.clip(self.strokes.world_to_data(centre), 0, np.subtract(shape, 1))
        low, high = np.zeros(len(shape)), np.array(shape, float)
        if dims.ndisplay == 2 and math.prod(shape[axis] for axis in shown) > _WHOLE_PIXELS:
            corners = np.tile(centre, (4, 1))
            reach = np.divide(self.viewer.canvas.size, 2 * camera.zoom)
            corners[:, list(dims.displayed)] += np.array(list(product((-1, 1), repeat=2))) * reach
            points = np.array([self.strokes.world_to_data(corner) for corner in corners]) + 0.5
            low, high = np.maximum(low, points.min(axis=0)), np.minimum(high, points.max(axis=0))
        sides = np.maximum(high - low, 1)[shown]
        if (excess := sides.prod() / _MOST_PIXELS) > 1:
            half = sides / excess ** (1 / len(shown)) / 2
            start = np.clip(middle[shown] - half, low[shown], high[shown] - 2 * half)
            low[shown], high[shown] = start, start + 2 * half
        window = [slice(at, at + 1) for at in np.rint(middle).astype(int).tolist()]
        for axis in shown:
            first = min(int(low[axis]), shape[axis] - 1)
            window[axis] = slice(first, min(max(math.ceil(high[axis]), first + 1), shape[axis]))
        return tuple(window)

    def look_at(self, point: Any) -> None:
        """Go to a pixel's slice, and bring it to the middle unless it is well in view."""
        dims, place = self.viewer.dims, self.strokes.data_to_world(point)
        dims.set_point(range(dims.ndim - len(place), dims.ndim), place)
        camera, centre = self.viewer.scene.camera, [dims.point[axis] for axis in dims.displayed]
        away = np.abs(np.subtract(centre[-2:], camera.center[-2:])) * camera.zoom
        if (away > np.divide(self.viewer.canvas.size, 2) - _RING / 2).any():
            camera.center = centre

    def point_at(self, point: Any) -> None:
        """Go to a pixel, and draw a ring around it."""
        if self._ring is None or self._ring not in self.viewer.layers:
            style = {"face_color": "transparent", "border_color": "red"}
            self._ring = self.viewer.add_points([point], name="paint here", **style)
            self._layers.append(self._ring)
        self._ring.data, self._ring.affine, self._ring.visible = [point], self._affine, True
        self._ring.size = (
            _RING / self.viewer.scene.camera.zoom / np.linalg.norm(self._affine[:, -2])
        )
        self.viewer.layers.selection.active = self.strokes
        self.look_at(point)

    @property
    def has_ring(self) -> bool:
        """Whether a ring is shown."""
        return self._ring is not None and bool(self._ring.visible)

    def hide_ring(self) -> None:
        """Hide any ring."""
        if self.has_ring:
            self._ring.visible = False

    def show(self, window: Window, labels: Array, doubt: Array | None) -> None:
        """Show a result, in which -1 is for no label. Of objects, 0 is not shown either."""
        self.labels, self.window = labels, window
        values = np.where(labels > 0, labels + 1, 0) if self.page.instances else labels + 1
        shift = np.eye(len(window) + 1)
        shift[:-1, -1] = [part.start for part in window]
        for layer, data in (self.result, values), (self.doubt, doubt):
            if data is None:
                continue
            if not np.array_equal(layer.affine.affine_matrix, affine := self._affine @ shift):
                layer.affine = affine
            if layer.data.shape == data.shape:
                layer.data[...] = data
                layer.refresh(extent=False)
            else:
                layer.data = data.astype(layer.data.dtype)
        self.result.editable = False

    def write(self, window: Window, values: Array) -> None:
        """Replace the strokes in a window, as one step that can be undone."""
        changed = np.nonzero(values != self.page.strokes[window])
        places = tuple(at + part.start for at, part in zip(changed, window, strict=True))
        self.strokes.data_setitem(places, values[changed].astype(self.page.strokes.dtype))


def _planes(page: Page) -> tuple[bool, list[Any]]:
    """Return whether an image is in colour, and each layer's data. A large one is a pyramid."""
    image, shape = page.image, page.strokes.shape
    n_channels = image.shape[-1] if image.ndim > len(shape) else 0
    is_rgb = n_channels in (3, 4) and image.dtype == np.uint8 and not page.header.channel_names
    planes = [image] if is_rgb or not n_channels else list(np.moveaxis(image, -1, 0)[: len(_TINTS)])
    if max(shape[-2:]) <= _LONGEST_SIDE:
        return is_rgb, planes
    steps = [slice(None, None, 2**k) for k in range(int(math.log2(max(shape[-2:]))) - 8)]
    outer = (slice(None),) * (len(shape) - 2)
    return is_rgb, [[plane[(*outer, step, step)] for step in steps] for plane in planes]


def _scale(page: Page) -> list[float]:
    """Return the sides of a voxel, in widths of a pixel."""
    metadata, n = page.header.metadata, page.strokes.ndim
    sizes = metadata.sizes
    return [sizes[axis] / sizes["X"] if axis in sizes else 1.0 for axis in metadata.axes[:n]]


def _affine_of(layer: Any) -> Array:
    """Return the matrix of all that places a layer: its scale, its shift and any turn."""
    origin, *ends = (layer.data_to_world(p) for p in np.eye(layer.ndim + 1, layer.ndim, -1))
    affine = np.eye(layer.ndim + 1)
    affine[:-1] = np.column_stack([*np.subtract(ends, origin), origin])
    return affine


def _contrast_limits(image: Array) -> list[float]:
    """Return the least value, those to show as black and as white, and the greatest."""
    sample = image[tuple(slice(None, None, n // 64 + 1) for n in image.shape)].astype(float)
    sample = sample[np.isfinite(sample)]
    least, low, high, most = np.percentile(sample if sample.size else 0, (0, 0.1, 99.9, 100))
    low, high = (low, high) if high > low else (least, most if most > least else least + 1)
    return [float(value) for value in (least, low, high, max(high, most))]
