"""Training and scoring: :func:`fit` for any model, and recipes as one way to call it."""

from pyg_spectral.inference import Predictor, load
from pyg_spectral.training.evaluation import evaluate
from pyg_spectral.training.fitting import fit
from pyg_spectral.training.from_recipe import train
from pyg_spectral.training.recipe import Recipe, list_recipes, load_recipe

__all__ = [
    "Predictor",
    "Recipe",
    "evaluate",
    "fit",
    "list_recipes",
    "load",
    "load_recipe",
    "train",
]
