import random

import numpy as np
import pytest

from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._classes import Namer, flat_grammar, resolve_terminals


@pytest.mark.parametrize(
    ("classes", "names", "expected"),
    [
        ([5], None, "Scene -> Class5; Class5 -> 5"),
        (np.array([True]), None, "Scene -> Class1; Class1 -> 1"),
        ([-1], None, "Scene -> ClassMinus1; ClassMinus1 -> -1"),
        (["3"], None, 'Scene -> Class3; Class3 -> "3"'),
        (["Scene"], None, "Scene2 -> SceneRegion; SceneRegion -> Scene"),
        (
            [0, 1],
            {0: "sky", 1: "cell wall"},
            'Scene -> Sky CellWall; Sky -> sky; CellWall -> "cell wall"',
        ),
    ],
)
def test_flat_grammar(classes, names, expected):
    assert flat_grammar(classes, names) == Grammar.from_text(expected.replace(";", "\n"))


def test_heads_are_fresh_and_valid():
    namer = Namer([0], {0: "Land", 1: "Land2"})
    wishes = ["Land", "Land", "A1", "A1", "two words", "", "7"]
    heads = ["Land3", "Land4", "A1", "A1_2", "TwoWords", "Part", "Part7"]
    assert [namer.head(wish) for wish in wishes] == heads


def test_any_names_give_a_flat_grammar_with_one_wrapper_per_class():
    rng = random.Random(0)
    pieces = ["a", "A", "ß", "天", "\u0301", "2", " ", "_", "-", "😀", "\n", "Scene", "Class"]
    for _ in range(200):
        classes = sorted({"".join(rng.choices(pieces, k=rng.randint(0, 3))) for _ in range(12)})
        grammar = flat_grammar(classes, None)
        positions = resolve_terminals(grammar, classes, None)
        assert [positions[p.body[0]] for p in grammar.productions[1:]] == list(range(len(classes)))
        assert Grammar.from_text(str(grammar)) == grammar
