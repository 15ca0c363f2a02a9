"""Results that are stored on a sample, and reused for as long as they belong to its points."""

from abc import abstractmethod
from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import Frames
from pyg_spectral.transforms.base import frame_rows
from pyg_spectral.transforms.spectral import SpectralTransform


def _digest(settings: str, tensors: Sequence[Tensor]) -> int:
    digest = blake2b(settings.encode(), digest_size=8)
    for tensor in tensors:
        digest.update(
            tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        )
    return int.from_bytes(digest.digest(), signed=True)


class StoredSpectrum(SpectralTransform):
    """Stores a result with a digest of the settings, the graph's sources and the result, by frame.

    Whatever changes one of the three breaks the match, even a transform that knows nothing of it.
    """

    @property
    @abstractmethod
    def keys(self) -> tuple[str, ...]:
        """The per-point result, any others, then the digest."""

    @abstractmethod
    def compute(self, data: Data) -> Sequence[Tensor]:
        """The values of all keys but the digest."""

    def _digests(self, data: Data) -> Tensor:
        result, settings = data[self.keys[0]], repr(self)
        if links := self.links(data):
            settings += str(_digest("", list(links.values())))
        tensors = [result] if data.pos is None else [data.pos, result]
        frames = frame_rows(Frames.of(result, time=self.frame_numbers(data)))
        digests = [_digest(settings, [tensor[rows] for tensor in tensors]) for rows in frames]
        return torch.tensor(digests, device=result.device)

    def is_current(self, data: Data) -> bool:
        """Whether a sample holds this transform's result for its present points."""
        return (
            all(isinstance(data.get(key), Tensor) for key in self.keys)
            and len(data[self.keys[0]]) == self.count_points(data)
            and data[self.keys[-1]].tolist() == self._digests(data).tolist()
        )

    def transform(self, data: Data) -> Data:
        # A stored result would not carry the gradient.
        if getattr(data.pos, "requires_grad", False) or not self.is_current(data):
            for key, value in zip(self.keys[:-1], self.compute(data), strict=True):
                data[key] = value
            data[self.keys[-1]] = self._digests(data)
        return data
