"""Draw a grammar, as a graph of its symbols.

`_Boxes` chooses the symbols that fit and the text in their boxes. `_LayeredLayout` places the boxes
in columns, from left to right, and routes the lines between them.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.isotonic import isotonic_regression

from sklearn_sspn._data import check_class_names, check_count
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import (
    HARD_RULES,
    PRICES,
    WEIGHTS,
    ClassTable,
    Symbol,
    as_grammar,
    name_or_label,
    symbol_of,
)
from sklearn_sspn.plot._drawing import LINE, plain, text_width, wrap
from sklearn_sspn.plot._input import FittedModel, with_named
from sklearn_sspn.plot._overlay import class_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sklearn_sspn.plot._canvas import Canvas

_HEADER_COLOR, _NO_COLOR = "#e3e8ef", (0.7, 0.7, 0.7, 1.0)
_PAD = 5
_HEADER = LINE + 4
_WIDE, _NARROW = 130, 80  # where a body wraps, in points
_COMFORTABLE = 0.75  # a diagram that takes more of its room would have small text
_MAX_CONSTITUENTS, _MAX_SYMBOLS, _MAX_EDGES = 24, 80, 600
_GAP, _SLACK = 9, 8  # between the boxes of a column, and to spare in the highest column
_SWEEPS = 3

# A slot is a symbol and a column: its box, or in an earlier column a lane that leads to it.
_Slot = tuple[Symbol, int]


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

    Notes
    -----
    A box lists up to ``max_alternatives`` productions, each with up to 24 constituents. If the
    grammar does not fit its axes, or has more than 80 symbols or 600 lines, the terminals lose
    their boxes, and then the heads farthest from the start. A note counts them. ``weights=False``
    saves room, and ``print(grammar)`` gives everything, unrounded.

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

        check_count(max_alternatives, "max_alternatives")
        grammar = as_grammar(self.grammar)
        names, colors = self._terminals(grammar)
        boxes = _Boxes(grammar, names, room(ax), max_alternatives, weights)

        canvas = Canvas(ax, boxes.width, boxes.height)
        self.ax_, self.figure_, self.texts_ = canvas.ax, canvas.ax.figure, canvas.texts
        self.symbols_ = boxes.symbols
        for symbol in boxes.symbols:
            _draw_box(canvas, boxes, symbol, colors.get(symbol))
        self.edges_ = [
            canvas.curve(points, 0, _line_color(colors.get(target), FAINT))
            for points, target in zip(boxes.layout.lines(), boxes.targets, strict=True)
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
        fitted = FittedModel(estimator)
        options = fitted.style() | {"classes": fitted.segmenter.classes_}
        return cls.from_grammar(fitted.segmenter.grammar_, **options | kwargs)

    def _terminals(self, grammar: Grammar) -> tuple[dict[Symbol, str], dict[Symbol, Any]]:
        """Return the name and the colour of each terminal."""
        given = check_class_names(self.class_names)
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


def _draw_box(canvas: "Canvas", boxes: "_Boxes", symbol: Symbol, color: Any) -> None:
    from sklearn_sspn.plot._canvas import FAINT, INK

    left, top, width = boxes.layout.box(symbol)
    title, rows = boxes.title(symbol), boxes.rows[symbol]
    if not rows:
        canvas.box(left, top, _HEADER, _HEADER, facecolor=color)
        canvas.text(left + _HEADER + _PAD, top + _HEADER / 2, title)
        return
    canvas.box(left, top, width, _HEADER, facecolor=_HEADER_COLOR)
    canvas.text(left + _PAD, top + _HEADER / 2, title, weight="bold")
    for row in rows:
        canvas.box(left, top + row.top, width, row.height, facecolor="white")
        lines = row.body + row.below
        for i, line in enumerate(lines):
            y = top + row.middle + (i - (len(lines) - 1) / 2) * LINE
            canvas.text(left + _PAD, y, line, color=INK if i < len(row.body) else FAINT)
        if row.beside:
            canvas.text(left + width - _PAD, top + row.middle, row.beside, ha="right", color=FAINT)


@dataclass(frozen=True)
class _Row:
    """The row of one production, or the remark on those that are left out."""

    top: float
    body: list[str]
    beside: str  # the weights and hard rules, in a wide box
    below: list[str]  # the same, in a narrow box
    targets: list[Symbol]

    @property
    def height(self) -> float:
        """The height in points."""
        return LINE * (len(self.body) + len(self.below)) + 2

    @property
    def middle(self) -> float:
        """The distance of the row's middle from the top of the box."""
        return self.top + self.height / 2


