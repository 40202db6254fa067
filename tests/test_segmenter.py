"""Each parameter of the segmenter has its documented effect."""

import numpy as np
import pytest
from scipy import sparse
from skimage.color import rgb2gray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_sspn import Grammar, SSPNSegmenter, infer_sspn
from sklearn_sspn._prediction import _image_model
from sklearn_sspn.features import FilterFeatures, PerImageTransformer
from sklearn_sspn.io import load_model, save_model
from tests.features.painting import (
    FARM,
    NAMES,
    agreement,
    assert_same,
    given,
    guesses,
    quick,
    scenes,
)

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(4, noise=50)
P = guesses(Y).astype(np.float32)


def boundaries(grammar):
    return [production.boundary for production in grammar.productions]


@pytest.fixture
def tables(monkeypatch):
    """The rows and the targets that each classifier was fitted on."""
    seen, fit = [], GaussianNB.fit
    monkeypatch.setattr(GaussianNB, "fit", lambda self, *xy: seen.append(xy) or fit(self, *xy))
    return seen


@pytest.mark.parametrize("method", ["multiscale", "pixel", "superpixel"])
def test_prediction_is_inference_on_the_probabilities(method):
    model = quick(FARM).fit(X, Y).set_params(method=method)
    costs = -np.log(np.maximum(model.predict_proba(X[:1])[0], 1e-6))
    expected = infer_sspn(costs, FARM, image=X[0], method=method, connectivity=2)
    [parse] = model.parse(X[:1])
    assert parse.energy == pytest.approx(expected.energy)
    assert_same([parse.labels, model.predict(X[:1])[0]], [expected.labels] * 2)


def test_fitted_weights_beat_the_classifier_alone():
    model = quick("auto", fit_weights="auto").fit(X[:3], Y[:3])
    alone = agreement(model.predict_proba(X[3:]).argmax(axis=-1), Y[3:])
    assert model.score(X[3:], Y[3:]) > alone + 0.1
    again = quick(str(model.grammar_), fit_weights="auto").fit(X[:3], Y[:3])
    assert_same(again.predict(X), model.predict(X))


def test_fit_weights():
    text = "Scene -> 0 Land [boundary=77]\nLand -> 1 2"
    assert given(text).fit(P, Y).grammar_ == Grammar.from_text(text)
    top, land = boundaries(given(text, fit_weights="auto").fit(P, Y).grammar_)
    assert top == 77 > land > 0
    assert 0 < boundaries(given(text, fit_weights=True).fit(P, Y).grammar_)[0] < 77
    assert set(boundaries(given("auto").fit(P, Y).grammar_)) == {None}


def test_a_dict_of_boundary_factors():
    model = given(FARM, boundary_factor={"Scene": 2, "Land": 0.25}).fit(P, Y)
    assert boundaries(model.grammar_) == [3, 2]
    assert boundaries(model.parse(P[:1])[0].grammar) == [6, 0.5]
    written = given("Scene -> 0 Land [boundary=6]\nLand -> 1 2 [boundary=0.5]").fit(P, Y)
    assert_same(model.predict(P), written.predict(P))
    with pytest.warns(UserWarning, match="capped: Land from 20 to 3"):
        assert boundaries(
            model.set_params(boundary_factor={"Land": 10}).parse(P[:1])[0].grammar
        ) == [3, 3]


def test_boundary_factor_needs_no_refit():
    model = given().fit(P, Y)
    assert_same(model.set_params(boundary_factor=0).predict(P), P.argmax(axis=-1))
    with pytest.warns(UserWarning, match="overruled by the smoothing"):
        assert len(np.unique(model.set_params(boundary_factor=1e9).predict(P[:1]))) == 1


