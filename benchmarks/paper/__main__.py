"""Compare infer_sspn with alpha-expansion and belief propagation, as the SSPN paper does."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.cases import ParsingData, load_cases
from benchmarks.layered import layered_grammar
from benchmarks.paper.figures import save_figures
from benchmarks.paper.report import OURS, report
from benchmarks.paper.results import Run, read_runs, write_runs
from benchmarks.paper.runner import METHODS, run_method
from benchmarks.paper.sweeps import AXES, FULL_SIZE, points

_SWEEPS = (*AXES, FULL_SIZE)


def main(argv: Sequence[str] | None = None) -> None:
    """Run what is asked for, merge it into the CSV file, and report on all that the file holds."""
    parser = _parser()
    args = parser.parse_args(argv)
    if min(args.cases, args.shrink, args.seconds, args.gigabytes) <= 0:
        parser.error("--cases, --shrink, --seconds and --gigabytes must be above 0.")
    path = args.out / "runs.csv"
    try:
        data = load_cases(args.data)
        runs = {run.key: run for run in read_runs(path)}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if other := {run.shrink for run in runs.values() if run.sweep in AXES} - {args.shrink}:
        parser.error(f"{path} was made with --shrink {min(other)}. Use that, or another --out.")

    args.out.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for batch in _measure(data, args):
            runs |= {run.key: run for run in batch}
            write_runs(path, runs.values())
    save_figures(list(runs.values()), args.out)
    print(*report(list(runs.values())), sep="\n\n")


def _measure(data: ParsingData, args: argparse.Namespace) -> Iterator[list[Run]]:
    """Yield the runs case by case, so that a change in the machine's speed meets all methods."""
    warm: set[str] = set()
    for point in points(data.grammars["height_2"], args.shrink, args.seconds, args.gigabytes):
        methods = [method for method in point.methods if method in args.methods]
        if point.sweep not in args.sweeps or not methods:
            continue
        print(f"{point.sweep} {point.value:g}", file=sys.stderr)
        for method in set(methods) - warm:
            easy = replace(point, grammar=layered_grammar(0), shrink=args.shrink)
            run_method(method, easy, data.cases[0])
            warm.add(method)
        for number, case in enumerate(data.cases[: args.cases]):
            batch = []
            for method in methods:
                if point.one_sweep and method == "plain_expansion" and number >= args.plain_cases:
                    continue
                # One short run would be a noisy divisor for a sweep that takes seconds.
                n_repeats = 5 if point.one_sweep and method == OURS else 1
                repeats = [run_method(method, point, case) for _ in range(n_repeats)]
                batch.append(sorted(repeats, key=lambda run: run.seconds)[n_repeats // 2])
            yield batch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the folder that holds 'parsing'")
    add("--out", type=Path, default=Path("build/paper"), help="for results (%(default)s)")
    add("--methods", nargs="*", choices=METHODS, default=METHODS, help="run only these, if any")
    add("--sweeps", nargs="+", choices=_SWEEPS, default=_SWEEPS, help="run only these")
    add("--cases", type=int, default=10, help="how many cases to use (%(default)s)")
    add("--plain-cases", type=int, default=0, help="at full size, for minutes each (%(default)s)")
    add("--shrink", type=int, default=8, help="divides each side of the images (%(default)s)")
    add("--seconds", type=float, default=12, help="the cap on a shrunken run (%(default)s)")
    add("--gigabytes", type=float, default=2, help="the cap on a run's memory (%(default)s)")
    return parser


if __name__ == "__main__":
    main()
