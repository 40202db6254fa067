import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.features import PerImageTransformer


def squares(n, shape=(24, 32), seed=0):
    """A red and a blue square on grey, at random heights."""
    rng, y = np.random.default_rng(seed), np.zeros((n, *shape), int)
    for mask in y:
        for label, left in (1, 3), (2, 19):
            top = rng.integers(2, shape[-2] - 12)
            mask[..., top : top + 10, left : left + 10] = label
    colours = np.array([[0.5, 0.5, 0.5], [0.9, 0.2, 0.2], [0.2, 0.2, 0.9]])
    return (colours[y] + rng.normal(0, 0.1, (*y.shape, 3))).astype(np.float32), y


def quick(grammar="flat", **options):
    defaults = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False}
    return SSPNSegmenter(grammar, random_state=0, **defaults | options)


def darken(image):
    return image / 2


@pytest.fixture(
    scope="session", params=["network", "pipeline", "volume", "gaps", "strings", "passthrough"]
)
def case(request):
    """A fitted model of each kind, with its images and masks."""
    X, y = squares(4, (3, 24, 32) if request.param == "volume" else (24, 32))
    model = quick()
    if request.param == "network":
        model = quick(features="filters", classifier=None, augment=False, normalize=None)
    elif request.param == "pipeline":
        model = make_pipeline(PerImageTransformer(darken), model)
    elif request.param == "gaps":
        X[:, :, 14:17], model = np.nan, quick(nodata=np.nan)
    elif request.param == "strings":
        X, y = list(X), list(np.array(["ground", "red", "blue"])[y])
    elif request.param == "passthrough":
        X, model = (0.1 + 0.7 * np.eye(3)[y]).astype(np.float32), quick(classifier="passthrough")
    return model.fit(X, y), X, y
