"""Images that are larger than memory: prediction window by window, and the crops that fit reads."""

from sklearn_sspn._tiling._crops import Crops
from sklearn_sspn._tiling._run import objects_into, predict_into, segment
from sklearn_sspn._tiling._stitching import LinkedObjects, Linker, Stitched
from sklearn_sspn._tiling._windows import RuleError, SlicedImage, Tiling
