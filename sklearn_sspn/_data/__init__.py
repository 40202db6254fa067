"""Collections of images and masks: their axes, spacing and labels, and scores over them."""

from sklearn_sspn._data import confusion_scores
from sklearn_sspn._data._collections import (
    as_collection,
    check_pairs,
    check_sample_weight,
    describe,
    file_stamps,
    gather,
    load,
    load_image,
    naming,
    without_channel,
)
from sklearn_sspn._data._imagefile import (
    Header,
    Raster,
    naming_errors,
    orient,
    read_header,
    read_image,
    read_raster,
)
from sklearn_sspn._data._masks import (
    IGNORED,
    MAX_CLASSES,
    Labels,
    class_numbers,
    count_labels,
    load_labels,
)
from sklearn_sspn._data._spacing import axis_scales, check_spacing
from sklearn_sspn._data._spec import ImageSpec
from sklearn_sspn._data.confusion_scores import accuracy, pooled_confusion

__all__ = [
    "IGNORED",
    "MAX_CLASSES",
    "Header",
    "ImageSpec",
    "Labels",
    "Raster",
    "accuracy",
    "as_collection",
    "axis_scales",
    "check_pairs",
    "check_sample_weight",
    "check_spacing",
    "class_numbers",
    "confusion_scores",
    "count_labels",
    "describe",
    "file_stamps",
    "gather",
    "load",
    "load_image",
    "load_labels",
    "naming",
    "naming_errors",
    "orient",
    "pooled_confusion",
    "read_header",
    "read_image",
    "read_raster",
    "without_channel",
]
