"""Learned rules give way to strong evidence and to known pixels, or a warning says why not."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from sklearn_sspn import Grammar, SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._prediction import OverruledWarning
from sklearn_sspn.inspection import uncertainty
from sklearn_sspn.io import load_model, save_model
from sklearn_sspn.learning import fit_weights, learn_grammar

pytestmark = pytest.mark.filterwarnings("error::sklearn_sspn._prediction.OverruledWarning")

ROWS, COLUMNS = np.indices((64, 64))
CORNERS = np.array([(15, 15), (15, 48), (48, 15), (48, 48)])


def disc(y, x, radius):
    return 1 * (np.hypot(ROWS - y, COLUMNS - x) <= radius)


def sure(mask, p=0.99, n_classes=2):
    return np.where(np.eye(n_classes, dtype=bool)[mask], p, (1 - p) / (n_classes - 1))


def lesions(counts):
    """Each image has some lesions, and a false blob of which the classifier is 85% sure."""
    rng, X, y = np.random.default_rng(0), [], []
    for count in counts:
        centres = rng.permutation(CORNERS)
        y.append(sum(disc(*centre, rng.uniform(8, 12)) for centre in centres[:count]))
        X.append(sure(y[-1]))
        X[-1][disc(*centres[3], rng.uniform(5, 9)) > 0] = 0.15, 0.85
    return X, y


def fitted(grammar="auto", counts=(1,) * 8, **options):
    model = SSPNSegmenter(grammar, classifier="passthrough", random_state=0, **options)
    return model.fit(*lesions(counts))


@pytest.fixture(scope="module")
def one():
    model = fitted()
    assert model.grammar_.productions[0].most == 1
    return model


TWO = disc(15, 15, 11) + disc(48, 48, 6)


def test_a_learned_count_keeps_a_second_sure_object_and_drops_a_larger_unsure_one(one):
    image = sure(TWO)
    image[disc(15, 48, 9) > 0] = 0.15, 0.85
    [parse] = one.parse([image])
    assert (parse.labels == TWO).mean() > 0.998
    assert parse.instances.max() == 2
    assert not parse.overruled.any()


def test_a_learned_each_keeps_a_small_sure_object_also_for_instances():
    truth = disc(15, 15, 10) + disc(48, 48, 4)
    model = fitted(counts=[1, 2, 3] * 3)
    assert model.grammar_.productions[0].each > 49 * np.log(99)
    assert model.predict([sure(truth)])[0][48, 48] == 1

    X, y = lesions([1, 2, 3] * 3)
    ids = [mask * (1 + (ROWS > 32) + 2 * (COLUMNS > 32)) for mask in y]
    model = SSPNInstanceSegmenter(classifier="passthrough", max_pixels=5000, random_state=0)
    first, *others = model.fit(X, ids).grammar_.productions
    model.grammar_ = Grammar([replace(first, each=400), *others])
    assert model.predict([sure(truth)])[0].max() == 2


def test_windows_need_no_leave_to_relax_a_learned_rule(one):
    truth = np.tile(TWO, (3, 3))
    labels = one.predict_into(sure(truth), np.zeros_like(truth), window=64)
    assert (labels == truth).mean() > 0.998


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_written_rule_is_absolute_and_each_image_that_it_overrules_is_named(n_jobs, tmp_path):
    save_model(fitted("Scene -> 0 1+ [most=1]"), tmp_path / "model.sspn")
    model = load_model(tmp_path / "model.sspn").set_params(n_jobs=n_jobs)
    assert model.grammar_.productions[0].exception is None
    with pytest.warns(OverruledWarning) as caught:
        parses = model.parse([sure(TWO), sure(disc(15, 15, 11)), sure(TWO)])
    assert [str(w.message)[:7] for w in caught] == ["Image 0", "Image 2"]
    assert "113 pixels at (48, 48) are class 1" in str(caught[0].message)
    assert "most=1 of 'Scene -> 0 1+'" in str(caught[0].message)
    assert (parses[0].overruled == disc(48, 48, 6)).all()
    assert not parses[1].overruled.any()


def test_smoothing_that_erases_a_sure_object_is_named_whole_and_in_windows():
    model = fitted("Scene -> 0 1 [boundary=1, cost=0]", boundary_features=lambda x: 0 * x)
    truth = np.zeros((200, 200), int)
    truth[100:164, 100:164] = disc(20, 30, 6)
    model.set_params(boundary_factor=100)
    message = r"113 pixels at \(120, 130\).*the smoothing.*boundary_factor"
    with pytest.warns(OverruledWarning, match=message):
        model.predict([sure(truth)])
    with pytest.warns(OverruledWarning, match=message) as caught:
        model.predict_into(sure(truth), truth.copy(), window=64)
    assert len(caught) == 1


def test_a_rule_does_not_take_a_class_from_a_training_image():
    """One mask in forty breaks the rule, and its classifier is very sure of a false blob."""
    y = [disc(32, 32, 12) for _ in range(39)] + [disc(15, 15, 12) + disc(48, 48, 9)]
    costs = [-np.log(sure(mask)) for mask in y]
    for some in costs[:20]:
        some[disc(8, 8, 7) > 0] = 5, 0
    first = learn_grammar(costs, y).productions[0]
    assert first.most == 1
    assert first.exception + first.margin * disc(48, 48, 9).sum() < 4 * disc(48, 48, 9).sum()


def test_known_pixels_keep_their_labels_against_a_learned_rule_but_not_a_written_one(one):
    image, known = sure(disc(15, 15, 11)), np.full((64, 64), -1)
    known[15, 10:20], known[50, 40:55], known[12, 15] = 1, 1, 0
    with warnings.catch_warnings(action="ignore", category=OverruledWarning):
        labels = one.predict([image], known=[known])[0]
        assert (labels == known)[known >= 0].all()
        assert labels[20, 15] == 1
        assert (one.parse([image], known=[known])[0].labels == labels).all()
    with pytest.raises(ValueError, match=r"Image 0.*label 1 at \(15, 10\).*most=1"):
        fitted("Scene -> 0 1+ [most=1]").predict([image], known=[known])


@pytest.mark.parametrize("step", [0.5, 2])
def test_exceptions_known_pixels_and_warnings_are_on_the_grid_of_a_resampled_image(step, tmp_path):
    def written(name, image, size):
        path, sizes = tmp_path / f"{name}.ome.tif", {"PhysicalSizeX": size, "PhysicalSizeY": size}
        planes = np.moveaxis(image, -1, 0).astype(np.float32)
        tifffile.imwrite(path, planes, metadata={"axes": "CYX", **sizes})
        return path

    X, y = lesions([1] * 8)
    paths = [written(i, image, 1.0) for i, image in enumerate(X)]
    taken = np.arange(0, 64, step).astype(int)
    truth = TWO[np.ix_(taken, taken)]
    new, middle = [written("new", sure(truth), step)], (int(48 / step),) * 2
    known = np.full(truth.shape, -1)
    known[2, -3] = 1

    model = SSPNSegmenter(classifier="passthrough", random_state=0).fit(paths, y)
    assert model.predict(new)[0][middle] == 1
    labels = model.predict(new, known=[known])[0]
    assert labels[2, -3] == labels[middle] == 1
    assert (labels == truth).mean() > 0.98
    with pytest.warns(OverruledWarning):
        [parse] = model.set_params(grammar="Scene -> 0 1+ [most=1]").fit(paths, y).parse(new)
    assert parse.overruled[middle]


def test_an_exception_is_not_taken_for_doubtful(one):
    assert uncertainty(one, [sure(TWO)], random_state=0)[0][48, 48] < 0.1


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ([np.full((64, 64), 7)], r"labels \[7\], which are not among the classes"),
        ([np.zeros((5, 64), int)], r"has shape \(5, 64\)"),
        ([TWO, TWO], "known has 2"),
    ],
)
def test_bad_known_masks_are_refused(one, known, message):
    with pytest.raises(ValueError, match=message):
        one.predict([sure(TWO)], known=known)


def test_every_class_gets_a_bias_unless_the_cost_is_written():
    rng, masks = np.random.default_rng(0), [disc(32, 32, 14) + disc(32, 32, 9)] * 6
    costs = [rng.normal(size=(64, 64, 3)) - np.eye(3)[mask] + [0, 0.8, 0] for mask in masks]
    grammar = fit_weights(costs, masks, "S -> 0 Cell\nCell -> 1 2")
    wall, core = grammar.productions[1].bias
    assert wall < core
    assert fit_weights(costs, masks, str(grammar)) == grammar
    assert fit_weights(costs, masks, "S -> 0 1 2 [cost=0]").productions[0].bias is None


@pytest.mark.parametrize("axis", [-3, -1])
def test_an_enclosure_within_thick_slices_is_learned(axis):
    rng = np.random.default_rng(0)
    mask = np.stack([disc(32, x, 12) + disc(32, x, 9) for x in (24, 32, 40)], axis)
    costs = [rng.normal(size=(*mask.shape, 3)) - 3 * np.eye(3)[mask] for _ in range(2)]
    nests = [p for p in learn_grammar(costs, [mask] * 2).productions if p.layout]
    assert [(p.layout, p.axis) for p in nests] == [("nested", axis)]
