"""What ``features`` offers the rest of the package, beside its public names."""

from sklearn_sspn.features._base import ImageEstimator, MapsTransformer, spread_over
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._extractor import Extractor
from sklearn_sspn.features._frame import Frame, shifted
from sklearn_sspn.features._gaps import block_weights
from sklearn_sspn.features._maps import Dense, Layer, Maps, Part, cells_of
from sklearn_sspn.features._settings import FilterSettings
from sklearn_sspn.features._smoothing import blur, blur_radius, pool, pool_strides

__all__ = [
    "Coarse",
    "Dense",
    "Extractor",
    "FilterSettings",
    "Frame",
    "ImageEstimator",
    "Layer",
    "Maps",
    "MapsTransformer",
    "Part",
    "block_weights",
    "blur",
    "blur_radius",
    "cells_of",
    "pool",
    "pool_strides",
    "shifted",
    "spread_over",
]
