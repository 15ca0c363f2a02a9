"""Recognising a sample's points in another file."""

import math

import numpy as np
import torch
import xxhash
from torch_geometric.data import Data

# Runs store digests, so a change to anything in this file makes them forget their training data.
_WAVES = 8 * torch.arange(1, 33, dtype=torch.float64).square().cos().view(4, 8)
_PHASES = torch.arange(1, 9, dtype=torch.float64)
_STEP = 1e-3
_CHUNK = 2**15


def point_digest(data: Data) -> str:
    r"""Sixteen hex digits that identify a sample's coordinates and frames.

    Labels, features, the points' order and the split into :obj:`pos` and :obj:`origin` do not
    count. Nor, nearly always, does rounding to a millionth of the sample's size or finer.
    Of a mesh, the distinct corners of its faces count.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.datasets import point_digest
        >>> pos = torch.arange(30.0).view(10, 3)
        >>> point_digest(Data(pos=pos)) == point_digest(Data(pos=pos.flip(0)))
        True
    """
    # A hash of the bytes would change with one rounded digit. Sums of waves over the points
    # average such noise away, so they are rounded far above it and far below any real change.
    pos, time = data.pos.detach().cpu(), data.get("time")
    time = torch.zeros(len(pos)) if time is None else time.cpu()
    if data.get("face") is not None:
        corners = torch.cat([pos, time[:, None].to(pos.dtype)], dim=1)[data.face.cpu().unique()]
        pos, time = torch.from_numpy(np.unique(corners.numpy(), axis=0)).split(3, dim=1)
    origin = data.get("origin", torch.zeros(3)).cpu().double()
    units = [_unit(axis) for axis in pos.numpy().T]
    waves = _WAVES / torch.tensor([*units, 1.0], dtype=torch.float64)[:, None]
    sums = torch.zeros_like(_PHASES)
    for points, frames in zip(pos.split(_CHUNK), time.view(-1, 1).split(_CHUNK), strict=True):
        rows = torch.cat([points.double() + origin, frames.double()], dim=1)
        sums += torch.addmm(_PHASES, rows, waves).sin_().sum(dim=0)
    steps = (sums / (_STEP * math.sqrt(len(pos) or 1))).round().long().tolist()
    return xxhash.xxh3_64_hexdigest(repr([len(pos), units, steps]).encode())


def _unit(values: np.ndarray) -> float:
    """A power of two near the values' spread, which stray points do not widen."""
    values, tail = np.sort(values).astype(np.float64), len(values) // 20
    spread = len(values) and (values[-1 - tail] - values[tail] or values[-1] - values[0])
    # The factor keeps spreads such as 1 and 2 away from the step between two powers.
    return 2.0 ** math.frexp(1.37 * spread)[1]
