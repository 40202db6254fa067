"""The tables, in reStructuredText."""

import math
from collections.abc import Callable, Iterator, Sequence

from benchmarks.paper.results import Run, mean, select
from benchmarks.paper.runner import METHODS
from benchmarks.paper.sweeps import AXES, FULL_SIZE

OURS = "multiscale"
_HEIGHTS = (1, 2, 3)
_MAX_EXCESS = 0.01


def report(runs: list[Run]) -> Iterator[str]:
    """Yield the paragraphs for which there are results."""
    for sweep, title in AXES.items():
        if found := select(runs, sweep=sweep):
            yield f"{title} (* marks a point with a capped run)"
            yield sweep_table(found)
    small = [select(runs, sweep="height", value=height) for height in _HEIGHTS]
    if all(select(found, method=OURS) for found in small):
        yield from lead_by_height(small)
        yield from energy_by_height(small)
    yield from lead_at_full_size(select(runs, sweep=FULL_SIZE))
    if errors := [abs(r.claimed / r.energy - 1) for r in runs if math.isfinite(r.claimed)]:
        yield f"Greatest relative gap between a method's energy and the judge's: {max(errors):.0e}"


def ratio(runs: list[Run], others: list[Run], field: str) -> float:
    """Divide the mean over `runs` by that over `others`, on the cases that both have."""
    shared = {run.case for run in runs} & {run.case for run in others}
    if not shared:
        return math.nan
    first, second = ([run for run in side if run.case in shared] for side in (runs, others))
    return mean(first, field) / mean(second, field)


def sweep_table(runs: list[Run]) -> str:
    """Tabulate each measure of each method, with a column for each setting."""
    values = sorted({run.value for run in runs})

    def excess(found: list[Run]) -> str:
        ours = select(runs, value=found[0].value, method=OURS)
        times = ratio(found, ours, "energy")
        return f"{100 * (times - 1):+.1f}" if math.isfinite(times) else str(times)

    measures: dict[str, Callable[[list[Run]], str]] = {
        "Seconds": lambda found: f"{mean(found, 'seconds'):.3f}{_mark(found)}",
        "Energy, % above ours": excess,
        "Valid parses": lambda found: f"{sum(run.valid for run in found)}/{len(found)}",
        "Accuracy, %": lambda found: f"{100 * mean(found, 'accuracy'):.1f}",
    }
    rows = [
        ["Measure", "Method", *(f"{value:g}" for value in values)],
        ["Paths", "", *(f"{select(runs, value=value)[0].n_paths:,}" for value in values)],
    ]
    for title, measure in measures.items():
        for method in METHODS:
            cells = [select(runs, method=method, value=value) for value in values]
            if any(cells) and (measure is not excess or method != OURS):
                rows.append([title, method, *(measure(c) if c else "" for c in cells)])
                title = ""
    return _table(rows)


def lead_by_height(by_height: list[list[Run]]) -> Iterator[str]:
    """Tabulate each baseline's time over ours."""
    rows = [["Time over ours", *(f"Height {height}" for height in _HEIGHTS)]]
    for method in ("bp", "plain_expansion", "expansion"):
        cells = [(select(r, method=method), select(r, method=OURS)) for r in by_height]
        if all(theirs for theirs, _ in cells):
            leads = [ratio(theirs, ours, "seconds") for theirs, ours in cells]
            shown = [f"{lead:.1f}{_mark(c[0])}" for lead, c in zip(leads, cells, strict=True)]
            rows.append([method, *shown])
    yield "Each baseline's time over ours"
    yield _table(rows)


def energy_by_height(by_height: list[list[Run]]) -> Iterator[str]:
    """Tabulate our energy against the lowest of any valid parse of the same case."""
    rows = [["Height", "Mean", "Worst case", "Cases within 1%"]]
    for height, runs in zip(_HEIGHTS, by_height, strict=True):
        pairs = [
            (run.energy, min(r.energy for r in select(runs, case=run.case, valid=True)))
            if run.valid
            else (math.inf, 1.0)
            for run in select(runs, method=OURS)
        ]
        overall = sum(ours for ours, _ in pairs) / sum(best for _, best in pairs) - 1
        each = [ours / best - 1 for ours, best in pairs]
        within = f"{sum(excess <= _MAX_EXCESS for excess in each)}/{len(each)}"
        rows.append([str(height), f"{overall:+.2%}", f"{max(each):+.2%}", within])
    yield "Our energy above the lowest that any method finds for a valid parse"
    yield _table(rows)


def lead_at_full_size(runs: list[Run]) -> Iterator[str]:
    """Tabulate the time of one sweep of expansion over ours."""
    rows = [["One sweep of", "Finished", "Seconds", "Ours", "Ratio", "Range"]]
    ours = select(runs, method=OURS)
    for method in ("plain_expansion", "expansion"):
        # A sweep that a cap cut short is no measurement of a sweep.
        tried = [run for run in select(runs, method=method) if select(ours, case=run.case)]
        if whole := [run for run in tried if run.n_rounds >= 1]:
            lead, seconds = ratio(whole, ours, "seconds"), mean(whole, "seconds")
            each = [ratio([run], ours, "seconds") for run in whole]
            times = f"{seconds:.1f}", f"{seconds / lead:.3f}", f"{lead:.1f}"
            spread = f"{min(each):.0f} to {max(each):.0f}"
            count = f"{len(whole)}/{len(tried)}"
            rows.append([method, count, *times, spread])
    if rows[1:]:
        yield "One sweep of expansion at full size and height 2"
        yield _table(rows)


def _mark(runs: list[Run]) -> str:
    return "*" if any(run.capped for run in runs) else ""


def _table(rows: Sequence[Sequence[str]]) -> str:
    # A row that starts with a blank would be read as more of the row before.
    rows = [[row[0] or "\\", *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, rows[0], rule, *rows[1:], rule]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
