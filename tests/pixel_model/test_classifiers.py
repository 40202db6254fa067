"""The default classifier decides on held-out images what to learn from."""

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._estimator import _stages
from sklearn_sspn._pixel_model._data import make_pieces


def alone(**parameters):
    return SSPNSegmenter("flat", fit_weights=False, random_state=0, **parameters)


def accuracy(model, X, y):
    return np.mean(model.classes_[model.predict_proba(X).argmax(axis=-1)] == y)


def blobs(n, shape=(40, 40), seed=0):
    rng = np.random.default_rng(seed)
    return (ndimage.gaussian_filter(rng.normal(size=(n, *shape)), (0, 3, 3)) > 0.04).astype(int)


def noisy(values, sigma, seed=0):
    return values + np.random.default_rng(seed).normal(0, sigma, np.shape(values))


def test_folds_keep_images_whole_and_spread_rare_classes():
    counts = np.array([[1, 0]] * 9 + [[1, 1]] * 3 + [[0, 0]])
    pieces = make_pieces(np.zeros((13, 4, 4), int), [0, 1], counts, None, np.random.default_rng(0))
    assert [piece.image for piece in pieces] == list(range(12))
    assert {piece.fold for piece in pieces[9:]} == {0, 1, 2}


@pytest.mark.parametrize("groups", ["abcdabcd", "aaaabbbb", "ab"])
def test_groups_share_a_fold(groups):
    n, rng = len(groups), np.random.default_rng(0)
    masks, counts = np.zeros((n, 40, 40), int), np.ones((n, 1))
    pieces = make_pieces(masks, [0], counts, np.array(list(groups)), rng)
    assert len({(groups[piece.image], piece.fold) for piece in pieces}) == len(set(groups))
    assert len({piece.fold for piece in pieces}) == min(3, len(set(groups)))


def test_groups_must_match_the_images():
    with pytest.raises(ValueError, match="one name or number for each of the 3 images"):
        alone().fit(blobs(3), blobs(3), groups=["a", "b"])


def test_held_out_costs_come_from_models_that_did_not_see_the_image(monkeypatch):
    # Each image has a class of its own, so only a model that saw it could name that.
    y = np.broadcast_to(np.arange(6)[:, None, None], (6, 16, 16))
    found = []

    def hold_out(fit, data, held_out, *rest, **options):
        found.extend(data.map(type(held_out).costs, held_out, None))
        raise StopIteration

    monkeypatch.setattr(_stages, "hold_out", hold_out)
    with pytest.raises(StopIteration):
        SSPNSegmenter("flat", random_state=0).fit(noisy(y, 0.05), y)
    assert len(found) == 6
    assert not (np.argmin(found, axis=-1) == y).any()


def test_left_and_right_are_told_apart_despite_mirrored_copies():
    spots = blobs(8)
    y = spots * np.where(np.arange(40) < 20, 1, 2)
    X = noisy(spots, 0.1)
    assert accuracy(alone().fit(X[:6], y[:6]), X[6:], y[6:]) > 0.97


def test_an_image_that_is_framed_in_another_way_is_classified_without_position():
    # The object is always in the middle, where position finds it better than its faint colour.
    y = np.zeros((7, 32, 32), int)
    y[:, 8:24, 8:24] = 1
    X = noisy(y, 1.0)
    model = alone(normalize=None).fit(X[:6], y[:6])
    assert accuracy(model, X[6:], y[6:]) > 0.95
    field = np.tile(y[:1], (1, 4, 4))
    assert accuracy(model, noisy(field, 1.0, seed=1), field) > 0.85


def test_classes_that_differ_by_direction_are_not_turned_into_each_other():
    y = blobs(8, (48, 48))
    stripes = np.sin(np.arange(48) * np.pi / 2)
    X = noisy(np.where(y, stripes[:, None], stripes), 0.1)
    assert accuracy(alone().fit(X[:6], y[:6]), X[6:], y[6:]) > 0.9


def test_context_tells_apart_classes_that_look_the_same():
    # A grey square is class 2 on a dark ground and class 3 on a bright one.
    ground = np.arange(18) % 2
    y = np.broadcast_to(ground[:, None, None], (18, 18, 18)).copy()
    X = noisy(y, 0.02)
    X[:, 6:12, 6:12] += 0.5 - y[:, 6:12, 6:12]
    y[:, 6:12, 6:12] += 2
    assert accuracy(alone(features="raw").fit(X[:12], y[:12]), X[12:], y[12:]) > 0.99


def test_a_class_that_one_image_alone_shows_is_not_lost_to_context():
    ground = np.arange(18) % 2
    y = np.broadcast_to(ground[:, None, None], (18, 18, 18)).copy()
    X = noisy(y, 0.02)
    X[:, 6:12, 6:12] += 0.5 - y[:, 6:12, 6:12]
    y[:, 6:12, 6:12] += 2
    X[[0, 17], :4], y[[0, 17], :4] = 2, 4
    model = alone(features="raw").fit(X[:12], y[:12])
    assert (model.predict(X[17:])[0, :4] == 4).all()
    assert model.classifier_.mean.size <= 4, "it reads context"


@pytest.mark.parametrize(("n_classes", "n_channels"), [(5, 1), (6, 3), (16, 3)])
def test_pure_colours_are_learned_from_one_image(n_classes, n_channels):
    rng = np.random.default_rng(n_classes)
    colours = 40.0 * np.arange(1, 6)[:, None]
    if n_channels == 3:
        colours = 40 + 80 * rng.permutation(list(np.ndindex(3, 3, 3)))[:n_classes]
    cells = np.array([rng.permutation(64).reshape(8, 8) % n_classes for _ in range(4)])
    y = np.kron(cells, np.ones((1, 8, 8), int))
    X = noisy(colours[y], 2).astype(np.uint8)
    assert SSPNSegmenter(random_state=0).fit(X[:1], y[:1]).score(X[1:], y[1:]) > 0.98


def test_probabilities_are_calibrated():
    y = blobs(30)
    X = noisy(y, 4.0)
    probabilities = alone().fit(X[:6], y[:6]).predict_proba(X[6:])
    right = probabilities.argmax(axis=-1) == y[6:]
    assert probabilities.max(axis=-1).mean() == pytest.approx(right.mean(), abs=0.04)
