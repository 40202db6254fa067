"""What ``inspection`` offers the rest of the package, beside its public names."""

from sklearn_sspn.inspection._masks import FEWEST_MASKS
from sklearn_sspn.inspection._subject import look
from sklearn_sspn.inspection._uncertainty import N_PARSES, measure_uncertainty

__all__ = ["FEWEST_MASKS", "N_PARSES", "look", "measure_uncertainty"]
