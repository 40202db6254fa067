"""
A pipeline
==========

How do I put my own preprocessing in front of the segmenter, and cross-validate the whole?

:class:`~sklearn_sspn.features.PerImageTransformer` makes a pipeline step of any function of one
image. These synthetic scenes have two sizes, and we give each a random exposure.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.features import PerImageTransformer
from sklearn_sspn.metrics import mean_iou_scorer
from sklearn_sspn.plot import SegmentationDisplay

wide, wide_masks, names = make_scenes(8, shape=(40, 60), return_class_names=True, random_state=0)
square, square_masks = make_scenes(8, shape=(48, 48), random_state=1)
rng = np.random.default_rng(0)
X = [(image * rng.uniform(0.3, 1)).astype(np.uint8) for image in [*wide, *square]]
y = [*wide_masks, *square_masks]


def even_exposure(image):
    return image / np.percentile(image, 99)


# %%
# The classifier is a weak one that sees only each pixel's colour, so a step must take the exposure
# out. With the default features, ``normalize="auto"`` would find out by itself whether to do that.

segmenter = SSPNSegmenter(
    "flat",
    features="raw",
    classifier=LogisticRegression(),
    class_names=names,
    max_pixels=20_000,
    random_state=0,
)
pipeline = make_pipeline(PerImageTransformer(even_exposure), segmenter)

# %%
# Folds split the images, never the pixels of one image. scikit-learn's named scores do not apply to
# masks, so pass a scorer from :mod:`sklearn_sspn.metrics`. Without the step, the segmenter warns
# of images whose exposure is unlike those that it was fitted to.

warnings.filterwarnings("ignore", ".*seems to have")
models = {"Segmenter alone": segmenter, "Pipeline": pipeline}
for title, model in models.items():
    scores = cross_val_score(model, X, y, cv=2, scoring=mean_iou_scorer)
    print(f"{title}: mean IoU {scores.mean():.2f}, by fold {scores.round(2)}")

# %%
# The displays take a fitted pipeline, and draw on the image that you gave it.

colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(1, 3, figsize=(11, 2.5), layout="constrained")
SegmentationDisplay.from_predictions(X[0], y[0], class_names=names, colors=colors, ax=axes[0])
axes[0].set_title("Truth")
for ax, (title, model) in zip(axes[1:], models.items(), strict=True):
    SegmentationDisplay.from_estimator(model.fit(X[1:], y[1:]), X[0], colors=colors, ax=ax)
    ax.set_title(title)
plt.show()
