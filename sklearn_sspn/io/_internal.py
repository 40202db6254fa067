"""What ``io`` offers the rest of the package, beside its public names."""

from sklearn_sspn.io._folder import load_pairs, load_set, split_frames
from sklearn_sspn.io._format import write_labels, write_result
from sklearn_sspn.io._layouts import (
    SETTINGS,
    painted_settings,
    pair_strokes,
    read_settings,
    strokes_file,
)
from sklearn_sspn.io._outlines import Outliner, require_libraries
from sklearn_sspn.io._pairing import KINDS, RECORDS, STROKES, File, fold_name
from sklearn_sspn.io._raw import MaskSource, from_text, to_text
