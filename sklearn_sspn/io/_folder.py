"""Loading folders of images and masks, as sequences that read one file at a time.

`load_folder` lists the files, pairs them by their layout, finds the format of the masks,
and checks each mask against its image.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from sklearn_sspn._data import stamp
from sklearn_sspn._formats import (
    DICOM,
    Header,
    folder_format,
    format_named,
    image_files,
    image_suffixes,
    orient,
    read_header,
    read_raster,
    split_series,
    split_suffix,
)
from sklearn_sspn._utils import Array, Option, Shape, StrPath, listing
from sklearn_sspn.io._alignment import Shift, Turn, align, class_axis, mask_header, place
from sklearn_sspn.io._format import INSTANCES, MaskFormat, find_format
from sklearn_sspn.io._layouts import pair_files, pair_strokes
from sklearn_sspn.io._listing import (
    has_slice_masks,
    join_slices,
    list_files,
    pair_series,
    series_of,
    sort_images,
)
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._pairing import STROKES, File, Pairs, find_files, pair_by_name
from sklearn_sspn.io._raw import (
    IMAGE_SUFFIX_OPTION,
    MASKS_OPTION,
    SUFFIX_OPTION,
    MaskSource,
    map_files,
    refusal,
    warn,
)

if TYPE_CHECKING:
    from sklearn.utils import Bunch


@dataclass(frozen=True)
class _LazyFile:
    """One file of a lazy sequence."""

    source: MaskSource  # with absolute paths, because workers may run in another folder
    name: str
    orientation: int = 1  # the turn that brings a mask in line with its image
    move: Turn | Shift | None = None  # and what lays it on the image's grid


class LazyFiles(Sequence[Array]):
    """Images, or masks if there is a format, read when they are asked for.

    An integer index reads one file. A slice, or an array of integers or booleans, gives another
    lazy sequence.
    """

    def __init__(self, entries: Iterable[_LazyFile], mask_format: MaskFormat | None = None) -> None:
        self._entries = tuple(entries)
        self._format = mask_format

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files' absolute paths, with ``::`` and a name for one image of several."""
        return tuple(entry.source.path for entry in self._entries)

    @property
    def names(self) -> tuple[str, ...]:
        """The files' paths within the folder that they were loaded from."""
        return tuple(entry.name for entry in self._entries)

    @property
    def shape(self) -> tuple[int]:
        """The number of files. Without this, scikit-learn would split by reading into lists."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Array]:
        return map(self._read, self._entries)

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Array: ...
    @overload
    def __getitem__(self, key: slice | Sequence[Any] | Array) -> Self: ...
    def __getitem__(self, key: Any) -> Array | Self:
        if isinstance(key, tuple):
            if len(key) != 2 or key[1] is not Ellipsis:  # scikit-learn asks for X[rows, ...]
                raise IndexError("A sequence of files has one axis; index one image, as X[0][...].")
            key = key[0]
        if isinstance(key, slice):
            return type(self)(self._entries[key], self._format)
        if isinstance(key, int | np.integer):
            return self._read(self._entries[key])
        chosen = np.arange(len(self))[key]
        if chosen.ndim != 1:
            raise IndexError("Index files with an integer, a slice or a one-dimensional array.")
        return type(self)((self._entries[i] for i in chosen), self._format)

    def locate(self, i: int) -> tuple[str, tuple[int, ...]]:
        """Return an item's file, and its place there if the file is a series."""
        source = self._entries[i].source
        return str(source.path), () if source.frame is None else (source.frame,)

    def _read(self, entry: _LazyFile) -> Array:
        if self._format is None:
            return read_raster(entry.source.path, frame=entry.source.frame).image()
        labels = self._format._legend.decode(read_raw_mask(entry.source))
        labels = labels if entry.move is None else entry.move(labels)
        return orient(labels, entry.orientation, labels.ndim - 2)

    def __getstate__(self) -> dict[str, Any]:
        # joblib.Memory hashes this state, so the stamps make it notice a changed file.
        return {
            "entries": self._entries,
            "stamps": [stamp(path) for entry in self._entries for path in entry.source.files],
            "format": None if self._format is None else self._format.to_dict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._entries = state["entries"]
        self._format = None if state["format"] is None else MaskFormat.from_dict(state["format"])

    def __repr__(self) -> str:
        return f"<{len(self)} {'image' if self._format is None else 'mask'} file(s), read lazily>"


def split_frames(files: LazyFiles, frame_shape: Callable[[Header], Shape]) -> LazyFiles:
    """Make an image of each frame of the files that have one axis of frames."""
    entries = []
    for entry in files._entries:
        outer = frame_shape(read_header(entry.source.path))
        frames = range(outer[0] if len(outer) == 1 else 0)
        split = [_LazyFile(replace(entry.source, frame=i), f"{entry.name}[{i}]") for i in frames]
        entries += split or [entry]
    return LazyFiles(entries)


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
    class_attribute: str | None = None,
) -> "Bunch":
    """Pair the images and masks in a folder by name, and load them lazily.

    Every mask is read once, to find the classes, and so is every image's header. No pixels are
    kept. See :doc:`/files` for the formats of images, and :doc:`/labels` for those of labels.

    Parameters
    ----------
    images : str or path-like
        The folder of images, searched at any depth.
    masks : str or path-like, default=None
        The folder of masks, or one file that labels the images, such as a COCO file or a
        GeoPackage. By default they are found in `images`: in subfolders such as
        ``masks`` or ``labels``, or beside their images. Strokes that were
        :doc:`painted </painting>` come before those.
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
    class_attribute : str, default=None
        The attribute of drawn shapes that holds their class, such as a column of a GeoPackage. By
        default as in `mask_format`.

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

    Notes
    -----
    The words for masks are *mask*, *color_mask*, *cp_masks*, *label*, *annotation*, *anno*, *gt*,
    *gtFine*, *ground_truth*, *seg*, *segmentation*, *SegmentationClass*, *trimap* and *regions*.
    Where only the extension differs, the mask is the later in this order: a microscope's own
    format or DICOM, JPEG, WebP, BMP, TIFF, zarr, PNG, GIF, HDF5, NIfTI, NRRD, ``.npy``, text. A
    TIFF beside a microscope's file of the same name is taken for its export, if it has a mask
    itself.

    Hidden files are skipped. A mask that fits two images is an error.

    A pickled sequence carries each file's absolute path, size and modification time, so
    ``joblib.Memory`` notices a changed file.

    A mask must have its image's size. If it fits only the image before its EXIF rotation, it is
    turned too, with a warning. A half turn, a mirror or a square image leaves no trace in the
    size: such masks follow the set's other rotated images, or else are taken to match the image as
    shown, with a warning.

    - A DICOM series is one image, which has the name of its folder: ``images/case1/`` pairs with
      ``masks/case1.nii.gz``. Several series in one folder are ``case1::series3`` and so on. The
      files need no extension. Slices are sorted by position and rescaled, and a gap between them
      is an error. If the slices have masks of their own names, each is a flat image.
    - A mask is laid over its image by their coordinates, in a GeoTIFF too. It may cover a smaller
      or a larger box, and a medical mask may have another orientation. One whose voxels do not
      coincide with the image's is refused. A mask without coordinates must lie as the image's file
      stores its voxels.

    Drawn outlines are read as follows.

    - A pixel belongs to a polygon that holds its centre. COCO and LabelMe files are drawn as their
      own tools draw them. Where shapes overlap, the smallest wins, unless CVAT's layers say
      otherwise.
    - What no shape covers is background. If you have outlined only some examples, also draw shapes
      of the class ``background``: the rest of that image is then unlabelled. A QuPath annotation
      that has no class and holds detections counts as such a shape.
    - An image, slice or frame without any shape is unlabelled, and a warning counts those. Points
      and lines are left out, with a warning.
    - A COCO crowd is void, and so is a gap in a panoptic mask. CVAT marks its brush masks as
      crowds, but they are read as objects.
    - Predictions are written as ordinary masks. If an image has a mask as well as outlines, the
      mask is used; to use the outlines, give the end of their names as ``mask_suffix``.

    On a map, shapes are reprojected to each image's coordinates, and **what no shape covers is
    unlabelled**. Points and lines label the pixels that they lie on. Classes that are whole
    numbers keep those numbers, and predictions are GeoTIFFs. If the folder holds several files of
    shapes, give the one to use as ``masks``, or as the second argument of ``sspn fit``.

    With `instances`, the background is 0: black or transparent, or else the commonest colour.
    Nothing is snapped. Folders such as ``SegmentationObject`` or ``instances`` may lie beside the
    masks of classes.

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
    options = (mask_suffix, image_suffix, ignore, mask_format, snap, instances, class_attribute)
    return load_set(images, masks, *options)


def load_set(
    images: StrPath,
    masks: StrPath | None,
    mask_suffix: str | None,
    image_suffix: str | None,
    ignore: Any,
    mask_format: MaskFormat | None,
    snap: bool | None,
    instances: bool,
    class_attribute: str | None,
    *,
    frames: bool = True,
    strokes: bool = True,
) -> "Bunch":
    """Do as `load_folder`. Without `frames`, a time series stays one image.

    With `strokes`, what was painted with ``sspn label`` takes the place of any other masks.
    """
    masks = None if masks is not None and Path(masks).name == STROKES else masks
    has_ids = mask_format is not None and mask_format.form == "instances"
    instances = instances or has_ids
    series, mask_list = _find(Path(images), masks, mask_suffix, image_suffix)
    image_list = [image for file, within in series.items() for image in within or [file]]
    if not image_list:
        raise _no_images([images], image_suffix)
    objects = [f for f in mask_list if f.names_objects and not f.format.draw]
    classes = [f for f in mask_list if not f.names_objects or f.format.draw]
    preferred, others = (objects, classes) if instances else (classes, objects)
    may_use_strokes = strokes and masks is None and mask_suffix is None
    if pairs := pair_strokes(image_list, instances) if may_use_strokes else {}:
        if unused := [f.name for f in mask_list if f.format.is_image or f.format.draw]:
            warn(
                f"The strokes in {STROKES} are used, and {len(unused)} other mask(s) are not: "
                f"{listing(unused, limit=3)}. Add those in `sspn label`, or choose them with ",
                MASKS_OPTION,
                " or ",
                SUFFIX_OPTION,
                ".",
            )
        preferred = others = []
    pairs = pairs or _pair(series, preferred, mask_suffix)
    if not pairs:
        preferred, others, pairs = others, [], _pair(series, others, mask_suffix)
    if not pairs:
        raise refusal(
            f"Found no image with a mask of the same name in {os.fspath(images)}. Images: "
            f"{listing(f.name for f in image_list[:3])}. Masks: "
            f"{listing(f.name for f in mask_list[:3]) or 'none'}. Give the folder of masks as ",
            MASKS_OPTION,
            ", or the end of their names as ",
            SUFFIX_OPTION,
            ", or that of the images' names as ",
            IMAGE_SUFFIX_OPTION,
            f". If you have no masks yet, paint some with `sspn label {os.fspath(images)}`.",
        )
    attribute = class_attribute or (mask_format._legend.attribute if mask_format else None)
    pairs = {
        image: replace(pairs[image], attribute=attribute, needs_class=not instances)
        for image in _one_file_each(list(pairs))
    }
    lone_images, lone_masks = _unpaired(image_list, preferred, pairs)
    folder = Path(os.path.abspath(images if masks is None else masks))
    load = partial(load_pairs, snap=snap, mask_folder=folder, frames=frames)
    data = load(pairs, mask_format if has_ids or not instances else INSTANCES, ignore)
    data.unpaired_images, data.unpaired_masks = lone_images, lone_masks
    if instances:
        data.labels = data.label_format = None
        kinds = pair_by_name(list(pairs), others, mask_suffix) or {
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
    """List images for prediction, without reading their pixels.

    Parameters
    ----------
    images : path or iterable of paths
        Files, which are taken as given, or folders, which are searched at any depth. The masks
        that :func:`load_folder` would find in a folder are left out, with a warning. A file of
        several positions gives an image for each, and a DICOM series is one image.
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
    files = []
    for source in sources:
        if not split_series(source)[0].exists():
            raise FileNotFoundError(f"There is no file or folder {source}.")
        if _is_folder(source):
            files += _images_in(source, mask_suffix)
        else:
            files += series_of(file := File(source, source.name)) or [file]
    if not files:
        raise _no_images(sources, None)
    is_sliced = sum(format_named(source) is DICOM for source in sources) > 1
    paths = [f.path for f in (join_slices(files) if is_sliced else files)]
    folders = [s if _is_folder(s) else s.parent for s in sources]
    root = os.path.commonpath([*folders, *(path.parent for path in paths)])
    return LazyFiles(
        _LazyFile(MaskSource(path), path.relative_to(root).as_posix()) for path in paths
    )


