"""The papers' equations in plain PyTorch, sharing no computation with the package.

A function that takes one of the package's modules only reads its parameters and settings, so
gradients reach the same parameters. All work in the module's own precision, in training and in
evaluation mode. The whole models expect points in ``canonical_order``.
"""

from oracles.operators import stepwise_scan
from oracles.sm3d import sm3d_autoencoder, sm3d_classifier, sm3d_segmenter
from oracles.sts import sts_classifier, sts_segmenter

__all__ = [
    "sm3d_autoencoder",
    "sm3d_classifier",
    "sm3d_segmenter",
    "stepwise_scan",
    "sts_classifier",
    "sts_segmenter",
]
