import numpy as np

from densecap_d2.evaluation.marking import mark_record, mark_regions
from densecap_d2.metrics import TrueImage


def test_a_hit_needs_the_box_and_the_words_and_to_come_first(meteor):
    boxes = np.array([[0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10.0], [40, 0, 10, 10]])
    truth = TrueImage(1, boxes, ["a dog", "a cat", "a kite", "a toy"])
    results = [
        {"bbox": [0, 0, 10, 10], "score": 0.1, "caption": "a dog"},
        {"bbox": [1, 0, 10, 10], "score": 0.9, "caption": "a dog"},
        {"bbox": [20, 0, 10, 10], "score": 0.5, "caption": "ferry"},
        {"bbox": [40, 0, 10, 4], "score": 0.5, "caption": "a kite"},
    ]
    marked, regions = mark_regions(results, truth, meteor)
    assert [(r["verdict"], "region" in r and regions[r["region"]]["phrases"]) for r in marked] == [
        ("second_guess", ["a dog"]),
        ("hit", ["a dog"]),
        ("wrong_caption", ["a cat"]),
        ("wrong_box", False),
    ]
    assert {"bbox": [40, 0, 10, 10], "phrases": ["a kite", "a toy"]} in regions
    assert mark_regions([], truth, meteor) == ([], regions)
    marked, regions = mark_regions(results, TrueImage(1, np.zeros((0, 4)), []), meteor)
    assert ({r["verdict"] for r in marked}, regions) == ({"wrong_box"}, [])


def test_a_whole_images_caption_is_judged_by_its_words_alone(meteor):
    record = {"captions": ["A dog runs.", "a pet"]}
    marked, regions = mark_record([{"caption": "a dog runs"}, {"caption": "ferry"}], record, meteor)
    assert [r["verdict"] for r in marked] == ["hit", "wrong_caption"]
    assert regions == [{"phrases": record["captions"]}]
