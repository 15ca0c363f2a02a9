"""Results that are stored on a sample, and reused for as long as they belong to its points."""

from abc import abstractmethod
from collections.abc import Sequence
from hashlib import blake2b
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import Frames, check_points
from pyg_spectral.transforms.base import PointTransform, frame_rows


def _digest(settings: str, tensors: Sequence[Tensor]) -> int:
    digest = blake2b(settings.encode(), digest_size=8)
    for tensor in tensors:
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return int.from_bytes(digest.digest(), signed=True)


class StoredSpectrum(PointTransform):
    """Stores a result with a digest of the settings, the points and the result, frame by frame.

    Whatever changes one of the three breaks the match, even a transform that knows nothing of it.
    """

    keys: ClassVar[tuple[str, ...]]  # The per-point result, any per-frame ones, then the digest.

    @abstractmethod
    def compute(self, data: Data) -> Sequence[Tensor]:
        """The values of all keys but the digest."""

    def _digests(self, data: Data) -> Tensor:
        frames = frame_rows(Frames.of(data.pos, time=data.get("time")))
        tensors = data.pos, data[self.keys[0]]
        digests = [_digest(repr(self), [tensor[rows] for tensor in tensors]) for rows in frames]
        return torch.tensor(digests, device=data.pos.device)

    def is_current(self, data: Data) -> bool:
        """Whether a sample holds this transform's result for its present points."""
        return (
            all(isinstance(data.get(key), Tensor) for key in self.keys)
            and len(data[self.keys[0]]) == len(data.pos)
            and data[self.keys[-1]].tolist() == self._digests(data).tolist()
        )

    def transform(self, data: Data) -> Data:
        # A stored result would not carry the gradient.
        if check_points(data.pos).requires_grad or not self.is_current(data):
            for key, value in zip(self.keys[:-1], self.compute(data), strict=True):
                data[key] = value
            data[self.keys[-1]] = self._digests(data)
        return data
