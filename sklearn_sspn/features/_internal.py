"""What ``features`` offers the rest of the package, beside its public names."""

from sklearn_sspn.features._base import ImageEstimator, spread_over
from sklearn_sspn.features._deep import one_torch_thread
from sklearn_sspn.features._extractor import Extractor
from sklearn_sspn.features._filter_bank import FilterSettings
from sklearn_sspn.features._maps import (
    Coarse,
    Dense,
    Frame,
    Layer,
    Maps,
    TilePart,
    cell_counts,
    cells_of,
    shifted,
)
from sklearn_sspn.features._smoothing import block_weights, blur, blur_radius, pool, pool_strides
