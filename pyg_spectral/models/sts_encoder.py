"""The spectral blocks that both STS-Mixer models share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.nn import STSMixerBlock
from pyg_spectral.ops.batching import batch_to_ptr
from pyg_spectral.ops.capture import refuse_export, uncompiled, untransformed
from pyg_spectral.ops.clouds import Clouds, checked_clouds, to_host
from pyg_spectral.spectral.bands import band_split, check_cuts


class STSMixerEncoder(Model):
    r"""The core of *STS-Mixer: Spatio-Temporal-Spectral Mixer for 4D Point Cloud Video
    Understanding*: splits each frame's anchors into bands, and passes a copy of their features
    for each band through :class:`~pyg_spectral.nn.STSMixerBlock` layers.

    Args:
        channels (int): One band's width. (default: :obj:`128`)
        depth (int): The number of blocks. (default: :obj:`3`)
        heads (int, optional): By default as many as are 16 channels wide.
        k (int): Neighbours in the bands' graph. (default: :obj:`10`)
        cuts (Sequence[int]): Where the bands after the lowest start. (default: :obj:`(6, 10)`)
        bands (Sequence[int], optional): The bands to use, counted from the lowest; by default all.
        spectral (bool): If :obj:`False`, each branch sees the whole coordinates.
            (default: :obj:`True`)
        shared_attention (bool): Give all bands the same attention. (default: :obj:`False`)
        mix_bands (bool): Let the MLPs see all bands at once. (default: :obj:`True`)

    Shapes:
        - **input:** features :math:`(N, C)`, coordinates :math:`(N, 3)`, frame numbers
          :math:`(N)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, \textrm{bands} \cdot C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import STSMixerEncoder
        >>> pos, time = torch.rand(128, 3), torch.arange(128) // 32
        >>> STSMixerEncoder(16)(torch.randn(128, 16), pos, time).shape
        torch.Size([128, 48])
    """

    def __init__(
        self,
        channels: int = 128,
        depth: int = 3,
        heads: int | None = None,
        k: int = 10,
        cuts: Sequence[int] = (6, 10),
        bands: Sequence[int] | None = None,
        spectral: bool = True,
        shared_attention: bool = False,
        mix_bands: bool = True,
    ) -> None:
        super().__init__()
        check_counts(channels=channels, depth=depth, k=k)
        self.channels, self.k, self.cuts, self.spectral = channels, k, check_cuts(cuts), spectral
        self.bands = list(range(len(cuts) + 1) if bands is None else bands)
        if not self.bands or not set(self.bands) <= set(range(len(cuts) + 1)):
            raise ValueError(f"'bands' must name some of bands 0 to {len(cuts)}, got {bands}")
        self.out_channels = len(self.bands) * channels
        self.blocks = nn.ModuleList(
            STSMixerBlock(channels, len(self.bands), heads, shared_attention, mix_bands)
            for _ in range(depth)
        )
        self.num_features = self.head_hidden_size = self.out_channels
        self.head = self.new_classifier(0)

    def _split(self, pos: Tensor, batch: Tensor | None, time: Tensor) -> Tensor:
        return band_split(pos, batch, self.k, self.cuts, time)[:, self.bands]

    @uncompiled
    def _band_coordinates(
        self, pos: Tensor, time: Tensor, batch: Tensor | None
    ) -> tuple[Tensor, Clouds]:
        """Eigenvectors are found on the CPU, so all the work goes there and back in one trip."""
        refuse_export("the STS-Mixer models")
        if not self.spectral:
            return pos[:, None].expand(-1, len(self.bands), -1), checked_clouds(pos, batch)[1]
        points, videos, frames = to_host(pos, batch, time)
        pos_bands = untransformed(self._split, points, videos, frames).to(pos.device)
        if batch is None:
            return pos_bands, Clouds.whole(pos)
        host = batch_to_ptr(videos, points)
        ptr = torch.searchsorted(batch.contiguous(), torch.arange(len(host), device=batch.device))
        return pos_bands, Clouds(ptr, host, len(pos), None, batch)

    def forward_features(
        self, x: Tensor, pos: Tensor, time: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        pos_bands, clouds = self._band_coordinates(pos, time, batch)
        build: Any = getattr(self.blocks[0], "geometry", None)
        geometry = build and build(pos_bands, clouds)
        x = x.repeat(1, len(self.bands))
        for block in self.blocks:
            x = block(x, pos_bands, batch, geometry)
        return x

    def forward(self, x: Tensor, pos: Tensor, time: Tensor, batch: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, time, batch))
