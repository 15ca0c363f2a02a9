"""Tell figures apart in any pose by their spectra alone, as meshes and as uneven clouds.

Bending a surface keeps its Laplace-Beltrami eigenvalues, so no training is needed. Give a folder
with one subfolder of meshes for each figure, such as TOSCA. Without one, tubes are bent instead.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.io import read, sample_mesh
from pyg_spectral.transforms import AddFourierBasis


def bent_tubes(rings: int = 60, around: int = 16) -> Iterator[tuple[str, Data]]:
    """Tubes of one area, which differ in where they swell."""
    along, turn = torch.cartesian_prod(torch.linspace(0, 1, rings), torch.arange(around * 1.0)).T
    corner = torch.arange((rings - 1) * around)
    beside = corner - corner % around + (corner + 1) % around
    lower = torch.stack([corner, beside, corner + around])
    face = torch.cat([lower, torch.stack([beside, beside + around, corner + around])], dim=1)
    for swellings in 1, 2, 3:
        radius = 0.05 + 0.02 * (2 * torch.pi * swellings * along).cos()
        side, up = (radius * wave(2 * torch.pi * turn / around) for wave in (torch.cos, torch.sin))
        for bend in 0.1, 1.0, 2.0:
            reach, angle = 1 / bend + side, bend * along
            pos = torch.stack([reach * angle.cos(), reach * angle.sin(), up], dim=1)
            yield f"{swellings} swellings", Data(pos=pos, face=face)


def uneven_cloud(mesh: Data, points: int) -> Data:
    """Turned at random, and five times as dense at one end as at the other."""
    pos = sample_mesh(mesh, 10 * points, seed=int(torch.randint(1 << 31, ()))).pos
    pos = pos @ torch.linalg.qr(torch.randn(3, 3)).Q
    along = (pos[:, 0] - pos[:, 0].min()) / (pos[:, 0].max() - pos[:, 0].min())
    return Data(pos=pos[torch.multinomial(1 + 4 * along, points)])


def recognised(spectra: Tensor, names: list[str]) -> int:
    """How many shapes have their nearest spectrum in their own figure."""
    ratios = spectra[:, 1:].log()
    nearest = torch.cdist(ratios, ratios, p=1).fill_diagonal_(torch.inf).argmin(dim=1)
    return sum(names[other] == name for other, name in zip(nearest, names, strict=True))


def main(
    folder: Path | None = None, frequencies: int = 64, points: int = 50_000, seed: int = 0
) -> tuple[int, int]:
    torch.manual_seed(seed)
    files = sorted(folder.glob("*/*.*")) if folder else []
    shapes = [(path.parent.name, read(path)) for path in files] if folder else list(bent_tubes())
    names, meshes = [name for name, _ in shapes], [mesh for _, mesh in shapes]
    decompose = AddFourierBasis(frequencies, graph="surface")
    counts = []
    for form, samples in ("meshes", meshes), ("clouds", (uneven_cloud(m, points) for m in meshes)):
        spectra = torch.cat([decompose(sample).eigenvalues for sample in samples])
        counts.append(recognised(spectra, names))
        print(f"As {form}: {counts[-1]} of {len(names)} are nearest to their own figure")
    return counts[0], counts[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--frequencies", type=int, default=64)
    parser.add_argument("--points", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