def test_superpixels():
    def quarters(image):
        assert image.shape == (24, 32, 2)
        return np.kron([[0, 1], [2, 3]], np.ones((12, 16), int))

    options = {"method": "superpixel", "boundary_features": slice(2), "boundary_factor": 0}
    with pytest.warns(UserWarning, match="overruled"):
        labels = given(superpixels=quarters, **options).fit(P, Y).predict(P[:1])[0]
    best = np.log(P[0]).reshape(2, 12, 2, 16, 3).sum(axis=(1, 3)).argmax(axis=-1)
    np.testing.assert_array_equal(labels, np.kron(best, np.ones((12, 16), int)))
    clean = scenes(4, noise=2)[0]
    model = quick(method="superpixel").fit(clean, Y)
    for name in "slic", "felzenszwalb":
        assert model.set_params(superpixels=name).score(clean, Y) > 0.85


def test_classes_fix_the_order_of_the_columns():
    plain = quick().fit(X, Y)
    model = quick(classes=[2, 5, 0, 1]).fit(X, Y)
    assert model.classes_.tolist() == [2, 5, 0, 1]
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities[..., [2, 3, 0]], plain.predict_proba(X), atol=1e-4)
    assert not probabilities[..., 1].any()
    assert agreement(model.predict(X), plain.predict(X)) > 0.99
    assert quick(classes=[0, 1, 2, 300]).fit(X, Y.astype(np.uint8)).classes_[-1] == 300


def test_class_names():
    names = dict(NAMES)
    model = quick(
        "Scene -> sky Land [boundary=3]\nLand -> grass barn [boundary=2]", class_names=names
    )
    model.fit(X, Y)
    names.clear()
    assert_same(model.predict(X), quick(FARM).fit(X, Y).predict(X))
    assert set(quick(class_names=NAMES).fit(X, Y).grammar_.terminals) == {*NAMES.values()}


@pytest.mark.parametrize(("make", "images"), [(quick, X), (given, P)], ids=["fitted", "given"])
@pytest.mark.parametrize(
    ("class_weight", "odds"),
    [
        ({2: 5}, [1, 1, 5]),
        ({0: 2, 1: 0, 2: 1, 9: 3}, [2, 0, 1]),
        ("balanced", 1 / np.bincount(Y.ravel())),
    ],
)
def test_class_weight_multiplies_the_probabilities(make, images, class_weight, odds):
    expected = make().fit(images, Y).predict_proba(images) * odds
    found = make(class_weight=class_weight).fit(images, Y).predict_proba(images)
    np.testing.assert_allclose(found, expected / expected.sum(axis=-1, keepdims=True), atol=1e-5)


def test_sample_weight_sets_each_images_share():
    y = np.stack([np.zeros_like(Y[0]), np.ones_like(Y[0]), np.ones_like(Y[0])])
    model = quick(classifier=DummyClassifier()).fit(X[:3], y, sample_weight=[6, 2, 0])
    np.testing.assert_allclose(model.predict_proba(X[:1])[0, 0, 0], [0.75, 0.25], atol=0.04)
    assert model.score(X[:3], y, sample_weight=[3, 1, 1]) == pytest.approx(0.6)


def test_equal_sample_weights_are_no_weights():
    weighted = quick(max_pixels=500).fit(X, Y, sample_weight=[8] * 4)
    plain = quick(max_pixels=500).fit(X, Y)
    np.testing.assert_allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    "weights",
    [[1, 1], [1, 1, 1, -1], [0] * 4, [1, 1, 1, np.nan], "heavy", np.ones(Y.shape)],
    ids=type,
)
def test_bad_sample_weight(weights):
    with pytest.raises(ValueError, match="sample_weight must be 4 finite numbers"):
        quick().fit(X, Y, sample_weight=weights)


def test_weight_on_unlabelled_images_only():
    with pytest.raises(ValueError, match="Every labelled image has a sample_weight of 0"):
        quick().fit(X[:2], [Y[0], Y[1] * 0 - 1], sample_weight=[0, 1])


@pytest.mark.parametrize("n_images", [2, 40])
def test_max_pixels_bounds_the_table_whatever_the_data(tables, n_images):
    quick(max_pixels=600).fit(*scenes(n_images))
    [(rows, _)] = tables
    assert 500 < len(rows) < 700
    np.testing.assert_allclose([rows.mean(axis=0), rows.std(axis=0) - 1], 0, atol=1e-4)


