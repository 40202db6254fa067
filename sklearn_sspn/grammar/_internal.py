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
    rules_of,
    scale_boundaries,
    with_weights,
)
from sklearn_sspn.grammar._production import (
    HARD_RULES,
    PRICES,
    WEIGHTS,
    Symbol,
    did_you_mean,
    name_list,
    name_or_label,
    symbol_of,
)
