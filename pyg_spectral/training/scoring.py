"""Scoring a predictor on samples."""

from collections.abc import Iterator
from itertools import tee
from statistics import fmean, pstdev
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.datasets import FolderDataset
from pyg_spectral.inference import Predictor
from pyg_spectral.inference.card import Card
from pyg_spectral.progress import progress
from pyg_spectral.tasks.base import Merges, Scores
from pyg_spectral.training.processes import agreed, gather, place
from pyg_spectral.training.samples import Samples


def stated_up(card: Card, dataset: Any) -> str | None:
    """The data's up axis, if they or the run say."""
    if card.preprocessing is None:
        return None
    typed = (card.recipe.get("preprocess") or {}).get("up")
    if typed or (card.fixed_up and isinstance(dataset, FolderDataset)):
        return card.preprocessing.up
    return getattr(dataset, "up", None)


def predictions(
    predictor: Predictor, samples: Samples, votes: int = 0, up: str | None = None
) -> Iterator[tuple[Data, Tensor]]:
    """Each sample, with the predictor's result. A set that knows its axes is taken as it stands."""
    stated, (given, again) = stated_up(predictor.card, samples.source), tee(samples)
    posed, split = stated is not None, samples.parts is None
    results = predictor.predict_all(given, up or stated, votes=votes, posed=posed, split=split)
    return zip(again, results, strict=True)


def score(
    predictor: Predictor,
    samples: Samples,
    votes: int = 0,
    up: str | None = None,
    merges: Merges | None = None,
) -> Scores:
    """Scores every sample once. Among several processes, each takes whole samples."""
    if len(samples) == 0:
        raise ValueError("There are no samples to score")
    samples, steps = samples.repetitions(predictor.pipeline), predictor.card.preprocessing
    padded_to = 1 if steps and steps.keep_gaps else predictor.clip_length
    task, here = predictor.task.for_scoring(samples.source, merges, padded_to), place()
    indices = range(here.rank, len(samples), here.size)
    pairs = predictions(predictor, samples.select(indices), votes, up)
    shown = progress(pairs, "Scoring", len(indices), unit="sample", enabled=here.is_main)
    own = agreed(lambda: [task.measure(result, data) for data, result in shown])
    measures = dict(gather(list(zip(indices, own, strict=True))))
    scores = task.scores([measures[index] for index in range(len(samples))])
    scores |= {"samples": len(samples)}
    scores |= {"recordings": len(set(samples.rows))} if samples.parts else {}
    return scores | ({"votes": votes} if votes else {})


def over_folds(folds: list[Scores]) -> Scores:
    """The few-shot protocol's figures: the mean and the standard deviation over its folds."""
    accuracies = [fold["accuracy"] for fold in folds]
    summary: Scores = {"accuracy": fmean(accuracies), "accuracy_std": pstdev(accuracies)}
    return summary | {"folds": accuracies} | {k: v for k, v in folds[0].items() if k == "votes"}
