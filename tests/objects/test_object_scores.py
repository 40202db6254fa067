import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from sklearn_sspn import metrics
from sklearn_sspn.metrics import object_count_error, object_f1, panoptic_quality

TRUE = [[[1, 1, 1, 1, 2, 2, 0, 3, 3, 0]]]
FOUND = [[[9, 9, 9, 0, 4, 4, 0, 0, 0, 0]]]


def test_a_case_worked_by_hand():
    assert object_f1(TRUE, FOUND) == pytest.approx(4 / 5)
    assert object_f1(TRUE, FOUND, iou_threshold=0.8) == pytest.approx(2 / 5)
    assert panoptic_quality(TRUE, FOUND) == pytest.approx((3 / 4 + 1) / 2.5)
    assert object_count_error(TRUE, FOUND) == pytest.approx(1 / 3)


def test_an_object_cut_in_halves_matches_once():
    true, halves = [[[1, 1, 0, 2]]], [[[1, 2, 0, 0]]]
    assert object_f1(true, halves) == pytest.approx(2 / 4)
    assert panoptic_quality(true, halves) == 0


@pytest.mark.parametrize("threshold", [0.05, 0.15, 0.5])
def test_matches_are_those_of_a_dense_assignment(threshold):
    rng = np.random.default_rng(0)
    for _ in range(10):
        true = rng.integers(0, 7, (3, 4, 4))
        found = np.where(rng.random(true.shape) < 0.6, true, rng.integers(0, 9, true.shape))
        a, b = ([m == k for k in np.unique(m[m > 0])] for m in (true, found))
        good = np.array([[(p & q).sum() / (p | q).sum() >= threshold for q in b] for p in a])
        expected = 2 * good[linear_sum_assignment(good, maximize=True)].sum() / sum(good.shape)
        assert object_f1([true], [found * 10**9], iou_threshold=threshold) == expected


def test_unlabelled_pixels_are_no_errors():
    true = [[[1, 1, 255, 255, 255, 255, 255, 0, 0, 2]]]
    assert object_f1(true, [[[1, 1, 1, 1, 1, 2, 2, 2, 0, 3]]], ignore_label=255) == 1
    assert object_f1(true, [[[1, 1, 0, 0, 0, 0, 2, 2, 2, 3]]], ignore_label=255) == 4 / 5


def test_binary_masks_give_their_connected_regions():
    binary, ids = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]]), [[[1, 0, 0, 2], [0, 1, 0, 0]]]
    assert object_f1(binary, ids) == object_f1(binary, binary) == object_f1(ids, binary > 0) == 1


def test_images_are_pooled_and_weighted():
    true, found = [[[1, 2, 3]], [[0, 0, 0]]], [[[1, 2, 3]], [[1, 0, 0]]]
    assert object_f1(true, found) == 6 / 7
    assert object_f1(true, found, sample_weight=[1, 6]) == 0.5
    assert object_count_error(true, found, sample_weight=[3, 1]) == 0.25
    assert object_f1(true[1:], true[1:]) == panoptic_quality(true[1:], true[1:]) == 1


def test_a_quarter_of_a_million_objects_need_no_dense_table():
    ids = np.arange(1, 250_001).reshape(1, 500, 500)
    assert object_f1(ids, ids[:, ::-1]) == 1


def test_scorers_are_greater_when_better():
    class Model:
        ignore_label = 3

        def predict(self, X):
            return X

    assert metrics.object_f1_scorer(Model(), FOUND, TRUE) == 1
    assert metrics.panoptic_quality_scorer(Model(), FOUND, TRUE) == 7 / 8
    assert metrics.object_count_error_scorer(Model(), np.zeros((1, 1, 10)), TRUE) == -1


@pytest.mark.parametrize(
    ("true", "options", "message"),
    [
        ([[[1, 2, 3]]], {}, r"shape \(1, 3\), but its prediction has shape \(1, 2\)"),
        ([[[1, -2]]], {}, "holds -2.*ignore_label"),
        ([[[1, 0.5]]], {}, "whole numbers"),
        ([[["a", "b"]]], {}, "a number per object"),
        ([[[-1, -1]]], {}, "nothing to score"),
        ([[[1, 2]]], {"iou_threshold": 50}, "at most 1"),
    ],
)
def test_bad_input_is_named(true, options, message):
    with pytest.raises(ValueError, match=message):
        object_f1(true, [[[1, 2]]], **options)
