"""A saved model carries the constants of its features, so the defaults are free to change."""

from dataclasses import asdict

import numpy as np
import pytest

from sklearn_sspn.features import FilterFeatures, _deep, _filters
from sklearn_sspn.features._internal import FilterSettings
from sklearn_sspn.io import load_model, save_model
from tests.features.painting import assert_same, quick, scenes
from tests.persist.test_fixtures import check, each_fixture

X, Y = scenes(2)
GAPPED = [np.ma.array(X[0], mask=np.indices(X[0].shape)[1] > 12)]
DEFAULTS = asdict(_filters.FILTERS)
OTHERS = {
    name: tuple(2 * x for x in value) if isinstance(value, tuple) else type(value)(value / 2)
    for name, value in DEFAULTS.items()
} | {"colour_limit": 1.0}


def change_defaults(monkeypatch, values):
    monkeypatch.setattr(_deep, "_TILE_OVERLAP", 1)
    monkeypatch.setattr(_filters, "FILTERS", FilterSettings(**DEFAULTS | values))


@pytest.mark.parametrize("name", OTHERS)
def test_each_setting_reaches_new_fits_only(name, monkeypatch):
    filters = FilterFeatures().fit(X)
    before = filters.transform(GAPPED)[0]
    change_defaults(monkeypatch, {name: OTHERS[name]})
    assert_same(filters.transform(GAPPED)[0], before)
    assert not np.array_equal(FilterFeatures().fit(X).transform(GAPPED)[0], before)


@each_fixture
def test_released_models_keep_their_probabilities(fixture, monkeypatch):
    change_defaults(monkeypatch, OTHERS)
    check(load_model(fixture), fixture)


def test_a_new_model_keeps_its_probabilities(monkeypatch, tmp_path):
    change_defaults(monkeypatch, OTHERS)
    model = quick(features="filters").fit(X, Y)
    save_model(model, tmp_path / "model.sspn")
    expected = model.predict_proba(X)
    monkeypatch.undo()
    assert_same(load_model(tmp_path / "model.sspn").predict_proba(X), expected)
