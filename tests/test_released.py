"""Whatever a release offered still works. Each file in released/ lists one release, for good."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from sklearn_sspn._cli import main

RELEASES = [json.loads(p.read_bytes()) for p in Path(__file__).parent.glob("released/*.json")]


def rows(part):
    return [pytest.param(*row, id=row[0]) for r in RELEASES for row in r[part].items()]


@pytest.mark.parametrize(("name", "signature"), rows("names"))
def test_a_released_name_takes_its_released_arguments(name, signature):
    """In a signature, '*' starts an argument that is passed by keyword, and '=' ends an option."""
    found = pkgutil.resolve_name(name)
    if signature is None:
        return
    now = inspect.signature(found).parameters
    now = {key: p for key, p in now.items() if key != "self" and p.kind is not p.VAR_KEYWORD}
    words = signature.split()
    positional = [word.strip("=") for word in words if not word.startswith("*")]
    in_order = [key for key, p in now.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert in_order[: len(positional)] == positional
    assert {word.strip("*=") for word in words} <= now.keys()
    required = {word.strip("*") for word in words if not word.endswith("=")}
    assert {key for key, p in now.items() if p.default is p.empty} <= required


@pytest.mark.parametrize(("command", "options"), rows("commands"))
def test_a_released_command_takes_its_released_flags(command, options, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    words = capsys.readouterr().out.translate(str.maketrans("[]{},|", "      ")).lower().split()
    for flags, choices in options.items():
        assert {*flags.split(), *choices} <= set(words)
