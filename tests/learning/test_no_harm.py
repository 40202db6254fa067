"""The estimator's default grammar keeps what its classifier finds."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter, infer_sspn
from sklearn_sspn.learning import _held_out, _masks, fit_weights, learn_grammar
from sklearn_sspn.metrics import mean_iou, region_count_error

COLOURS = np.array([[30, 30, 30], [220, 30, 30], [30, 220, 30], [30, 30, 220], [220, 220, 30]])


def far_apart(rng, n_images, side):
    """Put a square of each class near a corner of its own. Some are small, and some are rare."""
    masks = np.zeros((n_images, side, side), int)
    for k in range(1, 5):
        chance, size = rng.choice([0.15, 0.6, 1]), rng.choice([4, side // 8, side // 4])
        shown = rng.random(n_images) < chance
        shown[rng.integers(n_images)] = True
        for mask in (masks[i] for i in np.flatnonzero(shown)):
            top, left = rng.integers(1, side // 8, 2) + np.array(divmod(k - 1, 2)) * side * 5 // 8
            mask[top : top + size, left : left + size] = k
    return COLOURS[masks] + rng.normal(0, rng.choice([3, 40]), (*masks.shape, 3)), masks


@pytest.mark.parametrize("seed", range(12))
def test_no_class_is_erased_from_a_training_image(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y = far_apart(rng, n_images=seed + 1, side=48 + 16 * (seed % 3))
    if seed % 3 == 2:  # as if these images were huge, so that grammars are tried on windows
        for module in (_held_out, _masks):
            monkeypatch.setattr(module, "LARGEST_WHOLE", 2000)
        monkeypatch.setattr(_held_out, "_WINDOWS", (1000, 1e5))
    model = SSPNSegmenter(random_state=seed).fit(X, y)
    alone = model.classes_[model.predict_proba(X).argmax(axis=-1)]
    n_found = 0
    for truth, guess, parsed in zip(y, alone, model.predict(X), strict=True):
        for k in np.unique(truth):
            if (guess[truth == k] == k).mean() > 0.5:
                n_found += 1
                assert (parsed[truth == k] == k).mean() > 0.25, (k, str(model.grammar_))
    assert n_found > len(X)


def test_specks_go_and_cracks_stay():
    rng = np.random.default_rng(0)
    y = np.zeros((10, 48, 48), int)
    for mask in y:
        mask[:, rng.integers(4, 20)] = mask[rng.integers(4, 44)] = 1
        mask[10:30, 28:44] = 2
    X = rng.normal(np.array([[0, 0], [3.5, 0], [0, 3]])[y])
    model = SSPNSegmenter(features="raw", classifier=GaussianNB(), random_state=0).fit(X[:6], y[:6])
    alone, parsed = model.predict_proba(X[6:]).argmax(axis=-1), model.predict(X[6:])
    assert mean_iou(y[6:], parsed) > mean_iou(y[6:], alone)
    assert region_count_error(y[6:], parsed) < 0.4 * region_count_error(y[6:], alone)


def test_no_smoothing_is_chosen_where_any_would_do_harm():
    masks = np.random.default_rng(0).integers(2, size=(4, 16, 16))
    grammar = learn_grammar(0.001 * (masks[..., None] != np.arange(2)), masks)
    assert [p.boundary or p.cost for p in grammar.productions] == [0, 0, 0]


def test_the_held_out_images_are_bounded_for_many_classes_and_for_huge_images():
    def plan(shape, n_images, n_classes):
        summary = _masks.MaskSummary(shape, np.ones(n_classes), [])
        masks = _masks.MaskStatistics(dict.fromkeys(range(n_images), summary))
        return _held_out.HeldOutSample.choose(masks, (), (1, 1), seed=0)

    small = plan((240, 320), 8, 8)
    assert (small.images, small.n_windows) == (list(range(8)), 0)
    assert len(plan((20, 20), 39, 1000).images) == 1
    huge = plan((20_000, 20_000), 50, 3)
    assert 1e6 < len(huge.images) * huge.n_windows * huge.window_size < 3e6


def parsed_with_fitted_weights(costs, masks):
    grammar = fit_weights(costs, masks, "S -> 0 1")
    return np.array([infer_sspn(image, grammar).labels for image in costs])


def test_a_small_gain_does_not_pay_for_erasing_a_class_from_an_image():
    # Smoothing would remove a false speck from seven images, and the only object from the eighth.
    masks = np.zeros((8, 24, 24), int)
    masks[1:, 2:12, 2:12] = masks[0, 18:20, 18:20] = 1
    looks = masks.copy()
    looks[:, 18:20, 18:20] = 1
    costs = 2.0 * (looks[..., None] != np.arange(2))
    np.testing.assert_array_equal(parsed_with_fitted_weights(costs, masks)[0], masks[0])


def test_fewer_specks_do_not_pay_for_a_lower_iou_than_the_classifiers():
    # Smoothing would remove eight false specks, and with them a longer, fainter and true tail.
    masks = np.zeros((8, 48, 48), int)
    masks[:, 2:22, 2:22] = masks[:, 12, 22:46] = 1
    costs = 4.0 * (masks[..., None] != np.arange(2))
    costs[:, 12, 22:46] = [0.23, 0]
    costs[:, 40, 4:44:5] = [1.5, 0]
    parsed = parsed_with_fitted_weights(costs, masks)
    assert mean_iou(masks, parsed) >= mean_iou(masks, costs.argmin(axis=-1))


def test_a_class_that_only_the_final_classifier_learns_is_not_erased():
    # One mask has class 2, so its held-out costs know nothing of it. The noise calls for smoothing.
    masks = np.kron([[[0, 1]]], np.ones((8, 24, 12), int))
    masks[0, 4:7, 4:7] = 2
    final = 3.0 * (masks[..., None] != np.arange(3))
    held_out = final.copy()
    held_out[0, 4:7, 4:7] = [0, 3, 14]
    held_out[1, 14:18, 4:8] = [3, 0, 3]
    grammar = fit_weights(held_out, masks, "S -> 0 1 2")
    np.testing.assert_array_equal(infer_sspn(final[0], grammar).labels, masks[0])


def test_smoothing_spares_a_structure_that_the_classifier_barely_finds():
    """Noise in the other images calls for more smoothing than the last one's square survives."""
    rng, y = np.random.default_rng(0), np.zeros((6, 64, 64), int)
    y[:5, 10:50, 10:50] = y[5, 26:38, 26:38] = 1
    blobs = ndimage.gaussian_filter(rng.normal(size=y.shape), (0, 1.5, 1.5))
    odds = 2.0 * (2 * y - 1) + 1.6 * blobs / blobs.std()
    odds[5] = np.where(y[5], 0.5, -3) + rng.normal(size=(64, 64)) * 2
    costs = np.stack([odds, -odds], axis=-1) / 2
    assert 0.1 < mean_iou(y[5:], costs[5:].argmin(axis=-1)) * 2 - 0.9 < 0.5
    grammar = fit_weights(costs, y, "S -> 0 1 [cost=0]")
    assert infer_sspn(costs[5], grammar).labels[y[5] == 1].mean() > 0.1