def _no_images(sources: Sequence[StrPath], image_suffix: str | None) -> ValueError:
    unread: list[Path] = []
    for source in sources:
        find_files(Path(source), unread=unread)
    endings = image_suffix or f"one of {', '.join(image_suffixes())}"
    advice = (
        f" Export {listing(p.name for p in unread)} as OME-TIFF, NIfTI or PNG." if unread else ""
    )
    return ValueError(
        f"Found no images in {listing(sources) or 'an empty list'}. Their names must end in "
        f"{endings}.{advice}"
    )


def _images_in(folder: Path, mask_suffix: str | None) -> list[File]:
    """List a folder's images, warning of the masks that are left out."""
    series, masks = sort_images(join_slices(list_files(folder)), mask_suffix)
    images = [image for file in _one_file_each(list(series)) for image in series[file] or [file]]
    # COCO keeps its pictures of ids in a folder that has the name of their file.
    panoptic = {f.path.with_suffix("") for f in masks if "panoptic" in f.stem}
    masks += [f for f in images if f.path.parent in panoptic]
    images = [f for f in images if f.path.parent not in panoptic]
    if masks := [f for f in masks if f.format.is_image]:
        warn(
            f"Left out {len(masks)} file(s) in {folder} that look like masks: "
            f"{listing(f.name for f in masks)}. To take them as images, give their paths."
        )
    return images


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not folder_format(path)


