"""Describes what programs may rely on: python -m tests.public_surface FOLDER records it.

A release's record is never made again. A new release gets a new folder under fixtures/.
"""

import argparse
import importlib
import inspect
import json
import sys
from pathlib import Path
from unittest import mock

import matplotlib.cbook
import numpy as np
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
from PIL import Image

import densecap_d2
from densecap_d2.cli import main
from densecap_d2.config import leaves

ROOT = Path(densecap_d2.__file__).parent.parent
SUBPACKAGES = ("data", "modeling", "engine", "evaluation", "structures", "layers")


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Return the arguments of each exported function, class and method of such a class."""
    found = {}
    for name in densecap_d2.__all__:
        value = getattr(densecap_d2, name)
        if inspect.isfunction(value):
            found[name] = parameters(value)
        for member, method in inspect.getmembers(value, inspect.isroutine):
            ours = (getattr(method, "__module__", None) or "").startswith("densecap_d2")
            if ours and (not member.startswith("_") or member in ("__init__", "__call__")):
                found[f"{name}.{member}"] = parameters(method)
    return found


def classes():
    """Return the classes that the subpackages export, with their constructors' arguments."""
    modules = [importlib.import_module(f"densecap_d2.{name}") for name in SUBPACKAGES]
    return {
        f"{module.__name__}.{name}": parameters(value.__init__)
        for module in modules
        for name in module.__all__
        if inspect.isclass(value := getattr(module, name)) and name not in ("Linear", "Conv2d")
    }


def flags():
    """Return each command's arguments, as [default, required, choices]."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = LookupError
        try:
            main([])
        except LookupError:
            commands = parse.call_args.args[0]._actions[-1].choices
    return {
        f"{command} {name}": [repr(action.default), action.required, list(action.choices or ())]
        for command, parser in commands.items()
        for action in parser._actions
        for name in action.option_strings or [action.dest]
    }


def config_keys():
    stock, cfg = get_cfg(), get_cfg()
    densecap_d2.add_densecap_config(cfg)
    theirs, all_keys = ({k: repr(v) for top in c for k, v in leaves(c, top)} for c in (stock, cfg))
    return {key: value for key, value in all_keys.items() if key not in theirs}


def names():
    registries = BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
    parts = [name for r in registries for name, part in r if "densecap_d2" in part.__module__]
    prefixes = "scenes_", "flickr8k_", "vg_", "coco_karpathy_", "coco_captions_"
    datasets = [name for name in DatasetCatalog.list() if name.startswith(prefixes)]
    configs = [p.relative_to(ROOT).as_posix() for p in ROOT.glob("configs/**/*.yaml")]
    return sorted([*densecap_d2.__all__, *parts, *datasets, *configs])


def photographs():
    """Return three photographs that need no data set: a portrait, a part of it, and a park."""
    portrait = np.asarray(Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")))
    park = np.asarray(Image.open(ROOT / "docs" / "starter.jpg"))[:, :640]
    return {"portrait": portrait, "uniform": portrait[280:], "park": park}


def describe():
    return {part.__name__: part() for part in (names, signatures, classes, flags, config_keys)}


if __name__ == "__main__":
    predictor = densecap_d2.CaptionPredictor("starter", device="cpu", top_k=8)
    regions = {name: predictor(pixels) for name, pixels in photographs().items()}
    for name, record in (("surface", describe()), ("starter_regions", regions)):
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(record) + "\n")
