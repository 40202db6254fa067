"""
Checking a model and its masks
==============================

How good is the model, which mask is wrong, and what should be labelled next?

We fit to nine generated scenes. In one mask, the cow has been left out. See :ref:`inspection`.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.inspection import explain, review_masks, suggest_regions, uncertainty
from sklearn_sspn.plot import (
    ExplanationDisplay,
    MaskReviewDisplay,
    UncertaintyDisplay,
    ValidationDisplay,
)

X, y, names = make_scenes(
    12, grammar="Scene -> sky grass cow", shape=(64, 80), return_class_names=True, random_state=0
)
X, y, new = X[:9], y[:9], X[9:]
labels = {name: label for label, name in names.items()}
y[4][y[4] == labels["cow"]] = labels["grass"]
segmenter = SSPNSegmenter("flat", class_names=names, augment=False, random_state=0).fit(X, y)

# %%
# The fit has already scored each image by a classifier that did not see it.

print(segmenter.validation_)
ValidationDisplay.from_estimator(segmenter)
plt.show()

# %%
# A mask gets a low weight if the other images are predicted better without it.

review = review_masks(segmenter, X, y)
print(review.weights.round(2))
MaskReviewDisplay(review, X, y, class_names=names).plot(images=2)
plt.show()

# %%
# On new images, these are the doubts of the parses, and the four windows most worth labelling.

maps, regions = uncertainty(segmenter, new), suggest_regions(segmenter, new, 4, size=20)
figure, axes = plt.subplots(1, 3, figsize=(10, 2.7), layout="constrained")
for i, ax in enumerate(axes):
    windows = [region.window for region in regions if region.image == i]
    UncertaintyDisplay(new[i], maps[i], windows=windows).plot(ax, colorbar=ax is axes[-1])
plt.show()

# %%
# Why is this pixel a cow? The patches are those from the training set that teach the decision best.

cow = np.argwhere(segmenter.predict(new[:1])[0] == labels["cow"])
why = explain(segmenter, new[0], tuple(np.median(cow, axis=0).astype(int)), X, y, radius=24)
ExplanationDisplay(why, class_names=names).plot()
plt.show()
