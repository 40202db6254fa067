import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import Grammar, GrammarError, infer_sspn
from sklearn_sspn.learning import fit_weights
from sklearn_sspn.metrics import mean_iou, pixel_accuracy

BIASED = "S -> A B\nA -> 0\nB -> 1"


def noisy_halves(n_images, seed=0):
    masks = np.kron([[[0, 1]]], np.ones((n_images, 20, 12), int))
    noise = np.random.default_rng(seed).normal(size=(*masks.shape, 2))
    return noise - np.eye(2)[masks], masks


def labels(costs, grammar):
    return [infer_sspn(c, grammar).labels for c in costs]


def test_noise_calls_for_smoothing():
    grammar = fit_weights(*noisy_halves(8), "S -> 0 1")
    costs, masks = noisy_halves(4, seed=1)
    assert (
        pixel_accuracy(masks, labels(costs, grammar))
        > 0.95
        > 0.8
        > pixel_accuracy(masks, costs.argmin(-1))
    )


@pytest.mark.parametrize("n_images", [1, 10])
def test_thin_lines_survive(n_images):
    masks = np.zeros((n_images, 40, 40), int)
    masks[:, 4::8] = 1
    costs = 0.6 * (masks[..., None] != np.arange(2))
    grammar = fit_weights(costs, masks, "S -> 0 1")
    np.testing.assert_array_equal(labels(costs, grammar), masks)


def test_scribbles_do_not_call_for_extreme_smoothing():
    masks = np.kron([[[0, 1]]], np.ones((1, 64, 32), int))
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(1, 64, 64, 2)), (0, 2, 2, 0)
    )
    strokes = np.where(np.arange(64) % 32 == 16, masks, -1)
    grammar = fit_weights(4 * noise / noise.std() - 4 * np.eye(2)[masks], strokes, BIASED)
    assert 0.5 <= grammar.productions[0].boundary <= 2


def test_many_scribbled_images_allow_more_smoothing_than_one():
    masks = np.kron([[[0, 1]]], np.ones((70, 12, 12), int))
    strokes = np.where(np.arange(24) % 12 == 6, masks, -1)
    costs = 4.0 * (masks[..., None] != np.arange(2))
    costs[:, 5:8, 5:8] = [2.2, 0]  # it takes a boundary of 1.65 to remove this patch
    one, many = (fit_weights(costs[:n], strokes[:n], "S -> 0 1") for n in (1, 70))
    assert one.productions[0].boundary < 1.65 < many.productions[0].boundary


def test_written_weights_are_kept_and_bound_the_others():
    costs, masks = noisy_halves(8)
    costs = np.concatenate([costs, np.full_like(costs[..., :1], 9)], axis=-1)
    top, inner = fit_weights(
        costs, masks, "S -> 2 A [boundary=0.123456]\nA -> 0 1 [cost=0.5]"
    ).productions
    assert (top.boundary, inner.cost) == (0.123456, 0.5)
    assert inner.boundary <= top.boundary
    top, inner = fit_weights(costs, masks, "S -> 2 A\nA -> 0 1 [boundary=500]").productions
    assert top.boundary >= inner.boundary == 500


def test_the_objective_decides_the_bias_of_a_rare_class():
    # The costs are calibrated for accuracy, which hardly ever predicts the rare class.
    rng = np.random.default_rng(0)
    masks = (rng.random((30, 20, 20)) < 0.1).astype(int)
    evidence = rng.normal(masks, 1.0) - 0.5 + np.log(0.1 / 0.9)
    costs = np.stack([np.zeros_like(evidence), -evidence], axis=-1)
    text = BIASED.replace("B\n", "B [boundary=0]\n", 1)
    scores = {}
    for objective in ("accuracy", "mean_iou"):
        predicted = labels(
            costs[20:], fit_weights(costs[:20], masks[:20], text, objective=objective)
        )
        scores[objective] = pixel_accuracy(masks[20:], predicted), mean_iou(masks[20:], predicted)
    assert scores["mean_iou"][1] > scores["accuracy"][1] + 0.02
    assert scores["accuracy"][0] > scores["mean_iou"][0]


def test_sample_weight_ignored_labels_and_workers():
    costs, masks = noisy_halves(10)
    expected = fit_weights(costs[:8], masks[:8], BIASED)
    masks[8], masks[9] = 1 - masks[8], 255
    weights = [1] * 8 + [0, 1]
    assert (
        fit_weights(costs, masks, BIASED, sample_weight=weights, ignore_label=255, n_jobs=2)
        == expected
    )


def test_bad_input_is_explained():
    costs, masks = noisy_halves(2)
    with pytest.raises(ValueError, match=r"image 0 have shape \(20, 24, 2\).*\(24, 20\)"):
        fit_weights(costs, masks.transpose(0, 2, 1), BIASED)
    with pytest.raises(ValueError, match=r"labels \[5\], which are not among"):
        fit_weights(costs, 5 * masks, BIASED)
    with pytest.raises(GrammarError, match="cannot produce the class 1"):
        fit_weights(costs, masks, Grammar.from_text("S -> 0"))
    with pytest.raises(ValueError, match="objective='dice'"):
        fit_weights(costs, masks, BIASED, objective="dice")
    with pytest.raises(ValueError, match="images has 1 items"):
        fit_weights(costs, masks, BIASED, images=costs[:1])


@pytest.mark.parametrize(("n_with_specks", "is_charged"), [(1, False), (8, True)])
def test_a_gain_within_the_noise_between_images_is_rejected(n_with_specks, is_charged):
    # A charge per object removes eight specks in all, which lie in one image or in every image.
    masks = np.zeros((8, 20, 40), int)
    masks[:, 2:12, 2:12] = 1
    looks = masks.copy()
    for k in range(8):
        looks[k % n_with_specks, 15:17, 4 * k : 4 * k + 2] = 1
    costs = 4.0 * (looks[..., None] != np.arange(2))
    grammar = fit_weights(costs, masks, "S -> 0 1+ [boundary=0]")
    assert (grammar.productions[0].each > 0) == is_charged
