"""What the sampled pixels are drawn from."""

import numpy as np

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._pixel_model import Context, _sampling
from tests.pixel_model.test_classifiers import blobs, noisy


def draws(monkeypatch, X, y, **parameters):
    """Return each sampler that a fit uses, with its sample."""
    draw, seen = _sampling.Sampler.draw, []

    def record(sampler, data, title):
        seen.append((sampler, draw(sampler, data, title)))
        return seen[-1][-1]

    monkeypatch.setattr(_sampling.Sampler, "draw", record)
    SSPNSegmenter("flat", fit_weights=False, random_state=0, **parameters).fit(X, y)
    return seen


def test_context_comes_from_the_network_that_did_not_see_the_image(monkeypatch):
    # The classes are dark and bright in fold 1, and the reverse in the others. So a network that
    # did not see that fold is wrong about most of it, and one that did is undecided.
    monkeypatch.setattr("sklearn_sspn._pixel_model._data._deal", lambda *_: [0, 1, 2] * 2)
    y = blobs(6, (24, 24))
    X = noisy(np.where((np.arange(6) % 3 == 1)[:, None, None], 1 - y, y), 0.05)
    layer, used = Context.layer, []
    monkeypatch.setattr(Context, "layer", lambda *given: used.append(given[0]) or layer(*given))
    sampler, pixels = draws(monkeypatch, X, y, features="raw")[-1]
    assert list(map(id, used[:6])) == list(map(id, sampler.contexts * 2))
    # The first features of the context are the roots of the probabilities in the pixel's block.
    roots = (pixels.rows * pixels.scale + pixels.mean)[:, pixels.kinds == "context"]
    of_truth = roots[np.arange(len(roots)), pixels.targets] ** 2
    assert of_truth[pixels.folds == 1].mean() < 0.42


def test_augmented_copies_differ_in_exposure(monkeypatch):
    # Each image has two values, which mirroring, turning and zooming would keep.
    y = blobs(4, (24, 24))
    X = y + np.array([0.0, 0.2, 0.4, 0.6])[:, None, None]
    sampler, pixels = draws(monkeypatch, X, y, normalize=None)[0]
    brightness = pixels.rows[pixels.targets == 0, 0]
    assert sampler.n_views > 1
    assert len(np.unique(brightness)) == len(X) * sampler.n_views


def test_the_sample_is_capped_in_bytes(monkeypatch):
    y = blobs(4, (40, 40))
    X = noisy(np.repeat(y[..., None], 40, axis=-1), 0.3)
    options = {"channel_axis": -1, "normalize": None, "augment": False}
    limit = draws(monkeypatch, X, y, **options)[0][1].rows.nbytes // 5
    monkeypatch.setattr(_sampling, "_MOST_BYTES", limit)
    assert 0.5 * limit < draws(monkeypatch, X, y, **options)[0][1].rows.nbytes < 1.3 * limit
