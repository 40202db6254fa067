"""Collections of images or masks: arrays, lists, paths, or sequences that read on demand."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._formats import (
    Header,
    PixelSize,
    image_files,
    is_transparency,
    masked,
    read_header,
    read_raster,
)
from sklearn_sspn._utils import Array, Message, Shape, StrPath, Window, require_memory


class Loaded(list[Array]):
    """Images that have been read, with the header of the file that they came from."""

    def __init__(self, images: Iterable[Array], header: Header | None) -> None:
        super().__init__(images)
        self.header = header


class Derived:
    """A collection whose items are computed when they are read, as ``function(*sources, i)``."""

    def __init__(self, function: Callable[..., Array], *sources: Any) -> None:
        self.function, self.sources = function, sources

    def __len__(self) -> int:
        return len(self.sources[0])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Derived(self.function, *(source[key] for source in self.sources))
        return self.function(*self.sources, key)


def as_collection(items: Any, name: str) -> Any:
    """Return `items` as something with ``len``, ``[i]`` and slices, without loading anything."""
    if hasattr(items, "iloc"):
        items = items.to_numpy()
    is_sequence = hasattr(items, "__len__") and hasattr(items, "__getitem__")
    if isinstance(items, str | bytes | Mapping) or not is_sequence or getattr(items, "ndim", 1) < 1:
        raise ValueError(
            f"{name} must be a list or an array with one item per image; got "
            f"{type(items).__name__}. Wrap a single item in a list, and read a folder with "
            "sklearn_sspn.io.load_folder."
        )
    if hasattr(items, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix. Give dense arrays, one per image.")
    if len(items) == 0:
        raise ValueError(f"{name} is empty. Give at least one image.")
    if _is_listed(items) and any(map(_is_path, items)):
        # Workers may run in another folder.
        return [os.path.abspath(item) if _is_path(item) else item for item in items]
    return items


def _is_listed(items: Any) -> bool:
    """Tell whether a collection may hold paths, and can be walked without reading anything."""
    return isinstance(items, list | tuple) or (isinstance(items, np.ndarray) and items.ndim == 1)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def is_stack(items: Any) -> bool:
    """Tell whether a collection is one plain array, with the images along its first axis."""
    return isinstance(items, np.ndarray) and items.dtype != object and items.ndim > 1


def load(items: Any, i: int) -> Array:
    """Return one item as a plain array, reading it if it is a path."""
    array = _as_array(items[i], i)
    if np.ma.isMaskedArray(array):
        raise ValueError(
            f"Item {i} is a masked array, whose hidden values would be used. Call filled()."
        )
    return array


def load_masked(items: Any, i: int) -> Array:
    """Return one image as an array, which is a masked one if it hides some values.

    A Pillow image with a palette gives its colours.
    """
    item = items[i]
    if getattr(item, "mode", None) in ("P", "PA", "CMYK") and hasattr(item, "convert"):
        item = item.convert("RGB")
    array = _as_array(item, i)
    if getattr(item, "mode", None) in ("LA", "RGBA") and is_transparency(array[..., -1]):
        return masked(array, array[..., -1] > 0)
    return array


def load_image(items: Any, i: int) -> Array:
    """Return one image as a plain array, with the mean of its values in place of hidden ones."""
    image = load_masked(items, i)
    if np.ma.isMaskedArray(image):
        return filled(np.asarray(image), ~np.ma.getmaskarray(image))
    return image


def load_mask(items: Any, i: int, window: Window = ()) -> Array:
    """Return one mask as an array, masked where it has no data; of a path, maybe a `window`.

    A picture's colours would pass for a volume, and are refused.
    """
    item, doubt = items[i], ""
    if _is_path(item):
        raster = read_raster(item, as_mask=True, window=window)
        mask, doubt = masked(raster.array, raster.valid), raster.header.doubt
        is_painted = raster.palette is not None or (
            raster.header.has_channels and mask.shape[-1] > 1
        )
    else:
        mask = _as_array(item, i)
        is_painted = hasattr(item, "getbands") and mask.ndim == 3
    if is_painted:
        raise ValueError(
            f"{describe(items, i, 'Mask')} holds colours or channels, not labels{doubt and ': '}"
            f"{doubt}. Read such files with sklearn_sspn.io.load_folder, which gives each a label."
        )
    return without_channel(mask)


def without_channel(mask: Array) -> Array:
    """Drop a last axis of length 1, which deep-learning tools give their masks."""
    return mask[..., 0] if mask.ndim > 2 and mask.shape[-1] == 1 else mask


def _as_array(item: Any, i: int) -> Array:
    if _is_path(item):
        return read_raster(item).image()
    array = np.asanyarray(item)
    if np.ma.is_masked(array):
        return np.ma.masked_array(_as_array(np.asarray(array), i), np.ma.getmaskarray(array))
    array = np.asarray(array)
    # Any array but a plain one is copied later. This comes before the first pass over its values.
    require_memory(
        array.size + (0 if array.flags.c_contiguous else array.nbytes),
        f"Item {i}, of shape {array.shape},",
        "Use a smaller image, or split it.",
    )
    return np.array(array.tolist()) if array.dtype.kind in "OT" else array


def describe(items: Any, i: int, noun: str = "Image") -> str:
    """Name an item for a message, by its position and its file if it has one."""
    path = path_of(items, i)
    return f"{noun} {i}" if path is None else f"{noun} {i} ({path})"


def locate(items: Any, i: int) -> tuple[Any, tuple[int, ...]]:
    """Return the path or the array that holds an item, and its place there, reading nothing.

    A sequence that reads in its own way gives None.
    """
    if hasattr(items, "locate"):
        location: tuple[Any, tuple[int, ...]] = items.locate(i)
        return location
    if not _is_listed(items):
        return (items, (i,)) if getattr(items, "ndim", 0) > 2 else (None, ())
    if _is_path(items[i]):
        return os.fspath(items[i]), ()
    return items[i] if hasattr(items[i], "shape") else None, ()


def path_of(items: Any, i: int) -> Any:
    """Return the path of an item's file, if it comes from one."""
    if hasattr(items, "paths"):
        return items[i : i + 1].paths[0]
    return items[i] if _is_listed(items) and _is_path(items[i]) else None


