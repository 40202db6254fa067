import json
import pickle

import numpy as np
import pytest

from sklearn_sspn import infer_sspn

GRAMMAR = """
Scene -> sky Land [boundary=0.2]
Land -> grass Animal+ [boundary=0.1, each=0.5] | "<b>"
Animal -> cow
"""
NAMES = {0: "sky", 1: "grass", 2: "cow", 3: "<b>"}
LABELS = np.array([[0, 0, 0, 0], [2, 1, 1, 2]])


def parse_of(labels):
    return infer_sspn(9.0 * (1 - np.eye(4))[labels], GRAMMAR, class_names=NAMES)


def test_tree():
    sky, land = parse_of(LABELS).root.children
    assert (sky.symbol, sky.label, sky.production, sky.children) == ("sky", 0, None, ())
    assert (land.production.head, land.label, land.size) == ("Land", None, 4)
    assert [child.symbol for child in land.children] == ["grass", "Animal", "Animal"]
    assert land.children[2].mask.tolist() == [[False] * 4, [False, False, False, True]]
    assert repr(land) == "<Node 'Land': 4 pixels, 3 children>"


def test_maps_at_each_level():
    parse = parse_of(LABELS)
    assert (parse.symbols(0) == "Scene").all()
    assert parse.symbols(1)[:, 0].tolist() == ["sky", "Land"]
    assert parse.symbols(2)[1].tolist() == ["Animal", "grass", "grass", "Animal"]
    assert parse.symbols(10**9)[:, 0].tolist() == ["sky", "cow"]
    assert parse.instances.tolist() == [[0, 0, 0, 0], [1, 0, 0, 2]]
    with pytest.raises(ValueError, match="whole number"):
        parse.symbols(-1)
    with pytest.raises(ValueError, match="no symbol 'Cow'"):
        parse.instances_of("Cow")


def test_json_holds_the_whole_label_map():
    parse = parse_of(LABELS)
    document = json.loads(parse.to_json())
    labels, pending = np.full(LABELS.size, -1), [document["root"]]
    while pending:
        node = pending.pop()
        pending += node.get("children", [])
        for start, length in node.get("runs", []):
            labels[start : start + length] = node["label"]
    np.testing.assert_array_equal(labels.reshape(document["shape"]), LABELS)
    assert document["energy"] == parse.energy


def test_printing_and_pickling():
    parse = pickle.loads(pickle.dumps(parse_of(LABELS)))
    assert str(parse).splitlines()[1:3] == [
        "Scene -> sky Land [boundary=0.2]  (100.0%)",
        "  sky  (50.0%)",
    ]
    assert "and 9 more" in str(parse_of(np.tile([[1, 2]], 20)))
    assert "<b>" not in parse_of(np.array([[3]]))._repr_html_()
