"""nnU-Net's files: the description of a data set, and saved probabilities.

The Medical Segmentation Decathlon has the same ``dataset.json``. Probabilities are in ``case.npz``,
with the classes first. Their grid is in ``case.pkl``, which is never opened, since a pickle can run
code. The segmentation that nnU-Net writes beside them has the same grid.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._axes import named_axes
from sklearn_sspn._formats._drawing import class_name, read_json
from sklearn_sspn._formats._header import NoImageError, Stored, naming_errors
from sklearn_sspn._utils import Array, StrPath

_CHANNEL = re.compile(r"(.+)_\d{4}(\..+)")


def nnunet_description(path: Path, kind: str) -> dict[str, Any]:
    """Return what describes a file in a folder of the `kind` "images" or "labels", if anything."""
    folder = Path(path).absolute().parent
    described = folder.parent / "dataset.json"
    if folder.name not in (f"{kind}Tr", f"{kind}Ts") or not described.is_file():
        return {}
    with naming_errors(described):
        document = read_json(described)
        channels = document.get("channel_names") or document.get("modality") or {}
        labels = {}
        for key, value in document["labels"].items():
            # The first version maps numbers to names, and the second names to numbers or to lists.
            is_first = key.isdecimal() and isinstance(value, str)
            name, numbers = (value, key) if is_first else (key, value)
            if not isinstance(numbers, list) or len(numbers) == 1:
                labels[int(numbers[0] if isinstance(numbers, list) else numbers)] = class_name(name)
        return {
            "channels": {int(k): str(channels[k]) for k in sorted(channels, key=int)},
            "labels": labels,
        }


def nnunet_labels(path: Path) -> tuple[dict[int, str], int | None]:
    """Return the names of a mask's labels, and the label that is ignored."""
    labels = nnunet_description(path, "labels").get("labels", {})
    ignored = next((label for label, name in labels.items() if name == "ignore"), None)
    return {label: name for label, name in labels.items() if label != ignored}, ignored


def nnunet_channels(path: Path) -> tuple[tuple[Path, ...], tuple[str, ...]]:
    """Return the files of an image, and the names of its channels. Both are empty if unknown."""
    path = Path(path)
    if not (channels := nnunet_description(path, "images").get("channels")):
        return (), ()
    names, match = tuple(channels.values()), _CHANNEL.fullmatch(path.name)
    # One file may hold all the channels, as a colour picture or the Decathlon's volumes do.
    files = [path.with_name(f"{match[1]}_{k:04}{match[2]}") for k in channels] if match else []
    if path not in files or not any(file.exists() for file in files[1:]):
        return (path,), names
    if missing := [file.name for file in files if not file.exists()]:
        raise ValueError(f"the channel {missing[0]} of {path} is missing; restore it")
    return tuple(files), names


_KEYS = ("probabilities", "softmax")  # in versions 2 and 1
_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".png", ".bmp")


def segmentation_beside(path: Path) -> Path | None:
    """Return the file that tells where the probabilities lie."""
    return next(filter(Path.is_file, map(path.with_suffix, _ENDINGS)), None)


@contextmanager
def open_probabilities(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open the probabilities, as an image with a channel for each class."""
    from sklearn_sspn._formats._reading import read_header  # which imports this module

    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        key = next((key for key in _KEYS if key in archive.files), None)
        if key is None:
            raise NoImageError("it holds no array named 'probabilities'; save an image as .npy")
        assert archive.zip is not None
        with archive.zip.open(f"{key}.npy") as member:
            np.lib.format.read_magic(member)
            shape = np.lib.format.read_array_header_1_0(member)[0]
        if len(shape) not in (3, 4):
            raise ValueError(f"its shape is {shape}; give the classes, and then two or three axes")

        @cache
        def whole() -> Array:
            return np.asarray(archive[key], np.float32)

        axes = "C" + "ZYX"[1 - len(shape) :]
        stored = named_axes(axes, shape, lambda part: whole()[part], {}, is_windowed=False)
        if beside := segmentation_beside(Path(path)):
            header = read_header(beside)
            order = header.metadata.stored_axes or header.metadata.axes
            sides = tuple(header.shape[header.metadata.axes.index(axis)] for axis in order)
            if sides != stored.header.shape:
                raise ValueError(
                    f"it has shape {stored.header.shape}, but {beside.name} has {sides}; save the "
                    "probabilities on the image's whole grid, as nnU-Net 2 does"
                )
            order = order if order.isalpha() else stored.header.metadata.axes
            metadata = replace(header.metadata, axes=order, stored_axes="", nodata=None)
            stored = replace(
                stored, header=replace(stored.header, metadata=metadata), axes=f"C{order}"
            )
        yield stored
