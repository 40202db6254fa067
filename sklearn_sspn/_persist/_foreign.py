"""Users' own estimators and functions, which skops stores, and which of their types are trusted."""

import io
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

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
        for module in ("sklearn._loss.loss.", "sklearn._loss._loss.Cy")
        for name in ("HalfBinomial", "HalfMultinomial", "Exponential")
    ),
)


def dump(value: Any) -> bytes:
    """Store an object, having checked that it can be read back."""
    import skops.io  # slow to import, and most models never need it

    _check_nameable(value)
    data: bytes = skops.io.dumps(value, compression=zipfile.ZIP_DEFLATED)
    # skops can write what it cannot read, and that must not be found out a year later.
    load(data, untrusted_names(data))
    return data


def untrusted_names(data: bytes) -> list[str]:
    """Return the code that a stored object names and skops does not trust. Nothing is imported."""
    import skops.io

    names: list[str] = skops.io.get_untrusted_types(data=_with_full_names(data))
    return names


def load(data: bytes, trusted: list[str]) -> Any:
    """Read a stored object."""
    import skops.io

    return skops.io.loads(_with_full_names(data), trusted=trusted)


def _with_full_names(data: bytes) -> bytes:
    """Name the compiled losses by the module that every version of scikit-learn can import."""
    short, full = b'"__module__": "_loss"', b'"__module__": "sklearn._loss._loss"'
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        if short not in (schema := old.read("schema.json")):
            return data
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
            for name in old.namelist():
                is_schema = name == "schema.json"
                new.writestr(name, schema.replace(short, full) if is_schema else old.read(name))
    return buffer.getvalue()


def attributes(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, and none for code."""
    is_code = isinstance(value, type | FunctionType | ModuleType | MethodType | np.ufunc)
    return {} if is_code else getattr(value, "__dict__", {})


def walk(value: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """Yield `value` and every object that would be stored with it, once each."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that its id is not used again
    yield value
    # An estimator leaves out of its state what it rebuilds when it is loaded.
    state = value.__getstate__() if isinstance(value, BaseEstimator) else attributes(value)
    parts = list(state.values()) if isinstance(state, dict) else [state]
    if isinstance(value, Mapping):
        parts += value.values()
    elif isinstance(value, list | tuple | set):
        parts += value
    elif isinstance(value, np.ndarray) and value.dtype == object:
        parts += value.ravel().tolist()
    elif isinstance(value, partial):
        parts += [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts.append(value.__self__)
    for part in parts:
        yield from walk(part, seen)


def _check_nameable(stored: Any) -> None:
    """Refuse functions and classes that could not be found again by their names."""
    for value in walk(stored):
        code = value if isinstance(value, FunctionType | type) else type(value)
        module = sys.modules.get(code.__module__)
        name = f"{code.__module__}.{code.__qualname__}"
        if name.startswith("sklearn_sspn."):
            raise ValueError(
                f"it holds {code.__qualname__} in a place where that cannot be stored. Pass "
                "transformers as parameters or as steps of a Pipeline, and remove any scorer"
            )
        is_shadowed = isinstance(code, FunctionType) and (
            getattr(module, code.__name__, None) is not code
        )
        if is_shadowed or code.__qualname__ != code.__name__:
            raise ValueError(
                f"it holds {name}, and code is stored by name only. In place of a lambda or a "
                "nested definition, use a function or class from the top level of a module"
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
