"""Time infer_sspn beside gco's alpha-expansion, from the same arrays to a label map, on one core.

Usage: python -m benchmarks.speed --data DIR [--repeats N]
"""

import argparse
import time
from pathlib import Path

import gco
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases import load_cases
from benchmarks.layered import layered_grammar
from sklearn_sspn import infer_sspn

# gco takes integers, and aborts on terms above 1e7.
GCO_UNITS = 1000


def grid_edges(image):
    """Return the pairs of neighbours, lower index first, and their contrast."""
    planes = np.moveaxis(image, -1, 0).astype(np.float32, order="C")
    index = np.arange(planes[0].size, dtype=np.int32).reshape(planes.shape[1:])
    first = np.concatenate([index[:-1].ravel(), index[:, :-1].ravel()])
    second = np.concatenate([index[1:].ravel(), index[:, 1:].ravel()])
    squares = np.concatenate([(np.diff(planes, axis=a) ** 2).sum(axis=0).ravel() for a in (1, 2)])
    return np.column_stack([first, second]), np.exp(-squares / (squares.mean() / 2))


def gco_labels(costs, image, boundary: float):
    edges, contrast = grid_edges(image)
    n_classes = costs.shape[-1]
    return gco.cut_general_graph(
        edges,
        np.rint(contrast * (boundary * GCO_UNITS)).astype(np.int32),
        np.rint(costs.reshape(-1, n_classes).astype(np.float32) * GCO_UNITS).astype(np.int32),
        1 - np.eye(n_classes, dtype=np.int32),
        n_iter=-1,
        algorithm="expansion",
        down_weight_factor=1,
    )


def potts_energy(labels, costs, image, boundary: float) -> float:
    edges, contrast = grid_edges(image)
    labels = labels.ravel()
    unary = costs.reshape(len(labels), -1)[np.arange(len(labels)), labels].sum(dtype=float)
    return unary + boundary * contrast[labels[edges[:, 0]] != labels[edges[:, 1]]].sum(dtype=float)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def our_result(costs, image, grammar):
    parse = infer_sspn(costs, grammar, image=image)
    return parse.labels, parse.energy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    data = load_cases(arguments.data)
    grammars = dict(
        sorted(data.grammars.items(), key=lambda item: (item[0][0], len(item[0]), item[0]))
    )
    grammars["height_12"] = layered_grammar(12)

    # Solvers take turns on each image, so that a busy machine slows all alike.
    seconds, energies = {}, {}
    for _ in range(arguments.repeats):
        for case in data.cases:
            for name, grammar in grammars.items():
                (labels, energy), spent = timed(our_result, case.costs, case.image, grammar)
                runs = {"ours": (energy, spent)}
                if name.startswith("flat"):
                    problem = case.costs, case.image, grammar.productions[0].boundary
                    theirs, their_time = timed(gco_labels, *problem)
                    runs["ours"] = potts_energy(labels, *problem), spent
                    runs["gco"] = potts_energy(theirs, *problem), their_time
                for solver, (energy, spent) in runs.items():
                    seconds.setdefault((name, solver), {}).setdefault(case.name, []).append(spent)
                    energies.setdefault((name, solver), {})[case.name] = energy

    ms = {
        key: 1000 * np.median(list(runs.values()), axis=1).mean() for key, runs in seconds.items()
    }
    mean = {key: np.mean(list(runs.values())) for key, runs in energies.items()}
    row = "{:<10} {:>11} {:>7} {:>7} {:>8} {:>13} {:>13}".format
    print(
        row(
            "grammar",
            "productions",
            "ours ms",
            "gco ms",
            "speed-up",
            "energy to gco",
            "to best known",
        )
    )
    for name, grammar in grammars.items():
        peer = name if name.startswith("flat") else "flat_10"
        known = [energy for (g, _), energy in data.best_known.items() if g == name]
        print(
            row(
                name,
                len(grammar.productions),
                f"{ms[name, 'ours']:.0f}",
                f"{ms[peer, 'gco']:.0f}",
                f"{ms[peer, 'gco'] / ms[name, 'ours']:.1f}",
                f"{mean[name, 'ours'] / mean[name, 'gco'] - 1:+.2%}" if peer == name else "-",
                f"{mean[name, 'ours'] / np.mean(known) - 1:+.2%}" if known else "-",
            )
        )
    print("gco cannot solve the layered grammars; their rows show its time on flat_10.")
    print(f"height_6 takes {ms['height_6', 'ours'] / ms['height_2', 'ours']:.2f} times height_2.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
