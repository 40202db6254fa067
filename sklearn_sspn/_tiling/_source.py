"""An image of which only windows are read."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._data import Header, ImageSpec, LazyImage, Loaded
from sklearn_sspn._utils import Array, Message, Option, Shape, Window


@dataclass(frozen=True)
class Part:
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
class Source:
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
    ) -> "Source":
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

    def at(self, place: tuple[int, ...]) -> "Source":
        """Return another image of the same stack."""
        return replace(self, place=place)

    def part(self, window: Window) -> Part:
        """Return a window. Only that is sent to a worker, however the whole is stored."""
        key = list(window)
        if self.channel_axis is not None:
            key.insert(self.channel_axis, slice(None))
        if isinstance(self.array, LazyImage):
            return Part(self.array, (*self.place, *key), self.header)
        return Part(self.array[(*self.place, *key)], ..., self.header)
