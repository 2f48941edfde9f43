from itertools import islice

import numpy as np
import pytest

from densecap_d2.data import EvaluationLoader, TrainLoader
from densecap_d2.data.media.images import ImageError
from densecap_d2.errors import InputError


def records(count, bad=()):
    return [{"id": n, "bad": n in bad, "height": 1 + n % 2 * 2, "width": 2} for n in range(count)]


def mapper(record):
    if record["bad"]:
        raise ImageError(f"{record['id']}.jpg is broken")
    return {"image": record["id"], "augmentation": np.random.rand()}


def batches(count, datasets, first_step=0, **options):
    loader = TrainLoader(datasets, mapper, **{"batch_size": 4, "seed": 1} | options)
    loader.first_step = first_step
    return list(islice(loader, count))


def test_an_epoch_shows_every_image_of_every_data_set_once_grouped_by_shape():
    everything = records(16)
    epoch = [[x["image"] for x in batch] for batch in batches(4, [everything[:5], everything[5:]])]
    assert sorted(image for batch in epoch for image in batch) == list(range(16))
    assert all(len({image % 2 for image in batch}) == 1 for batch in epoch)


@pytest.mark.parametrize(("first_step", "workers"), [(2, 0), (3, 0), (7, 2)])
def test_a_resumed_loader_goes_on_as_an_unbroken_one(first_step, workers):
    data = [records(10, bad=[3])]
    assert batches(5, data, first_step, workers=workers) == batches(12, data)[first_step:][:5]
    assert batches(5, data, seed=2) != batches(5, data)


def test_a_bad_image_is_replaced_and_named_once(caplog):
    assert all(len(batch) == 4 for batch in batches(9, [records(10, bad=[3])]))
    assert caplog.text.count("3.jpg is broken") == 1


@pytest.mark.parametrize("data", [records(3, bad=range(3)), records(100, bad=range(80))])
def test_training_stops_if_most_images_are_bad(data):
    with pytest.raises(InputError, match=r"Most training images.*is broken"):
        batches(25, [data])


def test_evaluation_names_a_bad_image_and_puts_none_in_its_place(caplog):
    assert [x["image"] for (x,) in EvaluationLoader(records(4, bad=[1]), mapper)] == [0, 2, 3]
    assert "1.jpg is broken" in caplog.text
