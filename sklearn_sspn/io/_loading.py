"""Checking masks against their images, and wrapping both in lazy sequences."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.utils import Bunch

from sklearn_sspn._formats import UNKNOWN, Header, folder_format, format_named, read_header
from sklearn_sspn._utils import Option, Shape, listing
from sklearn_sspn.io._files import File
from sklearn_sspn.io._format import MaskFormat, find_format
from sklearn_sspn.io._lazy import Entry, LazyFiles
from sklearn_sspn.io._raw import MaskSource
from sklearn_sspn.io._report import map_files, warn


def load_pairs(
    pairs: dict[File, MaskSource],
    base: MaskFormat | None,
    ignore: Any,
    snap: bool | None,
    mask_folder: Path,
    *,
    frames: bool = True,
) -> Bunch:
    """Load some pairs. With `frames`, each moment of a time series is an image of its own."""
    headers = map_files(read_header, [image.path for image in pairs])
    own = [_mask_header(source) for source in pairs.values()]
    sources = [
        replace(source, class_axis=_class_axis(header, mask), image=image.path)
        for (image, source), header, mask in zip(pairs.items(), headers, own, strict=True)
    ]
    mask_format, found = find_format(sources, base, ignore, snap)
    turns = _align(list(zip(pairs, sources, strict=True)), headers, found.shapes)
    images, masks, doubts, stacks = [], [], [], []
    for i, (image, source, header) in enumerate(zip(pairs, sources, headers, strict=True)):
        if (mask := own[i]) and mask.doubt and not found.masks[i].storage.startswith("uint"):
            doubts.append(f"{source.path} is read as colours: {mask.doubt}")
        if found.shapes[i] == header.shape[1:] and header.metadata.axes[0] in "TZ":
            stacks.append(image.name)
        is_series = frames and header.metadata.axes[0] == "T" and found.shapes[i] == header.shape
        inside = source.path.is_relative_to(mask_folder)
        name = source.path.relative_to(mask_folder).as_posix() if inside else source.path.name
        for frame in range(header.shape[0]) if is_series else [None]:
            end = "" if frame is None else f"[{frame}]"
            images.append(Entry(MaskSource(image.path, frame=frame), image.name + end))
            masks.append(Entry(replace(source, frame=frame), name + end, turns[i]))
    if doubts:
        warn(doubts[0], f". So are {len(doubts) - 1} more masks." if doubts[1:] else ".")
    if stacks:
        warn(
            f"These images declare slices or time, but their masks are flat: {listing(stacks)}. "
            "Give a mask for each slice or, if the slices are channels, pass ",
            Option("channel_axis=0", "--channel-axis 0"),
            ".",
        )
    lazy = LazyFiles(images)
    return Bunch(
        images=lazy,
        masks=LazyFiles(masks, mask_format),
        names=lazy.names,
        mask_format=mask_format,
    )


def _mask_header(source: MaskSource) -> Header | None:
    """Return the header of a mask that may have more than two axes."""
    row = folder_format(source.path) or format_named(source.path)
    if not source.parts and row and ("volumes" in row.holds or row.is_folder):
        with suppress(ValueError):  # the pass over the masks names all such files at once
            return read_header(source.path)
    return None


def _class_axis(image: Header, mask: Header | None) -> int | None:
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


def _misfit(image: File, source: MaskSource, header: Header, shape: Shape) -> ValueError:
    files = (image.path, header), (source.path, _mask_header(source))
    doubts = [
        f"{path} is read as channels: {own.doubt}." for path, own in files if own and own.doubt
    ]
    remedy = " ".join(doubts) or "Export the mask at the image's size."
    return ValueError(
        f"The mask {source.label} has shape {shape}, but its image {image.path} has shape "
        f"{header.shape}. {remedy}"
    )


def _align(
    pairs: list[tuple[File, MaskSource]], headers: list[Header], shapes: list[Shape]
) -> list[int]:
    """Return the EXIF turn that brings each mask in line with its image."""

    def frame(i: int) -> str:
        """Tell whether a mask was drawn on the image as shown or as stored."""
        header, shape = headers[i], shapes[i]
        shown = _fits(header, shape)
        stored = _fits(header, (*shape[:-2], shape[-1], shape[-2]))
        if header.orientation < 5:
            stored = shown
        if not shown and not stored:
            raise _misfit(*pairs[i], header, shape)
        if header.orientation == 1:
            return "upright"
        return "either" if shown and stored else "shown" if shown else "stored"

    frames = map_files(frame, range(len(pairs)))
    # A half turn or a square image leaves no trace in the size; the rest of the set decides.
    follow = "stored" in frames and "shown" not in frames
    turned = [f == "stored" or (f == "either" and follow) for f in frames]
    if names := [mask.path.name for (_, mask), turn in zip(pairs, turned, strict=True) if turn]:
        warn(f"Turned {len(names)} mask(s) to follow the images' EXIF rotation: {listing(names)}.")
    unsure = [image.name for (image, _), f in zip(pairs, frames, strict=True) if f == "either"]
    if unsure and not follow and ("stored" in frames or "shown" not in frames):
        warn(
            "These images have an EXIF rotation that keeps their size, and their masks are taken "
            f"to match them as a viewer shows them; check that they do: {listing(unsure)}."
        )
    return [h.orientation if turn else 1 for h, turn in zip(headers, turned, strict=True)]
