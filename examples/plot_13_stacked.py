"""
Layers in order
===============

How do I say that layers come in a known order?

With ``layout=stacked``, the constituents follow each other down every column. In these synthetic
sections the layers wander, and the primer is painted almost like the top coat. The default
classifier uses position and surroundings, and still puts patches of one in the other.
"""

from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import SegmentationDisplay

section = "Section -> resin coat filler primer metal [layout=stacked]"
X, y, names = make_scenes(
    24,
    grammar=section,
    shape=(80, 112),
    noise=0.25,
    look_alike=[("coat", "primer")],
    return_class_names=True,
    random_state=0,
)
X_train, y_train, X_test, y_test = X[:4], y[:4], X[4:], y[4:]

# %%
# With ``memory``, both grammars share one classifier. For layers that run from left to right, add
# ``axis=-1``. A class may stand in the stack twice, as resin does around a loose film.

with TemporaryDirectory() as cache:
    flat, stacked = (
        SSPNSegmenter(own, class_names=names, memory=cache, random_state=0).fit(X_train, y_train)
        for own in ("flat", section)
    )
print(stacked.grammar_)

# %%
# The labels count up from the top layer, so a column is out of order wherever its label falls.
# Under the rule none is, and each layer has one depth and one thickness per column.


def out_of_order(mask):
    return (np.diff(mask, axis=0) < 0).any(axis=0)


predictions = {
    "Classifier alone": flat.predict_proba(X_test).argmax(axis=-1),
    "Flat smoothing": flat.predict(X_test),
    "Stacked": stacked.predict(X_test),
}
for title, masks in predictions.items():
    share = np.mean([out_of_order(mask) for mask in masks])
    print(f"{title:17} mean IoU {mean_iou(y_test, masks):.3f}, {share:.1%} of columns out of order")

# %%
# These are the two test sections with most such columns after flat smoothing.

worst = np.argsort([-out_of_order(mask).sum() for mask in predictions["Flat smoothing"]])[:2]
figure, axes = plt.subplots(2, 4, figsize=(11, 3.9), layout="constrained")
for column, (title, masks) in zip(axes.T, {"Truth": y_test, **predictions}.items(), strict=True):
    column[0].set_title(title)
    for ax, i in zip(column, worst, strict=True):
        SegmentationDisplay.from_predictions(
            X_test[i], masks[i], class_names=names, alpha=0.75, ax=ax, legend=ax is axes[0, -1]
        )
plt.show()
