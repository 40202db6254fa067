import io
import pickle
import re
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import skops.io
from joblib import Memory
from skimage.color import rgb2lab
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import LinearSVC

from sklearn_sspn import Grammar, SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.features import DeepFeatures, FilterFeatures, PerImageTransformer
from sklearn_sspn.io import MaskFormat, load_model, save_model
from tests.features.painting import use_backbone

X, y = make_scenes(4, grammar="Scene -> sky grass cow", shape=(20, 24), random_state=0)
FORMAT = MaskFormat.from_dict(
    {"form": "palette", "colors": {0: "blue", 1: "green", 2: "red"}, "class_names": {2: "kő"}}
)


def quick(**parameters):
    defaults = {
        "grammar": "flat",
        "features": "raw",
        "classifier": LogisticRegression(),
        "fit_weights": False,
        "max_pixels": 400,
        "random_state": 0,
    }
    return SSPNSegmenter(**defaults | parameters)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sspn"


def reloaded(model, path, images=X, **options):
    save_model(model, path)
    loaded = load_model(path, **options)
    np.testing.assert_array_equal(loaded.predict_proba(images), model.predict_proba(images))
    np.testing.assert_array_equal(loaded.predict(images), model.predict(images), strict=True)
    with zipfile.ZipFile(path) as archive:
        assert b"sklearn_sspn._" not in archive.read("sspn.json")
    return loaded


