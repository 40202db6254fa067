"""What the training images have in common, and the checks of later images against that.

That is their spatial axes, their channels, the range of their values, the mark of pixels without
data, and the size of a pixel.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sklearn_sspn._data._collections import (
    Derived,
    as_collection,
    check_pairs,
    describe,
    file_stamps,
    filled,
    header_of,
    is_stack,
    load_mask,
    load_masked,
    naming,
    path_of,
    pixel_size,
)
from sklearn_sspn._data._matching import ChannelChoice, Resampling
from sklearn_sspn._formats import UNKNOWN, Header, PixelSize, holds, masked
from sklearn_sspn._utils import Array, Message, Option, Shape, listing

# An unnamed last axis of up to this length is likelier to hold channels than columns.
MOST_BANDS = 16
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
        The value of the last channel, if it was opaque in all training images.
    narrowest : int
        The least length of the last spatial axis.
    peaks : tuple of float
        The least and the greatest of the images' largest magnitudes.
    nodata : tuple of float or None
        The value that marks a pixel without data, or one for each channel.
    spacing, unit : tuple of float and str, or None
        The size of a pixel, if the images' files give it.
    reads_numbers : bool
        False for a model of the first release, which saw ImageJ's display settings applied.
    channels : ChannelChoice or None
        Which `n_channels` of an image's channels are used, if some were chosen or have names.
    has_gaps : bool
        Whether some training image lacks data somewhere. It is not saved.
    """

    n_spatial: int
    n_channels: int
    channel_axis: int | None
    alpha: float | None
    narrowest: int
    peaks: tuple[float, float]
    nodata: tuple[float, ...] | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    reads_numbers: bool = False
    channels: ChannelChoice | None = None
    has_gaps: bool = field(default=False, compare=False)

    @classmethod
    def survey(
        cls,
        images: Any,
        masks: Any,
        channel_axis: int | None,
        nodata: Any = None,
        channels: Any = None,
    ) -> "ImageSpec":
        """Check every image, against its mask if `masks` is not None."""
        if channel_axis is not None and not isinstance(channel_axis, int | np.integer):
            raise ValueError(f"channel_axis must be an integer or None; got {channel_axis!r}.")
        nodata = check_nodata(nodata)
        n_spatial = _count_spatial_axes(images, masks, channel_axis)
        counts, alphas, widths, peaks, sizes, has_gaps = [], [], [], [], [], False
        choice = channels if isinstance(channels, ChannelChoice) else None
        for i in range(len(images)):
            given, name, header = load_masked(images, i), describe(images, i), header_of(images, i)
            shape = None if masks is None else load_mask(masks, i).shape
            if shape is not None and len(shape) != n_spatial and shape == given.shape[: len(shape)]:
                raise ValueError(
                    f"{name} and its mask are {len(shape)}-D, but the first pair is {n_spatial}-D. "
                    "A model is for flat images or for volumes: fit one to each kind."
                )
            _check_axes(header, n_spatial, name)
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
            image, valid = _split_valid(image, nodata, name)
            if i == 0 and choice is None:
                choice = ChannelChoice.of(channels, image.shape[-1], header, name)
            image = image if choice is None else choice.pick(image, header, name)
            if choice and header and (warning := choice.warning(header, name)):
                warnings.warn(warning, stacklevel=2)
            has_gaps |= valid is not None
            counts.append(image.shape[-1])
            alphas.append(opaque_alpha(image, valid))
            widths.append(image.shape[-2])
            peaks.append(peak(image))
            if header and (size := header.metadata.pixel_size(n_spatial)):
                sizes.append(size)
        n_channels = min(counts)
        for i, (count, alpha) in enumerate(zip(counts, alphas, strict=True)):
            if count != n_channels and not (count == n_channels + 1 and alpha):
                raise ValueError(
                    f"{describe(images, i)} has {count} channels, but image "
                    f"{counts.index(n_channels)} has {n_channels}. Convert them to one kind."
                )
        alpha = alphas[0] if len(set(alphas)) == 1 and len(set(counts)) == 1 else None
        axis = None if channel_axis is None else int(channel_axis)
        peaks = [value for value in peaks if value] or [0.0]
        spacing, unit = Counter(sizes).most_common(1)[0][0] if sizes else (None, None)
        layout = (n_spatial, n_channels, axis, alpha, min(widths), (min(peaks), max(peaks)))
        return cls(*layout, nodata, spacing, unit, True, choice, has_gaps)

    @property
    def n_stored(self) -> int:
        """How many channels an image has before any are chosen."""
        return self.n_channels if self.channels is None else self.channels.n_stored

    @property
    def pixel_size(self) -> PixelSize | None:
        """The commonest pixel size that the training images' files give."""
        return PixelSize(self.spacing, self.unit or "") if self.spacing else None

    def resampling(self, header: Header | None, shape: Shape) -> Resampling | None:
        """Return the change that brings an image of a spatial shape to the training pixel size."""
        size = None if header is None else header.metadata.pixel_size(self.n_spatial)
        return Resampling.of(shape, size, self.pixel_size)

    def at_one_size(self, images: Any, masks: Sequence[Any], resample: bool) -> list[Any]:
        """Return the training images and each set of `masks` at the commonest pixel size.

        Images that cannot be brought to it, or may not be, are warned of.
        """
        changes: list[Resampling | None] = [None] * len(images)
        odd = []
        for i in range(len(images) if self.pixel_size else 0):
            size = pixel_size(images, i, self.n_spatial)
            if size and self.pixel_size and size.differs(self.pixel_size):
                if resample:
                    changes[i] = Resampling.of(load_mask(masks[0], i).shape, size, self.pixel_size)
                if changes[i] is None:
                    odd.append(f"{describe(images, i)} has {size}")
        if odd:
            warnings.warn(
                f"The usual pixel size is {self.pixel_size}, but {listing(odd, limit=3)}. Resample "
                "the images to one size, or objects will look different in each.",
                stacklevel=2,
            )
        if not any(changes):
            return [images, *masks]
        collections = [(images, self), *((some, None) for some in masks)]
        return [_Resampled(items, spec, changes, file_stamps(items)) for items, spec in collections]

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
        return self.read_valid(images, i, name)[0]

    def read_valid(
        self, images: Any, i: int, name: str | None = None
    ) -> tuple[Array, Array | None]:
        """Return one image as `read` does, and where it has data, or None if it has everywhere.

        The other pixels get the mean of those, so nothing depends on what they held.
        """
        name = name or describe(images, i)
        given = load_masked(images, i)
        if given.ndim == self.n_spatial == 3:
            _check_axes(header_of(images, i), self.n_spatial, name)
        image = _channels_last(given, self.n_spatial, self.channel_axis, name)
        image, valid = _split_valid(image, self.nodata, name)
        if self.channels is not None:
            image = self.channels.pick(image, header_of(images, i), name)
        is_empty = valid is not None and not valid.any()
        if image.shape[-1] == self.n_channels + 1 and (is_empty or opaque_alpha(image, valid)):
            image = image[..., :-1]
        elif image.shape[-1] == self.n_channels - 1 and self.alpha:
            image = np.concatenate([image, np.full_like(image[..., :1], self.alpha)], axis=-1)
        if image.shape[-1] != self.n_channels:
            raise ValueError(
                f"{name} has {image.shape[-1]} channel(s), but the images seen in fit had "
                f"{self.n_channels}. Convert it to the same kind. Only an opaque alpha channel "
                f"is dropped.{self.reading_note(header_of(images, i))}"
            )
        return np.ascontiguousarray(image, image.dtype.newbyteorder("=")), valid

    def void_without_data(self, images: Any, masks: Any) -> Any:
        """Return the training masks, made void wherever their images have no data."""
        return Derived(self._mask_over_data, images, masks) if self.has_gaps else masks

    def _mask_over_data(self, images: Any, masks: Any, i: int) -> Array:
        mask, valid = load_mask(masks, i), self.read_valid(images, i)[1]
        return mask if valid is None else np.ma.masked_array(mask, ~valid)

    def header_warning(
        self, header: Header | None, name: str, is_resampled: bool = False
    ) -> str | None:
        """Describe an image whose file says that it is unlike the training images."""
        if header is None:
            return None
        size = header.metadata.pixel_size(self.n_spatial)
        if size and self.pixel_size and size.differs(self.pixel_size) and not is_resampled:
            return (
                f"{name} has a pixel size of {size}, but the images seen in fit had "
                f"{self.pixel_size}. Resample it to that, or the result may be poor."
            )
        if self.channels and (warning := self.channels.warning(header, name)):
            return warning
        if header.hides_display and not self.reads_numbers:
            return f"{name} may give a poor result.{self.reading_note(header)}"
        return None

    def reading_note(self, header: Header | None) -> str:
        """Say why a file may not have been read as the training images were."""
        if header and header.hides_display and not self.reads_numbers:
            return (
                " It has a LUT, which the release that fitted this model applied, and this one "
                "does not. If the training images had one too, fit the model again."
            )
        return f" It is read as channels: {header.doubt}." if header and header.doubt else ""

    def range_warning(self, image: Array, name: str) -> str | None:
        """Describe an image whose values seem to be on another scale than the training images'."""
        least, greatest = self.peaks
        faintest = min(least, max(least / 8, greatest / 100))
        largest = peak(image)
        # One nearly black training image must not make 0..1 pass for 0..255.
        is_unit = image.dtype.kind == "f" and largest <= 1 <= least and greatest >= 100
        if largest == 0 or (faintest <= largest <= 2.5 * greatest and not is_unit):
            return None
        return (
            f"{name} has values in the range {image.min():.4g} to {image.max():.4g} "
            f"({image.dtype}), but those of the images seen in fit reached {greatest:.4g}. "
            "Scale it to the same range, or the result may be poor."
        )


