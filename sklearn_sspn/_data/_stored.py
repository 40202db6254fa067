"""What every file format gives: a header, and a way to read any window of the pixels."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data._metadata import Header
from sklearn_sspn._utils import Array, Shape, StrPath

Slices = tuple[slice, ...]


@dataclass(frozen=True)
class Stored:
    """An open image file.

    Attributes
    ----------
    axes : str
        The letters of the header's axes in their stored order, with C or S for channels.
    read, read_valid : callable
        From a slice for each stored axis to the pixels, and from one for each of the header's
        axes to the file's own map of where there are data.
    convert : callable
        From the stored numbers, channels last, to what they mean.
    has_alpha : bool
        Whether the last channel is declared as alpha.
    is_windowed : bool
        Whether reading a window costs less than reading everything.
    """

    header: Header
    axes: str
    read: Callable[[Slices], Array]
    read_valid: Callable[[Slices], Array] | None = None
    convert: Callable[[Array], Array] | None = None
    palette: Array | None = None
    has_alpha: bool = False
    lossy: bool = False
    is_windowed: bool = False


def without_channels(shape: Shape, axes: str) -> tuple[Shape, str]:
    """Leave the channels out of a stored shape and its letters."""
    kept = [i for i, axis in enumerate(axes) if axis not in "CS"]
    return tuple(shape[i] for i in kept), "".join(axes[i] for i in kept)


class NpyFile:
    """A ``.npy`` file that is read and written by slices, and can be sent to other processes.

    The pages of a memory map that stays open count as the process's memory, so each slice maps
    the file anew.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        # Mapping refuses pickles, and checks the header against the file before allocating.
        mapped = np.lib.format.open_memmap(self.path, mode="r")
        self.shape, self.dtype, self.ndim = mapped.shape, mapped.dtype, mapped.ndim

    @classmethod
    def create(cls, path: StrPath, shape: Shape, dtype: Any) -> "NpyFile":
        """Make a file of zeros."""
        np.lib.format.open_memmap(os.fspath(path), "w+", dtype, shape)
        return cls(path)

    def __getitem__(self, key: Any) -> Array:
        return np.array(np.lib.format.open_memmap(self.path, mode="r")[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        mapped = np.lib.format.open_memmap(self.path, mode="r+")
        mapped[key] = values
        mapped.flush()
