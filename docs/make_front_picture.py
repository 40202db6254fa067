"""Draw images/front.png, for the README and the front page: python docs/make_front_picture.py."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.patches import Patch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.plot import ParseDisplay, SegmentationDisplay

FARM = """
    Scene  -> sky Ground
    Ground -> grass Herd | water boat
    Herd   -> cow | sheep
"""
COLORS = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
PATH = Path(__file__).parent / "images" / "front.png"


def main() -> None:
    """Fit a weak classifier and a grammar to synthetic scenes, and draw a held-out scene."""
    X, y, names = make_scenes(40, shape=(72, 96), return_class_names=True, random_state=0)
    segmenter = SSPNSegmenter(
        FARM, features="raw", classifier=LogisticRegression(), class_names=names, random_state=0
    ).fit(X[:30], y[:30])
    # The first held-out scene that has a cow.
    image = X[30:][(y[30:] == 4).any(axis=(1, 2))][0]
    alone = segmenter.classes_[segmenter.predict_proba([image])[0].argmax(axis=-1)]

    figure, axes = plt.subplots(
        1, 4, figsize=(11.5, 3.1), width_ratios=[1, 1, 1, 0.95], layout="constrained"
    )
    axes[0].imshow(image)
    axes[0].set_axis_off()
    style = {"colors": COLORS, "alpha": 0.8}
    for ax, labels in (axes[1], alone), (axes[2], segmenter.predict([image])[0]):
        SegmentationDisplay.from_predictions(
            image, labels, class_names=names, ax=ax, outlines=False, legend=False, **style
        )
    ParseDisplay.from_estimator(segmenter, image, ax=axes[3], **style)
    titles = ["Image", "A colour classifier alone", "With the grammar"]
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    key = [Patch(color=COLORS[label], label=name) for label, name in names.items()]
    figure.legend(handles=key, loc="center", bbox_to_anchor=(0.5, 0.08), ncols=6, frameon=False)
    figure.savefig(PATH, dpi=110)
    # A palette makes the file several times smaller.
    Image.open(PATH).convert("RGB").quantize(256).save(PATH, optimize=True)


if __name__ == "__main__":
    main()
