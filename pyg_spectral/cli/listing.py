"""The commands ``recipes`` and ``info``."""

import json
from typing import Annotated

from typer import Argument

from pyg_spectral import __version__
from pyg_spectral.cli import options


def recipes(
    recipe: Annotated[str | None, Argument()] = None, imports: options.Imports = None
) -> None:
    """List the bundled recipes, or show one's settings."""
    from pyg_spectral.training import list_recipes, load_recipe

    print(
        json.dumps(load_recipe(recipe).plain(), indent=2) if recipe else "\n".join(list_recipes())
    )


def info() -> None:
    """Show which kernel each operator uses, and why."""
    import torch

    from pyg_spectral.ops.backends import describe_backends

    threads = torch.get_num_threads()
    print(f"pyg-spectral {__version__}, torch {torch.__version__}, {threads} threads")
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        print(f"\nOn {device}:")
        for operator, backend, reason in describe_backends(torch.device(device)):
            print(f"  {operator:<22}{backend:<12}{reason}")
