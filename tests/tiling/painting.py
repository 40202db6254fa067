"""Small scenes whose channels are the classes' probabilities, and models that take them so."""

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from sklearn_sspn import SSPNSegmenter


def probabilities(labels, n_classes, certainty=3.0, noise=1.0):
    logits = certainty * np.eye(n_classes)[labels]
    logits += np.random.default_rng(0).normal(0, noise, logits.shape)
    return softmax(logits, axis=-1).astype(np.float32)


def patches(shape, n_classes, width=5):
    noise = np.random.default_rng(1).normal(size=(*shape, n_classes))
    return ndimage.gaussian_filter(noise, (*[width] * len(shape), 0)).argmax(axis=-1)


def parser(grammar, n_classes, n_axes=2, **parameters):
    """Return a fitted segmenter that only parses."""
    y = np.broadcast_to(np.arange(n_classes).repeat(8), (*[8] * (n_axes - 1), 8 * n_classes))
    X = np.moveaxis(probabilities(y, n_classes), -1, parameters.get("channel_axis", -1))
    model = SSPNSegmenter(grammar, classifier="passthrough", fit_weights=False, **parameters)
    return model.fit([X], [y])


def in_windows(model, image, shape=None, window=64, **options):
    out = np.full(shape or image.shape[:-1], -9, np.int16)
    return model.predict_into(image, out, window=window, **options)
