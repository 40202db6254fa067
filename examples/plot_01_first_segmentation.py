"""
A first segmentation
====================

How do I get from images and masks to a model that labels new images?

``X`` is a collection of images and ``y`` holds a mask for each. These are synthetic farm scenes;
:func:`~sklearn_sspn.io.load_folder` gives the same two things from your own files.
"""

import matplotlib.pyplot as plt

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import pixel_accuracy
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(20, shape=(60, 80), return_class_names=True, random_state=0)
X_train, y_train, X_test, y_test = X[:12], y[:12], X[12:], y[12:]
print(X.shape, y.shape, names)

# %%
# ``fit`` trains a pixel classifier, and then learns a grammar that corrects it. ``max_pixels``
# limits the classifier's sample, to keep this example quick.

segmenter = SSPNSegmenter(class_names=names, max_pixels=30_000, random_state=0)
segmenter.fit(X_train, y_train)
print(segmenter.grammar_)

# %%
# ``validation_`` scores the training images, each by a classifier that did not see it.

print(segmenter.validation_)

# %%
# ``predict_proba`` is the classifier before the grammar, so the two are easy to compare on new
# scenes. The default classifier is strong on these, and leaves the grammar little to correct.

alone = segmenter.classes_[segmenter.predict_proba(X_test).argmax(axis=-1)]
predicted = segmenter.predict(X_test)
print(f"Classifier alone: {pixel_accuracy(y_test, alone):.1%} of pixels")
print(f"With the grammar: {pixel_accuracy(y_test, predicted):.1%} of pixels")

# %%
# Here are the first two test scenes.

colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(2, 3, figsize=(10, 4.8), layout="constrained")
for i, row in enumerate(axes):
    row[0].imshow(X_test[i])
    row[0].set_axis_off()
    SegmentationDisplay.from_predictions(
        X_test[i], y_test[i], class_names=names, colors=colors, ax=row[1]
    )
    SegmentationDisplay.from_estimator(segmenter, X_test[i], colors=colors, ax=row[2])
for ax, title in zip(axes[0], ["Image", "Truth", "Predicted"], strict=True):
    ax.set_title(title)
plt.show()
