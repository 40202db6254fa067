"""The masks of marks that a pixel model must not rely on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._data import as_collection, check_pairs, describe, file_stamps, load_labels


@dataclass(frozen=True)
class SpuriousMasks(Sequence[Any]):
    """One boolean mask for each of the label `masks`. `stamps` let caches notice changed files."""

    given: Any
    masks: Any
    stamps: Any

    @classmethod
    def check(cls, spurious: Any, y: Any) -> "SpuriousMasks":
        """Refuse masks that do not suit the labels, before any slow work."""
        check_pairs(y, given := as_collection(spurious, "spurious"), ("y", "spurious"))
        checked = cls(given, y, file_stamps(given))
        for i in range(len(y)):
            if (shape := checked[i].shape) != (wanted := load_labels(y, i).shape):
                raise ValueError(
                    f"{describe(given, i, 'Spurious mask')} has shape {shape}, but the labels have "
                    f"shape {wanted}. Give that shape, or None for an image without marks."
                )
        return checked

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, given=self.given[key], masks=self.masks[key])
        if self.given[key] is None:
            return np.zeros(load_labels(self.masks, key).shape, bool)
        mask = load_labels(self.given, key)
        if mask.dtype.kind == "U":
            raise ValueError(
                f"{describe(self.given, key, 'Spurious mask')} holds text. Give positive numbers "
                "or True on the marks, and 0 elsewhere."
            )
        return np.ma.filled(mask > 0, False)
