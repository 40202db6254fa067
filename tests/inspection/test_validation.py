import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, jaccard_score, precision_score, recall_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import load_model, save_model


def bands(n, shape=(20, 30), noise=0.3, seed=0):
    """Three bands side by side, each with its own channel."""
    y = np.broadcast_to(np.arange(shape[1]) * 3 // shape[1], (n, *shape)).copy()
    return np.eye(3)[y] + np.random.default_rng(seed).normal(0, noise, (*y.shape, 3)), y


def quick(grammar="flat", **options):
    defaults = {"features": "raw", "classifier": GaussianNB(), "random_state": 0}
    return SSPNSegmenter(grammar, **defaults | options)


@pytest.mark.parametrize("fit_weights", ["auto", False])
def test_scores_of_given_probabilities_are_those_of_predict(fit_weights):
    X, y = bands(3, noise=0.8)
    X, y[0, :5] = np.exp(X) / np.exp(X).sum(axis=-1, keepdims=True), -1
    model = quick(classifier="passthrough", fit_weights=fit_weights).fit(X, y)
    found, known = model.validation_, y >= 0
    assert (found.held_out, found.images.tolist()) == ("given", [0, 1, 2])
    for scores, labels in (found.classifier, X.argmax(axis=-1)), (found.grammar, model.predict(X)):
        pair = y[known], labels[known]
        np.testing.assert_array_equal(scores.confusion, confusion_matrix(*pair))
        np.testing.assert_allclose(scores.iou, jaccard_score(*pair, average=None))
        np.testing.assert_allclose(scores.precision, precision_score(*pair, average=None))
        np.testing.assert_allclose(scores.recall, recall_score(*pair, average=None))
        own = jaccard_score(y[1].ravel(), labels[1].ravel(), average="macro")
        assert scores.image_iou[1] == pytest.approx(own)
        assert scores.image_accuracy[1] == pytest.approx((y[1] == labels[1]).mean())


def test_a_classifier_that_memorises_gains_nothing_unless_copies_lie_in_other_folds():
    X, y = bands(3, noise=3)
    X, y, groups = np.repeat(X, 3, axis=0), np.repeat(y, 3, axis=0), np.repeat(list("abc"), 3)
    model = quick(classifier=KNeighborsClassifier(1))
    assert model.fit(X, y).validation_.classifier.accuracy > 0.7
    found = model.fit(X, y, groups=groups).validation_
    assert found.classifier.accuracy < 0.45
    assert "did not see its group" in str(found)


def test_it_says_where_there_was_too_little_data():
    X, y = bands(6)
    assert not quick().fit(X, y).validation_.caveats
    y[2, :4, :4], X[2, :4, :4] = 7, 5
    found = quick(class_names={7: "rare\x1b"}).fit(X, y).validation_
    assert (found.unseen, found.grammar.iou[3]) == ([7], 0)
    assert "Too few images show rare" in str(found)
    assert "\x1b" not in str(found)
    found = quick().fit(X[:1], y[:1]).validation_
    assert (found.held_out, found.unseen) == ("windows", [])
    assert "Expect lower scores on new images" in str(found)
    assert quick().fit(*bands(1, (9, 9))).validation_ is None


def test_a_written_grammar_is_scored_where_there_are_folds():
    X, y = bands(3)
    text = "Scene -> 0 1 2 [boundary=2]"
    assert quick(text).fit(X, y).validation_.grammar.mean_iou > 0.95
    assert (
        quick(text, fit_weights=False, classifier=None).fit(X, y).validation_.grammar.mean_iou
        > 0.95
    )
    assert quick(text, fit_weights=False).fit(X, y).validation_ is None


def test_it_is_saved_with_the_model(tmp_path, request):
    X, y = bands(4)
    model = quick().fit(X, np.array(["a", "b", "c"])[y])
    save_model(model, tmp_path / "m.sspn")
    loaded = load_model(tmp_path / "m.sspn").validation_
    assert str(loaded) == str(model.validation_)
    np.testing.assert_array_equal(loaded.grammar.image_iou, model.validation_.grammar.image_iou)
    old = request.path.parents[1] / "persist" / "fixtures" / "version_1_passthrough.sspn"
    assert load_model(old).validation_ is None
