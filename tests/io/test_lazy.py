import os
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    cross_val_predict,
    train_test_split,
)

from sklearn_sspn.io import _folder, load_folder


@pytest.fixture(params=["same", "ragged"])
def data(tmp_path, save, request):
    for i in range(12):
        for folder in "images", "masks":
            save(f"{folder}/{i:02}.png", np.full((40, 50 + i * (request.param == "ragged")), i))
    return load_folder(tmp_path)


def numbers(files):
    return [int(array[0, 0]) for array in files]


class ByName(BaseEstimator):
    """Uses only the names, so any file that is read was read by scikit-learn."""

    def __init__(self, merit=0):
        self.merit = merit

    def fit(self, X, y):
        assert X.names == tuple(name.replace("masks", "images") for name in y.names)
        return self

    def predict(self, X):
        return np.array(X.names, dtype=object)

    def score(self, X, y):
        return self.fit(X, y).merit


def test_indexing(data):
    for files in data.images, data.masks:
        assert numbers(files) == list(range(12))
        assert numbers([files[-1], files[np.int64(2)]]) == [11, 2]
        assert numbers(files[9::2]) == [9, 11]
        assert numbers(files[[3, 3, -1]][1:]) == [3, 11]
        assert numbers(files[np.arange(12) > 9]) == [10, 11]
        assert len(files[[]]) == 0
        assert "12" in repr(files)
        for bad in 12, [12], [True], (0, 1), [[0]], 0.5, "a":
            with pytest.raises(IndexError):
                files[bad]


def test_model_selection_reads_nothing(data, monkeypatch):
    monkeypatch.setattr(_folder.LazyFiles, "_read", lambda *_: pytest.fail("a file was read"))
    X, y = data.images, data.masks
    X_train, X_test, y_train, _ = train_test_split(X, y, random_state=0)
    assert (len(X_train.paths), len(X_test.paths), len(y_train.paths)) == (9, 3, 9)
    for search in GridSearchCV, HalvingGridSearchCV:
        found = search(ByName(), {"merit": [0, 2, 1]}, cv=2, error_score="raise").fit(X, y)
        assert found.best_params_ == {"merit": 2}
    assert tuple(cross_val_predict(ByName(), X, y, cv=3)) == data.names


def test_pickles_are_small_and_work_from_any_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(load_folder(".", ignore=5).masks[5:6])
    monkeypatch.chdir(tmp_path / "images")
    assert len(sent) < 900
    assert numbers(pickle.loads(sent)) == [-1]


def test_the_hash_follows_the_files(data, tmp_path):
    before = joblib.hash(data.masks)
    assert joblib.hash(load_folder(tmp_path).masks) == before
    assert joblib.hash(pickle.loads(pickle.dumps(data.masks))) == before
    assert joblib.hash(load_folder(tmp_path, ignore=1).masks) != before
    os.utime(data.masks.paths[3], (1, 1))
    touched = joblib.hash(data.masks)
    data.masks.paths[3].unlink()
    assert len({before, touched, joblib.hash(data.masks)}) == 3
