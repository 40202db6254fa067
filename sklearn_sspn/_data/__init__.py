"""Collections of images and masks: their axes, spacing and labels, and scores over them."""

from sklearn_sspn._data import confusion_scores
from sklearn_sspn._data._collections import (
    Loaded,
    as_collection,
    check_pairs,
    check_sample_weight,
    describe,
    file_stamps,
    gather,
    header_of,
    load,
    load_image,
    load_masked,
    locate,
    naming,
    path_of,
    pixel_size,
    stamp,
    without_channel,
)
from sklearn_sspn._data._frames import frame_shape
from sklearn_sspn._data._imagefile import (
    Raster,
    image_files,
    naming_errors,
    orient,
    read_header,
    read_image,
    read_raster,
)
from sklearn_sspn._data._lazy import LazyImage
from sklearn_sspn._data._masks import (
    IGNORED,
    MAX_CLASSES,
    Labels,
    class_numbers,
    count_labels,
    load_labels,
)
from sklearn_sspn._data._metadata import UNKNOWN, Header, Metadata, PixelSize
from sklearn_sspn._data._nodata import check_nodata, is_transparency, masked
from sklearn_sspn._data._regions import count_regions, find_regions
from sklearn_sspn._data._spacing import axis_scales, check_spacing
from sklearn_sspn._data._spec import ImageSpec
from sklearn_sspn._data._stored import NpyFile
from sklearn_sspn._data._tiff_tags import NODATA_TAG
from sklearn_sspn._data._zarr import is_zarr
from sklearn_sspn._data.confusion_scores import accuracy, pooled_confusion

__all__ = [
    "IGNORED",
    "MAX_CLASSES",
    "NODATA_TAG",
    "UNKNOWN",
    "Header",
    "ImageSpec",
    "Labels",
    "LazyImage",
    "Loaded",
    "Metadata",
    "NpyFile",
    "PixelSize",
    "Raster",
    "accuracy",
    "as_collection",
    "axis_scales",
    "check_nodata",
    "check_pairs",
    "check_sample_weight",
    "check_spacing",
    "class_numbers",
    "confusion_scores",
    "count_labels",
    "count_regions",
    "describe",
    "file_stamps",
    "find_regions",
    "frame_shape",
    "gather",
    "header_of",
    "image_files",
    "is_transparency",
    "is_zarr",
    "load",
    "load_image",
    "load_labels",
    "load_masked",
    "locate",
    "masked",
    "naming",
    "naming_errors",
    "orient",
    "path_of",
    "pixel_size",
    "pooled_confusion",
    "read_header",
    "read_image",
    "read_raster",
    "stamp",
    "without_channel",
]
