"""Telling a stack or a time series from one image of the kind that a model was fitted to."""

from sklearn_sspn._data._metadata import UNKNOWN, Header
from sklearn_sspn._data._spec import ImageSpec
from sklearn_sspn._utils import Shape

_MOST_BANDS = 16  # an unnamed last axis that is no longer is likelier channels than columns


def frame_shape(spec: ImageSpec, header: Header) -> Shape:
    """Return the lengths of a file's first axes along which it holds whole images, if any."""
    shape, n_own = header.shape, spec.n_spatial
    if len(shape) <= n_own:
        return ()
    if not header.has_channels:
        counts = {spec.n_channels} | ({3, 4} if spec.n_channels == 3 or spec.alpha else set())
        axis = spec.channel_axis
        if axis in range(-n_own - 1, n_own + 1) and shape[-n_own - 1 :][axis or 0] in counts:
            return shape[: -n_own - 1]
        is_narrow = shape[-1] < min(max(spec.narrowest, 5), _MOST_BANDS)
        if UNKNOWN in header.metadata.axes and (spec.n_channels > 1 or is_narrow):
            return ()
    return shape[:-n_own]
