"""The small recipes' training steps, and the share of them that loading takes."""

from functools import partial

import numpy as np

from benchmarks.measure import ms, race, race_table, row, seconds
from benchmarks.models import both_forms, race_bfloat16, step
from pyg_spectral.datasets import open_dataset
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.training import load_recipe
from pyg_spectral.training.batches import RandomViews, TrainingBatches
from pyg_spectral.training.from_recipe import model_for
from pyg_spectral.training.samples import Samples
from pyg_spectral.training.survey import survey


def small_recipe(name: str, device: str) -> None:
    recipe = load_recipe(name)
    model, steps = model_for(recipe.model, num_classes=20), recipe.preprocess
    frames = [len(range(0, steps.clip_length, steps.frame_stride))] * (steps.clip_length > 1)
    ours, plain = both_forms(model, (recipe.train.batch_size, *frames, steps.num_points), device)
    calls = partial(step, model, ours), {"plain PyTorch": partial(step, model, plain)}
    time = race(f"{name}, training step", *calls)
    race_bfloat16(f"{name}, training step", partial(step, model), ours, device)
    data = "procedural:actions" if frames else "procedural:shapes"
    options = {"frames": 40} if frames else {}
    samples = Samples(list(open_dataset(data, size=32, num_points=1024, **options)))
    pipeline = Pipeline(survey(samples, steps, False), recipe.augment, False)
    batches = TrainingBatches(RandomViews(samples, pipeline), np.ones(32, int), recipe, 0, 1)
    (loading,) = seconds(lambda: batches[0], budget=0.3)
    share = f"{loading / (loading + time):.0%} of both"
    row(f"{name}, loading a batch", "the step", ms(loading), ms(time), share)


def run(device: str) -> None:
    race_table()
    small_recipe("sm3d-modelnet40-small", device)
    small_recipe("sts-mixer-msr-small", device)
