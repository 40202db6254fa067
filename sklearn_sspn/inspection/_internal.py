"""What ``inspection`` offers the rest of the package, beside its public names."""

from sklearn_sspn.inspection._masks import FEWEST_MASKS
from sklearn_sspn.inspection._uncertainty import uncertainty_function
