"""Synthetic labelled scenes: masks are sampled from a grammar, and painted with textures."""

import colorsys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from numbers import Integral, Real
from typing import Literal, NamedTuple, TypeAlias, overload

import numpy as np
from scipy import ndimage
from sklearn.utils import check_random_state

from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import (
    Symbol,
    as_grammar,
    did_you_mean,
    name_list,
    name_or_label,
    symbol_of,
)

_FARM = """
Scene  -> sky Ground
Ground -> grass Herd | water boat
Herd   -> cow | sheep
"""

_Groups: TypeAlias = Iterable[Iterable[str | int]] | None
_Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None


@overload
def make_scenes(
    n_scenes: int = ...,
    *,
    grammar: Grammar | str | None = ...,
    shape: Shape = ...,
    noise: float = ...,
    look_alike: _Groups = ...,
    return_class_names: Literal[False] = ...,
    random_state: _Seed = ...,
) -> tuple[Array, Array]: ...


@overload
def make_scenes(
    n_scenes: int = ...,
    *,
    grammar: Grammar | str | None = ...,
    shape: Shape = ...,
    noise: float = ...,
    look_alike: _Groups = ...,
    return_class_names: Literal[True],
    random_state: _Seed = ...,
) -> tuple[Array, Array, dict[int, str]]: ...


def make_scenes(
    n_scenes: int = 20,
    *,
    grammar: Grammar | str | None = None,
    shape: Shape = (96, 128),
    noise: float = 0.12,
    look_alike: _Groups = None,
    return_class_names: bool = False,
    random_state: _Seed = None,
) -> tuple[Array, Array] | tuple[Array, Array, dict[int, str]]:
    """Sample synthetic images and their masks from a grammar.

    Each node picks one of its productions, all equally likely, and divides its region into smooth
    random shapes. Each class is painted with a tinted photograph of a texture, under uneven light
    and noise. A class's look does not depend on ``random_state``, so two calls give a training set
    and a test set.

    Parameters
    ----------
    n_scenes : int, default=20
        The number of scenes.
    grammar : Grammar or str, optional
        The grammar, or its text. Its hard rules are followed, and its weights are not used.
        The default is a farm::

            Scene  -> sky Ground
            Ground -> grass Herd | water boat
            Herd   -> cow | sheep

    shape : tuple of int, default=(96, 128)
        The size of a scene: (height, width), or (depth, height, width) for volumes.
    noise : float, default=0.12
        The standard deviation of the colour noise, from 0 to 1 of the full range. It is part grain
        and part blotches, which filters do not average away.
    look_alike : list of lists of terminals, optional
        Groups of classes to paint nearly alike, such as ``[("boat", "cow")]``. Only their context
        tells them apart reliably.
    return_class_names : bool, default=False
        Whether to return the names of the labels too.
    random_state : int, RandomState or Generator, optional
        Pass an int for the same scenes on every call.

    Returns
    -------
    X : ndarray of shape (n_scenes, *shape, 3), dtype uint8
        The RGB images.
    y : ndarray of shape (n_scenes, *shape), dtype int64
        The masks. An integer terminal is its own label. Named terminals take the remaining labels
        0, 1, ... in order of first appearance.
    class_names : dict
        The name of each named terminal, by label. Only with ``return_class_names=True``.

    Notes
    -----
    Where a production divides the whole scene, its first constituent lies above a horizon.
    Elsewhere the first is the background of the others. A repeated constituent gives up to six
    separate blobs, each with its own production, in which every constituent lies inside the one
    before it. Under a low ``most`` they are larger. If all of a body is repeated, its instances
    touch and fill the region.
    Under a ``layout``, each constituent gets one wavy layer or one shell.
    A region of less than 0.2% of the scene goes whole to its first constituent.

    The textures are the ``brick``, ``grass`` and ``gravel`` of ``skimage.data``.

    Examples
    --------
    >>> from sklearn_sspn.datasets import make_scenes
    >>> X, y = make_scenes(4, random_state=0)
    >>> X.shape, y.shape
    ((4, 96, 128, 3), (4, 96, 128))
    >>> cells = '''
    ...     Slide -> 0 Cell+
    ...     Cell -> cytoplasm nucleus
    ... '''
    >>> X, y, names = make_scenes(2, grammar=cells, return_class_names=True, random_state=0)
    >>> names
    {1: 'cytoplasm', 2: 'nucleus'}
    """
    _check_numbers(n_scenes, shape, noise)
    grammar = as_grammar(_FARM if grammar is None else grammar)
    terminals = [name_or_label(terminal) for terminal in grammar.terminals]
    labels = _assign_labels(terminals)
    looks = _choose_looks(len(terminals), _group_positions(look_alike, terminals))
    if not isinstance(random_state, np.random.Generator):
        random_state = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    sampler = _MaskSampler(grammar, tuple(shape), random_state)

    X = np.empty((n_scenes, *shape, 3), dtype=np.uint8)
    y = np.empty((n_scenes, *shape), dtype=np.int64)
    for index in range(n_scenes):
        mask = sampler.sample()
        X[index] = _paint(mask, looks, float(noise), random_state)
        y[index] = labels[mask]
    if not return_class_names:
        return X, y
    pairs = zip(labels.tolist(), terminals, strict=True)
    return X, y, {label: name for label, name in pairs if isinstance(name, str)}


