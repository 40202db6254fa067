"""The format of saved models."""

from sklearn_sspn._persist._tags import check_nameable, decode, encode
from sklearn_sspn._persist._trust import check_trees, trusted_names

__all__ = ["check_nameable", "check_trees", "decode", "encode", "trusted_names"]
