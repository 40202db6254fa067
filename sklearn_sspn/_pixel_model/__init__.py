"""Models that give each pixel a cost for each class, and how they are trained.

Start with ``_protocol``, which says what the rest of the package may ask of them.
"""

from sklearn_sspn._pixel_model._classifiers import (
    Probes,
    check_classifier,
    fit_classifier,
    fit_probes,
)
from sklearn_sspn._pixel_model._data import (
    N_FOLDS,
    ClassifierTask,
    Example,
    TrainingSet,
    by_image,
    make_pieces,
)
from sklearn_sspn._pixel_model._exposure import Exposure, levels_of, sample_at, sample_places
from sklearn_sspn._pixel_model._model import (
    ClassModel,
    Context,
    Passthrough,
    Position,
    UserClassifier,
)
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._protocol import (
    GREATEST_COST,
    CoarsePass,
    HeldOut,
    PixelLearner,
    PixelModel,
)
from sklearn_sspn._pixel_model._spurious import SpuriousMasks
from sklearn_sspn._pixel_model._template import Template
