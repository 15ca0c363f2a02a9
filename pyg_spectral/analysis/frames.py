"""Choosing what of a sample a spectrum's figure shows."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.io import sample_mesh
from pyg_spectral.ops.batching import Frames, check_points
from pyg_spectral.transforms import FarthestPoints, RandomPoints
from pyg_spectral.transforms.base import frame_rows


def guess_up(data: Data) -> str:
    """The axis that the file stated. Else: cameras see positive z with y down, places are flat."""
    if isinstance(data.get("up"), str):
        return data.up
    low, high = data.pos.float().aminmax(dim=0)
    if "time" in data and low[2] > 0:
        return "-y"
    return "z" if (high - low)[2] < 0.5 * (high - low)[:2].min() else "y"


def spaced_frames(data: Data, count: int) -> list[tuple[int, Data]]:
    """Up to ``count`` evenly spaced frames with their numbers. One alone is the middle one."""
    pos = check_points(data.pos, dimensions=3).detach().cpu()
    if len(pos) == 0 or ("batch" in data and data.batch.max() > 0):
        raise ValueError("A spectrum needs one cloud or video that has points")
    time = data.time.cpu() if "time" in data else None
    members = frame_rows(Frames.of(pos, time=time))
    count = min(count, len(members))
    frames = []
    for i in range(count):
        rows = members[(2 * i + 1) * len(members) // (2 * count)]
        frame = Data(pos=pos[rows])
        if "face" in data:
            place = torch.full((len(pos),), -1).index_put((rows,), torch.arange(len(rows)))
            face = place[data.face.cpu()]
            face = face[:, (face >= 0).all(dim=0)]
            frame.face = face if face.numel() else None
        frames.append((0 if time is None else int(time[rows[0]]), frame))
    return frames


def even_points(frame: Data, count: int, seed: int) -> Tensor:
    if "face" in frame:
        frame = sample_mesh(frame, 4 * count, seed)
    if len(frame.pos) > count:
        # A random sample of a scan is as uneven as the scan, and its graph falls apart.
        frame = FarthestPoints(count)(RandomPoints(16 * count, seed=seed)(frame))
    return frame.pos.double()


def without_strays(pos: Tensor) -> Tensor:
    """Leaves out the far returns of a scan, which would shrink the view of all the rest."""
    distance = (pos - pos.median(dim=0).values).norm(dim=1)
    usual = distance.quantile(0.85)
    return pos[distance <= 1.5 * usual] if distance.max() > 2.2 * usual else pos
