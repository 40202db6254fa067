"""What ``io`` offers the rest of the package, beside its public names."""

from sklearn_sspn._persist import is_model_file
from sklearn_sspn.io._colors import from_text, to_text
from sklearn_sspn.io._folder import load_pairs
from sklearn_sspn.io._model import final_segmenter
from sklearn_sspn.io._pairing import KINDS, RECORDS, File, fold_name

__all__ = [
    "KINDS",
    "RECORDS",
    "File",
    "final_segmenter",
    "fold_name",
    "from_text",
    "is_model_file",
    "load_pairs",
    "to_text",
]
