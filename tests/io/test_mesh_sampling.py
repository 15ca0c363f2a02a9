import pytest
import torch
from torch_geometric.data import Data

from pyg_spectral.io import sample_mesh


@pytest.fixture
def mesh():
    """Triangles of areas 1/2 and 9/2, at heights 0 and 1."""
    pos = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 3, 1]])
    face = torch.arange(6).view(2, 3).T
    return Data(pos=pos, face=face, rgb=pos / 3, y=pos[:, 2].long(), origin=torch.ones(1, 3))


def test_uniform_by_area_with_attributes(mesh):
    points = sample_mesh(mesh, 20_000)
    assert points.y.float().mean() == pytest.approx(0.9, abs=0.01)
    upper = points.pos[points.y == 1]
    torch.testing.assert_close(upper.mean(0), torch.ones(3), atol=0.02, rtol=0)
    assert (upper[:, :2].sum(1) <= 3 + 1e-6).all()
    torch.testing.assert_close(points.rgb, points.pos / 3)
    assert points.normal.unique(dim=0).tolist() == [[0, 0, 1]]
    assert points.origin.equal(mesh.origin) and "face" not in points


def test_only_the_seed_matters(mesh):
    state = torch.get_rng_state()
    assert sample_mesh(mesh, 9).pos.equal(sample_mesh(mesh, 9).pos)
    assert not sample_mesh(mesh, 9).pos.equal(sample_mesh(mesh, 9, seed=1).pos)
    assert torch.get_rng_state().equal(state)


def test_each_frame_gets_its_points(mesh):
    mesh.time = mesh.y
    assert sample_mesh(mesh, 5).time.tolist() == [0] * 5 + [1] * 5


def test_zero_area(mesh):
    mesh.pos[:, 1] = 0
    with pytest.raises(ValueError, match="zero"):
        sample_mesh(mesh, 5)
