"""Another network's probabilities, as nnU-Net saves them: ``case.npz``, with the classes first.

Their grid is in ``case.pkl``, which is never opened, since a pickle can run code. The segmentation
that nnU-Net writes beside them has the same grid.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from sklearn_sspn._formats._axes import named_axes
from sklearn_sspn._formats._header import NoImageError, Stored
from sklearn_sspn._utils import Array, StrPath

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
            own = header.metadata.stored_axes or header.metadata.axes
            sides = tuple(header.shape[header.metadata.axes.index(axis)] for axis in own)
            if sides != stored.header.shape:
                raise ValueError(
                    f"it has shape {stored.header.shape}, but {beside.name} has {sides}; save the "
                    "probabilities on the image's whole grid, as nnU-Net 2 does"
                )
            own = own if own.isalpha() else stored.header.metadata.axes
            metadata = replace(header.metadata, axes=own, stored_axes="", nodata=None)
            stored = replace(
                stored, header=replace(stored.header, metadata=metadata), axes=f"C{own}"
            )
        yield stored
