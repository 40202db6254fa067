"""Fit how objects are parted, and the weights that keep or erase them, on held-out images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from sklearn_sspn._data import load_labels, naming
from sklearn_sspn._objects import Comparison, Merger, ObjectScores, TrainingGraph, depths
from sklearn_sspn._pixel_model import Example, HeldOut, TrainingSet
from sklearn_sspn._prediction import (
    Insides,
    InstanceSplitter,
    Parser,
    Predictor,
    costs_of,
    pool_zones,
)
from sklearn_sspn._utils import Array, Window, image_threads, threaded, tiles
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import with_weights

# Settings are compared on about this many pixels, in windows of at most so many.
_BUDGET, _WINDOW = 3e6, 2**20
# The blur of the depth, as a share of the typical object's, and its limits in pixels.
_BLUR, _BLURS = 0.15, (0.7, 4.0)
# What a pixel of a clear object gains, and the shares of a typical object that `each` may erase.
_MARGIN, _ERASED = 4.0, (0.01, 0.02, 0.05, 0.1, 0.2)
# Changes to the log odds of parting.
_OFFSETS = (-1.0, 1.0, -2.0, 2.0)
# The learned rule of merging gets this share beside the prior, which carries over better to other
# images. It gets all only for this further gain in score, since it is scored where it learned.
_TRUST, _OWN_DATA = 1 / 3, 0.01
# What is learned from about this many objects or fewer has stayed near the prior anyway.
_FEW_OBJECTS = 30
# A setting moves only for this gain in score, and for that of this many objects.
_LEAST_GAIN, _LEAST_OBJECTS = 0.003, 1.0


class Case(NamedTuple):
    """A held-out window: what parses it under any grammar, its insides, and its true objects."""

    parser: Parser
    insides: Insides
    truth: Array
    weight: float


@dataclass(frozen=True)
class Sources:
    """What gives the cases. `classes` is None if the zones give the class costs too."""

    predictor: Predictor
    zones: HeldOut
    classes: HeldOut | None


def held_out_cases(
    sources: Sources, ids: Any, zones: TrainingSet, classes: TrainingSet, seed: int
) -> list[Case]:
    """Classify as many images as is affordable, each by the models that did not see it."""
    rng = np.random.default_rng(seed)
    places, sizes = [], []
    for image in sorted(set(zones.labelled) & set(classes.labelled)):
        truth = load_labels(ids, image)
        for window in tiles(truth.shape, _WINDOW):
            if truth[window].max() >= 0:
                # Windows with objects come first.
                places.append((truth[window].max() == 0, rng.random(), image, window))
                sizes.append(truth[window].size)
    order = sorted(range(len(places)), key=lambda i: places[i][0] / 2 + places[i][1])
    chosen = np.compress(np.cumsum(np.take(sizes, order)) <= _BUDGET, order)
    windows: dict[int, list[Window]] = {}
    for i in sorted(chosen):
        windows.setdefault(places[i][2], []).append(places[i][3])
    pairs = {i: (zones.example(i), classes.example(i)) for i in windows}
    jobs = ((*pairs[i], ids[i : i + 1], own) for i, own in windows.items())
    found = zones.workers.map(_cases, sources, jobs, total=len(windows), title="Held-out objects")
    return [case for own in found for case in own]


def _cases(
    sources: Sources, zoned: Example, classed: Example, ids: Any, windows: list[Window]
) -> list[Case]:
    image, valid = zoned.read()
    with naming(f"Image {zoned.pieces[0].image}"):
        zones = np.exp(-sources.zones.costs(zoned))
        if sources.classes is None:
            costs = costs_of(pool_zones(zones))
        else:
            costs = sources.classes.costs(classed)
    channels, truth = sources.predictor.image_model.contrast.channels(image, valid), ids[0]
    return [
        Case(
            sources.predictor.parser(
                costs[w].copy(), channels[w], None if valid is None else valid[w]
            ),
            Insides.of(zones[w]),
            truth[w].copy(),
            zoned.weight,
        )
        for w in windows
    ]


class PartingSearch:
    """Judges a grammar and a way of parting by the objects that they find in the cases."""

    def __init__(self, cases: list[Case], spacing: Any, n_jobs: int | None) -> None:
        self.cases, self.spacing = cases, spacing
        self.n_threads = 1 if n_jobs is None else effective_n_jobs(n_jobs)
        self.weights = np.array([case.weight for case in cases]) / np.mean(
            [case.weight for case in cases]
        )
        sizes, deepest = map(np.concatenate, zip(*map(self._measure, cases), strict=True))
        self.size = float(np.median(sizes)) if len(sizes) else 1.0
        self.depth = float(np.median(deepest)) if len(sizes) else 1.0
        self.least_gain = max(_LEAST_GAIN, _LEAST_OBJECTS / max(len(sizes), 1))
        self.trust = _TRUST + (1 - _TRUST) / (1 + len(sizes) / _FEW_OBJECTS)

    def run(self, grammar: Grammar, free: Grammar | None) -> tuple[Grammar, InstanceSplitter]:
        """Fit the parting, and those charges for objects that `free` leaves unwritten."""
        volume = np.prod(np.divide(self.spacing, min(self.spacing)))
        sigma = float(np.clip(_BLUR * self.depth, *_BLURS))
        parting = InstanceSplitter(None, Merger.untrained(self.size * float(volume)), sigma)
        if free is not None:
            eaches = [float(f"{_MARGIN * share * self.size:.2g}") for share in _ERASED]
            grammars = [_charged(grammar, free, each) for each in (eaches[1], *eaches)]
            first = self._learn(self._cut(grammars[0], parting), parting)
            grammar = self._best_grammar(grammars, first)
        cuts = self._cut(grammar, parting)
        parting = self._learn(cuts, parting)
        shifted = (replace(parting, merger=parting.merger.shifted(by)) for by in _OFFSETS)
        return grammar, self._best([parting, *shifted], lambda own: self._score(cuts, own))

    def _measure(self, case: Case) -> tuple[Array, Array]:
        inside = case.truth > 0
        sizes = np.bincount(case.truth[inside])
        deepest = np.zeros(len(sizes), np.float32)
        np.maximum.at(deepest, case.truth[inside], depths(case.truth.clip(0), self.spacing)[inside])
        return sizes[sizes > 0], deepest[sizes > 0]

    def _map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        # Every trial reads the same arrays, which threads share and processes would have to copy.
        with image_threads(self.n_threads):
            return threaded(function, items)

    def _cut(self, grammar: Grammar, parting: InstanceSplitter) -> list[tuple[Any, ...]]:
        """Return each case's parse before parting, its fragments, and their map."""

        def cut(case: Case) -> tuple[Any, ...]:
            joined = case.parser.parse(grammar)
            return joined, *parting.fragments(joined, case.insides, self.spacing)

        return self._map(cut, self.cases)

    def _learn(self, cuts: list[tuple[Any, ...]], parting: InstanceSplitter) -> InstanceSplitter:
        rows = zip(cuts, self.cases, self.weights, strict=True)
        lessons = [
            TrainingGraph.of(cut[1], cut[2], case.truth, weight) for cut, case, weight in rows
        ]
        learned = Merger.fit(lessons, parting.merger.typical_size)
        both = [replace(parting, merger=merger) for merger in (learned.shrunk(self.trust), learned)]
        best: InstanceSplitter = self._best(both, lambda own: self._score(cuts, own), _OWN_DATA)
        return best

    def _score(self, cuts: list[tuple[Any, ...]], parting: InstanceSplitter) -> float:
        """Average F1 and panoptic quality. The latter keeps the objects' sizes true."""

        def compare(pair: tuple[Any, Case]) -> Comparison:
            (joined, fragments, basins), case = pair
            parted = parting.part(joined, fragments, basins, case.parser)
            return Comparison.of(case.truth, parted.instances)

        scores = ObjectScores(self._map(compare, zip(cuts, self.cases, strict=True)), self.weights)
        return (scores.f1() + scores.panoptic_quality()) / 2

    def _best_grammar(self, grammars: list[Grammar], parting: InstanceSplitter) -> Grammar:
        best: Grammar = self._best(
            list(dict.fromkeys(grammars)), lambda own: self._score(self._cut(own, parting), parting)
        )
        return best

    def _best(
        self, candidates: list[Any], score: Callable[[Any], float], doubt: float = 0.0
    ) -> Any:
        """Return the first candidate, unless another is clearly better."""
        if len(candidates) == 1:
            return candidates[0]
        scores = np.array([score(candidate) for candidate in candidates])
        scores[0] += self.least_gain + doubt
        return candidates[scores.argmax()]


def _charged(grammar: Grammar, free: Grammar, each: float) -> Grammar:
    """Set the charge for an object, where `free` has none written."""
    written, own = {(p.head, p.body): p.each for p in free.productions}, grammar.productions
    eaches = [each if written[p.head, p.body] is None else p.each for p in own]
    return with_weights(grammar, [p.boundary for p in own], [p.cost for p in own], eaches)
