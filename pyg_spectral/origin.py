"""The float64 offset of a cloud, which must not keep it from devices that have no float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_TORCH_SAVE_PROTOCOL = 2


class Origin(Tensor):
    """A float64 tensor that stays where it is when asked to move to one of Apple's GPUs.

    What is made from origins alone, such as a batch or a slice, is an origin too. All else is a
    plain tensor, and so is what ``torch.save`` writes, which thus loads safely without this class.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            out = func(*args, **(kwargs or {}))
            if type(out) is not Tensor or out.dtype != torch.float64:
                return out
            floats = [x for x in tree_leaves(args) if torch.is_tensor(x) and x.is_floating_point()]
            return out.as_subclass(cls) if all(isinstance(x, cls) for x in floats) else out

    def to(self, *args: Any, **kwargs: Any) -> Any:
        target = kwargs.get("device", args[0] if args else None)
        keeps_type = not any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values()))
        if keeps_type and isinstance(target, str | torch.device) and str(target).startswith("mps"):
            return self
        return super().to(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = self.as_subclass(Tensor)
        if protocol <= _TORCH_SAVE_PROTOCOL:
            return plain.__reduce_ex__(protocol)
        return as_origin, (plain,)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))


def as_origin(offset: Tensor) -> Tensor:
    return offset.double().as_subclass(Origin)
