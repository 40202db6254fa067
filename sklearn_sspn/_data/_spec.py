"""Which axes of the users' images are spatial, and how many channels they have."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data._collections import (
    as_collection,
    check_pairs,
    describe,
    is_stack,
    load_image,
    load_mask,
)
from sklearn_sspn._utils import Array, Message, Option

_OPAQUE = (1, 255, 65535)
_WRAP = "If this is a single image, wrap it in a list: [image]."


@dataclass(frozen=True)
class ImageSpec:
    """What the training images have in common.

    Attributes
    ----------
    n_spatial, n_channels : int
        The number of spatial axes, and of channels.
    channel_axis : int or None
        Where images keep their channels, if they have such an axis.
    alpha : float or None
        The value of the fourth channel, if it was opaque in all training images.
    narrowest : int
        The least length of the last spatial axis.
    peaks : tuple of float
        The least and the greatest of the images' largest magnitudes.
    """

    n_spatial: int
    n_channels: int
    channel_axis: int | None
    alpha: float | None
    narrowest: int
    peaks: tuple[float, float]

    @classmethod
    def survey(cls, images: Any, masks: Any, channel_axis: int | None) -> "ImageSpec":
        """Check every image, against its mask if `masks` is not None."""
        if channel_axis is not None and not isinstance(channel_axis, int | np.integer):
            raise ValueError(f"channel_axis must be an integer or None; got {channel_axis!r}.")
        n_spatial = _count_spatial_axes(images, masks, channel_axis)
        counts, alphas, widths, peaks = [], [], [], []
        for i in range(len(images)):
            given, name = load_image(images, i), describe(images, i)
            shape = None if masks is None else load_mask(masks, i).shape
            against = "" if shape is None else f", and its mask has shape {shape}"
            image = _channels_last(given, n_spatial, channel_axis, name, against)
            if shape not in (None, image.shape[:-1]):
                raise ValueError(
                    Message(
                        f"{name} has shape {given.shape}, but its mask has shape {shape}. "
                        "Transpose or resize the mask to match, or correct ",
                        _axis_option(channel_axis),
                        ".",
                    )
                )
            counts.append(image.shape[-1])
            alphas.append(_opaque_alpha(image))
            widths.append(image.shape[-2])
            peaks.append(peak(image))
        n_channels = min(counts)
        for i, (count, alpha) in enumerate(zip(counts, alphas, strict=True)):
            if count != n_channels and not (n_channels == 3 and alpha):
                raise ValueError(
                    f"{describe(images, i)} has {count} channels, but image "
                    f"{counts.index(n_channels)} has {n_channels}. Convert them to one kind."
                )
        alpha = alphas[0] if len(set(alphas)) == 1 else None
        axis = None if channel_axis is None else int(channel_axis)
        peaks = [value for value in peaks if value] or [0.0]
        return cls(n_spatial, n_channels, axis, alpha, min(widths), (min(peaks), max(peaks)))

    @property
    def is_multiband(self) -> bool:
        """Whether there are more channels than a photograph has.

        The faint differences between many bands shift with haze and season, so they must not be
        magnified as those between colours are.
        """
        return self.n_channels > 4

    def collection(self, images: Any) -> Any:
        """Return the images to predict as a collection, refusing one that is a single image."""
        images = as_collection(images, "X")
        if is_stack(images):
            lacks_axis = images.ndim <= self.n_spatial + (self.n_channels > 1)
            is_colour = images.ndim == self.n_spatial + 1 and images.shape[-1] <= 4 < self.narrowest
            if lacks_axis or is_colour:
                raise ValueError(
                    f"X has shape {images.shape}, so each image would have shape "
                    f"{images.shape[1:]} and at most 1 channel, unlike the {self.n_spatial}-D "
                    f"images with {self.n_channels} channel(s) seen in fit. {_WRAP} Otherwise "
                    "convert the images to the kind used in fit."
                )
        return images

    def read(self, images: Any, i: int, name: str | None = None) -> Array:
        """Return one image, checked, with the training images' channels on its last axis."""
        name = name or describe(images, i)
        image = _channels_last(load_image(images, i), self.n_spatial, self.channel_axis, name)
        if self.n_channels == 3 and _opaque_alpha(image):
            image = image[..., :3]
        elif image.shape[-1] == 3 and self.alpha:
            image = np.concatenate([image, np.full_like(image[..., :1], self.alpha)], axis=-1)
        if image.shape[-1] != self.n_channels:
            raise ValueError(
                f"{name} has {image.shape[-1]} channel(s), but the images seen in fit had "
                f"{self.n_channels}. Convert it to the same kind. Only an opaque alpha channel "
                "is dropped."
            )
        return np.ascontiguousarray(image, image.dtype.newbyteorder("="))

    def range_warning(self, image: Array, name: str) -> str | None:
        """Describe an image whose values seem to be on another scale than the training images'."""
        least, greatest = self.peaks
        faintest = min(least, max(least / 8, greatest / 100))
        found = peak(image)
        # One nearly black training image must not make 0..1 pass for 0..255.
        is_unit = image.dtype.kind == "f" and found <= 1 <= least and greatest >= 100
        if found == 0 or (faintest <= found <= 2.5 * greatest and not is_unit):
            return None
        return (
            f"{name} has values in the range {image.min():.4g} to {image.max():.4g} "
            f"({image.dtype}), but those of the images seen in fit reached {greatest:.4g}. "
            "Scale it to the same range, or the result may be poor."
        )


