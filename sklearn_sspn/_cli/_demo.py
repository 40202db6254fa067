"""``sspn demo``."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from PIL import Image
from scipy import ndimage

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._cli import _console as console
from sklearn_sspn._utils import Array, atomic_write, table
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.metrics import mean_iou, pixel_accuracy, region_count_error

_N_TRAIN, _N_TEST, _N_SHOWN = 8, 20, 3
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
_SIGNATURE = "sspn demo"
_HEART = """
Scene -> body Heart+ [most=1]
Heart -> wall cavity [layout=nested]
"""
_BODY, _WALL, _CAVITY = range(3)
_COLORS = {_BODY: "whitesmoke", _WALL: "firebrick", _CAVITY: "gold"}


class DemoResult(NamedTuple):
    """Test scenes, each method's labels for them, and the model that learned its grammar."""

    images: Array
    truth: Array
    labels: dict[str, Array]
    segmenter: SSPNSegmenter


def demo(options: Namespace) -> int:
    """Fit to synthetic scenes, print the scores and the grammar, and draw some results."""
    path = options.output
    _check_output(path, options.overwrite)
    console.note(f"Fitting to {_N_TRAIN} noisy synthetic hearts, with the default settings.")
    result = compare(options.seed, n_jobs=options.jobs, verbose=int(options.progress))
    print(f"The learned grammar:\n\n{result.segmenter.grammar_}\n")
    print(f"Scores on {_N_TEST} new scenes, all with the same classifier:\n\n{_tabulate(result)}\n")

    kind = path.suffix[1:].lower()
    figure = draw(result, _N_SHOWN)
    with atomic_write(path) as temporary:
        metadata = {"Software": _SIGNATURE} if kind == "png" else None
        figure.savefig(temporary, format=kind, dpi=100, metadata=metadata)
    print(f"The {_N_SHOWN} scenes that gain most over flat smoothing are drawn in {path}.")
    return 0


def compare(seed: int, **options: Any) -> DemoResult:
    """Label new scenes with the default classifier: alone, smoothed, and by a learned grammar."""
    X, y, names = make_scenes(
        _N_TRAIN + _N_TEST,
        grammar=_HEART,
        shape=(80, 80),
        noise=0.2,
        return_class_names=True,
        random_state=seed,
    )
    with TemporaryDirectory() as cache:
        options |= {"class_names": names, "memory": cache, "random_state": seed}
        flat, learned = (
            SSPNSegmenter(grammar, **options).fit(X[:_N_TRAIN], y[:_N_TRAIN])
            for grammar in ("flat", "auto")
        )
    X, y = X[_N_TRAIN:], y[_N_TRAIN:]
    labels = {
        "classifier alone": learned.classes_[learned.predict_proba(X).argmax(axis=-1)],
        "flat smoothing": flat.predict(X),
        "learned grammar": learned.predict(X),
    }
    return DemoResult(X, y, labels, learned)


def draw(result: DemoResult, n_scenes: int) -> Any:
    """Return a figure of the scenes in which the grammar gains most over flat smoothing."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    from sklearn_sspn.plot import SegmentationDisplay

    # Without pyplot, no window opens, whatever backend the user has set.
    figure = Figure(figsize=(11, 2 * n_scenes + 0.3), layout="constrained")
    FigureCanvasAgg(figure)
    columns = result.labels | {"truth": result.truth}
    rows = figure.subplots(n_scenes, 1 + len(columns), squeeze=False)
    _, flat, learned = (
        (labels != result.truth).sum(axis=(1, 2)) for labels in result.labels.values()
    )
    style: dict[str, Any] = {
        "class_names": result.segmenter.class_names,
        "colors": _COLORS,
        "alpha": 0.85,
    }
    for (first, *others), i in zip(rows, ((learned + 1) / (flat + 1)).argsort(), strict=False):
        first.imshow(result.images[i])
        first.set_axis_off()
        for ax, masks in zip(others, columns.values(), strict=True):
            SegmentationDisplay.from_predictions(
                result.images[i], masks[i], ax=ax, outlines=False, legend=ax is rows[0, -1], **style
            )
    for ax, title in zip(rows[0], ["image", *columns], strict=True):
        ax.set_title(title.capitalize())
    return figure


def _tabulate(result: DemoResult) -> str:
    truth, columns = result.truth, result.labels.values()
    return table(
        [
            ["", *result.labels],
            ["pixel accuracy", *(f"{pixel_accuracy(truth, y):.1%}" for y in columns)],
            ["mean IoU", *(f"{mean_iou(truth, y):.1%}" for y in columns)],
            ["region count error", *(f"{region_count_error(truth, y):.2f}" for y in columns)],
            ["cavities that leak", *(str(sum(map(_leaks, y))) for y in columns)],
        ]
    )


def _leaks(mask: Array) -> bool:
    return bool((mask[ndimage.binary_dilation(mask == _CAVITY)] == _BODY).any())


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
