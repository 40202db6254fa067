"""
Following cells through time
============================

How do I get a track, and a curve of brightness, for each cell in a film?

One frame is labelled. The model finds the cells in all frames, and
:func:`~sklearn_sspn.measure.track_objects` links them by their overlap. It does not follow
divisions.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.segmentation import mark_boundaries

from sklearn_sspn import SSPNInstanceSegmenter
from sklearn_sspn.measure import object_table, track_objects

# %%
# The film is generated. Six cells circle round its middle, and each has a reporter, in the second
# channel, that comes on at its own time.

rng, (rows, columns) = np.random.default_rng(0), np.indices((128, 128))
radii, angles, onsets = np.tile([26, 48], 3), np.arange(6) * np.pi / 3, rng.uniform(3, 12, 6)
film, masks = [], []
for t in range(16):
    turned = angles + 2.5 * t / radii
    centres = zip(64 + radii * np.sin(turned), 64 + radii * np.cos(turned), strict=True)
    masks.append(np.select([np.hypot(rows - y, columns - x) < 8 for y, x in centres], range(1, 7)))
    reporter = np.append(0, 80 / (1 + np.exp(onsets - t)))[masks[-1]]
    film.append(rng.poisson(20 + np.dstack([100 * (masks[-1] > 0), reporter])))

# %%
# The model learns from the first channel only, and the tables measure both.

model = SSPNInstanceSegmenter(channels=[0], augment=False, random_state=0).fit(film[:1], masks[:1])
tracks = track_objects(model.predict(film))
tables = [
    object_table(ids, frame, channel_names=["stain", "reporter"])
    for ids, frame in zip(tracks, film, strict=True)
]
table = {key: np.concatenate([one[key] for one in tables]) for key in tables[0]}
frames = np.repeat(np.arange(len(tables)), [len(one["label"]) for one in tables])

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.imshow(mark_boundaries(film[-1][..., 0] / film[-1].max(), tracks[-1], mode="inner"))
for label in np.unique(table["label"]):
    own = table["label"] == label
    left.plot(table["centroid-1"][own], table["centroid-0"][own], linewidth=2)
    right.plot(frames[own], table["intensity_mean-reporter"][own], label=f"cell {label}")
left.set(title="The last frame, and the way there", xticks=[], yticks=[])
right.set(xlabel="frame", ylabel="mean intensity of the reporter")
right.legend()
plt.show()
