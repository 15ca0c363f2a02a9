"""The command ``predict``."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pyg_spectral.cli import options


def _describe(record: dict[str, Any]) -> str:
    if "top" in record:
        text = ", ".join(f"{name} {share:.1%}" for name, share in record["top"].items())
        if "points" in record:
            text += f" of {record['points']:,} points"
            written = f" -> {record.get('out')}, field {record.get('field')}"
            text += written if "out" in record else " (--out DIR writes the labels)"
    elif "chamfer" in record:
        text = f"Chamfer distance {record['chamfer']:.5f}"
    else:
        text = ", ".join(f"{k} {x}" for k, x in record.items() if k != "path" and x is not None)
    return f"{record['path']}: {text}"


def predict(
    model: options.Model,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Files, and folders of files or of frames.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write per-point labels.")
    ] = None,
    overwrite: options.Overwrite = False,
    top: Annotated[int, Option(help="How many classes to print.")] = 3,
    category: Annotated[str | None, Option(help="The objects' category, for their parts.")] = None,
    as_json: options.Json = False,
    up: options.UpAxis = None,
    votes: options.Votes = 0,
    columns: options.Columns = None,
    intrinsics: options.Intrinsics = None,
    depth_scale: options.DepthScale = None,
    device: options.Device = None,
    imports: options.Imports = None,
) -> int:
    """Classify or label files."""
    from pyg_spectral.inference import load
    from pyg_spectral.inference.labelling import Labeller
    from pyg_spectral.inference.running import choose_device

    labeller = Labeller(
        load(model, choose_device(device)),
        out,
        overwrite,
        top,
        {"up": up, "category": category, "votes": votes},
        options.read_options(columns, intrinsics, depth_scale),
    )
    status = 0
    for record in labeller.label_all(paths):
        if "error" in record:
            print(f"error: {record['error']}", file=sys.stderr)
            status = 1
        else:
            print(json.dumps(record) if as_json else _describe(record), flush=True)
    return status
