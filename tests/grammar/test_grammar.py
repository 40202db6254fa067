import copy
import dataclasses
import itertools
import pickle
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import skops.io

from sklearn_sspn.grammar import ClassName, Grammar, GrammarError, Production, Repeated

TEXT = "S -> B A 0 [boundary=2]\nB -> x\nA -> B+ y\nB -> 0 z"


def test_accessors():
    grammar = Grammar.from_text(TEXT)
    assert grammar.start == "S"
    assert grammar.nonterminals == ("S", "A", "B")
    assert grammar.terminals == (0, "x", "y", "z")
    assert [p.head for p in grammar.productions] == ["S", "B", "A", "B"]
    assert grammar.productions_of("B") == (Production("B", ("x",)), Production("B", (0, "z")))
    with pytest.raises(GrammarError, match="no head 'b'. Did you mean 'B'"):
        grammar.productions_of("b")


def test_heads_come_before_the_heads_in_their_bodies(random_grammars):
    for grammar in random_grammars:
        rank = {head: i for i, head in enumerate(grammar.nonterminals)}
        assert rank[grammar.start] == 0
        for production in grammar.productions:
            for item in production.body:
                symbol = item.symbol if isinstance(item, Repeated) else item
                assert symbol in grammar.terminals or rank[symbol] > rank[production.head]


def test_equal_by_value():
    grammar = Grammar.from_text('\n S -> "a"+ "S" 1 [cost=-0] # comment')
    built = Grammar(
        [Production("S", [Repeated(np.str_("a")), ClassName("S"), np.uint8(1)], cost=0)]
    )
    assert len({grammar, built}) == 1
    assert str(grammar) == str(built) == 'S -> a+ "S" 1 [cost=0]'
    assert [type(terminal) for terminal in built.terminals] == [str, ClassName, int]
    assert grammar != Grammar.from_text('S -> a+ "S" 1')
    assert grammar != Grammar.from_text('S -> a+ "S" "1" [cost=0]')
    assert grammar != str(grammar)


def test_immutable():
    grammar = Grammar.from_text(TEXT)
    with pytest.raises(AttributeError, match="immutable"):
        grammar.productions = ()
    with pytest.raises(AttributeError, match="immutable"):
        del grammar.start
    with pytest.raises(dataclasses.FrozenInstanceError):
        grammar.productions[0].cost = 1


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda grammar: pickle.loads(pickle.dumps(grammar)),
        lambda grammar: skops.io.loads(skops.io.dumps(grammar), trusted=[Grammar]),
    ],
)
def test_copies_are_equal(duplicate, random_grammars):
    for grammar in [Grammar.from_text(TEXT), *random_grammars[:20]]:
        assert duplicate(grammar) == grammar
        assert duplicate(grammar).nonterminals == grammar.nonterminals


def test_error_survives_pickling():
    with pytest.raises(ValueError, match="recursive") as caught:
        Grammar.from_text("S -> a S")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.line, error.column) == (GrammarError, 1, 8)
    assert str(error) == str(caught.value)


def test_version_1_file_keeps_its_meaning():
    assert Grammar.from_file(Path(__file__).with_name("version_1.txt")).productions == (
        Production("Scene", ("sky", "Shore"), boundary=12.5),
        Production("Shore", ("wet sand", Repeated("Bird")), boundary=8, each=1500),
        Production("Shore", ("café", -1, "3"), cost=-0.125),
        Production("Bird", ("sea-gull",)),
        Production("Bird", ('a "#" \\\né',)),
        Production("Shore", (ClassName("Scene"), Repeated(255))),
    )


def test_version_2_file_keeps_its_meaning():
    productions = Grammar.from_file(Path(__file__).with_name("version_2.txt")).productions
    assert productions == (
        Production("Scene", ("layout", Repeated("Left"), "Section"), boundary=4, each=2, most=1),
        Production("Left", ("nested", "most"), layout="nested"),
        Production("Section", (0, "axis", 0), layout="stacked"),
        Production("Section", (1, 2), layout="stacked", axis=-1),
    )
    assert productions[0].comment == "One at most."


