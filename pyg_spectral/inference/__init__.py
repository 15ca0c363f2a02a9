"""Checkpoints and prediction. Nothing here loads anything for training."""

from pyg_spectral.inference.predictor import Predictor, load

__all__ = ["Predictor", "load"]
