import numpy as np
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

from sklearn_sspn.features import PerImageTransformer
from tests.features.painting import RAGGED, assert_same, scenes


def test_keyword_arguments_paths_and_no_need_to_fit(tmp_path):
    X, _ = scenes(RAGGED[:2])
    Image.fromarray(X[1]).save(tmp_path / "a.png")
    pipeline = make_pipeline(PerImageTransformer(np.sum, kw_args={"axis": -1}))
    assert_same(pipeline.transform([X[0], tmp_path / "a.png"]), [x.sum(axis=-1) for x in X])


def test_the_function_gets_a_copy():
    X = np.ones((2, 3, 4))
    assert (PerImageTransformer(lambda x: np.negative(x, out=x)).transform(X) == -1).all()
    assert (X == 1).all()


def test_stacking_loses_nothing():
    X = np.arange(2).reshape(2, 1, 1)
    halved = PerImageTransformer(lambda x: x / 2 if x.any() else x).transform(X)
    assert halved.ravel().tolist() == [0, 0.5]
    with pytest.raises(ValueError, match=r"image 1 has shape \(1, 1\).*\(1, 2\).*as a list"):
        PerImageTransformer(lambda x: x if x.any() else np.tile(x, 2)).transform(X)
