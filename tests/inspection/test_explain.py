import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_sspn.features import PerImageTransformer
from sklearn_sspn.inspection import explain
from sklearn_sspn.inspection._explain import _VARIANCE, choose_examples, learner_odds, saliency
from tests.inspection.conftest import quick, squares


def test_the_learner_is_laplaces_approximation_in_the_space_of_weights():
    rng = np.random.default_rng(0)
    examples, probes = rng.normal(size=(4, 6)) / 2.5, rng.normal(size=(5, 6)) / 2.5
    signs = np.array([1, 1, -1, -1])
    mode = LogisticRegression(C=_VARIANCE, fit_intercept=False, tol=1e-10).fit(examples, signs)
    p = expit(examples @ mode.coef_[0])
    covariance = np.linalg.inv(examples.T * (p * (1 - p)) @ examples + np.eye(6) / _VARIANCE)
    variance = np.einsum("ij,jk,ik->i", probes, covariance, probes)
    expected = probes @ mode.coef_[0] / np.sqrt(1 + np.pi * variance / 8)
    np.testing.assert_allclose(learner_odds(examples[None], signs, probes)[0], expected, rtol=1e-3)


def test_the_examples_are_of_the_querys_own_kind():
    rng, kinds = np.random.default_rng(0), np.arange(60) % 3
    pools = [np.eye(4)[own] + rng.normal(0, 0.05, (60, 4)) for own in (kinds, np.full(60, 3))]
    none = [np.empty((0, 4))] * 2
    (chosen, _), agreement = choose_examples(pools, np.eye(4)[1:2], none, 2, rng)
    assert kinds[chosen].tolist() == [1, 1]
    assert agreement > 0.8


def beside(image):
    return np.roll(image, -9, axis=1)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_saliency_finds_the_pixel_that_decides(in_pipeline):
    X, y = squares(3)
    y = np.roll(y, -9, axis=2)
    steps = PerImageTransformer(beside), quick()
    model = (make_pipeline(*steps) if in_pipeline else quick(features=beside)).fit(X, y)
    row, column = np.argwhere(y[0] == 2)[44].tolist()
    found = explain(model, X[0], (row, column), X, y, radius=12, n_masks=100)
    peak = np.unravel_index(found.saliency.argmax(), found.saliency.shape)
    assert np.abs(np.subtract(peak, (row, column + 9))).max() <= 1
    assert found.saliency.max() > 2 * abs(found.saliency[row, column])
    assert not found.saliency[:, : column - 12].any()


def test_saliency_leaves_out_what_only_tells_both_classes_from_a_third():
    def costs(mask):
        odds = 20 + 4 * mask[5, 5]
        return np.array([0, odds]) if mask[18, 18] > 0.5 else np.array([30, 30])

    found = saliency(costs, (24, 24), np.array([12, 12]), 2000, np.random.default_rng(0))
    assert found[5, 5] == pytest.approx(4, abs=0.5)
    assert abs(found[18, 18]) < 2


def test_saliency_sees_what_acts_through_normalising():
    # Only the spot tells the two images' squares apart, since it sets the range of the values.
    X, y = np.zeros((4, 24, 32)), np.zeros((4, 24, 32), int)
    # Its values rise evenly, or they would be left out of that range as outliers.
    X[:, 8:16, 2:10], X[::2, 10:14, 20:24] = 1, np.linspace(1.2, 4, 16).reshape(4, 4)
    y[:, 8:16, 2:10] = np.array([1, 2, 1, 2])[:, None, None]
    X += np.random.default_rng(0).normal(0, 0.05, X.shape)
    model = quick(normalize="image", classifier=LogisticRegression()).fit(
        X, np.where((X > 1) & (y == 0), -1, y)
    )
    found = explain(model, X[0], (12, 6), X, y, against=2, radius=20, n_masks=200)
    assert found.saliency[10:14, 20:24].mean() > 0.5


def test_every_kind_of_model_is_explained(case):
    model, X, y = case
    label = y[0][..., 12, 7].ravel()[0]
    inside = np.argwhere(y[1] == label)
    point = tuple(inside[len(inside) // 2 + 4].tolist())
    found = explain(model, X[1], point, X, y, n_masks=20, radius=4)
    assert found.label == model.predict(X[1:2])[0][point] != found.runner_up
    assert found.probabilities[0] == pytest.approx(model.predict_proba(X[1:2])[0][point].max())
    for own, patches in (found.label, found.examples), (found.runner_up, found.counterexamples):
        assert len({(patch.image, patch.point) for patch in patches}) == 2
        for patch in patches:
            assert y[patch.image][patch.point] == patch.label == own
            original = X[patch.image][patch.window]
            assert np.isfinite(X[patch.image][patch.point]).all()
            np.testing.assert_array_equal(
                patch.pixels[original == original], original[original == original]
            )
    assert found.agreement > 0.8
    assert found.saliency[point] > 0


def test_the_runner_up_of_a_sure_pixel_is_the_second_likeliest():
    X, y = squares(2)
    X[0, 0, 0] = 1e-12, 1e-9, 1
    X = np.abs(X) / np.abs(X).sum(axis=-1, keepdims=True)
    model = quick("S -> 0 1 2 [boundary=0]", classifier="passthrough").fit(X, y)
    found = explain(model, X[0], (0, 0), X, y, n_masks=0)
    assert (found.label, found.runner_up) == (2, 1)
    found = explain(model, X[0], (0, 0), X, y, n_masks=0, against=0)
    assert found.runner_up == found.counterexamples[0].label == 0
    with pytest.raises(ValueError, match="against must be one of 0, 1; got 2"):
        explain(model, X[0], (0, 0), X, y, against=2)


def test_what_cannot_be_explained_is_refused():
    X, y = squares(2)
    X[0, 0, 0] = np.nan
    model = quick(nodata=np.nan).fit(X, y)
    for point, masks, text in [
        ((24, 0), y, r"\(row, column\) within"),
        ((1.0, 2.0), y, "whole numbers"),
        ((0, 0), y, "no data at"),
        ((1, 1), 0 * y, "no mask in y has"),
        ((1, 1), y[:, 1:], "its own mask"),
    ]:
        with pytest.raises(ValueError, match=text):
            explain(model, X[0], point, X, masks)
    halving = make_pipeline(PerImageTransformer(lambda image: image[::2]), quick())
    with pytest.raises(ValueError, match="cannot be traced"):
        explain(halving.fit(X[1:], y[1:, ::2]), X[1], (1, 1), X[1:], y[1:, ::2])
