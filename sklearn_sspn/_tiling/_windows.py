"""An image that is read by slices, and how it is cut into windows that a grammar allows."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._data import ImageSpec, Loaded, axis_scales
from sklearn_sspn._formats import Header, LazyImage
from sklearn_sspn._prediction import ObjectPredictor, Predictor
from sklearn_sspn._utils import Array, Message, Option, Shape, Window, padded
from sklearn_sspn.features._internal import Frame, shifted
from sklearn_sspn.inference._internal import TiledGrammar


@dataclass(frozen=True)
class ImagePart:
    """A window of an image, to be sent to a worker. A file is read there, and not before."""

    array: Any
    key: Any = ...
    header: Header | None = None

    def load(self) -> Array:
        """Return the pixels as they are stored, masked if they were."""
        array = self.array[self.key]
        # Converting a dask array would drop its mask.
        pixels: Array = np.asanyarray(array.compute() if hasattr(array, "compute") else array)
        return pixels

    def read(self, spec: ImageSpec, name: str) -> tuple[Array, Array | None]:
        """Return the checked pixels, channels last, and where they have data if not everywhere."""
        return spec.read_valid(Loaded([self.load()], self.header), 0, name)


@dataclass(frozen=True)
class SlicedImage:
    """Anything with a shape that can be sliced. The image is at `place` along its first axes.

    Attributes
    ----------
    shape : tuple
        The image's spatial shape.
    channel_axis : int or None
        Where its channels are, counted from the image's first axis.
    """

    array: Any
    name: str
    shape: Shape
    channel_axis: int | None
    header: Header | None = None
    place: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        image: Any,
        n_spatial: int,
        channel_axis: int | None,
        name: str = "The image",
        place: tuple[int, ...] = (),
    ) -> "SlicedImage":
        """Open an array or a path. A file that cannot be read in parts is decoded once."""
        if isinstance(image, str | os.PathLike):
            name, image = os.fspath(image), LazyImage(image)
        header = image.header if isinstance(image, LazyImage) else None
        if isinstance(image, LazyImage) and not image.is_windowed:
            image = image[...]
        if not (hasattr(image, "shape") and hasattr(image, "__getitem__")):
            raise TypeError(
                f"{name} must be one array that can be sliced, or a path; got "
                f"{type(image).__name__}. Give the image itself, not a list of images."
            )
        shape, axis = [int(n) for n in image.shape[len(place) :]], None
        if len(shape) == n_spatial + 1 and channel_axis in range(-len(shape), len(shape)):
            shape.pop(axis := (channel_axis or 0) % len(shape))
        if len(shape) != n_spatial or 0 in shape:
            raise ValueError(
                Message(
                    f"{name} has shape {tuple(image.shape)}, but one image with {n_spatial} "
                    "spatial axes is expected. Select it, or correct ",
                    Option(f"channel_axis={channel_axis}", f"--channel-axis {channel_axis}"),
                    ".",
                )
            )
        return cls(image, name, tuple(shape), axis, header, place)

    def at(self, place: tuple[int, ...]) -> "SlicedImage":
        """Return another image of the same stack."""
        return replace(self, place=place)

    def part(self, window: Window) -> ImagePart:
        """Return a window. Only that is sent to a worker, however the whole is stored."""
        key = list(window)
        if self.channel_axis is not None:
            key.insert(self.channel_axis, slice(None))
        if isinstance(self.array, LazyImage):
            return ImagePart(self.array, (*self.place, *key), self.header)
        return ImagePart(self.array[(*self.place, *key)], ..., self.header)


# What the work on one window may take. It is fixed, so that all machines give the same result.
_WINDOW_BYTES = 8e8
# By the number of axes: the pixels around a window that are parsed with it, along its finest axis.
_PARSE_MARGIN = {2: 64, 3: 16}
# Windows start at multiples of this, so that the parser's blocks are those of the whole image.
_ALIGNMENT = 16
# Windows that must span a stack may be this many times as large as others.
_LARGEST_STRIP = 4


class RuleError(ValueError):
    """What is asked for cannot be done in windows, such as a rule of the grammar."""

    @classmethod
    def because(cls, reason: str) -> "RuleError":
        """Word the refusal."""
        return cls(
            Message(
                f"The grammar cannot be kept across windows: {reason}. Pass ",
                Option("relax=True", "--relax"),
                " to lift that rule and keep the others, or a ",
                Option("window", "--window"),
                " as large as the image if there is memory for that.",
            )
        )


@dataclass(frozen=True)
class Tiling:
    """The windows of an image of the spatial `shape`, and the grammar that they can keep.

    Attributes
    ----------
    sides : tuple
        The shape of a window. The last along each axis may be shorter.
    multiple : tuple
        What is read starts at a multiple of this along each axis.
    overlap : tuple
        The pixels around a window that are parsed with it, along each axis.
    is_relaxed : bool
        Whether a rule may be broken where it cannot be kept.
    """

    shape: Shape
    sides: Shape
    multiple: Shape
    overlap: Shape
    grammar: TiledGrammar
    is_relaxed: bool

    @classmethod
    def make(
        cls, predictor: Predictor, shape: Shape, window: Any = None, relax: bool = False
    ) -> "Tiling":
        """Choose the windows, or refuse the grammar. Nothing is read."""
        model, n = predictor.image_model, len(shape)
        multiples = [model.features.multiple(n), model.contrast.features.multiple(n)]
        multiples.append(model.classifier.for_shape(shape).alignment(n))
        multiple = tuple(np.lcm.reduce(multiples).tolist())
        units = tuple(math.lcm(m, _ALIGNMENT) for m in multiple)
        grammar = TiledGrammar(predictor.grammar, predictor.classes, predictor.class_names, n)
        relax = relax or grammar.gives_way
        budget = _WINDOW_BYTES / predictor.bytes_per_pixel
        # Thick slices need fewer. Quarters of the margin still hold whole blocks of the parser.
        quarters = np.ceil(4 * axis_scales(model.contrast.spacing, n))
        overlap = tuple(math.ceil(_PARSE_MARGIN[n] * count / 4) for count in quarters)
        if isinstance(predictor, ObjectPredictor):
            overlap = (_object_margin(predictor, grammar, n),) * n
        wanted = None if window is None else _check_window(window, n)

        def sides_spanning(axes: Sequence[int]) -> Shape:
            sides = wanted or _affordable(shape, axes, budget, overlap, units)
            rounded = (math.ceil(side / m) * m for side, m in zip(sides, units, strict=True))
            return tuple(
                length if axis in axes else min(side, length)
                for axis, (side, length) in enumerate(zip(rounded, shape, strict=True))
            )

        tiling = cls(shape, sides_spanning(()), multiple, overlap, grammar, relax)
        if tiling.is_whole:
            return tiling
        if obstacle := grammar.obstacle():
            if not relax:
                raise RuleError.because(obstacle)
            tiling = replace(tiling, grammar=(grammar := grammar.relaxed(stacks=False)))
        # What lies above a pixel in a stack may be any distance away.
        strips = sides_spanning(list(grammar.stacks))
        size = math.prod(np.minimum(np.add(strips, np.multiply(2, overlap)), shape).tolist())
        if strips == tiling.sides or size <= _LARGEST_STRIP * budget or wanted:
            return replace(tiling, sides=strips)
        if relax:
            return replace(tiling, grammar=grammar.relaxed(stacks=True))
        axis, production = max(grammar.stacks.items(), key=lambda item: shape[item[0]])
        raise RuleError.because(f"'{production}' orders all {shape[axis]:,} pixels of a column")

    @property
    def is_whole(self) -> bool:
        """Whether one window holds the image."""
        return self.sides == self.shape

    @property
    def counts(self) -> Shape:
        """The number of windows along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.shape, self.sides, strict=True))

    @property
    def windows(self) -> list[Window]:
        """The windows, in C order."""
        spans = (
            [slice(start, min(start + side, n)) for start in range(0, n, side)]
            for n, side in zip(self.shape, self.sides, strict=True)
        )
        return list(itertools.product(*spans))

    def parsed(self, window: Window) -> Window:
        """Return the pixels that are parsed with a window."""
        return padded(window, self.overlap, self.shape)[0]

    def rim(self, window: Window) -> Array:
        """Return the flat indices of a window's pixels beside which the image goes on."""
        is_rim = np.zeros([span.stop - span.start for span in window], bool)
        for axis, (span, length) in enumerate(zip(window, self.shape, strict=True)):
            is_rim.swapaxes(0, axis)[0] |= span.start > 0
            is_rim.swapaxes(0, axis)[-1] |= span.stop < length
        return np.flatnonzero(is_rim)

    def frame(self, window: Window, margin: Shape) -> Frame:
        """Return what is read for a window."""
        return Frame.around(window, self.shape, margin, self.multiple)


