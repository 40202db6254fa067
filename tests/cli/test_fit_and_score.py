import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score

from sklearn_sspn import Grammar, SSPNSegmenter
from sklearn_sspn.io import load_model, read_image, save_model

QUICK = "--features raw --max-pixels 500 --no-fit-weights"
FIT = f"fit farm --ignore black --grammar flat {QUICK}"


def test_fit_saves_the_model_and_prints_its_grammar(farm, sspn):
    options = "--objective mean_iou --boundary-factor 2 --seed 7 --spacing 1 2 --balanced"
    printed = sspn(f"{FIT} -o new/m.sspn --class-names sky grass cow {options} --progress")
    model = load_model("new/m.sspn")
    assert Grammar.from_text(printed.out) == model.grammar_
    assert set(model.grammar_.terminals) == {"sky", "grass", "cow"}
    assert "0 sky #0000ff" in printed.err
    assert "100%" in printed.err
    assert model.mask_format_.ignore == ("#000000",)
    expected = {"objective": "mean_iou", "boundary_factor": 2, "random_state": 7, "verbose": 0}
    expected |= {"spacing": [1, 2], "class_weight": "balanced", "max_pixels": 500}
    assert {name: model.get_params()[name] for name in expected} == expected
    assert model.score(farm.X, farm.y) > 0.8


@pytest.mark.parametrize(
    ("option", "expected"), [("", "auto"), ("--connectivity 1", 1), ("--connectivity 2", 2)]
)
def test_connectivity(farm, sspn, option, expected):
    sspn(f"{FIT} -o m.sspn {option}")
    assert load_model("m.sspn").connectivity == expected


def test_a_grammar_file_and_names_in_pairs(farm, sspn):
    Path("g.txt").write_text("Scene -> sky Land [boundary=3]\nLand -> 1 cow")
    line = f"fit farm/images farm/masks -o m.sspn --ignore #000 --grammar g.txt {QUICK}"
    sspn(f"{line} --class-names 0=sky red=cow --boundary-factor Land=0.5,Scene=2")
    model = load_model("m.sspn")
    assert model.class_names == {0: "sky", 2: "cow"}
    assert model.boundary_factor == {"Land": 0.5, "Scene": 2}
    assert model.grammar_.productions[0].boundary == 3


def test_volumes_with_channels_first(farm, sspn):
    Path("stack").mkdir()
    np.save("stack/a.npy", np.moveaxis(farm.X, -1, 0))
    np.save("stack/a_mask.npy", farm.y)
    sspn(f"fit stack -o m.sspn --grammar flat {QUICK} --channel-axis 0 --spacing 9 1 1")
    sspn("predict m.sspn stack")
    labelled = farm.y >= 0
    assert (np.load("predictions/masks/a.npy") == farm.y)[labelled].mean() > 0.8
    # Three planes, 24, 24 and 20 pixels wide, are enlarged 8 times and lie 12 apart.
    assert read_image("predictions/overlays/a.png").shape[1:] == (8 * 68 + 24, 3)


def test_deep_features_get_their_backbone(farm, refused, monkeypatch):
    def load_backbone(name, revision, device):
        raise ImportError(f"No {name} on {device}.")

    monkeypatch.setattr("sklearn_sspn.features._deep.load_backbone", load_backbone)
    monkeypatch.setattr("sklearn_sspn.features._deep.describe_backbone", lambda _: (None, 0, 1))
    refused("fit farm -o m.sspn --features deep --backbone vit --device mps", "No vit on mps.")


def test_only_a_model_is_replaced_and_only_on_request(farm, sspn, refused):
    refused(FIT, "model.sspn exists")
    Path("link").symlink_to("farm/images/a.png")
    for target in "farm/masks/a.png", "link", "farm":
        refused(f"{FIT} -o {target} --overwrite", "is not a model")
    refused(f"{FIT} -o farm/masks/a.png/m.sspn", "Cannot write in")
    sspn(f"{FIT} --overwrite")
    assert load_model("model.sspn").max_pixels == 500


