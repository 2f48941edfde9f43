"""Files are read ahead and at a reduced size, and give what reading them plainly gives."""

import threading

import numpy as np
import pytest
from PIL import Image

from densecap_d2 import CaptionPredictor
from densecap_d2.data import read_image
from densecap_d2.data.media.ahead import read_ahead
from densecap_d2.data.media.images import read_photo
from densecap_d2.metrics.boxes import iou
from densecap_d2.structures.boxes import to_corners


def smooth_picture(width, height, seed=0):
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC)


def test_a_later_file_is_read_before_an_earlier_one_is_used():
    second_is_read = threading.Event()
    results = read_ahead(lambda x: x == 1 and second_is_read.set(), range(50))
    assert next(results)[0] == 0
    assert second_is_read.wait(10)


def test_an_error_comes_in_its_place_and_costs_no_other_item():
    outcomes = []
    for _, result in read_ahead(lambda x: 6 // x, [1, 0, 3]):
        try:
            outcomes.append(result())
        except ZeroDivisionError:
            outcomes.append("error")
    assert outcomes == [6, "error", 2]


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("side", [200, 450, 600, 2000])
def test_a_reduced_photo_is_the_whole_one_made_smaller(tmp_path, ending, orientation, side):
    path, exif = tmp_path / f"a.{ending}", Image.Exif()
    exif[274] = orientation
    smooth_picture(1001, 751).save(path, exif=exif)
    whole, photo = read_image(path), read_photo(path, side)
    assert photo.size == whole.shape[:2]
    assert min(side, 1001) <= max(photo.pixels.shape) < 2 * side
    smaller = Image.fromarray(whole).resize(photo.pixels.shape[1::-1], Image.Resampling.BOX)
    assert np.abs(np.asarray(smaller, float) - photo.pixels).mean() < 3


@pytest.mark.parametrize("tiles", [1, 2])
def test_a_large_file_gives_the_regions_of_its_pixels(tmp_path, tiles):
    smooth_picture(4001, 3001).save(tmp_path / "a.jpg", quality=95)
    predictor = CaptionPredictor("starter", tiles=tiles)
    reduced, whole = predictor(tmp_path / "a.jpg"), predictor(read_image(tmp_path / "a.jpg"))
    best, boxes = to_corners([reduced[0]["bbox"]]), to_corners([x["bbox"] for x in whole[:3]])
    assert iou(best, boxes).max() > 0.95


def test_a_generator_may_overwrite_its_file(tmp_path):
    pictures = [smooth_picture(96, 64, seed) for seed in range(5)]

    def frames():
        for picture in pictures:
            picture.save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    predictor = CaptionPredictor("starter", batch_size=1)
    assert list(predictor.each(frames())) == [predictor(picture) for picture in pictures]
