"""A run's output folder: a checkpoint, with the state to resume from and the logs."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from pyg_spectral.inference.card import Card
from pyg_spectral.inference.checkpoint import (
    CARD,
    WEIGHTS,
    list_folds,
    read_card,
    read_tensors,
    write_card,
    write_tensors,
    write_text,
)
from pyg_spectral.training.settings import Settings

STATE, METRICS, RESULTS = "state.safetensors", "metrics.jsonl", "results.json"
_NOTES = "step", "history", "loss_sum", "seconds"


@dataclass
class State:
    """All that a resumed run needs. ``best`` holds the weights that validation has chosen."""

    step: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    loss_sum: float = 0.0
    seconds: float = 0.0
    per_class: dict[str, Any] | None = None  # The kept epoch's, which the history leaves out.

    def validations(self) -> list[dict[str, Any]]:
        return [row["validation"] for row in self.history if "validation" in row]


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    if folder.is_file():
        raise ValueError(f"{folder} is a file, and a run needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another process is training in {folder}") from None
    with lock:
        yield


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Cannot write to {folder}: {error.strerror}. "
            "The last checkpoint is whole, and the same command resumes."
        ) from error


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def stored_card(folder: Path, settings: Settings) -> Card | None:
    """The card of the run that these settings began in the folder. Any other run is refused."""
    if not (folder / CARD).exists():
        files = (folder / name for name in (WEIGHTS, STATE, METRICS, RESULTS))
        if taken := [*list_folds(folder), *filter(Path.exists, files)]:
            raise ValueError(
                f"{folder} holds the {taken[0].name} of another run. Use a new folder."
            )
        return None
    card = read_card(folder)
    try:  # Parsing fills in the settings that are newer than the run.
        before = _flat(type(settings).parse(card.recipe, folder).plain())
    except ValueError:
        before = _flat(card.recipe)
    now = _flat(settings.plain())
    if settings.train.precision == "auto":  # A run keeps the precision that it began with.
        now["train.precision"] = before.get("train.precision")
    changes = [
        f"{key} was {before.get(key)!r} and is {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(("runtime.", "data.root"))
    ]
    if changes:
        raise ValueError(
            f"{folder} holds a run of another recipe: {'; '.join(changes[:3])}. Use a new folder, "
            "or give this one as the recipe to go on with its run."
        )
    return card


def read_state(folder: Path) -> State:
    if (folder / STATE).exists():
        return _read_state(folder / STATE)
    if (folder / WEIGHTS).exists():
        raise ValueError(f"{folder} holds a model but no {STATE} to resume from. Use a new folder.")
    return State()


def _read_state(path: Path) -> State:
    tensors, notes = read_tensors(path)
    try:
        state = State(**{key: notes[key] for key in _NOTES}, per_class=notes.get("per_class"))
        for key, tensor in tensors.items():
            kind, name = key.split("/", 1)
            if kind.isdigit():
                state.optimizer.setdefault(int(kind), {})[name] = tensor
            else:
                getattr(state, kind)[name] = tensor
    except (TypeError, KeyError, ValueError, AttributeError):
        raise ValueError(f"{path} is damaged, or is not a run's state") from None
    return state


def save(folder: Path, card: Card, state: State, new_epochs: int) -> None:
    """Each file is replaced whole, and the later ones can be made again from the state."""
    groups = {
        "weights": state.weights,
        "best": state.best,
        **{str(i): x for i, x in state.optimizer.items()},
    }
    tensors = {f"{kind}/{name}": x for kind, group in groups.items() for name, x in group.items()}
    notes = {key: getattr(state, key) for key in (*_NOTES, "per_class")}
    with _writing(folder):
        if not (folder / CARD).exists():
            write_card(folder, card)
        write_tensors(folder / STATE, tensors, notes)
        write_tensors(folder / WEIGHTS, state.best or state.weights)
        write_text(folder / METRICS, "".join(json.dumps(row) + "\n" for row in state.history))
        _log_to_tensorboard(folder, state.history, len(state.history) - new_epochs)


def read_results(folder: Path) -> dict[str, Any] | None:
    """A finished run's results. Damaged ones are scored again."""
    try:
        results = json.loads((folder / RESULTS).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    return results if isinstance(results, dict) and "seconds" in results else None


def write_results(folder: Path, results: dict[str, Any]) -> None:
    with _writing(folder):
        write_text(folder / RESULTS, json.dumps(results, indent=2) + "\n")


def _log_to_tensorboard(folder: Path, rows: list[dict[str, Any]], logged: int) -> None:
    """Appends epochs' figures, or starts over so that a resumed run has no gaps or repeats.

    TensorBoard's own writer works in a thread, where a full disk would go unseen.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    (folder / "tensorboard").mkdir(exist_ok=True)
    with (folder / "tensorboard" / "events.out.tfevents.0").open("ab" if logged else "wb") as file:
        for row in rows[logged:]:
            values = [
                {"tag": tag, "simple_value": x}
                for tag, x in _flat(row).items()
                if isinstance(x, float)
            ]
            event = Event(wall_time=time.time(), step=row["epoch"], summary={"value": values})
            RecordWriter(file).write(event.SerializeToString())
