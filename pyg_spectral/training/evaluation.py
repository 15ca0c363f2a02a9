"""Scoring a checkpoint."""

from pathlib import Path
from typing import Any

import torch

from pyg_spectral.inference import Predictor, load
from pyg_spectral.inference.checkpoint import CARD, list_folds, locate
from pyg_spectral.tasks.base import Merges, Scores
from pyg_spectral.training.processes import main_first, own_device
from pyg_spectral.training.run_folder import RESULTS
from pyg_spectral.training.scoring import over_folds, score
from pyg_spectral.training.seen import samples_to_score


def evaluate(
    model: str | Path | Predictor,
    data: Any = None,
    split: str = "test",
    votes: int = 0,
    up: str | None = None,
    *,
    classes: Merges | None = None,
    device: str | torch.device | None = None,
) -> Scores:
    r"""Scores a checkpoint, a bundled model or the folds of a few-shot run.

    Samples that the model was trained on are left out, unless :obj:`split` is :obj:`"train"`.

    Args:
        model (str or Path or Predictor): As for :func:`load`, or its result.
        data (optional): A folder, a manifest, a data set or a list of
            :class:`~torch_geometric.data.Data`. By default the folder that was trained on.
        split (str): The split to score. A folder without splits is all test data.
            (default: :obj:`"test"`)
        votes (int): Average over so many seeded, augmented views. (default: :obj:`0`)
        up (str, optional): The axis that points up in the data, if they do not say.
        classes (dict, optional): Merges and renames the classes of both the model and the data,
            as in :obj:`{"seat": ["chair", "stool"]}`.
        device (str or torch.device, optional): Where to load a checkpoint; by default a GPU.

    Example:
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.training import evaluate
        >>> shapes = ProceduralShapes("test", size=8)
        >>> others = {"table": [name for name in shapes.classes if name != "chair"]}
        >>> evaluate("sm3d-modelnet40", shapes, classes=others)["samples"]
        8
    """
    if not isinstance(predictor := model, Predictor):
        folder = locate(predictor)
        if not (folder / CARD).is_file() and (folds := list_folds(folder)):
            if not (folder / RESULTS).is_file():
                raise ValueError(
                    f"{folder} has unfinished folds: repeat the command that trained it"
                )
            options: dict[str, Any] = {"classes": classes, "device": device}
            return over_folds([evaluate(fold, data, split, votes, up, **options) for fold in folds])
        predictor = load(folder, own_device(device))
    if data is None or isinstance(data, str | Path):
        predictor.read_options()  # Refuses files that would lack the caller's transforms.
    with main_first():
        samples, note = samples_to_score(predictor.card, data, split, predictor.pipeline)
    return score(predictor, samples, votes, up, classes) | note
