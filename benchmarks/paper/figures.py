"""Plots in the manner of the paper's figures 3 to 6."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from benchmarks.paper.results import Run, mean, select
from benchmarks.paper.sweeps import AXES

# Curves often coincide, so each is drawn smaller than the one before.
_STYLES = {
    "bp": ("#009E73", "^", 9),
    "plain_expansion": ("#E69F00", "s", 10),
    "expansion": ("#D55E00", "s", 6.5),
    "valid_expansion": ("#CC79A7", "D", 6),
    "pixel": ("#56B4E9", "o", 7),
    "multiscale": ("#003F7D", "o", 4),
}
_MEASURES = {
    "energy": "Energy",
    "seconds": "CPU seconds",
    "accuracy": "Pixel accuracy",
    "valid": "Share of valid parses",
}
_SUMMARY = (("boundary", "accuracy"), ("height", "seconds"), ("productions", "seconds"))


def save_figures(runs: list[Run], folder: Path) -> None:
    """Write a figure for each sweep that has results, and a summary if all have."""
    sweeps = [sweep for sweep in AXES if select(runs, sweep=sweep)]
    for sweep in sweeps:
        _save(draw(runs, [(sweep, m) for m in _MEASURES]), folder / f"paper_{sweep}.png")
    if len(sweeps) == len(AXES):
        _save(draw(runs, _SUMMARY), folder / "paper_summary.png")


def draw(runs: list[Run], panels: Sequence[tuple[str, str]]) -> Figure:
    """Draw a panel for each pair of a sweep and a measure."""
    grid, size = ((2, 2), (9, 6.4)) if len(panels) == 4 else ((1, len(panels)), (10, 3.7))
    figure = Figure(figsize=size, layout="constrained")
    for number, (sweep, measure) in enumerate(panels, 1):
        _panel(figure.add_subplot(*grid, number), select(runs, sweep=sweep), measure)
    handles = [
        Line2D([], [], color=color, marker=marker, label=method)
        for method, (color, marker, _) in _STYLES.items()
    ]
    handles.append(Line2D([], [], color="k", marker="o", mfc="w", ls="", label="hollow: capped"))
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _panel(axes: Axes, runs: list[Run], measure: str) -> None:
    sweep = runs[0].sweep
    values = np.unique([run.value for run in runs])
    for method, (color, marker, size) in _STYLES.items():
        cells = [select(runs, method=method, value=value) for value in values]
        # Matplotlib leaves a gap at a NaN or an infinity.
        means = np.array([mean(cell, measure) if cell else np.nan for cell in cells])
        capped = np.array([any(run.capped for run in cell) for cell in cells])
        axes.plot(values, means, color=color, lw=1.3, label=method)
        for shown, face in ((~capped, color), (capped, "white")):
            axes.plot(values[shown], means[shown], marker, color=color, mfc=face, ms=size)
    if sweep == "boundary":
        axes.set_xscale("log")
    if measure == "seconds" or (sweep, measure) == ("height", "energy"):
        axes.set_yscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.set(xlabel=AXES[sweep], ylabel=_MEASURES[measure])
    axes.grid(alpha=0.25)


def _save(figure: Figure, path: Path) -> None:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    # A palette makes the file much smaller.
    palette = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    palette.save(path, optimize=True)
