import math
import random

import numpy as np
import pytest

from sklearn_sspn.grammar import Grammar, GrammarError, Repeated
from sklearn_sspn.grammar._grammar import (
    boundary_ranges,
    clear_weights,
    fill_weights,
    order_boundaries,
    scale_boundaries,
    with_weights,
)

CHAIN = Grammar.from_text("S -> a A [boundary=8]\nA -> B\nB -> b C+ [boundary=4]\nC -> c d")


def pairs(grammar):
    """List every (above, below) pair of productions with boundaries, by walking each path."""
    productions = grammar.productions

    def below(production):
        heads = [item.symbol if isinstance(item, Repeated) else item for item in production.body]
        direct = {i for i, other in enumerate(productions) if other.head in heads}
        return direct.union(*(below(productions[i]) for i in direct))

    return [
        (i, j)
        for i, production in enumerate(productions)
        for j in below(production)
        if production.has_boundary and productions[j].has_boundary
    ]


def boundaries(grammar):
    return [production.boundary for production in grammar.productions]


def test_fill_by_hand():
    grammar = Grammar.from_text(
        """S -> A+ B [cost=2]
           A -> a b [boundary=5] | c d
           B -> C
           C -> e D [boundary=0.25]
           D -> f g"""
    )
    assert fill_weights(grammar) == Grammar.from_text(
        """S -> A+ B [boundary=5, cost=2, each=0]
           A -> a b [boundary=5, cost=0] | c d [boundary=1, cost=0]
           B -> C [cost=0]
           C -> e D [boundary=0.25, cost=0]
           D -> f g [boundary=0.25, cost=0]"""
    )


def test_ranges_and_defaults_against_path_walking(random_grammars):
    for grammar in random_grammars:
        written, filled = boundaries(grammar), boundaries(fill_weights(grammar))
        related = pairs(grammar)
        for index, found in enumerate(boundary_ranges(grammar)):
            below = [written[j] for i, j in related if i == index and written[j] is not None]
            above = [written[i] for i, j in related if j == index and written[i] is not None]
            assert found == (max(below, default=0), min(above, default=math.inf))
            assert written[index] in (None, filled[index])
        assert all(filled[i] >= filled[j] for i, j in related)


def test_ordering_against_path_walking(random_grammars):
    rng = random.Random(0)
    for grammar in random_grammars:
        proposed = [rng.uniform(0, 5) for _ in grammar.productions]
        related = pairs(grammar)
        assert order_boundaries(grammar, proposed) == [
            min([proposed[k], *(proposed[i] for i, j in related if j == k)]) * p.has_boundary
            for k, p in enumerate(grammar.productions)
        ]
        if any(proposed[i] < proposed[j] for i, j in related):
            with pytest.raises(GrammarError, match="may not grow"):
                with_weights(grammar, proposed, proposed, proposed)
        else:
            result = with_weights(grammar, proposed, proposed, proposed)
            assert Grammar(result.productions) == result


def test_with_weights_ignores_what_does_not_apply():
    result = with_weights(CHAIN, np.array([3, np.nan, 2, 1]), np.arange(4), np.full(4, 7, "f4"))
    assert result == Grammar.from_text(
        """S -> a A [boundary=3, cost=0]
           A -> B [cost=1]
           B -> b C+ [boundary=2, cost=2, each=7]
           C -> c d [boundary=1, cost=3]"""
    )
    assert clear_weights(result) == Grammar.from_text("S -> a A\nA -> B\nB -> b C+\nC -> c d")


def test_with_weights_checks_its_values():
    with pytest.raises(GrammarError, match="finite"):
        with_weights(CHAIN, [1] * 4, [np.nan] * 4, [0] * 4)
    with pytest.raises(ValueError, match="shorter"):
        with_weights(CHAIN, [1] * 3, [0] * 4, [0] * 4)
    with pytest.raises(GrammarError, match="line 4, column 6"):
        with_weights(CHAIN, [1, 1, 1, 2], [0] * 4, [0] * 4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        (np.float32(0.5), [4, None, 2, 0.5]),
        (0, [0, None, 0, 0]),
        ({}, [8, None, 4, 1]),
        ({"B": 2}, [8, None, 8, 1]),
    ],
)
def test_scaling(factor, expected):
    assert boundaries(scale_boundaries(CHAIN, factor)) == expected


def test_scaling_caps_with_a_warning():
    with pytest.warns(UserWarning, match="B from 4 to 2, C from 3 to 2"):
        assert boundaries(scale_boundaries(CHAIN, {"S": 0.25, "C": 3})) == [2, None, 2, 2]


@pytest.mark.parametrize(
    "factor", [-1, np.nan, np.inf, "2", None, True, [1], 1e12, {"S": -1}, {"a": 1}, {0: 1}]
)
def test_bad_factor(factor):
    with pytest.raises(ValueError, match="boundary_factor"):
        scale_boundaries(CHAIN, factor)


def test_changing_weights_keeps_hard_rules_and_drops_a_comment_on_the_old_each():
    grammar = Grammar.from_text("#: drops specks\nS -> 0 1+ [each=9, most=2, layout=nested]")
    assert str(scale_boundaries(grammar, 2)).splitlines() == [
        "#: drops specks",
        "S -> 0 1+ [boundary=2, cost=0, each=9, layout=nested, most=2]",
    ]
    assert str(clear_weights(grammar)) == "S -> 0 1+ [layout=nested, most=2]"
