"""Running the studies on a checkpoint, and writing their figures and numbers."""

import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from pyg_spectral.analysis.confusion import class_confusion
from pyg_spectral.analysis.curves import training_curves
from pyg_spectral.analysis.embedding import MIN_SAMPLES, feature_tsne
from pyg_spectral.analysis.inputs import (
    label_fault,
    model_inputs,
    model_labels,
    spread_over_classes,
    up_axis,
)
from pyg_spectral.analysis.layers import layer_evolution
from pyg_spectral.analysis.maps import point_maps
from pyg_spectral.analysis.masking import masking_accuracy
from pyg_spectral.analysis.probes import default_layers
from pyg_spectral.analysis.segmentation import compare_segmentation
from pyg_spectral.arguments import check_counts
from pyg_spectral.inference import load
from pyg_spectral.inference.checkpoint import CARD, locate
from pyg_spectral.inference.running import choose_device
from pyg_spectral.io import check_output, output_path
from pyg_spectral.progress import progress
from pyg_spectral.tasks import Task
from pyg_spectral.training.run_folder import METRICS
from pyg_spectral.training.samples import Samples
from pyg_spectral.training.scoring import predictions
from pyg_spectral.training.seen import samples_to_score

logger = logging.getLogger(__name__)

_SEGMENTED_SAMPLES = 6
_Need = tuple[str, Callable[[Task], object]]
_ANY: _Need = "any model", lambda task: True
_CLASSES: _Need = "a model for classification or segmentation", lambda task: task.classes
_ONE_CLASS: _Need = "a model for classification", lambda task: task.classes and not task.per_point
_PER_POINT: _Need = "a model for segmentation", lambda task: task.classes and task.per_point
_NEEDS = {
    "layers": _ANY,
    "maps": _CLASSES,
    "masking": _ONE_CLASS,
    "tsne": _ONE_CLASS,
    "confusion": _CLASSES,
    "curves": _ANY,
    "segmentation": _PER_POINT,
}


@dataclass
class _Subject:
    """A checkpoint and its data, which are read only once a study needs them."""

    folder: Path
    data: str | Path | None
    split: str
    samples: int
    up: str | None

    def __post_init__(self) -> None:
        self.predictor = load(self.folder, choose_device(None))
        self.model, self.classes = self.predictor.model, self.predictor.classes

    @cached_property
    def dataset(self) -> Any:
        self.predictor.read_options()  # Refuses files that would lack the caller's transforms.
        unseen, _ = samples_to_score(self.predictor.card, self.data, self.split)
        return spread_over_classes(unseen.source[list(unseen.rows)], self.samples)

    @cached_property
    def inputs(self) -> list[Data]:
        return model_inputs(self.predictor, self.dataset, self.up)

    def obstacle(self, study: str) -> str | None:
        """Why the study does not apply."""
        kind, suits = _NEEDS[study]
        if not suits(self.predictor.task):
            return f"it needs {kind}, and this is for {self.predictor.task.name}"
        if study == "curves":
            log = self.folder / METRICS
            return None if log.is_file() and log.stat().st_size else "the model has no training log"
        root = str(self.predictor.card.recipe.get("data", {}).get("root") or "")
        has_own = root.startswith("procedural:") or (root and Path(root).expanduser().exists())
        if not (self.data or has_own):
            return "it needs data: give a folder with --data"
        if study == "tsne" and len(self.dataset) < MIN_SAMPLES:
            return f"it needs at least {MIN_SAMPLES} samples"
        return None if study in ("layers", "maps") else label_fault(self.predictor, self.dataset)

    def layers(self) -> Any:
        blocks = [name for name in default_layers(self.model) if name.startswith("encoder.")]
        return layer_evolution(
            {self.folder.resolve().name: self.model}, self.inputs, blocks or None
        )

    def maps(self) -> Any:
        return point_maps(self.model, self.inputs, self.classes)

    def masking(self) -> Any:
        return masking_accuracy(self.model, self.inputs)

    def tsne(self) -> Any:
        return feature_tsne(self.model, self.inputs, self.classes)

    def confusion(self) -> Any:
        task: Any = self.predictor.task.for_scoring(self.dataset)
        samples = Samples(self.dataset).repetitions(self.predictor.pipeline)
        pairs = predictions(self.predictor, samples, up=self.up)
        counts = task.confusion(task.measure(result, data) for data, result in pairs)
        return class_confusion(counts, self.classes, "points" if task.per_point else "samples")

    def curves(self) -> Any:
        return training_curves(self.folder)

    def segmentation(self) -> Any:
        samples, predicted = [], []
        first = Samples(self.dataset[:_SEGMENTED_SAMPLES])
        for data, found in predictions(self.predictor, first, up=self.up):
            y = model_labels(self.predictor, self.dataset, data)
            samples.append(Data(pos=data.pos, y=y, time=data.get("time")))
            predicted.append(found.argmax(dim=1))
        up = up_axis(self.predictor, self.dataset, self.up)
        return compare_segmentation(samples, predicted, self.classes, up)


