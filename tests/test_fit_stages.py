"""Slow work is done once, and can be interrupted."""

import signal

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._estimator import _stages
from sklearn_sspn._pixel_model import _training
from tests.features.painting import scenes

X, Y = scenes(4)
CALLS = []


def counted(image):
    CALLS.append(image.shape)
    return image


@pytest.fixture
def fits(monkeypatch):
    CALLS.clear()
    seen, fit = [], GaussianNB.fit
    monkeypatch.setattr(GaussianNB, "fit", lambda self, *xy: seen.append(1) or fit(self, *xy))
    return seen


def test_a_fit_computes_the_features_of_an_image_once(fits):
    SSPNSegmenter(features=counted, random_state=0).fit(X, Y)
    assert len(CALLS) == len(X)


def test_new_masks_reuse_the_features(fits, tmp_path):
    model = SSPNSegmenter("flat", features=counted, classifier=GaussianNB(), memory=tmp_path)
    fewer = np.where(np.arange(Y.shape[-1]) % 2, Y, -1)
    before = model.fit(X, fewer).predict_proba(X)
    CALLS.clear()
    model.fit(X, Y)
    assert not CALLS
    assert not np.array_equal(model.predict_proba(X), before)


def test_another_grammar_reuses_the_classifier_but_an_upgrade_does_not(fits, tmp_path, monkeypatch):
    options = {"classifier": GaussianNB(), "memory": tmp_path, "random_state": 0}
    model = SSPNSegmenter("flat", features=counted, **options).fit(X, Y)
    n_fits = len(fits)
    model.set_params(grammar="auto").fit(X, Y)
    assert len(fits) == n_fits
    monkeypatch.setattr(_stages, "code_version", lambda: "another")
    model.fit(X, Y)
    assert len(fits) == 2 * n_fits


def test_ctrl_c_ends_the_training_of_the_network(monkeypatch):
    backprop = _training._backprop
    monkeypatch.setattr(
        _training, "_backprop", lambda *a: signal.raise_signal(signal.SIGINT) or backprop(*a)
    )
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = SSPNSegmenter(features="raw")
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, Y)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not hasattr(model, "classes_")
