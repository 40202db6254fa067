"""What ``plot`` offers the rest of the package, beside its public names."""

from sklearn_sspn.plot._input import FittedModel
from sklearn_sspn.plot._overlay import class_colors
from sklearn_sspn.plot._overview import Overview
from sklearn_sspn.plot._segmentation import draw_errors, draw_overruled
