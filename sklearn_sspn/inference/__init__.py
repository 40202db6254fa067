"""InferSSPN: parse class costs with an image grammar. Works on bare arrays."""

from sklearn_sspn.inference._infer import infer_sspn
from sklearn_sspn.inference._parse import Node, Parse

__all__ = ["Node", "Parse", "infer_sspn"]
