"""What a checkpoint for whole scans can handle, and the cause where it cannot."""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.inference.settings import Augmentation, Preprocessing
from pyg_spectral.notices import warn

_DENSEST = 100  # Times the densest training scan. Below that, passes thin a scan.
_DEVIATIONS = 8


def check_spacing(spacing: float | None, steps: Preprocessing, changes: Augmentation) -> None:
    if spacing is None or steps.spacing is None:
        return
    closest, widest = steps.spacing
    low, high = closest / math.sqrt(_DENSEST), widest * max(1.5, changes.thin**-0.5)
    if not low <= spacing <= high:
        cure = "train on scans as sparse" if spacing > high else "thin it"
        raise ValueError(
            f"seen from above its points lie {spacing:.3g} apart, and the model takes {low:.3g} "
            f"to {high:.3g}. Convert it to the units of the training data (metres, if they stated "
            f"any) or, if it has those, {cure}."
        )


def _column_names(steps: Preprocessing, recorded: dict[str, np.ndarray]) -> list[str]:
    names = {name: [name] * len(used) for name, used in recorded.items()}
    names |= {"x": steps.columns} if steps.columns else {}
    return [column for name in steps.attributes for column in names[name]]


def blank_features(
    tile: Data, recorded: dict[str, np.ndarray], steps: Preprocessing, changes: Augmentation
) -> Tensor | None:
    """Checks a tile's standardised features. Gives the columns that the scan leaves at zero."""
    if not recorded:
        return None
    names, means = _column_names(steps, recorded), tile.x.mean(dim=0).tolist()
    used = np.concatenate([recorded[name] for name in steps.attributes])
    # A feature that is often zero in training may be so throughout a scan.
    blank = ~used & (np.abs(means) > 1) & ~np.isin(names, ["normal", "extent"])
    for name, mean, is_blank in zip(names, means, blank, strict=True):
        if is_blank and not changes.drop_features:
            raise ValueError(f"its {name} is zero throughout, and the model needs it")
        if not is_blank and abs(mean) > _DEVIATIONS:
            raise ValueError(
                f"its {name} lies {abs(mean):.0f} deviations from the training data's: "
                "bring it to their scale"
            )
    if blank.any():
        listed = ", ".join(dict.fromkeys(np.array(names)[blank]))
        warn(f"A scan records no {listed}, so its labels are less sure")
    return torch.from_numpy(blank)
