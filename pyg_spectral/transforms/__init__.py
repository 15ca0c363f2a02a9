"""PyG transforms for clouds, videos and batches of either."""

from pyg_spectral.transforms.bands import GFTBandSplit
from pyg_spectral.transforms.clip import Clip
from pyg_spectral.transforms.depth import DepthToPoints
from pyg_spectral.transforms.filtering import SpectralFilter
from pyg_spectral.transforms.fourier import AddFourierBasis
from pyg_spectral.transforms.graphs import KNNGraph, RadiusGraph
from pyg_spectral.transforms.masking import HighFrequencyMask, RandomMask, high_frequency_score
from pyg_spectral.transforms.sampling import FarthestPoints, RandomPoints

__all__ = [
    "AddFourierBasis",
    "Clip",
    "DepthToPoints",
    "FarthestPoints",
    "GFTBandSplit",
    "HighFrequencyMask",
    "KNNGraph",
    "RadiusGraph",
    "RandomMask",
    "RandomPoints",
    "SpectralFilter",
    "high_frequency_score",
]
