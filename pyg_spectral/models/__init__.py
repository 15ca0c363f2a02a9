"""SM3D and STS-Mixer, for each task of their papers, and our SpectralUNet for whole scans."""

from pyg_spectral.models.registry import register_model
from pyg_spectral.models.sm3d_autoencoder import SM3DAutoencoder
from pyg_spectral.models.sm3d_classifier import SM3DClassifier
from pyg_spectral.models.sm3d_encoder import SM3DEncoder
from pyg_spectral.models.sm3d_segmenter import SM3DSegmenter
from pyg_spectral.models.spectral_unet import SpectralUNet
from pyg_spectral.models.sts_classifier import STSMixerClassifier
from pyg_spectral.models.sts_encoder import STSMixerEncoder
from pyg_spectral.models.sts_segmenter import STSMixerSegmenter

__all__ = [
    "SM3DAutoencoder",
    "SM3DClassifier",
    "SM3DEncoder",
    "SM3DSegmenter",
    "STSMixerClassifier",
    "STSMixerEncoder",
    "STSMixerSegmenter",
    "SpectralUNet",
    "register_model",
]

register_model(SM3DAutoencoder, task="pretraining", encoder=SM3DEncoder)
register_model(SM3DClassifier, task="classification", encoder=SM3DEncoder)
register_model(SM3DSegmenter, task="segmentation", encoder=SM3DEncoder)
register_model(SpectralUNet, task="segmentation")
register_model(STSMixerClassifier, task="classification", encoder=STSMixerEncoder)
register_model(STSMixerSegmenter, task="segmentation", encoder=STSMixerEncoder)