def _check_numbers(n_scenes: object, shape: object, noise: object) -> None:
    if not _is_count(n_scenes):
        raise ValueError(f"n_scenes must be an integer that is at least 1, got {n_scenes!r}.")
    if not (
        isinstance(shape, tuple | list) and len(shape) in (2, 3) and all(map(_is_count, shape))
    ):
        raise ValueError(
            "shape must be (height, width) or (depth, height, width) in positive integers, "
            f"without the channels, got {shape!r}."
        )
    if not isinstance(noise, Real) or not 0 <= float(noise) <= 1:
        raise ValueError(f"noise must be a number from 0 to 1, the full range, got {noise!r}.")


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _assign_labels(terminals: list[str | int]) -> Array:
    taken = {terminal for terminal in terminals if isinstance(terminal, int)}
    if max(taken, default=0) >= 2**63:
        raise ValueError(f"The label {max(taken)} does not fit in int64 masks. Use a smaller one.")
    free = (label for label in count() if label not in taken)
    return np.array([t if isinstance(t, int) else next(free) for t in terminals], dtype=np.int64)


def _group_positions(look_alike: _Groups, terminals: list[str | int]) -> list[list[int]]:
    if look_alike is None:
        return []
    usage = (
        "look_alike must be a list of groups of two or more terminals, "
        f"such as [('boat', 'cow')], got {look_alike!r}."
    )
    if not isinstance(look_alike, Iterable):
        raise ValueError(usage)
    groups, seen = [], set()
    for group in look_alike:
        is_group = isinstance(group, Iterable) and not isinstance(group, str)
        members = [name_or_label(member) for member in group] if is_group else []
        if len(members) < 2:
            raise ValueError(usage)
        for member in members:
            if member not in terminals:
                raise ValueError(
                    f"look_alike names {member!r}, which is not a terminal of the grammar."
                    f"{did_you_mean(str(member), map(str, terminals))} "
                    f"The terminals are {name_list([repr(terminal) for terminal in terminals])}."
                )
            if member in seen:
                raise ValueError(f"look_alike names {member!r} twice. Put it in one group, once.")
            seen.add(member)
        # Sorted, so that the looks do not depend on the order in which a set iterates.
        groups.append(sorted(map(terminals.index, members)))
    return groups


_INSTANCES = (3, 6)  # the least and the most that are tried for each repeated constituent
_SMALLEST_SHARE = 0.002  # smaller regions stay whole, or a tall grammar would shred the scene


class _MaskSampler:
    """Derives a mask from the start symbol down, dividing each region among its constituents."""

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
        waves = [_smooth_field(tuple(shape), max(shape) / 4, self._rng) for _ in range(count + 1)]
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
            wobble = _smooth_field(region.shape, max(region.shape) / 4, self._rng)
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
            wobble = _smooth_field(region.shape, depth.max(), self._rng)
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
        distance: Array = np.sqrt(squares) * np.exp(0.2 * _smooth_field(shape, radius, self._rng))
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


