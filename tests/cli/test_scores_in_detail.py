import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from sklearn_sspn.io import load_model

FIT = "fit farm --ignore black --features raw --grammar flat --no-fit-weights -o new.sspn"


def test_fit_prints_held_out_scores_beside_its_messages(farm, sspn):
    printed = sspn(FIT)
    assert str(load_model("new.sspn").validation_) in printed.err
    assert "IoU" not in printed.out


def test_fit_groups_by_folder(farm, sspn):
    for path in list(Path("farm").rglob("*.png")):
        folder = path.parent / ("one" if path.stem in "ab" else "two")
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)
    assert "did not see its group" in sspn(f"{FIT} --group-by-folder").err
    line = "fit farm/images/one farm/masks/one --group-by-folder -o one.sspn"
    assert "needs several folders" in sspn(line, status=1).err


def test_score_gives_precision_recall_confusions_and_the_worst_images(farm, sspn):
    y = farm.y.copy()
    y[2] = y[2, ::-1]
    Image.fromarray(farm.colors[y[2]]).save("farm/masks/c.png")
    scores = json.loads(sspn("score model.sspn farm --json").out)
    pair, found = (y[y >= 0], farm.model.predict(farm.X)[y >= 0]), scores["grammar"]
    np.testing.assert_array_equal(found["confusion"], confusion_matrix(*pair))
    assert list(found["precision"].values()) == pytest.approx(precision_score(*pair, average=None))
    assert list(found["recall"].values()) == pytest.approx(recall_score(*pair, average=None))
    assert scores["images"][0]["name"].endswith("c.png")

    _, confusion, _, worst = sspn("score model.sspn farm").out.split("\n\n")
    shares = confusion_matrix(*pair, normalize="true")[0]
    assert confusion.splitlines()[1].split()[1:] == [f"{share:.1%}" for share in shares]
    assert "c.png" in worst.splitlines()[1]
