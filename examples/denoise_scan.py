"""Spectral denoising: noise is rough, so a low-pass filter pulls points back onto the surface."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

import pyg_spectral
from pyg_spectral.ops import knn
from pyg_spectral.transforms import SpectralFilter


def noisy_scan(points: int = 20_000, noise: float = 0.01) -> Data:
    """A rippled ball, seen by a noisy sensor."""
    direction = F.normalize(torch.randn(points, 3), dim=1)
    radius = 1 + 0.1 * torch.sin(5 * direction).prod(dim=1, keepdim=True)
    return Data(pos=radius * direction + noise * torch.randn(points, 3))


def roughness(pos: Tensor, k: int = 16) -> float:
    """The typical distance of neighbouring points from the plane that fits them best."""
    patches = pos[knn(pos, pos, k)[1]].view(len(pos), -1, 3)
    spread = torch.linalg.svdvals(patches - patches.mean(dim=1, keepdim=True))
    return float(spread[:, -1].median()) / patches.size(1) ** 0.5


def main(path: str | None = None, cutoff: float = 4, out: str | None = None) -> tuple[float, float]:
    torch.manual_seed(0)
    scan = noisy_scan() if path is None else pyg_spectral.read(path)
    smooth = SpectralFilter("lowpass", cutoff, k=16, order=30)(scan)

    before, after = roughness(scan.pos), roughness(smooth.pos)
    print(f"Roughness of {scan.num_nodes:,} points: {before:.2g} before, {after:.2g} after")
    if out is not None:
        np.savetxt(out, (smooth.pos.double() + smooth.get("origin", 0)).numpy(), "%.12g")
    return before, after


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a scan (default: a generated one)")
    parser.add_argument("--cutoff", type=float, default=4, help="lower is smoother")
    parser.add_argument("--out", help="an XYZ text file for the result")
    main(**vars(parser.parse_args()))
