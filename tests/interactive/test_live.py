import subprocess
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scipy import ndimage

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._utils import watching
from sklearn_sspn.grammar import Grammar, GrammarError
from sklearn_sspn.interactive import LiveSegmenter, _images, _layout, _strokes
from sklearn_sspn.interactive._internal import edit_objects, grammar_from_rules

QUICK = {"augment": False, "fit_weights": False}


def noisy(values, seed=0):
    return (values + np.random.default_rng(seed).normal(0, 0.05, values.shape)).astype("f")


def halves(shape=(40, 60)):
    """Return an image, its labels 2 and 7, and a stroke on each."""
    truth = np.broadcast_to(np.where(np.arange(shape[-1]) < 30, 2, 7), shape)
    strokes = np.full(shape, -1)
    strokes[..., 10:30, 10], strokes[..., 10:30, 50] = 2, 7
    return noisy(truth / 5), truth, strokes


def disc(y, x, radius, shape=(64, 96)):
    rows, columns = np.indices(shape)
    return np.hypot(rows - y, columns - x) < radius


def start(image, strokes, **options):
    return LiveSegmenter([image], random_state=0, **options).update(0, strokes)


def agreement(labels, truth):
    assert labels.shape == truth.shape
    return (labels == truth).mean()


@pytest.mark.parametrize(("n_channels", "axis"), [(1, -1), (3, -1), (30, -1), (5, 0)])
def test_any_channels(n_channels, axis):
    _, truth, strokes = halves()
    image = noisy(np.stack([truth / 5] * n_channels, axis))
    assert agreement(start(image, strokes, channel_axis=axis).predict(0), truth) > 0.98


def test_nothing_painted_and_one_class():
    image, _, strokes = halves()
    live = LiveSegmenter([image])
    assert (live.predict(0) == -1).all()
    assert (live.uncertainty(0) == 1).all()
    assert (live.update(0, np.where(strokes == 7, 7, -1)).predict(0) == 7).all()
    with pytest.raises(ValueError, match="at least two classes"):
        live.fit_segmenter()
    assert (live.update(0, np.full(image.shape, -1)).predict(0) == -1).all()


def test_painted_pixels_keep_even_senseless_labels():
    rng, image = np.random.default_rng(0), halves()[0]
    strokes = np.where(rng.random(image.shape) < 0.4, rng.integers(0, 4, image.shape), -1)
    assert_array_equal(start(image, strokes).predict(0)[strokes >= 0], strokes[strokes >= 0])


def test_undo_restores_the_result_exactly():
    image, _, strokes = halves()
    live = start(image, strokes)
    before = live.predict(0), live.uncertainty(0)
    live.update(0, np.full((3, 8), 4), np.s_[:3, :8])
    assert set(np.unique(live.predict(0))) == {2, 4, 7}
    live.update(0, strokes)
    assert_array_equal(live.predict(0), before[0])
    assert_array_equal(live.uncertainty(0), before[1])


@pytest.mark.parametrize(("n_full_masks", "share"), [(0, 0.9), (6, 0.75)])
def test_a_correction_fills_its_region_and_no_other(n_full_masks, share):
    """The full masks contradict the correction, and keep the region's rim."""
    left, right = disc(32, 20, 12, (64, 192)), disc(32, 170, 12, (64, 192))
    image, strokes = noisy(left | right), np.full(left.shape, -1)
    strokes[32, 14:26], strokes[5, 10:180], strokes[12:60, 36], strokes[12:60, 154] = 1, 0, 0, 0
    live = LiveSegmenter([image] * (1 + n_full_masks), random_state=0).update(0, strokes)
    for i in range(n_full_masks):
        live.update(1 + i, (left | right).astype(int))
    assert (live.predict(0)[right] == 1).mean() > 0.95
    strokes[32, 163:177] = 2
    labels = live.update(0, strokes).predict(0)
    assert (labels[right] == 2).mean() > share
    assert (labels[left] == 1).mean() > 0.9
    assert len(live._fit[1]._dual) <= _strokes.N_SAMPLES + 3 * 8


