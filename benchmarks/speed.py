"""Time infer_sspn beside gco's alpha-expansion, from the same arrays to a label map, on one core.

Usage: python -m benchmarks.speed --data DIR [--release DIR] [--pixel N] [--parts NAME ...]

``--release`` names a folder that holds another version's ``sklearn_sspn``, to run side by side.
``--pixel`` also compares with ``method="pixel"`` on N images, which takes about a minute each.
Times are CPU milliseconds: the median over the repeats, and then the mean over the images.
"""

import argparse
import math
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gco
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases import Case, load_cases, quadratic, weakened
from benchmarks.versions import served
from sklearn_sspn import Grammar, infer_sspn

# gco takes integers, and aborts on terms above 1e7.
GCO_UNITS = 1000
# Buildings around the foreground; the sky, then what stands upright, then the ground.
HARD = {
    "nested": "S -> 0 1 2 3 4 6 Nest [boundary=10]\nNest -> 5 7 [boundary=10, layout=nested]",
    "stacked": """
        S -> 0 Upright Ground [boundary=10, layout=stacked]
        Upright -> 1 5 6 7 [boundary=10]
        Ground -> 2 3 4 [boundary=10]
    """,
}
SERVER = """
import pickle, sys, time
from sklearn_sspn import Grammar, infer_sspn
while sys.stdin.buffer.peek(1):
    costs, image, text = pickle.load(sys.stdin.buffer)
    grammar, start = Grammar.from_text(text), time.process_time()
    parse = infer_sspn(costs, grammar, image=image)
    parse.labels
    pickle.dump((parse.energy, time.process_time() - start), sys.stdout.buffer)
    sys.stdout.flush()
"""


def grid_edges(image, connectivity: int = 1):
    """Return the pairs of neighbours, lower index first, and their contrast."""
    planes = np.moveaxis(image, -1, 0).astype(np.float32, order="C")
    index = np.arange(planes[0].size, dtype=np.int32).reshape(planes.shape[1:])
    ends = [np.s_[..., :-1, :], np.s_[..., 1:, :]], [np.s_[..., :-1], np.s_[..., 1:]]
    weights = [1, 1]
    if connectivity == 2:
        ends += (
            [np.s_[..., :-1, :-1], np.s_[..., 1:, 1:]],
            [np.s_[..., :-1, 1:], np.s_[..., 1:, :-1]],
        )
        weights = [math.pi / 8] * 2 + [math.pi / 8 / math.sqrt(2)] * 2
    first, second = (np.concatenate([index[pair[i]].ravel() for pair in ends]) for i in (0, 1))
    squares = [((planes[a] - planes[b]) ** 2).sum(axis=0).ravel() for a, b in ends]
    beta = np.concatenate(squares[:2]).mean() / 2
    contrast = [w * np.exp(-x / beta) for w, x in zip(weights, squares, strict=True)]
    return np.column_stack([first, second]), np.concatenate(contrast)


# A solver takes a case and a grammar, and returns an energy and seconds.


def by_gco(
    case: Case, grammar: Grammar, n_sweeps: int, connectivity: int = 1
) -> tuple[float, float]:
    boundary, start = grammar.productions[0].boundary, time.process_time()
    edges, contrast = grid_edges(case.image, connectivity)
    costs = case.costs.reshape(-1, case.costs.shape[-1])
    labels = gco.cut_general_graph(
        edges,
        np.rint(contrast * (boundary * GCO_UNITS)).astype(np.int32),
        np.rint(costs * GCO_UNITS).astype(np.int32),
        1 - np.eye(costs.shape[1], dtype=np.int32),
        n_iter=n_sweeps,
        algorithm="expansion",
        down_weight_factor=1,
    )
    spent = time.process_time() - start
    outline = contrast[labels[edges[:, 0]] != labels[edges[:, 1]]].sum(dtype=float)
    return costs[np.arange(len(labels)), labels].sum(dtype=float) + boundary * outline, spent


def by_us(case: Case, grammar: Grammar, **options) -> tuple[float, float]:
    start = time.process_time()
    parse = infer_sspn(case.costs, grammar, image=case.image, **options)
    _ = parse.labels
    return parse.energy, time.process_time() - start


def by_release(ask, case: Case, grammar: Grammar) -> tuple[float, float]:
    return ask(case.costs, case.image, str(grammar))


def compare(cases: list[Case], jobs: dict, repeats: int) -> tuple[dict, dict]:
    """Return the mean milliseconds and energy of each job, which is a solver and a grammar."""
    runs = defaultdict(list)
    # Jobs take turns on each image, so that a busy machine slows all alike.
    for case in cases * repeats:
        for name, (solver, grammar) in jobs.items():
            runs[name].append(solver(case, grammar))
    medians = {n: np.median(np.reshape(r, (repeats, -1, 2)), axis=0) for n, r in runs.items()}
    energy, ms = ({n: m[:, i].mean() * 1000**i for n, m in medians.items()} for i in (0, 1))
    return ms, energy


def against(ms: dict, energy: dict, ours, other) -> list[str]:
    """Return another job's time, our speed-up, and how far our energy is above its."""
    gap = energy[ours] / energy[other] - 1
    return [f"{ms[other]:.0f}", f"{ms[other] / ms[ours]:.1f}", f"{gap:+.3%}"]


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}")
    for row in (header, *rows):
        print("  ".join(map(str.rjust, row, widths)), flush=True)


def columns(peers) -> list[str]:
    return [text for peer in peers for text in (f"{peer} ms", "speed-up", "energy")]


