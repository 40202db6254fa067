"""What ``inference`` offers the rest of the package, beside its public names."""

from sklearn_sspn.inference._across import Codes, ProductionStatistics, TiledGrammar
from sklearn_sspn.inference._contrast import measure_beta, measure_contrast
from sklearn_sspn.inference._input import check_classes, check_costs, check_image
from sklearn_sspn.inference._lattice import connected_regions
from sklearn_sspn.inference._parse import region_of, terminals_of
from sklearn_sspn.inference._problem import METHODS, Problem, check_method, parse_image
from sklearn_sspn.inference._rivals import Rivals
from sklearn_sspn.inference._superpixels import make_superpixels

__all__ = [
    "METHODS",
    "Codes",
    "Problem",
    "ProductionStatistics",
    "Rivals",
    "TiledGrammar",
    "check_classes",
    "check_costs",
    "check_image",
    "check_method",
    "connected_regions",
    "make_superpixels",
    "measure_beta",
    "measure_contrast",
    "parse_image",
    "region_of",
    "terminals_of",
]
