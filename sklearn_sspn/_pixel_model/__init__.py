"""Models that give each pixel a cost for each class, and how they are trained.

Start with ``_protocol``, which says what the rest of the package may ask of them.

At most about ``max_pixels`` pixels are sampled, so memory does not grow with the data set. Images
with dozens of channels give fewer, so that the sample stays at about 270 MB. A class's share of
the sample goes by the square root of its area, and the probabilities are corrected for that.

The images are dealt into three folds; those of one of the ``groups`` given to ``fit`` stay
together. One or two images are cut into tiles instead. Tiles cannot show what carries over to a
new image, so position, context and automatic normalisation are then left out.

With ``augment="auto"``, each image is joined by up to eleven copies: fewer for many or large
images, for thumbnails, and for deep features. Every pixel of a copy is one of the image's own, so
labels stay exact. They differ as follows.

Mirroring, zoom
    Left to right, and by up to about a third, in the last two axes.

Turns
    Flips of the other axes, and quarter turns where pixels are square, if the folds favour them.

Gain, offset, response curve
    About as much as the steadiest class varies between the training images, and at most a quarter
    of the values' spread. So calibrated values, such as CT numbers and reflectances, are left as
    they are.

Dimming
    If images are normalised, a few copies of a dim image keep the contrast that it has beside a
    bright one.

Raw channels, a user's features and passed-through probabilities are not augmented, since they may
have a meaning that a copy would not keep.

An unusual image gets a warning that names the cause:

A speck of dust, or a stripe of undeclared missing data
    Values that lie far from all the others do not count towards the exposure, and are clipped
    before the features and the contrast are computed. If such values are a class of their own in
    ``fit``, nothing is clipped.

Far more crowded than in ``fit``
    Normalising does not take the objects for the ground. The classifier may still miss them.

Nothing but noise
    Normalising takes it for empty. An image that one object fills looks the same.

Another exposure, if the model does not normalise
    The warning comes if the range is shifted, or is at least 1.4 times wider or narrower than any
    in ``fit``. The more the training images differ, the more is allowed.

The default classifier trains these networks, each with one hidden layer, without each fold.

- "Any way up" sees the features of all copies, and suits micrographs and aerial views.
- "Upright" also sees the pixel's position, in copies that are not turned. It suits street scenes
  and layered samples.
- "Placed" sees the pixel's position in a template, in all copies. It suits one organ or cell in
  each image.
- "Local" sees the narrow filters alone, and suits classes that colour tells apart.
- "Deep" sees the backbone's tokens and the filters, and suits objects with a shape.
- "Context" sees all but the widest features, and the others' probabilities around the pixel, for
  up to 24 classes. It needs many images, with each class in several of them.

Their scores are added, with the weights that give the best Brier score on held-out pixels. A
network that adds little is dropped. The others are trained again on everything, and joined into
one. So deep features count only as far as they beat the filters.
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
