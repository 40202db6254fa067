"""A fit's held-out scores, and the classes that it confuses."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from sklearn_sspn.inspection import Validation
from sklearn_sspn.plot._input import Fitted, as_names, check_limit
from sklearn_sspn.plot._panels import as_figure
from sklearn_sspn.plot._text import PLAIN, plain


class ValidationDisplay:
    """Each class's held-out IoU with and without the grammar, and the parses' confusion matrix.

    Make one with :meth:`from_estimator`. See :ref:`validation`.

    Parameters
    ----------
    validation : Validation
        A segmenter's ``validation_``.
    class_names : dict, optional
        Maps labels to names. By default, those of `validation`.

    Attributes
    ----------
    bars_ : list of matplotlib.container.BarContainer
        The IoUs of the classifier alone, and of the parses.
    im_ : matplotlib.image.AxesImage
        The share of each true class (rows) that got each class (columns).
    axes_ : ndarray of two matplotlib.axes.Axes
        Those of the bars and of the matrix.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.plot import ValidationDisplay
    >>> X, y = make_scenes(3, grammar="Scene -> sky grass", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X, y)
    >>> ValidationDisplay.from_estimator(segmenter).im_.get_array().shape
    (2, 2)
    """

    def __init__(
        self, validation: Validation, *, class_names: Mapping[Any, str] | None = None
    ) -> None:
        self.validation = validation
        self.class_names = class_names

    def plot(self, figure: Any = None, *, max_classes: int = 20) -> Self:
        """Draw the scores.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            Where to draw. By default, in a new figure.
        max_classes : int, default=20
            Of more classes than this, those with the lowest IoU are shown.

        Returns
        -------
        self
            The display, with its artists.
        """
        check_limit(max_classes, "max_classes", 1)
        if not isinstance(self.validation, Validation):
            raise ValueError(
                f"There are no held-out scores to draw: got {self.validation!r}. validation_ is "
                "None if fit held nothing out. Fit to more images, with fit_weights='auto'."
            )
        alone, parsed = self.validation.classifier, self.validation.grammar
        present = np.flatnonzero(parsed.confusion.any(axis=1))
        shown = np.sort(present[np.argsort(parsed.iou[present], kind="stable")[:max_classes]])
        known = as_names(self.class_names or self.validation.class_names)
        names = [plain(known.get(k, k)) for k in self.validation.classes[shown].tolist()]
        places = np.arange(len(shown))

        self.figure_ = as_figure(figure, 9, 2.6 + 0.25 * len(shown))
        self.axes_ = bars, matrix = self.figure_.subplots(1, 2, sharey=True)
        self.bars_ = [
            bars.barh(places + shift, 100 * scores.iou[shown], 0.38, color=color, label=label)
            for shift, scores, color, label in (
                (-0.19, alone, "0.7", f"classifier alone: mean {alone.mean_iou:.1%}"),
                (0.19, parsed, "C0", f"with the grammar: mean {parsed.mean_iou:.1%}"),
            )
        ]
        bars.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small")
        left_out = f", of the {len(shown)} worst classes" if len(shown) < len(present) else ""
        bars.set(xlim=(0, 100), xlabel=f"held-out IoU (%){left_out}", ylabel="true class")
        bars.set_yticks(places, names, **PLAIN)

        rows = parsed.confusion[shown]
        shares = 100 * rows[:, shown] / rows.sum(axis=1, keepdims=True)
        self.im_ = matrix.imshow(
            shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", origin="upper"
        )
        matrix.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor", **PLAIN)
        matrix.set_title("taken for (% of the true class)", fontsize="medium")
        for row, column in np.argwhere(shares > 0.5):
            share = shares[row, column]
            style = {"color": "white" if share > 55 else "black", "fontsize": "small"}
            matrix.text(column, row, f"{share:.0f}", ha="center", va="center", **style)
        return self

    @classmethod
    def from_estimator(cls, estimator: Any, **kwargs: Any) -> Self:
        """Draw a segmenter's ``validation_``.

        Parameters
        ----------
        estimator : SSPNSegmenter, Pipeline or search
            Fitted.
        **kwargs
            Passed to :meth:`plot`.

        Returns
        -------
        ValidationDisplay
            The display, drawn.
        """
        fitted = Fitted(estimator)
        names = fitted.style()["class_names"]
        return cls(fitted.segmenter.validation_, class_names=names).plot(**kwargs)
