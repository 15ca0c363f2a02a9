"""The options that several commands share."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pyg_spectral.axes import Up


def _import(names: list[str] | None) -> None:
    """Only what the user names here is imported, never what a checkpoint names."""
    for name in names or ():
        path = Path(name).expanduser()
        is_file = path.suffix == ".py"
        if is_file and not path.is_file():
            raise FileNotFoundError(f"--import {name}: no such file")
        # By its name, so that a loader's workers can import it too.
        sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
        try:
            module = importlib.import_module(path.stem if is_file else name)
        except ModuleNotFoundError as error:
            raise ValueError(f"--import {name}: {error}") from None
        if is_file and not path.samefile(module.__file__ or "."):
            raise ValueError(f"--import {name}: another module is called {path.stem}; rename it")


Model = Annotated[str, Argument(help="A checkpoint folder, or a bundled model's name.")]
Data = Annotated[
    str | None,
    Option(metavar="DIR", help="A folder or a manifest. [default: the recipe's or the run's]"),
]
Split = Annotated[str, Option(help="train, val, test or all.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
UpAxis = Annotated[Up | None, Option(help="The input's up axis.")]
Votes = Annotated[int, Option(help="Average over so many seeded, augmented views.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. [default: a GPU if any]")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Also replace files that were edited, or are not ours.")
]
Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="FILE",
        callback=_import,
        help="A Python file or module that registers your model or task.",
    ),
]
Intrinsics = Annotated[
    tuple[float, float, float, float] | None,
    Option(metavar="FX FY CX CY", help="The camera of depth frames, in pixels."),
]
DepthScale = Annotated[float | None, Option(help="The length of one unit of a depth frame.")]
Columns = Annotated[
    str | None, Option(help="The columns of a file that does not name them: x,y,z,intensity")
]


def read_options(columns: str | None, intrinsics: Any, depth_scale: float | None) -> dict[str, Any]:
    return {"columns": columns, "intrinsics": intrinsics, "depth_scale": depth_scale}
