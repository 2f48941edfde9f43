"""Search with the shipped general model and its real text tower."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from densecap_d2 import DenseCapError, RegionIndex, get_config
from densecap_d2.engine.retrieval.query_encoder import TOWER_FILES, QueryEncoder
from densecap_d2.metrics.boxes import iou
from densecap_d2.modeling.text_tower import TextTower
from densecap_d2.storage.hub import find_hub_file

HAT = [165, 20, 215, 160]  # This box is in the portrait.
THRESHOLD = 0.3  # docs/search.md recommends it.


@pytest.fixture
def trunk(tmp_path):
    """A folder with only the files that a user without a network is told to bring."""
    source = get_config("general").MODEL.PHRASE_MEMORY.TEXT_TOWER
    (tmp_path / "siglip").mkdir()
    for name in TOWER_FILES:
        (tmp_path / "siglip" / name).symlink_to(find_hub_file(source, name))
    return tmp_path / "siglip"


def test_a_querys_vector_is_the_text_towers_and_is_kept(trunk, monkeypatch):
    queries, encoder = ["A Café  au lait", "two dogs, asleep!"], QueryEncoder(trunk)
    vectors = list(map(encoder, queries))
    expected = TextTower(str(trunk))(["a café au lait", "two dogs, asleep!"])
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    with pytest.raises(DenseCapError, match="reads 64"):
        encoder("a dog " * 40)
    monkeypatch.delattr(QueryEncoder, "load")
    np.testing.assert_array_equal(QueryEncoder(trunk)(queries[0]), vectors[0])


def test_it_finds_by_meaning_and_by_example_and_then_needs_no_model(portrait, trunk, tmp_path):
    shutil.copy(__file__, broken := portrait.with_name("broken.jpg"))
    index = RegionIndex(portrait.parent, "general", trunk=trunk)
    assert index.failures == [str(broken)]
    mirrored = Image.open(portrait).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    by_example = index.similar(mirrored, [mirrored.width - HAT[0] - HAT[2], *HAT[1:]])
    by_meaning = index.search("a naval officer", threshold=THRESHOLD)
    for hits, box in ((by_meaning, [0, 20, 512, 580]), (by_example, HAT)):
        assert iou(np.array([hits[0]["bbox"]]), np.array([box])) >= 0.5
    assert index.search("a pizza on a plate", threshold=THRESHOLD) == []

    command = [sys.executable, "-X", "importtime", "-m", "densecap_command", "search", "a hat"]
    command += [portrait.parent, "--model", "general", "--trunk", trunk, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1, done.stderr[-2000:]
    assert json.loads(done.stdout) == [
        hit | {"score": pytest.approx(hit["score"], abs=1e-4)} for hit in index.search("a hat")
    ]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "detectron2", "transformers"}
