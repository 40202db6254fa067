"""What ``io`` offers the rest of the package, beside its public names."""

from sklearn_sspn._formats import write_tiff
from sklearn_sspn._persist import is_model_file
from sklearn_sspn.io._colors import from_text, to_text
from sklearn_sspn.io._files import KINDS, RECORDS, TIFFS, File, fold_name
from sklearn_sspn.io._folder import load_set
from sklearn_sspn.io._lazy import split_frames
from sklearn_sspn.io._loading import load_pairs
from sklearn_sspn.io._model import final_segmenter
from sklearn_sspn.io._raw import MaskSource
from sklearn_sspn.io._results import write_labels, write_result

__all__ = [
    "KINDS",
    "RECORDS",
    "TIFFS",
    "File",
    "MaskSource",
    "final_segmenter",
    "fold_name",
    "from_text",
    "is_model_file",
    "load_pairs",
    "load_set",
    "split_frames",
    "to_text",
    "write_labels",
    "write_result",
    "write_tiff",
]
