"""Each move has a case that ends worse without it, and each pruning rule one that takes longer."""

from functools import partial

import numpy as np
import pytest

from benchmarks.layered import layered_grammar
from sklearn_sspn import infer_sspn
from sklearn_sspn.inference import _cut, _energy, _moves, _pyramid, _search, _trees
from sklearn_sspn.inference._rules import NESTED, Rules
from tests.oracle import random_grammar, random_problem

GRAMMARS = {
    "flat": lambda rng: "S -> 0 1 2 3 4 5 [boundary=3]",
    "biased": lambda rng: "S -> 0 1 2 3 4 5 [boundary=1, bias=0 2 -2 1 -1 0]",
    "nest": lambda rng: "S -> 0 1 2 N [boundary=2]\nN -> 3 4 5 [boundary=2, layout=nested]",
    "cells": lambda rng: "S -> 0 1 2 C+ [boundary=2, each=25]\nC -> 3 4 [boundary=1] | 5",
    "parts": lambda rng: "S -> 0 1 C+ [boundary=1]\nC -> 2 D [boundary=1]\nD -> 3 | 4 | 5",
    "random": lambda rng: random_grammar(rng, 6, height=3),
    "twins": lambda rng: "S -> A B [boundary=3]\nA -> 0 1 2 3\nB -> 2 3 4 5",
    "low": lambda rng: layered_grammar(1, boundary=3, n_classes=6, seed=rng.integers(99)),
    "tall": lambda rng: layered_grammar(3, boundary=3, n_classes=6, seed=rng.integers(99)),
}
SIZES = {
    "tiny": ((4, 6), 0, "pixel"),
    "pixel": ((14, 16), 1.5, "pixel"),
    "small": ((60, 70), 5, "multiscale"),
    "large": ((110, 120), 4, "multiscale"),
}


def parse(grammar, size, seed):
    rng, (shape, smooth, method) = np.random.default_rng(seed), SIZES[size]
    text = GRAMMARS[grammar](rng)
    costs, image = random_problem(rng, shape, 6, smooth)
    return infer_sspn(costs - costs.min(axis=-1, keepdims=True), text, image=image, method=method)


def rescheduled(name, **fields):
    """Return the patch that changes some fields of a schedule."""
    return (_moves, _search), name, getattr(_moves, name)._replace(**fields)


def switch_off(monkeypatch, modules, name, value):
    for module in modules if isinstance(modules, tuple) else [modules]:
        monkeypatch.setattr(module, name, value)


def sweep_with(refine, graph, parse, schedule):
    return refine(graph, parse) if schedule.near else _moves.sweep(graph, parse, schedule)


def sweep_unrefined(graph, parse):
    return _moves.sweep(graph, parse, _moves.FINEST._replace(near=None))


def regrouping_only(*args, function=_search._tree_moves):
    return function(*args)[:2]


def reparse_unless_mending(graph, parse, schedule, function=_search.reparse):
    is_mending = not _energy.is_finite(parse.energy(graph))
    return parse if is_mending else function(graph, parse, schedule)


def fix_nothing(problem, chosen):
    return True, np.arange(len(chosen)), problem


