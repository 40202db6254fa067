"""Fill, bound, scale and replace a grammar's weights. The productions keep their order."""

import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real

from sklearn_sspn.grammar._errors import did_you_mean, name_list
from sklearn_sspn.grammar._grammar import Grammar
from sklearn_sspn.grammar._production import MAX_WEIGHT, reweigh


def with_weights(
    grammar: Grammar,
    boundaries: Sequence[float | None],
    costs: Sequence[float | None],
    eaches: Sequence[float | None],
) -> Grammar:
    """Set every weight, from one value per production; those that do not apply are ignored."""
    rows = zip(grammar.productions, boundaries, costs, eaches, strict=True)
    return grammar._reweighted(reweigh(*row) for row in rows)


def clear_weights(grammar: Grammar) -> Grammar:
    """Make every weight unwritten."""
    unwritten = [None] * len(grammar.productions)
    return with_weights(grammar, unwritten, unwritten, unwritten)


def fill_weights(grammar: Grammar) -> Grammar:
    """Write the defaults: cost and each 0, and the boundary nearest 1 that the ordering allows."""
    # Both ends of the range can only fall on the way down, so the defaults agree with each other.
    boundaries = [
        min(max(1.0, least), greatest) if production.boundary is None else production.boundary
        for production, (least, greatest) in zip(
            grammar.productions, boundary_ranges(grammar), strict=True
        )
    ]
    costs = [production.cost or 0.0 for production in grammar.productions]
    eaches = [production.each or 0.0 for production in grammar.productions]
    return with_weights(grammar, boundaries, costs, eaches)


def boundary_ranges(grammar: Grammar) -> list[tuple[float, float]]:
    """Find, per production, the least and greatest boundary that the other written ones allow.

    A production without a boundary takes no part in the ordering rule, and gets (0, inf).
    """
    written = [production.boundary for production in grammar.productions]
    below = grammar._structure.greatest_below(written)
    above = grammar._structure.least_above(written)
    return [
        (least, greatest) if production.has_boundary else (0.0, math.inf)
        for production, least, greatest in zip(grammar.productions, below, above, strict=True)
    ]


def order_boundaries(grammar: Grammar, boundaries: Sequence[float]) -> list[float]:
    """Cap each proposed boundary at the least one above it; 0 where a production has none."""
    proposed = [
        float(value) if production.has_boundary else None
        for production, value in zip(grammar.productions, boundaries, strict=True)
    ]
    caps = grammar._structure.least_above(proposed)
    return [
        0.0 if value is None else min(value, cap) for value, cap in zip(proposed, caps, strict=True)
    ]


def scale_boundaries(grammar: Grammar, factor: float | Mapping[str, float]) -> Grammar:
    """Fill the weights, then multiply the boundaries by one factor or by one per head."""
    factors = _factor_per_head(grammar, factor)
    grammar = fill_weights(grammar)
    productions = grammar.productions
    wanted = [(p.boundary or 0.0) * factors.get(p.head, 1.0) for p in productions]
    allowed = order_boundaries(grammar, wanted)
    if max(allowed) > MAX_WEIGHT:
        raise ValueError(
            f"boundary_factor makes a boundary of {max(allowed):g}, but the limit is 1e12. "
            "Use a smaller factor."
        )
    capped = {
        production.head: f"{production.head} from {wish:g} to {value:g}"
        for production, wish, value in zip(productions, wanted, allowed, strict=True)
        if value < wish and not math.isclose(value, wish)
    }
    if capped:
        warnings.warn(
            "boundary_factor would make a boundary greater than one above it, so it was capped: "
            f"{name_list(capped.values())}. Scale the heads above and below alike to avoid it.",
            UserWarning,
            stacklevel=2,
        )
    return with_weights(
        grammar, allowed, [p.cost for p in productions], [p.each for p in productions]
    )


def check_boundary_factor(factor: float | Mapping[str, float], grammar: Grammar | None) -> None:
    """Refuse a bad factor. Without a grammar, the keys of a dict are not checked."""
    if grammar is not None:
        _factor_per_head(grammar, factor)
    elif not isinstance(factor, Mapping):
        _as_factor(factor, "boundary_factor")


def _factor_per_head(grammar: Grammar, factor: float | Mapping[str, float]) -> dict[str, float]:
    heads = grammar.nonterminals
    if not isinstance(factor, Mapping):
        return dict.fromkeys(heads, _as_factor(factor, "boundary_factor"))
    for key in factor:
        if key not in grammar._structure.alternatives:
            raise ValueError(
                f"boundary_factor has the key {key!r}, which is not a head of the grammar."
                f"{did_you_mean(str(key), heads)} The heads are {name_list(heads)}."
            )
    return {key: _as_factor(value, f"boundary_factor[{key!r}]") for key, value in factor.items()}


def _as_factor(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number that is at least 0, got {value!r}.")
    return float(value)
