"""Writes a captioner as one ONNX model. docs/formats.md describes the file."""

import io
import json
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.config import CfgNode
from onnx import helper, numpy_helper

from ....choices import ONNX_PRECISIONS
from ....data import CaptionMapper
from ....data.formats.predictions import output_records
from ....errors import InputError
from ....layers.kernels import use_folded_convolutions
from ....modeling import Captioner
from ....storage.versions import ONNX_FORMAT
from ....text import FIRST_WORD
from .graph import CaptionGraph, obstacle
from .loops import MARKER_DOMAIN, nest_loops
from .pictures import dead_leaves
from .quantization import quantize
from .runtime import OnnxCaptioner, OnnxError
from .winograd import rectify_before_transposing

_OPSET = 17
_REFUSAL = "This model cannot be exported to ONNX."
_MAX_CAUSE = 300  # characters
# The file is checked on a picture of another shape than the one that it was traced on.
_TRACED_SIZE, _CHECKED_SIZE = (61, 97), (400, 300)
_CHECKED_REGIONS, _TOLERANCE = 10, 0.005
_AXES = {
    "image": {0: "height", 1: "width"},
    "given_boxes": {0: "given"},
    "given_names": {0: "named"},
}
# These are the axes of each output after its first, which is that of the regions.
_OUTPUTS: dict[str, list[str | int]] = {
    "boxes": [4],
    "scores": [],
    "tokens": ["words"],
    "names": [2],
}


def to_onnx(model: Captioner, cfg: CfgNode, precision: str = "float32") -> bytes:
    """Return the ONNX file of a model that is on the CPU and ready to predict."""
    if precision not in ONNX_PRECISIONS:
        raise InputError(f'The precision is "{precision}". ONNX takes "float32" or "int8".')
    picture = dead_leaves(*_CHECKED_SIZE, seed=0)
    if reason := obstacle(model):
        raise InputError(f"{_REFUSAL} {reason}")
    use_folded_convolutions(model)  # The faster forms of a convolution take its norm with them.
    with torch.no_grad():  # This also fills any part that loads its weights at first use.
        expected = output_records(model([CaptionMapper(cfg, False).map_pixels({}, picture)])[0])
    try:
        exported = _convert(model, cfg, precision)
        content: bytes = exported.SerializeToString()
        results = OnnxCaptioner(content)(picture)
    except (OnnxError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:_MAX_CAUSE]
        raise InputError(f"{_REFUSAL} One of its parts has no ONNX form: {cause}") from None
    if not _agree(results, expected):
        raise InputError(
            f"{_REFUSAL} The file gives other results than PyTorch. Most likely a part of the "
            "backbone or of the heads decides in Python by a tensor's size or values."
        )
    return content if precision == "float32" else bytes(quantize(exported).SerializeToString())


def _agree(results: list[dict[str, Any]], expected: list[dict[str, Any]]) -> bool:
    """Compare the best regions loosely, since rounding decides between those that tie."""
    if not (results and expected):
        return results == expected
    count = min(len(results), len(expected), _CHECKED_REGIONS)
    ours, theirs = (np.array([r.get("score", 1) for r in x[:count]]) for x in (results, expected))
    shared = {r["caption"] for r in results} & {r["caption"] for r in expected}
    return bool(shared) and bool(np.median(abs(ours - theirs) - _TOLERANCE * theirs) <= 0)


def _convert(model: Captioner, cfg: CfgNode, precision: str) -> onnx.ModelProto:
    exported = _trace(graph := CaptionGraph(model, cfg, precision))
    rectify_before_transposing(exported.graph)
    nest_loops(exported.graph)
    opsets = [opset for opset in exported.opset_import if opset.domain != MARKER_DOMAIN]
    exported.ClearField("opset_import")
    exported.opset_import.extend(opsets)
    _declare(exported.graph, graph.defaults())
    assert model.vocabulary is not None
    words = [""] * FIRST_WORD + list(model.vocabulary.words)
    about = {"densecap_d2_format": str(ONNX_FORMAT), "vocabulary": json.dumps(words)}
    helper.set_model_props(exported, about)
    # Where a runtime knows that two shapes are equal, it can compute in place.
    return onnx.shape_inference.infer_shapes(exported)


def _trace(graph: CaptionGraph) -> onnx.ModelProto:
    inputs = {"image": torch.zeros(*_TRACED_SIZE, 3, dtype=torch.uint8)} | graph.defaults()
    stream: Any = io.BytesIO()
    # The tracer warns of every size that Python looks at. `_agree` finds those that matter.
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            stream,
            input_names=list(inputs),
            output_names=[name for name in _OUTPUTS if name != "names" or "given_names" in inputs],
            dynamic_axes={name: _AXES.get(name, {}) for name in inputs},
            opset_version=_OPSET,
            custom_opsets={MARKER_DOMAIN: 1},
            dynamo=False,  # detectron2's parts are written for the tracer.
        )
    return onnx.load_from_string(stream.getvalue())


def _declare(graph: onnx.GraphProto, defaults: dict[str, torch.Tensor]) -> None:
    """State the outputs' shapes, and give the optional inputs their defaults."""
    for output in graph.output:
        kind, shape = output.type.tensor_type.elem_type, ["regions", *_OUTPUTS[output.name]]
        output.CopyFrom(helper.make_tensor_value_info(output.name, kind, shape))
    graph.initializer.extend(numpy_helper.from_array(x.numpy(), k) for k, x in defaults.items())
