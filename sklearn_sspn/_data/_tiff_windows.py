"""Reading a window of a TIFF from the tiles or strips that it touches."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sklearn_sspn._data._stored import Slices
from sklearn_sspn._utils import Array, require_memory


def is_windowed(series: Any) -> bool:
    """Tell whether part of a series can be read without the rest."""
    page = series.keyframe
    outer = series.shape[: -page.ndim]
    is_paged = series.shape[-page.ndim :] == page.shape and math.prod(outer) == len(series)
    return _is_plain(series) or (is_paged and page.imagedepth == 1)


def _is_plain(series: Any) -> bool:
    return series.dataoffset is not None and not series.is_multifile


def read_window(series: Any, window: Slices) -> Array:
    """Read a slice of each axis of a series. Steps are positive."""
    wanted = [range(n)[part] for n, part in zip(series.shape, window, strict=True)]
    shape = tuple(map(len, wanted))
    require_memory(
        math.prod(shape) * series.dtype.itemsize, f"An image of shape {shape}", "Read part of it."
    )
    if shape == series.shape or not is_windowed(series):
        whole: Array = series.asarray(maxworkers=1).reshape(series.shape)
        return whole[window]
    result = np.empty(shape, series.dtype)
    page, tiff = series.keyframe, series.parent
    if _is_plain(series):
        stored = tiff.byteorder + series.dtype.char
        mapped = np.memmap(tiff.filehandle.path, stored, "r", series.dataoffset, series.shape)
        result[...] = mapped[window]
        return result
    n_outer = len(shape) - page.ndim
    for place in np.ndindex(shape[:n_outer]):
        number = 0
        for i, n, numbers in zip(place, series.shape, wanted, strict=False):
            number = number * n + numbers[i]
        _read_page(
            series[number], dict(zip(page.axes, wanted[n_outer:], strict=True)), result[place]
        )
    return result


def _read_page(frame: Any, wanted: dict[str, range], out: Array) -> None:
    page, file = frame.keyframe, frame.parent.filehandle
    n_planes, _, height, width, n_samples = page.shaped
    if page.is_tiled:
        rows, columns = page.tilelength, page.tilewidth
    else:
        rows, columns = page.rowsperstrip, width
    planes = wanted["S"] if n_planes > 1 else range(1)
    samples = _as_slice(wanted["S"] if n_samples > 1 else range(1))
    out = out.reshape(len(planes), len(wanted["Y"]), len(wanted["X"]), -1) if out.size else out
    n_down, n_across = -(-height // rows), -(-width // columns)
    pieces = itertools.product(
        enumerate(planes), _pieces(wanted["Y"], rows), _pieces(wanted["X"], columns)
    )
    file.open()  # the other files of an OME-TIFF are kept closed
    for (k, plane), (down, y, y_out), (across, x, x_out) in pieces if out.size else ():
        index = (plane * n_down + down) * n_across + across
        if not frame.databytecounts[index]:  # a sparse file leaves out what has no data
            out[k, y_out, x_out] = page.nodata
            continue
        file.seek(frame.dataoffsets[index])
        data = file.read(frame.databytecounts[index])
        tile = page.decode(data, index, jpegtables=frame.jpegtables, jpegheader=page.jpegheader)[0]
        out[k, y_out, x_out] = tile[0, y, x, samples]


def _pieces(wanted: range, side: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tile's number along an axis, what is wanted of it, and where that goes."""
    done = 0
    while rest := wanted[done:]:
        number, start = divmod(rest.start, side)
        inside = range(start, side, rest.step)[: len(rest)]
        yield number, _as_slice(inside), slice(done, done + len(inside))
        done += len(inside)


def _as_slice(numbers: range) -> slice:
    return slice(numbers.start, numbers.stop, numbers.step)
