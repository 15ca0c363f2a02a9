import pytest
import torch
from torch_geometric.data import Data


@pytest.fixture
def make_video():
    """Ragged frames whose rows are interleaved, with each point's first row in ``row``."""

    def make(sizes=(40, 25, 33), times=(3, 4, 9)):
        points = sum(sizes)
        time = torch.tensor(times).repeat_interleave(torch.tensor(sizes))[torch.randperm(points)]
        return Data(
            pos=torch.rand(points, 3),
            x=torch.randn(points, 2),
            time=time,
            row=torch.arange(points),
            y=torch.tensor([7]),
            origin=torch.rand(1, 3, dtype=torch.float64),
        )

    return make
