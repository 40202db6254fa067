"""Loading folders of images and masks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sklearn.utils import Bunch

from sklearn_sspn._data import Header, read_header
from sklearn_sspn._utils import Shape, StrPath, listing
from sklearn_sspn.io._format import MaskFormat, scan
from sklearn_sspn.io._lazy import Entry, LazyFiles
from sklearn_sspn.io._pairing import IMAGE_SUFFIXES, File, find_files, pair, split
from sklearn_sspn.io._report import MASKS_OPTION, SUFFIX_OPTION, map_files, refusal, warn


def load_folder(
    images: StrPath,
    masks: StrPath | None = None,
    *,
    ignore: Any = None,
    mask_format: MaskFormat | None = None,
    mask_suffix: str | None = None,
    snap: bool | None = None,
) -> Bunch:
    """Pair the images and masks in a folder by name, and load them lazily.

    Every mask is read once, to find the classes, and so is every image's header. No pixels are
    kept. See :doc:`/files` for the forms of masks and the rules of pairing.

    Parameters
    ----------
    images : str or path-like
        The folder of images, searched at any depth.
    masks : str or path-like, default=None
        The folder of masks. By default they are found in `images`: in subfolders such as
        ``masks`` or ``labels``, or beside their images.
    ignore : int, str or list, default=None
        What to read as void, -1: values or palette indices (``255``), colours (``"#9b9b9b"``,
        ``"black"``, ``"transparent"``, ``[(155, 155, 155)]``) or class names.
    mask_format : MaskFormat, default=None
        The format of an earlier set, so that this one gets the same labels. A new class gets a
        new label, with a warning.
    mask_suffix : str, default=None
        How the masks' names end, such as ``"_cells.png"``, where that cannot be guessed or an
        image has several masks.
    snap : bool, default=None
        Whether to snap JPEG noise, soft edges and stray values to the real classes, with a
        warning. If False, every value is a class. By default True, or as in `mask_format`.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        images, masks : lazy sequences of ndarray
            An integer index reads one file; slices and arrays give lazy sequences. Each has
            ``paths`` and ``names``. Masks hold integer labels.
        names : tuple of str
            The images' paths within their folder.
        mask_format : MaskFormat
            How the labels are stored.
        unpaired_images, unpaired_masks : tuple of pathlib.Path
            The files that were left out, which a warning also lists.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from sklearn_sspn.io import load_folder
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (3, 1), "green").save(f"{folder}/a.jpg")
    ...     Image.new("L", (3, 1), 7).save(f"{folder}/a_mask.png")
    ...     data = load_folder(folder)
    ...     data.names, data.masks[0].tolist()
    (('a.jpg',), [[7, 7, 7]])
    """
    if mask_format is not None and not isinstance(mask_format, MaskFormat):
        raise TypeError(f"mask_format must be a MaskFormat, not {type(mask_format).__name__}.")
    image_files, mask_files = _find(Path(images), masks, mask_suffix)
    pairs = pair(image_files, mask_files, mask_suffix)
    if not pairs:
        raise refusal(
            f"Found no image with a mask of the same name in {os.fspath(images)}. Images: "
            f"{listing(f.name for f in image_files[:3]) or 'none'}. Masks: "
            f"{listing(f.name for f in mask_files[:3]) or 'none'}. Give the folder of masks as ",
            MASKS_OPTION,
            ", or the end of their names as ",
            SUFFIX_OPTION,
            ".",
        )
    used = set(pairs.values())
    suffixes = {*IMAGE_SUFFIXES, *(f.suffix for f in used)}  # a stray table or note is no mask
    lone_images = [f for f in image_files if f not in pairs]
    lone_masks = [f for f in mask_files if f not in used and f.suffix in suffixes]
    for lone, what in (lone_images, "image(s) without a mask"), (lone_masks, "unpaired mask(s)"):
        if lone:
            warn(f"Left out {len(lone)} {what}: {listing(f.name for f in lone)}.")
    data = load_pairs(pairs, mask_format, ignore, snap)
    data.unpaired_images = tuple(f.path for f in lone_images)
    data.unpaired_masks = tuple(f.path for f in lone_masks)
    return data


def load_images(
    images: StrPath | Iterable[StrPath], *, mask_suffix: str | None = None
) -> LazyFiles:
    """List images for prediction, without reading them.

    Parameters
    ----------
    images : path or iterable of paths
        Files, which are taken as given, or folders, which are searched at any depth. The masks
        that :func:`load_folder` would find in a folder are left out, with a warning.
    mask_suffix : str, default=None
        As in :func:`load_folder`.

    Returns
    -------
    images : lazy sequence of ndarray
        An integer index reads one file; slices and arrays give lazy sequences. ``paths`` holds
        the files, and ``names`` their paths within the folder that holds all of `images`.
    """
    given = [images] if isinstance(images, str | os.PathLike) else images
    sources = [Path(os.path.abspath(source)) for source in given]
    paths = []
    for source in sources:
        if not source.exists():
            raise FileNotFoundError(f"There is no file or folder {source}.")
        paths += _images_in(source, mask_suffix) if source.is_dir() else [source]
    if not paths:
        raise ValueError(
            f"Found no images in {listing(sources) or 'an empty list'}. Their names must end in "
            f"one of {', '.join(IMAGE_SUFFIXES)}."
        )
    root = os.path.commonpath([s if s.is_dir() else s.parent for s in sources])
    return LazyFiles(Entry(str(path), path.relative_to(root).as_posix()) for path in paths)


def _images_in(folder: Path, mask_suffix: str | None) -> list[Path]:
    """List a folder's images, warning of the masks that are left out."""
    images, masks = split(find_files(folder), mask_suffix)
    if masks := [f for f in masks if f.suffix in IMAGE_SUFFIXES]:
        warn(
            f"Left out {len(masks)} file(s) in {folder} that look like masks: "
            f"{listing(f.name for f in masks)}. To take them as images, give their paths."
        )
    return [f.path for f in images]