def test_sampling_keeps_rare_classes_and_their_true_share():
    y = np.zeros_like(Y)
    y[:, :2, :8] = 1
    model = quick(classifier=DummyClassifier(), max_pixels=1000).fit(X, y)
    assert model.predict_proba(X[:1])[0, 0, 0, 1] == pytest.approx(y.mean(), rel=0.2)


def test_random_state_seeds_the_sampling_and_the_classifier():
    def probabilities(seed):
        forest = RandomForestClassifier(3)
        return (
            quick(classifier=forest, max_pixels=300, random_state=seed).fit(X, Y).predict_proba(X)
        )

    assert_same(probabilities(1), probabilities(1))
    assert_same(probabilities(np.random.RandomState(1)), probabilities(1))
    assert (probabilities(1) != probabilities(2)).any()


def test_a_classifiers_warnings_are_passed_on_once():
    with pytest.warns(ConvergenceWarning) as caught:
        quick(classifier=LogisticRegression(max_iter=1), fit_weights=True).fit(X, Y)
    assert len(caught) == 1


def test_verbose(capsys):
    quick().fit(X, Y).predict(X)
    assert capsys.readouterr() == ("", "")
    model = quick(verbose=1).fit(X, Y)
    assert "4/4" in capsys.readouterr().err
    model.predict(X[:3])
    out, err = capsys.readouterr()
    assert (out, "Predicting" in err, "3/3" in err) == ("", True, True)


class Centred(TransformerMixin, BaseEstimator):
    """A user's transformer, which learns something in fit."""

    def fit(self, X, y):
        assert [image.shape[:2] for image in X[:2]] == [mask.shape for mask in y[:2]]
        self.mean_ = np.mean([image.mean() for image in X])
        return self

    def transform(self, X):
        return [image - self.mean_ for image in X]


