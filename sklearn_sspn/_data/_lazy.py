"""An image file that is read by slices, so that it need not fit in memory."""

import os
from typing import Any

from sklearn_sspn._data._imagefile import open_stored, read_header, read_raster
from sklearn_sspn._data._nodata import is_transparency
from sklearn_sspn._utils import Array, StrPath

_ALPHA_SAMPLES = 16  # along each axis


class LazyImage:
    """A file as `read_image` would give it, of which ``image[key]`` reads only what it needs.

    A key holds integers, slices with positive steps and an ellipsis. A window that has pixels
    without data is a masked array. No file is kept open, so threads and workers can share one.

    Attributes
    ----------
    shape, dtype, ndim
        As for an array. Declared channels come last.
    header : Header
        The axes and the metadata.
    is_windowed : bool
        False if each read decodes the whole file, as for a PNG. Read such a file once instead.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        self.header = read_header(self.path)
        with open_stored(self.path, as_mask=False) as stored:
            self.is_windowed = stored.is_windowed and self.header.orientation == 1
            has_alpha = stored.has_alpha
        # Alpha is judged once, since a single window may show none that is opaque.
        sample = [slice(0, None, -(-n // _ALPHA_SAMPLES)) for n in self.header.shape]
        window = tuple(sample if has_alpha else [slice(1)] * len(sample))
        raster = read_raster(self.path, window=window)
        alpha = raster.array[..., -1]
        self._is_transparent = has_alpha and is_transparency(alpha)
        if has_alpha and not alpha.any():  # a sliver of data may lie between the samples
            self._is_transparent = bool(raster.array.min() == raster.array.max())
        probe = raster.image(False)
        self.shape = self.header.shape + probe.shape[len(sample) :]
        self.dtype, self.ndim = probe.dtype, probe.ndim

    def __getitem__(self, key: Any) -> Array:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        rest = parts[gap + 1 :]
        parts = [*parts[:gap], *[slice(None)] * (self.ndim - gap - len(rest)), *rest]
        if len(parts) > self.ndim:
            raise IndexError(f"An image of shape {self.shape} cannot be indexed with {key}.")
        window, after = [], []
        for n, part in zip(self.header.shape, parts, strict=False):
            chosen = range(n)[part]
            numbers = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
            if numbers.step < 0:
                raise IndexError("An image in a file cannot be sliced backwards.")
            window.append(slice(numbers.start, numbers.stop, numbers.step))
            after.append(slice(None) if isinstance(chosen, range) else 0)
        image = read_raster(self.path, window=tuple(window)).image(self._is_transparent)
        result: Array = image[(*after, *parts[len(after) :])]
        return result

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[...].astype(dtype or self.dtype, copy=False)
