"""Loading folders of images and masks."""

import os
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.utils import Bunch

from sklearn_sspn._formats import (
    folder_format,
    format_named,
    image_files,
    image_suffixes,
    split_suffix,
)
from sklearn_sspn._utils import StrPath, listing
from sklearn_sspn.io._coco import is_coco, is_panoptic, pair_coco
from sklearn_sspn.io._files import File, find_files
from sklearn_sspn.io._format import INSTANCES, MaskFormat
from sklearn_sspn.io._lazy import Entry, LazyFiles
from sklearn_sspn.io._loading import load_pairs
from sklearn_sspn.io._pairing import pair, split
from sklearn_sspn.io._raw import MaskSource
from sklearn_sspn.io._report import MASKS_OPTION, SUFFIX_OPTION, refusal, warn


def load_folder(
    images: StrPath,
    masks: StrPath | None = None,
    *,
    ignore: Any = None,
    mask_format: MaskFormat | None = None,
    mask_suffix: str | None = None,
    snap: bool | None = None,
    image_suffix: str | None = None,
    instances: bool = False,
) -> Bunch:
    """Pair the images and masks in a folder by name, and load them lazily.

    Every mask is read once, to find the classes, and so is every image's header. No pixels are
    kept. See :doc:`/files` for the forms of masks and the rules of pairing.

    Parameters
    ----------
    images : str or path-like
        The folder of images, searched at any depth.
    masks : str or path-like, default=None
        The folder of masks, or a COCO file. By default they are found in `images`: in subfolders
        such as ``masks`` or ``labels``, or beside their images.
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
    image_suffix : str, default=None
        How the images' names end, such as ``"_dapi.tif"``, where a mask fits several.
    instances : bool, default=False
        Whether the masks give each object its own id, colour, file or outline. They are then read
        as ids, with 0 for the background. The `mask_format` of such a set implies this.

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
        labels, label_format : lazy sequence and MaskFormat, or None
            Only with `instances`: the masks of classes, if the files give those too. Pass
            `label_format` as the `mask_format` of another set to keep its labels.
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
    return load_set(images, masks, mask_suffix, image_suffix, ignore, mask_format, snap, instances)


def load_set(
    images: StrPath,
    masks: StrPath | None,
    mask_suffix: str | None,
    image_suffix: str | None,
    ignore: Any,
    mask_format: MaskFormat | None,
    snap: bool | None,
    instances: bool,
    *,
    frames: bool = True,
) -> Bunch:
    """Do as `load_folder`. Without `frames`, a time series stays one image."""
    has_ids = mask_format is not None and mask_format.form == "instances"
    instances = instances or has_ids
    photos, drawings = _find(Path(images), masks, mask_suffix, image_suffix)
    objects = [f for f in drawings if f.names_objects and not f.format.draw]
    classes = [f for f in drawings if not f.names_objects or f.format.draw]
    preferred, others = (objects, classes) if instances else (classes, objects)
    pairs = _pair(photos, preferred, mask_suffix)
    if not pairs:
        preferred, others, pairs = others, [], _pair(photos, others, mask_suffix)
    if not pairs:
        raise refusal(
            f"Found no image with a mask of the same name in {os.fspath(images)}. Images: "
            f"{listing(f.name for f in photos[:3]) or 'none'}. Masks: "
            f"{listing(f.name for f in drawings[:3]) or 'none'}. Give the folder of masks as ",
            MASKS_OPTION,
            ", or the end of their names as ",
            SUFFIX_OPTION,
            ".",
        )
    pairs = {image: pairs[image] for image in _whole(list(pairs))}
    lone_images, lone_masks = _left_out(photos, preferred, pairs)
    folder = Path(os.path.abspath(images if masks is None else masks))
    load = partial(load_pairs, snap=snap, mask_folder=folder, frames=frames)
    data = load(pairs, mask_format if has_ids or not instances else INSTANCES, ignore)
    data.unpaired_images, data.unpaired_masks = lone_images, lone_masks
    if instances:
        data.labels = data.label_format = None
        kinds = pair(list(pairs), others, mask_suffix) or {
            image: source for image, source in pairs.items() if _names_classes(source)
        }
        if len(kinds) == len(pairs):
            with warnings.catch_warnings(action="ignore") if kinds == pairs else nullcontext():
                named = load(kinds, None if has_ids else mask_format, ignore)
            data.labels, data.label_format = named.masks, named.mask_format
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
        paths += _images_in(source, mask_suffix) if _is_folder(source) else [source]
    if not paths:
        raise ValueError(
            f"Found no images in {listing(sources) or 'an empty list'}. Their names must end in "
            f"one of {', '.join(image_suffixes())}."
        )
    root = os.path.commonpath([s if _is_folder(s) else s.parent for s in sources])
    return LazyFiles(Entry(MaskSource(path), path.relative_to(root).as_posix()) for path in paths)


def _images_in(folder: Path, mask_suffix: str | None) -> list[Path]:
    """List a folder's images, warning of the masks that are left out."""
    images, masks = split(find_files(folder), mask_suffix)
    # COCO keeps its pictures of ids in a folder that has the name of their file.
    panoptic = {f.path.with_suffix("") for f in masks if "panoptic" in f.stem}
    masks += [f for f in images if f.path.parent in panoptic]
    images = [f for f in images if f.path.parent not in panoptic]
    if masks := [f for f in masks if f.format.is_image]:
        warn(
            f"Left out {len(masks)} file(s) in {folder} that look like masks: "
            f"{listing(f.name for f in masks)}. To take them as images, give their paths."
        )
    return [f.path for f in _whole(images)]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not folder_format(path)


