import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import sklearn.metrics
import tifffile

from sklearn_sspn import metrics

TRUE = [[[3, 3, 3, 7], [7, 7, -1, -1]], [[3, 9]]]
PREDICTED = [[[3, 3, 7, 7], [7, 5, 8, 3]], [[3, 3]]]
METRICS = [metrics.pixel_accuracy, metrics.mean_class_accuracy, metrics.mean_iou]


def test_a_hand_worked_case():
    matrix, labels = metrics.pixel_confusion_matrix(TRUE, PREDICTED)
    assert labels == [3, 5, 7, 9]
    assert matrix.tolist() == [[3, 0, 1, 0], [0, 0, 0, 0], [0, 1, 2, 0], [1, 0, 0, 0]]
    expected = [5 / 8, (3 / 4 + 2 / 3 + 0) / 3, (3 / 5 + 2 / 4 + 0) / 3]
    assert [metric(TRUE, PREDICTED) for metric in METRICS] == pytest.approx(expected)


def test_a_class_only_in_images_of_no_weight_is_left_out():
    found = [metric(TRUE, PREDICTED, sample_weight=[2, 0]) for metric in METRICS]
    assert found == pytest.approx([4 / 6, 2 / 3, (2 / 3 + 2 / 4) / 2])


def test_predicting_the_ignored_label_is_wrong():
    assert metrics.pixel_accuracy([[[0, 1, 255]]], [[[0, 255, 255]]], ignore_label=255) == 0.5


def test_labels_of_different_types_compare_by_value():
    assert metrics.mean_iou([[[True, False]]], np.array([[[1.0, 0.0]]])) == 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("names", [[1001, 0, -7, 3, 255], list("edcba")], ids=["numbers", "text"])
def test_against_scikit_learn(names, seed):
    rng, names = np.random.default_rng(seed), np.array(names)
    shapes = [rng.integers(1, 6, 2 + seed % 2) for _ in range(4)]
    true, predicted = ([rng.choice(own, shape) for shape in shapes] for own in (names[1:], names))
    weights = rng.random(4)
    options = {"ignore_label": names[3:].tolist(), "sample_weight": weights}

    a, b = (np.concatenate([mask.ravel() for mask in masks]) for masks in (true, predicted))
    kept = ~np.isin(a, names[3:])
    a, b, w = a[kept], b[kept], np.repeat(weights, [mask.size for mask in true])[kept]
    matrix, labels = metrics.pixel_confusion_matrix(true, predicted, **options)
    assert labels == sorted({*a, *b})
    np.testing.assert_allclose(matrix, sklearn.metrics.confusion_matrix(a, b, sample_weight=w))
    macro = {"labels": np.unique(a), "average": "macro", "sample_weight": w}
    expected = [
        sklearn.metrics.accuracy_score(a, b, sample_weight=w),
        sklearn.metrics.recall_score(a, b, **macro),
        sklearn.metrics.jaccard_score(a, b, **macro),
    ]
    assert [metric(true, predicted, **options) for metric in METRICS] == pytest.approx(expected)


