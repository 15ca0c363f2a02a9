"""What training measures on its data before it starts."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pyg_spectral.training.recipe import Preprocessing, Recipe
from pyg_spectral.training.scene import Scene

_SAMPLES, _PROBES, _ROWS = 32, 16, 10_000
_OTHER_UNITS = 30


class Survey(NamedTuple):
    preprocessing: Preprocessing
    visits: ndarray  # How often each sample comes up in one pass.
    class_counts: ndarray
    categories: list[int]


def _tile_sizes(scene: Scene, points: int, rng: np.random.Generator) -> list[float]:
    """The sides of squares around random points that hold so many of a frame's points."""
    frame = rng.integers(scene.num_frames)
    ground = scene.ground[:, scene.ptr[frame] : scene.ptr[frame + 1]]
    rank = min(points, ground.shape[1]) - 1
    centres = rng.integers(ground.shape[1], size=_PROBES)
    distances = (np.abs(ground - ground[:, centre, None]).max(axis=0) for centre in centres)
    return [2 * float(np.partition(distance, rank)[rank]) for distance in distances]


def check_units(scene: Scene, steps: Preprocessing) -> None:
    """Tiles have the training data's units, and in others a model would answer nonsense."""
    if not (steps.tile_points and steps.tile_size):
        return
    ratio = (
        np.median(_tile_sizes(scene, steps.tile_points, np.random.default_rng(0))) / steps.tile_size
    )
    fills_a_tile = np.diff(scene.ptr).min() >= steps.tile_points
    if ratio > _OTHER_UNITS or (fills_a_tile and 0 < ratio < 1 / _OTHER_UNITS):
        raise ValueError(
            f"its points lie {ratio:.3g} times as far apart as the training data's. "
            "Convert it to the units that the model was trained in."
        )


def _fit(dataset: Any, steps: Preprocessing) -> Preprocessing:
    """Settles the up axis, the features' scales and the tiles' size, in the data's own units."""
    up, features = steps.up or dataset.up or "z", steps.features
    if features == "auto":
        features = [name for name in ("x", "rgb") if name in dataset[0]]
    rng = np.random.default_rng(0)
    rows, sizes = [], []
    for index in rng.permutation(len(dataset))[:_SAMPLES]:
        scene = Scene(dataset[int(index)], up, list(features), canonical=False)
        chosen = rng.integers(len(scene.pos), size=_ROWS)
        rows.append([scene.feature(name, chosen, np.eye(3)) for name in features])
        if steps.tile_points and not steps.tile_size:
            sizes += _tile_sizes(scene, steps.tile_points, rng)
    mean: list[float] = []
    std: list[float] = []
    for name, parts in zip(features, zip(*rows, strict=True), strict=True):
        values = np.concatenate(parts, dtype=np.float64)
        if name == "normal":  # Turning a normal must stay a rotation.
            mean, std = mean + [0.0] * 3, std + [float(np.sqrt(np.mean(values**2))) or 1.0] * 3
        else:
            spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
            mean, std = mean + values.mean(axis=0).tolist(), std + spread.tolist()
    tile_size = (float(np.median(sizes)) or None) if sizes else steps.tile_size
    return steps.model_copy(
        update={
            "up": up,
            "features": features,
            "feature_mean": mean,
            "feature_std": std,
            "tile_size": tile_size,
        }
    )


def survey(dataset: Any, recipe: Recipe) -> Survey:
    if len(dataset) == 0:
        raise ValueError("The training split has no samples")
    if recipe.preprocess.clip_length > 1 and "time" not in dataset[0]:
        raise ValueError("The recipe is for videos, but the data are single clouds")
    if recipe.model.task != "pretraining" and dataset.num_classes == 1:
        warnings.warn(
            f"The data have one class, '{dataset.classes[0]}', so any model scores 100%. "
            "Check the labels and the folder's layout.",
            stacklevel=2,
        )
    steps, task = _fit(dataset, recipe.preprocess), recipe.model.task
    visits: ndarray = np.ones(len(dataset), np.int64)
    counts = np.zeros(dataset.num_classes, np.int64)
    categories = set()
    if task == "segmentation" or (task == "classification" and recipe.train.class_weights):
        for index, data in enumerate(dataset):
            labels = data.y.numpy()
            own = np.bincount(labels[labels >= 0], minlength=len(counts))
            counts, visits[index] = counts + own, own.sum()
            categories |= set(data.category.tolist() if "category" in data else ())
        if not visits.any():
            raise ValueError("No training point has a label")
        # Large scenes hold more tiles. Samples without labels are left out.
        visits = np.ceil(4 * visits / visits.mean()) if steps.tile_size else visits > 0
    return Survey(steps, visits.astype(np.int64), counts, sorted(categories))
