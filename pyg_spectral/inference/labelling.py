"""Predictions for users' files and folders."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pyg_spectral import io
from pyg_spectral.inference.predictor import Predictor
from pyg_spectral.inference.surveys import Answers, can_stream, streamed
from pyg_spectral.inference.timeline import timeline
from pyg_spectral.io import las
from pyg_spectral.io.decoded import decoding_once
from pyg_spectral.io.labels import check_field
from pyg_spectral.notices import warn
from pyg_spectral.progress import progress

Record = dict[str, Any]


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


@dataclass
class Labeller:
    """Runs a predictor on files, and with ``out`` writes their per-point labels."""

    predictor: Predictor
    out: Path | None
    overwrite: bool
    top: int
    options: dict[str, Any]
    read_options: dict[str, Any]
    # The arguments of a stream, to ask for each recording's actions.
    timeline: dict[str, Any] | None = None
    field: str | None = None
    keep: Sequence[int] | None = None  # By default, LAS's classes for noise.
    confidence: bool = False

    def __post_init__(self) -> None:
        if self.top < 1:
            raise ValueError(f"--top must be at least 1, got {self.top}")
        if self.out is None and (self.field or self.keep or self.confidence):
            raise ValueError("--field, --keep and --confidence say what to write, and need --out")
        check_field(self.field)
        self.read_options = self.predictor.read_options(**self.read_options)
        if self.timeline is not None:
            self.predictor.stream(**self.timeline)  # Refuses another kind of model at once.
        if self.out is not None and not (self.predictor.task.per_point and self.predictor.classes):
            warn(f"Nothing is written to {self.out}: the model labels no points")
            self.out = None

    def _is_one_video(self, files: list[Path]) -> bool:
        """Whether files are frames. If the first is itself a video, each is a sample."""
        try:
            first = io.read(files[0], **self.read_options)
        except (ValueError, OSError):
            return len(files) == 1 or self._is_one_video(files[1:4])
        return "time" not in first or not first.time.any()

    def _samples(self, path: Path) -> Iterator[Path]:
        """The files under a path or, for a model of videos, its folders of frames."""
        if not path.is_dir() or io.is_scene_folder(path):
            yield path
            return
        for folder in io.scan_folder(path, skip=[self.out] if self.out else []).walk():
            is_video = self.predictor.clip_length > 1 and folder.files
            yield from (
                [folder.path] if is_video and self._is_one_video(folder.files) else folder.files
            )

    def _answers(self, sample: Path, target: Path, stack: ExitStack) -> Answers:
        predictor, task = self.predictor, self.predictor.task
        up, category, votes = (self.options[name] for name in ("up", "category", "votes"))
        if can_stream(predictor, sample) and category is None and votes >= 0:
            # There is room beside the result, whereas the system's folder may lie in memory.
            folder = next(filter(Path.is_dir, target.absolute().parents)) if self.out else None
            if self.out:
                stack.enter_context(decoding_once(sample, folder))
            options = self.top, up, votes, self.confidence
            return streamed(predictor, sample, folder, *options, **self.read_options)
        result = predictor(io.read(sample, **self.read_options), **self.options)
        labels = task.point_labels(result) if self.out else None
        confidence = result.amax(dim=1) if self.confidence and self.out else None
        return Answers(task.describe(result, self.top), labels, confidence)

    def label(self, sample: Path, target: Path, inputs: set[Path]) -> Record:
        predictor, values = self.predictor, self.predictor.label_values
        if self.timeline is not None:
            actions, frames = timeline(predictor.stream(**self.timeline), sample, self.read_options)
            return {"frames": frames, "actions": [action._asdict() for action in actions]}
        if self.out:
            place = io.check_label_output(sample, target, overwrite=self.overwrite)
            # The writer guards a file's own source; this guards the other inputs and their frames.
            if {place.resolve(), place.parent.resolve()} & inputs:
                raise ValueError(
                    f"writing {place} would overwrite or change an input; choose another --out"
                )
            field = io.label_field(sample, values, self.field)
        with ExitStack() as stack:
            record, labels, confidence = self._answers(sample, target, stack)
            if self.out and labels is not None:
                is_survey = las.is_las(io.source_files(sample)[0])
                written = io.write_labels(
                    sample,
                    labels,
                    target,
                    label_values=values,
                    field=self.field,
                    keep=las.NOISE * is_survey if self.keep is None else self.keep,
                    confidence=confidence,
                    overwrite=self.overwrite,
                    **self.read_options,
                )
                record |= {"out": str(written), "field": field}
        return record

    def label_all(self, paths: Sequence[Path]) -> Iterator[Record]:
        """Yields a record for each sample under the paths. One that fails gets an ``"error"``."""
        found, names = [], []
        for path in paths:
            if not (samples := list(self._samples(path))):
                yield {"path": str(path), "error": f"{path}: the folder holds no point files"}
            found += samples
            names += [_name(sample, path) for sample in samples]
        inputs = {sample.resolve() for sample in found}
        jobs = list(zip(found, _targets(names, self.out or Path()), strict=True))
        shown = progress(jobs, "Labelling", unit="file", enabled=len(jobs) > 1)
        for sample, target in shown:
            try:
                record = self.label(sample, target, inputs)
            except (ValueError, OSError) as error:
                record = {
                    "error": str(error) if str(sample) in str(error) else f"{sample}: {error}"
                }
            shown.clear()
            yield {"path": str(sample)} | record
