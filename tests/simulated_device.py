"""A simulated accelerator that, like Apple's, has no float64 and cannot be read as an array."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")


class OnDevice(torch.Tensor):
    def __new__(cls, values):
        assert values.dtype != torch.float64, "float64 on the device"
        return cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=DEVICE
        )

    def __init__(self, values):
        self.host = values

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return Operators().__torch_dispatch__(operator, types, args, kwargs)


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        is_there = any(isinstance(x, OnDevice) for x in tree_leaves((args, kwargs)))
        if kwargs.get("device") is not None:
            is_there, kwargs["device"] = kwargs["device"] == DEVICE, "cpu"
        args, kwargs = tree_map_only(OnDevice, lambda x: x.host, (args, kwargs))
        result = operator(*args, **kwargs)
        return tree_map_only(torch.Tensor, OnDevice, result) if is_there else result


class Constructors(TorchFunctionMode):
    """``torch.tensor`` moves its values to a device without calling an operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return OnDevice(function(*args, **kwargs | {"device": "cpu"}))
        return function(*args, **kwargs)
