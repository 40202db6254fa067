"""Checking each mask against its image, and bringing it in line by axes, coordinates or EXIF."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._formats import (
    PNG,
    UNKNOWN,
    VOID,
    Header,
    Metadata,
    folder_format,
    format_named,
    from_stored,
    read_header,
    to_stored,
)
from sklearn_sspn._utils import Array, Shape, listing
from sklearn_sspn.io._pairing import File
from sklearn_sspn.io._raw import MaskSource, map_files, warn

# A mask of its image's size may be this many pixels off. Programs round coordinates, and disagree
# on whether they are those of a pixel's corner or of its centre.
_SAME_PLACE = 0.51
# A mask of another size must be shifted by whole pixels, to within this.
_WHOLE = 0.05


@dataclass(frozen=True)
class Turn:
    """For a mask that is stored in the order of its image's file, whatever either is read as."""

    mask: Metadata
    image: Metadata
    frame: int | None = None  # along the first axis, once the labels are turned

    def __call__(self, labels: Array) -> Array:
        """Return the labels in the order of the image."""
        turned = from_stored(to_stored(labels, self.mask, labels.ndim), self.image)
        return turned if self.frame is None else turned[self.frame]


@dataclass(frozen=True)
class Shift:
    """For a mask that covers another box of its image's grid. The rest gets the label `fill`."""

    offset: tuple[int, ...]
    shape: Shape
    fill: int

    def __call__(self, labels: Array) -> Array:
        """Return the labels of the image's own box."""
        n_outer = labels.ndim - len(self.shape)
        result = np.full(labels.shape[:n_outer] + self.shape, self.fill, labels.dtype)
        starts = np.maximum(self.offset, 0)
        stops = np.minimum(np.add(self.offset, labels.shape[n_outer:]), self.shape)
        target: Any = (..., *map(slice, starts, stops))
        source: Any = (..., *map(slice, starts - self.offset, stops - self.offset))
        result[target] = labels[source]
        return result


def place(
    image: File, source: MaskSource, header: Header, mask: Header | None, shape: Shape
) -> tuple[Turn | Shift | None, Shape]:
    """Return what lays a mask of this `shape` on its image's grid, and the shape that it gets."""
    if mask is None or len(shape) > len(header.shape):
        return None, shape
    of_image, of_mask = header.metadata, mask.metadata
    in_one_space = (of_image.grid and of_mask.grid) or (of_image.geotags and of_mask.geotags)
    if in_one_space and of_image.affine and of_mask.affine:
        shift = _shift(image, source, header, of_mask, shape)
        return shift, shape if shift is None else shape[: -len(shift.shape)] + shift.shape
    if (of_image.stored_axes or of_mask.stored_axes) and (
        of_image.grid or of_mask.grid or UNKNOWN in of_mask.axes
    ):
        turn = Turn(of_mask, of_image)
        turned = turn(np.broadcast_to(0, shape)).shape
        if turned == header.shape[-len(shape) :] or (of_mask.grid and of_mask.stored_axes):
            if of_image.grid:
                warn(
                    "Some masks have no coordinates, and are taken to lie as their images' files "
                    "store the voxels. To be sure of that, save them as NIfTI or NRRD."
                )
            return turn, turned
    return None, shape


def _shift(
    image: File, source: MaskSource, header: Header, mask: Metadata, shape: Shape
) -> Shift | None:
    """Compare the coordinates of a mask and its image. Return None if their pixels are the same."""
    metadata = header.metadata
    n = min(3 if "Z" in metadata.axes else 2, len(shape))
    sides, mask_sides = np.array(header.shape[-n:]), np.array(shape[-n:])
    # `change` takes the mask's (column, row, slice) to the image's. `drift` is how far any rotation
    # or scaling in it moves the farthest pixel.
    change = np.linalg.solve(np.array(metadata.affine), np.array(mask.affine))
    drift = np.abs(change[:3, :n] - np.eye(3, n)) @ (mask_sides[::-1] - 1)
    shift, offset = change[:3, 3], np.rint(change[:n, 3][::-1]).astype(int)
    if (sides == mask_sides).all():
        if (drift + np.abs(shift)).max() <= _SAME_PLACE:
            return None
    elif (
        (drift + np.abs(shift - np.pad(offset[::-1], (0, 3 - n)))).max() <= _WHOLE
        and (offset < sides).all()
        and (offset + mask_sides > 0).all()
    ):
        rest = "background" if metadata.grid else "unlabelled"
        warn(
            "Some masks cover more or less than their images, and are aligned by their "
            f"coordinates. What they leave out is {rest}."
        )
        return Shift(tuple(offset.tolist()), header.shape[-n:], 0 if metadata.grid else VOID)
    raise ValueError(
        f"The coordinates of the mask {source.label} differ from those of its image {image.path}: "
        "their pixels do not coincide. Resample the mask onto the image's grid or, if only its "
        "header is wrong, save it with the image's."
    )


