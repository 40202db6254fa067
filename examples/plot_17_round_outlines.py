"""
Round outlines
==============

Why do smoothed regions come out blocky, and what helps?

Smoothing charges for each pair of neighbouring pixels that differ in class. If only pixels that
share a side count as neighbours, a square has a cheaper outline than a disc of the same area. With
``connectivity=2``, diagonal neighbours count too. The estimators use that for images by default.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_sspn import infer_sspn

distance = np.hypot(*np.indices((100, 100)) - 49.5)
disc = distance < 35
evidence = np.tanh((35 - distance) / 6) + np.random.default_rng(0).normal(0, 0.7, disc.shape)
costs = np.stack([evidence, -evidence], axis=-1)

# %%
# The disc has a blurred rim and much noise, so its outline owes much to the smoothing. The true
# outline is dashed.

figure, axes = plt.subplots(1, 2, figsize=(8, 4.5), layout="constrained")
for ax, connectivity in zip(axes, (1, 2), strict=True):
    labels = infer_sspn(costs, "Scene -> 0 1 [boundary=10]", connectivity=connectivity).labels
    ax.imshow(evidence, cmap="gray")
    ax.contour(disc, [0.5], colors="gold", linestyles="dashed")
    ax.contour(labels, [0.5], colors="red")
    ax.set(title=f"connectivity={connectivity}", xticks=[], yticks=[])
plt.show()
