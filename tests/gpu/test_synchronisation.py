"""Counts the points at which a forward pass on a GPU would wait for it, with no GPU.

The inputs and weights are marked as "on the device", and the mark follows them through every
call until a copy to the host. The operators take the routes that they take on CUDA. A call that
mixes marked and unmarked tensors, which CUDA would refuse, is an error.
"""

from unittest import mock

import pytest
import torch
from gpu.small_models import MODELS, inputs
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pyg_spectral.ops import backends, dispatch

READS = {"item", "tolist", "cpu", "equal", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_DATA = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select"}


def _waits(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):
        return any(getattr(x, "dtype", None) == torch.bool for x in tree_leaves(args[1]))
    if name == "repeat_interleave":
        return isinstance(args[-1], torch.Tensor) and "output_size" not in kwargs
    return name in READS | SIZED_BY_DATA


class Synchronisations(TorchFunctionMode):
    def __init__(self, tensors):
        super().__init__()
        self.count, self.on_device = 0, {id(x): x for x in tensors if x is not None}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        out, given = func(*args, **kwargs), tree_leaves((args, kwargs))
        if not any(id(x) in self.on_device for x in given):
            return out
        if name in ("to", "tensor") and id(args[0]) not in self.on_device:
            self.count += 1  # A blocking copy to the device.
            out = out.clone()
        else:
            self.count += _waits(name, args, kwargs)
            # Indices and scalars may stay on the host.
            tensors = [x for x in given if isinstance(x, torch.Tensor) and x.dim() > 0]
            tensors = tensors[:1] if name in ("__getitem__", "__setitem__") else tensors
            assert name != "numpy" and all(id(x) in self.on_device for x in tensors), name
        if name == "cpu":
            return out.clone()
        # Each read of `.device` gives a new object, so devices can carry the mark too.
        made = [x for x in tree_leaves(out) if isinstance(x, torch.Tensor | torch.device)]
        self.on_device.update({id(x): x for x in made})
        return out


def count(model, arguments):
    counter = Synchronisations([*arguments, *model.parameters(), *model.buffers()])
    # Numba's kernels stand in for Triton's; all other operators use their references.
    with (
        torch.no_grad(),
        dispatch.use_reference(),
        mock.patch.object(backends, "reference_only", return_value=False),
        counter,
    ):
        model(*arguments)
    return counter.count


def test_the_counter_sees_only_waits_for_the_device():
    x = torch.arange(4)
    with Synchronisations([x]) as counter:
        host = (x + 1).cpu()
        assert host.tolist() == [1, 2, 3, 4]
        assert x[x > 1].sum() == 5
        assert int(host.to(x.device).max()) == 4
        with pytest.raises(AssertionError, match="add"):
            x + host
    assert counter.count == 5


@pytest.mark.parametrize("name", MODELS)
def test_synchronisations_do_not_grow_with_clouds_or_frames(name):
    model = MODELS[name]().eval()
    few, *many = (count(model, inputs(name, *size)) for size in [(2, 3), (7, 3), (2, 9)])
    print(f"{name}: {few} synchronisations, then {many}")
    assert max(many) <= few <= (5 if "Classifier" in name else 10)
