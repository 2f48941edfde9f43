"""Imitates a GPU on a CPU: it takes a GPU's branches, and refuses the mixing that CUDA refuses."""

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Under the name "cuda", detectron2 and PyTorch would go on to ask the driver.
DEVICE = "mps"
_CLAIMS = {Tensor.device.__get__: torch.device(DEVICE), Tensor.is_cpu.__get__: False}


class DeviceMismatch(BaseException):
    """Is no `Exception`, so that code which goes on after a failure cannot hide it."""


class Moved(Tensor):
    """Lies in ordinary memory, and says that it is on the other device."""

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)


class MovedParameter(Moved, nn.Parameter):
    def __deepcopy__(self, memo):
        return _mark(nn.Parameter(self.detach().cpu(), self.requires_grad))


class OtherDevice(TorchFunctionMode):
    """While it is entered, tensors can be made on `DEVICE` and moved to it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (getattr(function, "__module__", None) or "").startswith("densecap_d2"):
            with self:  # Our loops pass for one operation, and their steps must be watched too.
                return function.__wrapped__(*args, **kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            return _call(function, args, dict(kwargs or {}))


def _call(function, args, kwargs):
    name = getattr(function, "__name__", "")
    if name == "__get__" and function in _CLAIMS and isinstance(args[0], Moved):
        return _CLAIMS[function]
    if name in ("device", "_parse_to", "_has_compatible_shallow_copy_type"):
        return function(*args, **kwargs)
    if function == Tensor.data.__set__:  # This is how a module moves its parameters.
        return function(_mark(args[0], isinstance(args[1], Moved)), args[1])
    if name in ("to", "cpu", "type_as"):
        return _transfer(name, function, args, kwargs)
    moved = any(isinstance(tensor, Moved) for tensor in _tensors([args, kwargs]))
    if kwargs.get("device") is not None:
        wanted = torch.device(kwargs["device"]).type == DEVICE
        if wanted and kwargs.get("generator"):
            raise DeviceMismatch(f"{name} draws on {DEVICE} with a CPU's generator")
        result = function(*args, **kwargs | ({"device": "cpu"} if wanted else {}))
        return _placed(result, args[0] if args else None, wanted)
    if name in ("copy_", "expand_as", "view_as") or not moved:
        return _mark(function(*args, **kwargs), isinstance(args[0], Moved) if moved else None)
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise DeviceMismatch(f"NumPy cannot read a tensor on {DEVICE}")
    if any(not isinstance(tensor, Moved) for tensor in _must_agree(name, args, kwargs)):
        raise DeviceMismatch(f"{name} is given tensors on cpu and on {DEVICE}")
    return _mark(function(*args, **kwargs), isinstance(args[0], Moved) if "item" in name else True)


def _must_agree(name, args, kwargs):
    """Return what must be on the device if any argument is. Most single numbers need not."""
    if name in ("__getitem__", "__setitem__"):
        target, index, *value = args
        indices = [t for t in _tensors(index) if t.ndim]
        if not isinstance(target, Moved):
            moved = [t for t in [*indices, *(value if indices else ())] if isinstance(t, Moved)]
            return [target] if moved else []
        return [t for t in _tensors(value) if t.ndim] if indices else []
    in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    given = _tensors([args, kwargs])
    return [t for t in given if t.ndim or name == "stack" or (in_place and t is args[0])]


def _transfer(name, function, args, kwargs):
    source, *others = args
    wanted = isinstance(source, Moved) and name != "cpu"

    def on_cpu(argument):
        nonlocal wanted
        if isinstance(argument, Tensor):
            wanted = isinstance(argument, Moved)
        elif isinstance(argument, str | torch.device):
            wanted = torch.device(argument).type == DEVICE
            return "cpu"
        return argument

    result = function(source, *map(on_cpu, others), **{k: on_cpu(v) for k, v in kwargs.items()})
    return _placed(result, source, wanted)


def _placed(result, source, moved):
    changes_place = result is source and isinstance(source, Moved) != moved
    return _mark(result.clone() if changes_place else result, moved)


def _mark(result, moved=True):
    for tensor in _tensors(result) if moved is not None else ():
        kinds = (
            (nn.Parameter, MovedParameter) if isinstance(tensor, nn.Parameter) else (Tensor, Moved)
        )
        tensor.__class__ = kinds[moved]
    return result


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)
