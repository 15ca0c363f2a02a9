"""What the transforms share: batches are taken apart, and each sample is handled alone."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform, Compose

from pyg_spectral.ops.batching import Frames, batch_to_ptr, check_points, ptr_to_batch
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.transforms.attributes import is_per_point, take

# Stands in for an attribute that belongs to a whole batch, to show whether it is left alone.
_SHARED = object()


def seeded(seed: int | None) -> torch.Generator | None:
    return None if seed is None else torch.Generator().manual_seed(seed)


def tie_breaker(data: Data) -> Tensor | None:
    """The features that tell coincident points apart, if there are any."""
    points, x = len(check_points(data.pos)), data.x
    return x if isinstance(x, Tensor) and is_per_point("x", x, points) else None


def frames_of(data: Data) -> Frames:
    """A sample's frames in canonical order, in which ties no longer depend on the input's order."""
    return canonical_frames(data.pos, None, tie_breaker(data), data.get("time"))


def frames_as_batch(frames: Frames) -> Tensor:
    return ptr_to_batch(frames.ptr, len(frames.order))


def frame_rows(frames: Frames) -> tuple[Tensor, ...]:
    return frames.order.split(frames.ptr.diff().tolist())


def _is_as_collated(batch: Data, key: str) -> bool:
    slices, value = getattr(batch, "_slice_dict", {}).get(key), batch[key]
    if isinstance(value, Tensor) and isinstance(slices, Tensor) and slices.dim() == 1:
        return value.dim() > 0 and value.size(batch.__cat_dim__(key, value) or 0) == slices[-1]
    return slices is not None


class PointTransform(BaseTransform):
    """Subclasses are data classes, which puts every setting in the repr that PyG's caches check."""

    @abstractmethod
    def transform(self, data: Data) -> Data:
        """Transforms a shallow copy of one cloud or video."""

    def split_links(self, batch: Data, ptr: Tensor) -> dict[str, Sequence[Tensor]]:
        """Each sample's part of the edges or faces that this transform reads from a batch."""
        return {}

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise ValueError(f"{type(self).__name__} takes a Data, got {type(data).__name__}")
        if isinstance(data, Batch) or data.get("batch") is not None:
            return self._transform_batch(data)
        return self.transform(data)

    def _transform_batch(self, batch: Data) -> Batch:
        keys = batch.keys()
        followed = [key for key in keys if f"{key}_batch" in keys and f"{key}_ptr" in keys]
        rebuilt = {"batch", "ptr", "num_nodes"}
        rebuilt |= {f"{key}_{end}" for key in followed for end in ("batch", "ptr")}
        # PyG's own separation loses whatever was set or resized after collation.
        whole = copy(batch)
        late = {k: batch.pop(k) for k in keys if k not in rebuilt and not _is_as_collated(batch, k)}
        samples = batch.to_data_list() if hasattr(batch, "_slice_dict") else None
        links: dict[str, Sequence[Tensor]] = {}
        if late or samples is None:
            rows = check_points(whole.pos) if "pos" in whole or batch.batch is None else batch.batch
            ptr = batch_to_ptr(batch.batch, rows, len(samples) if samples else None)
            members = torch.arange(len(rows)).split(ptr.diff().tolist())
            samples = samples or [
                Data(num_nodes=None if "pos" in whole else len(m)) for m in members
            ]
            links = self.split_links(whole, ptr)
            for key, value in late.items():
                per_point = is_per_point(key, value, len(rows))
                for i, sample in enumerate(samples):
                    unsplit = links[key][i] if key in links else _SHARED
                    sample[key] = take(value, members[i]) if per_point else unsplit
        samples = [self.transform(sample) for sample in samples]
        shared = [key for key in late if samples[0].get(key) is links.get(key, [_SHARED])[0]]
        out = Batch.from_data_list(samples, follow_batch=followed, exclude_keys=shared)
        for key in shared:
            out[key] = late[key]
        return out


class Chain(Compose):
    """A ``Compose`` of our transforms, which copies a sample once and not at every step."""

    def forward(self, data: Any) -> Any:
        if type(data) is not Data or data.batch is not None:
            return super().forward(data)
        for step in self.transforms:
            data = step.transform(data)
        return data
