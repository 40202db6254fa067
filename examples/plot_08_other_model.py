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
from sklearn_sspn.learning import fit_weights, learn_grammar
from sklearn_sspn.metrics import pixel_accuracy
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(40, shape=(48, 64), return_class_names=True, random_state=0)
train, valid, test = slice(0, 20), slice(20, 32), slice(32, None)

forest = RandomForestClassifier(20, min_samples_leaf=10, random_state=0)
forest.fit(X[train].reshape(-1, 3)[::7], y[train].ravel()[::7])
probabilities = forest.predict_proba(X.reshape(-1, 3)).reshape(*y.shape, -1)
probabilities = probabilities.clip(1e-3)  # a forest's zeros are too sure

# %%
# Costs are minus the log of the probabilities. Learn the grammar on images that the other model
# was **not trained on**: on its training images it is too sure of itself, and seems to need little
# smoothing. A flat grammar only smooths, and shows how much of the gain needs no rules.

costs = -np.log(probabilities)
data = {"images": X[valid], "class_names": names}
grammars = {
    "Flat smoothing": fit_weights(costs[valid], y[valid], "Scene -> 0 1 2 3 4 5", **data),
    "Learned grammar": learn_grammar(costs[valid], y[valid], **data),
}
results = {"The forest alone": probabilities[test].argmax(axis=-1)}
for title, grammar in grammars.items():
    results[title] = [
        infer_sspn(own, grammar, image=image, class_names=names).labels
        for own, image in zip(costs[test], X[test], strict=True)
    ]
for title, masks in results.items():
    print(f"{title:17} {pixel_accuracy(y[test], masks):.1%} of pixels")

# %%
# For searches and saving, use the estimator instead. Stack the probabilities and the photograph as
# channels, and say which are which. It also fits the form of contrast, so its result differs.

stacked = np.concatenate([probabilities, X], axis=-1)
segmenter = SSPNSegmenter(
    classifier="passthrough",
    features=slice(0, len(names)),
    boundary_features=slice(len(names), None),
    random_state=0,
).fit(stacked[valid], y[valid])
print(f"As an estimator: {segmenter.score(stacked[test], y[test]):.1%} of pixels")

# %%
# Here is the first test scene.

panels = {"Truth": y[test], **results}
colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(1, 4, figsize=(12, 2.2), layout="constrained")
for ax, (title, masks) in zip(axes, panels.items(), strict=True):
    SegmentationDisplay.from_predictions(
        X[test][0], masks[0], class_names=names, colors=colors, ax=ax
    )
    ax.set_title(title)
plt.show()
