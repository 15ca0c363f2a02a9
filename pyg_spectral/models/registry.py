"""The classes that recipes and checkpoints may name. A name is looked up, never imported."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, NamedTuple, overload

from torch import nn


class Registered(NamedTuple):
    cls: type[nn.Module]
    task: str | None
    encoder: type[nn.Module] | None

    @property
    def is_ours(self) -> bool:
        return self.cls.__module__.startswith("pyg_spectral.")

    def defaults(self) -> dict[str, Any]:
        """Each argument's default, which is ``Parameter.empty`` for a required one."""
        return {
            name: parameter.default
            for cls in filter(None, (self.encoder, self.cls))
            for name, parameter in inspect.signature(cls).parameters.items()
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }


_MODELS: dict[str, Registered] = {}


@overload
def register_model[M: type[nn.Module]](
    cls: M, /, *, task: str | None = None, encoder: type[nn.Module] | None = None
) -> M: ...
@overload
def register_model[M: type[nn.Module]](
    *, task: str | None = None, encoder: type[nn.Module] | None = None
) -> Callable[[M], M]: ...
def register_model(
    cls: Any = None, /, *, task: str | None = None, encoder: type[nn.Module] | None = None
) -> Any:
    r"""A class decorator that lets recipes and checkpoints name a model by its class's name.

    A recipe's :obj:`model.*` are its arguments. Those called :obj:`num_classes`,
    :obj:`in_channels` and :obj:`num_categories` follow from the data. An instance remembers its
    arguments, so that :func:`~pyg_spectral.load` can build it again.

    Args:
        task (str, optional): What it is trained for, unless a recipe says. (default:
            :obj:`"classification"`)
        encoder (type, optional): The class to which it passes its :obj:`**kwargs`.

    Example:
        >>> import torch
        >>> from pyg_spectral.models import register_model
        >>> @register_model(task="segmentation")
        ... class Height(torch.nn.Module):
        ...     def __init__(self, num_classes):
        ...         super().__init__()
        ...         self.head = torch.nn.Linear(1, num_classes)
        ...     def forward(self, pos):
        ...         return self.head(pos[:, 1:2])
        >>> Height(3)(torch.rand(5, 3)).shape
        torch.Size([5, 3])
    """
    if cls is None:
        return partial(register_model, task=task, encoder=encoder)
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise ValueError(f"register_model takes a subclass of torch.nn.Module, not {cls!r}")
    if (taken := _MODELS.get(cls.__name__)) and taken.is_ours:
        raise ValueError(f"'{cls.__name__}' is one of pyg_spectral's models: rename the class")
    construct = cls.__init__

    @wraps(construct)
    def remembering(self: nn.Module, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        self.__dict__["_built_with"] = args, kwargs  # A subclass's own call comes last.

    cls.__init__ = remembering  # type: ignore[method-assign]
    _MODELS[cls.__name__] = Registered(cls, task, encoder)
    return cls


def find_model(name: str) -> Registered:
    if name not in _MODELS:
        raise ValueError(
            f"'{name}' is none of the registered models {', '.join(sorted(_MODELS))}. For your own "
            "class, import the module with its @register_model (--import FILE), or pass an "
            "instance as load(folder, model=...)."
        )
    return _MODELS[name]


def is_registered(name: str) -> bool:
    return name in _MODELS


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def complete_arguments(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the defaults, so that later changes to them cannot change a stored model."""
    defaults = {key: x for key, x in find_model(name).defaults().items() if _is_plain(x)}
    return json.loads(json.dumps(defaults | dict(arguments)))


def describe_model(model: nn.Module) -> dict[str, Any]:
    """The name and arguments that build a model again, or else a name that builds nothing."""
    cls = type(model)
    found = _MODELS.get(cls.__name__)
    if found and found.cls is cls and "_built_with" in vars(model):
        args, kwargs = vars(model)["_built_with"]
        names = list(inspect.signature(cls).parameters)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if "num_classes" in arguments:  # reset_classifier may have changed it.
            arguments["num_classes"] = getattr(model, "num_classes", arguments["num_classes"])
        if _is_plain(arguments) and set(names[: len(args)]) <= found.defaults().keys():
            return {"name": cls.__name__} | complete_arguments(cls.__name__, arguments)
    return {"name": f"{cls.__module__}.{cls.__qualname__}"}


def build_model(name: str, arguments: Mapping[str, Any]) -> nn.Module:
    found = find_model(name)
    defaults = found.defaults()
    try:
        for key, value in arguments.items():  # Any text is true, even "off".
            if isinstance(value, str) and isinstance(defaults.get(key), bool):
                raise ValueError(f"'{key}' must be true or false, not {value!r}")
        return found.cls(**arguments)
    except (TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise ValueError(f"{name}'s settings are not valid: {error}") from error
