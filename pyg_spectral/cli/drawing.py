"""The commands ``spectrum`` and ``analyze``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from pyg_spectral.cli import options

STUDIES = "layers", "maps", "masking", "tsne", "confusion", "curves", "segmentation"


def spectrum(
    path: Path,
    out: Annotated[Path, Option(metavar="FIGURE", help="Such as bands.png or bands.gif.")],
    overwrite: options.Overwrite = False,
    graph: Annotated[
        Literal["knn", "surface"],
        Option(help="Draw the neighbour graph's bands, or the surface's eigenfunctions."),
    ] = "knn",
    k: Annotated[int, Option(help="Neighbours in the graph.")] = 10,
    cuts: Annotated[
        list[int] | None, Option(metavar="N...", help="Where the bands start. [default: 6 10]")
    ] = None,
    up: options.UpAxis = None,
    columns: options.Columns = None,
    intrinsics: options.Intrinsics = None,
    depth_scale: options.DepthScale = None,
) -> None:
    """Draw a spectrum, with its bands or with a surface's eigenfunctions and signatures."""
    from pyg_spectral.analysis.spectrum import save_spectrum
    from pyg_spectral.io import check_output, read

    check_output(out, source=path, overwrite=overwrite)
    data = read(path, **options.read_options(columns, intrinsics, depth_scale))
    save_spectrum(data, out, k, cuts or (6, 10), up, graph=graph, source=path, overwrite=overwrite)
    print(f"Wrote {out}")


def analyze(
    model: options.Model,
    data: options.Data = None,
    split: options.Split = "test",
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("analysis"),
    overwrite: options.Overwrite = False,
    studies: Annotated[
        list[str] | None,
        Option(metavar="NAME...", help=f"Of {', '.join(STUDIES)}. [default: all that apply]"),
    ] = None,
    samples: Annotated[int, Option(help="The most samples to use.")] = 256,
    up: options.UpAxis = None,
    imports: options.Imports = None,
) -> None:
    """Draw what a model sees."""
    from pyg_spectral.analysis import report

    for path in report.analyze(model, data, out, studies, split, samples, up, overwrite=overwrite):
        print(f"Wrote {path}", flush=True)
