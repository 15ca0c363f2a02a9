"""Running a model on a stream of views, as many at a time as fit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from pyg_spectral.models.calling import call_model, device_of, evaluating
from pyg_spectral.tasks import Task

POINTS_PER_CPU_BATCH, POINTS_PER_GPU_BATCH = 1 << 15, 1 << 18


class View(NamedTuple):
    sample: int
    whole: Data
    data: Data


def collate(samples: Sequence[Data]) -> Batch:
    """A batch of the attributes that all the samples have, as one file may lack colours."""
    keys = [set(data.keys()) for data in samples]
    return Batch.from_data_list(samples, exclude_keys=set.union(*keys) - set.intersection(*keys))


def choose_device(device: str | torch.device | None) -> torch.device:
    """By default CUDA if there is any: the CPU's kernels beat other devices' references."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=chosen)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"The device '{device}' cannot be used: {cause}") from None
    return chosen


def outputs(model: nn.Module, task: Task, views: Iterable[View]) -> Iterator[tuple[View, Tensor]]:
    """Each view with its output, in order. A batch that exhausts a GPU halves the later ones."""
    device = device_of(model)
    budget = POINTS_PER_CPU_BATCH if device.type == "cpu" else POINTS_PER_GPU_BATCH

    def run(queue: list[View]) -> list[Tensor]:
        nonlocal budget
        try:
            with torch.no_grad(), evaluating(model):
                batch = collate([view.data for view in queue]).to(device)
                return list(task.split(call_model(model, batch), batch))
        except torch.OutOfMemoryError:
            if len(queue) == 1:
                raise
        budget = min(budget, sum(view.data.num_nodes for view in queue) // 2)
        return run(queue[: len(queue) // 2]) + run(queue[len(queue) // 2 :])

    queue, points = [], 0
    for view in views:
        queue.append(view)
        if (points := points + view.data.num_nodes) >= budget:
            yield from zip(queue, run(queue), strict=True)
            queue, points = [], 0
    if queue:
        yield from zip(queue, run(queue), strict=True)
