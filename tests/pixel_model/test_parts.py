"""Views, networks and context against answers that are found in another way."""

import numpy as np
import pytest
from scipy.special import log_softmax

from sklearn_sspn._pixel_model import Perceptron
from sklearn_sspn._pixel_model._model import Context, Position
from sklearn_sspn._pixel_model._sampling import View
from sklearn_sspn._pixel_model._training import join_networks, train_network
from sklearn_sspn.features._internal import Dense, Maps


def scores(net, rows):
    inputs = np.clip((rows - net.mean) / net.scale, net.low, net.high)
    hidden = np.maximum(inputs @ net.hidden_weights + net.hidden_bias, 0)
    return hidden @ net.output_weights + net.output_bias


@pytest.mark.parametrize("shape", [(30, 45), (1, 9), (4, 20, 12)])
def test_a_view_knows_where_its_pixels_came_from(shape):
    image = np.arange(np.prod(shape)).reshape(shape)
    window = tuple(slice(n // 4, n) for n in shape)
    for seed in range(20):
        view = View.draw(window, seed % 2 == 0, seed % 4 == 0, np.random.default_rng(seed))
        copy = view.of(image)
        assert copy.shape == view.shape
        np.testing.assert_array_equal(image[view.origins(tuple(np.indices(view.shape)))], copy)
        assert np.isin(copy, image[window]).all()
        assert view.is_turned or (np.diff(copy, axis=-2) >= 0).all()
        assert not view.is_swapped or seed % 4 == 0


def test_pixels_keep_their_position_in_a_view():
    shape, position = (60, 90), Position.plain()
    whole = position.layer(Maps(shape, ())).window((slice(0, 60), slice(0, 90)))
    for seed in range(8):
        view = View.draw((slice(0, 60), slice(0, 90)), True, True, np.random.default_rng(seed))
        layer = view.position(position.layer(Maps(shape, ())), np.zeros(2))
        found = layer.window(tuple(slice(0, n) for n in view.shape))
        np.testing.assert_allclose(found, view.of(whole), atol=0.06)


def test_a_network_learns_what_no_plane_separates():
    rows = np.random.default_rng(0).normal(size=(4000, 2)).astype(np.float32)
    targets = (rows.prod(axis=1) > 0).astype(int)
    sizes = {"n_classes": 2, "n_hidden": 16, "n_steps": 200, "batch_size": 512}
    layers = train_network(
        rows, targets, np.arange(3000), **sizes, noise=np.zeros(2), penalty=4e-4, seed=0
    )
    net = Perceptron(0, 1, -9, 9, *layers)
    assert np.mean(scores(net, rows[3000:]).argmax(axis=1) == targets[3000:]) > 0.97


def test_joined_networks_add_their_scores():
    rng = np.random.default_rng(0)

    def network(n):
        limits = rng.normal(size=n), rng.uniform(0.5, 2, n), np.full(n, -50.0), np.full(n, 50.0)
        return Perceptron(*limits, *(rng.normal(size=s) for s in [(n, 5), 5, (5, 3), 3]))

    nets, columns = [network(3), network(4)], [np.array([0, 1, 2]), np.array([0, 1, 3, 4])]
    nets[1].scale[1] = np.inf
    joined = join_networks(nets, columns, np.array([0.3, 0.9]), np.array([1, 0, -1]), 6)
    rows = rng.normal(size=(7, 8, 6)).astype(np.float32)
    parts = [scores(net, rows[..., own]) for net, own in zip(nets, columns, strict=True)]
    expected = -log_softmax(0.3 * parts[0] + 0.9 * parts[1] + [1, 0, -1], axis=-1)
    np.testing.assert_allclose(joined.costs(Maps((7, 8), (Dense(rows),))), expected, atol=1e-3)


def test_context_summarises_rows_and_reads_at_offsets():
    probabilities = np.random.default_rng(0).dirichlet([1, 1], (5, 6)).astype(np.float32)

    class First:
        def costs(self, maps, window, strides):
            return -np.log(probabilities)

    context = Context(First(), (1, 1), np.zeros((1, 2)), True, np.array([[0, 2, -1]]))
    found = context.layer(Maps((5, 6), ())).values[3:4, 2:3].reshape(-1, 2) ** 2
    expected = [probabilities[3:4, 2:3], probabilities, probabilities[3:4], probabilities[:4]]
    expected += [probabilities[3:], probabilities[4:, 1:2]]
    np.testing.assert_allclose(found, [part.mean(axis=(0, 1)) for part in expected], atol=1e-5)
