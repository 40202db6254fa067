import pickle

import numpy as np
import pytest

from sklearn_sspn.grammar import ClassName, Grammar, GrammarError
from sklearn_sspn.grammar._classes import check_producible, resolve_terminals, terminal_labels
from sklearn_sspn.grammar._grammar import fill_weights

NAMES = {3: "sky", 7: "tree", 9: "cow"}
read = Grammar.from_text


@pytest.mark.parametrize(
    ("text", "classes", "names", "expected"),
    [
        ("S -> 1001 3+", np.array([3, 7, 1001]), None, {1001: 2, 3: 0}),
        ("S -> 1 0", [1, 0], None, {1: 0, 0: 1}),
        ("S -> 1 0", np.array([False, True]), None, {1: 1, 0: 0}),
        ("S -> 2", [1.0, 2.0], None, {2: 1}),
        ("S -> tree 7 sky", [3, 7], NAMES, {"tree": 1, 7: 1, "sky": 0}),
        ('S -> b "3"', np.array(["3", "b"]), None, {"b": 1, "3": 0}),
        ("S -> sky t", ["s", "t"], {"s": "sky"}, {"sky": 0, "t": 1}),
        ('Cell -> 0 "Cell"', [0, 1], {np.int8(1): "Cell"}, {0: 0, ClassName("Cell"): 1}),
        ("S -> caf\xe9", [0, 1], {1: "cafe\u0301"}, {"caf\xe9": 1}),
    ],
)
def test_resolve(text, classes, names, expected):
    assert resolve_terminals(read(text), classes, names) == expected


@pytest.mark.parametrize(
    ("terminal", "classes", "names", "diagnosis"),
    [
        ("tre", [3, 7], NAMES, r"Did you mean 'tree'\? The classes are 3 \('sky'\), 7"),
        ("Lnad", [3, 7], NAMES, "Did you mean 'Land'"),
        ("cow", [3, 7], NAMES, "label 9, which is not among"),
        ("0", [3, 7], None, "terminal 0 matches no class. The classes are 3, 7"),
        ("sky", [3, 7], None, "Pass class_names"),
        ('"3"', [3, 7], None, "bare integer"),
        ("3", ["3"], None, 'write "3"'),
        ("3", ["a"], None, "labels are strings"),
        ("2", [False, True], None, "matches no class"),
    ],
)
def test_unknown_terminal(terminal, classes, names, diagnosis):
    # The position must survive what the estimator does to a grammar.
    grammar = pickle.loads(pickle.dumps(fill_weights(read(f"\nS -> Land\nLand  ->  {terminal}+"))))
    with pytest.raises(GrammarError, match=diagnosis) as caught:
        resolve_terminals(grammar, classes, names)
    assert (caught.value.line, caught.value.column) == (3, 11)


@pytest.mark.parametrize("check", [resolve_terminals, terminal_labels, check_producible])
def test_bare_token_that_is_head_and_class(check):
    with pytest.raises(GrammarError, match="line 1, column 8: sky is both a head and"):
        check(read("S -> 7 sky\nsky -> 3"), [3, 7], NAMES)


@pytest.mark.parametrize(
    ("classes", "names", "diagnosis"),
    [
        ([0, 1], {0: "a", 1: "a"}, "0 and 1 are both called 'a'"),
        (["a", "b"], {"a": "b"}, "both called 'b'"),
        ([0, 1], ["a", "b"], "must map labels to names"),
        ([0, 1], {"a": 0}, "must map labels to strings"),
        ([0, 1], {"0": "a"}, "labels are numbers"),
        ([0, 0], None, "listed once"),
        ([0, 0.5], None, "whole numbers"),
        (["a", 0], None, "all strings"),
    ],
)
def test_bad_classes(classes, names, diagnosis):
    with pytest.raises(ValueError, match=diagnosis):
        resolve_terminals(read("S -> 0"), classes, names)


def test_terminal_labels_include_absent_ones():
    assert terminal_labels(read("S -> cow 3 sky 12"), [3], NAMES) == [9, 3, 12]
    assert terminal_labels(read("S -> a new"), ["a"], None) == ["a", "new"]
    assert repr(terminal_labels(read("S -> 0 1"), np.array([False]), None)) == "[False, True]"


@pytest.mark.parametrize(
    ("text", "classes"), [("S -> skye", [3]), ("S -> 3", ["a"]), ("S -> 2", [True])]
)
def test_terminals_that_cannot_be_labels(text, classes):
    with pytest.raises(GrammarError, match="line 1, column 6: .* matches no class"):
        terminal_labels(read(text), classes, None)


def test_unproducible_classes_are_named():
    grammar = read("S -> sky")
    check_producible(grammar, [3], NAMES)
    with pytest.raises(GrammarError, match=r"classes 7 \('tree'\), 8\. Add them") as caught:
        check_producible(grammar, [3, 7, 8], NAMES)
    assert caught.value.line is None


def test_unproducible_class_points_at_the_misspelling_not_at_an_absent_class():
    with pytest.raises(GrammarError, match=r"class 7 .* Did you mean 'tree'") as caught:
        check_producible(read("S -> sky cow\n | tre"), [3, 7], NAMES)
    assert (caught.value.line, caught.value.column) == (2, 4)
