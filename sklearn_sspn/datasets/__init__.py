"""Labelled images to try the models on."""

from sklearn_sspn.datasets._scenes import make_scenes
from sklearn_sspn.datasets._stanford import fetch_stanford_background

__all__ = ["fetch_stanford_background", "make_scenes"]
