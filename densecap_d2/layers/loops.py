"""Provides the loops whose length depends on the data, in a form that an exporter can replace."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

State = Sequence[Tensor]
ByRow = Callable[..., Tensor]  # a function that treats each row of its tensors alone

_STEPS_BETWEEN_CHECKS = 4


@wrap_torch_function(lambda condition, step, state, limit: state)
def while_loop(
    condition: Callable[..., Tensor], step: Callable[..., State], state: State, limit: int
) -> State:
    """Replace `state` by `step(*state)` while `condition(*state)` holds, at most `limit` times.

    All that one step hands to the next must be in `state`. A step after the condition has failed
    must do no harm, since a GPU is seldom asked for it.
    """
    for count in range(limit):
        if _should_check(state[0], count) and not condition(*state):
            break
        state = step(*state)
    return state


@wrap_torch_function(lambda function, tensors, size, then: tensors)
def map_chunks(function: ByRow, tensors: State, size: int, then: ByRow) -> Tensor:
    """Return `then(function(*tensors))`, where `function` takes `size` rows at a time."""
    chunks = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return then(torch.cat([function(*chunk) for chunk in chunks]))


def _should_check(tensor: Tensor, count: int) -> bool:
    """Return whether a loop on the tensor's device should look for its end after `count` steps.

    Looking makes a GPU wait, and cannot be compiled or captured in a CUDA graph.
    """
    if torch.compiler.is_compiling():
        return False
    if tensor.is_cpu:
        return True
    capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return not capturing and count % _STEPS_BETWEEN_CHECKS == _STEPS_BETWEEN_CHECKS - 1
