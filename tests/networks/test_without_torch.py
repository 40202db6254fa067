"""What must hold whether or not torch is installed."""

import subprocess
import sys

import numpy as np
import pytest

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.networks import UNet
from tests.pixel_model.test_classifiers import blobs, noisy

Y = blobs(3, (16, 16))
X = noisy(Y, 0.1)


def test_importing_loads_no_torch():
    code = "import sys, sklearn_sspn.networks, sklearn_sspn.io; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="'deep' extra"):
        SSPNSegmenter(classifier=UNet()).fit(X, Y)


@pytest.mark.parametrize(
    ("classifier", "spurious", "message"),
    [
        (None, Y, r"spurious needs classifier=UNet\(\)"),
        (UNet(), Y[:2], "y has 3 items"),
        (UNet(), [None, Y[1, :8], None], r"Spurious mask 1 has shape \(8, 16\)"),
        (UNet(), np.full(Y.shape, "pen"), "holds text"),
        (UNet(), "marks", "spurious must be a list"),
    ],
)
def test_bad_marks_are_refused(classifier, spurious, message):
    with pytest.raises(ValueError, match=message):
        SSPNSegmenter(classifier=classifier).fit(X, Y, spurious=spurious)
