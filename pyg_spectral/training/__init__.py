"""Recipes, the training loop, checkpoints and prediction."""

from pyg_spectral.training.evaluation import evaluate
from pyg_spectral.training.loop import train
from pyg_spectral.training.predictor import Predictor, load
from pyg_spectral.training.recipe import Recipe, list_recipes, load_recipe

__all__ = ["Predictor", "Recipe", "evaluate", "list_recipes", "load", "load_recipe", "train"]
