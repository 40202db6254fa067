"""
Searching for the boundary factor
=================================

How much smoothing is best?

``boundary_factor`` multiplies the price of every outline. It acts only at prediction, so with
``memory`` a search fits once per fold, however many factors it tries. To let the smoothing show,
the classifier is a weak one, which sees only each pixel's colour.
"""

from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou_scorer, pixel_accuracy_scorer
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(24, shape=(48, 64), return_class_names=True, random_state=0)
factors = [1 / 64, 1 / 16, 1 / 4, 1, 4, 16, 64]
scorers = {"Pixel accuracy": pixel_accuracy_scorer, "Mean IoU": mean_iou_scorer}

with TemporaryDirectory() as cache:
    segmenter = SSPNSegmenter(
        "flat",
        features="raw",
        classifier=LogisticRegression(),
        class_names=names,
        max_pixels=20_000,
        memory=cache,
        random_state=0,
    )
    search = GridSearchCV(
        segmenter, {"boundary_factor": factors}, scoring=scorers, refit="Mean IoU", cv=2
    ).fit(X[:16], y[:16])
print(search.best_params_, f"mean IoU {search.best_score_:.2f}")

# %%
# ``fit`` has already chosen a boundary, so the best factor is seldom far from 1, but a search can
# still improve on it. With too small a factor, speckle remains. With a huge one, whole objects
# vanish, which hurts mean IoU more than accuracy.
#
# The fitted model takes a new factor without a refit. Below is the held-out scene with the
# smallest boat or animal, which are the labels from 3 up.

image = X[16:][(y[16:] >= 3).sum(axis=(1, 2)).argmin()]
colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplot_mosaic(
    "sss;abc", figsize=(10, 5.4), height_ratios=[1, 1.1], layout="constrained"
)
for title in scorers:
    axes["s"].plot(factors, search.cv_results_[f"mean_test_{title}"], "o-", label=title)
axes["s"].set(xscale="log", xlabel="boundary_factor", ylabel="Cross-validated score")
axes["s"].legend()

best = search.best_params_["boundary_factor"]
for key, factor in zip("abc", [factors[0], best, factors[-1]], strict=True):
    model = search.best_estimator_.set_params(boundary_factor=factor)
    SegmentationDisplay.from_estimator(model, image, colors=colors, ax=axes[key])
    axes[key].set_title(f"boundary_factor={factor:.2g}")
plt.show()