class _Boxes:
    """The boxes that fit in `room`.

    To fit, weights first move under their bodies. Then the terminals' boxes go, since the rows
    name them anyway, and then the heads that are farthest from the start.
    """

    def __init__(
        self,
        grammar: Grammar,
        terminal_names: Mapping[Symbol, str],
        room: tuple[float, float],
        max_alternatives: int,
        weights: bool,
    ) -> None:
        self._grammar, self._names, self._room = grammar, terminal_names, room
        self._limit, self._weights = max_alternatives, weights
        for with_terminals in (True, False):
            fill = self._arrange(self._collect(False, with_terminals))
            if fill <= _COMFORTABLE:
                return
            symbols = self._collect(True, with_terminals)
            if self._arrange(symbols) <= min(fill, 1):
                return
            if fill <= 1:
                self._arrange(self._collect(False, with_terminals))
                return
        count = bisect(range(2, len(symbols)), False, key=lambda n: self._arrange(symbols[:n]) > 1)
        self._arrange(symbols[: count + 1])

    def title(self, symbol: Symbol) -> str:
        """Return a symbol's name."""
        return self._names.get(symbol, plain(symbol))

    def _collect(self, is_narrow: bool, with_terminals: bool) -> list[Symbol]:
        """Make the rows breadth first, so that cutting the list leaves the rest connected."""
        symbols: list[Symbol] = [self._grammar.start]
        self.rows: dict[Symbol, list[_Row]] = {}
        for symbol in symbols:
            rows = self.rows[symbol] = []
            productions = () if symbol in self._names else self._grammar.productions_of(str(symbol))
            top = float(_HEADER)
            for production in productions[: self._limit]:
                rows.append(self._row(production, top, is_narrow))
                top += rows[-1].height
            if hidden := len(productions) - len(rows):
                rows.append(_Row(top, [], "", [f"and {hidden:,} more"], []))
            targets = dict.fromkeys(t for row in rows for t in row.targets if t not in symbols)
            wanted = [t for t in targets if with_terminals or t not in self._names]
            symbols += wanted[: _MAX_SYMBOLS - len(symbols)]
        return symbols

    def _row(self, production: Production, top: float, is_narrow: bool) -> _Row:
        body, words = production.body[:_MAX_CONSTITUENTS], []
        for item in body:
            name = self.title(symbol_of(item))
            # Quotes keep a name with a space from reading as two constituents.
            words.append((f'"{name}"' if " " in name else name) + "+" * isinstance(item, Repeated))
        if hidden := len(production.body) - len(body):
            words.append(f"and {hidden:,} more")
        values = {name: getattr(production, name) for name in WEIGHTS + PRICES if self._weights}
        written = [f"{name}={_number(v)}" for name, v in values.items() if v is not None]
        if self._weights and production.bias is not None:
            written.append(f"bias={' '.join(map(_number, production.bias[: len(body)]))}")
        rules = {name: getattr(production, name) for name in HARD_RULES}
        written += [f"{name}={value}" for name, value in rules.items() if value is not None]
        targets = list(dict.fromkeys(map(symbol_of, body)))
        if is_narrow:
            return _Row(top, wrap(words, _NARROW), "", written, targets)
        return _Row(top, wrap(words, _WIDE), ", ".join(written), [], targets)

    def _arrange(self, symbols: list[Symbol]) -> float:
        """Lay some symbols out, and return how much of the room's width or height they take."""
        everything = [*self._grammar.nonterminals, *self._names]
        sizes = {symbol: self._size(symbol) for symbol in everything if symbol in symbols}
        links = [(s, row, t) for s in sizes for row in self.rows[s] for t in row.targets]
        edges = [(s, row.middle, t, _HEADER / 2) for s, row, t in links if t in sizes]
        if len(edges) > _MAX_EDGES:
            return float("inf")
        self.symbols, self.targets = symbols, [target for _, _, target, _ in edges]
        self.layout = _LayeredLayout(sizes, edges)
        hidden = len(everything) - len(symbols)
        self.note = f"{hidden:,} of {len(everything):,} symbols have no box" if hidden else ""
        self.width = max(self.layout.width, text_width(self.note))
        self.height = self.layout.height + 2 * LINE * bool(hidden)
        return max(self.width / self._room[0], self.height / self._room[1])

    def _size(self, symbol: Symbol) -> tuple[float, float]:
        title, rows = self.title(symbol), self.rows[symbol]
        if not rows:
            return _HEADER + _PAD + text_width(title), _HEADER
        left = max(text_width(line) for row in rows for line in row.body + row.below)
        right = max(text_width(row.beside) + 2 * _PAD if row.beside else 0 for row in rows)
        width = max(text_width(title, "bold"), left + right) + 2 * _PAD
        return width, rows[-1].top + rows[-1].height


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


