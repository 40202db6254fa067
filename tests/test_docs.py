"""Run the code blocks of the README and the manual, a page at a time, in an empty directory.

- Python runs in one namespace per page: as doctests if it has prompts, or else as plain code.
  Blocks that mention ``DeepFeatures`` or ``UNet`` run only with ``-m deep``.
- ``sspn`` commands run in their place among the Python. The only other commands allowed are those
  that install, test, build or benchmark.
- A ``text`` block with an arrow is read as a grammar, unless it is marked as output: with
  ``:class: output`` in the manual, or ``text output`` after a Markdown fence.
- What a walk-through tells its reader to expect is checked by its function in ``OUTCOMES``.
"""

import csv
import doctest
import re
import shlex
import textwrap
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pytest

from sklearn_sspn import Grammar, GrammarError
from sklearn_sspn._cli import main
from sklearn_sspn._cli._arguments import make_parser
from sklearn_sspn.io import read_image
from sklearn_sspn.metrics import dice_score, mean_iou, region_count_error

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.rst"))]

SHELLS = {"console", "sh", "bash", "shell"}
TOOLING = re.compile(
    r"(\w+=\S+ )*(xvfb-run .* (?=python))?"
    r"(pip|git|tox|pytest|pre-commit|sphinx-build|(\./)?\.ci/run"
    r"|python -m (pip|pytest|tox|benchmarks[\w.]*))( |$)"
)
FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<info>.*)\n(?P<body>(?:.*\n)*?) *(?P=fence)", re.M)
DIRECTIVE = re.compile(r"\.\. (?P<name>[\w:-]+):: *(?P<argument>.*)")
CODE_DIRECTIVES = {"code", "code-block", "sourcecode"}
UNRUN_DIRECTIVES = {"literalinclude", "parsed-literal", "doctest", "testcode"}


class Block(NamedTuple):
    line: int
    kind: str
    text: str


def markdown_blocks(source):
    for match in FENCE.finditer(source):
        line = source.count("\n", 0, match.start()) + 1
        yield Block(line, match["info"].strip(), textwrap.dedent(match["body"]))


def rst_blocks(source):
    lines, i = source.splitlines(), 0
    while i < len(lines):
        start, line = i, lines[i].strip()
        i += 1
        if line.startswith(">>>"):
            while i < len(lines) and lines[i].strip():
                i += 1
            yield Block(start + 1, "doctest", "\n".join(lines[start:i]) + "\n")
        elif kind := _kind_opened_by(line):
            margin = _indent(lines[start])
            while i < len(lines) and (not lines[i].strip() or _indent(lines[i]) > margin):
                i += 1
            options, _, body = "\n".join(lines[start:i]).partition("\n\n")
            body = textwrap.dedent(body).strip("\n") + "\n"
            if ":class: output" in options:
                kind += " output"
            if kind in ("python", "pycon"):
                kind = "doctest" if body.startswith(">>>") else "python"
            yield Block(start + 1, kind, body)


def _kind_opened_by(line):
    if not (directive := DIRECTIVE.match(line)):
        return "literal" if line.endswith("::") else None
    if directive["name"] in CODE_DIRECTIVES:
        return directive["argument"] or "literal"
    return directive["name"] if directive["name"] in UNRUN_DIRECTIVES else None


def _indent(line):
    return len(line) - len(line.lstrip())


def blocks_of(page):
    read = markdown_blocks if page.suffix == ".md" else rst_blocks
    return list(read(page.read_text(encoding="utf-8")))


def commands_of(block):
    """List a shell block's commands. If it has prompts, the other lines are output."""
    lines = block.text.replace("\\\n", " ").splitlines()
    prompted = [line[2:] for line in lines if line.startswith("$ ")]
    commands = [shlex.split(line, comments=True) for line in prompted or lines]
    return [words for words in commands if words]


def is_deep(block):
    return block.kind in ("python", "doctest") and re.search("DeepFeatures|UNet", block.text)


def run(blocks, name):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        where = f"{name}, line {block.line}"
        if block.kind == "python":
            exec(compile("\n" * block.line + block.text, name, "exec"), namespace)
        elif block.kind == "doctest":
            _run_doctest(block, name, namespace)
        elif block.kind in SHELLS:
            for words in commands_of(block):
                _run_command(words, where)
        elif block.kind == "text":
            # An arrow in quotes describes the syntax.
            if re.search(r'(?<!")(->|→)', block.text):
                Grammar.from_text(block.text)
        else:
            assert block.kind == "text output", f"{where}: nothing runs a {block.kind!r} block"
    return namespace


def _run_doctest(block, name, namespace):
    test = doctest.DocTestParser().get_doctest(block.text, {}, name, name, block.line - 1)
    test.globs = namespace
    skipped = [example for example in test.examples if example.options.get(doctest.SKIP)]
    assert not skipped, f"{name}, line {block.line}: a doctest is skipped"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    results = runner.run(test, out=report.append, clear_globs=False)
    assert not results.failed, "".join(report)


