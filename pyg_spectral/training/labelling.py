"""Predictions for users' files and folders."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import torch

from pyg_spectral import io
from pyg_spectral.training.predictor import Predictor

Record = dict[str, Any]


def _is_one_video(files: list[Path], read_options: dict[str, Any]) -> bool:
    """Whether files are frames. If the first is itself a video, each is a sample."""
    try:
        first = io.read(files[0], **read_options)
    except (ValueError, OSError):
        return len(files) == 1 or _is_one_video(files[1:4], read_options)
    return "time" not in first or not first.time.any()


def _samples(
    path: Path, videos: bool, out: Path | None, read_options: dict[str, Any]
) -> Iterator[Path]:
    """The files under a path or, for a model of videos, its folders of frames."""
    if not path.is_dir():
        yield path
        return
    entries = sorted(path.iterdir(), key=io.natural_key)
    files = [entry for entry in entries if io.is_point_file(entry)]
    yield from [path] if videos and files and _is_one_video(files, read_options) else files
    skipped = {out and out.resolve(), path.resolve(), *path.resolve().parents}  # Links may loop.
    for folder in filter(Path.is_dir, entries):
        if not folder.name.startswith((".", "__MACOSX")) and folder.resolve() not in skipped:
            yield from _samples(folder, videos, out, read_options)


def _targets(names: list[Path], out: Path) -> list[Path]:
    """Output paths without suffixes. Of names that would clash, the later ones get a number."""
    wanted, taken, targets = {str(name).casefold() for name in names}, set(), []
    for name in names:
        target, numbers = name, count(2)
        while (key := str(target).casefold()) in taken or (target != name and key in wanted):
            target = name.with_name(f"{name.name}_{next(numbers)}")
        taken.add(key)
        targets.append(out / target)
    return targets


def _name(sample: Path, given: Path) -> Path:
    """The place of a sample's output: as below the folder that was given."""
    if sample.is_dir():
        return Path(sample.resolve().name) if sample == given else sample.relative_to(given)
    return sample.relative_to(sample.parent if sample == given else given).parent / sample.stem


def _check_spares_inputs(target: Path, inputs: set[Path]) -> None:
    """The writer guards a file's own source; this guards the other inputs, and their frames."""
    for suffix in "", ".ply", ".las", ".laz":
        candidate = target.with_name(target.name + suffix)
        if {candidate.resolve(), candidate.parent.resolve()} & inputs:
            raise ValueError(
                f"writing {candidate} would overwrite or change an input; choose another --out"
            )


def label_files(
    predictor: Predictor,
    paths: Sequence[Path],
    out: Path | None,
    top: int,
    options: dict[str, Any],
    read_options: dict[str, Any],
) -> Iterator[Record]:
    """Yields a record for each sample under the paths. One that fails gets an ``"error"``."""
    videos, found, names = predictor.card.preprocessing.clip_length > 1, [], []
    if top < 1:
        raise ValueError(f"--top must be at least 1, got {top}")
    writes = out is not None and predictor.task == "segmentation"
    if out is not None and not writes:
        warnings.warn(f"Nothing is written to {out}: the model labels no points", stacklevel=2)
    for path in paths:
        if not (samples := list(_samples(path, videos, out, read_options))):
            yield {"path": str(path), "error": f"{path}: the folder holds no point files"}
        found += samples
        names += [_name(sample, path) for sample in samples]
    inputs = {sample.resolve() for sample in found}
    for sample, target in zip(found, _targets(names, out or Path()), strict=True):
        record: Record = {"path": str(sample)}
        try:
            if writes:
                _check_spares_inputs(target, inputs)
            result = predictor(sample, **options, **read_options)
            if predictor.task == "pretraining":
                yield record | {"label": None, "chamfer": float(result)}
                continue
            if predictor.task == "segmentation":
                classes = result.argmax(dim=1)[~result[:, 0].isnan()]
                result = classes.bincount(minlength=result.size(1)) / len(classes)
                record["points"] = len(classes)
                if writes:
                    labels = torch.tensor(predictor.label_values)[classes]
                    record["out"] = str(io.write_labels(sample, labels, target, **read_options))
            shares, best = result.topk(min(top, len(result)))
            ranked = {
                predictor.classes[i]: share
                for i, share in zip(best.tolist(), shares.tolist(), strict=True)
            }
            yield record | {"label": next(iter(ranked)), "top": ranked}
        except (ValueError, OSError) as error:
            yield record | {
                "error": str(error) if str(sample) in str(error) else f"{sample}: {error}"
            }


def describe(record: Record) -> str:
    if "chamfer" in record:
        return f"{record['path']}: Chamfer distance {record['chamfer']:.5f}"
    text = ", ".join(f"{name} {share:.1%}" for name, share in record["top"].items())
    if "points" in record:
        text += f" of {record['points']:,} points"
        text += f" -> {record['out']}" if "out" in record else " (--out DIR writes the labels)"
    return f"{record['path']}: {text}"