class _LayeredLayout:
    """Places boxes, and finds lanes between them for the edges that skip a column.

    Parameters
    ----------
    sizes : dict
        The width and height of each box, every source before its targets.
    edges : list of (source, height in the source, target, height in the target)
        Where lines leave and enter the boxes.
    """

    def __init__(
        self,
        sizes: Mapping[Symbol, tuple[float, float]],
        edges: Sequence[tuple[Symbol, float, Symbol, float]],
    ) -> None:
        self._column = dict.fromkeys(sizes, 0)
        order = {symbol: i for i, symbol in enumerate(sizes)}
        for source, _, target, _ in sorted(edges, key=lambda edge: order[edge[0]]):
            self._column[target] = max(self._column[target], self._column[source] + 1)
        self._heights = {
            (symbol, self._column[symbol]): height for symbol, (_, height) in sizes.items()
        }
        self._routes = [self._route(*edge) for edge in edges]
        links = [link for route in self._routes for link in pairwise(route)]
        for _, (slot, _) in links:
            self._heights.setdefault(slot, 0)
        columns = range(max(self._column.values()) + 1)
        # Lines enter boxes at the top, so without a floor the columns would step ever downwards.
        self._floor = _SLACK + max(
            sum(height + _GAP for slot, height in self._heights.items() if slot[1] == column)
            for column in columns
        )
        backwards = [(b, a) for a, b in links]
        self._tops = dict.fromkeys(self._heights, self._floor / 2)
        for sweep in range(2 * _SWEEPS + 1):
            for column in reversed(columns[:-1]) if sweep % 2 else columns:
                self._settle(column, backwards if sweep % 2 else links)
        top = min(self._tops.values())
        self._tops = {slot: y - top for slot, y in self._tops.items()}
        self.height = max(y + self._heights[slot] for slot, y in self._tops.items())

        self._spans, self.width = [], 0.0
        for column in columns:
            arrivals = [(a, b) for a, b in links if b[0][1] == column]
            # Steep lines need a wider gap to be told apart.
            rise = max((abs(self._y(*a) - self._y(*b)) for a, b in arrivals), default=0)
            left = self.width + (min(18 + rise / 5, 110) if column else 0)
            self.width = left + max(
                sizes[symbol][0] for symbol in sizes if self._column[symbol] == column
            )
            self._spans.append((left, self.width))

    def box(self, symbol: Symbol) -> tuple[float, float, float]:
        """Return a box's left, its top, and its column's width."""
        left, right = self._spans[self._column[symbol]]
        return left, self._tops[symbol, self._column[symbol]], right - left

    def lines(self) -> list[list[tuple[float, float]]]:
        """Return the points of each edge, from the right of one column to the left of another."""
        return [
            [(x, self._y(slot, dy)) for slot, dy in route for x in self._spans[slot[1]]][1:-1]
            for route in self._routes
        ]

    def _y(self, slot: _Slot, offset: float) -> float:
        return self._tops[slot] + offset

    def _route(
        self, source: Symbol, leave: float, target: Symbol, enter: float
    ) -> list[tuple[_Slot, float]]:
        first, last = self._column[source], self._column[target]
        lanes = [((target, column), 0.0) for column in range(first + 1, last)]
        return [((source, first), leave), *lanes, ((target, last), enter)]

    def _settle(self, column: int, links: Sequence[Sequence[tuple[_Slot, float]]]) -> None:
        """Bring a column's slots as level with their neighbours as they can be without overlap."""
        pulls: dict[_Slot, list[float]] = {s: [] for s in self._tops if s[1] == column}
        for neighbour, (slot, offset) in links:
            if slot in pulls:
                pulls[slot].append(self._y(*neighbour) - offset)
        wanted = {s: sum(ys) / len(ys) if ys else self._tops[s] for s, ys in pulls.items()}
        slots = sorted(wanted, key=lambda slot: wanted[slot] + self._heights[slot] / 2)
        stacked = np.cumsum([0, *(self._heights[slot] + _GAP for slot in slots[:-1])])
        spare = self._floor - stacked[-1] - self._heights[slots[-1]]
        shifts = isotonic_regression(np.array([wanted[slot] for slot in slots]) - stacked)
        tops = stacked + shifts.clip(0, spare)
        self._tops.update(zip(slots, tops.tolist(), strict=True))
