"""
Writing a grammar
=================

Can I tell the model something that smoothing cannot work out?

In these synthetic scenes boats are painted almost like cows. Smoothing makes such an object all
cow or all boat, but cannot say which. We know more: cows never share a scene with water, nor
boats with grass.
"""

import matplotlib.pyplot as plt
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import SegmentationDisplay

X, y, names = make_scenes(
    40, shape=(48, 64), look_alike=[("boat", "cow")], return_class_names=True, random_state=0
)
X_train, y_train, X_test, y_test = X[:24], y[:24], X[24:], y[24:]

farm = """
    Scene  -> sky Ground
    Ground -> grass Herd | water boat
    Herd   -> cow | sheep
"""

# %%
# A region uses exactly one alternative, so no parse has both grass and a boat. Any constituent may
# be empty, so a boat without water is still allowed. The weights are left for ``fit`` to choose.
#
# This is the grammar's best case. The scenes were drawn from these very rules, and the classifier
# is a weak one that sees only each pixel's colour. The default classifier looks at the surroundings
# too, and learns much of this by itself.

predictions = {}
for title, grammar in {"Flat": "flat", "Written grammar": farm}.items():
    segmenter = SSPNSegmenter(
        grammar,
        features="raw",
        classifier=LogisticRegression(),
        objective="mean_iou",
        class_names=names,
        max_pixels=20_000,
        random_state=0,
    ).fit(X_train, y_train)
    predictions[title] = segmenter.predict(X_test)
    print(f"{title}: mean IoU {mean_iou(y_test, predictions[title]):.2f}")
print(segmenter.grammar_)

# %%
# These are the two test scenes in which the flat model gets most pixels wrong.

worst = (predictions["Flat"] != y_test).sum(axis=(1, 2)).argsort()[-2:]
colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
figure, axes = plt.subplots(2, 3, figsize=(11, 4.6), layout="constrained")
for column, (title, masks) in zip(axes.T, {"Truth": y_test, **predictions}.items(), strict=True):
    column[0].set_title(title)
    for ax, i in zip(column, worst, strict=True):
        SegmentationDisplay.from_predictions(
            X_test[i], masks[i], class_names=names, colors=colors, ax=ax
        )
plt.show()