def test_an_image_with_nothing_labelled_adds_nothing():
    assert metrics.pixel_accuracy([[[-1, -1]], [[1, 2]]], [[[5, 5]], [[1, 1]]]) == 0.5


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        (TRUE, PREDICTED[:1], "2 items.* 1"),
        (TRUE, PREDICTED[::-1], r"Mask 0 has shape \(2, 4\).*\(1, 2\)"),
        (TRUE[0], PREDICTED[0], "wrap a single mask"),
        ([[[-1]]], [[[0]]], "nothing to score"),
        ([[["1"]]], [[[1]]], "one kind of label"),
        ([[[1]], [["a"]]], [[[1]], [["a"]]], "one kind of label"),
        ([[[1]]], [[[0.7]]], "Prediction 0 holds 0.7"),
        ([[np.arange(40_000)]], [[np.arange(40_000)]], "40,000 labels"),
        ([], [], "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(true, predicted, message):
    with pytest.raises(ValueError, match=message):
        metrics.pixel_accuracy(true, predicted)


@pytest.mark.parametrize("metric", METRICS)
def test_scorers(metric):
    name = f"{metric.__name__}_scorer"
    scorer = pickle.loads(pickle.dumps(getattr(metrics, name)))
    assert repr(scorer) == name
    model = SimpleNamespace(predict=lambda X: PREDICTED)
    assert scorer(model, None, TRUE) == metric(TRUE, PREDICTED)
    model.estimator = SimpleNamespace(ignore_label=[-1, 7])
    expected = metric(TRUE, PREDICTED, ignore_label=[-1, 7], sample_weight=[1, 3])
    assert scorer(model, None, TRUE, sample_weight=[1, 3]) == expected


def test_region_count_error_joins_diagonals_and_leaves_out_ignored_pixels():
    truth = [["a", "b", "a", "?"], ["b", "a", "a", "?"]]
    guess = [["a", "b", "a", "c"], ["a", "a", "c", "b"]]
    # Only the speck of c counts: the true b is one region, and the last column is ignored.
    assert metrics.region_count_error([truth], [guess], ignore_label="?") == 1
    options = {"ignore_label": "?", "sample_weight": [1, 3]}
    assert metrics.region_count_error([truth, truth], [guess, truth], **options) == 0.25


def test_the_region_scorer_is_greatest_for_the_least_error():
    class Speckled:
        def predict(self, X):
            return [[[0, 1, 0, 1]]]

    assert metrics.region_count_error_scorer(Speckled(), None, [[[0, 0, 0, 1]]]) == -2


def test_dice_is_taken_for_each_image_and_class():
    scores = metrics.dice_score(TRUE, PREDICTED, average=None)
    np.testing.assert_allclose(scores, [[4 / 5, 4 / 6, np.nan], [2 / 3, np.nan, 0]])
    assert metrics.dice_score(TRUE, PREDICTED) == pytest.approx((11 / 15 + 4 / 6 + 0) / 3)
    weighted = metrics.dice_score(TRUE, PREDICTED, labels=3, sample_weight=[3, 1])
    assert weighted == pytest.approx((3 * 4 / 5 + 2 / 3) / 4)
    assert metrics.dice_score([[[0, 0, 1]]], [[[0, 1, 1]]]) == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="only background"):
        metrics.dice_score([[[0, 0]]], [[[0, 1]]])


def test_concentric_balls_are_their_radii_apart():
    spacing = np.array([1, 0.4, 0.25])
    radius = np.linalg.norm(np.moveaxis(np.indices((25, 61, 97)), 0, -1) * spacing - 12, axis=-1)
    masks = [radius < 11], [radius < 7]
    assert metrics.surface_distance(*masks, spacing=spacing) == pytest.approx(4, abs=0.5)
    assert metrics.dice_score(*masks) == pytest.approx(2 * 7**3 / (7**3 + 11**3), rel=0.02)


def test_surface_distances_by_hand():
    true, moved = np.zeros((2, 30, 40), int)
    true[5:15, 5:15], moved[8:18, 5:15] = 1, 1
    assert metrics.surface_distance([true], [moved], spacing=(2, 0.5)) == 6
    speck = true.copy()
    speck[10, 34] = 1
    for masks in ([true], [speck]), ([speck], [true]):
        assert metrics.surface_distance(*masks, spacing=(2, 0.5)) == 0
        assert metrics.surface_distance(*masks, spacing=(2, 0.5), percentile=100) == 10
    each = metrics.surface_distance(
        [true, true, 0 * true],
        [moved, 0 * true, 0 * true],
        spacing=[(3, 1)] + [(1, 1)] * 2,
        average=None,
    )
    np.testing.assert_array_equal(each[:, 0], [9, 50, np.nan])


def test_surface_distances_are_in_the_units_of_the_files(tmp_path):
    true, moved = np.zeros((2, 9, 9), np.uint8)
    true[1:3, 1:3], moved[4:6, 1:3] = 1, 1
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, true, imagej=True, resolution=(1, 4), metadata={"unit": "um"})
    assert metrics.surface_distance([path], [moved]) == 0.75
    model = SimpleNamespace(predict=lambda X: [moved], ignore_label=-1, spacing=None)
    assert metrics.surface_distance_scorer(model, [path], [true]) == -0.75
    model.spacing = (2, 1)
    assert metrics.surface_distance_scorer(model, [path], [true]) == -6
    assert metrics.dice_score_scorer(model, [path], [moved]) == 1
    with pytest.raises(ValueError, match=r"different units \(pixels, µm\)"):
        metrics.surface_distance([path, true], [moved, moved])


def test_pixels_without_data_count_against_no_prediction():
    true = np.array([[0, 1, 1, 1, 0, 1]])
    predicted = np.ma.masked_array(true, [[0, 0, 0, 1, 0, 1]])
    assert metrics.mean_iou([true], [predicted]) == metrics.dice_score([true], [predicted]) == 1
    assert metrics.surface_distance([true], [predicted]) == 0
    assert metrics.region_count_error([true], [predicted]) == 0
