"""What ``inference`` offers the rest of the package, beside its public names."""

from sklearn_sspn.inference._evidence import Overruled, Price
from sklearn_sspn.inference._graph import connected_regions
from sklearn_sspn.inference._infer import (
    METHODS,
    PerturbedParser,
    Problem,
    check_method,
    mend_rules,
    parse_image,
)
from sklearn_sspn.inference._input import (
    check_classes,
    check_connectivity,
    check_costs,
    check_image,
    direction_weights,
    make_superpixels,
    measure_beta,
    measure_contrast,
)
from sklearn_sspn.inference._parse import overruled_in, region_of, terminals_of
from sklearn_sspn.inference._tiled import LeafCodes, ProductionStatistics, TiledGrammar
