"""List what the package offers now: ``python -m tests.released.record COMMIT``, at a release."""

import importlib
import inspect
import json
import sys
from pathlib import Path

import sklearn_sspn
from sklearn_sspn._cli._arguments import make_parser


def signature(function):
    """Write the arguments as test_released reads them, or None for what is not called."""
    if not callable(function):
        return None
    return " ".join(
        "*" * (p.kind is p.KEYWORD_ONLY) + key + "=" * (p.default is not p.empty)
        for key, p in inspect.signature(function).parameters.items()
        if key != "self" and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    )


def members(cls):
    """Yield the public methods and properties that this package gives a class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sklearn_sspn")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        if not name.startswith(("_", "set_")):
            yield name, getattr(cls, name)


def names():
    root = Path(sklearn_sspn.__file__).parent
    public = sorted(p.stem for p in root.iterdir() if p.name[0] != "_" and p.suffix in ("", ".py"))
    for module in ["sklearn_sspn", *(f"sklearn_sspn.{name}" for name in public)]:
        for name in importlib.import_module(module).__all__:
            found = getattr(sys.modules[module], name)
            is_class = inspect.isclass(found)
            # Results are made by the package, and their docstrings give no parameters.
            is_called = inspect.isfunction(found) or (is_class and "Parameters\n" in found.__doc__)
            yield f"{module}:{name}", signature(found) if is_called else None
            for member, value in members(found) if is_class else ():
                yield f"{module}:{name}.{member}", signature(value)


def commands():
    (parsers,) = (a.choices for a in make_parser()._actions if isinstance(a.choices, dict))
    for command, parser in parsers.items():
        actions = parser._actions
        yield command, {" ".join(a.option_strings) or a.dest: [*(a.choices or ())] for a in actions}


if __name__ == "__main__":
    with Path(__file__).with_name(f"{sys.argv[1]}.json").open("x", encoding="utf-8") as file:
        print(
            json.dumps({"names": dict(names()), "commands": dict(commands())}, indent=1), file=file
        )
