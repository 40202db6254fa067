"""scikit-learn's estimator checks, which know only tables, and their counterparts for images."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils import estimator_checks, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn.features import DeepFeatures, FilterFeatures, PerImageTransformer
from tests.features.painting import RAGGED, assert_same, quick, scenes

DATA_FREE = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
]


@pytest.mark.parametrize("check", DATA_FREE)
@pytest.mark.parametrize(
    "estimator",
    [
        SSPNSegmenter(),
        SSPNInstanceSegmenter(),
        FilterFeatures(),
        DeepFeatures(),
        PerImageTransformer(np.sqrt),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_data_free_checks(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


class Rows(BaseEstimator):
    """Shows each row of a table to an estimator as a 1x1 image.

    It checks only that a table is given. Values, dtypes and labels are left to the estimator.
    """

    def __init__(self, estimator):
        self.estimator = estimator

    def _images(self, X, reset=False):
        table = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        # scikit-learn asks for numpy's own error on objects that are no numbers.
        return list((table.astype(float) if table.dtype == object else table)[:, None, None])


class RowClassifier(ClassifierMixin, Rows):
    def fit(self, X, y):
        if y is not None:
            y = validate_data(self, y=y)
            check_classification_targets(y)
            y = y[:, None, None]
        self.estimator_ = clone(self.estimator).fit(self._images(X, reset=True), y)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X):
        check_is_fitted(self)
        return np.stack(self.estimator_.predict(self._images(X)))[:, 0, 0]

    def predict_proba(self, X):
        check_is_fitted(self)
        return np.stack(self.estimator_.predict_proba(self._images(X)))[:, 0, 0]


class RowTransformer(TransformerMixin, Rows):
    def fit(self, X, y=None):
        self.estimator_ = clone(self.estimator).fit(self._images(X, reset=True))
        return self

    def transform(self, X):
        check_is_fitted(self)
        return np.stack(self.estimator_.transform(self._images(X)))[:, 0, 0]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        is_filter = isinstance(self.estimator, FilterFeatures)
        tags.transformer_tags.preserves_dtype = ["float32" if is_filter else "float64"]
        tags.input_tags.allow_nan = not is_filter
        return tags


@estimator_checks.parametrize_with_checks(
    [
        RowClassifier(quick(classifier=LogisticRegression(), ignore_label=None)),
        RowTransformer(FilterFeatures()),
        RowTransformer(PerImageTransformer(np.negative)),
    ]
)
def test_checks_on_rows_as_images(estimator, check):
    check(estimator)


@pytest.fixture(
    params=[
        quick(features=FilterFeatures(), class_weight={0: 2}, spacing=[1, 2]),
        SSPNInstanceSegmenter(**quick(features=FilterFeatures()).get_params(deep=False)),
        FilterFeatures(spacing=[1, 2]),
        PerImageTransformer(np.clip, kw_args={"a_min": 50, "a_max": 150}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def estimator(request):
    return clone(request.param)


def outputs(estimator, X):
    names = [name for name in ("predict", "predict_proba", "transform") if hasattr(estimator, name)]
    return [result for name in names for result in getattr(estimator, name)(X)]


def test_fit_changes_no_parameter_and_adds_only_fitted_attributes(estimator):
    before, names = copy.deepcopy(estimator), set(vars(estimator))
    assert estimator.fit(*scenes(2)) is estimator
    added = set(vars(estimator)) - names
    assert all(name.startswith("_") or name.endswith("_") for name in added)
    assert repr({name: getattr(estimator, name) for name in vars(before)}) == repr(vars(before))
    for name in {"features", "classifier"} & names:
        with pytest.raises(NotFittedError):
            check_is_fitted(getattr(estimator, name))


def test_predicting_changes_nothing(estimator):
    X, y = scenes(2)
    estimator.fit(X, y)
    state = pickle.dumps(estimator)
    outputs(estimator, X)
    assert pickle.dumps(estimator) == state


def test_a_second_fit_forgets_the_first(estimator):
    X, y = scenes(RAGGED[:2])
    fresh = clone(estimator).fit(X, y)
    estimator.fit([image[..., 0] / 255 for image in X], [mask * 5 for mask in y]).fit(X, y)
    assert_same(outputs(estimator, X), outputs(fresh, X))


def test_order_batch_and_pickling_do_not_matter(estimator):
    X, y = scenes(RAGGED[:3])
    estimator.fit(X, y)
    loaded = pickle.loads(pickle.dumps(estimator))
    batch = outputs(estimator, X[::-1])
    for i, image in enumerate(X[::-1]):
        assert_same(outputs(loaded, [image]), batch[i::3])


def test_results_are_stacked_only_for_stacks(estimator):
    X, y = scenes(2)
    method = getattr(estimator.fit(X, y), "predict", None) or estimator.transform
    assert method(X).shape[:3] == y.shape
    assert method(X[:1]).shape[:3] == y[:1].shape
    assert (method(list(X)).dtype, method(list(X)).shape) == (object, (2,))


@pytest.mark.parametrize("model", [SSPNSegmenter(), SSPNInstanceSegmenter()])
def test_use_before_fit(model):
    X, y = scenes(1)
    methods = [model.predict, model.predict_proba, model.parse, lambda X: model.score(X, y)]
    for method in [*methods, FilterFeatures().transform, DeepFeatures().transform]:
        with pytest.raises(NotFittedError):
            method(X)


@pytest.mark.parametrize("model", [SSPNSegmenter(), SSPNInstanceSegmenter()])
def test_the_tags_are_honest(model):
    tags = get_tags(model)
    assert tags.target_tags.required
    assert not tags.input_tags.two_d_array
    assert not is_classifier(model)


def test_importing_leaves_out_what_prediction_does_not_need():
    code = "import sys; from sklearn_sspn import SSPNSegmenter; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "sklearn_sspn._estimator._segmenter" in loaded
    heavy = {"sklearn.cluster", "sklearn.ensemble", "matplotlib", "skops", "torch", "distributed"}
    assert not loaded & heavy