# These three come in scikit-image's wheel, so they need no download.
_TEXTURES = ("gravel", "grass", "brick")
# In an order that suits the default grammar: sky, grass, water, boat, cow, sheep.
_COLOURS = (
    (0.50, 0.64, 0.78),
    (0.36, 0.56, 0.30),
    (0.26, 0.44, 0.60),
    (0.70, 0.36, 0.34),
    (0.44, 0.32, 0.22),
    (0.72, 0.70, 0.60),
    (0.56, 0.36, 0.66),
    (0.74, 0.62, 0.24),
)
_TEXTURE_CONTRAST = 0.08
_LIGHTING = 0.07
_LOOK_ALIKE_TINT = 0.025
_BLOTCH_SIZE = 10.0


class _Look(NamedTuple):
    """How a class is painted."""

    colour: Array
    texture: str


def _choose_looks(n_classes: int, look_alike: list[list[int]]) -> list[_Look]:
    """Give each class its own look, then make the members of each group resemble its first."""
    looks = [_Look(_colour(i), _TEXTURES[i % len(_TEXTURES)]) for i in range(n_classes)]
    for first, *others in look_alike:
        colour, texture = looks[first]
        for rank, member in enumerate(others):
            tint = np.cos(2 * np.pi * (rank / len(others) + np.arange(3) / 3))
            looks[member] = _Look(colour + _LOOK_ALIKE_TINT * tint, texture)
    return looks


def _paint(mask: Array, looks: list[_Look], noise: float, rng: np.random.Generator) -> Array:
    """Make the 8-bit RGB image of a mask of positions in ``looks``."""
    shade = 1 + _LIGHTING * _smooth_field(mask.shape, max(mask.shape) / 2, rng)
    for position in np.unique(mask):
        pixels = np.nonzero(mask == position)
        shade[pixels] *= 1 + _TEXTURE_CONTRAST * _crop(looks[position].texture, pixels, rng)
    colours = np.array([look.colour for look in looks], dtype=np.float32)
    # Filters average the grain away. The blotches leave mistakes for a grammar to correct.
    grain = rng.standard_normal((*mask.shape, 3), dtype=np.float32)
    blotches = np.stack([_smooth_field(mask.shape, _BLOTCH_SIZE, rng) for _ in range(3)], axis=-1)
    image = colours[mask] * shade[..., None] + noise * (0.5 * grain + 0.75**0.5 * blotches)
    return np.asarray(np.rint(255 * np.clip(image, 0, 1)), np.uint8)


def _colour(position: int) -> Array:
    if position < len(_COLOURS):
        return np.array(_COLOURS[position])
    # Irrational steps never repeat, and spread any number of classes evenly.
    hue, saturation, value = position * np.array([0.618034, 0.414214, 0.732051]) % 1
    return np.array(colorsys.hsv_to_rgb(hue, 0.4 + 0.55 * saturation, 0.3 + 0.6 * value))


def _crop(name: str, pixels: tuple[Array, ...], rng: np.random.Generator) -> Array:
    """Read a texture at a random offset, which drifts from each slice of a volume to the next."""
    texture = _texture(name)
    top, left = rng.integers(len(texture), size=2)
    drift = pixels[0] if len(pixels) == 3 else 0
    rows, columns = pixels[-2] + top + drift, pixels[-1] + left + drift
    crop: Array = texture[rows % texture.shape[0], columns % texture.shape[1]]
    return crop


@cache
def _texture(name: str) -> Array:
    """Load a texture at half size, standardised, and mirrored so that it tiles without seams."""
    from skimage import data, transform

    texture = transform.downscale_local_mean(getattr(data, name)(), 2)
    texture = (texture - texture.mean()) / texture.std()
    return np.pad(texture, [(0, side) for side in texture.shape], mode="symmetric")


def _smooth_field(shape: Shape, scale: float, rng: np.random.Generator) -> Array:
    """Draw a standard normal field that varies over about ``scale`` pixels."""
    scale = max(scale, 1.0)
    field: Array = rng.standard_normal([int(n / scale) + 4 for n in shape], dtype=np.float32)
    # Each pixel blends its four nearest knots, so the cost does not depend on the scale.
    for axis, length in enumerate(shape):
        position = np.arange(length) / scale + rng.random()
        first = position.astype(np.intp)
        weights = np.exp(-((position - first + 1 - np.arange(4)[:, None]) ** 2) / 0.7)
        weights = (weights / np.linalg.norm(weights, axis=0)).astype(np.float32)
        weights = weights.reshape(4, length, *[1] * (len(shape) - axis - 1))
        field = np.add.reduce(
            [weights[k] * field.take(first + k, axis, mode="wrap") for k in range(4)]
        )
    return field
