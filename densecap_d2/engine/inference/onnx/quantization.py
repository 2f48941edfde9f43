"""Rounds an exported model's large layers to int8. The result is still standard ONNX."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from .pictures import dead_leaves
from .runtime import open_session

logger = logging.getLogger(__name__)

# In a smaller layer, rounding the input costs what the product saves.
MIN_QUANTIZED_WEIGHTS = 2**17
_MAX_MAP_ERROR = 0.1
_BETWEEN = ("Add", "Relu", "MaxPool")
_CALIBRATION_SHAPES = ((480, 640), (640, 480), (240, 320), (960, 960))
# With all eight bits, sums would overflow on a CPU that has no VNNI instructions.
_WEIGHTS = {"per_channel": True, "reduce_range": True}


def quantize(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with int8 in its large linear layers and in a convolutional backbone.

    A linear layer takes its input's range from each image. A convolution is fast only with ranges
    that are fixed beforehand, which come from generated pictures. Some pretrained networks do not
    bear that, and keep their convolutions as they are.
    """
    _unshare_weights(model.graph)
    matrices = _large_weights(model.graph, rank=2)
    products = [
        node.name
        for node in _all_nodes(model.graph)
        if node.op_type == "MatMul" and node.input[1] in matrices
    ]
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        if convolutions := _convolutional_nodes(model.graph):
            quantization.quantize_static(
                path,
                path,
                _Pictures(),
                op_types_to_quantize=["Conv", *_BETWEEN],
                nodes_to_quantize=convolutions,
                **_WEIGHTS,
                activation_type=quantization.QuantType.QUInt8,
            )
            if (error := _map_error(model, onnx.load(path), convolutions)) > _MAX_MAP_ERROR:
                logger.warning(
                    "The convolutions stay in float32, since int8 changes their maps by %.0f%%.",
                    100 * error,
                )
                onnx.save(model, path)
        if products:
            quantization.quantize_dynamic(
                path,
                path,
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=products,
                **_WEIGHTS,
                extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
            )
        rounded = onnx.load(path)
    _sort_nodes(rounded.graph)
    return rounded


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after its inputs. The quantiser overlooks those that a loop's body reads."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sorter = TopologicalSorter[int]()
    for index, node in enumerate(nodes):
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        for body in bodies:
            _sort_nodes(body)
        readers = [node, *(inner for body in bodies for inner in _all_nodes(body))]
        sorter.add(index, *(makers[name] for n in readers for name in n.input if name in makers))
    graph.ClearField("node")
    graph.node.extend(nodes[index] for index in sorter.static_order())


@contextmanager
def _without_advice() -> Iterator[None]:
    """Keep the quantiser, which advises through the root logger, from setting that up to print."""
    handler = logging.NullHandler()
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def _unshare_weights(graph: onnx.GraphProto) -> None:
    """Give each layer its own tensors again, where the exporter has merged equal ones."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in [n for n in graph.node if n.op_type == "Identity" and n.input[0] in tensors]:
        graph.initializer.append(tensors[node.input[0]])
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)


def _large_weights(graph: onnx.GraphProto, rank: int) -> set[str]:
    tensors = (tensor for tensor in graph.initializer if len(tensor.dims) == rank)
    return {tensor.name for tensor in tensors if np.prod(tensor.dims) >= MIN_QUANTIZED_WEIGHTS}


def _convolutional_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the backbone's convolutions that are next to a ReLU, and the nodes between them.

    Other activations, and depthwise layers, have ranges that eight bits do not hold. If there are
    such convolutions, the large ones after the trunk are returned too.
    """
    rectifiers = [node for node in graph.node if node.op_type in ("Relu", "MaxPool")]
    rectified = {name for node in rectifiers for name in (*node.input, *node.output)}
    large = _large_weights(graph, rank=4)
    chosen: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Conv":
            plain = all(a.i == 1 for a in node.attribute if a.name == "group")
            beside_relu = not rectified.isdisjoint([node.input[0], node.output[0]])
            in_backbone = "/backbone/" in node.name
            after_trunk = bool(chosen) and "/trunk/" not in node.name
            is_large = node.input[1] in large
            fits = plain and ((in_backbone and beside_relu) or (after_trunk and is_large))
        else:
            fits = node.op_type in _BETWEEN and all(name in chosen for name in node.input)
        if fits:
            chosen[node.output[0]] = node.name
    return list(chosen.values())


def _map_error(exact: onnx.ModelProto, rounded: onnx.ModelProto, nodes: list[str]) -> float:
    """Return the largest relative error of what is computed next from the rounded `nodes`."""
    results = {node.output[0] for node in exact.graph.node if node.name in nodes}
    readers = [n for n in exact.graph.node if n.name not in nodes and results.intersection(n.input)]
    names = [node.output[0] for node in readers if node.op_type != "Shape"]
    picture = dead_leaves(*_CALIBRATION_SHAPES[0], seed=len(_CALIBRATION_SHAPES))
    maps = []
    for model in (exact, rounded):
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        maps.append(open_session(model.SerializeToString()).run(names, {"image": picture}))
        del model.graph.output[-len(names) :]
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(a)) for a, b in zip(*maps, strict=True))


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._pictures = (dead_leaves(*size, seed) for seed, size in enumerate(_CALIBRATION_SHAPES))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"image": picture} for picture in self._pictures), None)
