"""Bring an image to the channels and the pixel size that a model was fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._formats import Header, PixelSize
from sklearn_sspn._utils import Array, Message, Option, Shape, listing, require_memory

_CHANNELS = Option("channels", "--channels")
# Pixel sizes that are further apart than this more likely come from a wrong unit in a file.
_LARGEST_ZOOM = 10


class ChannelChoice(NamedTuple):
    """The channels that a model learns from.

    Attributes
    ----------
    positions : tuple of int
        Where they lie in the first training image, which has `n_stored` channels.
    names : tuple of str
        Their names, if that image's file gives them. In other files, they are found by these.
    is_by_name : bool
        Whether the user asked for these names.
    """

    positions: tuple[int, ...]
    n_stored: int
    names: tuple[str, ...]
    is_by_name: bool

    @classmethod
    def of(
        cls, channels: Any, n_stored: int, header: Header | None, name: str
    ) -> "ChannelChoice | None":
        """Look up the parameter `channels` in an image. Return None if there is nothing to keep."""
        stored = _names_of(header, n_stored)
        if channels is None:
            return cls(tuple(range(n_stored)), n_stored, stored, False) if stored else None
        wanted = (
            list(channels)
            if np.iterable(channels) and not isinstance(channels, str)
            else [channels]
        )
        positions = []
        for channel in wanted:
            is_number = isinstance(channel, int | np.integer) and not isinstance(channel, bool)
            if is_number and -n_stored <= channel < n_stored:
                positions.append(int(channel) % n_stored)
            elif isinstance(channel, str) and channel in stored:
                positions.append(stored.index(channel))
            else:
                has = f"the channels {listing(map(repr, stored))}" if stored else "no channel names"
                remedy = (
                    f"Give {'those names, or ' * bool(stored)}positions from 0 to {n_stored - 1}."
                )
                raise ValueError(
                    Message(_CHANNELS, f" asks for {channel!r}, but {name} has {has}. {remedy}")
                )
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(Message(_CHANNELS, f" must list each channel once; got {channels!r}."))
        names = tuple(stored[k] for k in positions) if stored else ()
        return cls(tuple(positions), n_stored, names, any(isinstance(c, str) for c in wanted))

    def pick(self, image: Array, header: Header | None, name: str) -> Array:
        """Return the chosen channels of an image whose channels are last."""
        count, stored = image.shape[-1], _names_of(header, image.shape[-1])
        positions: Sequence[int] = self.positions
        if self.names and set(self.names) <= set(stored):
            positions = [stored.index(channel) for channel in self.names]
        elif self.names and stored and not self._is_renamed(stored):
            raise ValueError(
                f"{name} has the channels {listing(map(repr, stored))}, but the model needs "
                f"{listing(map(repr, self.names))}. Rename them in the file, or give the image as "
                "an array with the model's channels."
            )
        elif count != self.n_stored:
            if self.positions == tuple(range(self.n_stored)) or count == len(self.positions):
                return image
            raise ValueError(
                f"{name} has {count} channel(s) without names, but the model uses those at "
                f"{list(self.positions)} of {self.n_stored}. Give it all {self.n_stored}, or only "
                "those that it uses."
            )
        return image if list(positions) == list(range(count)) else image.take(positions, axis=-1)

    def warning(self, header: Header, name: str) -> str | None:
        """Describe a file whose channels were taken by position although it names them."""
        if not (self.names and self._is_renamed(header.channel_names)):
            return None
        taken = listing(repr(header.channel_names[k]) for k in self.positions)
        return (
            f"{name} has none of the channels seen in fit, so {taken} is taken for "
            f"{listing(map(repr, self.names))}. If that is wrong, rename the channels in the file."
        )

    def _is_renamed(self, stored: tuple[str, ...]) -> bool:
        """Tell whether a file may hold the same channels under quite other names."""
        is_unlike = len(stored) == self.n_stored and not set(stored) & set(self.names)
        return is_unlike and not self.is_by_name


def _names_of(header: Header | None, n_channels: int) -> tuple[str, ...]:
    """Return a file's channel names, if they tell all the channels of its image apart."""
    names = () if header is None else header.channel_names
    return names if len(set(names)) == len(names) == n_channels else ()


@dataclass(frozen=True)
class Resampling:
    """The change from an image's own grid, of the spatial `shape`, to the model's `target`."""

    shape: Shape
    target: Shape

    @classmethod
    def of(
        cls, shape: Shape, size: PixelSize | None, wanted: PixelSize | None
    ) -> "Resampling | None":
        """Return the change to the `wanted` pixel size, or None if none is needed or possible."""
        zooms = size.zooms(wanted) if size and wanted else None
        if zooms is None or max(max(zooms), 1 / min(zooms)) > _LARGEST_ZOOM:
            return None
        target = tuple(max(1, round(n * zoom)) for n, zoom in zip(shape, zooms, strict=True))
        return None if target == shape else cls(shape, target)

    @property
    def inverse(self) -> "Resampling":
        """The way back."""
        return Resampling(self.target, self.shape)

    @property
    def drops_pixels(self) -> bool:
        """Whether `nearest` leaves some pixels out."""
        return any(np.less(self.target, self.shape))

    def nearest(self, labels: Array) -> Array:
        """Resample a map of labels, which may be masked and may have further axes."""
        for axis, positions in enumerate(map(nearest_positions, self.shape, self.target)):
            labels = labels.take(positions, axis)
        return labels

    def linear(self, values: Array) -> Array:
        """Resample an array with one further axis, averaging where it shrinks."""
        from skimage.transform import resize

        shape = (*self.target, values.shape[-1])
        require_memory(
            12 * math.prod(shape),
            f"Resampling {self.shape} pixels to {self.target}",
            "Correct the pixel size in the file, or switch resampling off.",
        )
        # Interpolation already averages two pixels. The blur adds what a wider block would.
        sigmas = np.sqrt((np.divide(values.shape, shape) ** 2 - 4).clip(0) / 12)
        floats = values.astype(np.result_type(values, np.float32), copy=False)
        resized: Array = resize(
            floats, shape, 1, "edge", anti_aliasing=True, anti_aliasing_sigma=sigmas
        )
        return (resized if values.dtype.kind == "f" else np.rint(resized)).astype(values.dtype)

    def covering(self, valid: Array | None) -> Array | None:
        """Resample a map of where there are data, so that none of those is lost on the way back."""
        if valid is None:
            return None
        covered, back = self.nearest(valid), map(nearest_positions, self.target, self.shape)
        covered[tuple(axis[i] for axis, i in zip(back, valid.nonzero(), strict=True))] = True
        return None if covered.all() else covered


def nearest_positions(length: int, n: int) -> Array:
    """Return the pixels that are nearest to the centres of `n` equal parts of an axis."""
    return ((np.arange(n) + 0.5) * length / n).astype(np.intp)
