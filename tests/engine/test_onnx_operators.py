"""The exporter's own forms of single operations, against the plain ones."""

import io
import warnings

import pytest
import torch
from torch.nn import functional as F

from densecap_d2.engine.inference.onnx.operators import ExportableOperators
from densecap_d2.engine.inference.onnx.runtime import open_session
from densecap_d2.layers import best_boxes, best_scores


def exported(function, *example):
    """Trace a function of tensors of any sizes, and return it as ONNX Runtime computes it."""

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            with ExportableOperators("int8"):
                return function(*tensors)

    names, stream = [f"input{n}" for n in range(len(example))], io.BytesIO()
    axes = {name: list(range(x.ndim)) for name, x in zip(names, example, strict=True)}
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Module(), example, stream, **options)
    session = open_session(stream.getvalue())

    def run(*tensors):
        inputs = {name: x.numpy() for name, x in zip(names, tensors, strict=True)}
        return torch.from_numpy(session.run(None, inputs)[0])

    return run


def scored_boxes(count):
    corners = torch.rand(count, 2) * torch.tensor([90, 30])
    boxes = torch.cat([corners, corners + 5 + 30 * torch.rand(count, 2)], dim=1)
    return boxes, torch.randn(count), torch.rand(count) < 0.8


@pytest.mark.parametrize("has_levels", [False, True])
@pytest.mark.parametrize("kept", [5, 1000])
def test_nms_keeps_the_same_boxes(kept, has_levels):
    def plain(boxes, scores, usable):
        levels = torch.arange(boxes.shape[0]) % 3 if has_levels else None
        return best_boxes(boxes, scores, usable, threshold=0.4, count=kept, levels=levels)

    torch.manual_seed(0)
    ours = exported(plain, *scored_boxes(9))
    for inputs in map(scored_boxes, (0, 1, 40, 300)):
        assert ours(*inputs).tolist() == plain(*inputs).tolist()


def test_the_best_scores_are_the_same_even_where_they_tie():
    torch.manual_seed(0)
    ours = exported(lambda scores: best_scores(scores, 50)[1], torch.rand(1, 7))
    for length in (1, 50, 51, 3000):
        scores = torch.randint(9, (2, length)).float()
        assert ours(scores).equal(best_scores(scores, 50)[1])


@pytest.mark.parametrize(
    ("axis", "sizes"), [(2, (2, -1)), (2, (2, 3)), (-1, (-1, 3)), (1, (-1, 2))]
)
def test_unflattening_gives_the_same_shape(axis, sizes):
    ours, values = (
        exported(lambda x: x.unflatten(axis, sizes), torch.rand(3, 2, 6)),
        torch.rand(5, 4, 6),
    )
    assert ours(values).equal(values.unflatten(axis, sizes))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"stride": 1}, {"padding": 2}])
def test_a_stem_gives_the_same_maps(options):
    torch.manual_seed(0)
    stem = torch.nn.Conv2d(3, 5, 7, **{"stride": 2, "padding": 3} | options).requires_grad_(False)
    layer = stem.weight, stem.bias, stem.stride, stem.padding, stem.dilation, stem.groups
    ours = exported(lambda pixels: F.conv2d(pixels, *layer), torch.rand(1, 3, 9, 9))
    for size in [(3, 3), (4, 11), (13, 8), (30, 31)]:
        pixels = torch.randn(2, 3, *size)
        torch.testing.assert_close(ours(pixels), stem(pixels), atol=1e-5, rtol=0)
