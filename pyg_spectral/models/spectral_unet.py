"""Our own model for whole scans."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.models import relief
from pyg_spectral.models.base import Model
from pyg_spectral.models.relief import Level, Relief, rows, squash
from pyg_spectral.models.row_wise import Step, apply_joined, by_rows, join
from pyg_spectral.nn import GSCConv, Linear, PointMLP, SCRChebConv
from pyg_spectral.nn.layer import for_weights
from pyg_spectral.nn.sharing import CheckedGraph, geometry_for, if_it_fits
from pyg_spectral.ops.batching import as_points, check_features, check_not_empty
from pyg_spectral.ops.capture import refuse_export, uncompiled
from pyg_spectral.ops.clouds import checked_clouds
from pyg_spectral.ops.grid import CountedGrid, neighbor_max
from pyg_spectral.ops.segment import segment_max

# Scanners round coordinates, so no round distance from the lowest corner may be a cell's edge.
CORNER_GAP = 1 / math.e
_ROLLS = {"x": 2, "y": 1, "z": 0}  # That bring the vertical axis last.
_RUNGS = 10  # Soft thresholds on the height above the floor, by which many classes are defined.


class _Block(nn.Module):
    """An edge convolution and then, if ``spectral``, SM3D's two layers.

    A message is linear in the neighbour's features and offset, so it is computed once for each
    cell, and the centre's part is subtracted after the maximum.
    """

    def __init__(self, channels: int, spectral: bool) -> None:
        super().__init__()
        self.from_offset = nn.Parameter(torch.empty(3, channels))
        self.neighbor = Linear(channels, channels, bias=False)
        self.own = Linear(channels, channels, bias=False)
        self.mlp = PointMLP([channels, channels])
        self.gsc = GSCConv(channels) if spectral else None
        # SCR's bands subtract the whole cloud's mean, which would tie a point to where it is cut.
        self.scr = SCRChebConv(channels, spectral=False) if spectral else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.from_offset, -0.5, 0.5)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        def place(part: slice) -> Tensor:
            # Elementwise, so that neither autocast nor TF32 rounds coordinates.
            (a, b, c), pos = self.from_offset.to(level.pos.dtype), level.pos[part]
            return (pos[:, :1] * a).addcmul(pos[:, 1:2], b).addcmul(pos[:, 2:], c)

        def update(part: slice, own: Step, mlp: Step) -> Tensor:
            centre = own(x[part])
            return x[part] + mlp((largest[part] - place(part)).to(centre.dtype) + centre)

        messages = by_rows(lambda part, embed: place(part) + embed(x[part]), x, self.neighbor)
        largest = neighbor_max(messages, level.graph.source, level.graph.ptr)
        out = by_rows(update, x, self.own, self.mlp)
        if self.gsc is None or self.scr is None:
            return out
        graph = CheckedGraph(level.graph, level.graph.edge_index())

        def run(layer: nn.Module, x: Tensor) -> Tensor:
            geometry = geometry_for(layer, level.pos, level.counted.clouds, graph)
            return layer(x, graph.edge_index, level.pos, **if_it_fits(layer, geometry))

        return run(self.scr, out + run(self.gsc, out))


class SpectralUNet(Model):
    r"""Labels every point of a scan in linear time. It is this package's model, not the papers'.

    Points are pooled into cells, and those into cells three times as wide, and so on. On each
    level's nearest neighbours runs an edge convolution and, from the second level,
    SM3D's :class:`~pyg_spectral.nn.GSCConv` and the spatial path of
    :class:`~pyg_spectral.nn.SCRChebConv`. Back at the finest level, the model weighs how likely
    each cell is to be the floor, and the head sees each point's height above planes fitted with
    those weights. Isolated points take no part in the first estimates of the floor.

    It sees only relative positions, and only nearby ones.

    Args:
        num_classes (int): The number of labels.
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
            (default: :obj:`0`)
        cell_size (float): The finest cells' side, in the units of :obj:`pos`. They should hold
            about three points. (default: :obj:`0.5`)
        channels (Sequence[int]): Each level's width. (default: :obj:`(32, 48, 64)`)
        point_channels (int): The width of the layers that see every point. (default: :obj:`32`)
        k (int): Cells in a neighbourhood, its centre included. (default: :obj:`10`)
        spectral (bool): Use SM3D's two layers. (default: :obj:`True`)
        dropout (float): The decoder's dropout rate. (default: :obj:`0.0`)
        up (str): The vertical axis: :obj:`"x"`, :obj:`"y"` or :obj:`"z"`. (default: :obj:`"z"`)
        fixed_grid (bool): The grid has a corner at the origin, so that the parts of a scan can
            share it. Otherwise it moves with each cloud. (default: :obj:`False`)

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*
        - **output:** logits :math:`(N, \textrm{classes})`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import SpectralUNet
        >>> intensity, pos = torch.rand(5000, 1), torch.rand(5000, 3) * torch.tensor([20, 20, 2])
        >>> SpectralUNet(num_classes=6, in_channels=1)(intensity, pos).shape
        torch.Size([5000, 6])
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 0,
        cell_size: float = 0.5,
        channels: Sequence[int] = (32, 48, 64),
        point_channels: int = 32,
        k: int = 10,
        spectral: bool = True,
        dropout: float = 0.0,
        up: str = "z",
        fixed_grid: bool = False,
    ) -> None:
        super().__init__()
        check_choice("up", up, tuple(_ROLLS))
        check_counts(point_channels=point_channels, k=k, levels=len(channels))
        for width in channels:
            check_counts(channels=width)
        if not 0 < cell_size < math.inf:
            raise ValueError(f"'cell_size' must be a positive number, not {cell_size!r}")
        if in_channels < 0:
            raise ValueError(f"'in_channels' must not be negative, got {in_channels}")
        self.in_channels, self.cell_size, self.k = in_channels, cell_size, k
        self.up, self.fixed_grid = up, fixed_grid
        self.num_features = self.head_hidden_size = point_channels

        inputs, place = in_channels + relief.HEIGHT_CHANNELS, relief.PLACE_CHANNELS
        self.stem = PointMLP([inputs + place, point_channels])
        self.to_parents = nn.ModuleList(PointMLP([c + place, c]) for c in channels[:-1])
        self.encoders = nn.ModuleList(
            PointMLP([below + relief.SHAPE_CHANNELS, width])
            for below, width in pairwise([point_channels + inputs, *channels])
        )
        self.blocks = nn.ModuleList(_Block(c, spectral and i > 0) for i, c in enumerate(channels))
        self.decoders = nn.ModuleList(
            PointMLP([width + above + place, width], dropout=dropout)
            for width, above in pairwise(channels)
        )
        self.floor = Linear(channels[0], 1)
        nn.init.zeros_(self.floor.weight)
        self.from_cell = Linear(channels[0], point_channels, bias=False)
        self.from_point = Linear(point_channels, point_channels, bias=False)
        self.from_floor = Linear(2 * relief.PLANES + _RUNGS, point_channels)
        self.head = nn.Sequential(PointMLP([point_channels] * 3), self.new_classifier(num_classes))

    @uncompiled
    def _measure(self, pos: Tensor, batch: Tensor | None) -> tuple[list[Level], Relief]:
        pos, clouds = checked_clouds(as_points(pos, dimensions=3), batch)
        check_not_empty(clouds.host)
        pos, batch = pos.roll(_ROLLS[self.up], dims=1), clouds.batch()
        if not self.fixed_grid:
            pos = pos if pos.is_mps else pos.double()
            pos = pos + rows(segment_max(-pos, clouds.ptr), batch) + CORNER_GAP * self.cell_size
        pos = pos / self.cell_size
        if not any(parameter.dtype == torch.float64 for parameter in self.stem.parameters()):
            pos = pos.float()
        with torch.autocast(pos.device.type, enabled=False):
            levels = relief.pyramid(CountedGrid.of(pos, clouds), pos, len(self.blocks), self.k)
            return levels, Relief(levels[0], pos)

    def _cells(self, x: list[Tensor], levels: list[Level]) -> Tensor:
        """Up the pyramid from the finest cells' columns, and back."""
        skips: list[Tensor] = []
        for i, level in enumerate(levels):
            if i > 0:
                x = [
                    level.grid.pool(
                        apply_joined(self.to_parents[i - 1], skips[-1], level.place), "max"
                    )
                ]
            skips.append(self.blocks[i](apply_joined(self.encoders[i], *x, level.shape), level))
        out = skips.pop()
        for decoder, above in reversed(list(zip(self.decoders, levels[1:], strict=True))):
            out = apply_joined(decoder, skips.pop(), rows(out, above.grid.cluster), above.place)
        return out

    def forward_features(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """One vector :math:`(N, C)` for each point, which :obj:`head` turns into logits."""
        refuse_export("SpectralUNet")
        levels, ground = self._measure(pos, batch)
        check_features(x, pos, self.in_channels)
        grid = levels[0].grid

        def measured(part: slice) -> Tensor:
            heights = for_weights(ground.heights(part), self)
            return heights if x is None else join(for_weights(x[part], self), heights)

        inputs = by_rows(measured, pos)
        points = apply_joined(self.stem, inputs, levels[0].place)
        means = grid.pool(inputs, "sum") / grid.ptr.diff()[:, None]
        del inputs
        cells = self._cells([grid.pool(points, "max"), means], levels)
        # Before it has learned anything, the model trusts the cells near the lowest points.
        odds = self.floor(cells).to(ground.clearance) - ground.clearance.clamp(max=5)
        planes = ground.planes((2 * odds).sigmoid().square() + 1e-9)
        cells = apply_joined(self.from_cell, cells)

        def features(part: slice, from_point: Step, from_floor: Step) -> Tensor:
            heights = for_weights(_encoded(ground.above(planes, part)), self)
            out = from_point(points[part]) + rows(cells, grid.cluster[part])
            return out + from_floor(heights)

        return by_rows(features, pos, self.from_point, self.from_floor)

    def forward(self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, batch))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return super().forward_head(x, True) if pre_logits else apply_joined(self.head, x)


def _encoded(heights: Tensor) -> Tensor:
    squashed = squash(heights)
    rungs = squashed[:, 1:2] - torch.linspace(0.1, 2.1, _RUNGS, device=heights.device)
    return 2 * torch.cat([squashed, (8 * heights).tanh(), (6 * rungs).tanh()], dim=1)
