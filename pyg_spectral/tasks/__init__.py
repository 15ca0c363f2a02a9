"""What a model is trained for: one class a task, with its loss, its merging and its scores."""

from pyg_spectral.tasks.base import Task, find_task
from pyg_spectral.tasks.classification import Classification
from pyg_spectral.tasks.pretraining import Pretraining
from pyg_spectral.tasks.segmentation import Segmentation

__all__ = ["Classification", "Pretraining", "Segmentation", "Task", "find_task"]
