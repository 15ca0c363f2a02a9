"""Labelling a LAS or LAZ file of any size. Points and labels wait in temporary files."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from pyg_spectral.inference.predictor import Predictor
from pyg_spectral.inference.running import View, outputs
from pyg_spectral.io.las import is_las
from pyg_spectral.io.reader import read_pieces
from pyg_spectral.tasks import Segmentation
from pyg_spectral.transforms import ToMetres, TurnUpright


class Answers(NamedTuple):
    """What ``predict`` reports about a sample, and each point's label and its probability."""

    record: dict[str, Any]
    labels: Tensor | None
    confidence: Tensor | None


def can_stream(predictor: Predictor, path: Path) -> bool:
    """Whether the file comes in pieces, and the model needs nothing of it as a whole."""
    steps, card = predictor.card.preprocessing, predictor.card
    if not (steps and steps.cell_size and is_las(path) and type(predictor.task) is Segmentation):
        return False
    return not ("extent" in steps.features or card.categories or predictor.own_transform)


def _core_results(
    predictor: Predictor, pieces: Iterator[Data], folder: Path | None, up: str | None, votes: int
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The number of all points, and for each block its own points' rows and probabilities."""
    pipeline, task = predictor.pipeline, predictor.task
    assert pipeline is not None
    up = up or (pipeline.steps.up if predictor.card.fixed_up else None)
    prepare = Compose([*[ToMetres()] * pipeline.steps.metres, TurnUpright(up)])
    with TemporaryFile(dir=folder) as store:
        blocks, ranks, counts = pipeline.blocks(store), pipeline.ranks, np.zeros((), np.int64)
        for piece in pieces:
            blocks.add(prepare(piece))
            counts = counts + (ranks.count(piece) if ranks else 0)
        rank = partial(ranks.within, counts=counts) if ranks else None
        for views in pipeline.block_views(blocks, votes, rank):
            found = list(outputs(predictor.model, task, (View(0, view, view) for view in views)))
            block = found[0][0].data
            own = block.view_weight.nonzero()[:, 0]
            core = Data(n_id=torch.arange(len(own)), num_nodes=len(own))
            parts = zip(repeat(core), (output.index_select(0, own) for _, output in found))
            yield blocks.count, block.n_id[own], task.merge(core, parts, votes > 0)


def streamed(
    predictor: Predictor,
    path: Path,
    folder: Path | None,
    top: int,
    up: str | None,
    votes: int,
    **read_options: Any,
) -> Answers:
    """The answers for the points of ``read(path)``, mapped from files in ``folder``."""
    values = np.array(predictor.label_values)
    values = values.astype(np.uint8) if 0 <= values.min() <= values.max() < 256 else values
    counts, pieces = torch.zeros(len(values), dtype=torch.long), read_pieces(path, **read_options)
    labels = confidence = None
    for count, rows, result in _core_results(predictor, pieces, folder, up, votes):
        if labels is None or confidence is None:
            labels, confidence = (_mapped(folder, kind, count) for kind in (values.dtype, "f4"))
        surest, best = result.max(dim=1)
        labels[rows], confidence[rows] = torch.from_numpy(values)[best], surest
        counts += best.bincount(minlength=len(values))
    return Answers(Segmentation(predictor.classes).describe_counts(counts, top), labels, confidence)


def _mapped(folder: Path | None, dtype: DTypeLike, count: int) -> Tensor:
    """A tensor in a nameless file, which lasts as long as it does."""
    with TemporaryFile(dir=folder) as file:
        # Written first: a full disk would kill a process that meets a hole in its mapping.
        file.writelines(repeat(bytes(2**20), count * np.dtype(dtype).itemsize // 2**20 + 1))
        file.flush()
        return torch.from_numpy(np.memmap(file, dtype, "r+", shape=count))
