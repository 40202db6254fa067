from itertools import combinations

import numpy as np
import pytest

from benchmarks.cases import Case, load_cases
from benchmarks.layered import layered_grammar
from benchmarks.paper.flat import count_paths
from benchmarks.paper.problem import shrink_case, shrink_grammar, split_levels
from sklearn_sspn import Grammar


@pytest.mark.parametrize(
    ("height", "n_rules", "n_paths"), [(0, 28, 56), (1, 34, 168), (2, 46, 1008), (6, 94, 1306368)]
)
def test_layered_sizes(height, n_rules, n_paths):
    grammar = layered_grammar(height)
    assert len(grammar.productions) == n_rules
    assert count_paths(grammar) == n_paths
    last = [p for p in grammar.productions if isinstance(p.body[0], int)]
    assert sorted(p.body for p in last) == list(combinations(range(8), 2))
    assert {p.boundary for p in last} == {20 * 0.85**height}


@pytest.mark.parametrize("n_productions", range(1, 7))
def test_every_symbol_is_used_and_doubles_come_last(n_productions):
    for seed in range(10):
        grammar = layered_grammar(3, n_symbols=3, n_productions=n_productions, seed=seed)
        assert len(grammar.nonterminals) == 10
        bodies = [p.body for p in grammar.productions_of("B1")]
        assert len(bodies) == n_productions
        assert sum(a == b for a, b in bodies) == max(n_productions - 3, 0)


def test_only_the_seed_changes_the_draw():
    assert shrink_grammar(layered_grammar(2, boundary=20), 4) == layered_grammar(2, boundary=5)
    assert layered_grammar(2, seed=1) != layered_grammar(2)


@pytest.mark.parametrize(
    "options", [{"height": -1}, {"n_symbols": 1}, {"n_classes": 3}, {"n_productions": 11}]
)
def test_impossible_layers_are_refused(options):
    with pytest.raises(ValueError, match="got"):
        layered_grammar(**{"height": 2} | options)


@pytest.mark.parametrize(
    "text", ["S -> 0 1 2 [boundary=1]", "S -> 0 1", "S -> A 0 [boundary=1]\nA -> 1 2 [boundary=1]"]
)
def test_the_baselines_refuse_other_grammars(text):
    with pytest.raises(ValueError, match="binary productions"):
        split_levels(Grammar.from_text(text))


def test_shrinking_averages_whole_blocks():
    values = np.arange(15).reshape(3, 5)
    case = Case("a", values[..., None].astype(np.uint8), np.dstack([values, -values]), values)
    small = shrink_case(case, 2)
    assert small.image.tolist() == [[[3], [5]]]
    assert small.costs.tolist() == [[[3, -3], [5, -5]]]
    assert small.labels.tolist() == [[6, 8]]
    with pytest.raises(ValueError, match="too small"):
        shrink_case(case, 4)


def test_a_folder_without_cases_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds 'parsing'"):
        load_cases(tmp_path)