def _find(
    images: Path, masks: StrPath | None, mask_suffix: str | None, image_suffix: str | None
) -> tuple[list[File], list[File]]:
    if masks is None or Path(masks).resolve() == images.resolve():
        photos, drawings = split(find_files(images), mask_suffix)
    else:
        photos, _ = split(find_files(images, skip=Path(masks)), None)
        path = Path(os.path.abspath(masks))
        is_one = path.is_file() and is_coco(path)
        drawings = [File(path, path.name)] if is_one else find_files(Path(masks), skip=images)
    if mask_suffix is not None:
        drawings = [f for f in drawings if f.ends_with(mask_suffix)]
    if image_suffix is not None:
        photos = [replace(f, ending=image_suffix) for f in photos if f.ends_with(image_suffix)]
    return photos, drawings


def _pair(images: list[File], masks: list[File], mask_suffix: str | None) -> dict[File, MaskSource]:
    """Pair by name or, where nothing but its own pictures would pair so, by COCO files."""
    stems = {image.stem for image in images}
    coco = [f for f in masks if f.stem not in stems and is_coco(f.path)]
    if not any(is_panoptic(f.path) for f in coco):
        pairs = pair(images, [f for f in masks if f not in coco], mask_suffix)
        if pairs or not coco:
            return pairs
    return pair_coco(images, [f.path for f in coco])


def _names_classes(source: MaskSource) -> bool:
    row = format_named(source.path)
    return bool(source.parts or (row and row.draw))


def _whole(images: list[File]) -> list[File]:
    """Keep the first file of each image that is stored in several."""
    kept, seen = [], set()
    for image in images:
        if image.path.resolve() not in seen:
            kept.append(image)
            parts = [] if image.path.is_dir() else image_files(image.path)
            seen |= {part.resolve() for part in parts if len(parts) > 1}
    return kept


def _left_out(
    images: list[File], masks: list[File], pairs: dict[File, MaskSource]
) -> list[tuple[Path, ...]]:
    """Warn of the images and of the masks that are in no pair, and return both."""
    paths = {path for image, source in pairs.items() for path in (image.path, *source.files)}
    used = paths | {part for path in paths if path.is_file() for part in image_files(path)}
    # A stray table or note is no mask.
    suffixes = {*image_suffixes(), *(split_suffix(source.path)[1] for source in pairs.values())}
    lone_images = [f for f in images if f.path not in used]
    lone_masks = [f for f in masks if f.path not in used and f.suffix in suffixes]
    for lone, what in (lone_images, "image(s) without a mask"), (lone_masks, "unpaired mask(s)"):
        if lone:
            warn(f"Left out {len(lone)} {what}: {listing(f.name for f in lone)}.")
    return [tuple(f.path for f in lone) for lone in (lone_images, lone_masks)]
