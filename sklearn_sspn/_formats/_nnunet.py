"""The dataset.json of nnU-Net and of the Medical Segmentation Decathlon."""

import re
from pathlib import Path
from typing import Any

from sklearn_sspn._formats._drawing import class_name, read_json

_CHANNEL = re.compile(r"(.+)_\d{4}(\..+)")


def nnunet_description(path: Path, kind: str) -> dict[str, Any]:
    """Return what describes a file in a folder of the `kind` "images" or "labels", if anything."""
    folder = Path(path).absolute().parent
    described = folder.parent / "dataset.json"
    if folder.name not in (f"{kind}Tr", f"{kind}Ts") or not described.is_file():
        return {}
    from sklearn_sspn._formats._reading import naming_errors  # which imports this module

    with naming_errors(described):
        document = read_json(described)
        channels = document.get("channel_names") or document.get("modality") or {}
        labels = {}
        for key, value in document["labels"].items():
            # The first version maps numbers to names, and the second names to numbers or to lists.
            is_first = key.isdecimal() and isinstance(value, str)
            name, numbers = (value, key) if is_first else (key, value)
            if not isinstance(numbers, list) or len(numbers) == 1:
                labels[int(numbers[0] if isinstance(numbers, list) else numbers)] = class_name(name)
        return {
            "channels": {int(k): str(channels[k]) for k in sorted(channels, key=int)},
            "labels": labels,
        }


def nnunet_labels(path: Path) -> tuple[dict[int, str], int | None]:
    """Return the names of a mask's labels, and the label that is ignored."""
    labels = nnunet_description(path, "labels").get("labels", {})
    ignored = next((label for label, name in labels.items() if name == "ignore"), None)
    return {label: name for label, name in labels.items() if label != ignored}, ignored


def nnunet_channels(path: Path) -> tuple[tuple[Path, ...], tuple[str, ...]]:
    """Return the files of an image, and the names of its channels. Both are empty if unknown."""
    path = Path(path)
    if not (channels := nnunet_description(path, "images").get("channels")):
        return (), ()
    names, match = tuple(channels.values()), _CHANNEL.fullmatch(path.name)
    # One file may hold all the channels, as a colour picture or the Decathlon's volumes do.
    files = [path.with_name(f"{match[1]}_{k:04}{match[2]}") for k in channels] if match else []
    if path not in files or not any(file.exists() for file in files[1:]):
        return (path,), names
    if missing := [file.name for file in files if not file.exists()]:
        raise ValueError(f"the channel {missing[0]} of {path} is missing; restore it")
    return tuple(files), names
