import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn.plot import ParseDisplay, overlay

FARM = "Scene -> Sky Land\nSky -> sky\nLand -> 1 Animal\nAnimal -> 2 | 3"
NAMES = {0: "sky", 1: "grass", 2: "$cow$", 3: "sheep"}


def parse_of(labels, grammar, n_classes=None, **options):
    labels = np.asarray(labels)
    costs = 50.0 * (labels[..., None] != np.arange(n_classes or labels.max() + 1))
    return infer_sspn(costs, grammar, **options)


def texts(display):
    return [text.get_text() for text in display.texts_]


@pytest.fixture(scope="module")
def farm():
    labels = np.ones((10, 20), int)
    labels[:4], labels[6:8, 5:10] = 0, 2
    return parse_of(labels, FARM, 4, class_names=NAMES)


@pytest.fixture(scope="module")
def cells():
    """200 cells, of which only the last and smallest is of the second kind."""
    cell = np.pad(np.pad([[2]], 1, constant_values=1), 1)
    labels = np.tile(cell, (10, 20))
    labels[-5:, -5:] = 0
    labels[-3, -3:-1] = 3, 4
    return parse_of(labels, "Smear -> 0 Cell+ [each=1]\nCell -> 1 2 | 3 4")


def test_thumbnails_show_each_region_and_wrappers_fold(farm, assert_clean):
    image = np.random.default_rng(0).integers(0, 200, (10, 20, 3), np.uint8)
    display = ParseDisplay.from_parse(farm, image, class_names=NAMES)
    assert texts(display) == [
        *("Scene", "100%", "Sky → sky", "40%", "Land", "60%"),
        *("grass", "55%", "Animal", "→ $cow$", "5.0%"),
    ]
    assert len(display.edges_) == 4
    expected = overlay(image, farm.labels, classes=range(4))
    for (node,), artist in zip(display.nodes_, display.images_, strict=True):
        picture = np.asarray(artist.get_array())
        np.testing.assert_array_equal(picture[node.mask], expected[node.mask])
        assert (picture[~node.mask] > 220).all()
    assert not any(text.get_parse_math() for text in display.texts_)
    assert_clean(display)


def test_max_depth_says_what_is_left_out(farm, assert_clean):
    display = ParseDisplay(farm)
    assert display.plot(max_depth=1) is display
    assert [nodes[0].symbol for nodes in display.nodes_] == ["Scene", "Sky", "Land"]
    assert texts(display)[-1] == "2 parts not shown"
    assert_clean(display)


def test_hundreds_of_instances(cells, assert_clean):
    display = ParseDisplay.from_parse(cells, max_instances=3)
    groups = [nodes for nodes in display.nodes_ if nodes[0].is_instance]
    assert [len(nodes) for nodes in groups] == [1, 1, 1, 197]
    assert {nodes[0].production.body for nodes in groups[:3]} == {(1, 2), (3, 4)}
    assert {"197 more Cell", "0.2%, ×4"} <= set(texts(display))
    assert_clean(display)


def test_a_magnified_thumbnail_holds_the_whole_region(cells):
    display = ParseDisplay.from_parse(cells, colors=dict.fromkeys(range(5), "black"))
    for nodes, artist in zip(display.nodes_, display.images_, strict=True):
        assert (artist.get_array()[..., 0] == 0).sum() == sum(node.size for node in nodes)


@pytest.mark.parametrize("size", [None, (4, 3), (10, 3), (3, 10)])
@pytest.mark.parametrize("kind", ["deep", "wide", "bushy"])
def test_large_trees_stay_legible_and_account_for_every_pixel(kind, size, assert_clean):
    grammar = {
        "deep": "".join(f"L{i} -> {i} L{i + 1}\n" for i in range(31)) + "L31 -> 31",
        "wide": "Scene -> " + " ".join(map(str, range(32))),
        "bushy": "".join(f"N{i} -> N{2 * i} N{2 * i + 1}\n" for i in range(1, 16))
        + "".join(f"N{16 + i} -> {2 * i} {2 * i + 1}\n" for i in range(16)),
    }[kind]
    parse = parse_of(np.arange(32).reshape(4, 8), grammar)
    ax = size and plt.subplots(figsize=size)[1]
    names = {i: "name " * (i % 5) + str(i) for i in range(32)}
    display = ParseDisplay.from_parse(parse, class_names=names, ax=ax)
    assert_clean(display)
    shown = {node for nodes in display.nodes_ for node in nodes}
    ends = [node for node in shown if not shown.intersection(list(node.walk())[1:])]
    assert sum(node.size for node in ends) == 32
    assert any("not shown" in text or "more" in text for text in texts(display))


def test_it_keeps_to_the_given_axes_when_the_figure_is_resized(farm, assert_clean):
    figure = plt.figure(figsize=(12, 8), layout="constrained")
    ax = figure.subfigures(1, 2)[1].subplots()
    display = ParseDisplay.from_parse(farm, ax=ax)
    assert figure.axes == [ax]
    assert_clean(display)
    figure.set_size_inches(6, 4)
    assert_clean(display)


def test_long_chains_and_one_pixel(assert_clean):
    display = ParseDisplay.from_parse(parse_of([[0]], "A -> B\nB -> C\nC -> D\nD -> 0"))
    assert texts(display) == ["A → … → 0", "100%"]
    assert_clean(display)


def test_hard_rules_are_named_in_the_picture_and_the_json(assert_clean):
    text = "S -> 0 A+ [most=2]\nA -> 1 B [layout=nested]\nB -> 2 3 [layout=stacked, axis=1]"
    parse = parse_of([[0, 1, 2, 3, 1]] * 3, text)
    display = ParseDisplay.from_parse(parse)
    assert {"S (most=2)", "A (nested)", "B (stacked, axis=1)"} <= set(texts(display))
    assert_clean(display)
    document = json.loads(parse.to_json())
    assert Grammar.from_text(document["grammar"]) == parse.grammar
    assert "layout=nested" in document["root"]["children"][1]["production"]


def test_a_region_outside_the_slice_is_shown_where_it_is(assert_clean):
    labels = np.zeros((5, 20, 20), int)
    labels[4, 0, 0] = 1
    display = ParseDisplay.from_parse(parse_of(labels, "Scene -> 0 1"), labels, spacing=(1, 1, 9))
    assert [t for t in texts(display) if "slice" in t] == ["slice 2", "slice 2", "slice 4"]
    assert texts(display)[-2] == "<0.1%"
    assert_clean(display)


def test_from_estimator(segmenter, stripes):
    X, y = stripes
    pipeline = make_pipeline(FunctionTransformer(np.invert), segmenter).fit(X, y)
    display = ParseDisplay.from_estimator(pipeline, X[0], alpha=0.3)
    np.testing.assert_array_equal(display.images_[0].get_array(), overlay(X[0], y[0], alpha=0.3))
    assert len(display.nodes_) == 4


def test_bad_input(farm):
    with pytest.raises(TypeError, match="one Parse"):
        ParseDisplay.from_parse([farm])
    with pytest.raises(ValueError, match=r"\(20, 10\).*\(10, 20\)"):
        ParseDisplay.from_parse(farm, np.zeros((20, 10)))
    for name in "max_depth", "max_instances":
        with pytest.raises(ValueError, match=name):
            ParseDisplay.from_parse(farm, **{name: -1})
    assert not plt.get_fignums()