def rewritten(data, old, new):
    """Replace text in every JSON file of an archive, and of the archives within it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            if name.endswith(".skops"):
                content = rewritten(content, old, new)
            elif name.endswith(".json"):
                content = re.sub(old, new, content.decode())
            archive.writestr(name, content)
    return buffer.getvalue()


def rewrite(path, old, new):
    path.write_bytes(rewritten(path.read_bytes(), old, new))


def brighter(image, by=1.0):
    return image + by


class OwnClassifier(GaussianNB):
    pass


class OwnTransformer(BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.inner_ = clone(self.inner).fit(X, y)
        return self

    def transform(self, X):
        return self.inner_.transform(X)


def test_the_default_model_is_a_manifest_and_arrays(path):
    save_model(SSPNSegmenter("flat", fit_weights=False, max_pixels=400).fit(X, y), path)
    with zipfile.ZipFile(path) as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}


def test_a_boosted_model_opens_whichever_name_scikit_learn_gave_its_losses(path, monkeypatch):
    model = quick(classifier=HistGradientBoostingClassifier(max_iter=2)).fit(X, y)
    save_model(model, path)
    monkeypatch.delitem(sys.modules, "_loss", raising=False)
    for module in "_loss", "sklearn._loss._loss":
        rewrite(path, r'"(sklearn\._loss\.)?_loss"(?=,\s*"__loader__)', f'"{module}"')
        assert module.encode() in skops_schema(path)
        np.testing.assert_array_equal(load_model(path).predict(X), model.predict(X))


def skops_schema(path):
    with zipfile.ZipFile(path) as archive:
        *_, name = (name for name in archive.namelist() if name.endswith(".skops"))
        return zipfile.ZipFile(io.BytesIO(archive.read(name))).read("schema.json")


def test_an_estimator_that_this_scikit_learn_lacks_is_blamed_on_the_version(path):
    save_model(quick().fit(X, y), path)
    rewrite(path, r"sklearn\.linear_model\._logistic", "sklearn.moved")
    rewrite(path, '"scikit-learn": ".*"', '"scikit-learn": "1.2"')
    with pytest.raises(
        ValueError, match=r"scikit-learn 1\.2, which the installed .* fit the model"
    ):
        load_model(path, trusted="sklearn.moved.LogisticRegression")


def test_the_default_model(path):
    model = SSPNSegmenter("flat", fit_weights=False, max_pixels=400).fit(X, y)
    assert reloaded(model, path).get_params() == model.get_params()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(class_weight={0: 2.0}),
        RandomForestClassifier(3),
        ExtraTreesClassifier(3),
        GradientBoostingClassifier(n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2),
        AdaBoostClassifier(n_estimators=2),
        MLPClassifier(4, max_iter=3),
        MLPClassifier(4, max_iter=3, solver="sgd"),
        SGDClassifier(loss="log_loss"),
        LinearDiscriminantAnalysis(),
        KNeighborsClassifier(algorithm="brute"),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2),
        StackingClassifier([("a", GaussianNB()), ("b", LogisticRegression())], cv=2),
        VotingClassifier([("a", GaussianNB()), ("b", LogisticRegression())], voting="soft"),
        make_pipeline(PolynomialFeatures(), RandomForestClassifier(2)),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_common_classifiers_need_no_trust(classifier, n_classes, path):
    reloaded(quick(classifier=classifier).fit(X, y % n_classes), path, X[:1])


def test_parameters_survive(path):
    labels = np.array(["sky", "wet grass", "kő"])[y]
    grammar = Grammar.from_text(
        'Scene -> sky Land [boundary=0.30000000000000004]\nLand -> "wet grass" kő'
    )
    model = quick(
        grammar=grammar,
        features=slice(np.int64(0), 2),
        boundary_features=slice(2, None),
        boundary_factor={"Land": 0.5},
        class_weight={np.str_("sky"): 2},
        classes=np.array(["wet grass", "sky", "kő"], object),
        ignore_label=["void"],
        spacing=(2, 1.0),
        random_state=np.random.RandomState(3),
    ).fit(X, labels)
    loaded = reloaded(model, path)
    before, after = model.get_params(deep=False), loaded.get_params(deep=False)
    assert after.pop("random_state").rand() == before.pop("random_state").rand()
    assert after.pop("classes").tolist() == before.pop("classes").tolist()
    assert after.pop("classifier").get_params() == before.pop("classifier").get_params()
    assert after == before
    assert loaded.grammar_ == model.grammar_


def test_keys_keep_their_types(path):
    names = {False: "land", True: "sky"}
    assert reloaded(quick(class_names=names).fit(X, y == 0), path).class_names == names
    names = {0: "__sspn__", "__sspn__": "stage"}
    model = quick().fit(X, y).set_params(class_names=names, ignore_label=range(5, 9))
    loaded = reloaded(model, path)
    assert (loaded.class_names, loaded.ignore_label) == (names, range(5, 9))


def test_passthrough(path):
    images = np.eye(3)[y] * 0.7 + 0.1
    reloaded(quick(classifier="passthrough").fit(images, y), path, images)


@pytest.mark.parametrize("kind", [str, Memory, lambda folder: Memory(str(folder), compress=3)])
def test_memory_is_stored_as_its_folder_and_loading_writes_nothing(kind, path, tmp_path):
    cache = tmp_path / "cache"
    model = quick(memory=kind(cache)).fit(X, y)
    stages = sorted(entry.parents[1] for entry in cache.rglob("output.pkl"))
    cache.rename(tmp_path / "elsewhere")
    loaded = reloaded(model, path)
    assert loaded.memory == str(cache)
    assert not cache.exists()
    clone(loaded).fit(X, y)
    assert stages
    # Given a path, joblib keeps its stages in a subfolder, unless Memory itself got a Path.
    expected = (
        [cache / "joblib" / s.relative_to(cache) for s in stages] if kind is Memory else stages
    )
    assert sorted(entry.parents[1] for entry in cache.rglob("output.pkl")) == expected


def test_deep_features_name_their_backbone_and_do_not_load_it(path, monkeypatch):
    asked = use_backbone(monkeypatch, 14)
    model = quick(features=DeepFeatures(Path("some/backbone"))).fit(X, y)
    asked.clear()
    save_model(model, path)
    assert load_model(path).features.model == Path("some/backbone")
    assert not asked
    reloaded(model, path)
    assert set(asked) == {(str(Path("some/backbone")), None, "cpu")}


def test_pipelines_and_the_mask_format(path):
    inner = make_pipeline(PerImageTransformer(np.sqrt), FilterFeatures())
    model = make_pipeline(PerImageTransformer(np.log1p), "passthrough", quick(features=inner))
    steps = list(model.fit(X.astype(float), y).steps)
    assert reloaded(model, path, X.astype(float)).mask_format_ is None
    save_model(model, path, mask_format=FORMAT)
    assert model.steps == steps
    assert not hasattr(model[-1], "mask_format_")
    loaded = load_model(path)
    assert loaded.mask_format_ == loaded[-1].mask_format_ == FORMAT
    for again in loaded, loaded[-1]:
        save_model(again, path)
        assert load_model(path).mask_format_ == FORMAT
    save_model(loaded, path, mask_format=MaskFormat())
    assert load_model(path)[-1].mask_format_ == MaskFormat()


@pytest.mark.parametrize(
    ("parameters", "code"),
    [
        ({"classifier": OwnClassifier()}, [OwnClassifier]),
        ({"features": brighter}, [brighter]),
        ({"features": rgb2lab}, [rgb2lab]),
        ({"features": partial(brighter, by=2.0)}, [brighter, partial]),
        ({"features": OwnTransformer(FilterFeatures())}, [OwnTransformer]),
    ],
)
def test_other_code_is_refused_by_name_unless_trusted(parameters, code, path):
    model = quick(**parameters).fit(X, y)
    reloaded(model, path, trusted=code)
    reloaded(model, path, trusted=[f"{item.__module__}.{item.__name__}" for item in code])
    with pytest.raises(ValueError, match=f"not trusted: .*{code[0].__name__}.*trusted="):
        load_model(path)


def test_code_that_is_not_trusted_is_not_even_imported(path, tmp_path, monkeypatch):
    (tmp_path / "users_module.py").write_text("raise ImportError('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    save_model(quick(features=brighter).fit(X, y), path)
    rewrite(path, brighter.__module__, "users_module")
    with pytest.raises(ValueError, match=r"not trusted: users_module\.brighter"):
        load_model(path)
    with pytest.raises(ValueError, match="needs code that is not here: it was imported"):
        load_model(path, trusted="users_module.brighter")
    with pytest.raises(TypeError, match="trusted must list"):
        load_model(path, trusted=True)


def test_what_cannot_be_stored_is_refused_before_anything_is_written(tmp_path):
    def brighter(image):  # not the function that this name means in the module
        return image

    class Nested(GaussianNB):
        pass

    loop = LogisticRegression()
    loop.itself = loop
    method = PerImageTransformer(np.abs).transform
    for parameters, reason in [
        ({"features": lambda image: image}, "<lambda>.* top level"),
        ({"features": partial(lambda image: image)}, "<lambda>"),
        ({"superpixels": brighter}, "brighter"),
        ({"classifier": Nested()}, "Nested"),
        ({"superpixels": method}, "PerImageTransformer in a place"),
        ({"classifier": loop}, "refers to itself"),
    ]:
        model = quick().fit(X, y).set_params(**parameters)
        with pytest.raises(ValueError, match=f"Cannot save the model: .*{reason}"):
            save_model(model, tmp_path / "new" / "model.sspn")
    assert not list(tmp_path.iterdir())


def test_wrong_arguments(path):
    with pytest.raises(NotFittedError):
        save_model(quick(), path)
    with pytest.raises(TypeError, match="got LogisticRegression"):
        save_model(make_pipeline(LogisticRegression()), path)
    with pytest.raises(TypeError, match="must be a MaskFormat"):
        save_model(quick().fit(X, y), path, mask_format={"form": "values"})
    with pytest.raises(FileNotFoundError):
        load_model(path)


def test_foreign_files(path):
    for data in b"", b"Scene -> a b", pickle.dumps(quick()), skops.io.dumps(GaussianNB()):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"model\.sspn is not a model file"):
            load_model(path)


def test_newer_files(path):
    save_model(quick().fit(X, y), path)
    rewrite(path, '"class_model",\\s*"version": 1', '"class_model", "version": 9')
    with pytest.raises(ValueError, match="unknown kind of object, 'class_model' version 9"):
        load_model(path)
    rewrite(path, '"version": 3,\\s*"release": ".*"', '"version": 99, "release": "7.0"')
    with pytest.raises(ValueError, match=r"newer release \(7.0\).* Upgrade"):
        load_model(path)


def test_damage_is_an_error_or_harmless(path):
    model = quick().fit(X, y)
    save_model(model, path)
    whole, rng, expected = path.read_bytes(), np.random.default_rng(0), model.predict_proba(X[:1])
    for size in np.linspace(2, len(whole) - 1, 10, dtype=int):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.sspn is damaged"):
            load_model(path)
    errors = []
    for position in rng.integers(len(whole), size=100):
        data = bytearray(whole)
        data[position] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            np.testing.assert_array_equal(load_model(path).predict_proba(X[:1]), expected)
        except ValueError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all(error.startswith(str(path)) for error in errors)


@pytest.mark.parametrize("field", ["left", "feature"])
@pytest.mark.parametrize("boosted", [False, True])
def test_a_tree_that_points_outside_itself_is_refused(boosted, field, path):
    classifier = HistGradientBoostingClassifier(max_iter=2) if boosted else ExtraTreesClassifier(2)
    model = quick(classifier=classifier).fit(X, y)
    fitted = model.classifier_
    if boosted:
        fitted._predictors[1][0].nodes[{"feature": "feature_idx"}.get(field, field)][0] = 10**6
    else:
        getattr(fitted.estimators_[1].tree_, {"left": "children_left"}.get(field, field))[0] = 10**6
    save_model(model, path)
    with pytest.raises(ValueError, match="points outside itself"):
        load_model(path)


# The process kills itself when half of the new file is on disk.
KILLED_SAVE = """
import os, pathlib, signal, sys
from sklearn_sspn.io import load_model
from sklearn_sspn.io import save_model

def write_half(path, data):
    with open(path, "wb") as file:
        file.write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.write_bytes = write_half
save_model(load_model(sys.argv[1]), sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("target", ["model.sspn", "new.sspn"])
def test_a_killed_save_leaves_no_half_written_file(target, path, tmp_path):
    save_model(quick().fit(X, y), path)
    earlier = path.read_bytes()
    command = [sys.executable, "-c", KILLED_SAVE, path, tmp_path / target]
    assert subprocess.run(command, timeout=120).returncode == -9
    (part,) = set(tmp_path.iterdir()) - {path}
    assert part.match(".*.part")
    assert part.stat().st_size > 0
    assert path.read_bytes() == earlier
