"""Programs written against a release keep working. public_surface.py made the records."""

import json

import numpy as np
import pytest

from densecap_d2 import CaptionPredictor

from . import public_surface
from .helpers import ROOT

RELEASE = ROOT / "tests" / "fixtures" / "release1"
RELEASED = json.loads((RELEASE / "surface.json").read_text())


def accepts_the_same_calls(new, old):
    """Each old argument keeps its kind, its place and any default, and each new one is optional."""
    positional = [[p[0] for p in side if p[1].startswith("POSITIONAL")] for side in (new, old)]
    now = {name: (kind, default) for name, kind, default in new}
    named = [p for p in old if not p[1].startswith("VAR")]
    return (
        positional[0][: len(positional[1])] == positional[1]
        and all(n in now and now[n][0] == k and d in (None, now[n][1]) for n, k, d in named)
        and all(d or k.startswith("VAR") or n in [p[0] for p in old] for n, k, d in new)
    )


def test_every_name_registered_part_data_set_and_config_is_still_there():
    assert set(RELEASED["names"]) - set(public_surface.names()) == set()


@pytest.mark.parametrize("part", ["signatures", "classes"])
def test_every_function_and_class_takes_the_arguments_that_it_did(part):
    now = getattr(public_surface, part)()
    assert RELEASED[part].keys() - now.keys() == set()
    assert [n for n, old in RELEASED[part].items() if not accepts_the_same_calls(now[n], old)] == []


def test_every_config_key_has_the_default_that_it_had():
    assert RELEASED["config_keys"].items() - public_surface.config_keys().items() == set()


def test_every_flag_keeps_its_default_and_choices_and_no_new_one_is_required():
    now, old = public_surface.flags(), RELEASED["flags"]
    for flag, (default, required, choices) in old.items():
        assert now[flag][0] == default, flag
        assert now[flag][1] <= required, flag
        assert set(choices) <= set(now[flag][2]), flag
    commands = {flag.split()[0] for flag in old}
    assert [f for f in now.keys() - old.keys() if f.split()[0] in commands and now[f][1]] == []


@pytest.mark.usefixtures("starter_trunk")
def test_the_starter_finds_the_regions_that_it_did():
    expected = json.loads((RELEASE / "starter_regions.json").read_text())
    predictor = CaptionPredictor(device="cpu", top_k=8)
    for name, pixels in public_surface.photographs().items():
        regions = predictor(pixels)
        assert [r["caption"] for r in regions] == [r["caption"] for r in expected[name]]
        for key, tolerance in (("bbox", 0.05), ("score", 1e-3)):
            values = [[region[key] for region in side] for side in (regions, expected[name])]
            np.testing.assert_allclose(*values, atol=tolerance)
