"""
Scribbles on a photograph
=========================

Can a few strokes on one photograph segment the rest of it?

Pixels that have the label ``ignore_label``, by default -1, are not learned from. So scribbles are
just a mask that is mostly -1. The photograph is scikit-image's ``coffee``, by Rachel Michetti
(CC0). The strokes are model-labelled: a language model chose their coordinates.
"""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
from skimage import data, draw, segmentation

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.plot import SegmentationDisplay

image = data.coffee()[::2, ::2]
names = {0: "table", 1: "crockery", 2: "coffee", 3: "spoon"}
strokes = [  # A label, and the (row, column) of each corner.
    (0, [(10, 10), (100, 18), (188, 15), (192, 60)]),
    (0, [(10, 30), (35, 70), (6, 92)]),
    (0, [(6, 195), (28, 222), (10, 245), (30, 285), (120, 270), (190, 285), (194, 195)]),
    (0, [(165, 45), (195, 92)]),
    (1, [(75, 65), (115, 48), (155, 70), (182, 125), (175, 180), (125, 228), (75, 225)]),
    (1, [(55, 92), (25, 110), (17, 145), (25, 180), (55, 198)]),
    (1, [(32, 125), (32, 165)]),
    (1, [(100, 105), (120, 135), (108, 168)]),
    (1, [(120, 80), (150, 110), (160, 140)]),
    (2, [(70, 112), (56, 143), (70, 175), (86, 143), (70, 125)]),
    (3, [(152, 175), (135, 174), (125, 188), (142, 193)]),
]
scribbles = np.zeros(image.shape[:2], int)
for label, corners in strokes:
    for start, end in pairwise(corners):
        scribbles[draw.line(*start, *end)] = label + 1
# Widening the strokes needs 0 for "unlabelled", which then becomes -1.
scribbles = segmentation.expand_labels(scribbles, 2) - 1
print(f"{np.mean(scribbles >= 0):.1%} of the pixels are labelled")

# %%
# One image is a collection of one. Strokes say little about where outlines run, so ``fit`` smooths
# only mildly. For more or less, set ``boundary_factor``, which needs no refit.

segmenter = SSPNSegmenter(class_names=names, random_state=0).fit([image], [scribbles])

# %%
# There is no true mask to score against, so judge by eye. Where a region is wrong, add a stroke
# there and fit again.

alone = segmenter.classes_[segmenter.predict_proba([image])[0].argmax(axis=-1)]
panels = {
    "Scribbles": scribbles,
    "Classifier alone": alone,
    "With graph cuts": segmenter.predict([image])[0],
}
colors = {0: "royalblue", 1: "gold", 2: "limegreen", 3: "magenta"}
figure, axes = plt.subplots(1, 3, figsize=(11, 2.7), layout="constrained")
for ax, (title, labels) in zip(axes, panels.items(), strict=True):
    style = {"alpha": 1, "outlines": False} if labels is scribbles else {}
    SegmentationDisplay.from_predictions(
        image, labels, class_names=names, colors=colors, ax=ax, legend=ax is axes[-1], **style
    )
    ax.set_title(title)
plt.show()
