"""Each of a grammar's rules is kept across windows, or refused."""

import numpy as np
import pytest
from skimage.measure import label

from sklearn_sspn._tiling import Tiling, _stitching
from tests.tiling.painting import in_windows, parser, patches, probabilities

HERD = "Field -> 0 Animal [boundary=1]\nAnimal -> 1 | 2"
FLOCK = "Field -> 0 Animal+ [boundary=1]\nAnimal -> 1 | 2"
RINGS = "Scene -> 0 Cell [boundary=0.1]\nCell -> 1 2 [boundary=0.1, layout=nested]"


def from_logits(logits):
    return (np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)).astype(np.float32)


def mend_nothing(passes, codes, leaves, pairs, radii):
    return pairs[:0]


def same_objects(first, second):
    pairs = np.unique([first.ravel(), second.ravel()], axis=1)
    is_one_to_one = pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))
    return is_one_to_one and ((first > 0) == (second > 0)).all()


@pytest.mark.parametrize("larger", [1, 2])
def test_one_production_is_chosen_for_the_whole_image(larger):
    logits = np.tile([4.0, 0, 0], (40, 500, 1))
    logits[10:16, 10:16] = np.where(np.arange(3) == larger, 6, [0, 3, 3])
    logits[10:15, 450:455] = np.where(np.arange(3) == 3 - larger, 6, [0, 3, 3])
    model, image = parser(HERD, 3), from_logits(logits)
    found = in_windows(model, image)
    assert (found == larger * (logits[..., 0] == 0)).all()
    assert (found == model.predict([image])[0]).all()


def test_a_symbol_takes_its_own_production_at_each_node():
    text = "S -> A B [boundary=1]\nA -> 0 X [boundary=1]\nB -> 3 X [boundary=1]\nX -> 1 | 2 | 4"
    truth = np.repeat([0, 1, 0, 3, 2, 3], 60)[None].repeat(20, axis=0)
    truth[5:8, 5:8] = 4
    found = in_windows(parser(text, 5), probabilities(truth, 5, 6, 0.1))
    assert 4 not in found
    assert (found == truth)[truth != 4].all()


@pytest.mark.parametrize(("shape", "window"), [((100, 200), 32), ((20, 40, 36), 16)])
def test_objects_keep_one_number_across_seams(shape, window):
    truth = patches(shape, 4, width=2) % 3
    text = "Scene -> 0 1+ 2+ [boundary=0.1]"
    model, ids = parser(text, 3, len(shape)), np.zeros(shape, np.uint32)
    found = in_windows(model, probabilities(truth, 3, 9, 0.1), window=window, instances=ids)
    assert (found == truth).all()
    assert same_objects(ids, label(truth, connectivity=1))
    assert np.unique(ids).tolist() == list(range(ids.max() + 1))


def test_the_charge_for_an_instance_is_paid_once():
    # Each window's half of the object is worth less than the charge.
    logits = np.tile([2.0, 0], (20, 256, 1))
    logits[5:15, 118:138] = logits[5:15, 20:30] = 0, 2
    model = parser("Scene -> 0 1+ [boundary=0.01, each=300]", 2)
    found = in_windows(model, from_logits(logits), window=128)
    assert found[5:15, 118:138].all()
    assert found.sum() == 200


def two_minds(length):
    """Paint a long animal, which looks like one kind on the left and a little like the other."""
    logits = np.tile([6.0, 0, 0], (40, 1536, 1))
    logits[10:30, 768 - length : 768] = 0, 6, 5.97
    logits[10:30, 768 : 768 + length] = 0, 5.98, 6
    logits[10:30, 768 + 70 : 768 + length] = 0, 6, 6
    logits[10:30, 768 - 64 : 768] = 0, 6, 6
    return from_logits(logits)


def test_an_object_is_of_one_kind_on_both_sides_of_a_seam(monkeypatch):
    model = parser(FLOCK.replace("=1", "=20"), 3, boundary_features=np.zeros_like)
    model.set_params(boundary_factor=0.5)
    image, ids = two_minds(200), np.zeros((40, 1536), int)
    found = in_windows(model, image, window=768, instances=ids)
    assert np.unique(found).tolist() == [0, 1]
    assert ids.max() == 1
    monkeypatch.setattr(_stitching, "_mend", mend_nothing)
    assert np.unique(in_windows(model, image, window=768)).tolist() == [0, 1, 2]


def test_an_object_that_is_too_large_for_that_is_reported():
    model = parser(FLOCK.replace("=1", "=10"), 3, boundary_features=np.zeros_like)
    with pytest.warns(UserWarning, match=r"a seam shows, as at \(\d+, \d+\)"):
        in_windows(model, two_minds(700), window=384)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [np.s_[400:520], np.s_[504:624]])
