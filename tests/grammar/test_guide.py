"""Each row of the guide's table "To say / Write" does what it says.

A picture gives the class that each pixel prefers by its initial: a capital by 40 nats, and a small
letter by the case's own margin.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from sklearn_sspn import Grammar, infer_sspn

PAGE = (Path(__file__).parents[2] / "docs" / "grammars.rst").read_text(encoding="utf-8")
ROWS = {
    saying: "\n".join(re.findall("``(.*)``", cell))
    for saying, cell in re.findall(r"\* - (.*)\n((?: +-? *\| ``.*\n)+)", PAGE)
}
# The margin, the picture and its parse. Spaces part the rows of a picture.
CASES = {
    "any class may lie next to any other": (8, "sgws", "sgws"),
    "a nucleus lies inside cytoplasm": (8, "SSnNN", "sscnn"),
    "the same, but only within each thick slice": (8, "SSSSS SSnNN", "sssss sscnn"),
    "the sky is above the land": (8, "S l S L", "s s s l"),
    "a film has resin above and below": (8, "R f R F R", "r r r f r"),
    "layers run from left to right": (8, "BpWP", "b[bw]wp"),
    "there is at most one heart": (8, "hBhhB", "bbhhb"),
    "there are many cells, each of one kind": (8, "RRSWW", "rrsww"),
    "tiny cells are noise": (8, "ccSccccc", "sssccccc"),
    "an image has cows or sheep, never both": (8, "CGs", "cg[gc]"),
    "boats never share an image with grass": (8, "SGb", "sg[sg]"),
    "cracks are finer than the film that holds them": (2, "RoROcO", "rrroco"),
    "sky is predicted too often": (0.2, "sssL", "llll"),
}


def test_every_row_has_a_case():
    assert ROWS.keys() == CASES.keys()


def parse(text, margin, picture):
    grammar = Grammar.from_text(text)
    initials = np.array([name[0] for name in grammar.terminals])
    letters = np.array([list(row) for row in picture.split()])
    margins = np.where(np.char.isupper(letters), 40, margin)[..., None]
    costs = np.float32(margins) * (np.char.lower(letters)[..., None] != initials)
    labels = infer_sspn(costs, grammar, class_names=dict(enumerate(grammar.terminals))).labels
    return " ".join("".join(row) for row in initials[labels])


@pytest.mark.parametrize("saying", CASES)
def test_a_row_does_what_it_says(saying):
    margin, picture, expected = CASES[saying]
    assert re.fullmatch(expected, parse(ROWS[saying], margin, picture))


def test_a_constituent_may_be_empty():
    assert parse(ROWS["boats never share an image with grass"], 8, "SB") == "sb"
    assert parse(ROWS["a nucleus lies inside cytoplasm"], 8, "SC") == "sc"
    assert parse(ROWS["there is at most one heart"], 8, "BB") == "bb"


def test_one_cell_does_not_change_its_kind_for_a_doubtful_pixel():
    assert parse(ROWS["there are many cells, each of one kind"], 0.5, "RwRSW") == "rrrsw"