def test_strokes_carry_to_other_images_and_slices():
    image, truth, strokes = halves((4, 40, 60))
    strokes[1:] = -1
    live = start(image, strokes)
    assert agreement(live.predict(0, 3), truth[3]) > 0.98
    assert_array_equal(live.predict(0, np.s_[1:, 5, ::2]), live.predict(0)[1:, 5, ::2])
    live = LiveSegmenter([image[0], image[1, :20]]).update(0, strokes[0])
    assert agreement(live.predict(-1), truth[0, :20]) > 0.98


@pytest.mark.parametrize("axes", ["TYX", "ZYX", "TCYX"])
def test_series_and_volumes_in_files(tmp_path, axes):
    image, truth, strokes = halves((3, 40, 60))
    strokes[[0, 2]] = -1
    stored = np.stack([image, -image], 1) if "C" in axes else image
    tifffile.imwrite(path := tmp_path / "a.tif", stored, imagej=True, metadata={"axes": axes})
    live = LiveSegmenter([path], random_state=0)
    assert live.shape(0) == truth.shape
    assert agreement(live.update(0, strokes).predict(0), truth) > 0.98
    assert agreement(live.fit_segmenter(**QUICK).predict([path])[0], truth) > 0.8


class Endless:
    """A huge image of stripes, which counts the pixels that are read."""

    shape, ndim, n_read = (20_000, 20_000), 2, 0

    def __getitem__(self, key):
        rows, columns = (np.arange(20_000)[span] for span in key)
        self.n_read += len(rows) * len(columns)
        return noisy(np.tile(columns // 50 % 2, (len(rows), 1)))


def test_only_the_view_is_read_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(_images, "_CACHE_BYTES", 25_000_000)
    image, view = Endless(), np.s_[9000:9300, 9000:9300]
    truth = np.tile(np.arange(300) // 50 % 2, (300, 1))
    live = LiveSegmenter([image], random_state=0)
    live.update(0, truth[:1], np.s_[9100:9101, 9000:9300])
    assert agreement(live.predict(0, view), truth) > 0.98
    assert (n_read := image.n_read) < 1_500_000
    live.update(0, truth[0], np.s_[9200, 9000:9300]).predict(0, view)
    assert image.n_read == n_read
    assert agreement(live.predict(0, np.s_[400:700, 400:700]), truth) > 0.98
    held = [item for item, _ in live._images._cache.values()]
    assert 0 < sum(item.nbytes for item in held) <= 25_000_000


def test_tiles_leave_no_seams(monkeypatch):
    image = noisy(ndimage.gaussian_filter(noisy(np.zeros((90, 150))), 3) * 100)
    images, tile = _images.Images([image], None, -1, None, None), _layout.Tile(0, (), (0, 0))
    images.fit([tile])
    points = np.indices((32, 32)).reshape(2, -1)
    whole = images.features(tile).rows((32 + points[0], 64 + points[1]))
    monkeypatch.setattr(_layout, "_LONGEST_SIDE", 32)
    monkeypatch.setattr(_layout, "_TILE_SIDE", 32)
    part = images.features(tile._replace(corner=(32, 64))).rows(tuple(points))
    np.testing.assert_allclose(part, whole, atol=1e-3)


def test_pixels_without_data():
    image, truth, strokes = halves()
    image[:15] = np.nan
    live = start(image, strokes, nodata=np.nan)
    assert_array_equal(live.predict(0)[:15], strokes[:15])
    assert agreement(live.predict(0)[15:], truth[15:]) > 0.98
    assert not live.uncertainty(0)[:15].any()
    assert live.suggest()[1][0] >= 15
    with pytest.raises(ValueError, match="nodata"):
        start(image, strokes).predict(0)


def test_the_unseen_is_unsure_and_suggested():
    dark, bright, odd = np.zeros((64, 96)), disc(32, 20, 14), disc(30, 70, 14)
    strokes = np.full(dark.shape, -1)
    strokes[32, 10:30], strokes[5:60, 40], strokes[60, 5:90] = 1, 0, 0
    live = LiveSegmenter([noisy(bright), noisy(dark), noisy(0.45 * odd)], random_state=0)
    live.update(0, strokes).update(1, dark.astype(int))
    i, point = live.suggest()
    assert i == 2
    assert odd[point]
    assert live.suggest(0)[0] == 0
    assert live.uncertainty(2)[odd].mean() > 3 * live.uncertainty(2)[~odd].mean()
    assert not live.uncertainty(0)[strokes >= 0].any()


def test_work_can_be_cancelled_at_every_report():
    image, _, strokes = halves((3, 40, 60))
    reports = []
    with watching(lambda *report: reports.append(report)):
        expected = start(image, strokes).predict(0)
    assert len(reports) > 3
    for stop in range(len(reports)):
        live, budget = start(image, strokes), list(range(stop))
        with pytest.raises(IndexError), watching(lambda *_, budget=budget: budget.pop()):
            live.predict(0)
        assert_array_equal(live.predict(0), expected)


@pytest.mark.parametrize(
    ("strokes", "window", "message"),
    [
        (np.zeros((40, 60)), None, "Give integers"),
        (np.zeros((60, 40), int), None, r"shape \(60, 40\)"),
        (np.zeros((20, 60), int), np.s_[::2], "steps"),
        (np.zeros(60, int), 40, "length 40"),
        (np.zeros((40, 60), int), np.s_[::-1], "rising"),
        (np.zeros(1, int), (0, 0, 0), "3 axes"),
        (np.full((40, 60), 2**40), None, "must be below"),
    ],
)
def test_bad_strokes_change_nothing(strokes, window, message):
    image, truth, good = halves()
    live = start(image, good)
    with pytest.raises(ValueError, match=message):
        live.update(0, strokes, window)
    assert agreement(live.predict(0), truth) > 0.98


NAMES = ["ground", "cell wall", "core"]


def cells():
    truth = disc(32, 25, 18).astype(int) + disc(32, 25, 9) + 2 * disc(32, 75, 9)
    strokes = np.full(truth.shape, -1)
    strokes[4, 5:90], strokes[10:55, 50], strokes[19, 19:31], strokes[32, 19:31] = 0, 0, 1, 2
    live = start(noisy(np.eye(3)[truth]), strokes, class_names=dict(enumerate(NAMES)))
    return live, strokes


def test_rules_hold_and_can_be_changed():
    live, strokes = cells()
    assert (ndimage.binary_dilation(live.predict(0) == 2) & (live.predict(0) == 0)).any()
    live.grammar = grammar_from_rules(NAMES, [("inside", "core", "cell wall")])
    assert not (ndimage.binary_dilation(live.predict(0) == 2) & (live.predict(0) == 0)).any()
    live.grammar = grammar_from_rules(NAMES, [("one", "core")])
    assert ndimage.label(live.predict(0) == 2)[1] == 1
    assert (live.predict(0, np.s_[:, 60:]) != 2).all()
    live.grammar = grammar_from_rules(NAMES, [("inside", "core", "cell wall")])
    strokes[5, 40] = 2
    with pytest.raises(ValueError, match=r"\([45], 40\) contradicts"):
        live.update(0, strokes).predict(0)
    live.grammar = "Scene -> ground core"
    with pytest.raises(GrammarError, match="cell wall"):
        live.predict(0)


def test_a_grammar_may_name_classes_without_strokes():
    live, strokes = cells()
    live.grammar = "Scene -> ground 'cell wall' core"
    labels = live.update(0, np.where(strokes == 1, -1, strokes)).predict(0)
    assert set(np.unique(labels)) == {0, 2}


def test_one_object_may_enter_a_partial_view_twice():
    image, strokes = np.zeros((1100, 1100)), np.full((100, 100), -1)
    image[:300, 10:30] = image[:300, 70:90] = image[280:300, 10:90] = 1
    strokes[:50, [20, 80]], strokes[:50, 50] = 1, 0
    live = LiveSegmenter([noisy(image)], grammar="Scene -> 0 1+ [most=1]", random_state=0)
    view = np.s_[:100, :100]
    assert agreement(live.update(0, strokes, view).predict(0, view), image[view]) > 0.9


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        ([], "Scene -> a b c"),
        ([("order", list("cabc"), -1)], "Scene -> c a b c [layout=stacked, axis=-1]"),
        (
            [("inside", "c", "b"), ("one", "b")],
            "Scene -> a WholeB+ [most=1]\nWholeB -> b c [layout=nested]",
        ),
        (
            [("inside", "b", "a"), ("inside", "c", "a"), ("order", ["c", "b"], -2)],
            "Scene -> WholeA\nWholeA -> a InA [layout=nested]\nInA -> c b [layout=stacked]",
        ),
        (
            [("order", list("abc"), -2), ("one", "b")],
            "Scene -> a OneB c [layout=stacked]\nOneB -> b+ [most=1]",
        ),
    ],
)
def test_grammars_from_rules(rules, text):
    assert Grammar.from_text(grammar_from_rules(list("abc"), rules)) == Grammar.from_text(text)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([("inside", "a", "b"), ("inside", "b", "a")], "inside itself"),
        ([("inside", "a", "b"), ("inside", "a", "c")], "both b and c"),
        ([("inside", "a", "b"), ("order", ["a", "c"], -2)], "same class"),
        ([("order", ["a", "b"], -2), ("order", ["b", "c"], -2)], "two orders"),
        ([("one", "d")], "no such class"),
    ],
)
def test_rules_that_cannot_be_combined(rules, message):
    with pytest.raises(ValueError, match=message):
        grammar_from_rules(list("abc"), rules)


