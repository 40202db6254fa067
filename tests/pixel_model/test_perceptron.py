"""The compiled network equals its definition, in double precision, on each pixel's features."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from sklearn_sspn.features._internal import Coarse, Dense, Maps
from tests.features.painting import random_network


def defined_costs(network, features):
    inputs = np.clip((features - network.mean) / network.scale, network.low, network.high)
    hidden = np.maximum(inputs.astype(float) @ network.hidden_weights + network.hidden_bias, 0)
    return -log_softmax(hidden @ network.output_weights + network.output_bias, axis=-1)


def random_maps(rng, shape, n_dense, n_coarse):
    layers = [Dense(rng.normal(size=(*shape, rng.integers(1, 9)))) for _ in range(n_dense)]
    for _ in range(n_coarse):
        strides = rng.choice([1, 2.5, 4, 8, 30], len(shape))
        cells = np.ceil(shape / strides).astype(int)
        layers.append(Coarse(rng.normal(size=(*cells, rng.integers(1, 9))), strides.tolist()))
    for layer in layers:
        layer.values.flags.writeable = False
    return Maps(shape, tuple(layers[i] for i in rng.permutation(len(layers))))


@pytest.mark.parametrize("shape", [(1, 1), (1, 150), (70, 1), (13, 67), (5, 6, 19), (3, 1, 1)])
@pytest.mark.parametrize(("n_dense", "n_coarse"), [(1, 0), (0, 1), (1, 2), (2, 3), (1, 5)])
def test_any_layers_window_and_strides(shape, n_dense, n_coarse):
    rng = np.random.default_rng([*shape, n_dense, n_coarse])
    maps = random_maps(rng, shape, n_dense, n_coarse)
    network = random_network(maps.n_features, rng.integers(1, 100), rng.integers(1, 20))
    window = tuple(slice(n // 3, n) for n in shape)
    for where in (None, None), (window, None), (None, (3,) * len(shape)):
        expected = defined_costs(network, maps.apply(np.copy, *where))
        np.testing.assert_allclose(network.costs(maps, *where), expected, atol=1e-4)


def test_features_are_clipped_or_switched_off():
    values = np.random.default_rng(0).normal(0, 3, (6, 9, 4))
    network = random_network(4, limit=1.5)
    network.scale[2] = np.inf
    for layer in Dense(values), Coarse(values, (1, 1)):
        found = network.costs(Maps((6, 9), (layer,)))
        np.testing.assert_allclose(found, defined_costs(network, values), atol=1e-5)


@pytest.mark.parametrize("gain", [0, 1, 30, 1e4])
@pytest.mark.parametrize("n_classes", [2, 1000])
def test_flat_and_extreme_probabilities(gain, n_classes):
    values = np.random.default_rng(0).normal(size=(4, 50, 3))
    network = random_network(3, n_classes=n_classes)
    network = replace(network, output_weights=gain * network.output_weights)
    found = network.costs(Maps((4, 50), (Dense(values),)))
    np.testing.assert_allclose(found, defined_costs(network, values), atol=1e-5 * (1 + gain))
    np.testing.assert_allclose(np.exp(-found).sum(axis=-1), 1, atol=1e-5)
    assert found.min() >= 0


def test_the_wrong_number_of_features():
    with pytest.raises(ValueError, match="takes 3 features, not 2"):
        random_network(3).costs(Maps((1, 1), (Dense(np.ones((1, 1, 2))),)))
