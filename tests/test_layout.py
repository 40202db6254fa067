import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_sspn

ROOT = Path(sklearn_sspn.__file__).parent
LAYERS = [
    {"grammar"},
    {"inference"},
    {"features"},
    {"learning"},
    {"_perception", "_fitting", "_predicting", "_segmenter"},
    {"__init__"},
    {"metrics", "io"},
    {"datasets", "plot"},
    {"_cli", "__main__"},
]


def layer(name):
    return next((i for i, names in enumerate(LAYERS) if name in names), -1)


def imports(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda p: str(p.relative_to(ROOT)))
def test_imports_run_one_way(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    for name in imports(path):
        top, part, *_ = [*name.split("."), ""]
        if top == "sklearn_sspn":
            part = "__init__" if part in sklearn_sspn.__all__ else part
            assert layer(part) <= layer(own), name
        assert top != "maxflow" or path.name == "_cut.py"
        assert top != "sklearn" or own not in ("grammar", "inference")
