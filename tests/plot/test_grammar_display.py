import matplotlib.pyplot as plt
import numpy as np
import pytest

from sklearn_sspn import Grammar, GrammarError, Production
from sklearn_sspn.plot import GrammarDisplay, SegmentationDisplay

SMEAR = """
Smear -> 0 Cell+ [boundary=4, each=12500]
Cell  -> "$x$" Core [boundary=2, cost=0.123456] | "_a b" Core
Core  -> 0 | "<b>"
"""


def texts(display):
    return [text.get_text() for text in display.texts_]


def swatches(display):
    squares = [p for p in display.ax_.patches if hasattr(p, "get_width") and p.get_width() == 16]
    return [patch.get_facecolor() for patch in squares]


def random_grammar(seed, n_heads):
    rng, productions = np.random.default_rng(seed), {}
    for i in range(n_heads):
        below = [*(f"Head{j}" for j in range(i + 1, n_heads)), *"abcde"]
        children = [f"Head{j}" for j in (2 * i + 1, 2 * i + 2) if j < n_heads]
        for _ in range(rng.integers(1, 4)):
            body = (*children, *rng.choice(below, 2 - bool(children), replace=False))
            productions[i, frozenset(body)] = Production(f"Head{i}", body, cost=rng.normal())
    return Grammar(productions.values())


def test_symbols_rows_and_weights(assert_clean):
    display = GrammarDisplay.from_grammar(SMEAR, class_names={0: "glass"})
    assert texts(display) == [
        *("Smear", "glass Cell+", "boundary=4, each=12500", "glass"),
        *("Cell", "$x$ Core", "boundary=2, cost=0.1235", '"_a b" Core', "$x$"),
        *("Core", "glass", "<b>", "_a b", "<b>"),
    ]
    assert not any(text.get_parse_math() for text in display.texts_)
    assert_clean(display)
    assert not any("=" in text for text in texts(display.plot(weights=False)))


def test_lines_join_each_row_to_its_constituents():
    display = GrammarDisplay.from_grammar("S -> A y | A z\nA -> x y")
    places = np.array([text.get_position() for text in display.texts_])

    def nearest(point, side):
        """Name the closest text that is level with the point, on one side of it."""
        offsets = places - point
        level = (abs(offsets[:, 1]) < 5) & (side * offsets[:, 0] > 0)
        return texts(display)[np.where(level, abs(offsets[:, 0]), np.inf).argmin()]

    ends = [edge.get_path().vertices[[0, -1]] for edge in display.edges_]
    joined = sorted((nearest(start, -1), nearest(end, 1)) for start, end in ends)
    assert joined == [(row, part) for row in ("A y", "A z", "x y") for part in row.split()]


@pytest.mark.parametrize("size", [None, (4, 3), (9, 6)])
@pytest.mark.parametrize("n_heads", [1, 4, 9, 40])
def test_random_grammars_stay_legible(n_heads, size, assert_clean):
    grammar = random_grammar(n_heads, n_heads)
    display = GrammarDisplay.from_grammar(grammar, ax=size and plt.subplots(figsize=size)[1])
    assert_clean(display)
    total = n_heads + len(grammar.terminals)
    hidden = total - len(set(display.symbols_))
    notes = [text for text in texts(display) if "no box" in text]
    assert notes == [f"{hidden} of {total} symbols have no box"] * bool(hidden)
    assert size or n_heads > 4 or not hidden


def test_long_lists_are_cut(assert_clean):
    body = " ".join(map(str, range(30)))
    display = GrammarDisplay.from_grammar(f"S -> {body} | a | b | c", max_alternatives=2)
    assert {"and 2 more", "8 of 34 symbols have no box"} <= set(texts(display))
    assert any(text.endswith("and 6 more") for text in texts(display))
    assert_clean(display)


def test_a_dense_grammar_has_a_bounded_number_of_lines():
    heads = [f"H{i}" for i in range(9)]
    rules = [Production(h, tuple(range(i, i + 9))) for h in heads for i in range(10)]
    ax = plt.subplots(figsize=(60, 60), dpi=10)[1]
    display = GrammarDisplay.from_grammar(Grammar([Production("S", heads), *rules]), ax=ax)
    assert len(display.edges_) == 9


def test_colours_by_label_or_name():
    colors = {0: "red", "sea": "blue"}
    display = GrammarDisplay.from_grammar("S -> sea 0", colors=colors)
    assert swatches(display) == [(0, 0, 1, 1), (1, 0, 0, 1)]
    display = GrammarDisplay.from_grammar("S -> 5 0", classes=[0], colors=colors)
    assert swatches(display) == [(0.7, 0.7, 0.7, 1), (1, 0, 0, 1)]


def test_from_estimator_has_the_colours_of_the_segmentation(segmenter, stripes):
    segmenter.fit(*stripes)
    display = GrammarDisplay.from_estimator(segmenter)
    legend = SegmentationDisplay.from_estimator(segmenter, stripes[0][0]).legend_
    assert texts(display)[-3:] == ["red", "green", "blue"]
    assert swatches(display) == [patch.get_facecolor() for patch in legend.get_patches()]


def test_bad_input():
    with pytest.raises(GrammarError):
        GrammarDisplay.from_grammar("S -> S")
    with pytest.raises(ValueError, match="max_alternatives"):
        GrammarDisplay.from_grammar("S -> a", max_alternatives=0)
    assert not plt.get_fignums()


def test_hard_rules_are_shown_even_without_weights():
    text = "S -> 0 A+ [boundary=3, most=2]\nA -> 1 2 [layout=stacked, axis=-1]"
    shown = " ".join(t.get_text() for t in GrammarDisplay.from_grammar(text, weights=False).texts_)
    assert all(rule in shown for rule in ("most=2", "layout=stacked", "axis=-1"))
    assert "boundary" not in shown
