import numpy as np
import pytest
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.grammar import Grammar, GrammarError

CELLS = "Slide -> 0 Cell+\nCell -> 1 2 | 3 4"


def label_sets(masks):
    return {tuple(np.unique(mask).tolist()) for mask in masks}


def test_default_scenes_follow_the_farm_grammar():
    X, y, names = make_scenes(30, shape=(24, 32), return_class_names=True, random_state=0)
    assert (X.shape, X.dtype) == ((30, 24, 32, 3), np.uint8)
    assert (y.shape, y.dtype) == ((30, 24, 32), np.int64)
    assert names == dict(enumerate(["sky", "grass", "water", "boat", "cow", "sheep"]))
    assert label_sets(y) == {(0, 1, 4), (0, 1, 5), (0, 2, 3)}


def test_named_terminals_take_the_free_labels():
    grammar = Grammar.from_text('S -> b 0 "S" 2 -5 a')
    _, y, names = make_scenes(2, grammar=grammar, return_class_names=True, random_state=0)
    assert names == {1: "b", 3: "S", 4: "a"}
    assert label_sets(y) == {(-5, 0, 1, 2, 3, 4)}


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_random_state(seed):
    first, again, other = (make_scenes(2, shape=(9, 9), random_state=seed(s)) for s in (0, 0, 1))
    for a, b, c in zip(first, again, other, strict=True):
        assert np.array_equal(a, b)
        assert not np.array_equal(a, c)


@pytest.mark.parametrize("shape", [(96, 128), (20, 40, 48)])
def test_instances_are_separate_and_hold_their_nucleus(shape):
    X, y = make_scenes(4, grammar=CELLS, shape=shape, random_state=0)
    assert X.shape == (4, *shape, 3)
    for mask in y:
        cells, count = ndimage.label(mask > 0)
        assert 3 <= count <= 6
        assert label_sets(mask[cells == i + 1] for i in range(count)) <= {(1, 2), (3, 4)}
        assert mask[ndimage.binary_dilation(np.isin(mask, [2, 4]))].all()
    assert (0, 1, 2, 3, 4) in label_sets(y)


def test_touching_instances_of_one_production_agree_below_it():
    _, y = make_scenes(10, grammar="S -> A+ 3+\nA -> B\nB -> 1 | 2", shape=(30, 40), random_state=0)
    assert set(np.unique(y)) == {1, 2, 3}
    for mask in y:
        assert not (ndimage.binary_dilation(mask == 1) & (mask == 2)).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (3, 50), (1, 1, 1), (2, 32, 32)])
@pytest.mark.parametrize(
    "grammar",
    [
        "S -> 1",
        "S -> 1+",
        "S -> 1 2 3+ A+\nA -> 1 2 B+ | 3+\nB -> 1 2 3",
        "S -> " + " ".join(map(str, range(1, 13))),
        "".join(f"H{i} -> H{i + 1} H{i + 1}\n" for i in range(8)) + "H8 -> 1 | 2",
    ],
)
def test_every_pixel_gets_a_class_however_little_room_there_is(grammar, shape):
    _, y = make_scenes(3, grammar=grammar, shape=shape, random_state=0)
    assert y.shape == (3, *shape)
    assert set(np.unique(y)) <= set(Grammar.from_text(grammar).terminals)


def test_pixels_are_noisy_evidence_that_carries_over_to_another_seed():
    (X, y), (X_test, y_test) = make_scenes(random_state=0), make_scenes(random_state=1)
    model = LinearDiscriminantAnalysis().fit(X.reshape(-1, 3)[::7], y.ravel()[::7])
    proba = model.predict_proba(X_test.reshape(-1, 3)).reshape(*y_test.shape, -1)
    alone = np.mean(proba.argmax(axis=-1) == y_test)
    smoothed = np.mean(ndimage.gaussian_filter(proba, (0, 5, 5, 0)).argmax(axis=-1) == y_test)
    assert 0.75 < alone < 0.95
    assert smoothed > alone + 0.04


def test_look_alike_changes_the_paint_alone():
    options = {"grammar": "S -> a b 7", "noise": 0, "random_state": 0}
    X, y = make_scenes(10, **options)
    X_alike, y_alike = make_scenes(10, look_alike=[{"b", 7}], **options)
    assert np.array_equal(y, y_alike)
    assert np.array_equal(X[y != 7], X_alike[y != 7])
    apart, alike = (np.linalg.norm(x[y == 1].mean(0) - x[y == 7].mean(0)) for x in (X, X_alike))
    assert 0 < alike < apart / 4


@pytest.mark.parametrize(
    ("options", "error", "diagnosis"),
    [
        ({"n_scenes": 0}, ValueError, "n_scenes"),
        ({"n_scenes": 2.5}, ValueError, "n_scenes"),
        ({"shape": 32}, ValueError, "shape"),
        ({"shape": (4, 0)}, ValueError, "shape"),
        ({"shape": (4, 4, 4, 3)}, ValueError, "without the channels"),
        ({"noise": np.nan}, ValueError, "noise"),
        ({"noise": 20}, ValueError, "from 0 to 1"),
        ({"grammar": 3}, TypeError, "from_file"),
        ({"grammar": "S -> S"}, GrammarError, "recursive"),
        ({"grammar": f"S -> {2**63}"}, ValueError, "int64"),
        ({"look_alike": True}, ValueError, "list of groups"),
        ({"look_alike": ("cow", "boat")}, ValueError, "list of groups"),
        ({"look_alike": [("cow", "baot")]}, ValueError, "Did you mean 'boat'"),
        ({"look_alike": [("cow", "boat"), ("sky", "cow")]}, ValueError, "twice"),
    ],
)
def test_bad_parameters(options, error, diagnosis):
    with pytest.raises(error, match=diagnosis):
        make_scenes(**options)


def test_tall_grammar_does_not_shred_the_scene_into_single_pixels():
    grammar = "".join(f"H{i} -> H{i + 1} H{i + 1}\n" for i in range(20)) + "H20 -> 1 | 2"
    _, y = make_scenes(1, grammar=grammar, random_state=0)
    # Independent pixels would differ from their neighbour half of the time.
    assert 0 < np.mean(y[..., 1:] != y[..., :-1]) < 0.3


@pytest.mark.parametrize("shape", [(40, 56), (12, 24, 24)])
def test_scenes_follow_the_hard_rules(shape):
    text = "S -> 0 Ball+ [most=2]\nBall -> 1 2 3 [layout=nested]"
    masks = make_scenes(3, grammar=text, shape=shape, random_state=0)[1]
    assert all(np.abs(np.diff(masks, axis=a)).max() == 1 for a in range(1, masks.ndim))
    assert max(ndimage.label(mask > 0)[1] for mask in masks) == 2

    text = "S -> 0 1 2 [layout=stacked, axis=-1]"
    masks = make_scenes(3, grammar=text, shape=shape, random_state=0)[1]
    assert np.unique(np.diff(masks, axis=-1)).tolist() == [0, 1]
    assert np.unique(masks).tolist() == [0, 1, 2]
