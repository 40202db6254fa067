"""File formats: the table of readers and writers, their adapters, and what they give."""

from sklearn_sspn._formats._arrays import NpyFile
from sklearn_sspn._formats._drawing import (
    IGNORE,
    MAX_COORDINATE,
    UNDRAWN,
    VOID,
    MaskPiece,
    class_name,
    paint,
    pixel_counts,
    read_json,
    read_text,
    whole_numbers,
)
from sklearn_sspn._formats._header import (
    UNKNOWN,
    Header,
    Metadata,
    PixelSize,
    Raster,
    holds,
    is_transparency,
    masked,
)
from sklearn_sspn._formats._labelme import write_labelme
from sklearn_sspn._formats._reading import (
    LazyImage,
    image_files,
    naming_errors,
    orient,
    read_drawing,
    read_header,
    read_image,
    read_raster,
    write_raster,
)
from sklearn_sspn._formats._table import (
    FORMATS,
    LABELME,
    NPY,
    PNG,
    TIFF,
    Format,
    folder_format,
    format_named,
    image_suffixes,
    split_suffix,
    writable_suffixes,
)
from sklearn_sspn._formats._tiff import write_tiff
