from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import load_model

FIT = "fit farm -o new.sspn --ignore black --features raw --grammar flat"


@pytest.fixture
def marks(farm):
    mark = np.zeros(farm.y[0].shape, bool)
    mark[3:6, 4:9] = True
    Path("marks").mkdir()
    Image.fromarray(np.uint8(mark[..., None] * [255, 0, 0])).save("marks/c.png")
    return mark


@pytest.mark.deep
def test_a_network_with_marks(marks, sspn, monkeypatch):
    given, fit = {}, SSPNSegmenter.fit
    monkeypatch.setattr(SSPNSegmenter, "fit", lambda *a, **k: given.update(k) or fit(*a, **k))
    printed = sspn(f"{FIT} --network --encoder none --steps 4 --device cpu --spurious marks")
    assert "1 image(s) have spurious marks" in printed.err
    assert [mask is None for mask in given["spurious"]] == [True, True, False, True]
    np.testing.assert_array_equal(given["spurious"][2], marks)
    network = load_model("new.sspn").classifier_
    assert (network.encoder, network.n_steps_) == (None, 4)
    sspn("predict new.sspn farm/images -o out")
    assert len(list(Path("out/masks").iterdir())) == 4


def test_options_that_do_not_go_together(marks, refused):
    refused(f"{FIT} --spurious marks", "need --network")
    refused(f"{FIT} --steps 10", "need --network")
    refused(f"{FIT} --network --backbone name", "need --features deep")
    refused(f"{FIT} --network --probabilities", "leave out --network")
    Path("marks/z.png").write_bytes(Path("marks/c.png").read_bytes())
    refused(f"{FIT} --network --spurious marks", "z.png. Give each the name of its image")


@pytest.mark.parametrize("is_poor", [False, True])
def test_advice_is_given_only_for_poor_scores(farm, sspn, is_poor):
    rng = np.random.default_rng(0)
    for name, mask in zip("abcd", farm.y, strict=True):
        image = rng.integers(256, size=(*mask.shape, 3)) if is_poor else farm.colors[mask]
        Image.fromarray(np.uint8(image)).save(f"farm/images/{name}.png")
    assert sspn(FIT).err.count("Try --network") == is_poor
