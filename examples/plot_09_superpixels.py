"""
Superpixels against pixels
==========================

Which ``method`` should parse my images?

``"pixel"`` searches at full resolution. ``"superpixel"`` gives each superpixel one class, so it
cannot mend a superpixel that straddles an outline. ``"multiscale"``, the default, searches on
coarse cells and then refines the outlines on pixels.
"""

from time import process_time

import matplotlib.pyplot as plt
import numpy as np

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import pixel_accuracy
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(14, shape=(120, 160), return_class_names=True, random_state=0)
X_train, y_train, X_test, y_test = X[:10], y[:10], X[10:], y[10:]
segmenter = SSPNSegmenter("flat", class_names=names, max_pixels=30_000, random_state=0)
segmenter.fit(X_train, y_train)

# %%
# ``method`` acts at prediction only. All three minimise the same energy, so a lower energy means a
# better search. It need not mean a higher accuracy. The times are those of one run, and
# include the features and the classifier.

results = {}
print(f"{'method':12}{'mean energy':>12}{'accuracy':>10}{'s / image':>11}")
for method in "pixel", "multiscale", "superpixel":
    start = process_time()
    parses = segmenter.set_params(method=method).parse(X_test)
    seconds = (process_time() - start) / len(parses)
    results[method] = [parse.labels for parse in parses]
    energy = np.mean([parse.energy for parse in parses])
    accuracy = pixel_accuracy(y_test, results[method])
    print(f"{method:12}{energy:12.0f}{accuracy:10.1%}{seconds:11.3f}")

# %%
# The lower row marks the wrong pixels of the first test scene in black.

colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
for (top, bottom), (method, masks) in zip(axes.T, results.items(), strict=True):
    SegmentationDisplay.from_predictions(
        X_test[0], masks[0], class_names=names, colors=colors, ax=top, legend=method == "superpixel"
    )
    top.set_title(method)
    wrong = masks[0] != y_test[0]
    bottom.imshow(wrong, cmap="gray_r")
    bottom.set(xticks=[], yticks=[], xlabel=f"{wrong.sum():,} wrong pixels")
plt.show()
