"""
A volume
========

How do I segment a stack of slices that are farther apart than their pixels?

A mask with three axes makes its image a volume. Filters and outlines then work in 3-D, and
``spacing`` gives the size of a voxel along each axis. We keep every second slice of some synthetic
cubes, so a voxel is twice as deep as it is wide.
"""

import matplotlib.pyplot as plt

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import SegmentationDisplay

tissue = """
    Tissue -> matrix Cell+
    Cell   -> cytoplasm nucleus
"""
X, y, names = make_scenes(
    5, grammar=tissue, shape=(48, 48, 48), return_class_names=True, random_state=0
)
X, y, spacing = X[:, ::2], y[:, ::2], (2, 1, 1)
print(X.shape, y.shape)

# %%
# Few people label every slice. Here the training masks keep one slice in three, and the rest are
# -1, which is ignored. The features and the classifier are the defaults.

sparse = y[:4].copy()
sparse[:, 0::3] = sparse[:, 2::3] = -1
segmenter = SSPNSegmenter(
    "flat", spacing=spacing, class_names=names, max_pixels=20_000, random_state=0
).fit(X[:4], sparse)

volume, truth = X[4], y[4]
predicted = segmenter.predict([volume])[0]
print(f"Mean IoU over all slices of a new volume: {mean_iou([truth], [predicted]):.2f}")

# %%
# A display shows one slice along the first axis. To cut another way, swap the axes. These three
# cuts are those with most nucleus in them.

figure, axes = plt.subplots(2, 3, figsize=(9, 5.4), layout="constrained")
for axis, column in enumerate(axes.T):
    order = [axis, *(other for other in range(3) if other != axis)]
    index = (truth.transpose(order) == 2).sum(axis=(1, 2)).argmax()
    for ax, title, labels in zip(column, ["Truth", "Predicted"], [truth, predicted], strict=True):
        SegmentationDisplay.from_predictions(
            volume.transpose(*order, 3),
            labels.transpose(order),
            class_names=names,
            spacing=[spacing[other] for other in order],
            slice_index=index,
            legend=axis == 2,
            ax=ax,
        )
        ax.set_title(f"{title}, along {'zyx'[axis]}")
plt.show()
