"""A grammar, as a graph of its symbols."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import ClassTable, Symbol, as_grammar, name_or_label
from sklearn_sspn.plot._input import Fitted, as_names, check_limit, with_named
from sklearn_sspn.plot._palette import class_colors
from sklearn_sspn.plot._rules import HEADER, PAD, Boxes
from sklearn_sspn.plot._text import LINE, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sklearn_sspn.plot._canvas import Canvas

_HEADER_COLOR, _NO_COLOR = "#e3e8ef", (0.7, 0.7, 0.7, 1.0)


class GrammarDisplay:
    """A grammar, with a box for each symbol and a row for each of its productions.

    Make one with :meth:`from_estimator` or :meth:`from_grammar`. Lines lead from each production
    to its constituents. As many symbols are drawn as stay legible, and the picture says what is
    left out. See :ref:`pictures`.

    Parameters
    ----------
    grammar : Grammar or str
        The grammar, or its text.
    classes : array-like, optional
        The labels, in the order that fixes their colours. By default, those in `class_names` and
        those that the grammar writes.
    class_names : dict, optional
        Maps labels to names.
    colors : dict, optional
        Maps labels to colours, as in :func:`overlay`. A name that has no label stands for itself.

    Attributes
    ----------
    symbols_ : list
        The symbols that have a box.
    edges_ : list of matplotlib.patches.PathPatch
        The lines from productions to their constituents.
    texts_ : list of matplotlib.text.Text
        Every line of text.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn.plot import GrammarDisplay
    >>> GrammarDisplay.from_grammar("Scene -> sky sea | sky land").symbols_
    ['Scene', 'sky', 'sea', 'land']
    """

    def __init__(
        self,
        grammar: Grammar | str,
        *,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
    ) -> None:
        self.grammar = grammar
        self.classes = classes
        self.class_names = class_names
        self.colors = colors

    def plot(
        self, ax: "Axes | None" = None, *, weights: bool = True, max_alternatives: int = 10
    ) -> Self:
        """Draw the grammar.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; larger axes show more. By default, in a new figure of the graph's size.
        weights : bool, default=True
            Show the written weights, rounded. Hard rules are always shown.
        max_alternatives : int, default=10
            The most productions to list for one head.

        Returns
        -------
        self
            The display, with its artists.
        """
        from sklearn_sspn.plot._canvas import FAINT, Canvas, room

        check_limit(max_alternatives, "max_alternatives", 1)
        grammar = as_grammar(self.grammar)
        names, colors = self._terminals(grammar)
        boxes = Boxes(grammar, names, room(ax), max_alternatives, weights)

        canvas = Canvas(ax, boxes.width, boxes.height)
        self.ax_, self.figure_, self.texts_ = canvas.ax, canvas.ax.figure, canvas.texts
        self.symbols_ = boxes.symbols
        for symbol in boxes.symbols:
            _draw_box(canvas, boxes, symbol, colors.get(symbol))
        self.edges_ = [
            canvas.curve(points, 0, _line_color(colors.get(target), FAINT))
            for points, target in zip(boxes.layers.lines(), boxes.targets, strict=True)
        ]
        if boxes.note:
            y = boxes.height - LINE / 2
            canvas.text(boxes.width / 2, y, boxes.note, ha="center", color=FAINT)
        return self

    @classmethod
    def from_grammar(
        cls,
        grammar: Grammar | str,
        *,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        ax: "Axes | None" = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a grammar.

        Parameters
        ----------
        grammar : Grammar or str
            The grammar, or its text.
        classes, class_names, colors
            As in :class:`GrammarDisplay`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        **kwargs
            Passed to :meth:`plot`.

        Returns
        -------
        GrammarDisplay
            The display, drawn.
        """
        display = cls(as_grammar(grammar), classes=classes, class_names=class_names, colors=colors)
        return display.plot(ax, **kwargs)

    @classmethod
    def from_estimator(cls, estimator: Any, **kwargs: Any) -> Self:
        """Draw a segmenter's ``grammar_``.

        Parameters
        ----------
        estimator : SSPNSegmenter, Pipeline or search
            Fitted. It also supplies the classes, with their names and colours.
        **kwargs
            Passed to :meth:`from_grammar`, such as `ax` or `weights`.

        Returns
        -------
        GrammarDisplay
            The display, drawn.
        """
        fitted = Fitted(estimator)
        options = fitted.style() | {"classes": fitted.segmenter.classes_}
        return cls.from_grammar(fitted.segmenter.grammar_, **options | kwargs)

    def _terminals(self, grammar: Grammar) -> tuple[dict[Symbol, str], dict[Symbol, Any]]:
        """Return the name and the colour of each terminal."""
        given = as_names(self.class_names)
        classes = [] if self.classes is None else np.array(self.classes, object).tolist()
        table = ClassTable(classes, given)
        labels = {t: table.label_of(t) for t in grammar.terminals}
        labels = {t: name_or_label(t) if label is None else label for t, label in labels.items()}
        if self.classes is None:
            numbers = [label for label in labels.values() if not isinstance(label, str)]
            classes = list(dict.fromkeys([*with_named(numbers, given, -1), *labels.values()]))
        palette = dict(zip(classes, map(tuple, class_colors(classes, self.colors)), strict=True))
        names = {t: plain(given.get(label, name_or_label(t))) for t, label in labels.items()}
        return names, {t: palette.get(label, _NO_COLOR) for t, label in labels.items()}


def _line_color(color: Any, fallback: str) -> Any:
    """Return a class's colour if a thin line of it would show on white."""
    return color if color is not None and color[3] > 0.5 and min(color[:3]) < 0.8 else fallback


def _draw_box(canvas: "Canvas", boxes: Boxes, symbol: Symbol, color: Any) -> None:
    from sklearn_sspn.plot._canvas import FAINT, INK

    left, top, width = boxes.layers.box(symbol)
    title, rows = boxes.title(symbol), boxes.rows[symbol]
    if not rows:
        canvas.box(left, top, HEADER, HEADER, facecolor=color)
        canvas.text(left + HEADER + PAD, top + HEADER / 2, title)
        return
    canvas.box(left, top, width, HEADER, facecolor=_HEADER_COLOR)
    canvas.text(left + PAD, top + HEADER / 2, title, weight="bold")
    for row in rows:
        canvas.box(left, top + row.top, width, row.height, facecolor="white")
        lines = row.body + row.below
        for i, line in enumerate(lines):
            y = top + row.middle + (i - (len(lines) - 1) / 2) * LINE
            canvas.text(left + PAD, y, line, color=INK if i < len(row.body) else FAINT)
        if row.beside:
            canvas.text(left + width - PAD, top + row.middle, row.beside, ha="right", color=FAINT)
