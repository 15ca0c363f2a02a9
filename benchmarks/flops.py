"""Counts the matrix products that a call really does.

torch's ``FlopCounterMode`` hooks every module, which sends our layers down their unfused paths.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class _Counter(TorchDispatchMode):
    flop = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        out = op(*args, **kwargs)
        match op.name():
            case "mkldnn::_linear_pointwise" | "pyg_spectral::linear_max":
                x, weight, *_ = args
                self.flop += 2 * x.numel() * weight.size(0)
            case "pyg_spectral::attention":
                qkv, _, ptr = args
                self.flop += 4 * int(ptr.diff().square().sum()) * qkv.shape[2:].numel()
            case _ if formula := flop_registry.get(op.overloadpacket):
                self.flop += formula(*args, **kwargs, out_val=out)
        return out


def gigaflop(function: Callable[[], object]) -> float:
    """Two for each multiply-accumulate, without gradients."""
    with torch.no_grad(), _Counter() as counter:
        function()
    return counter.flop / 1e9
