"""The layers of SM3D and STS-Mixer."""

from pyg_spectral.nn.bi_mamba import BiMamba
from pyg_spectral.nn.edge_refinement import EdgeRefinement
from pyg_spectral.nn.feature_propagation import FeaturePropagation
from pyg_spectral.nn.frequency_aware_attention import FrequencyAwareAttention
from pyg_spectral.nn.frequency_mixing_mlp import FrequencyMixingMLP
from pyg_spectral.nn.gsc_conv import GSCConv
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.p4d_conv import P4DConv
from pyg_spectral.nn.patch_embedding import PatchEmbedding
from pyg_spectral.nn.point_mlp import PointMLP
from pyg_spectral.nn.scr_cheb_conv import SCRChebConv
from pyg_spectral.nn.scr_eigen_conv import SCREigenConv
from pyg_spectral.nn.sm3d_block import SM3DBlock
from pyg_spectral.nn.spectral_gate import SpectralGate
from pyg_spectral.nn.st_attention_conv import STAttentionConv
from pyg_spectral.nn.sts_mixer_block import STSMixerBlock

__all__ = [
    "BiMamba",
    "EdgeRefinement",
    "FeaturePropagation",
    "FrequencyAwareAttention",
    "FrequencyMixingMLP",
    "GSCConv",
    "Linear",
    "P4DConv",
    "PatchEmbedding",
    "PointMLP",
    "SCRChebConv",
    "SCREigenConv",
    "SM3DBlock",
    "STAttentionConv",
    "STSMixerBlock",
    "SpectralGate",
]
