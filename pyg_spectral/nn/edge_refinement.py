"""The DGCNN step of Point-BERT's segmentation decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.neighbors import neighbor_table


class EdgeRefinement(nn.Module):
    r"""Updates each query from its nearest sources, as in *Point-BERT*'s decoder.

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
    """

    def __init__(self, in_channels: int, out_channels: int, k: int = 4) -> None:
        super().__init__()
        self.k = k
        self.lin = Linear(2 * in_channels, out_channels, bias=False)
        self.norm = nn.GroupNorm(4, out_channels)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self.norm.reset_parameters()

    def forward(self, x: Tensor, pos: Tensor, sources: Tensor, source_pos: Tensor) -> Tensor:
        clouds, queries = x.shape[:2]
        bounds = torch.arange(clouds + 1, device=x.device)
        ptr, cloud = bounds * sources.size(1), bounds[:-1].repeat_interleave(queries)
        table = neighbor_table(source_pos.flatten(0, 1), ptr, pos.flatten(0, 1), cloud, self.k)
        # Projecting before gathering saves a factor of k.
        on_difference, on_query = self.lin.weight.chunk(2, dim=1)
        gathered = linear(sources, on_difference).flatten(0, 1).index_select(0, table.flatten())
        edges = gathered.view(clouds, queries, table.size(1), -1)
        edges = edges + linear(x, on_query - on_difference)[:, :, None]
        normed = self.norm(edges.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return F.leaky_relu(normed.amax(dim=2), 0.2)
