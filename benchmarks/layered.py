"""The layered grammars of the paper's experiments."""

from collections.abc import Sequence
from itertools import combinations
from string import ascii_uppercase

import numpy as np

from sklearn_sspn import Grammar, Production

_DECAY = 0.85
_MAX_COST = 0.03

_Body = tuple[str | int, ...]


def layered_grammar(
    height: int,
    *,
    n_symbols: int = 4,
    n_productions: int = 3,
    boundary: float = 20,
    n_classes: int = 8,
    seed: int = 0,
) -> Grammar:
    """Draw a grammar of binary productions, with layers of symbols between start and classes.

    The start symbol has a production for each pair of symbols in the first layer. The pairs of
    classes are dealt evenly among the symbols of the last layer. Each production costs a random
    amount of up to 0.03 a pixel.

    Parameters
    ----------
    height : int
        The number of layers. At 0 the start symbol produces the pairs of classes itself.
    n_symbols : int, default=4
        The number of symbols in a layer.
    n_productions : int, default=3
        The number of productions of a symbol, in all layers but the last. Bodies such as
        ``B0 B0`` are used only once the pairs of different symbols run out.
    boundary : float, default=20
        The start symbol's boundary. Each layer has 0.85 of the one above.
    n_classes : int, default=8
        The terminals are the labels from 0 to ``n_classes - 1``.
    seed : int, default=0
        Seeds the bodies and the costs, which do not depend on `boundary`.

    Returns
    -------
    Grammar
        A grammar in which every symbol is reachable.

    Examples
    --------
    >>> len(layered_grammar(2).productions)
    46
    """
    if height < 0 or n_symbols < 2 or n_classes * (n_classes - 1) // 2 < n_symbols:
        raise ValueError(
            "A layered grammar needs height >= 0, n_symbols >= 2 and a pair of classes for each "
            f"symbol; got height={height}, n_symbols={n_symbols} and n_classes={n_classes}."
        )
    if not 1 <= n_productions <= (most := n_symbols * (n_symbols + 1) // 2):
        raise ValueError(
            f"{n_symbols} symbols allow 1 to {most} productions each; got {n_productions}."
        )
    rng = np.random.default_rng(seed)
    layers = [["Scene"], *(_names(depth, n_symbols) for depth in range(height))]
    productions = []
    for depth, heads in enumerate(layers):
        if depth == height:
            bodies = _deal(list(combinations(range(n_classes), 2)), len(heads), rng)
        elif depth == 0:
            bodies = [list(combinations(layers[1], 2))]
        else:
            bodies = _draw(layers[depth + 1], n_productions, rng)
        productions += [
            Production(head, body, boundary * _DECAY**depth, round(rng.uniform(0, _MAX_COST), 3))
            for head, alternatives in zip(heads, bodies, strict=True)
            for body in alternatives
        ]
    return Grammar(productions)


def _names(depth: int, n_symbols: int) -> list[str]:
    repeats, letter = divmod(depth, len(ascii_uppercase))
    return [f"{ascii_uppercase[letter] * (repeats + 1)}{i}" for i in range(n_symbols)]


def _deal(pairs: Sequence[_Body], n_heads: int, rng: np.random.Generator) -> list[list[_Body]]:
    order = rng.permutation(len(pairs))
    return [[pairs[i] for i in sorted(order[head::n_heads])] for head in range(n_heads)]


def _draw(symbols: list[str], n_productions: int, rng: np.random.Generator) -> list[list[_Body]]:
    """Draw bodies for as many heads as there are `symbols`, using every symbol."""
    ring = rng.permutation(len(symbols))
    drawn = []
    for head in range(len(symbols)):
        pairs: list[_Body] = list(combinations(symbols, 2))
        rng.shuffle(pairs)
        # Each head starts with a pair that holds a symbol of its own, so none is unreachable.
        own = next(pair for pair in pairs if symbols[ring[head]] in pair)
        pairs.remove(own)
        doubles: list[_Body] = [(symbols[i], symbols[i]) for i in rng.permutation(len(symbols))]
        drawn.append([own, *pairs, *doubles][:n_productions])
    return drawn
