"""What ``learning`` offers the rest of the package, beside its public names."""

from sklearn_sspn.learning._contrast import CONTRASTS, PLAIN, Contrast
from sklearn_sspn.learning._held_out import (
    DEFAULT_OBJECTIVE,
    OBJECTIVES,
    Evaluator,
    GrammarTask,
    HeldOutImage,
    HeldOutSample,
    check_objective,
)
from sklearn_sspn.learning._masks import MaskStatistics, MaskSummary
from sklearn_sspn.learning._prices import fit_warning, with_price
from sklearn_sspn.learning._search import Scored, line_search, search_grammar
from sklearn_sspn.learning._structure import ObjectComposition
