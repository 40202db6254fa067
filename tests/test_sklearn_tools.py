"""The segmenter inside scikit-learn's pipelines, searches and cross-validation."""

import os
import pickle

import numpy as np
import pytest
import sklearn
from skimage.color import rgb2lab
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_sspn import Grammar, metrics
from sklearn_sspn._estimator import _base
from sklearn_sspn.features import FilterFeatures, PerImageTransformer
from sklearn_sspn.io import load_folder
from tests.features.painting import (
    FARM,
    NAMES,
    RAGGED,
    SAME_HEIGHT,
    agreement,
    assert_same,
    given,
    guesses,
    quick,
    scenes,
)

pytestmark = pytest.mark.filterwarnings("error")
FACTORS = {"boundary_factor": [0.0, 4.0, 1e4]}


@pytest.fixture(params=["array", "ragged", "object array"])
def data(request):
    shapes = {"array": 6, "ragged": RAGGED, "object array": SAME_HEIGHT}[request.param]
    X, y = scenes(shapes, noise=50)
    if request.param == "object array":
        return np.fromiter(X, object), np.fromiter(y, object)
    return X, y


@pytest.fixture
def fits(monkeypatch):
    """The number of images in each fit that was not answered from a cache."""
    sizes, fit = [], _base.survey

    def counted(settings, inputs, *rest):
        sizes.append(len(inputs.X))
        return fit(settings, inputs, *rest)

    monkeypatch.setattr(_base, "survey", counted)
    return sizes


def by_hand(model, X, y, n_folds=3):
    """Yield each fold's fitted model and test set."""
    for train, test in KFold(n_folds).split(X):
        fitted = clone(model).fit([X[i] for i in train], [y[i] for i in train])
        yield fitted, [X[i] for i in test], [y[i] for i in test]


def test_pipeline_with_a_function_of_each_image(data):
    X, y = data
    pipeline = make_pipeline(PerImageTransformer(rgb2lab), quick()).fit(X, y)
    lab = [rgb2lab(image) for image in X]
    model = quick().fit(lab, y)
    assert_same(pipeline.predict(X), model.predict(lab))
    assert_same(pipeline.predict_proba(X), model.predict_proba(lab))
    assert pipeline.score(X, y) == model.score(lab, y) > 0.8
    assert pipeline.classes_.tolist() == [0, 1, 2]


def test_pipeline_with_filters_equals_filters_inside(data):
    X, y = data
    pipeline = make_pipeline(FilterFeatures(), quick()).fit(X, y)
    plain = {"augment": False, "normalize": None}
    inside = quick(features="filters", boundary_features="filters", **plain).fit(X, y)
    assert agreement(pipeline.predict(X), inside.predict(X)) > 0.999
    assert pipeline.score(X, y) > 0.8


def test_grid_search(data):
    X, y = data
    search = GridSearchCV(quick(), FACTORS, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {"boundary_factor": 4.0}
    folds = by_hand(quick(boundary_factor=4.0), X, y)
    expected = np.mean([agreement(model.predict(a), b) for model, a, b in folds])
    assert search.best_score_ == pytest.approx(expected)
    assert_same(search.predict(X), quick(boundary_factor=4.0).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("array", {}),
        ("ragged", {}),
        ("object array", {"resource": "max_pixels", "max_resources": 3000, "min_resources": 1000}),
    ],
    indirect=["data"],
)
def test_halving_search(data, options):
    X, y = (items * 2 if isinstance(items, list) else np.concatenate([items] * 2) for items in data)
    search = HalvingGridSearchCV(quick(), FACTORS, cv=2, random_state=0, **options).fit(X, y)
    assert search.n_candidates_ == [3, 1]
    assert search.best_params_["boundary_factor"] == 4.0


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("array", {}),
        ("ragged", {"random_state": None}),
        ("object array", {"random_state": np.random.RandomState(0)}),
        ("array", {"grammar": FARM}),
        ("ragged", {"grammar": Grammar.from_text(FARM), "features": PerImageTransformer(rgb2lab)}),
    ],
    ids=["seed", "no seed", "generator", "text", "objects"],
    indirect=["data"],
)
def test_a_cached_search_fits_once_per_fold(data, options, fits, tmp_path):
    model = quick(memory=str(tmp_path), **options)
    search = GridSearchCV(model, {"boundary_factor": [0.0, 2.0]}, cv=2, error_score="raise")
    assert search.fit(*data).best_params_ == {"boundary_factor": 2.0}
    assert fits == [3, 3, 6]