def header_of(items: Any, i: int) -> Header | None:
    """Return the header of an item's file, if it comes from one."""
    if isinstance(items, Loaded):
        return items.header
    path = path_of(items, i)
    return None if path is None else read_header(path)


def pixel_size(images: Any, i: int, n_spatial: int) -> PixelSize | None:
    """Return the size of an image's pixels, if it comes from a file that gives it."""
    header = header_of(images, i)
    return None if header is None else header.metadata.pixel_size(n_spatial)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put an item's name before the message of an error about its values or its size."""
    try:
        yield
    except (ValueError, MemoryError) as error:
        kind = MemoryError if isinstance(error, MemoryError) else ValueError
        raise kind(Message(f"{name}: ", error)) from error


def file_stamps(items: Any) -> list[tuple[int, int]]:
    """Return the stamps of the paths in a list, so that caches see edits."""
    return [stamp(item) for item in items if _is_path(item)] if _is_listed(items) else []


def stamp(path: StrPath) -> tuple[int, int]:
    """Return the size and the latest modification time of all that an image is stored in."""
    try:
        stats = [file.stat() for file in image_files(path)]
    except OSError:  # reported when the file is read, so that a batch can go on
        return 0, 0
    return sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats)


def gather(results: Iterable[Array], like: Any) -> Array:
    """Collect one array per image: stacked if `like` is a stack, else in an object array.

    These are the two forms that ``cross_val_predict`` can concatenate and reorder.
    """
    gathered = np.empty(len(like), object)
    for i, result in enumerate(results):
        if i == 0 and is_stack(like):
            if len(like) == 1:
                gathered = result[None]
                continue
            require_memory(
                len(like) * result.nbytes,
                f"Holding {len(like):,} results of shape {result.shape}",
                "Give fewer images at a time.",
            )
            gathered = np.empty((len(like), *result.shape), result.dtype)
        elif is_stack(like):
            if result.shape != gathered.shape[1:]:
                raise ValueError(
                    f"The result for image {i} has shape {result.shape}, but the first has shape "
                    f"{gathered.shape[1:]}, so they cannot be stacked. Give X as a list."
                )
            gathered = gathered.astype(np.result_type(gathered, result), copy=False)
        if is_stack(like) and np.ma.isMaskedArray(result):
            gathered = np.ma.asarray(gathered)
        gathered[i] = result
    return gathered


def check_pairs(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Refuse two collections of different lengths."""
    if len(first) != len(second):
        sizes = [getattr(c, "shape", None) or (len(c), "...") for c in (first, second)]
        raise ValueError(
            f"{names[0]} has {len(first)} items (shape {sizes[0]}) but {names[1]} has "
            f"{len(second)} (shape {sizes[1]}). Give one of each per image, and wrap a single "
            "image in a list."
        )


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse what is not a large enough whole number."""
    if isinstance(value, bool) or not (isinstance(value, int | np.integer) and value >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def check_sample_weight(sample_weight: Any, n_images: int) -> Array:
    """Return one non-negative weight per image."""
    if sample_weight is None:
        return np.ones(n_images)
    rule = f"sample_weight must be {n_images} finite numbers of at least 0, one per image"
    try:
        weights = np.array(sample_weight, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule}.") from error
    if weights.shape != (n_images,):
        raise ValueError(f"{rule}; got shape {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(f"{rule}, and not all zero; got {weights.min()} to {weights.max()}.")
    return weights


def filled(image: Array, valid: Array) -> Array:
    """Return a copy in which the pixels that are not `valid` have the mean of the others."""
    image = image.copy()
    shown = image[valid]
    mean = shown.mean(axis=0, dtype=float) if len(shown) else 0
    image[~valid] = mean if image.dtype.kind == "f" else np.rint(mean)
    return image


@dataclass(frozen=True)
class Frames:
    """How a file arranges its frames. Whatever is done frame by frame goes through this.

    Attributes
    ----------
    shape : tuple of int
        The lengths of the first axes, along which the frames lie. It is empty for a single image,
        which counts as one frame.
    """

    shape: Shape = ()

    @classmethod
    def of(cls, image: Array, header: Header | None, shape: Callable[[Header], Shape]) -> "Frames":
        """Return the frames of an image that has been read. `shape` tells those of a whole file."""
        # A collection may have taken one frame out of its file already.
        if header is None or image.shape[: len(header.shape)] != header.shape:
            return cls()
        return cls(shape(header))

    @property
    def places(self) -> list[tuple[int, ...]]:
        """The index of each frame along the first axes."""
        return list(np.ndindex(self.shape))

    def split(self, array: Array) -> list[Array]:
        """Return a view of each frame of an image or a mask."""
        return [array[place] for place in self.places]

    def stack(self, results: Sequence[Array]) -> Array:
        """Arrange one result per frame as the frames are arranged. Masked pixels stay masked."""
        if not self.shape:
            return results[0]
        stack = np.ma.stack if any(map(np.ma.isMaskedArray, results)) else np.stack
        stacked: Array = stack(results).reshape(self.shape + results[0].shape)
        return stacked