FORMS = {
    "raw": ("raw", lambda: X),
    "slice": (slice(1, None), lambda: X[..., 1:]),
    "function": (rgb2gray, lambda: rgb2gray(X)),
    "per image": (PerImageTransformer(rgb2gray), lambda: rgb2gray(X)),
    "own transformer": (Centred(), lambda: X - X.mean()),
    "filters": ("filters", lambda: FilterFeatures().fit_transform(X)),
    "scaled filters": (FilterFeatures(scale=2), lambda: FilterFeatures(scale=2).fit_transform(X)),
    "pipeline": (
        make_pipeline(PerImageTransformer(rgb2gray), FilterFeatures()),
        lambda: FilterFeatures().fit_transform(rgb2gray(X)),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_features_equals_computing_them_first(name):
    form, compute = FORMS[name]
    features = compute()
    expected = quick().fit(features, Y).predict_proba(features)
    np.testing.assert_allclose(
        quick(features=form, augment=False, normalize=None).fit(X, Y).predict_proba(X),
        expected,
        atol=5e-3,
    )


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_boundary_features_sets_the_contrast(name, monkeypatch):
    monkeypatch.setattr(_image_model, "_UNLIKE_UNITS", 1e12)
    form, compute = FORMS[name]
    model = quick(FARM, boundary_features=form).fit(X, Y)
    costs = -np.log(np.maximum(model.predict_proba(X[:1])[0], 1e-6))
    expected = infer_sspn(costs, FARM, image=compute()[0], connectivity=2)
    assert model.parse(X[:1])[0].energy == pytest.approx(expected.energy, rel=1e-5)


def test_boundary_features_in_unlike_units_all_count():
    noise = np.random.default_rng(0).normal(size=Y.shape)
    options = {"features": slice(3), "boundary_features": slice(3, None)}
    energies = []
    for units in 1e3, 1e6:
        images = np.concatenate(
            [P, np.stack([Y / Y.std(), units * noise, 0 * Y], axis=-1)], axis=-1
        )
        energies.append(given(FARM, **options).fit(images, Y).parse(images[:1])[0].energy)
    alike = np.stack([Y[0] / Y.std(), noise[0] / noise.std()], axis=-1)
    assert energies == pytest.approx(
        [infer_sspn(-np.log(P[0]), FARM, image=alike, connectivity=2).energy] * 2, 1e-4
    )


def test_functions_get_channels_last_and_grey_without_an_axis():
    shapes = set()

    def record(image):
        shapes.add(image.shape)
        return image

    quick(features=record, channel_axis=0).fit(np.moveaxis(X, -1, 1), Y)
    quick(features=record).fit(X[..., :1], Y)
    assert shapes == {(24, 32, 3), (24, 32)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grammar": "automatic"}, "line 1"),
        ({"features": "deep"}, "features must be 'filters'.*'deep'"),
        ({"features": FilterFeatures}, r"instance: FilterFeatures\(\)"),
        ({"features": slice(3, None)}, "none of the 3 channels"),
        ({"features": lambda image: image[::2]}, r"features gave.*\(12, 32, 3\).*\(24, 32, 3\)"),
        ({"features": lambda image: image * np.nan}, "features gave NaN"),
        ({"boundary_features": None}, "boundary_features must be"),
        ({"classifier": "forest"}, "classifier must be None"),
        ({"classifier": LinearSVC()}, "CalibratedClassifierCV"),
        ({"boundary_factor": -1}, "boundary_factor must be.*-1"),
        ({"boundary_factor": {"Sea": 1}}, "'Sea', which is not a head"),
        ({"grammar": FARM, "boundary_factor": {"Lnad": 1}}, "Did you mean 'Land'"),
        ({"fit_weights": "all"}, "fit_weights must be"),
        ({"objective": "dice"}, "objective='dice'"),
        ({"method": "exact"}, "method='exact'"),
        ({"superpixels": "watershed"}, "superpixels.*'watershed'"),
        ({"classes": [0, 1]}, r"labels \[2\].*not among"),
        ({"classes": [0, 1, 2, 2]}, "each label once"),
        ({"class_names": ["sky", "grass", "barn"]}, "class_names must map"),
        ({"channel_axis": "last"}, "channel_axis must be"),
        ({"channel_axis": 5}, "channel_axis=5"),
        ({"channel_axis": None}, "channel_axis=None"),
        ({"spacing": (1, 1, 1)}, "spacing must be 2 positive"),
        ({"class_weight": "even"}, "class_weight must be"),
        ({"class_weight": {"sky": 2}}, "class_weight must be"),
        ({"class_weight": {0: -1}}, "class_weight must be"),
        ({"max_pixels": 0}, "max_pixels must be"),
        ({"memory": 3}, "memory"),
        ({"random_state": "seed"}, "seed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parameters(options, message):
    model = quick(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert not hasattr(model, "classes_")


def test_sparse_input():
    with pytest.raises(TypeError, match="sparse"):
        SSPNSegmenter().fit(sparse.csr_array(Y[0]), Y)


@pytest.mark.parametrize(
    ("shape", "given", "used"),
    [((24, 30), "auto", 2), ((24, 30), 1, 1), ((6, 14, 16), "auto", 1), ((6, 14, 16), 2, 2)],
)
def test_connectivity_is_that_of_the_parse_and_survives_saving(shape, given, used, tmp_path):
    odds = np.exp(np.random.default_rng(0).normal(size=(3, *shape, 2)))
    X = odds / odds.sum(axis=-1, keepdims=True)
    grammar = "Scene -> 0 1 [boundary=0.7]"
    options = {"classifier": "passthrough", "fit_weights": False, "connectivity": given}
    save_model(SSPNSegmenter(grammar, **options).fit(X, X.argmax(axis=-1)), tmp_path / "m.sspn")
    [parse] = load_model(tmp_path / "m.sspn").parse(X[:1])
    same, other = (
        infer_sspn(-np.log(X[0]), grammar, image=X[0], connectivity=c).energy
        for c in (used, 3 - used)
    )
    assert parse.energy == pytest.approx(same, rel=1e-4)
    assert parse.energy != pytest.approx(other, rel=1e-3)


def test_another_connectivity_is_refused():
    with pytest.raises(ValueError, match="connectivity must be 1"):
        SSPNSegmenter(connectivity=8).fit(np.zeros((2, 4, 4)), np.zeros((2, 4, 4), int))
