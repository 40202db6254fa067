"""Pixels without data, from ``fit`` to ``predict``."""

import numpy as np
import pytest

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes

X, Y = make_scenes(5, shape=(28, 36), random_state=0)
X = X.astype(np.float32) + 1
GAPS = np.zeros(Y.shape, bool)
GAPS[:, :9, :12] = GAPS[::2, 15:18, 20:] = True


def results(images, **options):
    model = SSPNSegmenter(random_state=0, **options).fit(images[:4], Y[:4])
    probabilities = np.stack(list(model.predict_proba(images)))
    return model.grammar_, np.ma.stack(list(model.predict(images))), probabilities


def filled(value):
    return np.where(GAPS[..., None], np.float32(value), X)


@pytest.fixture(scope="module")
def with_zeros():
    return results(filled(0), nodata=0)


@pytest.mark.parametrize("value", [-9999, np.nan])
def test_the_value_that_marks_no_data_changes_nothing(with_zeros, value):
    grammar, labels, probabilities = results(filled(value), nodata=value)
    assert grammar == with_zeros[0]
    np.testing.assert_array_equal(labels.mask, GAPS)
    np.testing.assert_array_equal(labels[~GAPS], with_zeros[1][~GAPS])
    np.testing.assert_array_equal(probabilities[~GAPS], with_zeros[2][~GAPS])
    assert (labels == Y).mean() > 0.7


def test_a_blanked_mark_that_tells_the_class_leaves_no_trace(with_zeros):
    marks = np.where(GAPS, 40 * Y.max(axis=(1, 2), keepdims=True) + Y, 0)[..., None]
    marked = np.ma.array(filled(0) + marks, mask=np.repeat(GAPS[..., None], 3, -1), dtype="f4")
    grammar, labels, probabilities = results(marked)
    assert grammar == with_zeros[0]
    np.testing.assert_array_equal(labels[~GAPS], with_zeros[1][~GAPS])
    np.testing.assert_array_equal(probabilities[~GAPS], with_zeros[2][~GAPS])
