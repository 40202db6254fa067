"""
Correcting a result stroke by stroke
====================================

How far does one more stroke go?

:class:`~sklearn_sspn.interactive.LiveSegmenter` is what learns behind the window of ``sspn label``.
Here a script paints instead. The photograph is scikit-image's ``coffee``, by Rachel Michetti (CC0).
The strokes are model-labelled: a language model chose their coordinates.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data, draw, segmentation

from sklearn_sspn.interactive import LiveSegmenter
from sklearn_sspn.plot import SegmentationDisplay

image = data.coffee()[::2, ::2]
names = {0: "table", 1: "crockery", 2: "coffee"}
colors = {0: "royalblue", 1: "gold", 2: "limegreen"}
rounds = {  # A label, and the row and column of each end.
    "One stroke per class": [(0, 30, 20, 170, 15), (1, 100, 60, 170, 110), (2, 70, 120, 70, 170)],
    "Six corrections": [
        (0, 5, 170, 60, 250),
        (0, 165, 40, 195, 85),
        (0, 195, 195, 150, 245),
        (1, 22, 120, 22, 170),
        (1, 90, 220, 170, 170),
        (2, 50, 130, 50, 160),
    ],
}

# %%
# ``update`` takes all the strokes on an image, with -1 where there are none. ``uncertainty`` shows
# where another would help, and ``suggest`` picks one such place, which the cross marks.

live = LiveSegmenter([image], random_state=0)
lines = np.zeros(image.shape[:2], int)
figure, axes = plt.subplots(2, 3, figsize=(11, 5.2), layout="constrained")
for row, (title, new) in zip(axes, rounds.items(), strict=True):
    for label, *ends in new:
        lines[draw.line(*ends)] = label + 1
    strokes = segmentation.expand_labels(lines, 2) - 1
    labels = live.update(0, strokes).predict(0)

    style = {"class_names": names, "colors": colors, "legend": False}
    SegmentationDisplay.from_predictions(
        image, strokes, ax=row[0], alpha=1, outlines=False, **style
    )
    SegmentationDisplay.from_predictions(image, labels, ax=row[1], **style)
    row[2].imshow(live.uncertainty(0), cmap="magma", vmin=0, vmax=1)
    _, (y, x) = live.suggest()
    row[2].plot(x, y, "c+", markersize=16, markeredgewidth=3)
    row[2].set_axis_off()
    for ax, text in zip(row, (title, "Result", "Uncertainty"), strict=True):
        ax.set_title(text)
plt.show()