def test_version_3_file_keeps_its_meaning():
    price = {"exception": 120, "margin": 0.5}
    assert Grammar.from_file(Path(__file__).with_name("version_3.txt")).productions == (
        Production("Scene", ("bias", Repeated("Heart")), boundary=4, most=1, **price),
        Production("Heart", ("margin", "exception"), bias=(-1.5, 0.25), layout="nested", axis=-3),
    )


@pytest.mark.parametrize(
    ("body", "expected"), [(("a",), False), (("a", "a"), True), ((Repeated(1),), True)]
)
def test_has_boundary(body, expected):
    assert Production("S", body).has_boundary is expected


@pytest.mark.parametrize(
    ("build", "diagnosis"),
    [
        (lambda: Production("two words", ("a",)), "cannot be a head"),
        (lambda: Production(3, ("a",)), "cannot be a head"),
        (lambda: Production("S", "sky"), "tuple of symbols"),
        (lambda: Production("S", {"a", "b"}), "tuple of symbols"),
        (lambda: Production("S", ()), "at least one symbol"),
        (lambda: Production("S", (1.5,)), "got 1.5"),
        (lambda: Production("S", (2**64,)), "64-bit"),
        (lambda: Production("S", itertools.count()), "1,000 constituents"),
        (lambda: Production("S", ("a",), cost="1"), "must be a number"),
        (lambda: Production("S", ("a",), cost=True), "must be a number"),
        (lambda: Production("S", ("a",), cost=np.float32("nan")), "finite"),
        (lambda: Production("S", ("a",), cost=10**400), "finite"),
        (lambda: Repeated(Repeated("a")), "A symbol must be"),
        (lambda: ClassName(3), "must be a string"),
        (lambda: Grammar([]), "at least one production"),
        (lambda: Grammar(Production("S", (i,)) for i in itertools.count()), "10,000 productions"),
        (lambda: Grammar([Production("S", ("a", "S"))]), "In 'S -> a S': .* recursive"),
    ],
)
def test_bad_objects(build, diagnosis):
    with pytest.raises(GrammarError, match=diagnosis) as caught:
        build()
    assert caught.value.line is None


@pytest.mark.parametrize(
    "build",
    [
        lambda: Grammar("S -> a"),
        lambda: Grammar(["S -> a"]),
        lambda: Grammar(None),
        lambda: Grammar.from_text(Path("grammar.txt")),
    ],
)
def test_wrong_constructor_names_the_right_one(build):
    with pytest.raises(TypeError, match=r"use Grammar\.from_"):
        build()


def test_grammars_at_the_limits():
    # 2**63 paths lead to the last head, so no check may walk them.
    tall = [Production(f"H{i}", (f"H{i + 1}",) * 2, boundary=64 - i) for i in range(64)]
    wide = [Production("H63", (i,)) for i in range(10_000 - 65)]
    grammar = Grammar([*tall, *wide, Production("H0", range(1000))])
    assert (len(grammar.productions), len(grammar.nonterminals)) == (10_000, 64)
    assert repr(grammar) == "<Grammar of H0: 10000 productions, 64 nonterminals, 9936 terminals>"
    assert "and 9,800 more" in grammar._repr_html_()


@pytest.mark.parametrize(("last", "diagnosis"), [("a", "height"), ("H0", "recursive")])
def test_long_chain_does_not_overflow_the_stack(last, diagnosis):
    chain = [Production(f"H{i}", (f"H{i + 1}",)) for i in range(5000)]
    with pytest.raises(GrammarError, match=diagnosis) as caught:
        Grammar([*chain, Production("H5000", (last,))])
    assert len(str(caught.value)) < 600


def test_repr_of_a_small_grammar_evaluates_to_it():
    grammar = Grammar.from_text(TEXT)
    assert eval(repr(grammar)) == grammar


def test_html_keeps_names_as_text():
    name = "<script>alert(1)</script>&amp;"
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(Grammar([Production("S", (name,), cost=0.5)])._repr_html_())
    assert tags == {"table", "thead", "tbody", "tr", "th", "td", "code"}
    assert texts == ["head", "body", "cost", "S", "→", f'"{name}"', "0.5"]
