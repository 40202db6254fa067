import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import save_model


def test_a_search_is_refused_even_in_a_pipeline(tmp_path):
    search = GridSearchCV(SSPNSegmenter(), {})
    search.best_estimator_ = SSPNSegmenter()
    for model in search, make_pipeline(search):
        with pytest.raises(TypeError, match="got GridSearchCV.*best_estimator_"):
            save_model(model, tmp_path / "a.sspn")
    assert not list(tmp_path.iterdir())
