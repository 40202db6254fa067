from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter


@pytest.fixture(autouse=True)
def _headless():
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.fixture
def stripes():
    """Three RGB images of a red, a green and a blue stripe, labelled 3, 7 and 20."""
    index = np.broadcast_to(np.arange(18) // 6, (3, 12, 18))
    noise = np.random.default_rng(0).integers(0, 30, (*index.shape, 3))
    return (200 * np.eye(3)[index] + noise).astype(np.uint8), np.array([3, 7, 20])[index]


@pytest.fixture
def segmenter():
    return SSPNSegmenter(
        "flat",
        features="raw",
        classifier=LogisticRegression(),
        fit_weights=False,
        class_names={3: "red", 7: "green", 20: "blue"},
        random_state=0,
    )


@pytest.fixture
def assert_clean():
    """Check a rendered diagram: legible, inside its axes, and nothing on top of anything else."""

    def check(display):
        display.figure_.canvas.draw()
        assert min(text.get_fontsize() for text in display.texts_) >= 5
        artists = [*display.texts_, *display.ax_.images]
        boxes = [artist.get_window_extent().padded(-1) for artist in artists]
        frame = display.ax_.get_window_extent()
        for artist, box in zip(artists, boxes, strict=True):
            assert frame.count_contains(box.corners()) == 4, artist
        assert display.figure_.figure.bbox.padded(1).count_contains(frame.corners()) == 4
        for (a, first), (b, second) in combinations(zip(artists, boxes, strict=True), 2):
            assert not first.overlaps(second), (a, b)
        for edge in display.edges_:
            curves = [curve for curve, _ in edge.get_path().iter_bezier()]
            points = np.vstack([curve(np.linspace(0, 1, 20)) for curve in curves])
            points = display.ax_.transData.transform(points)
            assert not any(box.padded(-1).count_contains(points) for box in boxes)

    return check
