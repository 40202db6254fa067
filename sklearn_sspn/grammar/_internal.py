"""What ``grammar`` offers the rest of the package, beside its public names."""

from sklearn_sspn.grammar._classes import (
    ClassTable,
    Namer,
    check_producible,
    flat_grammar,
    resolve_terminals,
    terminal_labels,
)
from sklearn_sspn.grammar._grammar import (
    as_grammar,
    boundary_ranges,
    check_boundary_factor,
    clear_weights,
    fill_weights,
    order_boundaries,
    scale_boundaries,
    with_weights,
)
from sklearn_sspn.grammar._production import (
    HARD_RULES,
    WEIGHTS,
    Symbol,
    did_you_mean,
    name_list,
    name_or_label,
    symbol_of,
)

__all__ = [
    "HARD_RULES",
    "WEIGHTS",
    "ClassTable",
    "Namer",
    "Symbol",
    "as_grammar",
    "boundary_ranges",
    "check_boundary_factor",
    "check_producible",
    "clear_weights",
    "did_you_mean",
    "fill_weights",
    "flat_grammar",
    "name_list",
    "name_or_label",
    "order_boundaries",
    "resolve_terminals",
    "scale_boundaries",
    "symbol_of",
    "terminal_labels",
    "with_weights",
]
