import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_sspn.inspection import review_masks
from sklearn_sspn.inspection._masks import _PENALTY, PixelSample, Student
from tests.inspection.conftest import quick, squares


def rows(rng, n=200):
    targets = rng.integers(3, size=n)
    inputs = np.c_[rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[targets], np.ones(n)]
    return PixelSample(inputs, targets, rng.integers(4, size=n), rng.uniform(1, 5, n))


@pytest.mark.parametrize("seed", range(3))
def test_the_hypergradient_equals_finite_differences(seed):
    rng = np.random.default_rng(seed)
    taught, held_out, weights = rows(rng), rows(rng), rng.uniform(0.2, 1, 4)

    def loss(weights):
        student = Student(taught, held_out, 3)
        student.fit(weights, 1e-20)
        return student.held_out_loss()[0]

    expected = [(loss(weights + step) - loss(weights - step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    found = Student(taught, held_out, 3).hypergradient(weights, 1e-20)[1]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
    assert np.abs(found).max() > 1e-3


def test_the_student_is_a_logistic_regression():
    taught = rows(np.random.default_rng(0))
    student, weights = Student(taught, taught, 3), np.array([1, 0.1, 0.5, 1])
    student.fit(weights, 1e-20)
    other = LogisticRegression(C=1 / _PENALTY, fit_intercept=False, tol=1e-10)
    other.fit(taught.inputs, taught.targets == 1, student._mass(weights))
    np.testing.assert_allclose(student.theta[:, 1], other.coef_[0], rtol=1e-3)


def test_spoilt_masks_get_low_weights_and_their_faults_are_mapped():
    X, truth = squares(12)
    y = truth.copy()
    y[3], y[7] = np.array([0, 2, 1])[y[3]], np.where(y[7] == 2, 0, y[7])
    y[5], y[9, :4] = -1, -1
    model = quick().fit(X, y)
    found = review_masks(model, X, y)
    assert found.order[:2].tolist() == [3, 7]
    assert found.weights[[3, 7]].max() < 0.5 < 0.8 < np.delete(found.weights, [3, 7]).min()
    assert np.isnan(found.losses).nonzero()[0].tolist() == [5]
    is_wrong = (y != truth) & (y >= 0)
    assert found.disagreement[is_wrong].mean() > 0.7
    assert found.disagreement[~is_wrong].mean() < 0.02
    assert not found.disagreement[y < 0].any()
    assert (found.predictions[3] == truth[3]).mean() > 0.95
    before = model.predict_proba(X)[truth == 1][:, 1].mean()
    assert model.fit(X, y, found.weights).predict_proba(X)[truth == 1][:, 1].mean() > before


def test_every_kind_of_model_can_review(case):
    model, X, y = case
    found = review_masks(model, X, y, groups=[0, 0, 1, 1])
    assert found.weights.max() == 1
    assert found.weights.min() > 0.5
    assert (found.predictions[1] == y[1]).mean() > 0.85
    assert found.disagreement[1].shape == y[1].shape


def test_too_few_masks_are_refused():
    X, y = squares(3)
    y[0] = -1
    with pytest.raises(ValueError, match="at least 3 with labels; got 2"):
        review_masks(quick().fit(X, y), X, y)
