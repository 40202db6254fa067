"""Stacks and time series: files that hold several images of the kind that a model takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._data._spec import ImageSpec
from sklearn_sspn._formats import UNKNOWN, Header
from sklearn_sspn._utils import Array, Shape

_MOST_BANDS = 16  # an unnamed last axis that is no longer is likelier channels than columns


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


def frame_shape(spec: ImageSpec, header: Header) -> Shape:
    """Return the lengths of a file's first axes along which it holds whole images, if any."""
    shape, n_spatial = header.shape, spec.n_spatial
    if len(shape) <= n_spatial:
        return ()
    if not header.has_channels:
        counts = {spec.n_stored} | ({3, 4} if spec.n_stored == 3 or spec.alpha else set())
        axis = spec.channel_axis
        if (
            axis in range(-n_spatial - 1, n_spatial + 1)
            and shape[-n_spatial - 1 :][axis or 0] in counts
        ):
            return shape[: -n_spatial - 1]
        is_narrow = shape[-1] < min(max(spec.narrowest, 5), _MOST_BANDS)
        if UNKNOWN in header.metadata.axes and (spec.n_stored > 1 or is_narrow):
            return ()
    return shape[:-n_spatial]
