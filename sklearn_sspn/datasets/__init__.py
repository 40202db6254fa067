"""Labelled images to try the models on."""

from ._scenes import make_scenes
from ._stanford import fetch_stanford_background

__all__ = ["fetch_stanford_background", "make_scenes"]