# The patch that switches each off, and its case.
MOVES = {
    "choice of constituents": (
        (_trees, "_choose_parses", lambda s: [0] * len(s)),
        ("random", "pixel", 8),
    ),
    "expansion": ((_moves, "expand", lambda g, p, *_: (p.leaf, 0)), ("flat", "pixel", 2)),
    "empty leaves": ((_energy, "add_empty_leaves", lambda leaves: leaves), ("tall", "small", 0)),
    "path move": ((_moves, "path_move", lambda g, p, *_: (p.leaf, 0)), ("nest", "pixel", 2)),
    "regroup disputed": ((_search, "regroup_disputed", lambda g, r, p: p), ("random", "pixel", 33)),
    "regroup detached": ((_search, "regroup_detached", lambda g, r, p: p), ("tall", "pixel", 5)),
    "reparse": ((_search, "_tree_moves", regrouping_only), ("tall", "pixel", 13)),
    "merge instances": ((_search, "merge_instances", lambda g, p: p), ("cells", "pixel", 2)),
    "elimination": ((_search, "label_exactly", lambda *_: None), ("flat", "tiny", 30)),
    "refining": ((_search, "sweep", partial(sweep_with, lambda g, p: p)), ("flat", "small", 3)),
    "band": ((_search, "band_move", lambda *_: 0), ("flat", "small", 0)),
    "band around instances": ((_search, "band_move", lambda *_: 0), ("cells", "small", 1)),
    "mend conflicts": ((_search, "reparse", reparse_unless_mending), ("parts", "pixel", 5)),
    "nests on ragged cells": ((_pyramid, "STACKED", NESTED), ("nest", "large", 0)),
    "later bands": ((_moves, "_MAX_BAND_CUTS", {2: 1}), ("flat", "small", 3)),
    "shift layers": ((_moves, "shift_layers", lambda g, p: p.leaf), ("nest", "small", 2)),
    "offers nearby": (rescheduled("COARSE", hops=0), ("flat", "small", 1)),
    "fine offers nearby": (rescheduled("FINEST", hops=0), ("flat", "large", 1)),
    "offers on middle cells": (rescheduled("REFINE", hops=0, near=0), ("flat", "large", 2)),
    "cells that know the biases": ((Rules, "least_costs", np.zeros(6)), ("biased", "large", 0)),
    "fine offers at outlines": (rescheduled("FINEST", near=0), ("flat", "large", 2)),
    "fine offers afar": ((_moves, "_LARGE_GAIN", 1e9), ("flat", "large", 1)),
    "finer search": ((_search, "_SEARCHED_CELLS", 0), ("tall", "small", 3)),
    "distrust of the flat start": ((_search, "_FEW_PIXELS", 2), ("low", "small", 1)),
}
PRUNING = {
    "certain nodes": ((_cut, "fix_certain", fix_nothing), ("flat", "small", 2)),
    "dear leaves": (rescheduled("COARSE", slack=np.inf), ("flat", "small", 1)),
    "refused leaves": (rescheduled("FINEST", near=1000), ("flat", "large", 1)),
    "one sweep": (rescheduled("FINEST", n_sweeps=1000), ("flat", "small", 2)),
    "one sweep at the top": (rescheduled("COARSE", n_sweeps=1000), ("tall", "small", 1)),
    "twin leaves": (
        (_search, "sweep", partial(sweep_with, sweep_unrefined)),
        ("twins", "large", 0),
    ),
    "local path move": ((_moves, "local_path_move", _moves.path_move), ("nest", "large", 3)),
    "small trees": ((_search, "MAX_GROUPS", 0), ("random", "small", 1)),
    "plain grammars": ((Rules, "is_plain", False), ("flat", "small", 3)),
    "flat start": ((_search, "_MANY_PRODUCTIONS", np.inf), ("tall", "small", 1)),
    "free outlines": ((_moves, "_FREE_CONTRAST", 0), ("flat", "small", 3)),
    "sure pixels": ((_pyramid, "_SURE_MARGIN", np.inf), ("flat", "small", 3)),
}


@pytest.mark.parametrize(("patch", "case"), MOVES.values(), ids=MOVES)
def test_a_move_lowers_the_energy(patch, case, monkeypatch):
    energy = parse(*case).energy
    switch_off(monkeypatch, *patch)
    assert energy < parse(*case).energy - 0.1


def count_work(monkeypatch):
    """Return a list that gains the size of each cut, each call of the solver and each chart."""
    work = []

    def count(module, name, size):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: (work.append(size(*a)), function(*a))[1])

    count(_cut, "min_cut", lambda problem: len(problem.unary))
    count(_cut, "_solve", lambda problem: len(problem.unary))
    count(_trees, "parse_exactly", lambda graph, rules: 2**graph.n_nodes)
    return work


@pytest.mark.parametrize(("patch", "case"), PRUNING.values(), ids=PRUNING)
def test_a_pruning_rule_saves_work_and_loses_little(patch, case, monkeypatch):
    work = count_work(monkeypatch)
    energy, spent = parse(*case).energy, sum(work)
    work.clear()
    switch_off(monkeypatch, *patch)
    assert energy < 1.005 * parse(*case).energy
    assert spent < sum(work)


def test_productions_that_divide_a_region_alike_share_a_cut(monkeypatch):
    work = count_work(monkeypatch)
    costs, _ = random_problem(np.random.default_rng(0), (20, 20), 2, smooth=2)
    infer_sspn(costs, "S -> A\nA -> 0 1", method="pixel")
    n_whole = work.count(400)
    work.clear()
    monkeypatch.setattr(_search, "_tree_moves", lambda *_: [])
    infer_sspn(costs, "S -> A | B | C\nA -> 0 1\nB -> 0 1\nC -> 0 1", method="pixel")
    assert work.count(400) == n_whole > 0


@pytest.mark.parametrize("with_init", [False, True])
def test_a_band_move_that_raises_the_energy_of_instances_is_rejected(with_init, monkeypatch):
    # The band move does not see what instances pay, so only the search can uphold Theorem 1.
    def shift_outlines(grid, leaves, index):
        index[:] = np.roll(index, 2)
        return 1.0

    truth = np.zeros((40, 50), int)
    truth[10:30, 10:30] = 1
    costs, text = 3.0 * (1 - np.eye(2))[truth], "S -> 0 1+ [boundary=1, each=10]"
    init = infer_sspn(costs, text) if with_init else None
    monkeypatch.setattr(_search, "band_move", shift_outlines)
    result = infer_sspn(costs, text, init=init)
    np.testing.assert_array_equal(result.labels, truth)
    assert result.energy == pytest.approx(4 * 20 + 10)
    assert result.energy == min(result.energy_history)
