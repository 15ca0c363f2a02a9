"""Watching a model's layers through hooks, without leaving a trace on it."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MessagePassing

from pyg_spectral.models.calling import call_model, device_of, evaluating
from pyg_spectral.nn import SM3DBlock, STSMixerBlock

_POINTS_PER_BATCH = 1 << 14


class Nodes(NamedTuple):
    """A layer's features :math:`(M, C)`, with each row's position, sample and, in videos, frame."""

    x: Tensor
    pos: Tensor
    batch: Tensor | None
    time: Tensor | None


class Call(NamedTuple):
    arguments: dict[str, Any]
    output: Any


class Trace(NamedTuple):
    """One forward pass: the last call of each watched layer, and of the modules around it."""

    model: nn.Module
    data: Data
    output: Any
    calls: dict[str, Call]

    def call(self, layer: str) -> Call:
        if layer not in self.calls:
            raise ValueError(f"The model never calls its layer '{layer}'")
        return self.calls[layer]

    def nodes(self, layer: str, values: Tensor | None = None) -> Nodes:
        """Places the layer's output, or ``values`` of the same shape, on its points."""
        arguments, output = self.call(layer)
        x = output if values is None else values
        if isinstance(self.model.get_submodule(layer), SM3DBlock):
            centres = arguments["centres"]
            clouds, patches, _ = centres.shape
            batch = torch.arange(clouds, device=x.device).repeat_interleave(patches)
            return Nodes(x[:, -patches:].flatten(0, 1), centres.flatten(0, 1), batch, None)
        if not isinstance(x, Tensor) or x.dim() != 2:
            raise ValueError(f"Layer '{layer}' does not return node features [N, C]")
        is_batch = self.data.batch is not None and bool(self.data.batch.any())
        # A model may pool or reorder its points, so the closest call that names them is trusted.
        around = [self.calls[name].arguments for name in _lineage(layer) if name in self.calls]
        moved = [given for given in around if given.get("pos") is not self.data.pos]
        for given in *moved, self.data:
            pos, own = given.get("pos"), given.get("batch")
            if isinstance(pos, Tensor) and len(pos) == len(x) and (own is not None or not is_batch):
                return Nodes(x, pos, own, given.get("time"))
        raise ValueError(
            f"The positions of the {len(x)} nodes of layer '{layer}' are unknown: it, or a module "
            "around it, must take them as 'pos' and 'batch'"
        )


def _lineage(layer: str) -> list[str]:
    """The layer's name, then those of the modules that hold it."""
    return [layer.rsplit(".", cut)[0] for cut in range(layer.count(".") + 1)]


def layers_of(model: nn.Module, kind: Any) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, kind)]


def default_layers(model: nn.Module) -> list[str]:
    """The names of the SM3D and STS-Mixer blocks or, without any, of the message-passing layers."""
    layers = layers_of(model, SM3DBlock | STSMixerBlock) or layers_of(model, MessagePassing)
    if not layers:
        raise ValueError("The model has no blocks or message-passing layers; name those to probe")
    return layers


def batches(samples: Sequence[Data]) -> Iterator[Batch]:
    if len(samples) == 0:
        raise ValueError("There are no samples")
    size = max(1, _POINTS_PER_BATCH // max(1, samples[0].num_nodes))
    for start in range(0, len(samples), size):
        yield Batch.from_data_list(list(samples[start : start + size]))


def trace(model: nn.Module, data: Data, layers: Sequence[str], gradients: bool = False) -> Trace:
    """Runs the model in evaluation mode. With ``gradients``, the layers' outputs can get them."""
    modules, calls = dict(model.named_modules()), {}
    if unknown := [layer for layer in layers if layer not in modules]:
        raise ValueError(f"The model has no layer '{unknown[0]}'; see model.named_modules()")

    def record(name: str, module: nn.Module, args: tuple, kwargs: dict, output: Any) -> Any:
        arguments = inspect.signature(module.forward).bind(*args, **kwargs).arguments
        is_watched = name in layers and isinstance(output, Tensor)
        if is_watched and gradients and not output.requires_grad:  # A frozen model.
            output = output.detach().requires_grad_()
        calls[name] = Call(arguments, output)
        # The model goes on with a copy, which an in-place activation is free to overwrite.
        return output.clone() if is_watched else None

    data = data if isinstance(data, Batch) or "batch" in data else Batch.from_data_list([data])
    # Both moving the data and some models' forward passes change it in place.
    data = data.clone().to(device_of(model))
    with ExitStack() as hooks, evaluating(model), torch.set_grad_enabled(gradients):
        for name in {name for layer in layers for name in _lineage(layer)}:
            hook = partial(record, name)
            hooks.enter_context(modules[name].register_forward_hook(hook, with_kwargs=True))
        return Trace(model, data, call_model(model, data), calls)


def probe(model: nn.Module, data: Data, layers: Sequence[str] | None = None) -> dict[str, Nodes]:
    r"""The node features that each layer returns, with the points that they belong to.

    The model runs once, in evaluation mode, and keeps its modes, gradients and hooks as they were.
    An SM3D block's class token is left out. Of a layer that runs twice, the last call counts.

    Args:
        model (torch.nn.Module): Its :obj:`forward` takes either the data, or attributes of the
            data by their names, such as :obj:`(x, edge_index, pos, batch)`.
        data (Data): A sample or a batch, with :obj:`pos`.
        layers (Sequence[str], optional): Names from :obj:`model.named_modules()`. By default the
            SM3D and STS-Mixer blocks or, without any, the message-passing layers.

    Example:
        >>> from pyg_spectral.analysis import probe
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(8, channels=16, depth=2, num_patches=12, patch_size=4)
        >>> samples = list(ProceduralShapes(size=1, num_points=64))
        >>> probe(model, samples[0])["encoder.blocks.1"].x.shape
        torch.Size([12, 16])
    """
    layers = layers or default_layers(model)
    traced = trace(model, data, layers)
    return {layer: traced.nodes(layer) for layer in layers}
