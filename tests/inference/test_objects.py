import pickle

import numpy as np
import pytest

from sklearn_sspn import infer_sspn
from tests.oracle import random_grammar, random_problem, tree_energy

METHODS = ["pixel", "superpixel", "multiscale"]
NUCLEI = "S -> 0 Nucleus+ [boundary=0.5, each=2]\nNucleus -> 1"
CELLS = "S -> 0 Cell+ [boundary=0.5, each=2]\nCell -> 1 2 [boundary=0.5, layout=nested]"


def costs_of(labels):
    return 4.0 * (1 - np.eye(3))[labels]


def two_touching_and_one_apart():
    labels = np.zeros((30, 60), int)
    labels[5:15, 5:35] = labels[20:28, 12:28] = 1
    seeds = np.zeros_like(labels)
    seeds[10, 10], seeds[10, 29] = 7, 2**40
    return labels, seeds


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_seeds_part_touching_objects_and_leave_others_whole(method):
    labels, seeds = two_touching_and_one_apart()
    joined = infer_sspn(costs_of(labels), NUCLEI, method=method)
    parse = pickle.loads(
        pickle.dumps(infer_sspn(costs_of(labels), NUCLEI, objects=seeds, method=method))
    )
    np.testing.assert_array_equal(parse.labels, labels)
    assert [node.size for node in parse.root.children[1:]] == [150, 150, 128]
    assert parse.instances[[10, 10, 24], [19, 20, 20]].tolist() == [1, 2, 3]
    # One more instance, and the outline between the two.
    assert parse.energy == pytest.approx(joined.energy + 2 + 10 * 0.5)
    again = infer_sspn(costs_of(labels), NUCLEI, init=parse, method=method)
    assert (again.energy, again.instances.max()) == (pytest.approx(parse.energy), 3)


def test_objects_part_at_an_edge_of_the_image():
    labels, seeds = two_touching_and_one_apart()
    image = np.zeros(labels.shape)
    image[:, 22:] = 1
    parse = infer_sspn(costs_of(labels), NUCLEI, objects=seeds, image=image)
    assert parse.instances[10, 21:23].tolist() == [1, 2]


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_the_nuclei_of_touching_cells_each_get_their_own_cytoplasm(method):
    labels = np.zeros((30, 40), int)
    labels[5:25, 5:35] = 1
    labels[10:20, 10:30] = 2
    objects = np.tile(1 + (np.arange(40) >= 20), (30, 1))
    parse = infer_sspn(costs_of(labels), CELLS, objects=objects, method=method)
    assert parse.labels[15, 18:22].tolist() == [2, 1, 1, 2]
    assert parse.instances_of(2).max() == parse.instances.max() == 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(10))
def test_energy_is_true_with_any_objects(method, seed):
    rng = np.random.default_rng(seed)
    shape = [(23, 31), (6, 11, 9)][seed % 2]
    grammar = random_grammar(rng, 4, repeat=1, hard=0.3)
    costs, image = random_problem(rng, shape, 4, smooth=2)
    objects = 1 + random_problem(rng, shape, 6, smooth=2)[0].argmin(axis=-1)
    parse = infer_sspn(costs, grammar, image=image, objects=objects, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image, objects=objects))


def test_thousands_of_objects():
    objects = np.kron(1 + np.arange(2500).reshape(50, 50), np.ones((5, 5), int))
    parse = infer_sspn(costs_of(np.ones_like(objects)), NUCLEI, objects=objects)
    np.testing.assert_array_equal(parse.instances, objects)
    assert {node.size for node in parse.root.children} == {25}


@pytest.mark.parametrize(
    ("grammar", "objects", "message"),
    [
        ("S -> 0 1", [[1, 2]], "the grammar has none"),
        (NUCLEI, [[1, 2, 3]], r"\(1, 3\).*\(1, 2\)"),
        (NUCLEI, [[True, False]], "must be integers"),
        (NUCLEI, [[-1, 2]], "id -1"),
    ],
)
def test_bad_objects_are_explained(grammar, objects, message):
    with pytest.raises(ValueError, match=message):
        infer_sspn(np.zeros((1, 2, 2)), grammar, objects=objects)