@dataclass(frozen=True)
class _Resampled:
    """Images, or without a `spec` masks, of which some are resampled as they are read.

    The `stamps` let a cache notice that the files have changed.
    """

    items: Any
    spec: ImageSpec | None
    changes: list[Resampling | None]
    stamps: Any

    @property
    def paths(self) -> list[Any]:
        return [path_of(self.items, i) for i in range(len(self))]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, items=self.items[key], changes=self.changes[key])
        spec, change = self.spec, self.changes[key]
        if change is None:
            return self.items[key]
        if spec is None:
            return change.nearest(load_mask(self.items, key))
        given, name = load_masked(self.items, key), describe(self.items, key)
        image = _channels_last(given, spec.n_spatial, spec.channel_axis, name)
        image, valid = _split_valid(image, spec.nodata, name)
        image = masked(change.linear(image), change.covering(valid))
        if given.ndim == spec.n_spatial:
            return image[..., 0]
        return np.moveaxis(image, -1, spec.channel_axis or 0)


def frame_shape(spec: ImageSpec, header: Header) -> Shape:
    """Return the lengths of a file's first axes along which it holds whole images, if any."""
    shape, n_spatial = header.shape, spec.n_spatial
    if len(shape) <= n_spatial:
        return ()
    if not header.has_channels:
        counts = {spec.n_stored} | ({3, 4} if spec.n_stored == 3 or spec.alpha else set())
        axis = spec.channel_axis
        if (
            axis in range(-n_spatial - 1, n_spatial + 1)
            and shape[-n_spatial - 1 :][axis or 0] in counts
        ):
            return shape[: -n_spatial - 1]
        is_narrow = shape[-1] < min(max(spec.narrowest, 5), MOST_BANDS)
        if UNKNOWN in header.metadata.axes and (spec.n_stored > 1 or is_narrow):
            return ()
    return shape[:-n_spatial]


