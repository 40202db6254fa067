import numpy as np

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._classify._context import height_matters
from sklearn_sspn._classify._pieces import make_pieces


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
