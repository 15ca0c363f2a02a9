"""Graph Fourier bases as attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.spectral.fourier import basis_of
from pyg_spectral.transforms.attributes import BASIS, MASS
from pyg_spectral.transforms.stored import StoredSpectrum


@dataclass(eq=False)
class AddFourierBasis(StoredSpectrum):
    r"""Adds the :func:`~pyg_spectral.spectral.fourier_basis` of each frame's graph.

    It sets :obj:`eigenvectors` :math:`(N, K)`, :obj:`eigenvalues` :math:`(\textrm{frames}, K)`
    and :obj:`eigenmask`, which is false where a frame of fewer than :math:`K` points is padded
    with zeros. A surface also gets :obj:`point_mass` :math:`(N)`, each point's area, which
    :func:`~pyg_spectral.spectral.gft` needs. A basis of the same settings that still belongs to
    the sample is kept.

    Args:
        num_frequencies (int): The number :math:`K` of lowest frequencies. (default: :obj:`16`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"knn"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddFourierBasis
        >>> square = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), num_nodes=4)
        >>> AddFourierBasis(3, graph="edges")(square).eigenvalues.round(decimals=4)
        tensor([[0., 2., 2.]])
    """

    num_frequencies: int = 16
    k: int = 10
    normalization: str | None = None
    graph: str = "knn"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(num_frequencies=self.num_frequencies)
        choices = [None] if self.graph == "surface" else [None, "sym"]
        check_choice(f"With graph={self.graph!r}, 'normalization'", self.normalization, choices)

    @property
    def keys(self) -> tuple[str, ...]:
        return (*BASIS[:-1], MASS, BASIS[-1]) if self.graph == "surface" else BASIS

    def compute(self, data: Data) -> Sequence[Tensor]:
        basis = basis_of(
            self.graph_of(data), self.num_frequencies, self.normalization, self.like(data)
        )
        if basis.mass is not None:
            return basis.vectors, basis.values, basis.mask, basis.mass
        if BASIS[0] in data:
            del data[MASS]
        return basis.vectors, basis.values, basis.mask