def peak(image: Array) -> float:
    """Return the largest magnitude in an image."""
    return max(-float(image.min()), float(image.max()))


def _count_spatial_axes(images: Any, masks: Any, channel_axis: int | None) -> int:
    shape, mask_shape = load_masked(images, 0).shape, None
    if masks is None:
        n_spatial = len(shape) - (channel_axis is not None and len(shape) > 2)
        finding = (
            f"X has shape {getattr(images, 'shape', '(n, ...)')}, so an image has shape {shape}"
        )
    else:
        check_pairs(images, masks, ("X", "y"))
        mask_shape = load_mask(masks, 0).shape
        n_spatial = len(mask_shape)
        finding = (
            f"X has shape {(len(images), *shape)} and y {(len(masks), *mask_shape)}, so the "
            f"first image has shape {shape} and its mask {mask_shape}"
        )
    if n_spatial not in (2, 3):
        raise ValueError(f"{finding}, but there must be 2 or 3 spatial axes. {_WRAP}")
    if n_spatial == 3 and shape == mask_shape and channel_axis in (-1, 2) and shape[-1] in (3, 4):
        warnings.warn(
            f"{finding}, so they are taken as volumes. If the masks hold colours, turn those into "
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
    return image.astype(np.uint8) if image.dtype.kind == "b" else image


def _split_valid(
    image: Array, nodata: tuple[float, ...] | None, name: str
) -> tuple[Array, Array | None]:
    """Return an image, channels last, as a plain and finite array, and where it has data."""
    hidden = np.ma.getmaskarray(image).any(axis=-1) if np.ma.isMaskedArray(image) else None
    image = np.asarray(image)
    if nodata is not None:
        has_alpha = len(nodata) < image.shape[-1] == 4 and opaque_alpha(image, None)
        with naming(name):
            marked = holds(image[..., :-1] if has_alpha else image, nodata)
        hidden = marked if hidden is None else hidden | marked
    valid = np.ascontiguousarray(~hidden) if hidden is not None and hidden.any() else None
    if valid is not None:
        image = filled(image, valid)
    if image.dtype.kind == "f" and not np.isfinite([image.min(), image.max()]).all():
        raise ValueError(
            Message(
                f"{name} holds NaN or infinity. If that marks pixels without data, pass ",
                Option("nodata=np.nan", "--nodata nan"),
                " (or inf).",
            )
        )
    return image, valid


def _check_axes(header: Header | None, n_spatial: int, name: str) -> None:
    """Refuse to take a file's declared channels or time for an axis of a volume."""
    if header and n_spatial == 3 and header.metadata.axes[-3:] == "TYX":
        raise ValueError(
            f"{name} is a time series, but volumes are expected. If its frames are slices, declare "
            "them so, as in Fiji's Image > Properties."
        )
    if header and header.has_channels and len(header.shape) < n_spatial:
        raise ValueError(
            f"{name} is a flat image with channels, but volumes are expected"
            f"{header.doubt and ': '}{header.doubt}. Give a stack of slices, and masks of labels."
        )


def _axis_option(channel_axis: int | None) -> Option:
    return Option(f"channel_axis={channel_axis}", f"--channel-axis {channel_axis}")


def check_nodata(nodata: Any) -> tuple[float, ...] | None:
    """Return the value that marks no data, or one for each channel."""
    if nodata is None:
        return None
    values = np.atleast_1d(nodata)
    if values.dtype.kind not in "fiu" or values.ndim != 1 or not values.size:
        raise ValueError(f"nodata must be a number, one for each channel, or None; got {nodata!r}.")
    return tuple(values.astype(float).tolist())


def opaque_alpha(image: Array, valid: Array | None) -> float | None:
    """Return the value of a last channel that is opaque, but for the rim of what has no data."""
    if image.shape[-1] == 1 or (valid is not None and not valid.any()):
        return None
    alpha = image[..., -1]
    value = float(alpha.min() if valid is None else np.median(alpha[valid]))
    return value if value in _OPAQUE and value >= image.max() else None


def check_spacing(spacing: Sequence[float] | None, n_axes: int) -> tuple[float, ...]:
    """Return one positive pixel size per spatial axis."""
    if spacing is None:
        return (1.0,) * n_axes
    sizes = np.asarray(spacing)
    if (
        sizes.shape != (n_axes,)
        or sizes.dtype.kind not in "fiu"
        or not np.all(np.isfinite(sizes) & (sizes > 0))
    ):
        raise ValueError(
            f"spacing must be {n_axes} positive numbers, one per spatial axis; got {spacing!r}."
        )
    return tuple(sizes.astype(float).tolist())


def axis_scales(spacing: Sequence[float] | None, n_axes: int) -> Array:
    """Return how many pixels along each axis are as long as one pixel along the finest."""
    sizes = np.array(check_spacing(spacing, n_axes))
    ratios: Array = sizes.min() / sizes
    return ratios
