"""Choose the part of a grammar that fits a picture, and the text in each symbol's box."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass

from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import HARD_RULES, WEIGHTS, Symbol, symbol_of
from sklearn_sspn.plot._layers import Layers
from sklearn_sspn.plot._text import LINE, plain, text_width, wrap

PAD = 5
HEADER = LINE + 4
_WIDE, _NARROW = 130, 80  # where a body wraps, in points
_COMFORTABLE = 0.75  # a diagram that takes more of its room would have small text
_MAX_CONSTITUENTS, _MAX_SYMBOLS, _MAX_EDGES = 24, 80, 600


@dataclass(frozen=True)
class Row:
    """One alternative, or the remark on those that are left out."""

    top: float
    body: list[str]
    beside: str  # the weights are either here
    below: list[str]  # or here
    targets: list[Symbol]

    @property
    def height(self) -> float:
        """In points."""
        return LINE * (len(self.body) + len(self.below)) + 2

    @property
    def middle(self) -> float:
        """From the top of the box."""
        return self.top + self.height / 2


class Boxes:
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
        self.rows: dict[Symbol, list[Row]] = {}
        for symbol in symbols:
            rows = self.rows[symbol] = []
            productions = () if symbol in self._names else self._grammar.productions_of(str(symbol))
            top = float(HEADER)
            for production in productions[: self._limit]:
                rows.append(self._row(production, top, is_narrow))
                top += rows[-1].height
            if hidden := len(productions) - len(rows):
                rows.append(Row(top, [], "", [f"and {hidden:,} more"], []))
            found = dict.fromkeys(t for row in rows for t in row.targets if t not in symbols)
            wanted = [t for t in found if with_terminals or t not in self._names]
            symbols += wanted[: _MAX_SYMBOLS - len(symbols)]
        return symbols

    def _row(self, production: Production, top: float, is_narrow: bool) -> Row:
        body, words = production.body[:_MAX_CONSTITUENTS], []
        for item in body:
            name = self.title(symbol_of(item))
            # Quotes keep a name with a space from reading as two constituents.
            words.append((f'"{name}"' if " " in name else name) + "+" * isinstance(item, Repeated))
        if hidden := len(production.body) - len(body):
            words.append(f"and {hidden:,} more")
        values = {name: getattr(production, name) for name in WEIGHTS if self._weights}
        written = [f"{name}={_number(v)}" for name, v in values.items() if v is not None]
        rules = {name: getattr(production, name) for name in HARD_RULES}
        written += [f"{name}={value}" for name, value in rules.items() if value is not None]
        targets = list(dict.fromkeys(map(symbol_of, body)))
        if is_narrow:
            return Row(top, wrap(words, _NARROW), "", written, targets)
        return Row(top, wrap(words, _WIDE), ", ".join(written), [], targets)

    def _arrange(self, symbols: list[Symbol]) -> float:
        """Lay some symbols out, and return how much of the room's width or height they take."""
        everything = [*self._grammar.nonterminals, *self._names]
        sizes = {symbol: self._size(symbol) for symbol in everything if symbol in symbols}
        links = [(s, row, t) for s in sizes for row in self.rows[s] for t in row.targets]
        edges = [(s, row.middle, t, HEADER / 2) for s, row, t in links if t in sizes]
        if len(edges) > _MAX_EDGES:
            return float("inf")
        self.symbols, self.targets = symbols, [target for _, _, target, _ in edges]
        self.layers = Layers(sizes, edges)
        hidden = len(everything) - len(symbols)
        self.note = f"{hidden:,} of {len(everything):,} symbols have no box" if hidden else ""
        self.width = max(self.layers.width, text_width(self.note))
        self.height = self.layers.height + 2 * LINE * bool(hidden)
        return max(self.width / self._room[0], self.height / self._room[1])

    def _size(self, symbol: Symbol) -> tuple[float, float]:
        title, rows = self.title(symbol), self.rows[symbol]
        if not rows:
            return HEADER + PAD + text_width(title), HEADER
        left = max(text_width(line) for row in rows for line in row.body + row.below)
        right = max(text_width(row.beside) + 2 * PAD if row.beside else 0 for row in rows)
        width = max(text_width(title, "bold"), left + right) + 2 * PAD
        return width, rows[-1].top + rows[-1].height


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"