def _find(
    images: Path, masks: StrPath | None, mask_suffix: str | None, image_suffix: str | None
) -> tuple[dict[File, list[File]], list[File]]:
    """Return the images, each with any series that it holds, and the masks."""
    if masks is None or Path(masks).resolve() == images.resolve():
        files, apart = list_files(images), None
    else:
        files, one = (
            list_files(images, Path(masks)),
            File(Path(os.path.abspath(masks)), Path(masks).name),
        )
        is_one = one.path.is_file() and not one.format.is_image
        apart = [one] if is_one else join_slices(list_files(Path(masks), skip=images))
    files = files if has_slice_masks(files, apart, mask_suffix) else join_slices(files)
    series, mask_list = sort_images(files, mask_suffix if apart is None else None, apart is None)
    mask_list = mask_list if apart is None else apart
    if mask_suffix is not None:
        mask_list = [f for f in mask_list if f.ends_with(mask_suffix)]
    if image_suffix is not None:
        kept = [f for f in series if f.ends_with(image_suffix)]
        series = {replace(f, ending=image_suffix): series[f] for f in kept}
    return series, mask_list


def _pair(series: dict[File, list[File]], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair the images. A mask may be named for a whole file of several, or for one of those."""
    images = [image for file, within in series.items() for image in (file, *within)]
    pairs: Pairs = {}
    for image, source in pair_files(images, masks, mask_suffix).items():
        within = series.get(image)
        pairs |= pair_series(image, within, source) if within else {image: source}
    return pairs


def _names_classes(source: MaskSource) -> bool:
    row = format_named(source.path)
    return bool(source.parts or source.read or (row and row.draw))


def _one_file_each(images: list[File]) -> list[File]:
    """Keep the first file of each image that is stored in several."""
    kept, seen = [], set()
    for image in images:
        if image.path.resolve() not in seen:
            kept.append(image)
            parts = image_files(image.path) if image.path.is_file() else []
            seen |= {part.resolve() for part in parts if len(parts) > 1}
    return kept


def _unpaired(images: list[File], masks: list[File], pairs: Pairs) -> list[tuple[Path, ...]]:
    """Warn of the images and of the masks that are in no pair, and return both."""
    paths = {path for image, source in pairs.items() for path in (image.path, *source.files)}
    paths |= {split_series(source.path)[0] for source in pairs.values()}
    used = paths | {part for path in paths if path.is_file() for part in image_files(path)}
    # A stray table or note is no mask.
    suffixes = {*image_suffixes(), *(split_suffix(source.path)[1] for source in pairs.values())}
    lone_images = [f for f in images if f.path not in used]
    lone_masks = [f for f in masks if f.path not in used and f.suffix in suffixes]
    for lone, what in (lone_images, "image(s) without a mask"), (lone_masks, "unpaired mask(s)"):
        if lone:
            warn(f"Left out {len(lone)} {what}: {listing(f.name for f in lone)}.")
    return [tuple(f.path for f in lone) for lone in (lone_images, lone_masks)]


def load_pairs(
    pairs: Pairs,
    base: MaskFormat | None,
    ignore: Any,
    snap: bool | None,
    mask_folder: Path,
    *,
    frames: bool = True,
) -> "Bunch":
    """Load some pairs. With `frames`, each moment of a time series is an image of its own."""
    headers = map_files(read_header, [image.path for image in pairs])
    mask_headers = [mask_header(source) for source in pairs.values()]
    sources = [
        replace(source, class_axis=class_axis(header, mask), image=image.path)
        for (image, source), header, mask in zip(pairs.items(), headers, mask_headers, strict=True)
    ]
    mask_format, scanned = find_format(sources, base, ignore, snap)
    each = zip(pairs, sources, headers, mask_headers, scanned.shapes, strict=True)
    moves, shapes = zip(*map_files(lambda pair: place(*pair), each), strict=True)
    turns = align(list(zip(pairs, sources, strict=True)), headers, list(shapes))
    images, masks, doubts, stacks = [], [], [], []
    for i, (image, source, header) in enumerate(zip(pairs, sources, headers, strict=True)):
        if (
            (mask := mask_headers[i])
            and mask.doubt
            and not scanned.masks[i].storage.startswith("uint")
        ):
            doubts.append(f"{source.path} is read as colours: {mask.doubt}")
        if shapes[i] == header.shape[1:] and header.metadata.axes[0] in "TZ":
            stacks.append(image.name)
        is_series = frames and header.metadata.axes[0] == "T" and shapes[i] == header.shape
        inside = source.path.is_relative_to(mask_folder)
        name = source.path.relative_to(mask_folder).as_posix() if inside else source.path.name
        for frame in range(header.shape[0]) if is_series else [None]:
            end = "" if frame is None else f"[{frame}]"
            images.append(_LazyFile(MaskSource(image.path, frame=frame), image.name + end))
            part, move = source, moves[i]
            if frame is not None and isinstance(move, Turn):
                move = replace(move, frame=frame)
            elif frame is not None:
                part = replace(source, frame=frame)
            masks.append(_LazyFile(part, name + end, turns[i], move))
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
    from sklearn.utils import Bunch  # slow to import

    return Bunch(
        images=lazy,
        masks=LazyFiles(masks, mask_format),
        names=lazy.names,
        mask_format=mask_format,
    )
