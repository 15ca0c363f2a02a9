"""What training measures on its data before it starts."""

from collections.abc import Iterator

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.inference.settings import OF_THE_VIEW, Augmentation, Preprocessing
from pyg_spectral.progress import progress
from pyg_spectral.training.cells import fit_cells
from pyg_spectral.training.samples import Samples
from pyg_spectral.training.video_survey import survey_videos
from pyg_spectral.transforms import AddExtent, SampleSurface, TurnUpright
from pyg_spectral.transforms.features import feature
from pyg_spectral.transforms.tiles import tile_sides

_SAMPLES, _ROWS, _MESH_POINTS = 32, 10_000, 1024


def _scales(name: str, values: np.ndarray, robust: bool) -> Iterator[tuple[float, float]]:
    """Each column's mean and deviation, which is 0 for a constant one."""
    if name == "normal":  # Turning a normal must stay a rotation.
        return iter([(0.0, float(np.sqrt(np.mean(values**2))))] * 3)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 0)
    if robust:  # The quantiles of a normal distribution's mean and deviation.
        low, middle, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
        return zip(
            middle.tolist(), np.where(high > low, (high - low) / 2, spread).tolist(), strict=True
        )
    return zip(values.mean(axis=0).tolist(), spread.tolist(), strict=True)


def _rows(data: Data, name: str, rng: np.random.Generator) -> np.ndarray:
    """Random rows, and those with each column's extremes, which show whether it ever varies."""
    values = feature(AddExtent()(data) if name == "extent" else data, name)
    chosen = torch.from_numpy(rng.integers(len(values), size=_ROWS))
    return values[torch.cat([chosen, values.argmin(dim=0), values.argmax(dim=0)])].numpy(force=True)


def survey(
    samples: Samples, steps: Preprocessing, per_point: bool, keep_constant: bool = False
) -> Preprocessing:
    """Settles the up axis, the features with their scales, and the tiles' size in the data's units.

    A constant feature is left out: the model could learn nothing from it, and would break where it
    varies.
    """
    first, rng = samples[0], np.random.default_rng(0)
    if steps.clip_length > 1 and "time" not in first:
        raise ValueError("The recipe is for videos, but the data are single clouds")
    up = steps.up or getattr(samples.source, "up", None) or first.get("up") or "z"
    if steps.features == "auto":
        steps = steps.model_copy(update={"features": [n for n in ("x", "rgb") if n in first]})
    if steps.clip_length > 1 and not per_point:
        steps = survey_videos(samples, steps.model_copy(update={"up": up}))
    rows: dict[str, list[np.ndarray]] = {n: [] for n in steps.attributes if n not in OF_THE_VIEW}
    sides: list[float] = []
    needs_tiles = steps.tile_points and not steps.tile_size
    chosen = rng.permutation(len(samples))[: _SAMPLES if rows or needs_tiles else 0]
    calibrate = Compose(Pipeline(steps, Augmentation(), per_point).calibration())
    for index in progress(chosen, "Measuring the data", unit="sample"):
        data = calibrate(samples[int(index)])
        data = TurnUpright(up)(data if per_point else SampleSurface(_MESH_POINTS)(data))
        for name, found in rows.items():
            found.append(_rows(data, name, rng))
        if needs_tiles and steps.tile_points:
            sides += tile_sides(data, steps.tile_points, rng)

    kept: list[str] = []
    scales: list[tuple[float, float]] = []
    for name in steps.attributes:
        if name in OF_THE_VIEW:
            own = [(0.0, 1.0)] * OF_THE_VIEW[name]
        else:
            own = list(_scales(name, np.concatenate(rows[name], dtype=np.float64), steps.compress))
        if name == "x" and steps.columns:
            if len(own) != len(steps.columns):
                raise ValueError(f"x must hold the columns {', '.join(steps.columns)}")
            groups = [(column, [scale]) for column, scale in zip(steps.columns, own, strict=True)]
        else:
            groups = [(name, own)]
        for label, group in groups:
            if keep_constant or any(std for _, std in group):
                kept, scales = [*kept, label], scales + group
    is_an_object = not per_point and steps.clip_length == 1
    measured = {
        "up": up,
        "drop_strays": is_an_object if steps.drop_strays is None else steps.drop_strays,
        "features": kept,
        "feature_mean": [mean for mean, _ in scales],
        "feature_std": [std for _, std in scales],
        "tile_size": (float(np.median(sides)) or None) if sides else steps.tile_size,
    }
    for name in "feature_mean", "feature_std":
        if (typed := getattr(steps, name)) and len(typed) != len(scales):
            raise ValueError(f"preprocess.{name} needs {len(scales)} values, for {', '.join(kept)}")
        measured[name] = typed or measured[name]
    if steps.cell_size:
        measured |= fit_cells(samples, steps, up, _SAMPLES)
    return steps.model_copy(update=measured)
