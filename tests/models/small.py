"""Small versions of all models, with awkward sizes."""

from functools import partial

from pyg_spectral import models

_SM3D = {
    "channels": 18,
    "depth": 2,
    "num_patches": 13,
    "patch_size": 7,
    "embed_channels": 5,
    "state_size": 3,
    "drop_path": 0.0,
    "init_std": None,
}
_HEAD = {"num_classes": 4, "head_channels": 9, "dropout": 0.0, **_SM3D}
_STS = {"num_classes": 4, "channels": 10, "heads": 2, "depth": 2, "radius": 0.35}
_DECODER = {"level_points": (17, 29), "decoder_expand": 2, **_HEAD, "channels": 12}
_U_NET = {
    "stage_channels": ((5, 6), (6, 7, 9)),
    "strides": (2, 2),
    "kernel_sizes": (1, 3),
    "decoder_channels": (7, 6),
}
_SCAN = {"channels": (5, 6), "point_channels": 7, "k": 5}

SMALL = {
    **{f"classifier-{v}": partial(models.SM3DClassifier, variant=v, **_HEAD) for v in "LC"},
    **{f"segmenter-{v}": partial(models.SM3DSegmenter, variant=v, **_DECODER) for v in "LC"},
    **{
        f"autoencoder-{v}": partial(models.SM3DAutoencoder, v, decoder_depth=1, **_SM3D)
        for v in "LC"
    },
    "scan-segmenter": partial(models.SpectralUNet, 4, cell_size=0.11, **_SCAN),
    "sts-classifier": partial(models.STSMixerClassifier, num_anchors=23, max_neighbors=5, **_STS),
    "sts-segmenter": partial(models.STSMixerSegmenter, max_neighbors=5, **_U_NET, **_STS),
}


def build(name, **settings):
    return SMALL[name](**settings)
