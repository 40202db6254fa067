import ast
from pathlib import Path

import pytest

import sklearn_sspn

ROOT = Path(sklearn_sspn.__file__).parent
SOURCES = sorted(ROOT.rglob("*.py"))
LAYERS = [
    {"_utils"},
    {"_formats"},
    {"_data"},
    {"grammar"},
    {"_objects"},
    {"inference"},
    {"features"},
    {"_pixel_model"},
    {"learning", "networks"},
    {"_prediction"},
    {"_tiling"},
    {"_estimator"},
    {"_persist", "__init__"},
    {"metrics", "measure", "inspection", "io"},
    {"datasets", "plot"},
    {"_batch", "interactive"},
    {"_napari"},
    {"_cli", "__main__"},
]
each_source = pytest.mark.parametrize("path", SOURCES, ids=lambda p: str(p.relative_to(ROOT)))


def layer(name):
    (number,) = (i for i, names in enumerate(LAYERS) if name in names)
    return number


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def imports(path):
    """Yield the parts of each imported name."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@each_source
def test_imports_run_one_way(path):
    own = part_of(path)
    for top, *rest in imports(path):
        if top == "sklearn_sspn" and rest:
            part = "__init__" if rest[0] in sklearn_sspn.__all__ else rest[0]
            assert layer(part) <= layer(own), rest
        assert top != "maxflow" or path.name == "_cut.py"
        assert top != "sklearn" or own not in ("grammar", "inference")


@each_source
def test_subpackages_are_entered_only_by_what_they_offer(path):
    """That is their ``__init__``, and for a public one also its ``_internal``."""
    for top, *rest in imports(path):
        if top == "sklearn_sspn" and len(rest) > 1 and rest[0] != part_of(path):
            assert rest[1:-1] in ([], ["_internal"]), rest
            assert not rest[-1].startswith("_"), rest


def test_the_root_holds_only_public_modules():
    assert {path.name for path in ROOT.glob("_*.py")} == {"__init__.py", "__main__.py"}
