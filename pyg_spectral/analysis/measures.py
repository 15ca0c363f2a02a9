"""Measures of node features, which SM3D plots but does not define."""

import torch
from torch import Tensor
from torch_geometric.utils import degree, scatter, to_undirected

from pyg_spectral.ops.batching import batch_to_ptr, check_not_empty, check_points, ptr_to_batch
from pyg_spectral.spectral import point_graph


def node_energy(
    x: Tensor, pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    r"""Each node's high-frequency energy :math:`(N)`, and its weight :math:`(N)` in its sample.

    .. math::
        e_i = \frac{\textrm{mean}_{j \sim i} \|\mathbf{x}_i - \mathbf{x}_j\|^2}
            {4 \sum_n w_n \|\mathbf{x}_n - \bar{\mathbf{x}}\|^2}, \quad
        w_i = \frac{d_i}{\sum_n d_n}

    The weighted sum is the :func:`high_frequency_energy`, whose arguments this takes.

    Example:
        >>> import torch
        >>> from pyg_spectral.analysis import node_energy
        >>> energy, weight = node_energy(torch.randn(50, 4), torch.rand(50, 3))
        >>> energy.shape, round(float(weight.sum()), 4)
        (torch.Size([50]), 1.0)
    """
    x, pos = check_points(x, "x").detach().double(), check_points(pos).detach()
    if len(x) != len(pos):
        raise ValueError(f"'x' has {len(x)} rows and 'pos' has {len(pos)}")
    check_not_empty(ptr := batch_to_ptr(batch, x))
    batch = ptr_to_batch(ptr, len(x))
    source, target = to_undirected(point_graph(pos, batch, k, time), num_nodes=len(x))

    def total(values: Tensor) -> Tensor:
        return scatter(values, batch)[batch]

    degrees = degree(target, len(x), x.dtype)
    weight = degrees / total(degrees).clamp(min=1)
    variance = total(weight * (x - total(weight[:, None] * x)).square().sum(dim=1))
    steps = (x[source] - x[target]).square().sum(dim=1)
    roughness = scatter(steps, target, dim_size=len(x), reduce="mean")
    return torch.where(roughness > 0, roughness / (4 * variance), 0), weight


def high_frequency_energy(
    x: Tensor, pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> Tensor:
    r"""The share :math:`(B)` of each sample's feature variance that a high-pass filter keeps.

    .. math::
        E = \frac{\sum_{\{i, j\}} \|\mathbf{x}_i - \mathbf{x}_j\|^2}
            {2 \sum_i d_i \|\mathbf{x}_i - \bar{\mathbf{x}}\|^2}

    :math:`\{i, j\}` are the undirected edges of the :func:`~pyg_spectral.spectral.point_graph`,
    :math:`d_i` its degrees and :math:`\bar{\mathbf{x}}` the degree-weighted mean. So the energy at
    each frequency :math:`\lambda` of the normalised Laplacian counts :math:`\lambda / 2` times.
    Smooth features give nearly 0, white noise about 0.5, and nothing more than 1. Shifting or
    scaling the features changes nothing.

    Args:
        x (Tensor): Node features :math:`(N, C)`.
        pos (Tensor): Coordinates :math:`(N, D)`.
        batch (Tensor, optional): Each node's sample, sorted. (default: :obj:`None`)
        k (int): Neighbours of each node, itself included. (default: :obj:`10`)
        time (Tensor, optional): Frame numbers; frames are not linked. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from pyg_spectral.analysis import high_frequency_energy
        >>> pos, noise = torch.rand(2, 500, 3)
        >>> high_frequency_energy(pos, pos) < high_frequency_energy(noise, pos)
        tensor([True])
    """
    energy, weight = node_energy(x, pos, batch, k, time)
    return torch.stack([part.sum() for part in _by_sample(energy * weight, batch)])


def effective_rank(x: Tensor, batch: Tensor | None = None) -> Tensor:
    r"""The number :math:`(B)` of directions that each sample's features use.

    .. math::
        R = \exp\left(-\textstyle\sum_i p_i \log p_i\right), \quad p_i = \sigma_i / \sum_j \sigma_j

    :math:`\sigma_i` are the singular values of the sample's feature matrix. It is not centred, so
    nodes that collapse to one vector give 1. The most is :math:`\min(N, C)`.

    Args:
        x (Tensor): Node features :math:`(N, C)`.
        batch (Tensor, optional): Each node's sample, sorted. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from pyg_spectral.analysis import effective_rank
        >>> round(float(effective_rank(torch.eye(3))), 4)
        3.0
    """
    ranks = []
    for part in _by_sample(check_points(x, "x").detach().double(), batch):
        shares = torch.nn.functional.normalize(torch.linalg.svdvals(part), p=1, dim=0, eps=1e-300)
        ranks.append(torch.special.entr(shares).sum().exp())
    return torch.stack(ranks)


def _by_sample(values: Tensor, batch: Tensor | None) -> tuple[Tensor, ...]:
    check_not_empty(ptr := batch_to_ptr(batch, values))
    return values.split(ptr.diff().tolist())
