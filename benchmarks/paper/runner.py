"""Run one method on one case, under caps on time and memory, and judge its answer."""

import math
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import process_time
from typing import NoReturn

import psutil

from benchmarks.cases import Case
from benchmarks.paper.belief import belief_propagation
from benchmarks.paper.expansion import alpha_expansion, valid_expansion
from benchmarks.paper.flat import count_paths
from benchmarks.paper.judge import accuracy, judge, parse_steps
from benchmarks.paper.problem import Answer, shrink_case, shrink_grammar
from benchmarks.paper.results import Run
from sklearn_sspn import Grammar, Parse, infer_sspn

BASELINES: dict[str, Callable[..., Answer]] = {
    "bp": belief_propagation,
    "plain_expansion": partial(alpha_expansion, plain=True),
    "expansion": alpha_expansion,
    "valid_expansion": valid_expansion,
}
METHODS = (*BASELINES, "pixel", "multiscale")

# Baselines stop themselves between moves. Anything still running this much later is interrupted.
_GRACE = 4


@dataclass(frozen=True)
class Point:
    """One setting of a sweep, with the grammar for full-size images."""

    sweep: str
    value: float
    grammar: Grammar
    methods: tuple[str, ...]
    shrink: int
    seconds: float
    gigabytes: float
    one_sweep: bool = False


def run_method(method: str, point: Point, case: Case) -> Run:
    """Time a method in CPU seconds, from the arrays to its answer."""
    case, grammar = shrink_case(case, point.shrink), shrink_grammar(point.grammar, point.shrink)
    record = partial(
        Run, point.sweep, point.value, case.name, method, point.shrink, count_paths(grammar)
    )
    start = process_time()
    try:
        with _memory_cap(point.gigabytes), _time_cap(_GRACE * point.seconds):
            start = process_time()  # again, to leave out the setting of the caps
            result = _solve(method, point, case, grammar)
            seconds = process_time() - start
    except (MemoryError, TimeoutError) as error:
        status = "memory cap" if isinstance(error, MemoryError) else "time cap"
        nan = math.nan
        return record(process_time() - start, status, nan, nan, nan, False, nan)
    if isinstance(result, Parse):
        result = Answer(parse_steps(result), result.energy, math.nan)
    verdict = judge(result.steps, case.costs, grammar, case.image)
    scores = verdict.energy, result.energy, verdict.valid, accuracy(verdict.labels, case.labels)
    return record(seconds, result.status, result.n_rounds, *scores)


def _solve(method: str, point: Point, case: Case, grammar: Grammar) -> Answer | Parse:
    if method in BASELINES:
        limits = {"max_sweeps": 1} if point.one_sweep else {}
        return BASELINES[method](case.costs, grammar, case.image, seconds=point.seconds, **limits)
    parse = infer_sspn(case.costs, grammar, image=case.image, method=method)
    _ = parse.labels  # built on demand, so it would escape the timing
    return parse


@contextmanager
def _time_cap(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise TimeoutError

    if sys.platform == "win32":
        yield
        return
    # A wall-clock timer, since arming a CPU timer coarsens the clock that runs are timed with.
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextmanager
def _memory_cap(gigabytes: float) -> Iterator[None]:
    """Let the address space grow by so much. Only Linux enforces this."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_AS)
    limit = process.memory_info().vms + int(gigabytes * 1e9)
    process.rlimit(
        psutil.RLIMIT_AS, (limit if soft == psutil.RLIM_INFINITY else min(soft, limit), hard)
    )
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft, hard))
