"""STS-Mixer for action recognition."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.models.sts_encoder import STSMixerEncoder
from pyg_spectral.models.video import canonical_videos, downsample
from pyg_spectral.nn import Linear, P4DConv
from pyg_spectral.ops.batching import ptr_to_batch
from pyg_spectral.ops.segment import segment_max


class STSMixerClassifier(Model):
    r"""Classifies videos with a :class:`~pyg_spectral.nn.P4DConv` and an
    :class:`STSMixerEncoder`. The defaults are the paper's.

    Args:
        num_classes (int): The number of classes.
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
            (default: :obj:`0`)
        num_anchors (int): Tokens for each anchor frame. (default: :obj:`64`)
        temporal_stride (int): Anchor frames lie this far apart. (default: :obj:`2`)
        radius (float): The convolution's radius. (default: :obj:`0.3`)
        max_neighbors (int): The most points in each of its balls. (default: :obj:`32`)
        kernel_size (int): Its number of frames. (default: :obj:`3`)
        **encoder (optional): Arguments of :class:`STSMixerEncoder`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, frame
          numbers :math:`(N)`, batch vector :math:`(N)` *(optional)*
        - **output:** logits :math:`(B, \textrm{classes})`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import STSMixerClassifier
        >>> pos, time = torch.rand(800, 3), torch.arange(800) // 200
        >>> STSMixerClassifier(20, channels=16)(None, pos, time).shape
        torch.Size([1, 20])
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 0,
        num_anchors: int = 64,
        temporal_stride: int = 2,
        radius: float = 0.3,
        max_neighbors: int = 32,
        kernel_size: int = 3,
        **encoder: Any,
    ) -> None:
        super().__init__()
        check_counts(num_anchors=num_anchors, temporal_stride=temporal_stride)
        self.num_anchors, self.temporal_stride = num_anchors, temporal_stride
        self.encoder = STSMixerEncoder(**encoder)
        channels, width = self.encoder.channels, self.encoder.out_channels
        self.conv = P4DConv(in_channels, channels, radius, max_neighbors, kernel_size)
        self.num_features, self.head_hidden_size = width, 2 * channels
        self.head = nn.Sequential(
            nn.LayerNorm(width),
            Linear(width, 2 * channels),
            nn.GELU(),
            self.new_classifier(num_classes),
        )

    def _anchor_counts(self, ptr: Tensor, video_ptr: Tensor) -> Tensor:
        frames = torch.arange(ptr.numel() - 1, device=ptr.device)
        rank = frames - video_ptr[ptr_to_batch(video_ptr, len(frames))]
        return (rank % self.temporal_stride == 0) * self.num_anchors

    def forward_features(
        self, x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """One vector for each video, which :obj:`head` turns into logits."""
        videos, _ = canonical_videos(x, pos, time, batch, self.conv.in_channels)
        anchors = downsample(self.conv, videos, self._anchor_counts)
        tokens = self.encoder(anchors.x, anchors.pos, anchors.frame(), anchors.batch())
        return segment_max(tokens, anchors.ptr[anchors.video_ptr])

    def forward(
        self, x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, time, batch))
