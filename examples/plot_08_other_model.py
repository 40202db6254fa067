"""
Cleaning up another model's probabilities
=========================================

I already have a model that gives probabilities. Can a grammar improve them?

The other model could be a neural network. Here a small random forest on each pixel's colour stands
in for it. That is a weak model, so expect a smaller gain with a good one.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from sklearn_sspn import SSPNSegmenter, infer_sspn
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.learning import learn_grammar
from sklearn_sspn.metrics import pixel_accuracy
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(40, shape=(48, 64), return_class_names=True, random_state=0)
train, valid, test = slice(0, 20), slice(20, 32), slice(32, None)

forest = RandomForestClassifier(20, min_samples_leaf=10, random_state=0)
forest.fit(X[train].reshape(-1, 3)[::7], y[train].ravel()[::7])
probabilities = forest.predict_proba(X.reshape(-1, 3)).reshape(*y.shape, -1)

# %%
# Costs are minus the log of the probabilities. Learn the grammar on images that the other model
# was **not trained on**: on its training images it is too sure of itself, and seems to need little
# smoothing.

costs = -np.log(probabilities.clip(1e-3))
grammar = learn_grammar(costs[valid], y[valid], images=X[valid], class_names=names)
cleaned = [
    infer_sspn(own, grammar, image=image, class_names=names).labels
    for own, image in zip(costs[test], X[test], strict=True)
]
alone = probabilities[test].argmax(axis=-1)
print(f"The forest alone: {pixel_accuracy(y[test], alone):.1%} of pixels")
print(f"With the grammar: {pixel_accuracy(y[test], cleaned):.1%} of pixels")

# %%
# For searches and saving, use the estimator instead. Stack the probabilities and the photograph as
# channels, and say which are which.

stacked = np.concatenate([probabilities, X], axis=-1)
segmenter = SSPNSegmenter(
    classifier="passthrough",
    features=slice(0, len(names)),
    boundary_features=slice(len(names), None),
    random_state=0,
).fit(stacked[valid], y[valid])
print(f"As an estimator:  {segmenter.score(stacked[test], y[test]):.1%} of pixels")

# %%
# Here is the first test scene.

panels = {"Truth": y[test], "The forest alone": alone, "With the grammar": cleaned}
colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(1, 3, figsize=(11, 2.6), layout="constrained")
for ax, (title, masks) in zip(axes, panels.items(), strict=True):
    SegmentationDisplay.from_predictions(
        X[test][0], masks[0], class_names=names, colors=colors, ax=ax
    )
    ax.set_title(title)
plt.show()
