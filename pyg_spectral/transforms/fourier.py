"""Graph Fourier bases as attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.order import invert
from pyg_spectral.spectral import fourier_basis, point_graph
from pyg_spectral.transforms.attributes import BASIS
from pyg_spectral.transforms.base import frames_as_batch, frames_of
from pyg_spectral.transforms.stored import StoredSpectrum


@dataclass(eq=False)
class AddFourierBasis(StoredSpectrum):
    r"""Adds the :func:`~pyg_spectral.spectral.fourier_basis` of each frame's
    :func:`~pyg_spectral.spectral.point_graph`.

    It sets :obj:`eigenvectors` :math:`(N, K)`, :obj:`eigenvalues` :math:`(\textrm{frames}, K)`
    and :obj:`eigenmask`, which is false where a frame of fewer than :math:`K` points is padded
    with zeros. A basis of the same settings that still belongs to :obj:`pos` is kept.

    Args:
        num_frequencies (int): The number :math:`K` of lowest frequencies. (default: :obj:`16`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)
    """

    num_frequencies: int = 16
    k: int = 10
    normalization: str | None = None

    keys = BASIS

    def __post_init__(self) -> None:
        check_counts(num_frequencies=self.num_frequencies, k=self.k)

    def compute(self, data: Data) -> Sequence[Tensor]:
        frames = frames_of(data)
        pos, batch = data.pos[frames.order], frames_as_batch(frames)
        values, vectors, mask = fourier_basis(
            point_graph(pos, batch, self.k),
            batch=batch,
            k=self.num_frequencies,
            normalization=self.normalization,
            pos=pos,
        )
        return vectors[invert(frames.order)], values, mask
