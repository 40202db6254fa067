"""What ``learning`` offers the rest of the package, beside its public names."""

from sklearn_sspn.learning._evidence import OBJECTIVES, Evidence, check_objective
from sklearn_sspn.learning._samples import Sample
from sklearn_sspn.learning._structure import learn_structure
from sklearn_sspn.learning._weights import fit_unwritten

__all__ = [
    "OBJECTIVES",
    "Evidence",
    "Sample",
    "check_objective",
    "fit_unwritten",
    "learn_structure",
]
