import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._classify._context import context_layer, height_matters
from sklearn_sspn._classify._costs import Stage
from sklearn_sspn._classify._network import Network
from sklearn_sspn._classify._pieces import make_pieces
from sklearn_sspn._estimator import _grammar_stage
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._maps import Dense, Maps


@pytest.mark.parametrize("n_images", [1, 2, 6])
def test_grammars_are_fitted_on_costs_that_the_classifier_has_not_seen(n_images, monkeypatch):
    # One neighbour recalls random labels perfectly if it has seen them, and guesses otherwise.
    rng, seen = np.random.default_rng(0), []
    X, y = rng.random((n_images, 32, 32, 3)), rng.integers(2, size=(n_images, 32, 32))
    monkeypatch.setattr(
        _grammar_stage, "fit_unwritten", lambda g, evidence, _: seen.append(evidence) or g
    )
    model = SSPNSegmenter("flat", features="raw", classifier=KNeighborsClassifier(1)).fit(X, y)
    assert (model.predict_proba(X).argmax(axis=-1) == y).all()
    confusion = seen[0].unsmoothed.sum(axis=0)
    assert confusion.sum() == y.size
    assert np.trace(confusion) / y.size < 0.6


def test_folds_keep_images_whole_and_spread_rare_classes():
    counts = np.array([[1, 0]] * 9 + [[1, 1]] * 3 + [[0, 0]])
    pieces = make_pieces(np.zeros((13, 4, 4), int), [0, 1], counts, np.random.default_rng(0))
    assert [piece.image for piece in pieces] == list(range(12))
    assert {piece.fold for piece in pieces[9:]} == {0, 1, 2}


def test_position_is_used_only_where_it_means_something():
    rng = np.random.default_rng(0)
    heights, images, weights = rng.random(6000), np.arange(6000) % 12, np.ones(6000)
    assert height_matters(heights, (heights > 0.4).astype(int), images, weights)
    # Each image has its own layout, which tells nothing about the others.
    assert not height_matters(heights, (heights > 0.5) ^ (images % 2), images, weights)
    assert not height_matters(heights, rng.integers(3, size=6000), images, weights)


def test_context_tells_apart_classes_that_look_the_same():
    # A grey square is class 2 on a dark ground and class 3 on a bright one.
    ground = np.arange(50) % 2
    y = np.broadcast_to(ground[:, None, None], (50, 18, 18)).copy()
    X = y + np.random.default_rng(0).normal(0, 0.02, y.shape)
    X[:, 6:12, 6:12] += 0.5 - y[:, 6:12, 6:12]
    y[:, 6:12, 6:12] += 2
    model = SSPNSegmenter("flat", features="raw", fit_weights=False, random_state=0)
    assert model.fit(X[:44], y[:44]).score(X[44:], y[44:]) > 0.99
    assert model.fit(X[:10], y[:10]).score(X[44:], y[44:]) < 0.96


def test_whole_image_summaries():
    column = np.array([0, 0.25, 0.5], np.float32)[:, None, None] * np.ones((3, 2, 1), np.float32)
    values = context_layer(column, (6, 6), np.ones(2), whole=True).values ** 2
    # The means over the image, the row, what is above and what is below.
    np.testing.assert_allclose(values[2, 0, -4:], [0.25, 0.5, 0.25, 0.5], rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_network_learns_what_no_line_separates(n_classes):
    rows = np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)
    targets = 2 * np.digitize(np.hypot(*rows.T), [1, 1.7][: n_classes - 1])
    network = Network.train(rows, targets, seed=0)
    probabilities = network.finish(network.project(rows, slice(None)))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert (network.classes_[probabilities.argmax(axis=1)] == targets).mean() > 0.93


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("shape", [(70, 90), (1, 300), (7, 30, 25)])
def test_classifying_layer_by_layer_equals_a_plain_forward_pass(shape, step):
    rng = np.random.default_rng(0)

    def normal(*size):
        return rng.normal(size=size).astype(np.float32)

    def coarse(stride, width):
        return Coarse(normal(*(int(n / stride) + 1 for n in shape), width), [stride] * len(shape))

    maps = Maps(shape, (coarse(4, 2), Dense(normal(*shape, 3)), coarse(6.5, 1)))
    weights, biases = [normal(6, 9), normal(9, 3)], [normal(9), normal(3)]
    network = Network(np.arange(3), weights, biases, np.array([[-99] * 6, [99] * 6], np.float32))
    mean, scale, strides = normal(6), 1 + normal(6) ** 2, (step,) * len(shape)

    rows = (maps.apply(np.copy, strides=strides) - mean) / scale
    scores = np.maximum(rows @ weights[0] + biases[0], 0) @ weights[1] + biases[1]
    found = Stage(network, mean, scale, np.ones(3)).classify(maps, strides=strides)
    np.testing.assert_allclose(found, softmax(scores, axis=-1), atol=1e-5)
