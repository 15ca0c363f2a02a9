"""Every public model at a small size, with inputs."""

import torch

from pyg_spectral import models

_SM3D = {"channels": 24, "depth": 2, "num_patches": 12, "patch_size": 8, "embed_channels": 8}
_STS = {"channels": 16, "depth": 2}
_STAGES = {
    "stage_channels": ((8, 8), (8, 16)),
    "strides": (2, 2),
    "kernel_sizes": (1, 3),
    "decoder_channels": (8, 8),
}

MODELS = {
    "SM3DClassifier-L": lambda: models.SM3DClassifier(3, "L", **_SM3D),
    "SM3DClassifier-C": lambda: models.SM3DClassifier(3, "C", **_SM3D),
    "SM3DSegmenter": lambda: models.SM3DSegmenter(3, level_points=(16, 24), **_SM3D),
    "SM3DAutoencoder": lambda: models.SM3DAutoencoder(decoder_depth=1, **_SM3D),
    "SpectralUNet": lambda: models.SpectralUNet(3, cell_size=0.2, channels=(8, 8)),
    "STSMixerClassifier": lambda: models.STSMixerClassifier(3, num_anchors=16, **_STS),
    "STSMixerSegmenter": lambda: models.STSMixerSegmenter(3, **_STAGES, **_STS),
}


def inputs(name, samples, frames=3):
    """Samples of unequal sizes. Only the video models' have frames."""
    sizes = 60 + 4 * torch.arange(samples)
    if not name.startswith("STS"):
        return None, torch.rand(int(sizes.sum()), 3), torch.repeat_interleave(sizes)
    frame = torch.repeat_interleave(sizes.repeat_interleave(frames))
    return None, torch.rand(len(frame), 3), frame % frames, frame // frames
