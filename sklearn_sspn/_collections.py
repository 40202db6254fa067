"""Collections of images or masks: arrays, lists, paths, or sequences that read on demand."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._imagefile import read_image
from ._typing import Array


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
    return items


def is_stack(items: Any) -> bool:
    """Tell whether a collection is one plain array, with the images along its first axis."""
    return isinstance(items, np.ndarray) and items.dtype != object and items.ndim > 1


def load(items: Any, i: int) -> Array:
    """Return one item as an array, reading it if it is a path."""
    item = items[i]
    if isinstance(item, str | os.PathLike):
        return read_image(item)
    return np.asarray(item)


def load_image(items: Any, i: int) -> Array:
    """Return one image as an array. A Pillow image with a palette gives its colours."""
    item = items[i]
    if getattr(item, "mode", None) in ("P", "PA", "CMYK") and hasattr(item, "convert"):
        item = item.convert("RGB")
    return load([item], 0)


def describe(items: Any, i: int, noun: str = "Image") -> str:
    """Name an item for a message, by its position and its file if it has one."""
    item = items[i : i + 1].paths[0] if hasattr(items, "paths") else items[i]
    return f"{noun} {i} ({item})" if isinstance(item, str | os.PathLike) else f"{noun} {i}"


def file_stamps(items: Any) -> list[tuple[int, int]]:
    """Return the size and modification time of the paths in a list, so that caches see edits."""
    if hasattr(items, "paths") or is_stack(items):
        return []
    stats = (Path(item).stat() for item in items if isinstance(item, str | os.PathLike))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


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
            gathered = np.empty((len(like), *result.shape), result.dtype)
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
