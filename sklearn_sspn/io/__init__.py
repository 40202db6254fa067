"""Images, masks, outlines and models in files and folders."""

from sklearn_sspn._formats import read_image
from sklearn_sspn.io._folder import load_folder, load_images
from sklearn_sspn.io._format import MaskFormat
from sklearn_sspn.io._model import load_model, save_model
from sklearn_sspn.io._outlines import write_geojson, write_imagej_rois

__all__ = [
    "MaskFormat",
    "load_folder",
    "load_images",
    "load_model",
    "read_image",
    "save_model",
    "write_geojson",
    "write_imagej_rois",
]
