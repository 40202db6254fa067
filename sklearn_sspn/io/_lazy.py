"""Sequences that read one file at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from sklearn_sspn._data import stamp
from sklearn_sspn._formats import Header, orient, read_header, read_raster
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.io._format import MaskFormat
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._raw import MaskSource


@dataclass(frozen=True)
class Entry:
    """One file of a lazy sequence."""

    source: MaskSource  # with absolute paths, because workers may run in another folder
    name: str
    orientation: int = 1  # the turn that brings a mask in line with its image


class LazyFiles(Sequence[Array]):
    """Images, or masks if there is a format, read when they are asked for.

    An integer index reads one file. A slice, or an array of integers or booleans, gives another
    lazy sequence.
    """

    def __init__(self, entries: Iterable[Entry], mask_format: MaskFormat | None = None) -> None:
        self._entries = tuple(entries)
        self._format = mask_format

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files' absolute paths."""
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

    def _read(self, entry: Entry) -> Array:
        if self._format is None:
            return read_raster(entry.source.path, frame=entry.source.frame).image()
        labels = self._format._legend.decode(read_raw_mask(entry.source))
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
        own = [Entry(replace(entry.source, frame=i), f"{entry.name}[{i}]") for i in frames]
        entries += own or [entry]
    return LazyFiles(entries)
