"""Other backbones than the default, as tiny networks with random weights."""

import json

import numpy as np
import pytest

from sklearn_sspn.features import DeepFeatures, _deep
from sklearn_sspn.io import load_model, save_model
from tests.features.painting import assert_same, quick, scenes

pytestmark = pytest.mark.deep
X, Y = scenes(2)
PLAIN = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
    "patch_size": 8,
}
STATISTICS = {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.5, 0.2, 1.0]}


def make(folder, kind, processor=STATISTICS, seed=0, **config):
    import torch
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(seed)
    network = AutoModel.from_config(AutoConfig.for_model(kind, **config)).eval()
    network.save_pretrained(folder)
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    _deep.load_backbone.cache_clear()
    return network


@pytest.mark.parametrize(
    "kind", ["vit", "deit", "beit", "dinov2", "dinov2_with_registers", "siglip_vision_model"]
)
@pytest.mark.parametrize("normalises", [True, False])
def test_a_backbone_gets_its_own_statistics(kind, normalises, tmp_path):
    import torch

    network = make(tmp_path, kind, STATISTICS | {"do_normalize": normalises}, **PLAIN)
    image = np.random.default_rng(0).integers(2, size=(32, 32, 3)).astype(float)
    deep = DeepFeatures(tmp_path, zoom=1, layers=[0, -1], filters=False)
    [found] = deep.fit_transform([image])
    pixels = (image - STATISTICS["image_mean"]) / STATISTICS["image_std"] if normalises else image
    with torch.no_grad():
        pixels = torch.tensor(pixels).float().permute(2, 0, 1)[None]
        output = network(pixel_values=pixels, output_hidden_states=True)
    tokens = torch.cat([output.hidden_states[1], output.last_hidden_state], -1)[0, -16:]
    corners = np.ix_([0, -1], [0, -1])
    np.testing.assert_allclose(found[corners], tokens.reshape(4, 4, -1).numpy()[corners], atol=5e-3)
    assert np.isfinite(deep.transform([image[:9, :30]])[0]).all()


def test_unknown_statistics(tmp_path):
    make(tmp_path, "vit", None, **PLAIN)
    with pytest.warns(UserWarning, match="ImageNet's statistics"):
        DeepFeatures(tmp_path).fit(X)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}),
        ("convnext", {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}),
        ("vit_mae", PLAIN),
        ("vit_mae", PLAIN | {"mask_ratio": 0.0}),
    ],
)
def test_a_backbone_without_a_token_per_patch_is_refused(kind, config, tmp_path):
    make(tmp_path, kind, **config)
    with pytest.raises(ValueError, match=f"is a {kind} model.*plain vision transformer"):
        DeepFeatures(tmp_path).fit(X)


def test_a_saved_model_notices_other_weights(tmp_path):
    make(tmp_path, "vit", **PLAIN)
    save_model(quick(features=DeepFeatures(tmp_path)).fit(X, Y), tmp_path / "model.sspn")
    make(tmp_path, "vit", seed=1, **PLAIN)
    with pytest.raises(ValueError, match="other weights than it had in fit"):
        load_model(tmp_path / "model.sspn").predict(X)


def test_a_saved_model_keeps_its_revision(tmp_path, monkeypatch):
    """The hub is a cache folder, in which the branch moves on to other weights."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--tests--tiny"

    def publish(digit):
        make(repository / "snapshots" / (digit * 40), "vit", seed=int(digit), **PLAIN)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(digit * 40)

    publish("1")
    model = quick(features=DeepFeatures("tests/tiny")).fit(X, Y)
    expected = model.predict_proba(X)
    save_model(model, tmp_path / "model.sspn")
    publish("2")
    assert_same(load_model(tmp_path / "model.sspn").predict_proba(X), expected)
    assert DeepFeatures("tests/tiny").fit(X).revision_ == "2" * 40


def test_a_relative_folder_is_found_from_elsewhere_and_after_a_move(tmp_path, monkeypatch):
    make(tmp_path / "old" / "backbone", "vit", **PLAIN)
    monkeypatch.chdir(tmp_path / "old")
    deep = DeepFeatures("backbone", filters=False).fit(X)
    expected = deep.transform(X)[0]
    monkeypatch.chdir(tmp_path)
    _deep.load_backbone.cache_clear()
    np.testing.assert_array_equal(deep.transform(X)[0], expected)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    np.testing.assert_array_equal(deep.transform(X)[0], expected)