def _plain(value: Any) -> Any:
    """The value in JSON's own types, which have no NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _choose(studies: Sequence[str] | None, obstacle: Callable[[str], str | None]) -> list[str]:
    obstacles = {study: obstacle(study) for study in studies or _NEEDS}
    chosen = [study for study, reason in obstacles.items() if reason is None]
    for study, reason in obstacles.items():
        if reason and (studies or not chosen):
            raise ValueError(f"The study '{study}' does not apply: {reason}")
        if reason:
            logger.info(f"Skipping {study}: {reason}")
    return chosen


def analyze(
    model: str | Path,
    data: str | Path | None = None,
    out: str | Path = "analysis",
    studies: Sequence[str] | None = None,
    split: str = "test",
    samples: int = 256,
    up: str | None = None,
    *,
    overwrite: bool = False,
) -> Iterator[Path]:
    r"""Writes ``STUDY.png`` and ``STUDY.json`` for each study, and yields each path once written.

    Args:
        model (str or Path): As for :func:`~pyg_spectral.load`.
        data (str or Path, optional): The data set's folder; by default the recipe's, if it exists.
        out (str or Path): The folder to write to. (default: :obj:`"analysis"`)
        studies (Sequence[str], optional): Some of :obj:`"layers"`, :obj:`"maps"`,
            :obj:`"masking"`, :obj:`"tsne"`, :obj:`"confusion"`, :obj:`"curves"` and
            :obj:`"segmentation"`. By default all that apply.
        split (str): The split to study. (default: :obj:`"test"`)
        samples (int): The size of a seeded subset, spread over the classes. (default: :obj:`256`)
        up (str, optional): The axis that points up; by default the data set's.
        overwrite (bool): Also replace files that were edited, or made for another model.
            (default: :obj:`False`)

    Example:
        >>> from pyg_spectral.analysis import analyze
        >>> paths = analyze("sm3d-modelnet40", "procedural:shapes", studies=["layers"], samples=2)
        >>> [path.name for path in paths]
        ['layers.png', 'layers.json']
    """
    check_counts(samples=samples)
    if unknown := [study for study in studies or () if study not in _NEEDS]:
        raise ValueError(f"'{unknown[0]}' is none of the studies {', '.join(_NEEDS)}")
    subject = _Subject(locate(model), data, split, samples, up)
    pictures = {name: Path(out) / f"{name}.png" for name in _choose(studies, subject.obstacle)}
    # The same model on the same data makes the same files again.
    rule: dict[str, Any] = {"source": [subject.folder / CARD], "overwrite": overwrite}
    rule["source"] += [data] if data and Path(data).exists() else []
    for picture in pictures.values():
        check_output(picture, **rule)
        check_output(picture.with_suffix(".json"), **rule)
    for study, picture in (shown := progress(pictures.items(), "Analysing", unit="study")):
        numbers = getattr(subject, study)()._asdict()
        with output_path(picture, **rule) as path:
            numbers.pop("figure").savefig(path, dpi=150)
        with output_path(picture.with_suffix(".json"), **rule) as path:
            path.write_text(json.dumps(_plain(numbers)) + "\n", encoding="utf-8")
        shown.clear()
        yield from (picture, picture.with_suffix(".json"))