def flat(kinds: dict, grammars: dict, release: dict, repeats: int, connectivity: int) -> None:
    """Compare on each kind of costs."""
    ours, theirs = (partial(solver, connectivity=connectivity) for solver in (by_us, by_gco))
    peers = {"gco sweep": partial(theirs, n_sweeps=1), "converged": partial(theirs, n_sweeps=-1)}
    peers |= release
    rows = []
    for kind, cases in kinds.items():
        ours(cases[0], grammars["flat_10"])  # compiles
        for name in (name for name in grammars if name.startswith("flat")):
            jobs = {
                key: (solver, grammars[name]) for key, solver in ({"ours": ours} | peers).items()
            }
            ms, energy = compare(cases, jobs, repeats)
            cells = [cell for peer in peers for cell in against(ms, energy, "ours", peer)]
            rows.append([kind, name, f"{ms['ours']:.1f}", *cells])
    title = f"Flat grammars, with {4 * connectivity} neighbours"
    show(title, ["costs", "grammar", "ours ms", *columns(peers)], rows)


def layered(cases: list[Case], grammars: dict, release: dict, repeats: int, n_exact: int) -> None:
    names = [name for name in grammars if name.startswith("height")]
    jobs = {"gco": (partial(by_gco, n_sweeps=-1), grammars["flat_10"])}
    for name in names:
        jobs |= {(name, key): (s, grammars[name]) for key, s in ({"ours": by_us} | release).items()}
    ms, energy = compare(cases, jobs, repeats)
    rows = []
    for name in names:
        own = ms[name, "ours"]
        row = [name, f"{own:.1f}", f"{own / ms['gco']:.3f}", f"{own / ms['height_2', 'ours']:.2f}"]
        row += [
            cell for peer in release for cell in against(ms, energy, (name, "ours"), (name, peer))
        ]
        rows.append(row + against_pixel(cases[:n_exact], grammars[name]))
    peers = [*release, *["pixel"][:n_exact]]
    show(
        f"Layered grammars, which gco cannot solve{pixel_note(n_exact)}",
        ["grammar", "ours ms", "/ gco on flat_10", "/ height_2", *columns(peers)],
        rows,
    )


def hard(cases: list[Case], grammars: dict, repeats: int, n_exact: int) -> None:
    jobs = {"flat": (by_us, grammars["flat_10"]), "height_2": (by_us, grammars["height_2"])}
    jobs |= {name: (by_us, Grammar.from_text(text)) for name, text in HARD.items()}
    # The mosaic's images lie side by side, so that its stack still has the sky on top.
    tiles = ([case for case in cases if case.labels.shape == cases[0].labels.shape] * 10)[:10]
    for solver, grammar in jobs.values():
        solver(cases[0], grammar)  # compiles what only these need
    small, large, huge = (
        compare(some, jobs, n)[0]
        for some, n in ((tiles, repeats), ([mosaic(tiles)], repeats), ([mosaic(tiles * 10)], 1))
    )
    rows = []
    for name, (_, grammar) in jobs.items():
        row = [name]
        for ms in (small, large):
            row += [f"{ms[name]:.1f}", f"{ms[name] / ms['flat']:.2f}"]
        row += [f"{large[name] / small[name]:.1f}", f"{huge[name] / large[name]:.1f}"]
        rows.append(row + against_pixel(cases[:n_exact], grammar))
    header = ["grammar", "ours ms", "/ flat", "10x pixels ms", "/ flat", "10x / 1x", "100x / 10x"]
    show(f"Hard rules and size{pixel_note(n_exact)}", header + columns(["pixel"][:n_exact]), rows)


def mosaic(cases: list[Case]) -> Case:
    fields = zip(*((case.image, case.costs, case.labels) for case in cases), strict=True)
    return Case("mosaic", *map(np.hstack, fields))


def against_pixel(cases: list[Case], grammar: Grammar) -> list[str]:
    methods = {m: (partial(by_us, method=m), grammar) for m in ("multiscale", "pixel")}
    return against(*compare(cases, methods, 1), *methods) if cases else []


def pixel_note(n_exact: int) -> str:
    return f" (pixel: the first {n_exact} images)" if n_exact else ""


def main() -> None:
    names = ["flat", "diagonal", "layered", "hard"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--pixel", type=int, default=0, help="images to parse with method=pixel too"
    )
    parser.add_argument("--quick", action="store_true", help="three images, once each")
    arguments = parser.parse_args()
    data = load_cases(arguments.data)
    grammars = dict(sorted(data.grammars.items(), key=lambda item: (len(item[0]), item[0])))
    n_cases, repeats = (3, 1) if arguments.quick else (None, arguments.repeats)
    cases = data.cases[:n_cases]

    with ExitStack() as stack:
        release = {}
        if arguments.release:
            ask = stack.enter_context(served(arguments.release, SERVER))
            release["release"] = partial(by_release, ask)
        for solver in (by_us, *release.values()):
            solver(cases[0], grammars["height_6"])  # compiles, and warms up
        print("'energy' is how far our mean energy is above that of the solver to its left.")
        kinds = {
            "good": data.cases,
            "linear": weakened(data.cases),
            "quadratic": quadratic(data.cases),
        }
        kinds = {kind: own[:n_cases] for kind, own in kinds.items()}
        if "flat" in arguments.parts:
            flat(kinds, grammars, release, repeats, connectivity=1)
        if "diagonal" in arguments.parts:
            flat(kinds, grammars, {}, repeats, connectivity=2)
        if "layered" in arguments.parts:
            layered(cases, grammars, release, repeats, arguments.pixel)
        if "hard" in arguments.parts:
            hard(cases, grammars, repeats, arguments.pixel)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
