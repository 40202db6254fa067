"""File formats: the table of readers and writers, their adapters, and what they give."""

from sklearn_sspn._formats._arrays import NpyFile
from sklearn_sspn._formats._axes import from_stored, to_stored
from sklearn_sspn._formats._dicom import dicom_series
from sklearn_sspn._formats._drawing import (
    BACKGROUND,
    IGNORE,
    MAX_COORDINATE,
    NOT_LABELLED,
    OBJECT,
    OBJECT_ID,
    UNDRAWN,
    VOID,
    Drawing,
    LabelCanvas,
    MaskPiece,
    cached_by_file,
    class_name,
    paint,
    pixel_counts,
    read_json,
    read_text,
    whole_numbers,
)
from sklearn_sspn._formats._exports import cvat_images, is_yolo
from sklearn_sspn._formats._header import (
    UNKNOWN,
    ClassEntry,
    Header,
    Metadata,
    NoImageError,
    PixelSize,
    Raster,
    holds,
    is_transparency,
    masked,
    naming_errors,
)
from sklearn_sspn._formats._imagej_roi import is_roi
from sklearn_sspn._formats._labelme import write_labelme
from sklearn_sspn._formats._nnunet import nnunet_description, nnunet_labels, segmentation_beside
from sklearn_sspn._formats._reading import (
    LazyImage,
    MissingExtraError,
    image_files,
    orient,
    read_drawing,
    read_header,
    read_image,
    read_raster,
    write_map,
    write_raster,
)
from sklearn_sspn._formats._table import (
    DICOM,
    FORMATS,
    HDF5,
    LABELME,
    NPY,
    PNG,
    PROBABILITIES,
    RAW,
    TIFF,
    WITHIN,
    YOLO,
    Format,
    folder_format,
    format_named,
    image_suffixes,
    split_series,
    split_suffix,
    writable_suffixes,
)
from sklearn_sspn._formats._tiff import write_tiff
from sklearn_sspn._formats._vectors import is_geojson
