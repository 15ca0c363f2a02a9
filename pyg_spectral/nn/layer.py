"""What makes every layer an ordinary module: lazy widths, resets, and children that are called."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.modules import module as registry
from torch.nn.parameter import UninitializedParameter, is_lazy
from torch_geometric.nn.inits import reset

from pyg_spectral.ops.linear import is_ordinary

StoredShape = Callable[[str], tuple[int, ...]]


def is_plain(module: Any, *kinds: type) -> bool:
    """Whether calling a child does just what its class does, so that a kernel may stand in for it.

    Hooks, pruning, parametrisations, wrappers and subclasses all make it otherwise.
    """
    return (
        type(module) in kinds
        and "forward" not in module.__dict__
        and not (module._forward_pre_hooks or registry._global_forward_pre_hooks)
        and not (module._forward_hooks or registry._global_forward_hooks)
        and not (module._backward_pre_hooks or registry._global_backward_pre_hooks)
        and not (module._backward_hooks or registry._global_backward_hooks)
        and is_ordinary(module._parameters.get("weight"))
    )


def is_stock(module: nn.Module, method: str, owner: type) -> bool:
    """Whether neither a subclass nor the instance has replaced this method of ``owner``."""
    return getattr(type(module), method) is getattr(owner, method) and method not in vars(module)


def for_weights(x: Tensor, module: nn.Module) -> Tensor:
    """``x`` in the precision of a module's parameters, if it has any."""
    for parameter in module.parameters():
        if parameter.is_floating_point():
            return x.to(parameter.dtype)
    return x


class Layer(nn.Module):
    """The base of all layers. See :func:`lazy_widths` for those that are given as -1."""

    _deferred: tuple[Any, dict[str, Any]] | None = None

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        if self._deferred is None:
            for child in self.children():
                reset(child)
            self.reset_own_parameters()

    def reset_own_parameters(self) -> None:
        """Sets the parameters that belong to no child."""

    def settle_widths(self, **widths: int) -> None:
        """Makes the weights that waited for these widths."""
        if self._deferred is not None:
            _materialize(self, widths)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        waiting = {} if self._deferred is None else {"keep_vars": True}
        return super().state_dict(*args, **{**kwargs, **waiting})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if self._deferred is not None:
            stored = {key: value for key, value in state.items() if key.startswith(prefix)}
            shapes = {key: value.shape for key, value in stored.items() if not is_lazy(value)}
            widths = {
                name: read(lambda key: shapes.get(prefix + key, (0, 0)), self)
                for name, read in self._deferred[0].__init__.stored_widths.items()
            }
            if any(widths.values()) or (shapes and len(shapes) == len(stored)):
                self.settle_widths(**widths)
        super()._load_from_state_dict(state, prefix, *rest)


def lazy_widths[F: Callable](**stored: Callable[[StoredShape, Any], int]) -> Callable[[F], F]:
    """Lets a constructor take -1 for these widths, each with a function that reads it off the
    saved weights' shapes and the layer's other settings.

    The layer is built at a stand-in width, and its weights are emptied. They are filled in place
    from a twin of the true width, so an optimiser that already holds them keeps working.
    """

    def decorate(constructor: F) -> F:
        signature = inspect.signature(constructor)
        known = list(signature.parameters)[1:]

        @wraps(constructor)
        def build(self: Any, *args: Any, **kwargs: Any) -> None:
            signature.bind(self, *args, **kwargs)
            given = dict(zip(known, args, strict=False)) | kwargs
            waiting = [name for name in stored if given.get(name) == -1]
            constructor(self, **_with_widths(given, dict.fromkeys(waiting, _stand_in(given))))
            if not waiting:
                return
            owner = next(kind for kind in type(self).__mro__ if vars(kind).get("__init__") is build)
            self._deferred = owner, given
            for module in _own_modules(self, given).values():
                _empty(module)
            follow = ["in_channels", "out_channels"] if "channels" in waiting else []
            vars(self).update(dict.fromkeys(waiting + follow, -1))

        cast(Any, build).stored_widths = stored
        return cast(F, build)

    return decorate


def _stand_in(given: dict[str, Any]) -> int:
    return 12 * math.prod(max(1, given.get(divisor) or 1) for divisor in ("heads", "group_size"))


def _with_widths(given: dict[str, Any], widths: dict[str, int]) -> dict[str, Any]:
    return given | {name: width for name, width in widths.items() if given.get(name) == -1}


def _own_modules(layer: nn.Module, given: dict[str, Any]) -> dict[str, nn.Module]:
    """All but those that the caller made."""
    foreign = {part for x in given.values() if isinstance(x, nn.Module) for part in x.modules()}
    return {name: module for name, module in layer.named_modules() if module not in foreign}


def _empty(module: nn.Module) -> None:
    for name, value in list(module.named_parameters(recurse=False)):
        like: dict[str, Any] = {"device": value.device, "dtype": value.dtype}
        setattr(module, name, UninitializedParameter(**like))


@torch.compiler.disable
@torch.inference_mode(False)
@torch.no_grad()
def _materialize(layer: Any, widths: dict[str, int]) -> None:
    owner, given = layer._deferred
    with torch.random.fork_rng(devices=[]):
        stand_in = owner(**_with_widths(given, dict.fromkeys(widths, _stand_in(given))))
    twins = _own_modules(owner(**_with_widths(given, widths)), given)
    for path, before in _own_modules(stand_in, given).items():
        parent, _, child = path.rpartition(".")
        if path not in twins:  # A width of zero needs no weights.
            if parent in twins:
                setattr(layer.get_submodule(parent), child, None)
            continue
        module = layer.get_submodule(path)
        for name, value in vars(twins[path]).items():
            if isinstance(value, int | tuple | list) and (
                value != vars(before).get(name) or vars(module).get(name) == -1
            ):
                setattr(module, name, value)
        for name, value in twins[path].named_buffers(recurse=False):
            setattr(module, name, value.to(getattr(module, name)))
        for name, value in twins[path].named_parameters(recurse=False):
            own: Any = getattr(module, name, None)
            if is_lazy(own) and not is_lazy(value):
                own.materialize(value.shape)
                own.copy_(value)
    layer._deferred = None
