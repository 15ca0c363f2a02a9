"""The commands, joined."""

from typing import Annotated

import typer

from pyg_spectral import __version__
from pyg_spectral.cli import drawing, listing, predicting, training

# Typer wants an option repeated for each of its values. These take them in a row.
_LISTS = "--cuts", "--studies"

app = typer.Typer(
    help="Spectral learning on point clouds and videos.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(training.train)
app.command("eval")(training.evaluate)
app.command()(predicting.predict)
app.command()(drawing.spectrum)
app.command()(drawing.analyze)
app.command()(listing.recipes)
app.command()(listing.info)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _repeat_lists(words: list[str]) -> list[str]:
    repeated: list[str] = []
    for word in words:
        if len(repeated) > 1 and repeated[-2] in _LISTS and not word.startswith("-"):
            repeated.append(repeated[-2])
        repeated.append(word)
    return repeated


def run(words: list[str]) -> int:
    try:
        return app(_repeat_lists(words), prog_name="pyg-spectral", standalone_mode=False) or 0
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return error.exit_code
