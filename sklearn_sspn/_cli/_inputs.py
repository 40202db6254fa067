"""Which images ``sspn predict`` reads, and what their results are called."""

import os
from collections.abc import Iterable
from pathlib import Path

from sklearn_sspn._messages import listing
from sklearn_sspn.io._folder import images_in
from sklearn_sspn.io._pairing import IMAGE_SUFFIXES, _fold


def find_images(given: list[Path], output: Path, mask_suffix: str | None) -> dict[str, str]:
    """Return each image's path by its stem: its path within the inputs, without the extension."""
    sources = [Path(os.path.abspath(source)) for source in given]
    paths = []
    for source in sources:
        if not source.exists():
            raise FileNotFoundError(f"There is no file or folder {source}.")
        if source.is_dir() and output.exists() and source.samefile(output):
            raise ValueError(
                f"{output} is a folder of inputs, where results would pass for true masks. "
                f"Choose another --output, such as {output / 'predictions'}."
            )
        paths += images_in(source, mask_suffix) if source.is_dir() else [source]
    if not paths:
        raise ValueError(
            f"Found no images in {listing(given)}. Their names must end in one of "
            f"{', '.join(IMAGE_SUFFIXES)}."
        )
    root = os.path.commonpath([s if s.is_dir() else s.parent for s in sources])
    images: dict[str, str] = {}
    taken: dict[str, str] = {}
    for path in paths:
        stem = path.relative_to(root).with_suffix("").as_posix()
        # Folded, since many file systems do not tell a.png from A.png.
        if (other := taken.setdefault(_fold(stem), str(path))) != str(path):
            raise ValueError(
                f"{other} and {path} would have the same result files. Rename one, or predict "
                "them into separate folders."
            )
        images[stem] = other
    return images


def check_apart(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse results that would land on an input or on each other, by whatever links."""
    taken = {os.path.realpath(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if (real := os.path.realpath(path)) in taken:
            raise ValueError(f"{path} would replace {taken[real]}. Choose another --output.")
        taken[real] = "another result"
