"""What ``inspection`` offers the rest of the package, beside its public names."""

from dataclasses import dataclass

from sklearn_sspn._prediction import Predictor, PreparedImage
from sklearn_sspn._utils import Array
from sklearn_sspn.inspection._masks import FEWEST_MASKS
from sklearn_sspn.inspection._uncertainty import uncertainty_function

__all__ = ["FEWEST_MASKS", "UncertaintyPredictor", "uncertainty_function"]


@dataclass(frozen=True)
class UncertaintyPredictor(Predictor):
    """Stands in for `uncertainty_function` until the command has moved to that."""

    base: Predictor

    @classmethod
    def of(cls, predictor: Predictor) -> "UncertaintyPredictor":
        """Wrap a predictor."""
        return cls(**vars(predictor), base=predictor)

    def measure(self, image: PreparedImage) -> Array:
        """Return the map of uncertainty."""
        return uncertainty_function(self.base)(image)

    probabilities = measure
