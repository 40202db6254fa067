"""Models that releases saved give their probabilities for good."""

from pathlib import Path

import numpy as np
import pytest
import sklearn

from sklearn_sspn import Grammar
from sklearn_sspn._pixel_model import _model
from sklearn_sspn.io import load_model, save_model

FIXTURES = Path(__file__).with_name("fixtures")
NEED_TORCH = ("deep", "network")
each_fixture = pytest.mark.parametrize(
    "fixture",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.deep] * path.stem.endswith(NEED_TORCH))
        for path in sorted(FIXTURES.glob("*.sspn"))
    ],
)


def check(model, fixture):
    if "pipeline" in fixture.stem and tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 8):
        pytest.skip("Its LogisticRegression was saved by a later scikit-learn than this.")
    expected = np.load(fixture.with_suffix(".npz"))
    images = [expected["image"]]
    np.testing.assert_allclose(model.predict_proba(images)[0], expected["probabilities"], atol=1e-2)
    # Labels may improve with the search, and another processor's rounding may tip a near tie.
    assert (model.predict(images)[0] == expected["labels"]).mean() > 0.98
    segmenter = model[-1] if hasattr(model, "steps") else model
    assert segmenter.grammar_ == Grammar.from_text(str(expected["grammar"]))


@each_fixture
def test_a_released_model_gives_its_probabilities_also_when_saved_again(fixture, tmp_path):
    model = load_model(fixture)
    check(model, fixture)
    save_model(model, tmp_path / "again.sspn")
    again = load_model(tmp_path / "again.sspn")
    check(again, fixture)
    assert again.mask_format_ == model.mask_format_


def test_the_defaults_for_context_do_not_reach_a_saved_model(monkeypatch):
    monkeypatch.setattr(_model, "_SIGMAS", (0.0, 1.0, 2.0, 3.0))
    monkeypatch.setattr(_model, "_BLOCK", 3)
    for fixture in FIXTURES.glob("version_?.sspn"):
        check(load_model(fixture), fixture)


def test_parameters_and_the_mask_format_of_a_released_model():
    model = load_model(FIXTURES / "version_1.sspn")
    assert (model.features, model.classifier, model.objective) == ("filters", None, "accuracy")
    assert (model.connectivity, model._image_model.contrast.form.connectivity) == (1, 1)
    assert (model.mask_format_.class_names[0], model.mask_format_.colors[0]) == ("sky", "#87ceeb")