def test_the_cache_tells_fitting_parameters_from_others(fits, tmp_path):
    X, y = scenes(3, noise=50)
    model = quick(memory=tmp_path).fit(X, y)
    model.set_params(method="superpixel", superpixels="felzenszwalb", n_jobs=1).fit(X, y)
    assert len(fits) == 1
    assert_same(model.predict_proba(X), quick().fit(X, y).predict_proba(X))
    fits.clear()
    model.fit(X, y, sample_weight=[1, 2, 3]).fit(X // 2, y).fit(X, 2 - y)
    for change in {"random_state": 1}, {"classifier__var_smoothing": 0.1}, {"ignore_label": 2}:
        model.set_params(**change).fit(X, y)
    assert len(fits) == 6


def test_a_cache_cannot_hold_a_lambda(tmp_path):
    with pytest.raises(ValueError, match="picklable.*lambda.*memory=None"):
        quick(features=lambda image: image, memory=tmp_path).fit(*scenes(1))


@pytest.mark.parametrize("edited", ["0.npy", "0_mask.npy"])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_cache_notices_changed_files(lazy, edited, fits, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    for i, (image, mask) in enumerate(zip(*scenes(4), strict=True)):
        np.save(folder / f"{i}.npy", image)
        np.save(folder / f"{i}_mask.npy", mask)
    files = load_folder(folder)
    X, y = (items if lazy else items.paths for items in (files.images, files.masks))
    search = GridSearchCV(quick(memory=tmp_path / "cache"), {"boundary_factor": [0, 1]}, cv=2)
    search.fit(X, y).fit(X, y)
    assert fits == [2, 2, 4]
    before = (folder / edited).stat()
    np.save(folder / edited, np.load(folder / edited)[::-1])
    os.utime(folder / edited, ns=(before.st_atime_ns, before.st_mtime_ns + 2 * 10**9))
    search.fit(X, y)
    assert fits == [2, 2, 4, 2, 4]


def test_cross_val_predict(data):
    X, y = data
    expected = [mask for model, a, _ in by_hand(quick(), X, y) for mask in model.predict(a)]
    assert_same(cross_val_predict(quick(), X, y, cv=3), expected)
    backwards = list(KFold(3).split(X))[::-1]
    assert_same(cross_val_predict(quick(), X, y, cv=backwards), expected)


def test_cross_val_predict_of_probabilities(data):
    X, y = data
    expected = [p for model, a, _ in by_hand(quick(), X, y) for p in model.predict_proba(a)]
    options = {"cv": 3, "method": "predict_proba"}
    assert_same(cross_val_predict(quick(), X, params={"y": y}, **options), expected)
    # Given y itself, scikit-learn takes it for one label per image. That must not go unnoticed.
    with pytest.raises((TypeError, ValueError, RuntimeWarning)):
        cross_val_predict(quick(), X, y, **options)


def test_clone_and_pickle(data):
    X, y = data
    options = {"features": FilterFeatures(scale=0.5), "class_names": NAMES}
    model = quick(Grammar.from_text(FARM), boundary_factor={"Land": 0.5}, **options).fit(X, y)
    assert_same(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    copy = clone(model)
    with pytest.raises(NotFittedError):
        copy.predict(X)
    assert_same(copy.fit(X, y).predict_proba(X), model.predict_proba(X))


def test_a_search_over_nested_parameters():
    X, y = scenes(4)
    grid = {"features__scale": [0.5], "classifier__priors": [[1, 0, 0], None]}
    model = quick(features=FilterFeatures(), classifier=GaussianNB())
    with np.errstate(divide="ignore"):
        search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_["classifier__priors"] is None


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("scoring", [None, metrics.pixel_accuracy_scorer], ids=repr)
def test_sample_weight_reaches_fit_and_score(routing, scoring):
    is_old = sklearn.__version__.startswith("1.6.")
    if is_old and not routing:
        pytest.skip("Searches in scikit-learn 1.6 weight their scores only with routing.")
    X, y = scenes(6)
    weights = np.array([1, 0, 0, 2, 0, 0])
    y[weights == 0] = 2 - y[weights == 0]
    with config_context(enable_metadata_routing=routing):
        model = quick()
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            model = make_pipeline(PerImageTransformer(rgb2lab), model)
            if is_old:
                model.set_score_request(sample_weight=True)
        search = GridSearchCV(model, {}, cv=2, scoring=scoring, error_score="raise")
        assert search.fit(X, y, sample_weight=weights).best_score_ > 0.99


def test_routing_needs_a_request():
    X, y = scenes(4)
    with config_context(enable_metadata_routing=True), pytest.raises(UnsetMetadataPassedError):
        cross_validate(quick(), X, y, cv=2, params={"sample_weight": np.ones(4)})


def test_sample_weight_through_a_pipeline_without_routing():
    X, y = scenes(3)
    pipeline = make_pipeline(PerImageTransformer(rgb2lab), quick())
    pipeline.fit(X, [y[0], 2 - y[1], 2 - y[2]], sspnsegmenter__sample_weight=[1, 0, 0])
    assert pipeline.score(X, y) > 0.99


def test_scorers_take_ignore_label_from_the_end_of_pipelines():
    X, y = scenes(4, noise=40)
    y[:, :, :10] = 255
    step = PerImageTransformer(rgb2lab)
    model = make_pipeline(step, make_pipeline(quick(ignore_label=255)))
    names = "pixel_accuracy", "mean_class_accuracy", "mean_iou"
    scoring = {name: getattr(metrics, f"{name}_scorer") for name in names}
    found = cross_validate(model, X, y, cv=2, scoring=scoring, error_score="raise")
    folds = [(b, fitted.predict(a)) for fitted, a, b in by_hand(model, X, y, 2)]
    for name in names:
        expected = [getattr(metrics, name)(*fold, ignore_label=255) for fold in folds]
        assert found[f"test_{name}"].tolist() == expected
    assert found["test_pixel_accuracy"].min() > 0.8
    search = GridSearchCV(model, {}, cv=2).fit(X, y)
    assert metrics.pixel_accuracy_scorer(search, X, y) == search.score(X, y) > 0.8


def with_probabilities(X, y):
    """Stack another model's probabilities and the photographs."""
    pairs = enumerate(zip(X, y, strict=True))
    stacks = [np.dstack([guesses(mask, seed=i), image]) for i, (image, mask) in pairs]
    return stacks if isinstance(X, list) else np.array(stacks)


STACKED = {"features": slice(0, 3), "boundary_features": slice(3, None)}


@pytest.mark.parametrize("shapes", [4, RAGGED[:4]], ids=["array", "ragged"])
@pytest.mark.parametrize("grammar", ["flat", FARM])
def test_a_search_over_another_models_probabilities(grammar, shapes):
    images, y = scenes(shapes, noise=25)
    X = with_probabilities(images, y)
    search = GridSearchCV(given(grammar, **STACKED), FACTORS, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"boundary_factor": 4.0}
    assert search.best_score_ > 0.95 > 0.8 > search.cv_results_["mean_test_score"][0]
    for found, x in zip(search.predict_proba(X), X, strict=True):
        np.testing.assert_allclose(found, x[..., :3], atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([0, 1, 2], {}),
        ([0, 1, 2], {"grammar": "S -> 0 L\nL -> 1 2"}),
        ([3, 5, 9], {"grammar": "S -> 3 L\nL -> 5 9"}),
        ([9, 3, 5], {"classes": [9, 3, 5]}),
        (["z", "a", "m"], {"classes": ["z", "a", "m"], "grammar": "S -> z L\nL -> a m"}),
    ],
    ids=str,
)
def test_passthrough_with_a_fold_that_lacks_a_class(labels, options):
    images, y = scenes(4)
    y[:2][y[:2] == 2] = 1
    X, y = with_probabilities(images, y), np.array(labels)[y]
    model = given(**{"grammar": "auto", "fit_weights": "auto"} | STACKED | options)
    assert cross_val_score(model, X, y, cv=2, error_score="raise").min() > 0.8
    predicted = model.fit(X[:2], y[:2]).predict(X[2:])
    assert model.classes_.tolist() == labels
    assert (predicted[y[2:] == labels[2]] == labels[2]).mean() > 0.5


def test_passthrough_does_not_guess_the_columns_silently():
    y = scenes(2)[1]
    with pytest.warns(UserWarning, match=r"labels \[1, 2\].*taken as the labels \[0, 1, 2\]"):
        given().fit(guesses(y), np.minimum(y + 1, 2))
    with pytest.raises(ValueError, match=r"3 channels.*2 classes \[5, 6\].*classes"):
        given().fit(guesses(y), np.minimum(y + 5, 6))


def test_passthrough_refuses_what_are_not_probabilities():
    images, y = scenes(3)
    X = guesses(y)
    for wrong in np.log(X), images, X / 2:
        with pytest.raises(ValueError, match="needs probabilities"):
            given().fit(wrong, y)
    with pytest.raises(ValueError, match="Image 1: .*needs probabilities"):
        given().fit(X, y).predict([X[0], np.log(X[1])])
    with pytest.raises(ValueError, match="Image 2: .*needs probabilities"):
        given(fit_weights=True).fit([X[0], X[1], np.log(X[2])], y)
