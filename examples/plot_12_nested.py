"""
One class inside another
========================

How do I keep a nucleus inside its cytoplasm?

With ``layout=nested``, each constituent lies inside the one before it. No classifier can be told
that, and smoothing does not close a gap in a wall. These synthetic cells are noisy enough for the
default classifier to leave such gaps.
"""

from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import ParseDisplay, SegmentationDisplay

cells = """
    Slide -> glass Cell+       [most=2]
    Cell  -> cytoplasm nucleus [layout=nested]
"""
X, y, names = make_scenes(
    28, grammar=cells, shape=(80, 96), noise=0.2, return_class_names=True, random_state=0
)
X_train, y_train, X_test, y_test = X[:8], y[:8], X[8:], y[8:]

# %%
# ``most=2`` says that a slide has at most two cells; leave it out for any number. With ``memory``,
# both grammars share one classifier. ``grammar="auto"`` can read such rules from the masks.

with TemporaryDirectory() as cache:
    flat, nested = (
        SSPNSegmenter(own, class_names=names, memory=cache, random_state=0).fit(X_train, y_train)
        for own in ("flat", cells)
    )
print(nested.grammar_)

# %%
# A leak is a place where nucleus touches glass. Under the rule there can be none. It changes few
# pixels, so it matters more to what you measure afterwards than to mean IoU.


def leaks(mask):
    return ndimage.binary_dilation(mask == 2) & (mask == 0)


predictions = {
    "Classifier alone": flat.predict_proba(X_test).argmax(axis=-1),
    "Flat smoothing": flat.predict(X_test),
    "Nested": nested.predict(X_test),
}
for title, masks in predictions.items():
    n_leaky = sum(leaks(mask).any() for mask in masks)
    print(f"{title:17} mean IoU {mean_iou(y_test, masks):.3f}, leaks in {n_leaky} of {len(masks)}")

# %%
# These are the two test slides that leak most after flat smoothing. A parse keeps the rule in the
# cheapest way: it closes the wall or gives up some nucleus. It cannot restore what the classifier
# is sure is glass.

worst = np.argsort([-leaks(mask).sum() for mask in predictions["Flat smoothing"]])[:2]
style = {"colors": {0: "whitesmoke", 1: "firebrick", 2: "gold"}, "alpha": 0.75}
figure, axes = plt.subplots(2, 4, figsize=(11, 4.4), layout="constrained")
for column, (title, masks) in zip(axes.T, {"Truth": y_test, **predictions}.items(), strict=True):
    column[0].set_title(title)
    for ax, i in zip(column, worst, strict=True):
        SegmentationDisplay.from_predictions(
            X_test[i], masks[i], class_names=names, ax=ax, legend=ax is axes[0, -1], **style
        )
plt.show()

# %%
# The parse tree names the rules that each node obeys.

ParseDisplay.from_estimator(nested, X_test[worst[0]], **style)
plt.show()