def peak(image: Array) -> float:
    """Return the largest magnitude in an image."""
    return max(-float(image.min()), float(image.max()))


def _count_spatial_axes(images: Any, masks: Any, channel_axis: int | None) -> int:
    shape, mask_shape = load_image(images, 0).shape, None
    if masks is None:
        n_spatial = len(shape) - (channel_axis is not None and len(shape) > 2)
        found = f"X has shape {getattr(images, 'shape', '(n, ...)')}, so an image has shape {shape}"
    else:
        check_pairs(images, masks, ("X", "y"))
        mask_shape = load_mask(masks, 0).shape
        n_spatial = len(mask_shape)
        found = (
            f"X has shape {(len(images), *shape)} and y {(len(masks), *mask_shape)}, so the "
            f"first image has shape {shape} and its mask {mask_shape}"
        )
    if n_spatial not in (2, 3):
        raise ValueError(f"{found}, but there must be 2 or 3 spatial axes. {_WRAP}")
    if n_spatial == 3 and shape == mask_shape and channel_axis in (-1, 2) and shape[-1] in (3, 4):
        warnings.warn(
            f"{found}, so they are taken as volumes. If the masks hold colours, turn those into "
            "labels, as sklearn_sspn.io.load_folder does. For volumes, pass channel_axis=None.",
            stacklevel=2,
        )
    return n_spatial


def _channels_last(
    image: Array, n_spatial: int, channel_axis: int | None, name: str, against: str = ""
) -> Array:
    if image.dtype.kind not in "fiub" or image.size == 0:
        raise ValueError(
            f"{name} is {image.dtype} of shape {image.shape}. Give a non-empty array of real "
            "numbers, or the path of an image file."
        )
    if image.ndim == n_spatial:
        image = image[..., None]
    elif image.ndim == n_spatial + 1 and channel_axis in range(-image.ndim, image.ndim):
        image = np.moveaxis(image, int(channel_axis or 0), -1)
    else:
        raise ValueError(
            Message(
                f"{name} has shape {image.shape}{against}, but {n_spatial} spatial axes are "
                "expected. Reshape it, or correct ",
                _axis_option(channel_axis),
                ".",
            )
        )
    if image.dtype.kind == "f":
        if not np.isfinite([image.min(), image.max()]).all():
            raise ValueError(f"{name} holds NaN or infinity. Replace them, as np.nan_to_num does.")
    elif image.dtype.kind == "b":
        image = image.astype(np.uint8)
    return image


def _axis_option(channel_axis: int | None) -> Option:
    return Option(f"channel_axis={channel_axis}", f"--channel-axis {channel_axis}")


def _opaque_alpha(image: Array) -> float | None:
    """Return the value of a fourth channel that is fully opaque everywhere."""
    if image.shape[-1] != 4:
        return None
    value = float(image[..., 3].min())
    return value if value in _OPAQUE and value == image.max() else None
