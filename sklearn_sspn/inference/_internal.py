"""What ``inference`` offers the rest of the package, beside its public names."""

from sklearn_sspn.inference._coarsen import merge_cells, pixel_cells
from sklearn_sspn.inference._graph import Graph, spread, sum_rows
from sklearn_sspn.inference._grid import Grid, connected_regions
from sklearn_sspn.inference._infer import METHODS, check_method, parse_image
from sklearn_sspn.inference._input import (
    check_classes,
    check_costs,
    check_image,
    make_grid,
    measure_contrast,
)
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._methods import parse_cells
from sklearn_sspn.inference._rules import Rules, rules_for
from sklearn_sspn.inference._superpixels import make_superpixels

__all__ = [
    "METHODS",
    "Graph",
    "Grid",
    "Labelling",
    "Rules",
    "check_classes",
    "check_costs",
    "check_image",
    "check_method",
    "connected_regions",
    "make_grid",
    "make_superpixels",
    "measure_contrast",
    "merge_cells",
    "parse_cells",
    "parse_image",
    "pixel_cells",
    "rules_for",
    "spread",
    "sum_rows",
]