def _run_command(words, where):
    command = " ".join(words)
    if "&&" in words:
        _run_command(words[: words.index("&&")], where)
        _run_command(words[words.index("&&") + 1 :], where)
        return
    if words[0] != "sspn":
        parts = [part.strip() for part in re.split(r"\|\|?|;", command)]
        assert all(map(TOOLING.match, parts)), f"{where}: nothing runs {command!r}"
        return
    if words[1:2] == ["label"]:  # it opens a window, so `tox -e napari` runs it
        make_parser().parse_args(words[1:])
        return
    try:
        status = main(words[1:])
    except SystemExit as stop:  # After --help, or wrong usage.
        status = stop.code
    assert status == 0, f"{where}: {command!r} failed"


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def _cases():
    for page in PAGES:
        blocks = blocks_of(page)
        if light := [block for block in blocks if not is_deep(block)]:
            yield pytest.param(light, page.name, id=page.name)
        if light != blocks:
            yield pytest.param(blocks, page.name, id=f"{page.name}-deep", marks=pytest.mark.deep)


def _table(name):
    with open(f"results/{name}.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _coins_are_counted(_):
    assert len(_table("objects")) == 24


def _nuclei_are_measured(_):
    rows = _table("objects")
    assert [row["image"] for row in rows] == 3 * ["control.tif"] + 3 * ["treated.tif"]
    gfp = [float(r["intensity_mean-GFP"]) - float(r["ring_intensity_mean-GFP"]) for r in rows]
    assert gfp == pytest.approx(3 * [30] + 3 * [80], abs=3)
    assert {row["area_unit"] for row in rows} == {"µm²"}


def _the_heart_is_measured(_):
    truth, found = (read_image(f"{folder}/masks/case3.nii.gz") for folder in ("test", "results"))
    assert all(dice_score([truth == label], [found == label]) > 0.9 for label in (1, 2))
    (cavity,) = (row for row in _table("areas") if row["class"] == "cavity")
    assert float(cavity["volume"]) == pytest.approx(12_000, rel=0.05)
    assert cavity["volume_unit"] == "mm³"


def _the_land_is_mapped(page):
    # The classes are numbered from 1 by their names: field, forest, water.
    assert np.mean(read_image("results/masks/june.tif") == 3 - page["cover"]) > 0.95
    areas = {row["class"]: float(row["area"]) for row in _table("areas")}
    assert sum(areas.values()) == pytest.approx(921_600)
    assert areas["water"] == pytest.approx(921_600 / 4, rel=0.1)
    assert Path("results/outlines/june.geojson").exists()


def _the_network_is_mended(page):
    truth, before, after = page["masks"][8:], page["before"], page["after"]
    assert mean_iou(truth, after) > mean_iou(truth, before)
    assert region_count_error(truth, after) < region_count_error(truth, before)
    assert len(list(Path("results/masks").iterdir())) == 4


OUTCOMES = {
    "README.md": _coins_are_counted,
    "cells.rst": _nuclei_are_measured,
    "organ.rst": _the_heart_is_measured,
    "land_cover.rst": _the_land_is_mapped,
    "own_network.rst": _the_network_is_mended,
}


def test_each_outcome_has_its_page():
    assert OUTCOMES.keys() <= {page.name for page in PAGES}


@pytest.mark.parametrize(("blocks", "name"), list(_cases()))
def test_page(blocks, name):
    namespace = run(blocks, name)
    if name in OUTCOMES:
        OUTCOMES[name](namespace)


@pytest.mark.parametrize(
    ("read", "source", "message"),
    [
        (rst_blocks, ">>> 1 + 1\n3\n", "Expected"),
        (rst_blocks, ".. note::\n\n   >>> 1 + 1\n   3\n", "Expected"),
        (rst_blocks, ">>> 1  # doctest: +SKIP\n", "skipped"),
        (rst_blocks, "Like so::\n\n   x = 1\n", "'literal' block"),
        (rst_blocks, ".. code-block:: python\n\n   assert 0, 7\n", "7"),
        (rst_blocks, ".. literalinclude:: x.py\n", "'literalinclude' block"),
        (rst_blocks, ".. code-block:: text\n\n   A -> b A\n", "recursive"),
        (rst_blocks, ".. code-block:: console\n\n   $ ls\n", "nothing runs 'ls'"),
        (markdown_blocks, "```sh\npip install . && make demo\n```\n", "nothing runs"),
        (markdown_blocks, "```console\n$ sspn score none.sspn none\n```\n", "failed"),
        (markdown_blocks, "```python\nx = 7\n```\n\n```python\nassert not x, x\n```\n", "7"),
        (markdown_blocks, "```\nx = 1\n```\n", "'' block"),
    ],
)
def test_a_bad_block_is_caught(read, source, message):
    with pytest.raises((AssertionError, GrammarError), match=message):
        run(read(source), "page")


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"\w+$", (ROOT / "docs" / "api.rst").read_text("utf-8"), re.M))
    for name in "", ".grammar", ".features", ".learning", ".metrics", ".datasets", ".io", ".plot":
        assert set(import_module(f"sklearn_sspn{name}").__all__) <= listed
    assert set(import_module("sklearn_sspn.measure").__all__) <= listed
