import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_spectral.ops import grid_pool, use_reference


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min"])
@pytest.mark.parametrize("size", [0.7, (0.5, 2.0, 1.0)])
def test_pooling_is_grouping_by_cloud_and_cell(reduce, size):
    x, pos, batch = torch.randn(200, 19), torch.randn(200, 3), (torch.arange(200) >= 70) * 2
    keys = np.c_[batch, np.floor(pos.double().numpy() / size)]
    cells, cluster = np.unique(keys, axis=0, return_inverse=True)
    members = [cluster == cell for cell in range(len(cells))]
    pooled, centroids, grid = grid_pool(x, pos, size, batch, reduce)
    assert grid.cluster.tolist() == cluster.tolist()
    assert np.array_equal(np.c_[grid.batch, grid.cells], cells)
    for found, values, name in (pooled, x, reduce), (centroids, pos, "mean"):
        expected = [getattr(np, name)(values.numpy()[rows], axis=0) for rows in members]
        assert_close(found.numpy(), np.array(expected))


def test_the_maximum_has_its_references_gradient_with_ties_and_shows_nan():
    x, pos = torch.randint(3, (90, 21)).float().requires_grad_(), torch.rand(90, 2)

    def gradient():
        out = grid_pool(x, pos, 0.3, reduce="max")[0]
        return torch.autograd.grad(out, x, torch.arange(float(out.numel())).view_as(out))

    with use_reference():
        expected = gradient()
    assert_close(gradient(), expected)
    for row in range(3):
        values = torch.ones(3, 1).index_fill(0, torch.tensor(row), torch.nan)
        assert grid_pool(values, torch.zeros(3, 3), 1, reduce="max")[0].isnan().all()


def test_cells_that_lie_very_far_apart_stay_apart():
    pos = torch.tensor([[0, 0, 0], [1e12, 1e12, 1e12], [0.5, 0, 0], [1, 0, 0]]).double()
    assert grid_pool(None, pos, 1)[2].cluster.tolist() == [0, 2, 0, 1]
    assert grid_pool(None, pos[:0], 1)[1].shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": 0}, "positive"),
        ({"size": (1, 1)}, "each axis"),
        ({"size": 1e-30}, "too small"),
        ({"x": torch.ones(4, 1)}, "shape"),
        ({"reduce": "median"}, "reduce"),
        ({"batch": torch.tensor([1, 0, 0])}, "sorted"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        grid_pool(**{"x": torch.ones(3, 1), "pos": torch.ones(3, 3), "size": 1} | arguments)
