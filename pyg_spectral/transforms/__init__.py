"""PyG transforms for clouds, videos and batches of either."""

from pyg_spectral.transforms.augmentation import (
    RandomNoise,
    RandomShift,
    RandomStretch,
    RandomTurn,
    RandomWarp,
)
from pyg_spectral.transforms.background import RemoveBackground
from pyg_spectral.transforms.bands import GFTBandSplit
from pyg_spectral.transforms.cleaning import CanonicalOrder, RemoveStrays, SampleSurface
from pyg_spectral.transforms.clip import Clip
from pyg_spectral.transforms.clip_views import ClipViews
from pyg_spectral.transforms.depth import DepthToPoints
from pyg_spectral.transforms.encoding import AddLaplacianEigenvectorPE
from pyg_spectral.transforms.features import AddExtent, SelectFeatures
from pyg_spectral.transforms.filtering import SpectralFilter
from pyg_spectral.transforms.fourier import AddFourierBasis
from pyg_spectral.transforms.graphs import KNNGraph, RadiusGraph
from pyg_spectral.transforms.masking import HighFrequencyMask, RandomMask, high_frequency_score
from pyg_spectral.transforms.normalizing import Normalize, NormalizeTile
from pyg_spectral.transforms.pacing import AddPhase, AddProgress
from pyg_spectral.transforms.repetitions import Repetitions
from pyg_spectral.transforms.sampling import FarthestPoints, RandomPoints
from pyg_spectral.transforms.scanning import (
    RandomDensity,
    RandomFeatures,
    RandomStrays,
    RankFeatures,
    ToMetres,
)
from pyg_spectral.transforms.signatures import AddHeatKernelSignature, AddWaveKernelSignature
from pyg_spectral.transforms.tiles import TileViews
from pyg_spectral.transforms.upright import AlignSides, TurnUpright
from pyg_spectral.transforms.views import MainView, PointViews, Views
from pyg_spectral.transforms.wavelets import AddWavelets

__all__ = [
    "AddExtent",
    "AddFourierBasis",
    "AddHeatKernelSignature",
    "AddLaplacianEigenvectorPE",
    "AddPhase",
    "AddProgress",
    "AddWaveKernelSignature",
    "AddWavelets",
    "AlignSides",
    "CanonicalOrder",
    "Clip",
    "ClipViews",
    "DepthToPoints",
    "FarthestPoints",
    "GFTBandSplit",
    "HighFrequencyMask",
    "KNNGraph",
    "MainView",
    "Normalize",
    "NormalizeTile",
    "PointViews",
    "RadiusGraph",
    "RandomDensity",
    "RandomFeatures",
    "RandomMask",
    "RandomNoise",
    "RandomPoints",
    "RandomShift",
    "RandomStrays",
    "RandomStretch",
    "RandomTurn",
    "RandomWarp",
    "RankFeatures",
    "RemoveBackground",
    "RemoveStrays",
    "Repetitions",
    "SampleSurface",
    "SelectFeatures",
    "SpectralFilter",
    "TileViews",
    "ToMetres",
    "TurnUpright",
    "Views",
    "high_frequency_score",
]
