"""The small recipes' training steps, and the share of them that loading takes."""

from functools import partial

import numpy as np

from benchmarks.measure import ms, race, race_table, row, seconds
from benchmarks.models import both_forms, step
from pyg_spectral.datasets import open_dataset
from pyg_spectral.training import load_recipe
from pyg_spectral.training.batches import TrainingBatches
from pyg_spectral.training.checkpoint import build_model, with_all_arguments


def small_recipe(name: str, device: str) -> None:
    recipe = load_recipe(name)
    model, steps = build_model(with_all_arguments(recipe.model, num_classes=20)), recipe.preprocess
    frames = [len(range(0, steps.clip_length, steps.frame_stride))] * recipe.model.takes_videos
    ours, plain = both_forms(model, (recipe.train.batch_size, *frames, steps.num_points), device)
    calls = partial(step, model, ours), {"plain PyTorch": partial(step, model, plain)}
    time = race(f"{name}, training step", *calls)
    data = "procedural:actions" if frames else "procedural:shapes"
    options = {"frames": 40} if frames else {}
    samples = list(open_dataset(data, size=32, num_points=1024, **options))
    preprocessing = recipe.preprocess.model_copy(update={"up": "y"})
    batches = TrainingBatches(samples, np.ones(32, int), recipe, preprocessing, 0, 1)
    (loading,) = seconds(lambda: batches[0], budget=0.3)
    share = f"{loading / (loading + time):.0%} of both"
    row(f"{name}, loading a batch", "the step", ms(loading), ms(time), share)


def run(device: str) -> None:
    race_table()
    small_recipe("sm3d-modelnet40-small", device)
    small_recipe("sts-mixer-msr-small", device)
