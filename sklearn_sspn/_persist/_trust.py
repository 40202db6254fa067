"""Which of other libraries' types a model file may hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sklearn_sspn._persist._tags import walk

_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"

# skops trusts containers, arrays and scikit-learn's estimators. These are the parts of common
# classifiers that some or all of its versions do not. Each holds only numbers.
TRUSTED = (
    _TREE,
    _BOOSTED_TREE,
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
    *(f"sklearn._loss.link.{name}" for name in ("Interval", "LogitLink", "HalfLogitLink")),
    "sklearn._loss.link.MultinomialLogit",
    *(
        f"{module}{name}Loss"
        for module in ("sklearn._loss.loss.", "sklearn._loss._loss.Cy", "_loss.Cy")
        for name in ("HalfBinomial", "HalfMultinomial", "Exponential")
    ),
)


def trusted_names(trusted: Any) -> list[str]:
    """Return the names of the built-in trusted types, and of the user's."""
    items = [trusted] if isinstance(trusted, str) or not isinstance(trusted, Iterable) else trusted
    names = list(TRUSTED)
    for item in items:
        if not (isinstance(item, str) or hasattr(item, "__name__")):
            raise TypeError(
                f"trusted must list classes, functions or their full names; got {item!r}."
            )
        names.append(item if isinstance(item, str) else _name(item))
    return names


def check_trees(model: Any) -> None:
    """Refuse decision trees that point outside themselves, which compiled code would follow."""
    for owner in walk(model):
        if (n_features := getattr(owner, "__dict__", {}).get("n_features_in_")) is None:
            continue
        for part in walk([vars(owner).get("tree_"), vars(owner).get("_predictors")]):
            if _name(type(part)) == _TREE:
                if part.node_count != part.capacity:
                    raise ValueError("a decision tree has the wrong number of nodes")
                links = part.children_left, part.children_right, part.feature
                _check_nodes(part.children_left != -1, *links, n_features)
            elif _name(type(part)) == _BOOSTED_TREE:
                links = part.nodes["left"], part.nodes["right"], part.nodes["feature_idx"]
                _check_nodes(part.nodes["is_leaf"] == 0, *links, n_features)


def _check_nodes(splits: Any, left: Any, right: Any, features: Any, n_features: int) -> None:
    children, features = np.stack([left, right])[:, splits], features[splits]
    lead_down = (children > np.flatnonzero(splits)) & (children < len(splits))
    if not (len(splits) and lead_down.all() and ((features >= 0) & (features < n_features)).all()):
        raise ValueError("a decision tree points outside itself")


def _name(code: Any) -> str:
    return f"{getattr(code, '__module__', 'numpy')}.{code.__name__}"
