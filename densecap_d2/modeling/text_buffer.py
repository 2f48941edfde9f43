"""Text in a tensor of bytes: tensors are all that `DefaultPredictor` takes from a checkpoint."""

import torch
from torch import Tensor


def text_buffer(size: int) -> Tensor:
    return torch.zeros(size, dtype=torch.uint8)


def write_text(buffer: Tensor, text: str) -> None:
    encoded = bytearray(text.encode().ljust(len(buffer), b"\0"))
    buffer.copy_(torch.frombuffer(encoded, dtype=torch.uint8))


def read_text(buffer: Tensor) -> str:
    return buffer.cpu().numpy().tobytes().rstrip(b"\0").decode()
