"""Sample a label mask from a grammar."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.datasets._scene_fields import smooth_field
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Symbol, symbol_of

_INSTANCES = (3, 6)  # the least and the most that are tried for each repeated constituent
_SMALLEST_SHARE = 0.002  # smaller regions stay whole, or a tall grammar would shred the scene


class LayoutSampler:
    """Derive scenes from the top down, dividing boolean regions among constituents."""

    def __init__(self, grammar: Grammar, shape: Shape, rng: np.random.Generator) -> None:
        self._grammar = grammar
        self._shape = shape
        self._smallest = _SMALLEST_SHARE * np.prod(shape)
        self._rng = rng
        self._positions = {terminal: i for i, terminal in enumerate(grammar.terminals)}

    def sample(self) -> Array:
        """Draw one scene: for each pixel, a position in ``grammar.terminals``."""
        canvas = np.empty(self._shape, dtype=np.intp)
        whole = np.ones(self._shape, dtype=bool)
        self._draw(self._choose(self._grammar.start), canvas, whole, nested=False)
        return canvas

    def _choose(self, symbol: Symbol) -> Production | Symbol:
        if symbol in self._positions:
            return symbol
        options = self._grammar.productions_of(str(symbol))
        return options[self._rng.integers(len(options))]

    def _draw(self, node: Production | Symbol, canvas: Array, region: Array, nested: bool) -> None:
        """Paint a node's region; ``nested`` is true at and below an instance."""
        size = np.count_nonzero(region)
        while size < self._smallest and isinstance(node, Production):
            node = self._choose(symbol_of(node.body[0]))
        if not isinstance(node, Production):
            canvas[region] = self._positions[node]
            return
        is_whole = bool(size == np.prod(self._shape))
        (box,) = ndimage.find_objects(region.view(np.uint8))
        canvas, region = canvas[box], region[box].copy()

        if node.layout:
            self._arrange(node, canvas, region, nested)
            return
        plain = [item for item in node.body if not isinstance(item, Repeated)]
        repeated = [item.symbol for item in node.body if isinstance(item, Repeated)]
        if repeated:
            place = self._scatter if plain else self._tile
            for child, instance in list(place(repeated, region, node.most)):
                self._draw(child, canvas, instance, nested=True)
                region &= ~instance
        if plain and region.any():
            count = len(plain)
            parts = self._nest(region, count) if nested else self._divide(region, count, is_whole)
            for symbol, part in zip(plain, parts, strict=True):
                self._draw(self._choose(symbol), canvas, part, nested)

    def _arrange(self, node: Production, canvas: Array, region: Array, nested: bool) -> None:
        """Give each constituent one layer, or one shell, of the region."""
        count = len(node.body)
        if node.layout == "stacked":
            parts = self._stack(region, count, -2 if node.axis is None else node.axis)
        else:
            parts = self._nest(region, count, strict=True)
        for item, part in zip(node.body, parts, strict=True):
            if part.any():
                is_inner = nested or isinstance(item, Repeated)
                self._draw(self._choose(symbol_of(item)), canvas, part, is_inner)

    def _stack(self, region: Array, count: int, axis: int) -> list[Array]:
        """Cut wavy layers, in order along `axis`."""
        if axis >= region.ndim or axis < -region.ndim:
            raise ValueError(f"The grammar has axis={axis}, but shape has {region.ndim} axes.")
        shape = list(region.shape)
        length, shape[axis] = shape[axis], 1
        waves = [smooth_field(tuple(shape), max(shape) / 4, self._rng) for _ in range(count + 1)]
        widths = np.exp(0.25 * np.array(waves[1:]))
        ends = np.cumsum(widths[:-1], axis=0) / widths.sum(axis=0) + 0.15 * waves[0] / count
        place = np.indices(region.shape, sparse=True)[axis] / length
        layer = (place >= ends).sum(axis=0)
        return [region & (layer == k) for k in range(count)]

    def _divide(self, region: Array, count: int, horizon: bool) -> list[Array]:
        """Cut patches for the later parts out of the first, which may lie above a horizon."""
        shares = self._rng.uniform(0.7, 1.3, count)
        shares[0] *= 0.6 if horizon else 2.4
        sizes = (shares / shares.sum() * region.sum()).astype(int)
        parts = []
        if horizon and count > 1:
            rows = np.arange(region.shape[-2])[:, None] / region.shape[-2]
            wobble = smooth_field(region.shape, max(region.shape) / 4, self._rng)
            parts.append(_lowest(rows + 0.07 * wobble, region, sizes[0]))
            region = region & ~parts[0]
        patches = []
        for size in sizes[len(parts) + 1 :]:
            centres = np.argwhere(_lowest(-_depth(region), region, max(1, region.sum() // 3)))
            radius = max(size, 1) ** (1 / region.ndim) / 1.7
            distance = self._distance(region.shape, self._rng.choice(centres), radius)
            patches.append(_lowest(distance, region, size))
            region = region & ~patches[-1]
        return [*parts, region, *patches]

    def _nest(self, region: Array, count: int, strict: bool = False) -> list[Array]:
        """Put each part inside the one before. If `strict`, leave out those that have no room."""
        parts = []
        for remaining in range(count - 1, 0, -1):
            depth = _depth(region)
            wobble = smooth_field(region.shape, depth.max(), self._rng)
            share = (remaining / (remaining + 1)) ** 1.5 * self._rng.uniform(0.8, 1.1)
            # The rim stays outside, unless the region is so thin that it is all rim.
            interior = depth > 1 if depth.max() > 1 or strict else region
            inner = _lowest(-depth * np.exp(0.15 * wobble), interior, int(share * region.sum()))
            parts.append(region & ~inner)
            region = inner
        return [*parts, region]

    def _scatter(
        self, symbols: list[Symbol], region: Array, most: int | None
    ) -> Iterator[tuple[Production | Symbol, Array]]:
        """Place connected blobs that do not touch, as many as fit."""
        rounds = self._rng.integers(*_INSTANCES, endpoint=True)
        # Blobs that `most` keeps few are larger, so that they cover about as much.
        room = region.sum() / len(symbols) * max(1, _INSTANCES[0] / (most or rounds))
        radius = room ** (1 / region.ndim) * 0.04 * (region.ndim + 1)
        depth = _depth(region)
        centres = np.argwhere(depth >= min(radius, depth.max()))
        free = depth > 1 if depth.max() > 1 else region.copy()
        for symbol in symbols * min(rounds, most or rounds):
            centres = centres[free[tuple(centres.T)]]
            if not len(centres):
                return
            centre = self._rng.choice(centres)
            centres = centres[((centres - centre) ** 2).sum(axis=1) > (2.3 * radius) ** 2]
            reach = int(1.8 * radius) + 2
            box = tuple(slice(max(0, c - reach), c + reach + 1) for c in centre)
            local = np.minimum(centre, reach)
            distance = self._distance(free[box].shape, local, radius)
            disc = distance <= radius * self._rng.uniform(0.8, 1.2)
            pieces, _ = ndimage.label(disc & free[box])
            instance = np.zeros_like(region)
            instance[box] = pieces == pieces[tuple(local)]
            around = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in box)
            free[around] &= ~ndimage.maximum_filter(instance[around], size=5)
            yield self._choose(symbol), instance

    def _tile(
        self, symbols: list[Symbol], region: Array, most: int | None
    ) -> Iterator[tuple[Production | Symbol, Array]]:
        """Fill a region with instances, as a body with nothing between them must."""
        rounds = self._rng.integers(*_INSTANCES, endpoint=True)
        symbols = symbols * min(rounds, most or rounds)
        radius = (region.sum() / len(symbols)) ** (1 / region.ndim)
        choices: dict[Production | Symbol, int] = {}
        owner = np.zeros(region.shape, dtype=np.intp)
        nearest = np.full(region.shape, np.inf)
        centres = self._rng.choice(np.argwhere(region), len(symbols))
        for symbol, centre in zip(symbols, centres, strict=True):
            distance = self._distance(region.shape, centre, radius)
            owner[distance < nearest] = choices.setdefault(self._choose(symbol), len(choices))
            nearest = np.minimum(nearest, distance)
        # Touching tiles with the same production are one instance.
        for choice, index in choices.items():
            pieces, count = ndimage.label(region & (owner == index))
            for piece in range(1, count + 1):
                yield choice, pieces == piece

    def _distance(self, shape: Shape, centre: Array, radius: float) -> Array:
        """Measure distance from a point, distorted so that its balls are irregular blobs."""
        stretch = self._rng.uniform(0.85, 1.15, len(shape))
        axes = np.indices(shape, sparse=True)
        squares = sum(((x - c) * s) ** 2 for x, c, s in zip(axes, centre, stretch, strict=True))
        distance: Array = np.sqrt(squares) * np.exp(0.2 * smooth_field(shape, radius, self._rng))
        return distance


def _depth(region: Array) -> Array:
    """Measure each pixel's distance from the outside, which includes the array's surroundings."""
    depth: Array = ndimage.distance_transform_edt(np.pad(region, 1))
    return depth[(slice(1, -1),) * region.ndim]


def _lowest(values: Array, region: Array, size: int) -> Array:
    """Select the ``size`` pixels of a region that have the lowest values, or all of it."""
    pixels = np.flatnonzero(region)
    if size < len(pixels):
        pixels = pixels[np.argpartition(values[region], size)[:size]]
    selected = np.zeros(region.shape, dtype=bool)
    selected.flat[pixels] = True
    return selected