def test_an_object_comes_from_the_window_that_sees_it_whole(columns, monkeypatch):
    # The other window sees only a part, which is not worth the charge.
    monkeypatch.setattr(_stitching, "_mend", None)
    logits = np.tile([2.0, 0], (30, 1024, 1))
    logits[5:25, columns] = 0, 2
    model, image = parser("Scene -> 0 1+ [boundary=0.01, each=4000]", 2), from_logits(logits)
    assert (in_windows(model, image, window=512) == logits.argmax(axis=-1)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("corner", [0, 2, 5, 7])
def test_an_object_at_the_corner_of_eight_windows(corner):
    # Only one of them sees it whole, and the others too little to pay for it.
    spans = (np.s_[22:50] if corner >> axis & 1 else np.s_[46:74] for axis in range(3))
    logits = np.tile([2.0, 0], (96, 96, 96, 1))
    logits[*spans] = 0, 2
    model = parser("Scene -> 0 1+ [boundary=0.01, each=35000]", 2, 3)
    assert (in_windows(model, from_logits(logits), window=48) == logits.argmax(axis=-1)).all()


def test_an_object_that_no_window_sees_whole_is_kept(monkeypatch):
    # It is worth its charge, but no window's part of it is.
    monkeypatch.setattr(_stitching, "_mend", None)
    logits = np.tile([2.0, 0], (30, 1024, 1))
    logits[5:25, 300:700] = 0, 2
    model, image = parser("Scene -> 0 1+ [boundary=0.01, each=14000]", 2), from_logits(logits)
    assert (model.predict([image])[0] == logits.argmax(axis=-1)).all()
    assert (in_windows(model, image, window=512) == logits.argmax(axis=-1)).all()


@pytest.mark.filterwarnings("ignore:.*overruled")
@pytest.mark.parametrize("start", [0, 443, 507, 571, 1014])
def test_a_speck_is_erased_at_a_seam_and_at_the_edge_of_any_window(start):
    logits = np.tile([2.0, 0], (30, 1024, 1))
    logits[:10, start : start + 10] = 0, 2
    model = parser("Scene -> 0 1+ [boundary=0.01, each=300]", 2)
    assert not in_windows(model, from_logits(logits), window=512).any()


def bare(labels):
    steps = [np.abs(np.diff(labels, axis=axis)) == 2 for axis in range(labels.ndim)]
    return sum(step.sum() for step in steps)


@pytest.mark.filterwarnings("ignore:.*a seam shows")
@pytest.mark.parametrize("connectivity", [1, 2])
def test_nests_are_closed_across_seams(connectivity, monkeypatch):
    # Without an overlap to speak of, the windows often disagree about where the walls are.
    monkeypatch.setattr("sklearn_sspn._tiling._windows._PARSE_MARGIN", {2: 2})
    model = parser(
        RINGS.replace("0.1", "2"), 3, boundary_features=np.zeros_like, connectivity=connectivity
    )
    image = probabilities(2 * patches((144, 144), 2, width=4), 3, certainty=1.5)
    assert bare(in_windows(model, image, window=48)) == 0
    monkeypatch.setattr(_stitching, "_mend", mend_nothing)
    assert bare(in_windows(model, image, window=48)) > 0


@pytest.mark.parametrize("axis", [0, 1])
def test_windows_span_a_stack(axis):
    model = parser(f"Section -> 0 1 [boundary=1, layout=stacked, axis={axis}]", 2)
    truth = np.repeat([0, 1, 0, 1], [100, 20, 150, 30])[:, None].repeat(70, axis=1)
    image = probabilities(truth, 2).swapaxes(0, axis)
    found = in_windows(model, image, window=32).swapaxes(0, axis)
    assert (np.diff(found, axis=0) >= 0).all()
    assert (found[:265] == 0).all()
    assert (found[275:] == 1).all()


def test_thick_slices_get_flat_windows():
    cubes, slices = (
        Tiling.make(parser("flat", 2, 3, spacing=spacing)._predictor(), (1000, 2000, 2000))
        for spacing in (None, (10, 1, 1))
    )
    assert (cubes.overlap, slices.overlap) == ((16, 16, 16), (4, 16, 16))
    assert max(cubes.sides) < 1.5 * min(cubes.sides)
    assert 3 * slices.sides[0] < min(slices.sides[1:])


def test_a_stack_that_no_window_can_span():
    predictor = parser("Section -> 0 1 [layout=stacked]", 2)._predictor()
    assert Tiling.make(predictor, (20_000, 20_000)).sides[0] == 20_000
    with pytest.raises(ValueError, match="orders all 1,000,000 pixels of a column. Pass relax"):
        Tiling.make(predictor, (10**6, 20_000))
    assert max(Tiling.make(predictor, (10**6, 20_000), relax=True).sides) < 5000


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Scene -> 0 1+ 2 [most=1]", "counts the instances in the whole image"),
        ("Scene -> Cell+\nCell -> 0 Core\nCore -> 1 | 2", "Core has one production throughout"),
        ("Scene -> 0 1 2 [layout=stacked] | 2 1 0 [layout=stacked]", "tells the productions of"),
    ],
)
def test_rules_that_cannot_be_kept_are_refused_or_lifted(text, reason):
    truth = np.repeat([0, 1, 0, 1, 0], 60)[None].repeat(20, axis=0)
    model, image = parser(text, 3), probabilities(truth, 3, 8, 0.1)
    with pytest.raises(ValueError, match=f"across windows: .*{reason}.* relax=True"):
        in_windows(model, image)
    assert (in_windows(model, image, relax=True) == truth).all()
    assert (in_windows(model, image, window=300) == model.predict([image])[0]).all()
