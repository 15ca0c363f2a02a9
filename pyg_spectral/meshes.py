"""Points on a mesh's surface."""

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data


def sample_mesh(data: Data, num_points: int, seed: int = 0) -> Data:
    r"""Samples a mesh uniformly by area, leaving the global random state alone.

    :obj:`rgb`, :obj:`x` and :obj:`normal` are interpolated, and a mesh without normals gives
    those of its faces. :obj:`y` and :obj:`time` come from the nearest corner.

    Args:
        data (Data): A mesh, with :obj:`pos` and :obj:`face`.
        num_points (int): The number of points, for each frame where there is :obj:`time`.
        seed (int): The same seed gives the same points. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.io import sample_mesh
        >>> triangle = Data(pos=torch.eye(3), face=torch.tensor([[0], [1], [2]]))
        >>> sample_mesh(triangle, 100).pos.sum(dim=1).allclose(torch.ones(100))
        True
    """
    if data.face is None or num_points < 1:
        raise ValueError("Sampling needs a mesh with faces and a positive number of points")
    a, b, c = data.pos.double()[data.face]
    cross = torch.linalg.cross(b - a, c - a)
    area = cross.norm(dim=1)
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64).to(area.device)

    def choose(faces: Tensor) -> Tensor:
        total = area[faces].cumsum(0)  # torch.multinomial stops at 2^24 faces.
        if not (len(total) and 0 < total[-1] < torch.inf):
            raise ValueError("The mesh has zero or non-finite area, so it cannot be sampled")
        return faces[torch.searchsorted(total, (1 - uniform(num_points)) * total[-1])]

    frame = data.time[data.face[0]] if "time" in data else torch.zeros_like(area)
    chosen = torch.cat(
        [choose((frame == t).nonzero()[:, 0]) for t in frame.unique().tolist() or [0]]
    )
    corners = data.face[:, chosen]
    low, high = uniform(2, len(chosen)).sort(dim=0).values
    weights = torch.stack([low, high - low, 1 - high])
    nearest = corners.gather(0, weights.argmax(dim=0, keepdim=True))[0]

    out = Data(origin=data.get("origin"))
    for name in ("pos", "normal", "rgb", "x", "y", "time"):
        if (values := data.get(name)) is None:
            continue
        if not isinstance(values, Tensor) or values.shape[:1] != data.pos.shape[:1]:
            out[name] = values
        elif values.is_floating_point():
            blend = torch.einsum("cn,cn...->n...", weights, values[corners].double())
            out[name] = blend.to(values.dtype)
        else:
            out[name] = values[nearest]
    out.normal = normalize(out.get("normal", cross[chosen]), dim=1, eps=1e-30).to(data.pos.dtype)
    return out
