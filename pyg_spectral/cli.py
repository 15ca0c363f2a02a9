"""The command line. Heavy packages are imported by the commands that need them."""

import argparse
import ctypes
import json
import logging
import os
import platform
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyg_spectral import __version__
from pyg_spectral.axes import UP_AXES

STUDIES = ("layers", "maps", "masking", "tsne", "confusion", "curves", "segmentation")


def _read_options(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "intrinsics": args.intrinsics and tuple(args.intrinsics),
        "depth_scale": args.depth_scale,
    }


def _train(args: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from pyg_spectral.training import load_recipe, train
    from pyg_spectral.training.evaluation import summarize
    from pyg_spectral.training.processes import accelerator

    with logging_redirect_tqdm([logging.getLogger("pyg_spectral")]):
        results = train(load_recipe(args.recipe, args.overrides), args.out, args.data)
    for split in "validation", "test":
        if split in results:
            accelerator().print(f"{split.capitalize()}: {summarize(results[split])}")
    accelerator().print(f"Trained for {results['seconds']:.0f} s. The model is in {args.out}")
    return 0


def _eval(args: argparse.Namespace) -> int:
    from pyg_spectral.training.evaluation import evaluate, summarize
    from pyg_spectral.training.processes import accelerator

    scores = evaluate(args.model, args.data, args.split, args.votes, args.up)
    accelerator().print(json.dumps(scores) if args.json else summarize(scores))
    return 0


def _predict(args: argparse.Namespace) -> int:
    import torch

    from pyg_spectral.training import load
    from pyg_spectral.training.labelling import describe, label_files

    predictor = load(args.model, "cuda" if torch.cuda.is_available() else "cpu")
    options = {"up": args.up, "category": args.category, "votes": args.votes}
    status = 0
    for record in label_files(
        predictor, args.paths, args.out, args.top, options, _read_options(args)
    ):
        if "error" in record:
            print(f"error: {record['error']}", file=sys.stderr)
            status = 1
        else:
            print(json.dumps(record) if args.json else describe(record), flush=True)
    return status


def _spectrum(args: argparse.Namespace) -> int:
    from pyg_spectral.analysis.spectrum import save_spectrum
    from pyg_spectral.io import read

    if args.out.exists() and args.path.exists() and args.out.samefile(args.path):
        raise ValueError(f"--out would overwrite the input {args.path}")
    data = read(args.path, **_read_options(args))
    print(f"Wrote {save_spectrum(data, args.out, k=args.k, cuts=args.cuts, up=args.up)}")
    return 0


def _analyze(args: argparse.Namespace) -> int:
    from pyg_spectral.analysis.report import analyze

    for path in analyze(
        args.model, args.data, args.out, args.studies, args.split, args.samples, args.up
    ):
        print(f"Wrote {path}", flush=True)
    return 0


def _recipes(args: argparse.Namespace) -> int:
    from pyg_spectral.training import list_recipes, load_recipe

    print(
        load_recipe(args.recipe).model_dump_json(indent=2)
        if args.recipe
        else "\n".join(list_recipes())
    )
    return 0


def _info(args: argparse.Namespace) -> int:
    import torch

    from pyg_spectral.ops.backends import describe_backends

    print(
        f"pyg-spectral {__version__}, torch {torch.__version__}, {torch.get_num_threads()} threads"
    )
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        print(f"\nOn {device}:")
        for operator, backend, reason in describe_backends(torch.device(device)):
            print(f"  {operator:<22}{backend:<12}{reason}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pyg-spectral", description="Spectral learning on point clouds and videos."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable, summary: str, *shared: str) -> Callable:
        sub = commands.add_parser(run.__name__[1:], help=summary, description=summary)
        sub.set_defaults(run=run)
        options: dict[str, dict[str, Any]] = {
            "model": {"help": "a checkpoint folder, sm3d-modelnet40 or sts-mixer-msr"},
            "--data": {
                "metavar": "DIR",
                "help": "the data set's folder (default: the recipe's or the run's)",
            },
            "--split": {"default": "test", "help": "train, val, test or all (default: test)"},
            "--json": {"action": "store_true", "help": "print JSON"},
            "--up": {"choices": UP_AXES, "help": "the input's up axis"},
            "--votes": {"type": int, "default": 0, "help": "average over seeded, augmented views"},
            "--intrinsics": {"type": float, "nargs": 4, "metavar": ("FX", "FY", "CX", "CY")},
            "--depth-scale": {"type": float, "help": "the length of one unit of a depth frame"},
        }
        for name in shared:
            sub.add_argument(name, **options[name])
        return sub.add_argument

    add = command(_train, "Train a model, or resume its run.", "--data")
    add("recipe", help="a bundled recipe's name, or a TOML file")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as train.epochs=10")
    add("--out", required=True, type=Path, metavar="DIR", help="the run's folder")
    scoring = "model", "--json", "--up", "--votes"
    command(_eval, "Score a model on a data set.", *scoring, "--data", "--split")
    depth = "--intrinsics", "--depth-scale"
    add = command(_predict, "Classify or label files.", *scoring, *depth)
    add("paths", nargs="+", type=Path, metavar="PATH", help="files, folders of files or of frames")
    add("--out", type=Path, metavar="DIR", help="where to write per-point labels")
    add("--top", type=int, default=3, help="how many classes to print (default: 3)")
    add("--category", help="the objects' category, for part segmentation")
    add = command(_spectrum, "Draw a cloud's or a video's spectrum and bands.", "--up", *depth)
    add("path", type=Path)
    add("--out", required=True, type=Path, metavar="FIGURE", help="such as bands.png or bands.gif")
    add("--k", type=int, default=10, help="neighbours in the graph (default: 10)")
    add(
        "--cuts", type=int, nargs="+", default=(6, 10), help="where the bands start (default: 6 10)"
    )
    add = command(_analyze, "Draw what a model sees.", "model", "--data", "--split", "--up")
    add("--out", type=Path, default=Path("analysis"), metavar="DIR", help="(default: analysis)")
    add("--studies", nargs="+", choices=STUDIES, help="(default: all that apply)")
    add("--samples", type=int, default=256, help="the most samples to use (default: 256)")
    command(_recipes, "List the bundled recipes, or show one's settings.")("recipe", nargs="?")
    command(_info, "Show which kernel each operator uses, and why.")
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    # argparse would take the axis in "--up -y" for an option.
    joined: list[str] = []
    for word in argv:
        joined.append(f"{joined.pop()}={word}" if joined[-1:] == ["--up"] else word)
    parser = _parser()
    args, rest = parser.parse_known_args(joined)
    # It also takes only one run of positional arguments, and these may follow the options.
    late = getattr(args, "overrides", getattr(args, "paths", None))
    if rest and (late is None or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    for word in rest:
        late.append(word if hasattr(args, "overrides") else Path(word))  # type: ignore[union-attr]
    return args


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back at once, and each step then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else argv)
    _keep_freed_memory()
    logger, handler = logging.getLogger("pyg_spectral"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning(f"warning: {message}")
            return args.run(args)
    except ModuleNotFoundError as error:
        message = f"this command needs {error.name}. Run: pip install 'pyg-spectral[all]'"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        message = str(error)
    except KeyboardInterrupt:
        print("Interrupted." + " The same command resumes." * (args.run is _train), file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
    print(f"error: {message}", file=sys.stderr)
    return 1