@pytest.mark.parametrize(
    ("line", "text", "status"),
    [
        ("", "required: COMMAND", 2),
        ("fit farm --jobs 0", "not a number of workers", 2),
        ("fit farm --boundary-factor Land=", "neither a number", 2),
        ("fit nowhere -o m", "no folder nowhere", 1),
        ("fit farm -o m --ignore 255", "--ignore '#9b9b9b' black", 1),
        ("fit farm -o m --grammar none.txt", "no grammar file none.txt", 1),
        ("fit farm -o m --grammar bad.txt", "bad.txt, line 1, column 11: Unknown weight", 1),
        ("fit farm -o m --class-names a b", "2 name(s), but the masks hold 4", 1),
        ("fit farm -o m --class-names 0=a pink=b", "'pink=b'", 1),
        ("fit farm -o m --class-names 0=a b", "'b'", 1),
        ("fit farm -o m --backbone vit", "need --features deep", 1),
        ("score none.sspn farm", "none.sspn: No such file", 1),
        ("score bad.txt farm", "bad.txt is not a model", 1),
        ("score model.sspn farm --boundary-factor -1", "factor must be", 1),
        ("score model.sspn farm --ignore red blue green", "nothing to score", 1),
        ("demo -o farm/images/a.png", "exists", 1),
        ("demo -o bad.txt", "End its name in .png", 1),
    ],
)
def test_errors_take_one_line(farm, refused, line, text, status):
    Path("bad.txt").write_text("A -> b c [boundry=2]")
    refused(line, text, status)


def test_unexpected_errors_and_interrupts(farm, sspn, refused, monkeypatch):
    def fail(*_, **__):
        raise problem

    monkeypatch.setattr(SSPNSegmenter, "fit", fail)
    problem = KeyboardInterrupt()
    refused(f"{FIT} -o m", "Interrupted", 130)
    problem = RuntimeError("two\nlines \x1b[2J")
    refused(f"{FIT} -o m", "RuntimeError: two lines \\x1b[2J")
    with pytest.raises(RuntimeError):
        sspn(f"{FIT} -o m --traceback")


def test_score_agrees_with_scikit_learn(farm, sspn):
    # Without its sky, this set alone would number its colours differently.
    truth = np.where(farm.y == 0, -1, farm.y)
    for name, mask in zip("abcd", truth, strict=True):
        Image.fromarray(farm.colors[mask]).save(f"farm/masks/{name}.png")
    scores = json.loads(sspn("score model.sspn farm --json").out)
    labelled = truth >= 0
    guesses = {"classifier": farm.model.predict_proba(farm.X).argmax(axis=-1)}
    for column, guess in (guesses | {"grammar": farm.model.predict(farm.X)}).items():
        pair = truth[labelled], guess[labelled]
        ious = jaccard_score(*pair, labels=[1, 2], average=None)
        assert scores[column]["pixel_accuracy"] == pytest.approx(accuracy_score(*pair))
        assert scores[column]["iou"] == pytest.approx({"1": ious[0], "2": ious[1]})
        assert scores[column]["mean_iou"] == pytest.approx(ious.mean())
    row = sspn("score model.sspn farm").out.splitlines()[1]
    assert row.split()[2:] == [
        f"{scores[c]['pixel_accuracy']:.1%}" for c in ("classifier", "grammar")
    ]


def test_score_follows_the_models_ignore_label_and_warns_without_a_format(farm, sspn):
    save_model(farm.model.set_params(ignore_label=2), "plain.sspn")
    printed = sspn("score plain.sspn farm --json --ignore black")
    assert list(json.loads(printed.out)["grammar"]["iou"]) == ["0", "1"]
    assert printed.err.startswith("sspn: warning: The model was saved without a mask format")


def test_score_names_a_damaged_image_and_scores_the_rest(farm, sspn):
    path = Path("farm/images/b.png").rename("farm/images/b.jpg")
    Image.fromarray(farm.X[1]).save(path)
    path.write_bytes(path.read_bytes()[:-50])
    printed = sspn("score model.sspn farm --json", status=1)
    assert json.loads(printed.out)["n_images"] == 3
    assert "b.jpg" in printed.err


def test_non_ascii_names_in_an_ascii_terminal(farm):
    line = f"{FIT} -o m.sspn --class-names ég fű tehén"
    command = [sys.executable, "-m", "sklearn_sspn", *line.split()]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert b"teh\\xe9n" in done.stdout


def test_demo(tmp_path, monkeypatch, sspn):
    monkeypatch.chdir(tmp_path)
    lines = sspn("demo").out.splitlines()
    rows = {line.split()[0]: line.replace("%", "").split()[-3:] for line in lines if line}
    alone, flat, learned = map(float, rows["mean"])
    assert alone < min(flat, learned)
    assert flat < learned + 1
    alone, flat, learned = map(int, rows["cavities"])
    assert min(alone, flat) > learned == 0
    grammar = Grammar.from_text("\n".join(lines[2 : lines.index("", 2)]))
    assert "nested" in [production.layout for production in grammar.productions]
    assert read_image("sspn_demo.png").std() > 30
    # Its own picture does not stop it from starting again.
    monkeypatch.setattr(SSPNSegmenter, "fit", Mock(side_effect=KeyboardInterrupt))
    assert "Fitting to" in sspn("demo", status=130).err
