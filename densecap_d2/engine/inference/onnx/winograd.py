"""Computes a 3 x 3 convolution with about a fifth of the products (Lavin and Gray 2016).

ONNX Runtime has no such kernel, so it is written as matrix products. A tile of 7 x 7 cells and a
filter are each transformed, multiplied place by place, and transformed back to 5 x 5 results.
"""

from collections import Counter
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

# With fewer channels the transforms cost more than they save, and with more the filters do.
CHANNELS = range(128, 257)
_POINTS = (0, 1, -1, 2, -2, 0.5)  # The polynomials are evaluated here, and at infinity.
_TILE = len(_POINTS) + 1
_STEP = _TILE - 2


def _evaluation(terms: int) -> np.ndarray:
    """Return the matrix (tile, terms) from a polynomial's coefficients to its values."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_FILTER, _OF_TILE, _OF_RESULT = (
    torch.tensor(matrix.copy(), dtype=torch.float32)
    for matrix in (_evaluation(3), np.linalg.inv(_evaluation(_TILE)).T, _evaluation(_STEP).T)
)


def conv2d(
    maps: Tensor, weight: Tensor, bias: Tensor | None = None, *geometry: Any, **_: Any
) -> Any:
    """Return what `F.conv2d` does, or `NotImplemented` for a layer that this does not suit."""
    outputs, inputs, *kernel = map(int, weight.shape)
    is_plain = kernel == [3, 3] and geometry == ((1, 1), (1, 1), (1, 1), 1)
    if not (is_plain and inputs in CHANNELS and outputs in CHANNELS):
        return NotImplemented
    # With no reshape in between, ONNX Runtime would copy the maps once more to read their size.
    cells = maps.permute(0, 2, 3, 1).unflatten(3, (-1, inputs))
    count, height, width = cells.shape[:3]
    down, across = _tiles(height)[:, None, :, None], _tiles(width)[:, None]
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    cells = torch.cat([cells.reshape(count, -1, inputs), cells.new_zeros(count, 1, inputs)], dim=1)
    tiles = cells[:, torch.where(inside, down * width + across, height * width)]

    # A runtime transforms the filters once, when it opens the file.
    filters = _transform(_OF_FILTER, weight.permute(2, 3, 1, 0)[None], inputs, outputs)
    products = _transform(_OF_TILE, tiles, -1, inputs) @ filters
    results = _transform(_OF_RESULT, products, -1, outputs).reshape(count, -1, outputs)

    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    within = rows % _STEP * _STEP + columns % _STEP
    places = (within * down.shape[2] + rows // _STEP) * across.shape[2] + columns // _STEP
    return (results[:, places] if bias is None else results[:, places] + bias).permute(0, 3, 1, 2)


def rectify_before_transposing(graph: onnx.GraphProto) -> None:
    """Swap each transpose with a ReLU that alone reads it. The next convolution then absorbs it."""
    readers = Counter(name for node in graph.node for name in node.input)
    transposes = {node.output[0]: node for node in graph.node if node.op_type == "Transpose"}
    for node in graph.node:
        if node.op_type == "Relu" and node.input[0] in transposes and readers[node.input[0]] == 1:
            before = transposes[node.input[0]]
            before.op_type, node.op_type = node.op_type, before.op_type
            node.attribute.append(before.attribute.pop())


def _tiles(size: int) -> Tensor:
    """Return the cells (tile, tiles) that the tiles read along one axis, from -1 on."""
    return torch.arange(_TILE)[:, None] + torch.arange(0, size, _STEP) - 1


def _transform(matrix: Tensor, tiles: Tensor, rows: int, columns: int) -> Tensor:
    """Apply a matrix (m, n) along both sides of (B, n, n, ...). Return (B, m, m, rows, columns)."""
    count, (new, old) = tiles.shape[0], map(int, matrix.shape)
    half = matrix @ tiles.reshape(count, old, -1)
    return (matrix @ half.reshape(count, new, old, -1)).reshape(count, new, new, rows, columns)
