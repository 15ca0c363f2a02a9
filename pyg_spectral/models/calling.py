"""Calling any model on a batch."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import Sequential

# PyG gives None for these where a sample lacks them, and many layers take that.
_MAY_BE_NONE = {"x", "edge_index", "edge_weight", "edge_attr"}


def forward_parameters(forward: Any) -> Mapping[str, inspect.Parameter]:
    """A module's or a class's, looking through wrappers that pass on whatever they get."""
    if isinstance(forward, Sequential):  # It takes its inputs' names as text.
        kind = inspect.Parameter.KEYWORD_ONLY
        return {name: inspect.Parameter(name, kind) for name in forward.signature.param_dict}
    found = inspect.signature(forward.forward).parameters
    named = {
        name: parameter
        for name, parameter in found.items()
        if name != "self"
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    inner = next(forward.children(), None) if isinstance(forward, nn.Module) else None
    return named if named or inner is None else forward_parameters(inner)


def call_model(model: nn.Module, data: Data, through: Callable[..., Any] | None = None) -> Any:
    """Gives each parameter of ``forward`` the attribute of its name, and ``data`` the whole."""
    parameters, keys = forward_parameters(model), set(data.keys())
    if len(parameters) == 1 and parameters.keys().isdisjoint(
        keys - {"batch"} | {"pos", *_MAY_BE_NONE}
    ):
        return (through or model)(data)
    arguments, lacking = {}, []
    for name, parameter in parameters.items():
        if name == "data" or name in keys:
            arguments[name] = data if name == "data" else data[name]
        elif parameter.default is parameter.empty:
            if name not in _MAY_BE_NONE:
                raise ValueError(f"The model takes '{name}', which the data lack")
            arguments[name] = None
            lacking.append(name)
    try:
        return (through or model)(**arguments)
    except (TypeError, AttributeError, AssertionError, ValueError) as error:
        if not lacking or (isinstance(error, ValueError) and lacking == ["x"]):
            raise
        names = " and ".join(map(repr, lacking))
        raise ValueError(f"The model failed ({error}). The data lack its {names}.") from error


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
