"""Declares every command's flags. A function's docstring is its command's line in `--help`.

This module imports nothing that is slow to load, so `--help` and usage errors answer at once.
"""

import argparse
import math
from pathlib import Path

from ..choices import DEFAULT_MODEL, ONNX_PRECISIONS, PRECISIONS, PROTOCOLS, RUNTIMES

SAMPLES_DRAWN = 12


def positive(text: str) -> int:
    """Parse a flag's value as a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port, from 0 to 65535")
    return int(text)


def _number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 up")
    return float(text)


def add_config_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add `--config-file` and the KEY VALUE pairs."""
    parser.add_argument(
        "--config-file",
        required=default is None,
        default=default,
        metavar="FILE",
        help="a YAML file, or a packaged config such as flickr8k/etdc.yaml",
    )
    parser.add_argument(
        "opts",
        nargs=argparse.REMAINDER,
        metavar="KEY VALUE",
        help="config values to change, after all flags: SOLVER.MAX_ITER 1000",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--model`, `--trunk` and `--device`."""
    add = parser.add_argument
    add(
        "--model",
        default=DEFAULT_MODEL,
        metavar="DIR",
        help="general, starter, an export or a run; default: general",
    )
    add("--trunk", metavar="DIR", help="the model's public trunk, in place of downloading it")
    add("--device", help="such as cpu or cuda:1; default: the best present")


def _add_predictor_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threshold", type=_number, default=0.0, metavar="SCORE", help="the lowest score to keep")
    add("--top-k", type=positive, metavar="N", help="the most regions to keep of an image")
    add("--tiles", type=positive, default=1, metavar="N", help="N by N windows find small things")
    add("--runtime", choices=RUNTIMES, help="onnx is for a CPU, and faster")
    add("--precision", choices=PRECISIONS, default="float32", help="int8 implies --runtime onnx")
    add("--batch-size", type=positive, metavar="N", help="by default 4, or 32 on a GPU")


def _predict(parser: argparse.ArgumentParser) -> None:
    """Caption images, folders and videos."""
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, or folders of them")
    add("--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add_model_arguments(parser)
    add("--boxes", type=Path, metavar="FILE", help="caption these boxes, in their order")
    add("--names", default="", metavar="LIST", help="of its classes: coco, coco80, a file, or none")
    add("--truth", metavar="FILE", help="show hits and misses in the report")
    add("--pictures", action="store_true", help="also draw each image with its ten best captions")
    add("--every", type=_number, default=1.0, metavar="SECONDS", help="of video; 0: every frame")
    _add_predictor_arguments(parser)


def _describe(parser: argparse.ArgumentParser) -> None:
    """Give each photograph a sentence, keywords and regions, also for a photo manager."""
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, or folders of them")
    add("--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add("--xmp", action="store_true", help="also write photo.jpg.xmp beside each photograph")
    add_model_arguments(parser)
    _add_predictor_arguments(parser)


def _search(parser: argparse.ArgumentParser) -> None:
    """Find the regions that best fit a phrase, or that look most like an example."""
    add = parser.add_argument
    add("query", metavar="QUERY", help='a phrase, such as "a red helmet"; or an image')
    add("inputs", nargs="+", metavar="INPUT", help="images, or folders of them")
    add("--by-example", action="store_true", help="QUERY is an image: find regions like it")
    add("--box", nargs=4, type=float, metavar=("X", "Y", "W", "H"), help="the example is this box")
    add_model_arguments(parser)
    add("--top-k", type=positive, default=10, metavar="N", help="how many regions to show")
    add("--threshold", type=float, metavar="SCORE", help="the lowest score to show")
    add("--json", action="store_true", help="print the regions as JSON")
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="the picture of the crops; default: in the cache",
    )
    add("--index", type=Path, metavar="DIR", help="the index's folder; default: in the cache")


def _serve(parser: argparse.ArgumentParser) -> None:
    """Describe photographs and search an album over HTTP, and in a page."""
    add = parser.add_argument
    add("photos", nargs="*", metavar="PHOTOS", help="the album: images, or folders of them")
    add("--port", type=_port, default=8000, metavar="N", help="default: 8000; 0: any free one")
    add("--host", default="127.0.0.1", help="any but a loopback address needs DENSECAP_TOKEN")
    add_model_arguments(parser)
    add("--index", type=Path, metavar="DIR", help="the index's folder; default: in the cache")


def _explain(parser: argparse.ArgumentParser) -> None:
    """Draw what a model attended to at each word of a caption."""
    add = parser.add_argument
    add("image", metavar="IMAGE")
    add_model_arguments(parser)
    add("--output", required=True, metavar="FILE", type=Path, help="the picture to write")
    add(
        "--region", type=positive, default=1, metavar="N", help="the region with the Nth best score"
    )


def _finetune(parser: argparse.ArgumentParser) -> None:
    """Teach a model your own regions, and export it with a report of its hits and misses."""
    add = parser.add_argument
    add("labels", metavar="LABELS", help="a file or folder of regions, in any format")
    add("--images", default="", metavar="DIR", help="the images' folder")
    add("--output", required=True, type=Path, metavar="DIR", help="a new folder for the model")
    add(
        "--report",
        type=Path,
        metavar="DIR",
        help="a new folder for the report; default: OUTPUT-report",
    )
    add_model_arguments(parser)
    add("--forget", action="store_true", help="learn the labels alone, and lose what was known")
    add("--steps", type=positive, metavar="N", help="the most to take; default: by the data")
    add("--resume", action="store_true", help="go on after an interruption")


def _train(parser: argparse.ArgumentParser) -> None:
    """Train a model, or evaluate one."""
    add = parser.add_argument
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS on DATASETS.TEST")
    add("--num-gpus", type=int, default=1, help="GPUs on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0, for several machines")
    add_config_arguments(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    """Score a file of predictions. No model is needed."""
    add = parser.add_argument
    add("--truth", required=True, metavar="FILE", help="a file, FILE:SPLIT, or a data set's name")
    add("--predictions", required=True, metavar="FILE", type=Path, help="ours, or another model's")
    add("--images", metavar="DIR", help="the truth's images, where a format needs their sizes")
    add(
        "--protocol",
        choices=PROTOCOLS,
        default="standard",
        help="lua: as the original evaluator; published: also with its references, as in papers",
    )
    add(
        "--vocabulary-from",
        nargs="+",
        default=[],
        metavar="FILE",
        help="where `published` counts words; default: all splits of a built-in set, or the truth",
    )
    add("--json", action="store_true", help="print the scores as JSON")
    add("--against", metavar="FILE", type=Path, help="other predictions, to compare with")
    add("--plot", metavar="FILE", type=Path, help="draw AP against the METEOR threshold")


def _check(parser: argparse.ArgumentParser) -> None:
    """Report what training would read of an annotation file, and what it would skip."""
    add = parser.add_argument
    add("annotations", metavar="ANNOTATIONS", help="a file, FILE:SPLIT, or a data set's name")
    add("--images", metavar="DIR", help="the images' folder; without it none is opened")
    add("--json", action="store_true", help="print the counts as JSON")
    add("--max-words", type=positive, metavar="N", help="default: 15, or 20 for whole images")
    add("--draw", type=Path, metavar="DIR", help=f"draw {SAMPLES_DRAWN} images with their phrases")


def _convert(parser: argparse.ArgumentParser) -> None:
    """Write labels or results in any format as plain records, or as tasks for Label Studio."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a file of labels or results, or a folder of them")
    add("--output", type=Path, metavar="OUT.json", help="default: a new name beside FILE")
    add("--images", default="", metavar="DIR", help="the images' folder")
    add("--text", default="", metavar="FIELD", help='the field with the captions, or "class"')
    add("--box-format", choices=("xywh", "xyxy"), help="what a box's four numbers are")
    add("--to", choices=("records", "label-studio"), default="records")


def _context(parser: argparse.ArgumentParser) -> None:
    """Find the objects of a config's data sets once, for all runs to share."""
    add_config_arguments(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    """Make a small model folder for inference out of a run."""
    add = parser.add_argument
    add("run", metavar="RUN_DIR", help="a run's folder, a checkpoint in it, or a model")
    add("output", metavar="OUT_DIR", type=Path, help="a new or empty folder")
    add("--small", action="store_true", help="float16, and a frozen public trunk by name only")
    add("--onnx", action="store_true", help="also write model.onnx, which needs no PyTorch")
    add("--precision", choices=ONNX_PRECISIONS, help="of model.onnx; default: float32")


def _label(parser: argparse.ArgumentParser) -> None:
    """Give photographs boxes, captions and sentences to train on, by a teacher that looks."""
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="unlabelled images, or folders of them")
    add(
        "--objects",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABELS", "IMAGES"),
        help="detection labels or ADE20K's masks, and their images' folder; may be repeated",
    )
    add(
        "--described",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABELS", "IMAGES"),
        help="people's phrases or sentences, and their images' folder; may be repeated",
    )
    add("--output", required=True, type=Path, metavar="DIR", help="the folder for the labels")
    add(
        "--captions",
        type=int,
        choices=range(21),
        default=5,
        metavar="N",
        help="boxes to caption in each photograph",
    )
    add(
        "--teacher", default="HuggingFaceTB/SmolVLM-500M-Instruct", metavar="NAME", help="a SmolVLM"
    )
    add("--detector", default="facebook/detr-resnet-50", metavar="NAME", help="it finds objects")
    add("--model", default="general", metavar="NAME_OR_DIR", help="it finds the other boxes")
    add("--phrases", metavar="FILE", help="phrases for a new phrase memory, one to a line")
    add("--sentences", metavar="FILE", help="sentences for a new phrase memory, one to a line")
    add("--min-count", type=positive, default=5, metavar="N", help="drop phrases with a rarer word")
    add("--trunk", metavar="DIR", help="the model's public trunk, in place of downloading it")
    add("--device", help="such as cpu or cuda:1; default: the best present")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `densecap` command."""
    parser = argparse.ArgumentParser(prog="densecap", description="Dense captioning.")
    commands = parser.add_subparsers(dest="command", required=True)
    for add_flags in (
        _predict,
        _describe,
        _search,
        _serve,
        _explain,
        _finetune,
        _train,
        _score,
        _check,
        _convert,
        _context,
        _export,
        _label,
    ):
        name, about = add_flags.__name__.removeprefix("_"), add_flags.__doc__
        command = commands.add_parser(name, help=about, description=about)
        add_flags(command)
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="a name or a .py file that registers your own parts or data sets; may be repeated",
        )
    return parser