def within(window: Window, outer: Window) -> Window:
    """Count a window from the start of another."""
    return shifted(window, [-span.start for span in outer])


def _object_margin(predictor: ObjectPredictor, grammar: TiledGrammar, n_axes: int) -> int:
    """Return an overlap that shows a typical object whole, or refuse the model."""
    # Seams between parted objects are not mended, so no rule may reach across one.
    has_rules = grammar.has_choice or any(p.layout for p in predictor.grammar.productions)
    if predictor.parting.zones is not None or has_rules:
        raise RuleError(
            "This model cannot part objects in windows. That needs one fitted to the objects' ids "
            "alone: without class masks, class weights, 'passthrough', or a grammar with layouts "
            "or alternatives. Fit such a model, or cut the image up and predict each part whole."
        )
    side, least = 1.5 * predictor.parting.merger.typical_size ** (1 / n_axes), _PARSE_MARGIN[n_axes]
    return int(np.clip(math.ceil(side / _ALIGNMENT) * _ALIGNMENT, least, 4 * least))


def _affordable(
    shape: Shape, spanned: Sequence[int], budget: float, overlap: Shape, multiple: Shape
) -> Shape:
    """Return sides that parse `budget` pixels at most. Short axes leave more for the others.

    The least is parsed twice if the sides are in proportion to the overlaps.
    """
    sides = list(shape)
    order = sorted(range(len(shape)), key=lambda a: (a not in spanned, shape[a] / overlap[a]))
    for done, axis in enumerate(order):
        left, margins, unit = order[done:], 2 * overlap[axis], multiple[axis]
        side = overlap[axis] * (budget / math.prod(overlap[a] for a in left)) ** (1 / len(left))
        if axis not in spanned and side < shape[axis]:
            longest = int(max(side - margins, margins, unit)) // unit * unit
            # As many windows of equal length leave more for the next axes.
            count = math.ceil(shape[axis] / longest)
            sides[axis] = unit * math.ceil(shape[axis] / count / unit)
        budget /= min(sides[axis] + margins, shape[axis])
    return tuple(sides)


def _check_window(window: Any, n_axes: int) -> Shape:
    sides = np.asarray(window)
    if sides.shape not in ((), (n_axes,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(
            Message(
                Option("window", "--window"),
                f" must be a positive whole number, or one for each of the {n_axes} spatial axes; "
                f"got {window!r}.",
            )
        )
    return tuple(np.broadcast_to(sides, n_axes).tolist())
