import numpy as np
import pytest
import torch
from detectron2.structures import Instances

from densecap_d2 import Captions


def regions(texts):
    return Instances((9, 9), pred_captions=Captions(texts), scores=torch.arange(len(texts)))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "index",
    [
        lambda n: 0,
        lambda n: -1,
        lambda n: slice(1, None),
        lambda n: [n - 1, 0],
        lambda n: [],
        lambda n: torch.tensor([0]),
        lambda n: torch.arange(n) % 2 == 0,
        lambda n: torch.zeros(n, dtype=torch.bool),
        lambda n: np.arange(n) > 0,
    ],
)
def test_captions_follow_their_instances_under_every_index(count, index):
    texts = ["one", "two", "three"][:count]
    chosen = regions(texts)[index(count)]
    assert list(chosen.pred_captions) == [texts[place] for place in chosen.scores]


def test_instances_concatenate_and_move():
    joined = Instances.cat([regions(["a"]), regions([]), regions(["b", "c"])]).to("cpu")
    assert joined.pred_captions == ["a", "b", "c"]
    assert joined.pred_captions[torch.tensor(1)] == "b"


def test_a_single_string_is_not_taken_for_its_letters():
    with pytest.raises(TypeError, match="single string"):
        Captions("a dog")
