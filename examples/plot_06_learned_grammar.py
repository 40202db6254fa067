"""
A learned grammar and its parse tree
====================================

What does the model learn when I give it no grammar?

It reads rules from the masks: which classes exclude or enclose each other, which come in order, and
how many objects they form. It keeps a rule only if held-out images bear it out. These scenes have
exclusions, from which a strong classifier often leaves nothing to gain. This one is weak on
purpose: it sees only each pixel's colour, and boats are painted almost like cows.
"""

import matplotlib.pyplot as plt
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou
from sklearn_sspn.plot import GrammarDisplay, ParseDisplay

X, y, names = make_scenes(
    40, shape=(48, 64), look_alike=[("boat", "cow")], return_class_names=True, random_state=0
)
X_train, y_train, X_test, y_test = X[:24], y[:24], X[24:], y[24:]

for grammar in "flat", "auto":
    segmenter = SSPNSegmenter(
        grammar,
        features="raw",
        classifier=LogisticRegression(),
        objective="mean_iou",
        class_names=names,
        max_pixels=20_000,
        random_state=0,
    ).fit(X_train, y_train)
    print(f"grammar={grammar!r}: mean IoU {mean_iou(y_test, segmenter.predict(X_test)):.2f}")

# %%
# The learned grammar is text, which you can edit and pass back as ``grammar``. The scenes were
# drawn from rules that allow grass with cows, grass with sheep, or water with boats.

print(segmenter.grammar_)
colors = dict(enumerate(["skyblue", "limegreen", "navy", "red", "gold", "orchid"]))
GrammarDisplay.from_estimator(segmenter, colors=colors)
plt.show()

# %%
# A parse says which production explains each region of one image, and how large the region is.

parse = segmenter.parse(X_test[:1])[0]
print(parse)

# %%
# The same tree, with a thumbnail of each region:

ParseDisplay.from_parse(parse, X_test[0], colors=colors)
plt.show()
