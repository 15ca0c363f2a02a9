"""Clouds and sequences to measure on."""

import os
from pathlib import Path

import torch
from torch import Tensor

import pyg_spectral


def surfaces(clouds: int, points: int) -> Tensor:
    """Bumpy ellipsoids ``[clouds, points, 3]``."""
    directions = torch.nn.functional.normalize(torch.randn(clouds, points, 3), dim=2)
    bumps = 1 + 0.2 * (3 * directions).sin().sum(dim=2, keepdim=True)
    return directions * bumps * (0.3 + 0.4 * torch.rand(clouds, 1, 3))


def flat(dense: Tensor) -> tuple[Tensor, Tensor]:
    batch = torch.arange(len(dense), device=dense.device).repeat_interleave(dense.size(1))
    return dense.flatten(0, 1), batch


def terrain(points: int) -> Tensor:
    """A rolling surface with one point to a square unit."""
    ground = torch.rand(points, 2) * points**0.5
    return torch.cat([ground, 3 * (ground / 7).sin().sum(dim=1, keepdim=True)], dim=1)


def scan() -> tuple[str, Tensor]:
    """The Point Cloud Library's room scan if the test data are there, or else a terrain."""
    path = Path(os.environ.get("PYG_SPECTRAL_TEST_DATA", "")) / "scans" / "room_scan1.pcd"
    pos = pyg_spectral.read(path).pos if path.is_file() else terrain(125_000) / 50
    return f"{'room scan' if path.is_file() else 'terrain'} of {len(pos):,}", pos


def sequences(batch: int, channels: int, length: int, device: str) -> list[Tensor]:
    """The selective scan's ``u``, ``delta``, ``A``, ``B``, ``C`` and ``D``, at state size 16."""
    u, B, C = (torch.randn(batch, length, width, device=device).mT for width in (channels, 16, 16))
    delta, A = torch.rand_like(u) / 10, -torch.rand(channels, 16, device=device) * 16
    return [x.requires_grad_() for x in (u, delta, A, B, C, torch.randn(channels, device=device))]
