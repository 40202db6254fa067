"""Tiny scenes with known answers, and a segmenter that fits them quickly."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._pixel_model import Perceptron
from sklearn_sspn.features import _deep
from sklearn_sspn.features._internal import pool

COLOURS = np.array([[70, 110, 190], [80, 170, 80], [190, 90, 70]])
NAMES = {0: "sky", 1: "grass", 2: "barn"}
FARM = "Scene -> 0 Land [boundary=3]\nLand -> 1 2 [boundary=2]"
RAGGED = [(24, 32), (20, 28), (24, 20), (18, 32), (22, 22), (16, 30)]
SAME_HEIGHT = [(24, width) for width in (32, 28, 20, 30, 22, 26)]


def masks(shapes, seed=0):
    """Sky above grass, and a barn across the horizon."""
    rng, found = np.random.default_rng(seed), []
    for height, width in shapes:
        mask = np.zeros((height, width), int)
        mask[height // 2 + rng.integers(-2, 3) :] = 1
        top, left = height // 3, rng.integers(1, width // 2)
        mask[top : top + height // 2, left : left + width // 3] = 2
        found.append(mask)
    return found


def paint(mask, noise=10, seed=0, colours=COLOURS):
    colour = colours[mask]
    noisy = colour + np.random.default_rng(seed).normal(0, noise, colour.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def scenes(shapes=6, noise=10, seed=0):
    """Return stacked arrays for a number of images, or lists for a list of shapes."""
    y = masks([(24, 32)] * shapes if isinstance(shapes, int) else shapes, seed)
    X = [paint(mask, noise, [seed, i]) for i, mask in enumerate(y)]
    return (np.array(X), np.array(y)) if isinstance(shapes, int) else (X, y)


def guesses(mask, noise=0.8, seed=0):
    """Return another model's noisy probabilities of the three classes."""
    odds = np.exp(np.eye(3)[mask] + np.random.default_rng(seed).normal(0, noise, (*mask.shape, 3)))
    return odds / odds.sum(axis=-1, keepdims=True)


def quick(grammar="flat", **options):
    defaults = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False}
    return SSPNSegmenter(grammar, **defaults | {"random_state": 0} | options)


def given(grammar="flat", **options):
    return SSPNSegmenter(grammar, **{"classifier": "passthrough", "fit_weights": False} | options)


def random_network(n_features, n_hidden=20, n_classes=3, limit=np.inf):
    rng = np.random.default_rng(0)
    mean, scale = rng.normal(0, 0.1, n_features), rng.uniform(0.5, 2, n_features)
    shapes = (n_features, n_hidden), (n_hidden,), (n_hidden, n_classes), (n_classes,)
    layers = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in shapes]
    limits = np.full(n_features, -limit), np.full(n_features, limit)
    return Perceptron(*(array.astype(np.float32) for array in (mean, scale, *limits, *layers)))


def use_backbone(monkeypatch, size, change=lambda tokens: tokens):
    """Replace the network by one whose tokens are the mean colours of its patches.

    Returns a list of the arguments with which it is loaded.
    """
    asked = []
    backbone = SimpleNamespace(
        patch_size=size,
        n_layers=12,
        width=3,
        signature=np.ones(1),
        running=nullcontext,
        tokens=lambda planes, layers: change(
            pool(np.dstack([*planes] * len(layers)), (size, size))
        ),
    )
    monkeypatch.setattr(_deep, "load_backbone", lambda *given: asked.append(given) or backbone)
    monkeypatch.setattr(_deep, "one_torch_thread", nullcontext)
    monkeypatch.setattr(_deep, "describe_backbone", lambda _: (None, np.zeros(3), np.ones(3)))
    return asked


def agreement(first, second):
    """Return the share of pixels on which two collections of masks agree."""
    pairs = zip(first, second, strict=True)
    return np.concatenate([np.equal(a, b).ravel() for a, b in pairs]).mean()


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
