"""``sspn demo``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from PIL import Image
from sklearn.linear_model import LogisticRegression

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._model import Model
from sklearn_sspn._cli._score import compare, tabulate
from sklearn_sspn._utils import Array, atomic_write
from sklearn_sspn.datasets import make_scenes

_N_TRAIN, _N_TEST, _N_SHOWN = 30, 16, 3
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
_SIGNATURE = "sspn demo"
_COLORS = {
    "sky": "skyblue",
    "grass": "limegreen",
    "water": "navy",
    "boat": "red",
    "cow": "gold",
    "sheep": "white",
}


def demo(options: Namespace) -> int:
    """Fit to synthetic scenes, print the scores and the grammar, and draw some results."""
    path = options.output
    _check_output(path, options.overwrite)
    X, y, names = make_scenes(
        _N_TRAIN + _N_TEST,
        shape=(72, 96),
        look_alike=[("boat", "cow")],
        return_class_names=True,
        random_state=options.seed,
    )
    console.note(f"Fitting to {_N_TRAIN} synthetic scenes, in which boats look like cows.")
    console.note("The classifier sees only each pixel's colour; the rest is the grammar's work.")
    segmenter = SSPNSegmenter(
        features="raw",
        classifier=LogisticRegression(max_iter=500),
        class_names=names,
        objective="mean_iou",
        max_pixels=20_000,
        n_jobs=options.jobs,
        random_state=options.seed,
        verbose=int(options.progress),
    )
    model = Model.of(segmenter.fit(X[:_N_TRAIN], y[:_N_TRAIN]))
    X, y = X[_N_TRAIN:], y[_N_TRAIN:]
    scores = compare(model, X, y, [f"Scene {i}" for i in range(len(X))], options)
    print(f"The learned grammar:\n\n{segmenter.grammar_}\n")
    print(f"Scores on new scenes:\n\n{tabulate(scores, names, {})}\n")

    kind = path.suffix[1:].lower()
    figure = _draw(model, X[:_N_SHOWN], y[:_N_SHOWN])
    with atomic_write(path) as temporary:
        metadata = {"Software": _SIGNATURE} if kind == "png" else None
        figure.savefig(temporary, format=kind, dpi=100, metadata=metadata)
    print(f"The first {_N_SHOWN} are drawn in {path}.")
    return 0


def _check_output(path: Path, overwrite: bool) -> None:
    if path.suffix[1:].lower() not in _FORMATS:
        raise ValueError(f"Cannot draw in {path}. End its name in .{', .'.join(_FORMATS)}.")
    if path.exists() and not overwrite and not _is_earlier_demo(path):
        raise ValueError(f"{path} exists. Choose another --output, or pass --overwrite.")


def _is_earlier_demo(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return bool(picture.info.get("Software") == _SIGNATURE)
    except OSError:
        return False


def _draw(model: Model, images: Array, masks: Array) -> Any:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    from sklearn_sspn.plot import SegmentationDisplay

    # Without pyplot, no window opens, whatever backend the user has set.
    figure = Figure(figsize=(13, 2.5 * len(images)), layout="constrained")
    FigureCanvasAgg(figure)
    rows = figure.subplots(len(images), 4, squeeze=False)
    names = model.names
    classes = sorted({*names, *masks.ravel().tolist()})
    colors = {label: _COLORS[name] for label, name in names.items()}
    for (first, *others), image, mask in zip(rows, images, masks, strict=True):
        first.imshow(image)
        first.set_axis_off()
        for ax, labels in zip(
            others, [*model.run(image, "Scene", "comparison"), mask], strict=True
        ):
            SegmentationDisplay.from_predictions(
                image, labels, classes=classes, class_names=names, colors=colors, ax=ax
            )
    titles = ["Image", "Classifier alone", "With the grammar", "Truth"]
    for ax, title in zip(rows[0], titles, strict=True):
        ax.set_title(title)
    return figure
