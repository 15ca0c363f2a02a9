"""Labelling a LAS or LAZ file of any size. Points and labels wait in temporary files."""

from collections.abc import Iterator
from functools import partial, reduce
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
from pyg_spectral.progress import progress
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
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """For each block, the number of all points and its :func:`_answer`."""
    pipeline = predictor.pipeline
    assert pipeline is not None
    up = up or (pipeline.steps.up if predictor.card.fixed_up else None)
    prepare = Compose([*[ToMetres()] * pipeline.steps.metres, TurnUpright(up)])
    with TemporaryFile(dir=folder) as store:
        blocks, ranks, counts = pipeline.blocks(store), pipeline.ranks, np.zeros((), np.int64)
        with progress(None, "Reading", unit="point") as shown:
            for piece in pieces:
                blocks.add(prepare(piece))
                counts = counts + (ranks.count(piece) if ranks else 0)
                shown.update(len(piece.pos))
        rank = partial(ranks.within, counts=counts) if ranks else None
        for views in pipeline.block_views(blocks, votes, rank):
            yield blocks.count, *_answer(predictor, views)


def _answer(predictor: Predictor, views: Iterator[Data]) -> tuple[Tensor, Tensor, Tensor]:
    """A block's own points: their rows, their likeliest classes, and those probabilities."""
    # oneDNN would keep code for each block's own shapes, and memory would grow with the file.
    with torch.backends.mkldnn.flags(False, None, None, None):
        found = list(outputs(predictor.model, predictor.task, (View(0, v, v) for v in views)))
    block = found[0][0].data
    own = block.view_weight.nonzero()[:, 0]
    logits = reduce(torch.add, (output.index_select(0, own) for _, output in found)) / len(found)
    largest, best = logits.max(dim=1, keepdim=True)
    return block.n_id[own], best[:, 0], (logits - largest).exp_().sum(dim=1).reciprocal_()


def streamed(
    predictor: Predictor,
    path: Path,
    folder: Path | None,
    top: int,
    up: str | None,
    votes: int,
    with_confidence: bool,
    **read_options: Any,
) -> Answers:
    """The answers for the points of ``read(path)``, mapped from files in ``folder``."""
    values = np.array(predictor.label_values)
    values = values.astype(np.uint8) if 0 <= values.min() <= values.max() < 256 else values
    counts, pieces = torch.zeros(len(values), dtype=torch.long), read_pieces(path, **read_options)
    labels = confidence = None
    for count, rows, best, surest in _core_results(predictor, pieces, folder, up, votes):
        if labels is None:
            labels = _mapped(folder, values.dtype, count)
            confidence = _mapped(folder, "f4", count) if with_confidence else None
        labels[rows] = torch.from_numpy(values)[best]
        if confidence is not None:
            confidence[rows] = surest
        counts += best.bincount(minlength=len(values))
    return Answers(Segmentation(predictor.classes).describe_counts(counts, top), labels, confidence)


def _mapped(folder: Path | None, dtype: DTypeLike, count: int) -> Tensor:
    """A tensor in a nameless file, which lasts as long as it does."""
    with TemporaryFile(dir=folder) as file:
        # Written first: a full disk would kill a process that meets a hole in its mapping.
        file.writelines(repeat(bytes(2**20), count * np.dtype(dtype).itemsize // 2**20 + 1))
        file.flush()
        return torch.from_numpy(np.memmap(file, dtype, "r+", shape=count))
