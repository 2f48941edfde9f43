"""TCM learns to pass a word from one caption to another."""

import random

import pytest
import torch
from detectron2.layers import ShapeSpec
from torch.nn import functional as F

from densecap_d2.data.datasets.scenes.scene import SIDE, generate_scene
from densecap_d2.decoding import sample_search
from densecap_d2.modeling.caption_head import Regions
from densecap_d2.modeling.etdc.caption_head import ETDCCaptionHead
from densecap_d2.modeling.etdc.decoder import CachedDecoding
from densecap_d2.structures.boxes import to_corners

NAMES = ["alpha", "beta", "gamma", "delta", "omega"]


def pairs_of_shapes(seed, count):
    """Return a large and a small shape of each of so many scenes."""
    pixels, boxes = [], []
    for scene in (generate_scene(seed, index) for index in range(4 * count)):
        by_size = {thing.size: thing.box for thing in scene.things}
        if len(by_size) == 2 and len(boxes) < count:
            pixels.append(torch.from_numpy(scene.pixels).permute(2, 0, 1) / 255)
            boxes.append(torch.tensor(to_corners([by_size["large"], by_size["small"]])).float())
    return Regions([F.avg_pool2d(torch.stack(pixels), 8)], boxes, [(SIDE, SIDE)] * count)


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [({}, 0.85, 1), ({"zero_init_tcm": True}, 0.85, 1), ({"tcm": False}, 0, 0.4)],
)
def test_a_caption_that_needs_a_neighbours_word_is_learned_only_with_tcm(options, least, most):
    """The large shape gets a new name each time, so no pixel tells the small one what it is."""
    torch.manual_seed(0)
    names, shapes = random.Random(0), [ShapeSpec(channels=3, stride=8)]
    sizes = {"width": 32, "feedforward_width": 32, "heads": 2, "resolution": 1, "capacity": 16}
    head = ETDCCaptionHead(shapes=shapes, dropout=0, max_words=3, **sizes, **options)
    head.add_words([*NAMES, "is", "large", "friend", "of"])
    optimizer, regions = torch.optim.Adam(head.parameters(), 3e-3), pairs_of_shapes(0, 24)
    for _ in range(120):
        drawn = names.choices(NAMES, k=len(regions.boxes))
        captions = [text for name in drawn for text in (f"{name} is large", f"friend of {name}")]
        optimizer.zero_grad()
        head.loss(regions, captions)["loss_caption"].backward()
        optimizer.step()

    with torch.no_grad():
        decoding = CachedDecoding(head.decoder, head.eval().encode(pairs_of_shapes(1, 60)))
        tokens = sample_search(decoding, 120, max_words=3, device=torch.device("cpu")).tokens
    said = [head.vocabulary.decode(row).split() for row in tokens.tolist()]
    large, small = said[::2], said[1::2]
    assert {words[0] for words in large} >= set(NAMES)
    assert sum(words[:2] == ["friend", "of"] for words in small) > 50
    right = [b == ["friend", "of", a[0]] for a, b in zip(large, small, strict=True)]
    assert least <= sum(right) / len(right) <= most