CENTRES = (20, 20), (20, 39), (45, 75), (48, 30)


def nuclei():
    image, strokes = noisy(np.any([disc(*c, 10) for c in CENTRES], axis=0)), np.full((64, 96), -1)
    strokes[3:6, 5:90], strokes[10:60, 55:58], strokes[33:35, 5:50] = 0, 0, 0
    strokes[19:22, 15:26], strokes[44:47, 70:81] = 5, 9
    return image, strokes


def test_objects_are_split_counted_and_edited():
    image, strokes = nuclei()
    live = start(image, strokes, instances=True)
    objects = live.predict(0)
    assert sorted(objects[c] for c in CENTRES) == [5, 9, 10, 11]
    assert len(np.unique(objects)) == 5

    def edited(action, where):
        mark = np.zeros(image.shape, bool)
        mark[where] = True
        return live.update(0, edit_objects(strokes, objects, mark, action, 10)).predict(0)

    joined = edited("join", np.s_[20, 20:40])
    assert (joined[20, 20], joined[20, 39], len(np.unique(joined))) == (5, 5, 4)
    split = edited("split", np.s_[30:60, 75])
    assert (split[45, 70], split[45, 80], len(np.unique(split))) == (10, 11, 6)
    deleted = edited("delete", np.s_[48, 30])
    assert (deleted[48, 30], len(np.unique(deleted))) == (0, 4)


def test_two_ids_divide_one_round_object():
    image, strokes = nuclei()
    strokes[44:47, 74:77], strokes[44:47, 77:81] = -1, 3
    objects = start(image, strokes, instances=True).predict(0)
    assert min((objects == 3).sum(), (objects == 9).sum()) > 60


def test_the_full_fits():
    image, truth, strokes = halves()
    live = LiveSegmenter([image, image], class_names={2: "a", 7: "b"}, random_state=0)
    model = live.update(1, strokes).fit_segmenter(**QUICK)
    assert isinstance(model, SSPNSegmenter)
    assert model.class_names == {2: "a", 7: "b"}
    assert agreement(model.predict([image])[0], truth) > 0.8
    image, strokes = nuclei()
    model = start(image, strokes, instances=True).fit_segmenter(augment=False)
    assert isinstance(model, SSPNInstanceSegmenter)
    found = model.predict([image])[0]
    assert len({found[c] for c in CENTRES} - {0}) >= 3


def test_no_qt_is_imported():
    code = "import sys, sklearn_sspn.interactive; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sklearn_sspn.interactive" in modules
    assert not {"napari", "qtpy", "PySide6"} & set(modules)
