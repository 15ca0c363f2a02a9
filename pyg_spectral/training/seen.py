"""Which samples a checkpoint has seen, and which may therefore be scored."""

from pathlib import Path
from typing import Any

from pyg_spectral.inference.card import Card
from pyg_spectral.inference.checkpoint import locate, read_card
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.tasks import Task
from pyg_spectral.tasks.base import Scores
from pyg_spectral.training.samples import Samples
from pyg_spectral.training.splits import Source


def seen_by(card: Card, root: str | Path | None = None) -> tuple[set[str], set[str]] | None:
    """The digests trained and validated on. Format 1 has them only while its data are at hand."""
    if card.seen is not None:
        return set(card.seen.trained_on.split()), set(card.seen.validated_on.split())
    for place in root, None:
        if source := Source.of_run(card).at(place).as_in_format_1(card.data_fingerprint):
            train, validation, _ = source.splits()
            return set(train.digests), set(validation.digests if validation else ())
    return None


def inherited(init_from: str | None, task: Task) -> set[str]:
    """What a fine-tuned model's start was trained on. Pre-training has seen no labels to leak."""
    if init_from is None:
        return set()
    card = read_card(locate(init_from))
    seen = seen_by(card) if card.classes or card.task == task.name else None
    return seen[0] if seen else set()


def samples_to_score(
    card: Card, data: Any, split: str, pipeline: Pipeline | None = None
) -> tuple[Samples, Scores]:
    """A split of a folder, or a data set, less what the run has seen; and a note on that."""
    is_a_place = data is None or isinstance(data, str | Path)
    seen = seen_by(card, data if is_a_place else None)
    trained, validated = seen or (set(), set())
    whole = None
    if is_a_place:
        source = Source.of_run(card).at(data)
        source = source.for_other_data() if data else source
        if card.format_version == 1:
            source = source.as_in_format_1(card.data_fingerprint) or source
        if split == "val" and source.settings.validation not in (0, "val"):
            return _held_out_part(source, validated)
        whole = source.whole_if_unsplit() if split == "test" else None
        if whole is not None and seen is None:
            raise ValueError(
                "This checkpoint of format 1 does not record what it was trained on, and its data "
                f"have moved or changed. If {source.settings.root} holds none of them, score it "
                "with --split all."
            )
        data = source.open(split) if whole is None else whole
    given = Samples(data, f"{split if split in ('train', 'val') else 'test'}_mask")
    given = given.repetitions(pipeline)
    if split == "train":
        count = len(given) - len(given.without(trained))
        return given, {"trained_on": count} if count else {}
    unseen = given.without(trained if whole is None else trained | validated)
    if len(given) and not len(unseen):
        raise ValueError(
            "Training has seen every one of these samples, so a score would mislead. Give other "
            "data, or ask for --split train."
        )
    is_expected = whole is not None or len(unseen) == len(given)
    return unseen, {} if is_expected else {"left_out": len(given) - len(unseen)}


def _held_out_part(source: Source, validated: set[str]) -> tuple[Samples, Scores]:
    """By content, since a share of a folder that has changed would be another share."""
    given = Samples(source.whole_if_unsplit() or source.open(source.settings.train_split))
    chosen = given.select(i for i, digest in enumerate(given.digests) if digest in validated)
    if not len(chosen):
        raise ValueError(f"{source.settings.root} holds none of the run's validation samples")
    return chosen, {}
