"""Checkpoints and prediction. Nothing here loads anything for training."""

from pyg_spectral.inference.predictor import Predictor, load
from pyg_spectral.inference.streaming import Action, Stream

__all__ = ["Action", "Predictor", "Stream", "load"]
