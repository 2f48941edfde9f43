"""Turns the package's loops into ONNX `Loop` nodes.

Tracing would unroll a loop. So its step is traced once between two marker nodes, and `nest_loops`
then moves what lies between them into the body of a `Loop`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional as F

from ....layers.loops import ByRow

MARKER_DOMAIN = "densecap_d2"


class _Marker(torch.autograd.Function):
    """Passes tensors through a node of the given name, after which their sizes are unknown."""

    @staticmethod
    def forward(ctx: Any, name: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def symbolic(graph: Any, name: str, *values: Any) -> Any:
        outputs = graph.op(f"{MARKER_DOMAIN}::{name}", *values, outputs=len(values))
        for value, output in zip(values, outputs, strict=True):
            rank = value.type().dim()
            known = value.type().scalarType() is not None and rank is not None
            output.setType(value.type().with_sizes([None] * rank) if known else value.type())
        return outputs


class _JoinSteps(torch.autograd.Function):
    """Joins the steps' results along their rows. A `Loop` stacks them along a new axis."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, steps: int) -> Tensor:
        return torch.cat([result] * steps)  # While tracing, only the shape matters.

    @staticmethod
    def symbolic(graph: Any, stacked: Any, steps: int) -> Any:
        sizes = graph.op("Shape", stacked, start_i=2)
        shape = graph.op(
            "Concat", graph.op("Constant", value_t=torch.tensor([-1])), sizes, axis_i=0
        )
        return graph.op("Reshape", stacked, shape).setType(stacked.type())


def while_loop(
    condition: Callable[..., Tensor],
    step: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    limit: int,
) -> Sequence[Tensor]:
    """Trace `layers.while_loop`."""
    start = torch.tensor(limit), condition(*state), *state
    count, _, *state = _Marker.apply("Begin", *start)
    state = step(*state)
    return _Marker.apply("End", count, condition(*state), *state)[2:]


def map_chunks(function: ByRow, tensors: Sequence[Tensor], size: int, then: ByRow) -> Tensor:
    """Trace `layers.map_chunks`. Zeros fill up the last chunk, and there is at least one.

    `then` goes inside the loop too, so that the large results of `function` are never copied.
    """
    rows = tensors[0].shape[0]
    chunks: Any = torch.as_tensor(rows).clamp(min=1).add(size - 1) // size
    padded = [F.pad(x, [0, 0] * (x.ndim - 1) + [0, chunks * size - rows]) for x in tensors]
    count, going = _Marker.apply("Begin", chunks, torch.tensor(True))
    chosen = torch.arange(size) + size * count.minimum(chunks - 1)
    result = then(function(*(x[chosen] for x in padded)))
    stacked = _Marker.apply("End", count, going, result)[2]
    return _JoinSteps.apply(stacked, int(chunks))[:rows]


def nest_loops(graph: onnx.GraphProto) -> None:
    """Replace each pair of markers by a `Loop`. What no step changes stays outside of it."""
    types = {info.name: info.type for info in graph.value_info}
    nodes = list(graph.node)
    del graph.value_info[:]
    for end in [node for node in nodes if (node.domain, node.op_type) == (MARKER_DOMAIN, "End")]:
        begin = next(node for node in nodes if end.input[0] in node.output)
        changing, body, outside = set(begin.output), [], []
        for node in nodes:
            if node is not end and not changing.isdisjoint(node.input):
                changing.update(node.output)
                body.append(node)
            elif node is not begin:
                outside.append(_loop(begin, body, end, types) if node is end else node)
        nodes = outside
        # A runtime cannot tell the ranks of the final state, and needs them to choose its kernels.
        final = [name for name in end.output[2 : len(begin.output)] if name in types]
        graph.value_info.extend(helper.make_value_info(name, types[name]) for name in final)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _loop(
    begin: onnx.NodeProto,
    body: Sequence[onnx.NodeProto],
    end: onnx.NodeProto,
    types: dict[str, onnx.TypeProto],
) -> onnx.NodeProto:
    # A body's outputs must be its own, and all different. Other values are copied.
    unused, results, copies = {name for node in body for name in node.output}, [], []
    for source, target in zip(end.input[1:], end.output[1:], strict=True):
        results.append(source if source in unused else f"{target}/step")
        if source not in unused:
            copies.append(helper.make_node("Identity", [source], results[-1:]))
        unused.discard(source)
    count, going, *state = begin.output
    inputs = [
        helper.make_tensor_value_info(count, TensorProto.INT64, []),
        helper.make_tensor_value_info(going, TensorProto.BOOL, []),
        *(helper.make_value_info(name, types[name]) for name in state),
    ]
    kinds = (types.get(name, onnx.TypeProto()) for name in end.output[1:])
    outputs = [*map(helper.make_value_info, results, kinds)]
    step = helper.make_graph([*body, *copies], f"{end.name}/step", inputs, outputs)
    return helper.make_node("Loop", begin.input, end.output[2:], end.name, body=step)
