"""
Instances
=========

How do I count objects, and give each of them one type?

``Cell+`` stands for any number of connected cells, each of which chooses its own production. In
these synthetic slides, a cell has one of two kinds of cytoplasm, which look almost alike, and the
nucleus of that kind.
"""

from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from skimage.color import label2rgb
from skimage.measure import label

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import SegmentationDisplay

cells = """
    Slide -> glass Cell+
    Cell  -> pale round | grainy lobed
"""
X, y, names = make_scenes(
    16,
    grammar=cells,
    shape=(72, 96),
    look_alike=[("pale", "grainy")],
    return_class_names=True,
    random_state=0,
)
X_train, y_train, X_test, y_test = X[:8], y[:8], X[8:], y[8:]

# %%
# The default classifier labels these pixels well even with a flat grammar. What instances add here
# is the objects themselves. ``fit`` also chooses ``each``, the price of one more cell. That acts as
# a least size: a cell too small to pay it is erased.

predictions = {}
with TemporaryDirectory() as cache:  # so that both grammars share one classifier
    for title, grammar in {"Flat": "flat", "With instances": cells}.items():
        segmenter = SSPNSegmenter(grammar, class_names=names, memory=cache, random_state=0)
        predictions[title] = segmenter.fit(X_train, y_train).predict(X_test)
        print(f"{title}: mean IoU {mean_iou(y_test, predictions[title]):.2f}")
print(segmenter.grammar_)

# %%
# ``parse.instances`` numbers the cells from 1, and each cell is a node of the tree. Cells that
# touch and use the same production are counted as one; to part them, use
# :class:`~sklearn_sspn.SSPNInstanceSegmenter`.

parses = segmenter.parse(X_test)
counts = [int(label(mask > 0, connectivity=1).max()) for mask in y_test]
print("True counts: ", counts)
print("Found counts:", [int(parse.instances.max()) for parse in parses])

i = np.argmax(counts)
for node in parses[i].root.children:
    if node.is_instance:
        print(f"{node.size:5} pixels: {node.production}")

# %%
# Here is the slide whose cells are listed above.

figure, axes = plt.subplots(2, 2, figsize=(9, 5.6), layout="constrained")
for ax, (title, masks) in zip(axes.flat, {"Truth": y_test, **predictions}.items(), strict=False):
    SegmentationDisplay.from_predictions(X_test[i], masks[i], class_names=names, ax=ax)
    ax.set_title(title)
axes[1, 1].imshow(label2rgb(parses[i].instances))
axes[1, 1].set_title("parse.instances")
axes[1, 1].set_axis_off()
plt.show()