def load_pairs(
    pairs: dict[File, File], base: MaskFormat | None, ignore: Any, snap: bool | None
) -> Bunch:
    """Check images against their masks, and wrap both in lazy sequences."""
    mask_format, shapes = scan([mask.path for mask in pairs.values()], base, ignore, snap)
    headers = map_files(read_header, [image.path for image in pairs])
    turns = _align(list(pairs.items()), headers, shapes)
    images = LazyFiles(Entry(str(f.path), f.name) for f in pairs)
    masks = (Entry(str(f.path), f.name, t) for f, t in zip(pairs.values(), turns, strict=True))
    return Bunch(
        images=images,
        masks=LazyFiles(masks, mask_format),
        names=images.names,
        mask_format=mask_format,
    )


def _find(
    images: Path, masks: StrPath | None, mask_suffix: str | None
) -> tuple[list[File], list[File]]:
    if masks is None or Path(masks).resolve() == images.resolve():
        image_files, mask_files = split(find_files(images), mask_suffix)
    else:
        image_files, _ = split(find_files(images, skip=Path(masks)), None)
        mask_files = find_files(Path(masks), skip=images)
    if mask_suffix is not None:
        mask_files = [f for f in mask_files if f.ends_with(mask_suffix)]
    return image_files, mask_files


def _fits(header: Header, shape: Shape) -> bool:
    without_channels = (header.shape[:-1], header.shape[1:]) if header.may_hide_channels else ()
    return shape == header.shape or shape in without_channels


def _align(pairs: list[tuple[File, File]], headers: list[Header], shapes: list[Shape]) -> list[int]:
    """Return the EXIF turn that brings each mask in line with its image."""

    def frame(i: int) -> str:
        """Tell whether a mask was drawn on the image as shown or as stored."""
        header, shape = headers[i], shapes[i]
        shown = _fits(header, shape)
        stored = _fits(header, (*shape[:-2], shape[-1], shape[-2]))
        if header.orientation < 5:
            stored = shown
        if not shown and not stored:
            raise ValueError(
                f"The mask {pairs[i][1].path} has shape {shape}, but its image {pairs[i][0].path} "
                f"has shape {header.shape}. Export the mask at the image's size."
            )
        if header.orientation == 1:
            return "upright"
        return "either" if shown and stored else "shown" if shown else "stored"

    frames = map_files(frame, range(len(pairs)))
    # A half turn or a square image leaves no trace in the size; the rest of the set decides.
    follow = "stored" in frames and "shown" not in frames
    turned = [f == "stored" or (f == "either" and follow) for f in frames]
    if names := [mask.name for (_, mask), turn in zip(pairs, turned, strict=True) if turn]:
        warn(f"Turned {len(names)} mask(s) to follow the images' EXIF rotation: {listing(names)}.")
    unsure = [image.name for (image, _), f in zip(pairs, frames, strict=True) if f == "either"]
    if unsure and not follow and ("stored" in frames or "shown" not in frames):
        warn(
            "These images have an EXIF rotation that keeps their size, and their masks are taken "
            f"to match them as a viewer shows them; check that they do: {listing(unsure)}."
        )
    return [h.orientation if turn else 1 for h, turn in zip(headers, turned, strict=True)]
