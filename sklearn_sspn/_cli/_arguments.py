"""The options of all commands. They stand apart from the commands so that ``--help`` is quick."""

import argparse
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

# These repeat the library's lists, which are slow to import.
_METHODS = ("multiscale", "pixel", "superpixel")
_OBJECTIVES = ("regions", "accuracy", "mean_iou")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sspn: error: {' '.join(message.split())}. See `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    """Build the parser. The options that it returns hold the command's name as ``command``."""
    parser = _Parser(prog="sspn", description="Segment images with a classifier and a grammar.")
    parser.add_argument("--version", action="version", version=f"sspn {version('sklearn-sspn')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, add_options, summary in (
        ("demo", _demo_options, "fit and score a model on synthetic scenes, and draw the result"),
        ("label", _label_options, "paint a few strokes in napari, and see the result at once"),
        ("fit", _fit_options, "fit a model to a folder of images and masks, and print its grammar"),
        ("predict", _predict_options, "write a mask and an overlay for each image"),
        ("score", _score_options, "compare a model's predictions with true masks"),
        ("review", _review_options, "write a page of scores, suspect masks and what to label next"),
    ):
        description = f"{summary.capitalize()}."
        command = commands.add_parser(name, help=summary, description=description)
        command.set_defaults(command=name)
        add_options(command)
        if name != "label":
            _running_options(command.add_argument_group("running"))
    return parser


def _demo_options(parser: Any) -> None:
    _output(parser, "PICTURE", "the picture to write", Path("sspn_demo.png"))
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    _seed(parser)


def _label_options(parser: Any) -> None:
    add = parser.add_argument
    add("images", type=Path, metavar="FOLDER", help="the folder of images, or one image")
    add("--traceback", action="store_true", help="show where an error came from")
    parser.set_defaults(scheduler=None)


def _fit_options(parser: Any) -> None:
    _labelled_folder(parser)
    _output(parser, "MODEL", "the model file to write", Path("model.sspn"))
    parser.add_argument("--overwrite", action="store_true", help="replace an existing model")
    _group_by_folder(parser)
    _instances(parser, "learn to find each object: the masks hold one id per object")
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add(
        "--grammar",
        metavar="FILE",
        help="a grammar file, 'flat', or 'auto' to learn one (default: as painted, or auto)",
    )
    add(
        "--class-names",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="one name per class in the order of the labels, or pairs such as 128=cell, red=roof",
    )
    add(
        "--objective",
        choices=_OBJECTIVES,
        help="what to fit for; mean_iou favours small classes",
    )
    add(
        "--connectivity",
        type=int,
        choices=[1, 2],
        help="2 gives round outlines (default for pictures); 1 is faster (default for volumes)",
    )
    add("--balanced", action="store_true", help="weigh all classes equally, whatever their size")
    add(
        "--features",
        choices=["filters", "raw", "deep"],
        default="filters",
        help="what the classifier sees; deep needs the deep extra (default: filters)",
    )
    add(
        "--probabilities",
        action="store_true",
        help="the images are another network's probabilities (default: for nnU-Net's .npz files)",
    )
    add("--backbone", metavar="NAME", help="for deep features: a model's name or folder")
    add(
        "--network",
        action="store_true",
        help="also train a U-Net, which learns shapes; it takes minutes, and needs the deep extra",
    )
    add("--encoder", metavar="NAME", help="for the network: a ResNet's name or file, or none")
    add(
        "--steps", type=int, metavar="N", help="for the network: how long it trains (default: auto)"
    )
    add(
        "--spurious",
        type=Path,
        metavar="FOLDER",
        help="for the network: masks of marks, such as callipers, that it must not rely on",
    )
    add("--device", help="for deep features and the network: where torch runs, such as cuda")
    add("--no-augment", action="store_true", help="train on no flipped, turned or zoomed copies")
    add(
        "--normalize",
        choices=["auto", "image", "none"],
        default="auto",
        help="image scales each image by its own statistics, none by those of all (default: auto)",
    )
    _spacing(group, "a pixel's size along each axis")
    add(
        "--channel-axis",
        type=int,
        default=-1,
        metavar="AXIS",
        help="the axis that holds the channels, as the files are read (default: -1)",
    )
    add(
        "--channels",
        nargs="+",
        action="extend",
        metavar="CHANNEL",
        help="the channels to learn from, by name or by position from 0: DAPI (default: all)",
    )
    add("--max-pixels", type=int, metavar="N", help="the most pixels to train the classifier on")
    add(
        "--no-fit-weights",
        action="store_true",
        help="give the grammar's unwritten weights their defaults, which is quicker",
    )
    _seed(parser)
    _parsing_options(parser)


def _predict_options(parser: Any) -> None:
    _model(parser)
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGES", help="folders or files of images")
    _output(parser, "FOLDER", "the folder for the results", Path("predictions"))
    add(
        "--format",
        choices=["tiff"],
        help="write tiled TIFFs that keep pixel size and coordinates (default: as in training)",
    )
    add("--no-overlays", action="store_true", help="do not draw the masks over their images")
    add("--parses", action="store_true", help="also write each parse tree as JSON")
    add("--probabilities", action="store_true", help="also write a TIFF with a band per class")
    add("--uncertainty", action="store_true", help="also write a TIFF of the parse's doubt, 0 to 1")
    add(
        "--outlines",
        nargs="+",
        action="extend",
        default=[],
        choices=["geojson", "imagej"],
        help="also write the outlines of the objects, or else of the classes, for QuPath and a GIS "
        "or for Fiji",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace results from another model, other options or other images, and edited ones",
    )
    _mask_suffix(parser)
    _nodata(parser)
    _parsing_options(parser)
    group = parser.add_argument_group("objects")
    group.add_argument(
        "--objects",
        action="store_true",
        help="number and measure the objects (default: for a model fitted with --instances)",
    )
    add = group.add_argument
    add(
        "--track",
        action="store_true",
        help="keep ids from frame to frame; divisions are not followed",
    )
    add("--feret", action="store_true", help="also measure Feret diameters, which is slow")
    add(
        "--ring",
        type=float,
        metavar="WIDTH",
        help="also measure the intensity in a ring around each object, in the tables' unit",
    )
    _background(group)
    _spacing(group, "a pixel's size along each axis, for the measurements")
    group.add_argument("--unit", help="the unit of --spacing, for the tables: um")
    add = parser.add_argument_group("large images").add_argument
    add(
        "--window",
        type=int,
        metavar="PIXELS",
        help="work in windows with sides of this length (default: chosen, above 33 megapixels)",
    )
    add("--relax", action="store_true", help="lift the rules that windows cannot keep")


def _score_options(parser: Any) -> None:
    _model(parser)
    _labelled_folder(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    _instances(parser, "score objects (default: for a model fitted with --instances)")
    _background(parser)
    _parsing_options(parser)


def _review_options(parser: Any) -> None:
    _model(parser)
    _labelled_folder(parser)
    _output(parser, "PAGE", "the HTML page to write", Path("review.html"))
    add = parser.add_argument
    add("--overwrite", action="store_true", help="replace an existing review")
    add(
        "--unlabelled",
        nargs="+",
        action="extend",
        type=Path,
        metavar="IMAGES",
        help="folders or files to suggest windows in (default: the images without masks)",
    )
    add("--top", type=_count, default=5, metavar="N", help="masks and windows to show (default: 5)")
    add(
        "--size",
        type=_count,
        metavar="PIXELS",
        help="the side of a suggested window (default: about a fifth of an image's)",
    )
    _group_by_folder(parser)
    _seed(parser)
    _parsing_options(parser)


def _group_by_folder(parser: Any) -> None:
    parser.add_argument(
        "--group-by-folder",
        action="store_true",
        help="hold out the images of a folder together, such as a scene's or a patient's",
    )


def _model(parser: Any) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `sspn fit`")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="a class or function of your own that the model may import; can be repeated",
    )


def _labelled_folder(parser: Any) -> None:
    add = parser.add_argument
    add("images", type=Path, metavar="IMAGES", help="the folder of images, searched at any depth")
    add("masks", type=Path, nargs="?", metavar="MASKS", help="their masks' folder or one file")
    add(
        "--ignore",
        type=_label,
        nargs="+",
        action="extend",
        metavar="LABEL",
        help="values, colours or class names that mean unlabelled: 255, '#9b9b9b', black",
    )
    add(
        "--no-snap",
        dest="snap",
        action="store_false",
        default=None,
        help="take every value in the masks as a class, even if it looks like noise",
    )
    _mask_suffix(parser)
    add("--image-suffix", metavar="END", help="how images' names end: _dapi.tif")
    add("--class-attribute", metavar="NAME", help="the attribute that holds a drawn shape's class")
    _nodata(parser)


def _instances(parser: Any, text: str) -> None:
    parser.add_argument("--instances", action="store_true", help=text)


def _spacing(group: Any, what: str) -> None:
    text = f"{what} (default: as the files say)"
    group.add_argument("--spacing", type=float, nargs="+", metavar="SIZE", help=text)


def _background(parser: Any) -> None:
    parser.add_argument(
        "--background",
        nargs="+",
        action="extend",
        default=[],
        metavar="CLASS",
        help="the classes that are no objects, or none (default: a guess, which is printed)",
    )


def _nodata(parser: Any) -> None:
    parser.add_argument(
        "--nodata",
        type=_numbers,
        metavar="VALUE",
        help="what marks pixels without data in the images: 0, -9999, nan, or a colour, 255,0,255",
    )


def _mask_suffix(parser: Any) -> None:
    parser.add_argument("--mask-suffix", metavar="END", help="how masks' names end: _cells.png")


def _output(parser: Any, metavar: str, what: str, default: Path) -> None:
    text = f"{what} (default: {default})"
    parser.add_argument("-o", "--output", type=Path, default=default, metavar=metavar, help=text)


def _seed(parser: Any) -> None:
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")


def _parsing_options(parser: Any) -> None:
    add = parser.add_argument_group("parsing").add_argument
    add(
        "--boundary-factor",
        type=_factor,
        metavar="FACTOR",
        help="above 1 for smoother outlines, below for finer; or per head: Land=2,Sea=0.5",
    )
    add("--method", choices=_METHODS, help="how to parse; a new model's default is multiscale")
    add(
        "--resample",
        action=argparse.BooleanOptionalAction,
        help="bring images to the pixel size of training, as a new model does by default",
    )


def _running_options(group: Any) -> None:
    add = group.add_argument
    add("-j", "--jobs", type=_jobs, metavar="N", help="worker processes; -1 for one per core")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=sys.stderr.isatty(),
        help="show progress bars (default: in a terminal)",
    )
    add("--traceback", action="store_true", help="show where an error came from")


def _label(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a list of them") from None


def _count(text: str) -> int:
    if isinstance(number := _label(text), str) or number < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return number


def _jobs(text: str) -> int:
    if isinstance(number := _label(text), str) or number == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, such as 4 or -1")
    return number


def _factor(text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return float(text)
        pairs = (part.split("=") for part in text.split(","))
        return {head.strip(): float(value) for head, value in pairs}
    except ValueError:
        message = f"{text!r} is neither a number nor a list such as Land=2,Sea=0.5"
        raise argparse.ArgumentTypeError(message) from None
