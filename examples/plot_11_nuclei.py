"""
Counting and measuring nuclei
=============================

How do I get from a folder of images to a table of objects?

Three images have a mask with one id per nucleus. The model learns from those to part nuclei that
touch, and then measures the other images in the units that their files give.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from scipy import ndimage
from skimage.segmentation import mark_boundaries

from sklearn_sspn import SSPNInstanceSegmenter
from sklearn_sspn.io import load_folder
from sklearn_sspn.measure import object_table
from sklearn_sspn.metrics import object_f1

# %%
# First, a folder like a microscope's. These nuclei are generated, and come in two sizes.

rng = np.random.default_rng(0)
rows, columns = np.indices((128, 128))


def draw_nuclei():
    ids, depth = np.zeros(rows.shape, np.uint16), np.zeros(rows.shape)
    for y, x, radius in zip(*rng.uniform(0, 128, (2, 60)), rng.choice([6, 9], 60), strict=True):
        height, width = radius * rng.uniform(0.85, 1.15, 2)
        own = 1 - np.hypot((rows - y) / height, (columns - x) / width)
        if np.minimum(own, depth).max() < 0.15:
            ids[own > depth] = ids.max() + 1
            depth = np.maximum(depth, own)
    glow = rng.uniform(100, 160, ids.max() + 1)[ids] * depth**0.15
    return rng.poisson(20 + ndimage.gaussian_filter(glow, 1)).astype(np.uint8), ids


temporary = tempfile.TemporaryDirectory()
for i in range(12):
    folder = Path(temporary.name, "train" if i < 3 else "test")
    for kind, array in zip(("images", "masks"), draw_nuclei(), strict=True):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(folder / kind / f"{i}.tif", array, **options)

# %%
# The model takes no diameter and no threshold.

train, test = (
    load_folder(Path(temporary.name, part), instances=True) for part in ("train", "test")
)
model = SSPNInstanceSegmenter(random_state=0).fit(train.images, train.masks)
found = model.predict(test.images)
regions = [ndimage.label(ids)[0] for ids in found]
print(f"Object F1: {object_f1(test.masks, found):.2f}")
print(f"With touching nuclei left joined: {object_f1(test.masks, regions):.2f}")

# %%
# Given an image's path, :func:`~sklearn_sspn.measure.object_table` reads its pixel size. Nuclei at
# the edge are cut off, so they are left out of the sizes.


def sizes(maps):
    tables = [object_table(ids, path) for ids, path in zip(maps, test.images.paths, strict=True)]
    return np.concatenate([table["area"][~table["touches_edge"]] for table in tables])


table = object_table(found[0], test.images.paths[0])
for name in "label", "area", "eccentricity", "intensity_mean", "touches_edge":
    print(f"{name:15}", *(f"{value:7.4g}" for value in table[name][:6]))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.imshow(mark_boundaries(test.images[0], found[0], mode="subpixel"))
left.set_title(f"{found[0].max()} nuclei")
left.set_axis_off()
bins = np.arange(0, 180, 6)
right.hist(sizes(test.masks), bins, color="0.8", label="true")
right.hist(sizes(found), bins, histtype="step", linewidth=2, label="found")
right.hist(sizes(regions), bins, histtype="step", label="left joined")
right.set(xlabel="area (µm²)", ylabel="nuclei", title="Sizes in nine images")
right.legend()
temporary.cleanup()
plt.show()
