import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pyg_spectral.analysis import effective_rank, high_frequency_energy, node_energy


def spectral_share(x, pos, k):
    """Weights the energy in the normalised Laplacian's own eigenbasis by half the frequency."""
    x, distances = x.double().numpy(), torch.cdist(pos.double(), pos.double()).numpy()
    links = np.zeros_like(distances)
    np.put_along_axis(links, distances.argsort(axis=1)[:, 1:k], 1, axis=1)
    links = np.maximum(links, links.T)
    root = np.sqrt(links.sum(axis=1))
    values, vectors = np.linalg.eigh(np.eye(len(x)) - links / np.outer(root, root))
    energy = ((vectors.T @ (root[:, None] * x)) ** 2).sum(axis=1)
    assert values[1] > 1e-6
    return (values / 2 * energy)[1:].sum() / energy[1:].sum()


def test_energy_is_the_spectrum_weighted_by_frequency():
    x, pos = torch.randn(70, 5) + 3, torch.rand(70, 3)
    batch = torch.tensor([0] * 30 + [1] * 40)
    expected = [spectral_share(x[batch == i], pos[batch == i], 7) for i in (0, 1)]
    assert_allclose(high_frequency_energy(x, pos, batch, k=7), expected, rtol=1e-9)


def test_energy_on_a_path():
    pos = torch.tensor([[0.0], [1.0], [2.1], [3.3]])
    energy, weight = node_energy(torch.tensor([[0.0], [0.0], [1.0], [1.0]]), pos, k=2)
    assert_allclose(weight, np.array([1, 2, 2, 1]) / 6)
    assert_allclose(energy, [0, 0.5, 0.5, 0])
    assert_allclose(high_frequency_energy(torch.tensor([[1.0], [-1], [1], [-1]]), pos, k=2), [1])


def test_constant_features_lone_points_and_changes_between_frames_have_no_energy():
    pos, time = torch.rand(20, 3), torch.arange(20) // 10
    assert high_frequency_energy(torch.full((20, 2), 0.1), pos) == 0
    assert high_frequency_energy(torch.ones(1, 2), pos[:1]) == 0
    assert high_frequency_energy(time[:, None].float(), pos, time=time) == 0


def test_effective_rank_of_worked_examples():
    x = torch.cat([torch.eye(3), torch.ones(4, 3), torch.diag(torch.tensor([2.0, 1, 1]))])
    batch = torch.tensor([0] * 3 + [1] * 4 + [2] * 3)
    assert_allclose(effective_rank(x, batch), [3, 1, math.sqrt(8)])
    assert effective_rank(torch.zeros(3, 2)) == 1


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="3 rows"):
        high_frequency_energy(torch.rand(3, 2), torch.rand(4, 3))
    with pytest.raises(ValueError, match="sorted"):
        effective_rank(torch.rand(2, 2), torch.tensor([1, 0]))
    with pytest.raises(ValueError, match="NaN"):
        effective_rank(torch.full((2, 2), torch.nan))
