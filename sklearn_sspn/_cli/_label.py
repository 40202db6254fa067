"""``sspn label``."""

from argparse import Namespace
from importlib.util import find_spec


def label(options: Namespace) -> int:
    """Open napari on a folder, and return when its window is closed."""
    if find_spec("napari") is None:
        raise ImportError("Painting needs the extra 'napari': pip install 'napari[pyside6]'")
    from sklearn_sspn._napari import run

    run(options.images)
    return 0
