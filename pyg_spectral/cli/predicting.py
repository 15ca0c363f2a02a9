"""The command ``predict``."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pyg_spectral.cli import options

_FIGURES = ".png", ".jpg", ".jpeg", ".pdf", ".svg"


def _describe(record: dict[str, Any]) -> str:
    if "actions" in record:
        line = "\n  {start:>7} to {end:<7} {confidence:>4.0%}  {label}"
        count = len(record["actions"])
        text = f"{count or 'no'} action{'s' * (count != 1)} in {record['frames']:,} frames"
        text += "".join(line.format(**action) for action in record["actions"])
    elif "top" in record:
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


def _check_figure(figure: Path, paths: list[Path], overwrite: bool) -> None:
    from pyg_spectral.io import check_output

    if figure.suffix.lower() not in _FIGURES:
        raise ValueError(f"{figure}: a figure's name must end in one of {' '.join(_FIGURES)}")
    check_output(figure, source=paths, overwrite=overwrite)


def _draw(records: list[dict[str, Any]], figure: Path, paths: list[Path], overwrite: bool) -> None:
    from pyg_spectral.analysis.timeline import draw_timelines
    from pyg_spectral.io import output_path

    with output_path(figure, source=paths, overwrite=overwrite) as path:
        draw_timelines(records).savefig(path, format=figure.suffix[1:].lower(), dpi=130)
    print(f"Wrote {figure}", file=sys.stderr)


def _classes(text: str) -> list[int]:
    try:
        return [] if text.lower() == "none" else list(map(int, text.replace(",", " ").split()))
    except ValueError:
        raise ValueError(
            f"--keep takes class numbers, such as 7,18, or none; not {text!r}"
        ) from None


def predict(
    model: options.Model,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Files, and folders of files or of frames.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write per-point labels.")
    ] = None,
    field: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The field for the labels. [default: classification, or label]"
        ),
    ] = None,
    keep: Annotated[
        str | None,
        Option(
            metavar="CLASSES",
            help="Classes that keep their points, such as 7,9,18, or none. [default: LAS's noise]",
        ),
    ] = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Also write each label's probability.")
    ] = False,
    overwrite: options.Overwrite = False,
    top: Annotated[int, Option(help="How many classes to print.")] = 3,
    category: Annotated[str | None, Option(help="The objects' category, for their parts.")] = None,
    timeline: Annotated[
        bool, Option("--timeline", help="List what happens when in each recording.")
    ] = False,
    pause: Annotated[
        int | None,
        Option(metavar="N", help="Idle frames that end an action; by default the model's."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FIGURE", help="Draw the timeline, as in timeline.png.")
    ] = None,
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

    if not timeline and (plot or pause is not None):
        raise ValueError("--plot and --pause need --timeline")
    if plot:
        _check_figure(plot, paths, overwrite)
    labeller = Labeller(
        load(model, choose_device(device)),
        out,
        overwrite,
        top,
        {"up": up, "category": category, "votes": votes},
        options.read_options(columns, intrinsics, depth_scale),
        {"up": up, "pause": pause, "votes": votes} if timeline else None,
        field,
        None if keep is None else _classes(keep),
        confidence,
    )
    status, drawn = 0, []
    for record in labeller.label_all(paths):
        if "error" in record:
            print(f"error: {record['error']}", file=sys.stderr)
            status = 1
        else:
            print(json.dumps(record) if as_json else _describe(record), flush=True)
            drawn += [record] if plot else []
    if plot and drawn:
        _draw(drawn, plot, paths, overwrite)
    return status
