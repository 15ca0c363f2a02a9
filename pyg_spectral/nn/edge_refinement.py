"""The DGCNN step of Point-BERT's segmentation decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.layer import Layer, is_plain, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.batching import as_points, check_points
from pyg_spectral.ops.capture import refuse_export
from pyg_spectral.ops.dispatch import has_kernel
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.neighbors import neighbor_table


class EdgeRefinement(Layer):
    r"""Updates each query from its nearest sources, as in the decoder of
    `Point-BERT <https://arxiv.org/abs/2111.14819>`_.

    .. math::
        \mathbf{x}'_i = \max_j \textrm{LeakyReLU}(\textrm{GroupNorm}(
        \mathbf{W} [\mathbf{s}_j - \mathbf{x}_i \,\|\, \mathbf{x}_i]))

    Args:
        in_channels (int): The width of the queries and the sources.
        out_channels (int): The output's width, a multiple of 4.
        k (int): The number of sources for each query. (default: :obj:`4`)

    Shapes:
        - **input:** queries :math:`(B, N, C_{in})` at :math:`(B, N, D)`, sources
          :math:`(B, M, C_{in})` at :math:`(B, M, D)`
        - **output:** :math:`(B, N, C_{out})`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import EdgeRefinement
        >>> x, pos = torch.randn(2, 50, 6), torch.rand(2, 50, 3)
        >>> EdgeRefinement(6, 8)(x, pos, x[:, :10], pos[:, :10]).shape
        torch.Size([2, 50, 8])
    """

    @lazy_widths(in_channels=lambda shape, _: shape("lin.weight")[1] // 2)
    def __init__(self, in_channels: int, out_channels: int, k: int = 4) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.k = in_channels, out_channels, k
        self.lin = Linear(2 * in_channels, out_channels, bias=False)
        self.norm = nn.GroupNorm(4, out_channels)

    def forward(self, x: Tensor, pos: Tensor, sources: Tensor, source_pos: Tensor) -> Tensor:
        refuse_export("EdgeRefinement")
        self.settle_widths(in_channels=x.size(-1))
        clouds, queries = x.shape[:2]
        check = check_points if has_kernel(pos) else as_points  # On a GPU a look means a wait.
        pos, source_pos = check(pos.flatten(0, 1)), check(source_pos.flatten(0, 1), "source_pos")
        bounds = torch.arange(clouds + 1, device=x.device)
        ptr, cloud = bounds * sources.size(1), bounds[:-1].repeat_interleave(queries)
        table = neighbor_table(source_pos, ptr, pos, cloud, self.k, longest=sources.size(1))

        def gather(values: Tensor) -> Tensor:
            rows = values.flatten(0, 1).index_select(0, table.flatten())
            return rows.view(clouds, queries, table.size(1), -1)

        if is_plain(self.lin, Linear):  # Projecting before gathering saves a factor of k.
            on_difference, on_query = self.lin.weight.chunk(2, dim=1)
            own = linear(x, on_query - on_difference, self.lin.bias)
            edges = gather(linear(sources, on_difference)) + own[:, :, None]
        else:
            differences = gather(sources) - x[:, :, None]
            edges = self.lin(torch.cat([differences, x[:, :, None].expand_as(differences)], dim=3))
        normed = self.norm(edges.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return F.leaky_relu(normed.amax(dim=2), 0.2)
