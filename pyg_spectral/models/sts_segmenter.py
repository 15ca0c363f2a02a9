"""STS-Mixer for 4D semantic segmentation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.models.sts_encoder import STSMixerEncoder
from pyg_spectral.models.video import canonical_videos, downsample
from pyg_spectral.nn import FeaturePropagation, Linear, P4DConv
from pyg_spectral.ops.order import invert

_STAGES = (32, 64, 128), (128, 128, 256), (256, 256, 512), (512, 512, 1024)


def _one_in(stride: int, ptr: Tensor, video_ptr: Tensor) -> Tensor:
    return (ptr.diff() // stride).clamp(min=1)


class STSMixerSegmenter(Model):
    r"""Labels every point of a video with the U-Net of *Point 4D Transformer Networks*, with an
    :class:`STSMixerEncoder` at its bottleneck. The defaults are the papers' for Synthia4D.

    Args:
        num_classes (int): The number of labels.
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
            (default: :obj:`0`)
        radius (float): The first stage's radius; each next one doubles it. (default: :obj:`0.9`)
        max_neighbors (int): The most points in each ball. (default: :obj:`32`)
        stage_channels (Sequence): Each downsampling stage's layer widths.
        strides (Sequence[int]): Each stage keeps one point in this many.
            (default: :obj:`(4, 4, 4, 2)`)
        kernel_sizes (Sequence[int]): Each stage's number of frames. (default: :obj:`(1, 1, 3, 1)`)
        decoder_channels (Sequence[int]): Each upsampling stage's width, coarsest first.
            (default: :obj:`(256, 256, 128, 128)`)
        **encoder (optional): Arguments of :class:`STSMixerEncoder`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, frame
          numbers :math:`(N)`, batch vector :math:`(N)` *(optional)*
        - **output:** logits :math:`(N, \textrm{classes})`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import STSMixerSegmenter
        >>> pos, time = torch.rand(800, 3), torch.arange(800) // 200
        >>> STSMixerSegmenter(12, channels=16).eval()(None, pos, time).shape
        torch.Size([800, 12])
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 0,
        radius: float = 0.9,
        max_neighbors: int = 32,
        stage_channels: Sequence[Sequence[int]] = _STAGES,
        strides: Sequence[int] = (4, 4, 4, 2),
        kernel_sizes: Sequence[int] = (1, 1, 3, 1),
        decoder_channels: Sequence[int] = (256, 256, 128, 128),
        **encoder: Any,
    ) -> None:
        super().__init__()
        if len({len(stage_channels), len(strides), len(kernel_sizes), len(decoder_channels)}) > 1:
            raise ValueError("Give as many strides, kernel sizes and decoder widths as stages")
        for stride in strides:
            check_counts(strides=stride)
        self.strides = tuple(strides)
        widths = [in_channels, *(stage[-1] for stage in stage_channels)]
        self.down = nn.ModuleList(
            P4DConv(widths[i], stage, radius * 2**i, max_neighbors, kernel_sizes[i], "sum")
            for i, stage in enumerate(stage_channels)
        )
        self.encoder = STSMixerEncoder(**encoder)
        self.lin_in = Linear(widths[-1], self.encoder.channels)
        self.lin_out = Linear(self.encoder.out_channels, widths[-1])
        stages = zip(
            [widths[-1], *decoder_channels], widths[-2::-1], decoder_channels, strict=False
        )
        self.up = nn.ModuleList(
            FeaturePropagation(coarse, skip, [width, width], power=1)
            for coarse, skip, width in stages
        )
        self.num_features = self.head_hidden_size = decoder_channels[-1]
        self.head = self.new_classifier(num_classes)

    @property
    def in_channels(self) -> int:
        return cast(P4DConv, self.down[0]).in_channels

    def forward_features(
        self, x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """One vector for each point, which :obj:`head` turns into logits."""
        coarse, order = canonical_videos(x, pos, time, batch, self.in_channels)
        finer = []
        for conv, stride in zip(self.down, self.strides, strict=True):
            finer.append(coarse)
            coarse = downsample(cast(P4DConv, conv), coarse, partial(_one_in, stride))
        out = self.encoder(self.lin_in(coarse.x), coarse.pos, coarse.frame(), coarse.batch())
        out = self.lin_out(out)
        for propagate, fine in zip(self.up, reversed(finer), strict=True):
            out = propagate(out, coarse.pos, coarse.frames(), fine.x, fine.pos, fine.frames())
            coarse = fine
        return out.index_select(0, invert(order))

    def forward(
        self, x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, time, batch))
