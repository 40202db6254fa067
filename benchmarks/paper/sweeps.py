"""The experiments: which grammars, and which methods on each."""

from collections.abc import Iterator
from functools import partial

from benchmarks.layered import layered_grammar
from benchmarks.paper.runner import METHODS, Point
from sklearn_sspn import Grammar

AXES = {
    "boundary": "Boundary strength",
    "height": "Grammar height",
    "productions": "Productions per nonterminal",
}
FULL_SIZE = "full_size"

BOUNDARIES = (0.3, 1, 3, 10, 30, 100)
HEIGHTS = (0, 1, 2, 3, 4, 6)
PRODUCTIONS = (1, 2, 3, 4, 5, 6)
# Above these heights a method would only wait for the time cap.
_TALLEST = {"plain_expansion": 4, "valid_expansion": 3}
_FULL_SIZE_SECONDS = 300


def points(height_2: Grammar, shrink: int, seconds: float, gigabytes: float) -> Iterator[Point]:
    """Yield the paper's three sweeps, and then one sweep of expansion on full-size images."""
    point = partial(Point, shrink=shrink, seconds=seconds, gigabytes=gigabytes)
    for boundary in BOUNDARIES:
        grammar = layered_grammar(2, n_symbols=3, n_productions=4, boundary=boundary)
        yield point("boundary", boundary, grammar, METHODS)
    for height in HEIGHTS:
        methods = tuple(method for method in METHODS if height <= _TALLEST.get(method, height))
        yield point("height", height, layered_grammar(height, boundary=10), methods)
    for count in PRODUCTIONS:
        grammar = layered_grammar(2, n_productions=count, boundary=10)
        yield point("productions", count, grammar, METHODS)
    methods = ("plain_expansion", "expansion", "multiscale")
    yield Point(FULL_SIZE, 2, height_2, methods, 1, _FULL_SIZE_SECONDS, gigabytes, one_sweep=True)
