import numpy as np
import pytest

from sklearn_sspn import infer_sspn
from tests.oracle import tree_energy

CELLS = """
Smear -> 0 Cell+ [boundary=0.5, each={each}]
Cell -> 1 2 [boundary=0.25] | 3 4 [boundary=0.25]
"""


def costs_of(labels, strength=2.0):
    return strength * (1 - np.eye(5))[labels]


def smear():
    labels = np.zeros((40, 60), int)
    for column, kind in [(2, 1), (22, 3), (42, 1)]:
        labels[4:20, column : column + 16] = kind
        labels[8:16, column + 4 : column + 12] = kind + 1
    return labels


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_each_object_takes_one_production_and_specks_are_dropped(method):
    truth = smear()
    noisy = truth.copy()
    noisy[30:33, 30:33] = 1
    costs = costs_of(noisy)
    costs[4:8, 2:10] = [9, 1, 9, 0, 9]
    parse = infer_sspn(costs, CELLS.format(each=50), method=method)
    np.testing.assert_array_equal(parse.labels, truth)
    assert parse.instances.max() == 3
    assert parse.energy == pytest.approx(tree_energy(parse, costs))
    assert infer_sspn(costs, CELLS.format(each=0), method=method).instances.max() == 5


def test_touching_objects_are_one_instance_only_if_they_use_one_production():
    labels = np.kron([[1, 2, 1, 3, 4]], np.ones((12, 12), int))
    parse = infer_sspn(costs_of(labels), CELLS.format(each=20))
    np.testing.assert_array_equal(parse.labels, labels)
    assert parse.instances[0, ::12].tolist() == [1, 1, 1, 2, 2]
    # Two instances, their shared outline, and three outlines between parts.
    assert parse.energy == pytest.approx(2 * 20 + 12 * 0.5 + 3 * 12 * 0.25)


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_a_choice_deep_inside_an_instance_is_made_once_per_instance(method):
    grammar = "S -> 0 Cell+ [boundary=0.1, each=1]\nCell -> 1 Core [boundary=0.1]\nCore -> 2 | 4"
    labels = np.kron([[2, 1, 2, 1, 4, 0, 1, 4]], np.ones((10, 10), int))
    parse = infer_sspn(costs_of(labels), grammar, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs_of(labels)))
    assert parse.labels[5, [5, 25, 75]].tolist() == [2, 2, 4]


def test_instances_nest_and_terminals_repeat():
    grammar = "S -> 0 Cell+ [boundary=0.1, each=1]\nCell -> 1 2+ [boundary=0.1, each=1]"
    parse = infer_sspn(costs_of(np.array([[2, 1, 2, 0, 1, 2]]), 9), grammar)
    assert parse.instances.tolist() == [[1, 1, 1, 0, 2, 2]]
    assert parse.instances_of(2).tolist() == [[1, 0, 2, 0, 0, 3]]
    assert parse.energy == pytest.approx(5 + 5 * 0.1)


def test_an_object_keeps_its_kind_among_specks_of_another():
    # As their kind it would save all their charges, but to drop them is better still.
    truth = np.zeros((15, 30), int)
    truth[2:7, 2:28] = 1
    truth[1, 3:27:2] = truth[7:] = 2
    costs = 2.0 * (truth[..., None] != np.arange(3))
    parse = infer_sspn(costs, "Field -> 0 Animal+ [boundary=0.01, each=50]\nAnimal -> 1 | 2")
    assert (parse.labels[2:7, 2:28] == 1).all()
    assert 2 not in parse.labels[:7]
