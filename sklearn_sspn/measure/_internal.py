"""What ``measure`` offers the rest of the package, beside its public names."""

from sklearn_sspn.measure._finding import ObjectFinder, Tables
from sklearn_sspn.measure._scale import Scale
from sklearn_sspn.measure._tables import Measurer
from sklearn_sspn.measure._tracking import link_frames