def mask_header(source: MaskSource) -> Header | None:
    """Return the header of a mask that may have more than two axes."""
    row = folder_format(source.path) or format_named(source.path)
    if not source.parts and row and row.is_image and row.open is not PNG.open:
        with suppress(ValueError):  # the pass over the masks names all such files at once
            header = read_header(source.path)
            if source.frame is None:
                return header
            metadata = replace(header.metadata, axes=header.metadata.axes[1:])
            return replace(header, shape=header.shape[1:], metadata=metadata)
    return None


def class_axis(image: Header, mask: Header | None) -> int | None:
    """Return an unnamed first or last axis that a mask has and its image lacks."""
    if mask is None or not mask.may_hide_channels or _fits(image, mask.shape) or 1 in mask.shape:
        return None
    is_colour = image.may_hide_channels and image.shape[-1] <= 4
    shape = image.shape[:-1] if is_colour else image.shape
    if mask.metadata.axes[0] != UNKNOWN or (image.doubt and mask.shape[0] in (3, 4)):
        return None
    return -1 if mask.shape[:-1] == shape else 0 if mask.shape[1:] == shape else None


def _fits(header: Header, shape: Shape) -> bool:
    without_channels = (header.shape[:-1], header.shape[1:]) if header.may_hide_channels else ()
    return shape == header.shape or shape in without_channels


def _shape_error(image: File, source: MaskSource, header: Header, shape: Shape) -> ValueError:
    files = (image.path, header), (source.path, mask_header(source))
    doubts = [
        f"{path} is read as channels: {head.doubt}." for path, head in files if head and head.doubt
    ]
    remedy = " ".join(doubts) or "Export the mask at the image's size."
    return ValueError(
        f"The mask {source.label} has shape {shape}, but its image {image.path} has shape "
        f"{header.shape}. {remedy}"
    )


def align(
    pairs: list[tuple[File, MaskSource]], headers: list[Header], shapes: list[Shape]
) -> list[int]:
    """Return the EXIF turn that brings each mask in line with its image."""

    def drawn_on(i: int) -> str:
        """Tell whether a mask was drawn on the image as shown or as stored."""
        header, shape = headers[i], shapes[i]
        shown = _fits(header, shape)
        stored = _fits(header, (*shape[:-2], shape[-1], shape[-2]))
        if header.orientation < 5:
            stored = shown
        if not shown and not stored:
            raise _shape_error(*pairs[i], header, shape)
        if header.orientation == 1:
            return "upright"
        return "either" if shown and stored else "shown" if shown else "stored"

    views = map_files(drawn_on, range(len(pairs)))
    # A half turn or a square image leaves no trace in the size; the rest of the set decides.
    follow = "stored" in views and "shown" not in views
    turned = [f == "stored" or (f == "either" and follow) for f in views]
    if names := [mask.path.name for (_, mask), turn in zip(pairs, turned, strict=True) if turn]:
        warn(f"Turned {len(names)} mask(s) to follow the images' EXIF rotation: {listing(names)}.")
    unsure = [image.name for (image, _), f in zip(pairs, views, strict=True) if f == "either"]
    if unsure and not follow and ("stored" in views or "shown" not in views):
        warn(
            "These images have an EXIF rotation that keeps their size, and their masks are taken "
            f"to match them as a viewer shows them; check that they do: {listing(unsure)}."
        )
    return [h.orientation if turn else 1 for h, turn in zip(headers, turned, strict=True)]
