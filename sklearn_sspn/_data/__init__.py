"""Collections of images and masks: their axes, spacing and labels, and scores over them."""

from sklearn_sspn._data import confusion_scores
from sklearn_sspn._data._collections import (
    Derived,
    Frames,
    Loaded,
    as_collection,
    check_count,
    check_pairs,
    check_sample_weight,
    describe,
    file_stamps,
    gather,
    header_of,
    load,
    load_image,
    load_mask,
    load_masked,
    locate,
    naming,
    path_of,
    pixel_size,
    stamp,
    without_channel,
)
from sklearn_sspn._data._masks import (
    IGNORED,
    MAX_CLASSES,
    Labels,
    check_class_names,
    class_numbers,
    count_labels,
    count_regions,
    find_regions,
    load_labels,
)
from sklearn_sspn._data._matching import ChannelChoice, Resampling, nearest_positions
from sklearn_sspn._data._spec import (
    MOST_BANDS,
    ImageSpec,
    axis_scales,
    check_nodata,
    check_spacing,
    frame_shape,
)
from sklearn_sspn._data.confusion_scores import accuracy, pooled_confusion
