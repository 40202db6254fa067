"""Each move has a case that ends worse without it, and each pruning rule one that takes longer."""

from functools import partial

import numpy as np
import pytest

from benchmarks.layered import layered_grammar
from sklearn_sspn import infer_sspn
from sklearn_sspn.inference import (
    _band,
    _bottom_up,
    _cut,
    _elimination,
    _expansion,
    _fusion,
    _instances,
    _layered,
    _methods,
    _path_move,
    _pyramid,
    _regroup,
    _reparse,
    _search,
    _sweep,
    _vacancies,
)
from sklearn_sspn.inference._rules import NESTED, Rules
from tests.oracle import random_grammar, random_problem

GRAMMARS = {
    "flat": lambda rng: "S -> 0 1 2 3 4 5 [boundary=3]",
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


def forced(module, name, **options):
    """Return the patch that overrides some keyword arguments of a function."""
    function = getattr(module, name)
    return module, name, lambda *args, **given: function(*args, **given | options)


def first_parses(graph, rules, pruned, function=_search._first_parses):
    return function(graph, rules, False)


def sweep_unless(wanted, graph, parse, function=_sweep.sweep, **options):
    return parse if wanted.items() <= options.items() else function(graph, parse, **options)


def reparse_unless_mending(graph, parse, *args, function=_reparse.reparse, **options):
    return function(graph, parse, *args, **options) if args or options else parse


def sweep_the_top_to_the_end(graph, parse, function=_sweep.sweep, **options):
    return function(graph, parse, **options | {"once": "refining" in options})


def fix_nothing(problem, chosen):
    return True, np.arange(len(chosen)), problem


# The patch that switches each off, and its case.
MOVES = {
    "choice of constituents": (
        (_bottom_up, "_complementary", lambda s: [0] * len(s)),
        ("random", "pixel", 8),
    ),
    "second start": ((_search, "_STARTS", 1), ("tall", "pixel", 21)),
    "expansion": ((_expansion, "expand", lambda g, p, *_: (p.leaf, 0)), ("flat", "pixel", 2)),
    "vacancies": ((_vacancies, "completed", lambda leaves: leaves), ("tall", "small", 0)),
    "path move": (
        (_path_move, "move_along_path", lambda g, p, *_, **__: (p.leaf, 0)),
        ("nest", "pixel", 2),
    ),
    "regroup disputed": (
        (_regroup, "regroup_disputed", lambda g, r, p: p),
        ("random", "pixel", 33),
    ),
    "regroup detached": ((_regroup, "regroup_detached", lambda g, r, p: p), ("tall", "pixel", 11)),
    "reparse": ((_reparse, "reparse", lambda g, p, **_: p), ("tall", "pixel", 13)),
    "merge instances": ((_instances, "merge_instances", lambda g, p: p), ("cells", "pixel", 2)),
    "closing in": (
        (_sweep, "sweep", partial(sweep_unless, {"pruned": False, "new_instances": False})),
        ("cells", "pixel", 2),
    ),
    "elimination": ((_elimination, "label_exactly", lambda *_: None), ("flat", "tiny", 30)),
    "refining": (
        (_sweep, "sweep", partial(sweep_unless, {"refining": True})),
        ("flat", "small", 3),
    ),
    "band": ((_band, "move_outlines", lambda *_: 0), ("flat", "small", 0)),
    "band around instances": ((_band, "move_outlines", lambda *_: 0), ("cells", "small", 1)),
    "mend conflicts": ((_reparse, "reparse", reparse_unless_mending), ("parts", "pixel", 5)),
    "nests on ragged cells": ((_layered, "STACKED", NESTED), ("nest", "large", 0)),
    "later bands": ((_band, "_MAX_PASSES", 1), ("flat", "small", 3)),
    "shift layers": ((_path_move, "shift_layers", lambda g, p: p.leaf), ("nest", "small", 2)),
    "offers nearby": ((_sweep, "_HOPS", 0), ("flat", "small", 1)),
    "fine offers nearby": ((_sweep, "_FINE_HOPS", 0), ("flat", "large", 1)),
    "fine offers at outlines": ((_sweep, "_NEAR", 0), ("flat", "large", 2)),
    "fine offers afar": ((_sweep, "_REPAID", 1e9), ("flat", "large", 1)),
    "finer search": ((_methods, "_SEARCHED_CELLS", 0), ("tall", "small", 3)),
    "distrust of the flat start": ((_search, "_FEW_PIXELS", 2), ("low", "small", 1)),
}
PRUNING = {
    "certain nodes": ((_cut, "fix_certain", fix_nothing), ("flat", "small", 2)),
    "dear leaves": ((_sweep, "_SLACK", np.inf), ("flat", "small", 1)),
    "refused leaves": ((_sweep, "_NEAR", 1000), ("flat", "large", 1)),
    "small gains": ((_sweep, "_ENOUGH", 0), ("nest", "small", 5)),
    "one sweep": (forced(_sweep, "sweep", once=False), ("flat", "small", 2)),
    "one sweep at the top": ((_sweep, "sweep", sweep_the_top_to_the_end), ("tall", "small", 1)),
    "twin leaves": (forced(_sweep, "sweep", refining=False), ("twins", "large", 0)),
    "no new instances": (forced(_sweep, "sweep", new_instances=True), ("cells", "small", 3)),
    "short paths": (forced(_path_move, "move_along_path", pruned=False), ("nest", "small", 3)),
    "small trees": ((_reparse, "MAX_GROUPS", 0), ("random", "small", 1)),
    "plain grammars": ((Rules, "is_plain", False), ("flat", "small", 3)),
    "one start": ((_search, "_first_parses", first_parses), ("random", "small", 3)),
    "flat start": ((_search, "_MANY_PRODUCTIONS", np.inf), ("tall", "small", 1)),
    "settled outlines": ((_band, "_SETTLED", 0), ("flat", "small", 3)),
    "few moved": ((_band, "_RESTLESS", 0), ("flat", "small", 5)),
    "sure pixels": ((_pyramid, "_SURE", np.inf), ("flat", "small", 3)),
}


@pytest.mark.parametrize(("patch", "case"), MOVES.values(), ids=MOVES)
def test_a_move_lowers_the_energy(patch, case, monkeypatch):
    energy = parse(*case).energy
    monkeypatch.setattr(*patch)
    assert energy < parse(*case).energy - 0.1


def count_work(monkeypatch):
    """Return a list that gains the size of each cut, each call of the solver and each chart."""
    work = []

    def count(module, name, size):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: (work.append(size(*a)), function(*a))[1])

    count(_fusion, "min_cut", lambda problem: len(problem.unary))
    count(_cut, "_solve", lambda problem: len(problem.unary))
    count(_regroup, "parse_exactly", lambda graph, rules: 2**graph.n_nodes)
    return work


@pytest.mark.parametrize(("patch", "case"), PRUNING.values(), ids=PRUNING)
def test_a_pruning_rule_saves_work_and_loses_little(patch, case, monkeypatch):
    work = count_work(monkeypatch)
    energy, spent = parse(*case).energy, sum(work)
    work.clear()
    monkeypatch.setattr(*patch)
    assert energy < 1.005 * parse(*case).energy
    assert spent < sum(work)


def test_productions_that_divide_a_region_alike_share_a_cut(monkeypatch):
    work = count_work(monkeypatch)
    costs, _ = random_problem(np.random.default_rng(0), (20, 20), 2, smooth=2)
    infer_sspn(costs, "S -> A\nA -> 0 1", method="pixel")
    n_whole = work.count(400)
    work.clear()
    monkeypatch.setattr(_search, "_STARTS", 1)
    monkeypatch.setattr(_search, "_tree_moves", lambda *_: [])
    infer_sspn(costs, "S -> A | B | C\nA -> 0 1\nB -> 0 1\nC -> 0 1", method="pixel")
    assert work.count(400) == n_whole > 0
