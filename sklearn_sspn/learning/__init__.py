"""Fit a grammar's weights and structure to class costs and masks."""

from sklearn_sspn.learning._api import fit_weights, learn_grammar

__all__ = ["fit_weights", "learn_grammar"]
